"""Windows on their own scale, columns that are known ahead, and `forecast`."""

import io

import numpy as np
import pytest

import trainer
from tests.data.helpers import load_text, rows_text
from trainer.data import Notes
from trainer.datasets.prediction import read_latest
from trainer.errors import ConfigError, DataError

pd = pytest.importorskip("pandas")

pytestmark = pytest.mark.filterwarnings("ignore:The forecast does not use")

BAND = {"quantile": {"levels": [0.1, 0.9]}}
WEEK = np.array([1, 1.1, 1.2, 1, 0.8, 0.6, 1.3])


def days(count):
    return pd.date_range("2024-01-01", periods=count).strftime("%Y-%m-%d")


def config_for(folder, frame, epochs=1, loss=BAND, layers=("flatten", "linear"), **options):
    frame.to_csv(folder / "d.csv", index=False)
    series = {"path": str(folder / "d.csv"), "time": "t", "target": "y", "scaling": "window"}
    return {
        "data": {"series": {**series, "window": 14, "horizon": 3, **options}},
        "split": {"validation": 0.1, "test": 0},
        "layers": list(layers),
        "loss": loss,
        "optimizer": {"adam": {"learning_rate": 0.01}, "schedule": "cosine"},
        "training": {"epochs": epochs, "batch_size": 32},
    }


def trained(folder, frame, **options):
    return trainer.load(trainer.train(config_for(folder, frame, **options), out=folder / "run").model_path)


def shops(random):
    """Series of unlike sizes and lengths, with gaps. The last three rows of each are the future."""
    parts = []
    for shop, level, count in [("a", 2, 70), ("b", 20_000, 60), ("c", 50, 6), ("d", -5, 40)]:
        promo = random.integers(2, size=count)
        y = level * np.resize(WEEK, count) * (1 + promo + 0.1 * random.standard_normal(count))
        y[-3:] = np.nan
        columns = {"shop": shop, "t": days(count), "promo": promo, "size": abs(level) % 7, "y": y}
        others = {"rain": random.random(count), "sky": random.choice(["sun", "fog"], count)}
        parts.append(pd.DataFrame(columns | others).drop(index=[10, 11, 25], errors="ignore"))
    return pd.concat(parts, ignore_index=True)


@pytest.fixture(
    scope="module", params=[0, pytest.param(2, marks=pytest.mark.thorough)], ids=["alone", "blend"]
)
def shop_model(tmp_path_factory, request):
    frame, folder = shops(np.random.default_rng(0)), tmp_path_factory.mktemp("shops")
    config = config_for(folder, frame, group="shop", future="promo")
    config["split"]["backtest"] = request.param
    return trainer.load(trainer.train(config, out=folder / "run").model_path), frame


def table(predictions):
    return pd.DataFrame(dict(predictions))


def load_windows(folder, rows, header="t,y", **options):
    options = {"time": "t", "window": 3, "scaling": "window", **options}
    return load_text(folder, rows_text(header, rows), "series", **options)


def test_a_forecast_has_the_steps_after_each_last_known_target(shop_model):
    model, frame = shop_model
    found = table(model.forecast(frame))
    assert list(found) == ["shop", "t", "predicted_y", "predicted_y_q10", "predicted_y_q90"]
    assert found[["shop", "t"]].values.tolist() == frame[frame.y.isna()][["shop", "t"]].values.tolist()
    series = model.definition.preprocessing.series
    assert (series.future, series.constants) == (("promo",), ("shop", "size"))


@pytest.mark.parametrize("seed", range(4))
def test_nothing_after_a_window_changes_its_forecast_but_future_columns(shop_model, seed):
    model, frame = shop_model
    random = np.random.default_rng(seed)
    cut = days(60)[random.integers(2, 50)]
    changed, later = frame.copy(), frame.t > cut
    for name in ("y", "rain", "size"):
        changed.loc[later, name] += random.integers(-1000, 1000, later.sum())
    changed.loc[later, "sky"] = "hail"

    def from_before_the_cut(source):
        found = table(model.predict(source))
        origins = pd.to_datetime(found.t) - pd.to_timedelta(found.steps_ahead, "D")
        return found[origins <= cut].reset_index(drop=True)

    expected = from_before_the_cut(frame)
    assert len(expected) >= 4 * 3 * 3
    pd.testing.assert_frame_equal(from_before_the_cut(changed), expected, check_exact=True)
    changed.loc[later, "promo"] = 1 - frame.promo[later]
    assert not from_before_the_cut(changed).equals(expected)


def test_a_series_is_forecast_alike_at_any_size_and_without_the_others(shop_model):
    model, frame = shop_model
    together, short = table(model.forecast(frame)), frame[frame.shop == "c"]
    alone = model.forecast(short.assign(y=1000 * short.y))
    np.testing.assert_allclose(alone.predicted[0], 1000 * together[together.shop == "c"].predicted_y, 1e-4)


@pytest.mark.parametrize("level", [0, 0.1, -3e6])
def test_a_constant_series_is_forecast_as_that_constant(shop_model, level):
    model, frame = shop_model
    own = frame[frame.shop == "a"]
    assert (model.forecast(own.assign(y=own.y * 0 + level)).quantiles == np.float32(level)).all()


@pytest.mark.parametrize("shop_model", [0], ids=["alone"], indirect=True)
def test_only_a_series_that_has_been_negative_is_forecast_so(shop_model):
    model, frame = shop_model
    weights = model.weights
    model.set_weights(
        {name: np.full_like(each, -9 * name.endswith("bias")) for name, each in weights.items()}
    )
    try:
        # Long before the window.
        found = model.forecast(
            frame.assign(y=frame.y.mask((frame.shop == "b") & (frame.t == "2024-01-01"), -1))
        )
    finally:
        model.set_weights(weights)
    assert np.sign(found.quantiles).reshape(4, -1).tolist() == [[each] * 9 for each in (0, -1, 0, -1)]


@pytest.mark.parametrize("is_blank", [True, False])
def test_a_missing_future_value_is_refused_with_its_series_and_time(shop_model, is_blank):
    model, frame = shop_model
    is_lost = (frame.shop == "b") & (frame.t == "2024-02-28")
    source = frame.assign(promo=frame.promo.mask(is_lost)) if is_blank else frame[~is_lost]
    with pytest.raises(DataError, match="no 'promo' for the series 'b' at 2024-02-28"):
        model.forecast(source)


def test_a_plan_that_the_model_cannot_use_is_named(shop_model):
    model, frame = shop_model
    assert "last known target in 'rain', 'sky'" in warnings_of(model, frame)
    assert not warnings_of(model, without_plans(frame))


def without_plans(frame):
    return frame.assign(**frame[["rain", "sky"]].where(frame.y.notna()))


def warnings_of(model, frame):
    model.forecast(frame, notes=(notes := Notes()))
    return " ".join(notes.warnings)


def test_a_series_with_no_target_yet_is_named(shop_model):
    model, frame = shop_model
    frame = without_plans(frame)
    found = model.forecast(frame.assign(y=frame.y.mask(frame.shop == "c")), notes=(notes := Notes()))
    assert set(found["shop"]) == {"a", "b", "d"}
    assert notes.warnings == ["These series have no known target, and get no forecast: 'c'."]


def test_the_command_writes_what_the_model_gives(shop_model, workspace, command):
    model, frame = shop_model
    model.save("m.model")
    frame.sample(frac=1, random_state=0).to_csv("d.csv", index=False)
    printed = pd.read_csv(io.StringIO(command("forecast", "m.model", "d.csv").stdout))
    command("forecast", "m.model", "d.csv", "-o", "f.csv")
    pd.testing.assert_frame_equal(printed, pd.read_csv("f.csv"))
    pd.testing.assert_frame_equal(printed, table(model.forecast(frame)), check_dtype=False)


@pytest.mark.thorough
def test_each_series_is_forecast_on_its_own_scale(tmp_path):
    random, levels = np.random.default_rng(0), [2, 200, 20_000]
    rows = [
        pd.DataFrame({"item": level, "t": days(210), "y": random.poisson(level * np.resize(WEEK, 210))})
        for level in levels
    ]
    frame = pd.concat(rows)
    found = trained(tmp_path, frame, epochs=30, group="item", horizon=7, window=28).forecast(frame)
    assert found.quantiles.min() >= 0
    errors = np.abs(found.predicted / np.outer(levels, WEEK) - 1).mean(axis=1)
    assert (errors < [0.5, 0.1, 0.05]).all(), errors


@pytest.mark.thorough
def test_a_planned_promotion_is_forecast(tmp_path):
    random = np.random.default_rng(0)
    promo = (random.random(400) < 0.3).astype(int)
    frame = pd.DataFrame({"t": days(400), "promo": promo, "y": 100 + 100 * promo + random.normal(0, 3, 400)})
    layers = ["flatten", {"linear": 64}, "relu", "linear"]
    model = trained(tmp_path, frame, epochs=60, layers=layers, future="promo", scaling="auto", window=28)
    for planned, expected in [(0, 100), (1, 200)]:
        plan = pd.concat([frame, pd.DataFrame({"t": days(403)[400:], "promo": planned})])
        np.testing.assert_allclose(model.forecast(plan).predicted, expected, rtol=0.1)


@pytest.mark.parametrize("scaling", ["auto", "window"])
def test_blank_rows_at_the_end_are_not_history(tmp_path, scaling):
    rows = [(step, step if step < 8 else "") for step in range(12)]
    dataset = load_windows(tmp_path, rows, horizon=2, scaling=scaling)
    latest = read_latest(dataset.preprocessing, tmp_path / "table.csv", (), Notes())
    assert latest.passthrough["t"].tolist() == [8, 9]
    assert latest.inputs()[0].ravel().tolist() == [5, 6, 7]


def test_a_series_too_short_for_a_whole_window_is_named(tmp_path):
    rows = [(shop, step, step) for shop, count in [("long", 9), ("new", 2)] for step in range(count)]
    dataset = load_windows(tmp_path, rows, "shop,t,y", group="shop", scaling="auto")
    latest = read_latest(dataset.preprocessing, tmp_path / "table.csv", (), notes := Notes())
    assert latest.passthrough["shop"].tolist() == ["long"]
    assert "fewer than 3 rows" in notes.warnings[0] and notes.warnings[0].endswith("no forecast: 'new'.")


def test_absent_times_are_missing_steps_and_a_long_gap_is_not_stored(tmp_path):
    times = [1, 2, 4, 5, 10**12, 10**12 + 1]
    train = load_windows(tmp_path, zip(times, range(1, 7), strict=True), horizon=2).train
    history = np.nan_to_num(train.take("history")[..., 0]).tolist()
    assert history == [[0, 0, 1], [0, 1, 2], [2, 0, 3], [0, 0, 5]]
    assert np.nan_to_num(train.targets()).tolist() == [[2, 0], [0, 3], [4, 0], [6, 0]]
    assert len(train.arrays["history"]) == 13


@pytest.mark.thorough
def test_a_series_with_a_gap_in_every_horizon_is_scored_on_what_it_has(workspace):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"t": days(90), "y": 10 * np.resize(WEEK, 90) + random.random(90)})[
        np.arange(90) % 5 != 1
    ]
    members = {
        name: {"layers": ["flatten", {"linear": size}, "linear"]} for name, size in [("a", 2), ("b", 3)]
    }
    config = config_for(workspace, frame, horizon=7) | {
        "split": {"backtest": 3, "validation": 0.2},
        "members": members,
    }
    run = trainer.train(config, out="run")
    assert run.metrics["test"]["mase"] <= run.metrics["test"]["baseline"]["mase"] + 1e-6
    assert "nan" not in (run.folder / "report.html").read_text().lower().replace("dominant", "")

    model = trainer.load(run.model_path)
    scores = model.evaluate(frame, output="rows.csv")
    rows = pd.read_csv("rows.csv").merge(frame)
    errors = rows.predicted_y - rows.y
    assert (scores["mae"], scores["rmse"]) == pytest.approx(
        (errors.abs().mean(), np.sqrt((errors**2).mean())), 1e-4
    )
    assert scores["coverage"] == pytest.approx(
        rows.y.between(rows.predicted_y_q10, rows.predicted_y_q90).mean()
    )


def test_several_columns_tell_series_apart(tmp_path):
    keys = [("a", 10), ("a", 9), ("b", 9)]
    rows = [(*key, step, 100 * index + step) for index, key in enumerate(keys) for step in range(5)]
    dataset = load_windows(tmp_path, rows, "shop,item,t,y", group=["shop", "item"])
    latest = read_latest(dataset.preprocessing, tmp_path / "table.csv", (), Notes())
    labels = {name: cells.tolist() for name, cells in latest.passthrough.items()}
    assert labels == {"shop": ["a", "a", "b"], "item": ["9", "10", "9"], "t": [5, 5, 5]}
    assert latest.take("history")[:, -1, 0].tolist() == [104, 4, 204]


@pytest.mark.thorough
def test_members_blend_to_the_mean_of_their_forecasts(workspace, command):
    frame = shops(np.random.default_rng(0))
    config = config_for(workspace, frame, group="shop", future="promo") | {
        "split": {"validation": 0, "test": 0}
    }
    members = {"plain": {"layers": config["layers"]}, "parts": {"layers": PARTS}}
    blend = trainer.load(trainer.train(config | {"members": members}, out="blend").model_path)
    forecasts = []
    for name, member in members.items():
        alone = trainer.load(trainer.train(config | member, out=name).model_path)
        alone.set_weights({key: blend.weights[f"{name}/1/{key}"] for key in alone.weights})
        forecasts.append(alone.forecast(frame).quantiles)
    sizes = np.abs(forecasts).max(axis=(0, 2, 3))[:, None, None]
    np.testing.assert_allclose(
        blend.forecast(frame).quantiles / sizes, np.mean(forecasts, 0) / sizes, atol=1e-5
    )
    command("export", blend.path, "-o", "m.onnx")


def monthly(day, count):
    return [str((pd.Timestamp(2015, 1, day) + pd.DateOffset(months=each)).date()) for each in range(count)]


def hours(day_count):
    return [
        f"{day.date()} {hour:02}:00"
        for day in pd.bdate_range("2024-01-01", periods=day_count)
        for hour in range(9, 17)
    ]


@pytest.mark.parametrize("scaling", ["auto", "window"])
@pytest.mark.parametrize(
    ("times", "following"),
    [
        (monthly(30, 61), ["2020-02-29", "2020-03-30"]),
        (monthly(30, 62), ["2020-03-30", "2020-04-30"]),
        (monthly(29, 14), ["2016-03-29", "2016-04-29"]),
        (hours(15), ["2024-01-22T09:00:00", "2024-01-22T10:00:00"]),
        (hours(31)[:-1], ["2024-02-12T16:00:00", "2024-02-13T09:00:00"]),
        (
            [f"{each}+0{1 + (each > '2024-03-31')}:00" for each in hours(75)],
            ["2024-04-15T09:00:00+02:00", "2024-04-15T10:00:00+02:00"],
        ),
        ([day for index, day in enumerate(days(34)) if index % 7 != 6], ["2024-02-05", "2024-02-06"]),
        (days(34).delete([6, 12, 20]), ["2024-02-04", "2024-02-05"]),
    ],
)
def test_the_next_times_keep_to_the_calendar(tmp_path, times, following, scaling):
    rows = [(time, index % 5) for index, time in enumerate(times)]
    dataset = load_windows(tmp_path, rows, horizon=2, scaling=scaling)
    latest = read_latest(dataset.preprocessing, tmp_path / "table.csv", (), Notes())
    assert latest.passthrough["t"].tolist() == following
    assert not np.isnan(latest.inputs()[0]).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"future": "y"}, "already the target"),
        ({"future": "z"}, "no column 'z'"),
        ({"future": "x", "ignore": "x"}, "already in `ignore`"),
        ({"target": "x"}, "for forecasts of numbers"),
    ],
)
def test_options_that_cannot_be_obeyed(tmp_path, options, message):
    with pytest.raises(ConfigError, match=message):
        load_windows(tmp_path, [(step, "ab"[step % 2], step) for step in range(9)], "t,x,y", **options)


PARTS = [
    *({"flatten": {}, "inputs": f"input.{name}", "name": name} for name in ("history", "past", "future")),
    {"concat": {}, "inputs": ["history", "past", "future", "input.constants"]},
    "linear",
]
VARIANTS = {
    "parts": {"layers": PARTS},
    "two targets": {
        "target": ["y", "rain"],
        "features": {"columns": {"rain": "log"}, "categories": "embedding"},
    },
    "counts": {"target": "rain", "loss": "poisson", "layers": [{"gru": {"hidden_size": 4}}, "linear"]},
}


@pytest.mark.thorough
@pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)
def test_backends_agree_and_the_export_checks_out(workspace, command, options):
    pytest.importorskip("onnxruntime")
    frame = shops(np.random.default_rng(1))
    frame["rain"] = frame.rain.where(frame.y.notna())
    config = config_for(workspace, frame, group="shop", future="promo", **options)
    native = trainer.load(trainer.train(config, out="one").model_path)
    reference = trainer.load(trainer.train(config | {"backend": "reference"}, out="other").model_path)
    ours, theirs = native.forecast(frame).predicted, reference.forecast(frame).predicted
    assert (np.abs(ours - theirs) <= 1e-3 * np.abs(theirs).max(axis=1, keepdims=True)).all()
    native.save("m.model")
    assert "(batch, 17)" in command("export", "m.model", "-o", "m.onnx").output
    assert "promo" in command("explain", "m.model", "d.csv").output


@pytest.mark.thorough
@pytest.mark.parametrize("units", [",,-", "-,-,-", ",,kg", "n/a,,"])
def test_a_row_of_units_changes_neither_the_draft_nor_the_forecast(workspace, units):
    rows = [f"a,{day},{10 + step % 7}" for step, day in enumerate(days(30))]
    found = []
    for extra in ([], [units]):
        (workspace / "d.csv").write_text("\n".join(["shop,t,y", *extra, *rows]))
        trainer.init("d.csv", time="t", group="shop", target="y", output="d.yaml", overwrite=True)
        if not extra:
            run = trainer.train("d.yaml", overrides={"training.epochs": 1}, backend="reference")
        forecast = trainer.load(run.model_path, backend="reference").forecast("d.csv")
        found.append([trainer.validate("d.yaml")["rows"], *forecast["t"], *forecast["predicted_y"]])
    assert found[0] == found[1]
