import signal

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.samples import ROOT, arrays_config, outcome, table_columns, table_config, write_config, write_table
from tests.test_docs import blocks
from tests.training.test_resume import Signaller
from trainer.backends import open_backend
from trainer.config.loader import read_config
from trainer.model.inference import Inference
from trainer.training.boosting.binning import binned
from trainer.training.plan import make_plan

pytest_plugins = ["tests.backends_under_test"]

EXACT = {"learning_rate": 0.5, "l2": 2, "rows": 1, "inputs": 1, "noise": 0}


def boosted(folder, target="kind", count=40, **sections):
    """Shallow trees of one shape, so that the tests share their compiled kernels."""
    own = {
        "layers": [{"trees": {"count": count, "depth": 2}}],
        "optimizer": {"boosting": 0.3},
        "training": {"epochs": 4},
    }
    return table_config(folder, target, **own | sections)


def plain_trees(x, derivatives, outputs, count, depth):
    """Tries every cut of every column on the rows themselves, and returns the sum of the trees."""
    total, l2 = np.zeros((len(x), outputs)), EXACT["l2"]
    cuts = [column > value for column in x.T for value in np.unique(column)[:-1]]
    for _ in range(count):
        gradients, curvatures = derivatives(total)

        def gain(leaf, gradients=gradients, curvatures=curvatures):
            rows = [leaf == each for each in np.unique(leaf)]
            return sum((gradients[r].sum(0) ** 2).sum() / (curvatures[r].mean(1).sum() + l2) for r in rows)

        leaf = np.zeros(len(x), int)
        for level in range(depth):
            leaf = max((leaf + (cut << level) for cut in cuts), key=gain)
        for rows in (leaf == each for each in np.unique(leaf)):
            total[rows] -= EXACT["learning_rate"] * gradients[rows].sum(0) / (curvatures[rows].sum(0) + l2)
    return total


def softmax_derivatives(y, classes):
    def derivatives(total):
        shares = np.exp(total) / np.exp(total).sum(1, keepdims=True)
        return shares - np.eye(classes)[y], shares * (1 - shares) * classes / (classes - 1)

    return derivatives


def sigmoid_derivatives(y):
    def derivatives(total):
        shares = 1 / (1 + np.exp(-total))
        return shares - y, shares * (1 - shares)

    return derivatives


def problem(kind):
    """Inputs with few values and a one-hot group, then a target, its loss, and that loss's derivatives."""
    random = np.random.default_rng(1)
    x = np.column_stack([random.integers(0, 12, (150, 3)), np.eye(4)[random.integers(0, 4, 150)]])
    signal = np.sin(x[:, :2]) + x[:, 2:3] / 6 + 2 * x[:, 4:6] + random.normal(0, 0.3, (150, 2))
    if kind.endswith("classes"):
        classes = int(kind.split()[0])
        y = signal[:, 0].argsort().argsort() * classes // len(x)
        return x, y, "cross_entropy", softmax_derivatives(y, classes)
    if kind == "labels":
        y = (signal > 1.5).astype(np.float32)
        return x, y, "binary_cross_entropy", sigmoid_derivatives(y)
    y = (signal - signal.mean(0)) / signal.std(0)
    y = y[:, :1].astype(np.float32)
    if kind == "squares":
        return x, y, "mean_squared_error", lambda total: (2 * (total - y), np.full(y.shape, 2))

    def derivatives(total):
        return np.sign(total - y), 2 / (abs(total - y) + abs(total - y).mean())

    return x, y, "mean_absolute_error", derivatives


def assert_grows_plain_trees(folder, backend, kind):
    x, y, loss, derivatives = problem(kind)
    config = arrays_config(
        folder,
        x.astype(np.float32),
        y,
        split={"validation": 0, "test": 0},
        layers=[{"trees": {"count": 3, "depth": 2}}, *["sigmoid"] * (kind == "labels")],
        loss=loss,
        optimizer={"boosting": EXACT},
    )
    plan = make_plan(read_config(config), trainer.Observer())
    # The fourth step finds no tree left to grow.
    plan.step.compile(backend)[1].run(steps=4)
    inference = Inference(plan.definition, plan.network, backend)
    ((_, found),) = inference.layer_outputs("trees_1", plan.dataset.train)
    assert_allclose(found, plain_trees(x, derivatives, found.shape[1], count=3, depth=2), atol=1e-5)


def test_each_backend_grows_the_trees_of_a_plain_search(workspace, backend):
    assert_grows_plain_trees(workspace, backend, "3 classes")


@pytest.mark.parametrize("kind", ["2 classes", "9 classes", "labels", "squares", "distances"])
def test_each_task_grows_the_trees_of_a_plain_search(workspace, kind):
    assert_grows_plain_trees(workspace, open_backend("native" if "classes" in kind else "reference"), kind)


def test_bins_part_the_rows_as_their_thresholds_do():
    random = np.random.default_rng(0)
    mostly_zero = np.maximum(random.normal(-1, 1, 900), 0)
    neighbours = 1 + np.finfo(np.float32).eps * random.integers(0, 4, 900)
    levels, flags = np.eye(40)[np.arange(900) % 40], np.zeros((900, 2))
    # The flags meet only in a row that the sample lacks.
    flags[[0, 1, -1, -1], [0, 1, 0, 1]] = 1
    x = np.column_stack([mostly_zero, flags, neighbours, np.ones(900), levels]).astype(np.float32)
    groups = binned(x[:500], [x[:301], x[301:]], 8)
    assert [len(group.inputs) for group in groups] == [5, 1, 1, 3, 31, 9]
    for group in groups:
        for split, (index, threshold) in enumerate(zip(group.inputs, group.thresholds, strict=True)):
            is_chosen = group.bins > split if group.is_ordered else group.bins == split
            assert_array_equal(is_chosen, x[:, index] > threshold)


def test_a_step_is_found_at_its_exact_place_among_many_values_and_sampled_rows(workspace):
    x = np.arange(1200) % 200
    optimizer = {"boosting": {"learning_rate": 0.5, "max_rows": 600}}
    found = predictions(workspace, {"x": x + 0.5, "target": (x > 76) * 10.5}, optimizer=optimizer)
    assert_allclose(found.predicted.ravel(), (x > 76) * 10.5, atol=0.01)


def test_the_model_holds_the_trees_up_to_its_best_epoch_and_scores_as_it_validated(workspace):
    config = boosted(workspace, training={"epochs": 20, "early_stopping": 2})
    columns = table_columns()
    columns["kind"][::4] = "on"
    write_table(workspace / "table.csv", columns)
    run = trainer.train(config, overrides={"optimizer.boosting.learning_rate": 1})
    assert run.best_epoch == len(run.history) - 2 < 18
    assert trainer.load(run.model_path).weights["trees_1.leaves"].shape == (2 * run.best_epoch, 4, 3)
    best = run.history[run.best_epoch - 1]
    assert best["validation_loss"] == pytest.approx(run.metrics["validation"]["loss"], rel=1e-5)
    assert run.metrics["test"]["accuracy"] > 0.6


def test_a_validation_file_of_its_own_scores_as_the_saved_model_does(workspace):
    config = boosted(workspace, split={"test": 0})
    path = write_table(workspace / "validation.csv", table_columns(150, seed=1))
    config["data"]["table"]["validation_path"] = str(path)
    run = trainer.train(config, backend="reference")
    loss = trainer.load(run.model_path, backend="reference").evaluate(path)["loss"]
    assert run.history[run.best_epoch - 1]["validation_loss"] == pytest.approx(loss, rel=1e-5)


def test_a_stopped_run_on_two_threads_ends_as_an_unbroken_one_on_one(workspace):
    config = boosted(workspace)
    with pytest.raises(trainer.Interrupted):
        trainer.train(config, out="broken", threads=2, observer=Signaller(signal.SIGINT, 1))
    with pytest.raises(trainer.InputError, match=r"training.epochs was 4, and is now 5"):
        trainer.train(config, out="broken", resume=True, overrides={"training.epochs": 5})
    trainer.train(config, out="broken", threads=2, resume=True)
    assert outcome("broken") == outcome(trainer.train(config, threads=1).folder)


def test_the_manuals_config_trains(workspace):
    config = yaml.safe_load(blocks("docs/trees.md", "yaml")[0])
    config["data"]["table"]["path"] = str(ROOT / config["data"]["table"]["path"])
    assert trainer.train(config).metrics["test"]["accuracy"] > 0.9


def test_an_exported_model_is_checked_against_its_runtime(workspace, command):
    pytest.importorskip("onnxruntime")
    run = trainer.train(boosted(workspace), backend="reference")
    command("export", run.model_path, "-o", "trees.onnx")
    assert (workspace / "trees.onnx").exists()


def predictions(workspace, columns, count=60, table=None, **sections):
    """Of a model that has trained on all the rows, for those rows."""
    config = boosted(workspace, count=count, split={"validation": 0, "test": 0}, **sections)
    path = write_table(workspace / "own.csv", columns)
    config["data"] = {"table": {"path": str(path), "target": "target", **(table or {})}}
    run = trainer.train(config, backend="reference")
    return trainer.load(run.model_path, backend="reference").predict(path)


@pytest.mark.parametrize("loss", ["mean_squared_error", "poisson", "tweedie", "gamma"])
def test_leaves_reach_the_weighted_mean_of_their_rows_even_where_a_number_is_missing(workspace, loss):
    columns = {"x": ["0.5", "", "2.5"] * 20, "target": [1.0, 10, 40, 3, 20, 60] * 10}
    columns["weight"] = [1000, 1000, 1000, 3000, 3000, 3000] * 10
    found = predictions(workspace, columns, table={"weights": "weight", "types": {"x": "number"}}, loss=loss)
    assert_allclose(found.predicted[:3].ravel(), [2.5, 17.5, 55], rtol=1e-3)


def test_class_weights_move_the_odds_where_no_input_varies_with_the_class(workspace):
    columns = {"x": [0.5] * 40 + [1.5] * 40, "target": ["a", "a", "a", "b"] * 20}
    found = predictions(workspace, columns, loss={"cross_entropy": {"class_weights": [1, 6]}})
    assert_allclose(found.probabilities, [[1 / 3, 2 / 3]] * 80, atol=1e-3)


def test_quantiles_are_those_of_each_leafs_rows(workspace):
    columns = {"x": [0.5] * 101 + [1.5] * 101, "target": np.r_[0:101, 100:201] + 0.5}
    found = predictions(workspace, columns, count=200, loss="quantile")
    assert_allclose(found.quantiles[[0, -1]].reshape(2, 3), [[10, 50, 90], [110, 150, 190]], atol=1.5)


@pytest.mark.parametrize(
    ("sections", "line", "message"),
    [
        ({"layers": [{"linear": 4}, "trees"]}, "linear: 4", "linear has weights, which boosting cannot"),
        ({"layers": ["dropout", "trees"]}, "- dropout", "dropout cannot come before trees"),
        ({"layers": ["trees", "tanh"]}, "- tanh", "Only one sigmoid or log_softmax can follow"),
        ({"layers": [{"sequential": ["trees"]}]}, "- trees", "cannot be inside a block"),
        ({"layers": ["trees"], "optimizer": "adam"}, "- trees", "Set `optimizer: boosting`"),
        ({"layers": ["linear"], "optimizer": "boosting"}, "optimizer: boosting", "there are none"),
        ({"optimizer": {"boosting": {}, "clip_norm": 1}}, "clip_norm", "does not apply to trees"),
        ({"training": {"average_epochs": 2}}, "average_epochs", "does not apply to trees"),
    ],
)
def test_what_boosting_cannot_do_is_refused_at_its_line(workspace, command, sections, line, message):
    path = write_config("c.yaml", boosted(workspace, **sections))
    number = 1 + [line in text for text in path.read_text().splitlines()].index(True)
    output = command("validate", path, status=2).output
    assert f"c.yaml:{number}:" in output
    assert message in output


def test_learned_encodings_and_heads_are_refused(workspace):
    config = boosted(workspace)
    table = config["data"]["table"]
    with pytest.raises(trainer.ConfigError, match="Set `categories: one_hot`"):
        trainer.validate(config | {"data": {"table": table | {"features": {"categories": "embedding"}}}})
    heads = {
        "data": {"table": {"path": table["path"], "target": ["kind", "price"]}},
        "heads": {"kind": {}, "price": {}},
    }
    with pytest.raises(trainer.ConfigError, match="boosting cannot train heads"):
        trainer.validate(config | heads)
