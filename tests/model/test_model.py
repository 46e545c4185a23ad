import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.samples import CLASSES, ROOT, arrays_config, table_columns, table_config, write_table
from trainer.data import Notes


def first(count):
    return {name: values[:count] for name, values in table_columns(700).items()}


def test_a_saved_model_predicts_the_same_bits_in_a_new_process(classifier, workspace):
    classifier.save("copy.model")
    write_table("rows.csv", first(300))
    command = [sys.executable, "-m", "trainer", "predict", "copy.model", "rows.csv", "-o", "output.npy"]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    assert np.load("output.npy").tobytes() == classifier.predict("rows.csv").output.tobytes()


def test_predict_and_evaluate_agree_on_labels_as_written(classifier):
    columns = first(700)
    predictions = classifier.predict(columns, keep="kind")
    assert list(predictions) == [
        "kind",
        "predicted_kind",
        *(f"probability_{name}" for name in classifier.classes),
    ]
    assert set(predictions["predicted_kind"]) == set(CLASSES)
    assert (
        np.mean(predictions["predicted_kind"] == columns["kind"]) == classifier.evaluate(columns)["accuracy"]
    )
    assert_allclose(predictions.probabilities.sum(1), 1, rtol=1e-6)


def test_evaluating_the_test_file_repeats_the_runs_scores(workspace):
    overrides = {"data.test_path": write_table("test.csv", table_columns(300, seed=1))}
    run = trainer.train(table_config(workspace), overrides=overrides)
    assert trainer.load(run.model_path).evaluate("test.csv") == run.metrics["test"]


def test_columns_are_matched_by_name(classifier):
    columns = first(5)
    shuffled = {"extra": np.arange(5), "shop": columns["shop"], "y": columns["y"], "x": columns["x"]}
    assert_array_equal(classifier.predict(shuffled).output, classifier.predict(columns).output)
    del shuffled["y"]
    with pytest.raises(trainer.DataError, match="'y'"):
        classifier.predict(shuffled)


def test_an_unseen_category_is_counted_and_an_empty_row_is_kept(classifier, workspace):
    (workspace / "rows.csv").write_text("x,y,shop\n1,1,east\n,,\n1,1,west\n")
    notes = Notes()
    output = classifier.predict("rows.csv", notes=notes).output
    assert len(output) == 3
    assert_array_equal(output[0], output[2])
    assert any("shop" in note and note.endswith(": 3.") for note in notes)


def test_a_data_frame_goes_in_and_comes_out(classifier):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(classifier.predict(pandas.DataFrame(first(9))))
    assert list(frame["predicted_kind"]) == list(classifier.predict(first(9)).predicted)


def test_no_length_of_input_compiles_again_or_changes_a_row(classifier_path, monkeypatch):
    model = trainer.load(classifier_path)
    whole, single = model.predict(first(700)).output, model.predict(first(1)).output
    # One row has a program of its own, whose sums may run in another order.
    assert_allclose(single, whole[:1], rtol=1e-5, atol=1e-6)
    monkeypatch.setattr(model.inference.backend, "compile", pytest.fail)
    for count in (0, 2, 3, 255, 256, 257):
        assert_array_equal(model.predict(first(count)).output, whole[:count])


def test_threads_predict_at_once(classifier_path, classifier):
    inputs = [first(count) for count in (1, 2, 300, 1, 17, 700)] * 10
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(trainer.load(classifier_path).predict, inputs))
    for rows, result in zip(inputs, results, strict=True):
        assert_array_equal(result.output, classifier.predict(rows).output)


def test_a_model_predicts_on_another_backend(classifier_path, classifier):
    elsewhere = trainer.load(classifier_path, backend="reference").predict(first(50))
    assert_allclose(elsewhere.output, classifier.predict(first(50)).output, rtol=1e-4, atol=1e-5)


INPUTS = np.random.default_rng(0).normal(size=(40, 2, 3)).astype(np.float32)
SIGNS = (INPUTS > 0).astype(np.int64)


@pytest.mark.parametrize(
    ("targets", "layers", "columns"),
    [
        (SIGNS[:, 0, 0] + 1, ["flatten", "linear"], ["predicted_label", "probability_1", "probability_2"]),
        (
            SIGNS[:, 0, 0],
            ["flatten", "linear", "sigmoid"],
            ["predicted_label", "probability_0", "probability_1"],
        ),
        (
            SIGNS[:, :, 0],
            ["flatten", "linear", "sigmoid", "binary_cross_entropy"],
            ["predicted_label_0", "predicted_label_1", "probability_label_0", "probability_label_1"],
        ),
        (SIGNS[:, :, 0], ["linear", "cross_entropy"], ["predicted_label_0", "predicted_label_1"]),
        (INPUTS[:, :, 0], ["flatten", "linear"], ["predicted_label_0", "predicted_label_1"]),
    ],
    ids=["classes", "yes or no", "several yes or no", "class at each step", "several values"],
)
def test_the_columns_of_each_kind_of_target(workspace, targets, layers, columns):
    settings = {"optimizer": {"adam": 0.2}, "training": {"epochs": 60}, "split": {"validation": 0, "test": 0}}
    model = trainer.load(
        trainer.train(arrays_config(workspace, INPUTS, targets, layers=layers, **settings)).model_path
    )
    predictions = model.predict(INPUTS)
    assert list(predictions) == columns
    assert np.mean(abs(predictions.predicted.reshape(targets.shape) - targets) < 0.1) > 0.9


def test_evaluating_never_replaces_its_data(classifier, tmp_path):
    path = write_table(tmp_path / "rows.csv", table_columns())
    before = path.read_bytes()
    with pytest.raises(trainer.InputError, match="is an input"):
        classifier.evaluate(str(path), output=path)
    assert path.read_bytes() == before


def test_a_run_folder_in_place_of_a_model_points_to_its_model(classifier_path):
    with pytest.raises(trainer.ModelFileError, match=r"is a run folder.*best\.model"):
        trainer.load(classifier_path.parent)
