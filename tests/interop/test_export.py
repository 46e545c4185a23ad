"""Whole models in ONNX Runtime, fed as a user would feed them, against `predict`."""

import json
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.samples import ROOT, arrays_config, table_columns, table_config

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pandas = pytest.importorskip("pandas")

TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}
LAYERS = [{"linear": 8}, "tanh", "linear"]


def trained(config, **overrides):
    return trainer.load(trainer.train(config, overrides={"training.epochs": 1, **overrides}).model_path)


def exported(model):
    trainer.export(model, "model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    return onnxruntime.InferenceSession("model.onnx")


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    # A value near zero is a difference of larger ones, and has their rounding.
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-6 * np.abs(expected).max())


def column_feed(session, frame, window):
    feed = {}
    for port in session.get_inputs():
        column = frame[port.name]
        if column.dtype.kind == "M":
            column = (column - pandas.Timestamp(0)).dt.total_seconds()
        values = (column.fillna("") if TYPES[port.type] is object else column).to_numpy(TYPES[port.type])
        feed[port.name] = sliding_window_view(values, window).copy() if window else values
    return feed


def assert_columns_match(model, frame):
    session, expected = exported(model), model.predict(frame)
    feed = column_feed(session, frame, model.definition.preprocessing.series.window)
    for rows in (slice(None), slice(1), slice(0)):
        results = iter(session.run(None, {name: values[rows] for name, values in feed.items()}))
        for head in expected.heads.values() or [expected]:
            predicted = next(results)
            probabilities = None if head.probabilities is None else next(results)
            assert predicted.shape == head.predicted[rows].shape
            if not len(predicted):
                continue
            if probabilities is None:
                assert_close(predicted, head.predicted[rows])
            else:
                assert_array_equal(predicted, head.predicted[rows])
                assert_close(probabilities, head.probabilities[rows])
    return session


def assert_arrays_match(model, inputs):
    session = exported(model)
    for batch in (inputs, inputs[:1]):
        assert_close(session.run(["output"], {"input": batch})[0], model.predict(inputs).output[: len(batch)])


# A language model has no `predict`. Its export is compared where it is tested.
EXAMPLES = [path for path in sorted((ROOT / "configs").glob("*.yaml")) if "language" not in path.stem]


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
@pytest.mark.thorough
def test_every_example_matches_predict(workspace, path):
    if path.stem.startswith("fashion"):
        images = np.random.default_rng(0).integers(256, size=(10, 28, 28, 1), dtype=np.uint8)
        data = arrays_config(workspace, images, np.arange(10))["data"]["arrays"]
        data |= {"test_inputs": data["inputs"], "test_targets": data["targets"]}
        overrides = {f"data.arrays.{key}": value for key, value in data.items()}
        # The reference backend has no training step to compile, and `predict` below is native all the same.
        assert_arrays_match(trained(path, **overrides, backend="reference"), images)
    elif path.stem.startswith("digits"):
        assert_arrays_match(
            trained(path), np.load(ROOT / "data/digits.npz")["images"][:50].reshape(-1, 8, 8, 1)
        )
    elif path.stem in ("photos-espcn", "shapes-unet"):
        model = trained(path, backend="reference")
        shape = (3, *model.definition.preprocessing.array_shape)
        assert_arrays_match(model, np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    elif path.stem.startswith("sunspots"):
        frame = pandas.read_csv(ROOT / "data/sunspots.csv").head(40)
        frame.loc[[30, 31, 32, 38], "SUNACTIVITY"] = np.nan
        assert_columns_match(trained(path), frame)
    else:
        frame = pandas.read_csv(ROOT / "data/penguins.csv")
        frame.loc[::7, "island"] = "Atlantis"
        assert frame["bill_length_mm"].isna().any() and frame["sex"].isna().any()
        assert_columns_match(trained(path), frame)


def awkward_frame(rows=150):
    frame = pandas.DataFrame(table_columns(rows))
    frame["kind"] = frame["kind"].map({"no": "ant", "on": "bee", "010": "cat"})
    frame["when"] = pandas.date_range("1969-06-01", periods=rows, freq="101h")
    frame["serial"] = 1e12 + frame["x"] * 10
    frame["member"] = frame["y"] > 1
    frame["grade"] = np.arange(rows) % 3 + 1
    frame["predicted"] = np.where(np.arange(rows) % 9, frame["y"] * 2, -999.9)
    frame["other"] = frame["x"] > 2
    frame.loc[frame.index % 11 == 3, ["y", "shop"]] = np.nan
    return frame


@pytest.mark.parametrize(
    ("target", "options", "loss"),
    [
        ("kind", {}, None),
        ("grade", {"features": {"numbers": "quantile", "categories": "embedding"}}, None),
        ("price", {"features": {"numbers": "piecewise_linear"}}, None),
        (["serial", "price"], {"features": {"numbers": "log"}}, None),
        ("member", {}, "binary_cross_entropy"),
        (["member", "other"], {}, "binary_cross_entropy"),
    ],
)
def test_every_kind_of_column_encoding_and_target(workspace, target, options, loss):
    frame = awkward_frame()
    frame.to_csv("t.csv", index=False)
    table = {"path": "t.csv", "target": target, "missing": ["-999.9"], **options}
    table["missing_in"] = {"shop": "unknown", "x": "0.5"}
    model = trained({"data": {"table": table}, "layers": LAYERS + ["sigmoid"] * bool(loss), "loss": loss})
    frame.loc[:4, "shop"] = ["NORTH", "South", "NA", "Unknown", "west"]
    frame.loc[5, ["when", "x"]] = None
    frame.loc[6, ["x", "y"]] = 0.5, 1e30
    assert_columns_match(model, frame)


@pytest.mark.parametrize(
    ("target", "options"),
    [(["price", "serial"], {"horizon": 3}), ("price", {}), ("kind", {"horizon": 2})],
)
def test_forecasts(workspace, target, options):
    frame = awkward_frame().drop(columns="y")
    frame.to_csv("t.csv", index=False)
    series = {"path": "t.csv", "time": "when", "target": target, "window": 5, **options}
    ending = [{"linear": 6}, {"reshape": {"shape": [2, 3]}}] if target == "kind" else ["linear"]
    model = trained({"data": {"series": series}, "layers": [{"gru": {"hidden_size": 4}}, *ending]})
    # A last row with no target would be the future.
    frame.loc[146 : 148 if target == "price" else 149, "price"] = np.nan
    session = assert_columns_match(model, frame)
    assert "windows of 5" in session.get_modelmeta().custom_metadata_map["caller_steps"]


@pytest.mark.parametrize("target", ["kind", "price"])
def test_drafted_configs_with_their_averaged_weights(workspace, target):
    frame = awkward_frame().drop(columns="y")
    frame.to_csv("t.csv", index=False)
    trainer.init("t.csv", target=target, output="c.yaml")
    assert_columns_match(trained("c.yaml", **{"training.average_epochs": 1}), frame)


@pytest.mark.thorough
def test_a_drafted_forecaster_with_its_rules(workspace):
    frame = awkward_frame().drop(columns="y")
    frame.to_csv("t.csv", index=False)
    trainer.init("t.csv", target="price", time="when", output="c.yaml")
    model = trained("c.yaml", **{"training.average_epochs": 1})
    session, window = exported(model), model.definition.preprocessing.series.window
    # The times go on for the step ahead, so the last row only lends its time.
    columns = column_feed(session, frame.assign(lowest_price=frame.price[:-1].min()), 0)
    feed = {
        port.name: columns[port.name][None, -1 - window :][:, slice(port.shape[1]) if port.shape[1:] else 0]
        for port in session.get_inputs()
    }
    expected = model.forecast(frame[:-1])
    predicted, quantiles = session.run(None, feed)
    assert_close(predicted, expected.predicted)
    assert_close(quantiles, expected.quantiles)


def test_tokens_and_array_regression(workspace):
    tokens = np.random.default_rng(0).integers(9, size=(30, 5), dtype=np.int32)
    layers = [{"embedding": {"output_size": 4}}, "flatten", "linear"]
    model = trained(arrays_config(workspace, tokens, tokens[:, :2] * 100.5 + 7000, layers=layers))
    assert_arrays_match(model, tokens)


def test_the_command_prints_and_stores_how_to_call_the_model(workspace, command):
    run = trainer.train(table_config(workspace))
    printed = command("export", run.model_path, "-o", "m.onnx").stdout
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load("m.onnx").metadata_props}
    assert tuple(metadata["classes"]) == run.classes
    assert all(text in printed for text in ("shop", "probabilities", *run.classes, *metadata["caller_steps"]))
    assert "--overwrite" in command("export", run.model_path, "-o", "m.onnx", status=2).stderr
    assert "input" in command("export", run.model_path, "-o", run.model_path, "--overwrite", status=2).stderr


def test_an_export_that_disagrees_is_not_written(workspace, monkeypatch):
    from trainer.interop.onnx import primitives

    monkeypatch.setitem(primitives._OPERATORS, "maximum", "Min")
    with pytest.raises(trainer.TrainerError, match="does not agree"):
        trainer.export(trained(table_config(workspace)), "m.onnx")
    assert not (workspace / "m.onnx").exists()


def test_an_error_in_a_small_column_is_not_hidden_by_a_large_one(workspace, monkeypatch):
    from trainer.interop.onnx import check

    inputs = np.random.default_rng(0).random((20, 2), np.float32)
    model = trained(arrays_config(workspace, inputs, inputs * [1e6, 1], layers=["linear"]))
    assert trainer.export(model, "m.onnx").difference < 1e-5
    run = check._run
    monkeypatch.setattr(check, "_run", lambda *arguments: [run(*arguments)[0] * [1, 1.01]])
    with pytest.raises(trainer.TrainerError, match=r"difference 1\.0e-02"):
        trainer.export(model, "m.onnx")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": 8}, "Leave size out"), ({"length": 8}, "Leave length out"), ({"size": [8, 0]}, "from 1 to")],
)
def test_a_size_or_length_that_a_model_cannot_take_is_refused(workspace, options, message):
    with pytest.raises(trainer.InputError, match=message):
        trainer.export(trained(table_config(workspace)), "m.onnx", **options)


def test_a_model_is_exported_from_its_path_and_never_over_it(workspace):
    model = trained(table_config(workspace))
    trainer.export(model, "loaded.onnx"), trainer.export(str(model.path), "named.onnx")
    assert (workspace / "named.onnx").read_bytes() == (workspace / "loaded.onnx").read_bytes()
    with pytest.raises(trainer.InputError, match="is an input"):
        trainer.export(model.path, model.path)


def test_a_missing_extra_is_named(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(trainer.TrainerError, match=r"\[onnx\]"):
        trainer.export(trained(table_config(workspace)), "m.onnx")


def test_a_file_has_no_unused_constant_for_onnx_runtime_to_warn_of(workspace):
    inputs = np.random.default_rng(0).random((20, 4), np.float32)
    exported(trained(arrays_config(workspace, inputs, inputs[:, 0], layers=["rms_norm", "linear"])))
    written = onnx.load("model.onnx").graph
    assert {each.name for each in written.initializer} <= {
        name for node in written.node for name in node.input
    }
