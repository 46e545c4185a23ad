"""Training with a user's own layers and losses, and using the model without them."""

import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_allclose

import trainer
from tests.layers.test_custom import OPERATIONS
from tests.samples import ROOT, arrays_config, outcome, read_history, table_config, write_config
from trainer import ConfigError, InputError, ops
from trainer.layers.custom import functions

PAGE = (ROOT / "docs/custom.md").read_text("utf-8")
CODE = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
SECTIONS = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
thorough = pytest.mark.thorough


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    """Each test starts with no function, and `declared()` forgets them again."""

    def forget():
        monkeypatch.setattr(functions, "_DECLARED", {"layer": {}, "loss": {}})

    monkeypatch.setattr("sys.path", [*sys.path])
    forget()
    return forget


@pytest.fixture
def config(workspace):
    Path("mine.py").write_text(CODE)
    return write_config("c.yaml", table_config(workspace, **SECTIONS))


@thorough
def test_the_manuals_example_trains_and_then_needs_no_code(command, config, declared):
    assert "No function 'focal' is declared with @trainer.loss" in command("train", config, status=2).output
    command("train", config, "--code", "mine.py", "--out", "run")
    assert "traces" not in Path("run/config.yaml").read_text()
    command("validate", "run/config.yaml", "--code", "mine.py")
    assert "snake" in command("inspect", "run/best.model", "--json").output
    declared()
    Path("mine.py").unlink()
    model = trainer.load("run/best.model")
    assert model.evaluate("table.csv")["accuracy"] > 0.9
    assert abs(model.weights["custom_1.frequency"] - 2).min() > 0
    assert_allclose(model.predict("table.csv").probabilities.sum(1), 1, rtol=1e-6)
    # It checks itself against ONNX Runtime.
    assert "probabilities" in str(trainer.export(model, "model.onnx").signature)
    assert "--code FILE" in command("train", config, "--out", "run", "--resume", status=2).output


def test_a_config_cannot_run_a_file(command, workspace):
    Path("mine.py").write_text("open('ran', 'w')")
    for name in ("mine.py", "mine.f", "mine:f"):
        config = write_config("c.yaml", table_config(workspace, layers=[{"custom": name}, "linear"]))
        assert "No function" in command("validate", config, "--no-data", status=2).output
    assert not Path("ran").exists()


def test_a_faulty_file_or_option_is_named(command, config):
    Path("bad.py").write_text("\n1 / 0")
    assert "bad.py:2: ZeroDivisionError" in command("validate", config, "--code", "bad.py", status=2).output
    for setting, words in [
        ("layers.1.options.initail=1", "snake has no option 'initail'. Did you mean 'initial'?"),
        ("loss.options.gamma=high", "gamma must be a number, but is 'high'."),
    ]:
        assert (
            words
            in command(
                "validate", config, "--code", "mine.py", "--no-data", "--set", setting, status=2
            ).output
        )


@thorough
@pytest.mark.parametrize("folds", [0, 2])
def test_a_run_resumes_exactly_unless_a_function_changed(config, folds):
    exec(CODE, {})
    settings = {"split": {"folds": folds, "test": 0.2}, "training.epochs": 2}
    trainer.train(config, out="whole", overrides=settings)
    trainer.train(config, out="parts", overrides=settings | {"training.epochs": 1})
    for old, new, name in (("** 2", "** 4", "snake"), ("(1 - ", "(1.5 - ", "focal")):
        exec(CODE.replace(old, new), {})
        with pytest.raises(InputError, match=f"The function {name} has changed"):
            trainer.train(config, out="parts", overrides=settings, resume=True)
    exec(CODE, {})
    trainer.train(config, out="parts", overrides=settings, resume=True)
    assert outcome("parts")[0][0] == outcome("whole")[0][0]


@thorough
@pytest.mark.parametrize("folds", [0, 2])
def test_a_search_resumes_unless_a_function_changed(config, folds):
    def tune(code, **options):
        exec(code, {})
        search, settings = (
            {"layers.1.function": ["snake", "other"]},
            {"backend": "reference", "training.epochs": 1},
        )
        return trainer.tune(
            config, output="tuned.yaml", search=search, overrides=settings, folds=folds, **options
        )

    code = CODE + "@trainer.layer\ndef other(x, initial=1):\n    return x * 7"
    first = tune(code, trials=2).trials
    for old, new, name in (("** 2", "** 4", "snake"), ("(1 - ", "(1.5 - ", "focal"), ("* 7", "* 8", "other")):
        with pytest.raises(InputError, match=f"The function {name} has changed"):
            tune(code.replace(old, new), resume=True)
    assert tune(code, trials=2, resume=True).trials == first


@thorough
def test_a_changed_function_is_compiled_again(workspace):
    inputs = np.random.default_rng(0).normal(size=(20, 1)).astype(np.float32)
    config = arrays_config(workspace, inputs, inputs, layers=[{"custom": "shifted"}, "linear"])
    for shift in (1, 2):
        exec(f"import trainer\n@trainer.layer\ndef shifted(x):\n    return x + {shift}", {})
        path = trainer.train(config, report=False).model_path
        found, expected = (
            trainer.load(path, backend=name).predict(inputs) for name in ("native", "reference")
        )
        assert_allclose(found.predicted, expected.predicted, atol=1e-5)


@thorough
def test_two_ranks_train_as_one(command, config):
    from tests.parallel.test_mpi import launch

    command("train", config, "--code", "mine.py", "--out", "one", "--set", "training.epochs=2")
    arguments = ["-n", 2, sys.executable, "-m", "trainer", "train", config, "--code", "mine.py"]
    launch(*arguments, "--out", "two", "--set", "training.epochs=1")
    launch(*arguments, "--out", "two", "--set", "training.epochs=2", "--resume")
    assert read_history("two") == [pytest.approx(each, rel=1e-4) for each in read_history("one")]


def squared(output, target):
    return (output - target) ** 2


def softmax_loss(output, target):
    return -(target * ops.log_softmax(output)).sum(-1)


def logistic(output, target):
    return ops.softplus(output) - target * output


LIKE = {"mean_squared_error": squared, "cross_entropy": softmax_loss, "binary_cross_entropy": logistic}


def assert_trains_as_built_in(config, like):
    trainer.loss(like=like)(LIKE[like])
    runs = [trainer.train(config | {"loss": loss}) for loss in (like, {"custom": LIKE[like].__name__})]
    built_in, custom = (read_history(run.folder) for run in runs)
    assert custom == [pytest.approx(each, rel=1e-4) for each in built_in]
    return [trainer.load(run.model_path) for run in runs]


@thorough
@pytest.mark.parametrize("like", LIKE)
def test_a_loss_acts_as_the_one_that_it_is_like(workspace, like):
    config = table_config(
        workspace, {"mean_squared_error": "price", "cross_entropy": "kind"}.get(like, "shop")
    )
    config["layers"] += ["sigmoid"] * (like == "binary_cross_entropy")
    built_in, custom = (model.predict("table.csv") for model in assert_trains_as_built_in(config, like))
    assert list(custom) == list(built_in)
    assert_allclose(list(custom.values())[-1], list(built_in.values())[-1], rtol=1e-3, atol=1e-5)


@thorough
def test_heads_and_blocks(workspace):
    trainer.loss(like="binary_cross_entropy")(logistic)

    @trainer.layer
    def wider(x, scope):
        return ops.concat([x, ops.tanh(x * scope.parameter("scale", x.shape[-1], 1))])

    @trainer.layer
    def mix(first, second, scope):
        return ops.concat([first, second * scope.parameter("gate", initial=1)])

    block = {"sequential": {"repeat": 2, "layers": [{"custom": "wider"}], "name": "wide"}}
    layers = [block, {"custom": {"function": "mix", "inputs": ["input", "wide"]}}]
    heads = {"shop": {"loss": {"custom": "logistic"}}, "price": {}}
    run = trainer.train(
        table_config(workspace, ["shop", "price"], layers=layers, heads=heads)
        | {"data": {"table": {"path": "table.csv", "target": ["shop", "price"], "ignore": "kind"}}}
    )
    model = trainer.load(run.model_path)
    assert [model.weights[f"custom_{n}.scale"].shape for n in (1, 2)] == [(2,), (4,)]
    assert model.weights["shop.linear_1.weight"].shape == (10, 1)
    assert "probability_south" in " ".join(model.predict("table.csv")).replace("shop_", "")


@thorough
def test_a_target_can_keep_its_units(workspace):
    def positive(x):
        return ops.softplus(x)

    @trainer.loss(scale_target=False)
    def relative(output, target):
        return abs(output / target - 1)

    inputs = np.random.default_rng(0).uniform(1, 2, (40, 1))
    config = arrays_config(workspace, inputs, inputs * 3, layers=["linear", {"custom": "positive"}])
    trainer.layer(positive)
    with pytest.raises(ConfigError, match=r"@trainer.layer\(bounded=True\)"):
        trainer.validate(config)
    trainer.layer(bounded=True)(positive)
    assert trainer.load(trainer.train(config).model_path).definition.preprocessing.target.means == (0,)
    model = trainer.load(
        trainer.train(config | {"layers": ["linear"], "loss": {"custom": "relative"}}).model_path
    )
    expected = abs(model.predict(inputs).predicted / (inputs[:, 0] * 3) - 1).mean()
    assert model.evaluate(inputs, inputs * 3)["loss"] == pytest.approx(expected, rel=1e-5)


@thorough
def test_every_operation_exports(workspace):
    @trainer.layer
    def every(x):
        return ops.tanh(ops.concat([function(x).reshape(x.shape[0], -1) for function, _ in OPERATIONS]))

    inputs = np.random.default_rng(0).normal(size=(30, 4, 5)).astype(np.float32)
    config = arrays_config(workspace, inputs, inputs[:, 0, 0], layers=[{"custom": "every"}, "linear"])
    model = trainer.load(trainer.train(config).model_path)
    trainer.export(model, "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession("model.onnx")
    assert_allclose(
        session.run(None, {"input": inputs})[0].ravel(), model.predict(inputs).predicted, atol=1e-5
    )


def test_trees_refuse_a_custom_loss(workspace):
    trainer.loss(squared)
    sections = {"layers": ["trees"], "optimizer": "boosting", "loss": {"custom": "squared"}}
    with pytest.raises(ConfigError, match="boosting needs a loss's curvature"):
        trainer.validate(table_config(workspace, "price", **sections), data=False)


def padded_config(workspace, layers, per_step=False):
    tokens = np.random.default_rng(0).integers(1, 9, (40, 6))
    tokens[::2, 3:] = 0
    targets = (tokens if per_step else tokens[:, 0]) % 3
    config = arrays_config(workspace, tokens, targets, layers=[{"embedding": 4}, *layers, "linear"])
    config["data"]["arrays"]["padding_token"] = 0
    return config


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(1, keepdims=True),
        lambda x: x / x.shape[1],
        lambda x: x @ x.transpose(0, 2, 1) @ x,
    ],
)
def test_mixing_steps_without_the_mask_is_refused(workspace, function):
    trainer.layer(function)
    with pytest.raises(ConfigError, match=r"Keep that out with scope.mask\(x\)"):
        trainer.validate(padded_config(workspace, [{"custom": "<lambda>"}, "global_pool"]))


@thorough
@pytest.mark.parametrize("ending", [{"custom": "attention_pool"}, "global_pool"])
def test_padding_changes_nothing_at_any_length(workspace, declared, ending):
    exec(CODE, {})
    path = trainer.train(padded_config(workspace, [{"custom": "snake"}, ending])).model_path
    declared()
    model = trainer.load(path)
    short = model.predict([[3, 4, 5]]).probabilities[0]
    assert_allclose(model.predict([[3, 4, 5], [1] * 20]).probabilities[0], short, rtol=1e-5)
    assert_allclose(model.predict([[0, 0, 3, 4, 5, 0]]).probabilities[0], short, rtol=1e-5)


@thorough
def test_a_loss_leaves_padding_out(workspace):
    config = padded_config(workspace, [], per_step=True)
    built_in, _ = assert_trains_as_built_in(config, "cross_entropy")

    @trainer.loss(like="cross_entropy")
    def unaware(output, target):
        return softmax_loss(output, target).mean(1)

    @trainer.loss(like="cross_entropy")
    def sized(output, target):
        return softmax_loss(output, target) / output.shape[1]

    @trainer.loss(like="cross_entropy")
    def aware(output, target, scope):
        mask = scope.mask(output)[..., 0]
        return (softmax_loss(output, target) * mask).sum(1) / mask.sum(1)

    for name, words in (("unaware", r"scope.mask\(output\)"), ("sized", "must work for any length")):
        with pytest.raises(ConfigError, match=words):
            trainer.validate(config | {"loss": {"custom": name}})
    weights = trainer.load(trainer.train(config | {"loss": {"custom": "aware"}}).model_path).weights
    assert_allclose(weights["linear_1.weight"], built_in.weights["linear_1.weight"], atol=1e-6)


@thorough
@pytest.mark.parametrize("reads_size", [False, True])
def test_images_of_other_sizes(workspace, declared, reads_size):
    trainer.loss(squared)

    @trainer.layer
    def brighter(x, scope):
        return x * scope.parameter("gain", x.shape[1:] if reads_size else (), 1)

    folder = ROOT / "data/photos/train"
    images = {
        "path": str(folder / "lr"),
        "targets": str(shutil.copytree(folder / "lr", "copies")),
        "size": 16,
        "fit": "tile",
    }
    config = {"data": {"images": images}, "layers": [{"custom": "brighter"}], "loss": {"custom": "squared"}}
    path = trainer.train(config | {"training": {"epochs": 1}}).model_path
    declared()
    model = trainer.load(path)
    pixels = np.random.default_rng(0).integers(255, size=(1, 20, 24, 1), dtype=np.uint8)
    assert_allclose(model.predict(pixels).output, pixels, atol=3)
    if reads_size:
        with pytest.raises(InputError, match="takes only images of 16x16"):
            trainer.export(model, "model.onnx", size=(20, 24))
    else:
        assert "20, 24" in str(trainer.export(model, "model.onnx", size=(20, 24)).signature)
