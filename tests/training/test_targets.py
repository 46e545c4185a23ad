"""How a target is scaled, bounded and read, given the network that learns it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.samples import arrays_config, table_columns, table_config, write_table

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(256, size=(20, 4, 4, 1), dtype=np.uint8)
FLOATS = PIXELS / np.float32(255)
STILL = {"optimizer": {"sgd": 1e-30}, "training": {"epochs": 1}}


def trained(config, backend="reference"):
    run = trainer.train(config, backend=backend)
    return run, trainer.load(run.model_path, backend=backend)


def exported(model, columns):
    onnxruntime = pytest.importorskip("onnxruntime")
    names = trainer.export(model, "m.onnx").signature.inputs
    return onnxruntime.InferenceSession("m.onnx").run(
        None, {name: np.float32(columns[name]) for name in names}
    )[0]


@pytest.mark.parametrize(
    ("inputs", "targets"),
    [
        (PIXELS, PIXELS),
        (FLOATS, FLOATS),
        (PIXELS, FLOATS),
        (PIXELS, PIXELS.astype(np.float32)),
        (FLOATS, PIXELS),
        (PIXELS.astype(np.float32), PIXELS),
        (FLOATS * 30 + 280, FLOATS * 30 + 280),
        (FLOATS[:, 0] * 50, FLOATS[:, 0] * 50),
    ],
    ids=[
        "bytes",
        "floats",
        "bytes to floats",
        "bytes to float levels",
        "floats to bytes",
        "float levels to bytes",
        "kelvin",
        "sequences",
    ],
)
def test_an_exact_skip_connection_is_exact_for_any_type(workspace, inputs, targets):
    layers = [{"residual": {"layers": [{"linear": 1, "initializer": {"constant": 0}}]}}]
    run, _ = trained(arrays_config(workspace, inputs, targets, layers=layers, **STILL))
    assert run.metrics["test"]["r2"] == pytest.approx(1, abs=1e-6)


def test_a_target_in_other_units_than_a_skip_connection_is_standardized(workspace):
    inputs = np.random.default_rng(0).normal(size=(200, 2))
    sections = {"layers": [{"residual": {"layers": [{"linear": 2}]}}], "optimizer": {"adam": 0.1}}
    run, _ = trained(
        arrays_config(workspace, inputs, inputs * 1000 + 5e4, training={"epochs": 20}, **sections)
    )
    assert run.metrics["test"]["r2"] == pytest.approx(1, abs=1e-3)


def test_float_pixels_train_as_bytes_do(workspace):
    layers = [{"convolution": {"padding": "same"}}]
    from_bytes = trained(arrays_config(workspace, PIXELS, PIXELS, layers=layers))[1].predict(PIXELS).output
    from_floats = trained(arrays_config(workspace, FLOATS, FLOATS, layers=layers))[1].predict(FLOATS).output
    assert_allclose(from_floats, from_bytes / 255, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_augmentation_keeps_an_exact_enlargement_exact(workspace, dtype):
    layers = [
        {"upsample": {"factor": 2}},
        {"residual": {"layers": [{"linear": 1, "initializer": {"constant": 0}}]}},
    ]
    images = PIXELS.astype(dtype)
    config = arrays_config(workspace, images, images.repeat(2, 1).repeat(2, 2), layers=layers, **STILL)
    config["data"]["arrays"]["augment"] = {"flip": True, "shift": 1}
    assert trained(config)[0].history[0]["train_loss"] < 1e-12


TOKENS = RANDOM.integers(40, size=(30, 7))
MASKS = np.arange(20 * 16).reshape(20, 4, 4) % 21


@pytest.mark.parametrize(
    ("inputs", "targets", "layers", "classes"),
    [
        (PIXELS, MASKS, [{"linear": 21}], 21),
        (PIXELS, MASKS, ["linear"], 21),
        (PIXELS, MASKS[..., None], ["linear"], 21),
        (PIXELS, MASKS.astype(np.uint8), ["linear"], 21),
        (PIXELS, MASKS.astype(np.float32), [{"linear": 21}], 21),
        (PIXELS, (MASKS * 7).astype(np.uint8), [{"linear": 150}], 150),
        (PIXELS, MASKS % 2, [{"linear": 2}], 2),
        (PIXELS, MASKS > 9, [{"linear": 2}], 2),
        (PIXELS, MASKS % 19, [{"linear": 21}], 21),
        (
            TOKENS[:, :-1],
            TOKENS[:, 1:],
            [{"embedding": {"output_size": 4}}, "linear"],
            len(np.unique(TOKENS[:, 1:])),
        ),
        (TOKENS[:, :-1], TOKENS[:, 1:] * 20, [{"embedding": {"output_size": 4}}, {"linear": 1000}], 1000),
        (
            TOKENS.repeat(3, 0),
            np.arange(90) % 30,
            [{"embedding": {"output_size": 4}}, "flatten", {"linear": 30}],
            30,
        ),
        (PIXELS, MASKS.astype(np.uint8), [{"linear": 1}], 0),
        (PIXELS, PIXELS, ["linear"], 0),
        (PIXELS, PIXELS // 8, ["linear", "sigmoid"], 0),
        (TOKENS[:, :-1], TOKENS[:, 1:], ["linear"], 0),
    ],
)
def test_whole_numbers_are_classes_where_the_output_says_so(workspace, inputs, targets, layers, classes):
    described = trainer.validate(arrays_config(workspace, inputs, targets, layers=layers))
    assert len(described["target"]["classes"]) == classes
    assert ("cross_entropy" if classes else "mean_squared_error") in described["loss"]


def test_a_mask_of_21_classes_is_learned(workspace):
    inputs = np.eye(21, dtype=np.float32)[MASKS]
    config = arrays_config(workspace, inputs, MASKS, optimizer={"adam": 0.3}, training={"epochs": 10})
    run, model = trained(config)
    assert run.metrics["test"]["accuracy"] == 1
    assert_array_equal(model.predict(inputs).predicted, MASKS)


def test_numbers_at_each_pixel_are_not_told_to_flatten(workspace):
    with pytest.raises(trainer.ConfigError, match="last axis of length 1") as refusal:
        trainer.validate(arrays_config(workspace, PIXELS, FLOATS[..., 0]))
    assert "flatten" not in str(refusal.value)
    assert trainer.validate(arrays_config(workspace, PIXELS, FLOATS))["target"]["kind"] == "values"


X = RANDOM.normal(size=200).round(3)
PRICES = {"x": X, "price": np.exp(5 + 1.5 * X).round(2)}


def price_config(columns=PRICES, target="price", **encodings):
    table = {"path": str(write_table("d.csv", columns)), "target": target, "features": {"columns": encodings}}
    training = {"epochs": 30, "batch_size": 64}
    return {"data": {"table": table}, "layers": ["linear"], "optimizer": {"sgd": 0.2}, "training": training}


def test_a_positive_target_gets_positive_predictions_unless_it_is_standard(workspace):
    _, model = trained(price_config())
    predicted, unbounded = (
        each.predict(PRICES).predicted for each in (model, trained(price_config(price="standard"))[1])
    )
    assert unbounded.min() < 0 < predicted.min()
    assert_array_equal(predicted, np.maximum(unbounded, predicted.min()))
    assert_allclose(exported(model, PRICES), predicted, rtol=1e-4, atol=1e-3)


def test_the_floor_leaves_room_below_the_training_values_and_spares_signed_targets(workspace):
    columns = {"x": X, "far": 1000 + 10 * X, "signed": X}
    predicted = trained(price_config(columns, ["far", "signed"]))[1].predict(
        {"x": [-50, -500]}, notes=trainer.data.Notes()
    )
    assert_allclose(predicted["predicted_signed"], [-50, -500], rtol=1e-3)
    assert predicted["predicted_far"][0] == pytest.approx(500, rel=1e-3)
    assert 0 < predicted["predicted_far"][1] < 1


@pytest.mark.parametrize(("last", "is_negative"), [(1, False), (-1, True)])
def test_a_positive_series_is_forecast_below_zero_only_once_it_is_there(workspace, last, is_negative):
    write_table("d.csv", {"t": range(40), "y": range(400, 0, -10)})
    series = {"path": "d.csv", "time": "t", "target": "y", "window": 2, "horizon": 2}
    _, model = trained(
        {"data": {"series": series}, "layers": ["flatten", "linear"], "optimizer": {"sgd": 0.2}}
    )
    forecast = model.predict({"t": [1, 2], "y": [last + 10, last]}).predicted
    assert ((forecast < 0) == is_negative).all()


@pytest.mark.parametrize("unit", [1, 1e-6, 1e20])
def test_log_on_the_target_is_obeyed(workspace, unit):
    """A line fits the logarithm, and nothing else fits these prices."""
    columns = PRICES | {"price": PRICES["price"] * unit}
    _, model = trained(price_config(columns, price="log"))
    predicted = model.predict(columns).predicted
    assert np.median(abs(predicted / columns["price"] - 1)) < 0.1
    assert predicted.min() > 0
    assert_allclose(exported(model, columns), predicted, rtol=1e-4)


def test_log_takes_zeros_and_negatives_and_only_the_target_that_it_names(workspace):
    columns = {"x": X, "both_signs": np.sinh(4 * X).round(), "plain": 3 * X}
    _, model = trained(price_config(columns, ["both_signs", "plain"], both_signs="log"))
    predicted = model.predict({"x": [-1.5, 1.5]})
    assert_allclose(predicted["predicted_plain"], [-4.5, 4.5], rtol=1e-3)
    assert_allclose(predicted["predicted_both_signs"], np.sinh([-6, 6]), rtol=0.3)


@pytest.mark.parametrize(
    ("target", "encoding", "message"),
    [
        ("price", "quantile", "standard or log"),
        ("price", "one_hot", "standard or log"),
        ("kind", "log", "Remove"),
    ],
)
def test_an_encoding_that_the_target_cannot_obey_is_refused(workspace, target, encoding, message):
    with pytest.raises(trainer.ConfigError, match=message):
        trainer.validate(
            table_config(workspace, target), overrides={f"data.features.columns.{target}": encoding}
        )


@pytest.mark.parametrize(("target", "ending"), [("price", []), ("shop", ["sigmoid"])])
def test_one_target_has_one_prediction_a_row(workspace, target, ending):
    _, model = trained(table_config(workspace, target, layers=["linear", *ending]))
    for rows in (1, 7):
        predictions = model.predict(table_columns(rows), notes=trainer.data.Notes())
        assert (predictions.predicted.shape, predictions.output.shape) == ((rows,), (rows, 1))
