"""Counts, skewed amounts and quantiles, from a config to predictions, scores and an export."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model, metrics

import trainer
from tests.samples import arrays_config, outcome, write_table

pytest_plugins = ["tests.backends_under_test"]

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=600).round(3)
MEAN = np.exp(1 + 0.7 * X)
COLUMNS = {
    "x": X,
    "w": RANDOM.integers(1, 4, 600),
    "count": RANDOM.poisson(MEAN),
    "claim": (RANDOM.poisson(MEAN / 8) * RANDOM.gamma(2, 500, 600)).round(2),
    "price": (100 * MEAN * RANDOM.lognormal(0, 1, 600)).round(2),
    "level": (1e9 + 3 * X + RANDOM.normal(size=600)).round(3),
}
NO_SPLIT = {"validation": 0, "test": 0}
STILL = {"optimizer": {"sgd": 1e-30}, "training": {"epochs": 1}}


def config(target, loss, columns=COLUMNS, weights=None, **sections):
    used = ["x", *([target] if isinstance(target, str) else target), *([weights] if weights else [])]
    path = write_table("d.csv", {name: columns[name] for name in used})
    return {
        "data": {"table": {"path": str(path), "target": target} | ({"weights": weights} if weights else {})},
        "layers": [{"linear": {}, "initializer": {"constant": 0}}],
        "optimizer": {"sgd": 0.25},
        "training": {"epochs": 35, "batch_size": 600},
        **({"loss": loss} if loss else {}),
        **sections,
    }


def trained(config, backend="reference"):
    return trainer.load(trainer.train(config, backend=backend).model_path, backend=backend)


def export(model):
    """An export is checked against the model as it is written."""
    pytest.importorskip("onnxruntime")
    return trainer.export(model, "m.onnx").signature.outputs


@pytest.mark.parametrize(
    ("target", "loss", "power"),
    [("count", "poisson", 1), ("claim", {"tweedie": 1.3}, 1.3), ("price", "gamma", 2)],
)
def test_a_linear_layer_is_the_generalized_linear_model(workspace, target, loss, power):
    model, truth = trained(config(target, loss, weights="w", split=NO_SPLIT)), COLUMNS[target]
    peer = linear_model.TweedieRegressor(power=power, alpha=0, tol=1e-8).fit(X[:, None], truth, COLUMNS["w"])
    predicted, scores = model.predict(COLUMNS).predicted, model.evaluate(COLUMNS)
    assert_allclose(predicted, peer.predict(X[:, None]), rtol=2e-3)
    for found, guess in ((scores, predicted), (scores["baseline"], np.full(600, truth.mean()))):
        assert found["deviance"] == pytest.approx(
            metrics.mean_tweedie_deviance(truth, guess, power=power), 1e-5
        )
    assert list(export(model)) == ["predicted"]


@pytest.mark.parametrize("unit", [1, 1e-20, 1e25])
def test_the_log_scale_predicts_the_mean_in_any_unit(workspace, unit):
    """The mean of the logarithms would give 0.6 of the total."""
    columns = COLUMNS | {"price": COLUMNS["price"] * unit}
    predicted = trained(config("price", "gamma", columns)).predict(columns).predicted
    assert predicted.sum() == pytest.approx(columns["price"].sum(), rel=0.1, abs=0)


@pytest.mark.parametrize(
    ("loss", "value", "message", "fix"),
    [
        ("gamma", 0, "no logarithm.*Use the loss tweedie", {"loss": "tweedie"}),
        ("gamma", -1, "no logarithm.*mean_squared_error", {"loss": "mean_squared_error"}),
        ("poisson", -1, "is negative.*under `missing`", {"data.missing": [-1]}),
        ("tweedie", -1, "is negative.*mean_squared_error", {"loss": "mean_squared_error"}),
    ],
)
def test_a_value_that_the_loss_cannot_take_is_refused_with_its_row(workspace, loss, value, message, fix):
    prices = np.where(np.arange(600) == 5, value, COLUMNS["price"])
    faulty = config("price", loss, COLUMNS | {"price": prices})
    with pytest.raises(trainer.DataError, match=message) as refusal:
        trainer.validate(faulty)
    assert "line 7" in str(refusal.value)
    assert trainer.validate(faulty, overrides=fix)["target"]["names"] == ("price",)
    with pytest.raises(trainer.DataError, match=message.split(".*")[0]):
        trainer.validate(arrays_config(workspace, X[:, None], prices, loss=loss))


def test_a_log_scale_takes_no_activation_and_no_second_logarithm(workspace):
    with pytest.raises(trainer.ConfigError, match="Remove this relu"):
        trainer.validate(config("count", "poisson", layers=["linear", "relu"]))
    with pytest.raises(trainer.ConfigError, match="already puts"):
        trainer.validate(config("price", "gamma"), overrides={"data.features.columns.price": "log"})


def test_quantiles_are_learned_named_and_scored(workspace):
    model = trained(config("level", {"quantile": [0.9, 0.025]}, optimizer={"sgd": 2}, split=NO_SPLIT))
    predictions, scores, truth = model.predict(COLUMNS), model.evaluate(COLUMNS), COLUMNS["level"]
    assert list(predictions) == ["predicted_level", "predicted_level_q2.5", "predicted_level_q90"]
    median, low, high = predictions.values()
    assert_array_equal(predictions.quantiles, np.stack([low, median, high], 1))
    assert_array_equal(predictions.predicted, median)
    levels = [0.025, 0.5, 0.9]
    assert_allclose((truth[:, None] < predictions.quantiles).mean(0), levels, atol=0.02)
    constant = np.tile(np.quantile(truth, levels, method="inverted_cdf"), (600, 1))
    for found, guesses in ((scores, predictions.quantiles), (scores["baseline"], constant)):
        each = [metrics.mean_pinball_loss(truth, guesses[:, at], alpha=q) for at, q in enumerate(levels)]
        assert found["pinball"] == pytest.approx(np.mean(each), 1e-5)
    assert scores["coverage"] == ((low <= truth) & (truth <= high)).mean()
    assert scores["mae"] == pytest.approx(abs(median - truth).mean(), 1e-5)
    assert list(export(model)) == ["predicted", "quantiles"]


def test_the_quantiles_of_an_untrained_network_do_not_cross(workspace):
    model = trained(config(["price", "level"], "quantile", layers=["linear"], **STILL), "native")
    predictions = model.predict(COLUMNS)
    raw = model.predict(COLUMNS, layer="linear_1").output.reshape(600, 3, 2)
    assert (np.diff(raw, axis=1) < 0).any()
    for index, name in enumerate(["price", "level"]):
        low, median, high = (predictions[f"predicted_{name}{end}"] for end in ("_q10", "", "_q90"))
        assert ((low <= median) & (median <= high)).all()
        assert_array_equal(predictions.quantiles[:, index], np.stack([low, median, high], 1))
    expected = np.sort(raw[..., 1], axis=1).ravel()
    assert np.corrcoef(expected, predictions.quantiles[:, 1].ravel())[0, 1] == pytest.approx(1)
    assert predictions["predicted_price_q10"].min() > 0
    export(model)


def test_a_forecast_has_a_band_for_each_step_ahead(workspace):
    walk = {"t": range(600), "y": 100 + np.cumsum(np.random.default_rng(1).normal(size=600)).round(3)}
    series = {"path": str(write_table("s.csv", walk)), "time": "t", "target": "y", "window": 2, "horizon": 4}
    layers = ["flatten", {"linear": {}, "initializer": {"constant": 0}}]
    model = trained(
        config(
            "price", "quantile", data={"series": series}, layers=layers, optimizer={"sgd": 8}, split=NO_SPLIT
        )
    )
    forecast, scores = model.predict(walk), model.evaluate(walk)
    widths = forecast["predicted_y_q90"] - forecast["predicted_y_q10"]
    spreads = [np.ptp(np.quantile(walk["y"][step:] - walk["y"][:-step], [0.1, 0.9])) for step in (1, 4)]
    found = [widths[forecast["steps_ahead"] == step].mean() for step in (1, 4)]
    assert_allclose(found, spreads, rtol=0.1)
    assert_allclose([scores["coverage"], scores["baseline"]["coverage"]], 0.8, atol=0.05)
    export(model)


def test_a_series_of_counts_is_forecast(workspace):
    days = {"t": range(300), "y": np.random.default_rng(0).poisson([0.3, 8] * 150)}
    series = {"path": str(write_table("s.csv", days)), "time": "t", "target": "y", "window": 6, "horizon": 2}
    sections = {"data": {"series": series}, "layers": ["flatten", "linear"], "optimizer": {"adam": 0.1}}
    model = trained(config("count", "poisson", **sections))
    scores = model.evaluate(days)
    assert scores["r2"] > 0.6
    assert scores["baseline"]["deviance"] is None
    export(model)


@pytest.mark.parametrize("loss", ["poisson", "quantile"])
def test_a_value_at_each_step_of_padded_tokens(workspace, loss):
    tokens = np.random.default_rng(0).integers(1, 4, (80, 5)) * (
        np.arange(5) < 2 + np.arange(80)[:, None] % 4
    )
    layers = [{"embedding": {"output_size": 4}}, "linear"]
    sections = {"layers": layers, "loss": loss, "optimizer": {"adam": 0.05}, "training": {"epochs": 20}}
    model = trained(arrays_config(workspace, tokens, 5.0 * tokens[..., None], **sections))
    assert_allclose(model.predict(np.array([[1, 2, 3]])).predicted, [[[5], [10], [15]]], rtol=0.1)
    export(model)


def test_heads_take_each_loss_and_resume_bit_for_bit(workspace):
    losses = {"count": "poisson", "price": "gamma", "level": "quantile", "claim": "tweedie"}
    gaps = COLUMNS | {"price": [price if row % 3 else "" for row, price in enumerate(COLUMNS["price"])]}
    heads = {name: {"loss": loss} for name, loss in losses.items()}
    given = config(list(losses), None, gaps, heads=heads, layers=[{"linear": 4}])
    given |= {"optimizer": {"adam": 0.1, "schedule": "cosine"}, "training": {"epochs": 12, "batch_size": 60}}

    def interrupt(record):
        if record["epoch"] == 5:
            raise KeyboardInterrupt

    run = trainer.train(given, backend="reference", out="whole")
    with pytest.raises(KeyboardInterrupt):
        trainer.train(given, backend="reference", out="cut", on_epoch=interrupt)
    trainer.train(given, backend="reference", out="cut", resume=True)
    assert outcome("cut") == outcome("whole")
    model = trainer.load(run.model_path, backend="reference")
    predictions = model.predict({"x": [0.0]})
    assert predictions["predicted_count"][0] == pytest.approx(np.e, rel=0.15)
    assert predictions["predicted_price"][0] == pytest.approx(100 * np.exp(1.5), rel=0.2)
    assert predictions["predicted_level_q90"][0] - 1e9 == pytest.approx(1.28, abs=0.4)
    assert "level.quantiles" in export(model)


def test_a_target_that_is_always_zero_is_predicted_so(workspace):
    model = trained(config("count", "poisson", COLUMNS | {"count": np.zeros(600)}, **STILL))
    assert model.predict(COLUMNS).predicted.max() < 1e-12


@pytest.mark.parametrize("loss", ["quantile", "tweedie"])
def test_every_backend_predicts_as_the_reference_does(workspace, compiled_backend, loss):
    model = trained(config(["price", "claim"], loss, layers=["linear"], **STILL))
    twin = trainer.Model(model.definition, model.definition.network(), compiled_backend)
    twin.set_weights(model.weights)
    ours, theirs = (np.array(list(each.predict(COLUMNS).values())) for each in (twin, model))
    assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6 * theirs.max())
