"""Thresholds: choosing them, and their use by all that predicts or scores."""

import json
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import metrics

import trainer
from tests.samples import arrays_config, outcome, table_config, write_table
from trainer.config import make_spec
from trainer.model.contents import describe_file
from trainer.tasks.thresholds import Cuts, best_threshold

SCORES = {
    "f1": metrics.f1_score,
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
}


def rows(count, seed):
    """`kind` is 'fraud', which sorts first, in a tenth of the rows."""
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(2, count)).round(3)
    is_rare, is_common = (each + random.normal(size=count) > edge for each, edge in ((x, 1.8), (y, 0)))
    tags = [
        ";".join(["rare"] * int(a) + ["common"] * int(b)) for a, b in zip(is_rare, is_common, strict=True)
    ]
    return {"x": x, "y": y, "kind": np.where(is_rare, "fraud", "usual"), "tags": np.array(tags)}


TRAIN, VALIDATION, TEST = rows(400, 0), rows(400, 1), rows(200, 2)
pytestmark = pytest.mark.filterwarnings("ignore:Empty cells")


def config(target="kind", test=TEST, **sections):
    files = {"path": TRAIN, "validation_path": VALIDATION, "test_path": test}
    table = {key: str(write_table(f"{key}.csv", columns)) for key, columns in files.items()}
    table |= {"target": target, "ignore": [name for name in ("kind", "tags") if name not in target]}
    table |= {"multi_label": {"tags": ";"}} if "tags" in target else {}
    training = {"epochs": 4, "batch_size": 100}
    recipe = {"layers": ["linear"], "optimizer": {"sgd": 1.5}, "training": training, "backend": "reference"}
    return {"data": {"table": table}, **recipe, **sections}


def trained(config, **options):
    run = trainer.train(config, **options)
    return run, trainer.load(run.model_path, backend="reference")


def exported(model, feed):
    onnxruntime = pytest.importorskip("onnxruntime")
    inputs = trainer.export(model, "m.onnx").signature.inputs
    session = onnxruntime.InferenceSession("m.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["thresholds"]) == model.thresholds
    return session.run(None, {name: np.float32(feed[name]) for name in inputs})[0]


@pytest.mark.parametrize("rule", [*SCORES, {"min_precision": 0.6}, {"min_recall": 0.9}], ids=str)
def test_no_other_threshold_does_better(rule):
    random = np.random.default_rng(0)
    probabilities = np.float32(random.beta(1, 3, 300).round(1).clip(0.05))
    truth = random.random(300) < probabilities

    def score(threshold):
        chosen = probabilities > np.float32(threshold)
        if isinstance(rule, str):
            return SCORES[rule](truth, chosen)
        precision, recall = truth[chosen].sum() / max(chosen.sum(), 1), chosen[truth].mean()
        return recall * (precision >= 0.6) if "min_precision" in rule else precision * (recall >= 0.9)

    cuts = Cuts.of(probabilities, truth)
    threshold, is_reached = best_threshold(make_spec("losses.Threshold", rule), cuts)
    assert is_reached
    assert score(threshold) == max(map(score, [0, *set(probabilities)])) > 0
    assert cuts.average_precision == pytest.approx(metrics.average_precision_score(truth, probabilities))


@pytest.mark.parametrize("low", [0, 0.3, np.nextafter(np.float32(0.3), 1), np.nextafter(np.float32(1), 0)])
def test_a_threshold_parts_neighbouring_floats(low):
    probabilities = np.array([low, np.nextafter(np.float32(low), np.float32(2))], np.float32)
    cuts = Cuts.of(probabilities, np.array([False, True]))
    threshold, _ = best_threshold(make_spec("losses.Threshold", "f1"), cuts)
    assert (probabilities > np.float32(threshold)).tolist() == [False, True]


@pytest.mark.parametrize("ending", [[], ["sigmoid"]])
@pytest.mark.parametrize(("rule", "positive"), [("f1", "fraud"), (0.8, "usual")])
def test_everything_decides_by_the_threshold(workspace, ending, rule, positive):
    run, model = trained(config(threshold=rule, positive=positive, layers=["linear", *ending]))
    threshold, predictions = model.thresholds[positive], model.predict(TEST)
    chosen = predictions[f"probability_{positive}"] > np.float32(threshold)
    assert (chosen != (predictions[f"probability_{positive}"] > 0.5)).any()
    assert_array_equal(predictions.predicted == positive, chosen)
    assert_array_equal(exported(model, TEST), predictions.predicted)
    for scores in (run.metrics["test"], model.evaluate(TEST)):
        assert scores["thresholds"] == {positive: threshold}
        assert scores["f1"] == pytest.approx(metrics.f1_score(TEST["kind"] == positive, chosen))
        assert (
            scores["confusion_matrix"]
            == metrics.confusion_matrix(TEST["kind"], predictions.predicted).tolist()
        )
        assert scores["baseline"]["accuracy"] == (TEST["kind"] == "usual").mean()
    described = describe_file(run.model_path)
    assert (described["thresholds"], described["epoch"]) == (model.thresholds, run.best_epoch)
    page = (run.folder / "report.html").read_text()
    assert f"Wrong on {(predictions.predicted != TEST['kind']).sum()} of 200" in page
    assert page.count(f"threshold {threshold:.3g}<") == 2
    if rule == "f1":
        held_out = model.predict(VALIDATION)["probability_fraud"]
        precision, recall, _ = metrics.precision_recall_curve(VALIDATION["kind"] == "fraud", held_out)
        best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max()
        assert run.metrics["validation"]["f1"] == pytest.approx(best)
    else:
        assert threshold == 0.8


def test_the_test_rows_have_no_say_and_a_resumed_run_chooses_the_same(workspace):
    def interrupt(record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    _, model = trained(config(threshold="f1"), out="whole")
    with pytest.raises(KeyboardInterrupt):
        trained(config(threshold="f1"), out="cut", on_epoch=interrupt)
    assert trained(config(threshold="f1"), out="cut", resume=True)[1].thresholds == model.thresholds
    assert outcome("cut") == outcome("whole")
    other = TEST | {"kind": TEST["kind"][::-1]}
    assert trained(config(test=other, threshold="f1"))[1].thresholds == model.thresholds


def test_each_label_and_each_head_has_its_own(workspace):
    heads = {"tags": {"threshold": {"min_recall": 0.9}}, "kind": {"threshold": 0.25}}
    run, model = trained(config(["tags", "kind"], heads=heads, layers=[{"linear": 4}]))
    assert list(model.thresholds) == ["tags.common", "tags.rare", "kind.fraud"]
    predictions = model.predict(VALIDATION)
    assert_array_equal(predictions["predicted_kind"] == "fraud", predictions["probability_kind_fraud"] > 0.25)
    for label in ("common", "rare"):
        truth, chosen = (
            [label in cell for cell in each] for each in (VALIDATION["tags"], predictions["predicted_tags"])
        )
        assert 0.9 <= metrics.recall_score(truth, chosen) < 0.96
    cells = [";".join(filter(None, row)) for row in exported(model, VALIDATION)]
    assert cells == predictions["predicted_tags"].tolist()
    assert list(run.metrics["test"]["heads"]["tags"]["thresholds"]) == ["common", "rare"]


@pytest.mark.filterwarnings("ignore:The threshold")
def test_an_export_of_arrays_decides_too(workspace):
    inputs = np.stack([TRAIN["x"], TRAIN["y"]], 1)
    _, model = trained(arrays_config(workspace, inputs, TRAIN["kind"], threshold="f1", backend="reference"))
    assert_array_equal(exported(model, {"input": inputs}), model.predict(inputs).predicted)


def test_a_precision_out_of_reach_is_warned_of(workspace):
    top = VALIDATION["x"] > 1.5
    given = config(threshold={"min_precision": 1})
    write_table("validation_path.csv", VALIDATION | {"kind": np.where(top, "usual", VALIDATION["kind"])})
    with pytest.warns(trainer.TrainerWarning) as said:
        run, _ = trained(given)
    assert "No threshold of 'fraud' reaches min_precision 1" in str(said[-1].message)
    assert 0 < run.metrics["validation"]["precision"] < 1


@pytest.mark.parametrize(
    ("target", "sections", "message"),
    [
        ("kind", {"threshold": 0.3}, "has 3 classes"),
        ("price", {"threshold": "f1"}, "has numbers"),
        ("shop", {"threshold": "f1", "split": {"validation": 0}}, "Raise split.validation"),
        ("shop", {"threshold": 30}, "below 1"),
        ("shop", {"threshold": "f2"}, "f1"),
        ("shop", {"threshold": 0.3, "heads": {"shop": {}}}, "Move this one under `heads`"),
    ],
)
def test_a_threshold_that_cannot_be_had_is_refused(workspace, target, sections, message):
    with pytest.raises(trainer.ConfigError, match=re.escape(message)):
        trainer.validate(table_config(workspace, target, **sections))


def test_folds_choose_on_calibrated_out_of_fold_predictions(workspace):
    """Class weights inflate each network's probabilities, and would put its best threshold above a half."""
    given = config(threshold="f1", split={"folds": 2}, loss={"cross_entropy": {"class_weights": "balanced"}})
    del given["data"]["table"]["validation_path"]
    run, model = trained(given)
    unmoved, _ = trained({key: value for key, value in given.items() if key != "threshold"})
    threshold, predictions = model.thresholds["fraud"], model.predict(TEST)
    assert 0.1 < threshold < 0.4
    assert run.metrics["validation"]["rows"] == 400
    assert run.metrics["validation"]["f1"] > unmoved.metrics["validation"]["f1"]
    assert run.metrics["validation"]["folds"][0]["f1"] > unmoved.metrics["validation"]["folds"][0]["f1"]
    assert_array_equal(predictions.predicted == "fraud", predictions["probability_fraud"] > threshold)
    assert_array_equal(exported(model, TEST), predictions.predicted)


def test_folds_take_a_given_threshold(workspace):
    given = config(threshold=0.2, split={"folds": 2})
    del given["data"]["table"]["validation_path"]
    run, model = trained(given)
    assert model.thresholds == run.metrics["validation"]["thresholds"] == {"fraud": 0.2}
