import os
import pickle
import signal
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import trainer
from tests.layers import custom_functions
from tests.samples import table_columns
from trainer.layers.custom import functions
from trainer.sklearn import TrainerClassifier, TrainerRegressor
from trainer.training.history import History

TINY = {
    "layers": ["linear"],
    "optimizer": {"adam": 0.1},
    "training": {"epochs": 20, "batch_size": 256},
    "backend": "reference",
}
FRAME = pd.DataFrame(table_columns())
INPUTS, KINDS = FRAME[["x", "y", "shop"]], np.arange(len(FRAME)) % 3


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [TrainerClassifier, TrainerRegressor])
def test_the_estimator_checks_pass_but_for_the_documented_one(estimator):
    results = check_estimator(estimator(TINY | {"backend": "native"}, threads=1), on_fail=None)
    failed = [each["check_name"] for each in results if each["status"] == "failed"]
    assert failed == ["check_sample_weight_equivalence_on_dense_data"]
    assert sum(each["status"] == "passed" for each in results) > 50


@pytest.mark.parametrize(
    "labels", [["NA", "na", ""], ["1", "01", "1.0"], [10, -3, 2**60], [True, False, True]]
)
def test_labels_come_back_as_they_were_given(labels):
    truth = np.array(labels)[KINDS]
    fitted = TrainerClassifier(TINY).fit(INPUTS, pd.Series(truth))
    predicted = fitted.predict(INPUTS)
    assert np.mean(predicted == truth) > 0.85
    assert list(fitted.classes_[fitted.predict_proba(INPUTS).argmax(axis=1)]) == list(predicted)


def test_many_classes_keep_their_order():
    labels = np.arange(240) % 12
    fitted = TrainerClassifier(TINY, overrides={"split.group_duplicates": False}).fit(
        np.eye(12)[labels], labels
    )
    assert list(fitted.predict_proba(np.eye(12)).argmax(axis=1)) == list(range(12))


@pytest.mark.thorough
@pytest.mark.filterwarnings("error::UserWarning")
def test_every_form_of_a_table_with_gaps_gives_one_model():
    frame = INPUTS.rename(columns={"x": "Target", "y": "weight"}).mask(np.eye(len(FRAME), 3, dtype=bool))
    rows = frame.to_numpy().tolist()
    indexed = frame.astype({"shop": "category"}).set_axis(pd.Index(KINDS, name="leak"))
    polars = pl.DataFrame(frame.astype(object).where(frame.notna(), None).to_dict("list"))
    weights = np.minimum(np.arange(len(frame))[::-1], 2)
    found = [
        TrainerClassifier(TINY).fit(inputs, KINDS, weights).predict_proba(inputs)
        for inputs in (frame, indexed, polars, frame.to_numpy(), rows)
    ]
    for inputs in (indexed, polars, rows):
        assert TrainerClassifier(TINY).fit(inputs, KINDS).predict(inputs[5:6]).shape == (1,)
    for other in found[1:]:
        np.testing.assert_array_equal(other, found[0])


def test_weights_count_and_a_class_without_any_is_never_predicted():
    inputs, weights = np.random.default_rng(0).normal(size=(len(KINDS), 1)), np.array([0, 9, 1])[KINDS]
    fitted = TrainerClassifier(TINY, overrides={"split.validation": 0}).fit(inputs, KINDS, weights)
    assert fitted.predict_proba(inputs).mean(axis=0) == pytest.approx([0, 0.9, 0.1], abs=0.06)


@pytest.mark.thorough
def test_a_yes_no_loss_gives_both_probabilities():
    fitted = TrainerClassifier(TINY | {"layers": ["linear", "sigmoid"], "loss": "binary_cross_entropy"})
    probabilities = fitted.fit(INPUTS, KINDS == 1).predict_proba(INPUTS)
    assert np.mean(probabilities.argmax(axis=1) == (KINDS == 1)) > 0.85


@pytest.mark.thorough
def test_random_state_decides_the_model():
    def fit(state):
        return TrainerRegressor(TINY, random_state=state).fit(INPUTS, FRAME.price).predict(INPUTS).tobytes()

    assert fit(1) == fit(np.int64(1)) != fit(np.random.RandomState(1))


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore:.*looks like an id")
def test_a_draft_keeps_an_arrays_counter_and_takes_whole_numbers_as_amounts():
    inputs = np.arange(60)[:, None]
    fitted = pickle.loads(pickle.dumps(TrainerRegressor().fit(inputs, inputs[:, 0] // 20)))
    assert fitted.predict([[10], [30], [50]]) == pytest.approx([0, 1, 2], abs=0.3)
    assert fitted.config_["split"]["test"] == 0


@pytest.mark.parametrize("ending", [None, KeyboardInterrupt, trainer.TrainingError, ValueError])
def test_no_folder_is_left_and_no_report_is_made(workspace, monkeypatch, ending):
    monkeypatch.setattr(tempfile, "tempdir", str(workspace))
    monkeypatch.setattr("trainer.report.page.whole_page", None)
    overrides = {trainer.TrainingError: {"optimizer": {"sgd": 1e30}}, ValueError: {"epoch": 1}}.get(ending)
    estimator = TrainerRegressor(TINY, overrides=overrides)
    if ending is KeyboardInterrupt:
        monkeypatch.setattr(History, "would_be_best", lambda *_: signal.raise_signal(signal.SIGINT))
    if ending:
        with pytest.raises(ending) as raised:
            estimator.fit(INPUTS, FRAME.price)
        assert "resume" not in str(raised.value)
    else:
        estimator.fit(INPUTS, FRAME.price)
    assert os.listdir(workspace) == []


def test_every_row_is_predicted_even_if_it_looks_like_a_total():
    fitted, inputs = TrainerClassifier(TINY).fit(INPUTS, KINDS), INPUTS[:30].copy()
    inputs.loc[30] = [inputs.x.sum(), inputs.y.sum(), "Total"]
    found = fitted.predict_proba(inputs)
    assert len(found) == 31
    np.testing.assert_allclose(found[30:], fitted.predict_proba(inputs[30:].assign(shop="new")), rtol=1e-5)


@pytest.mark.parametrize(
    "labels", [pd.array([2**60, 2**60 + 1], "Int64"), pd.array([False, True], "boolean")]
)
def test_nullable_labels_keep_their_type(labels):
    classes = TrainerClassifier(TINY).fit(INPUTS, pd.Series(labels[KINDS % 2])).classes_
    assert classes.dtype == labels.dtype.numpy_dtype and list(classes) == list(labels)


@pytest.mark.thorough
def test_workers_know_the_users_functions_as_they_are_now(monkeypatch):
    monkeypatch.setattr(functions, "_DECLARED", {"layer": {}, "loss": {}})
    # A worker imports this one's module, which declares another `gated`.
    trainer.loss(custom_functions.asymmetric)
    sections = {"layers": [{"custom": "gated"}, "linear"], "loss": {"custom": "asymmetric"}}
    estimator = TrainerRegressor(TINY | sections)
    search, scores = GridSearchCV(estimator, {"random_state": [0]}, cv=2, error_score="raise"), []
    for factor in (1, 0):

        @trainer.layer
        def gated(x, factor=factor):
            return x * factor

        scores.append(
            cross_val_score(search, INPUTS, FRAME.price, cv=2, n_jobs=2, error_score="raise").mean()
        )
    assert scores[0] > 0.8 and scores[1] < 0.1
    assert b"cloudpickle" not in pickle.dumps(estimator.fit(INPUTS, FRAME.price))
