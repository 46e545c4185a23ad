import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.samples import ROOT, write_table
from trainer.config.loader import load_config
from trainer.errors import TrainerWarning


def drafted(columns, **arguments):
    trainer.init(write_table("s.csv", columns), output="c.yaml", **arguments)
    trainer.validate("c.yaml")
    return load_config("c.yaml").data.options


def days(count):
    return np.datetime64("2024-01-01") + np.arange(count)


def trained(columns, **arguments):
    trainer.init(write_table("s.csv", columns), time="date", target="units", output="c.yaml", **arguments)
    trainer.train("c.yaml", out="run", threads=1)
    return trainer.load("run/best.model")


def test_a_drafted_forecast_beats_seasonal_naive(command):
    command("init", ROOT / "data/sunspots.csv", "--time", "YEAR", "-o", "c.yaml")
    scores = trainer.train("c.yaml").metrics["test"]
    assert scores["rmse"] < scores["baseline"]["rmse"]


@pytest.mark.thorough
def test_small_series_are_forecast_as_well_as_large_ones(workspace):
    sizes, week = np.array([2, 30, 1e3, 1e6]), np.resize([1, 1, 1, 1, 1.2, 1.5, 0.5], 154)
    truth = sizes[:, None] * week
    units = truth[:, :140] * np.random.default_rng(0).normal(1, 0.05, (4, 140))
    columns = {"item": np.repeat([*"abcd"], 140), "date": np.tile(days(140), 4), "units": units.ravel()}
    forecast = trained(columns, horizon=14).forecast("s.csv")
    assert_allclose(forecast["predicted_units"], truth[:, 140:].ravel(), rtol=0.12)
    assert (forecast["predicted_units_q10"] <= forecast["predicted_units"]).all()
    assert (forecast["predicted_units"] <= forecast["predicted_units_q90"]).all()


@pytest.mark.thorough
def test_a_shop_that_lately_shuts_on_sundays_is_forecast_to_sell_nothing_then(workspace):
    rows = np.arange(497)
    units = np.where((rows % 7 == 6) & (rows > 407), 0, np.random.default_rng(0).normal(100, 3, 497))
    forecast = trained({"date": days(497), "units": units}, horizon=7).forecast("s.csv")
    assert_allclose(forecast["predicted_units"], [100] * 6 + [0], atol=8)


@pytest.mark.thorough
def test_a_planned_promotion_changes_the_forecast(workspace):
    random = np.random.default_rng(0)
    promo = (random.random(400) < 0.2) * 1
    units = random.normal(100 + 100 * promo, 3)
    model = trained({"date": days(400), "promo": promo, "units": units}, horizon=7, future="promo")
    for plan in np.array([[0] * 7, [1] * 7, [0, 1, 0, 0, 1, 1, 0]]):
        columns = {"date": days(407), "promo": [*promo, *plan], "units": [*units, *[""] * 7]}
        forecast = model.forecast(write_table("plan.csv", columns))
        assert_allclose(forecast["predicted_units"], 100 + 100 * plan, rtol=0.08)


HOURS = (days(19)[np.is_busday(days(19)), None] + np.arange(9, 17).astype("timedelta64[h]")).ravel()
MONTH_ENDS = (np.datetime64("2015-02") + np.arange(61)).astype("datetime64[D]") - 1
THIRTIETHS = np.minimum(MONTH_ENDS, MONTH_ENDS.astype("datetime64[M]").astype("datetime64[D]") + 29)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("dates", "blanks", "season", "following"),
    [
        (THIRTIETHS, 0, 12, "2020-02-29"),
        (HOURS.astype("datetime64[s]"), 0, 8, "2024-01-22T09:00:00"),
        (days(187), 7, 7, "2024-06-29"),
        (np.delete(days(570), range(40, 530)), 0, 7, "2025-07-24"),
    ],
    ids=["thirtieths", "trading hours", "blank rows", "long gap"],
)
def test_a_draft_continues_the_calendar_and_the_season(workspace, dates, blanks, season, following):
    truth, known = 100 + 20 * np.sin(np.arange(len(dates) + 2) * 2 * np.pi / season), len(dates) - blanks
    forecast = trained({"date": dates, "units": [*truth[:known], *[""] * blanks]}, horizon=2).forecast(
        "s.csv"
    )
    assert str(forecast["date"][0]) == following
    assert_allclose(forecast["predicted_units"], truth[known : known + 2], atol=1)


@pytest.mark.thorough
@pytest.mark.parametrize("months", [24, 36])
def test_one_short_monthly_series_keeps_its_season(workspace, months):
    rows = np.arange(months + 12)
    truth = (100 + rows) * (1 + 0.3 * np.sin(rows * np.pi / 6))
    dates = (np.datetime64("2020-01") + rows[:months]).astype("datetime64[D]")
    forecast = trained({"date": dates, "units": truth[:months]}, horizon=12).forecast("s.csv")
    assert_allclose(forecast["predicted_units"], truth[months:], rtol=0.2)


@pytest.mark.parametrize(
    ("unit", "rows", "season", "window"),
    [("h", 300, 24, 156), ("h", 900, 24, 672), ("D", 300, 7, 70), ("D", 1500, 7, 1456), ("D", 40, 7, 40)],
)
def test_the_window_follows_the_season_and_the_length(workspace, unit, rows, season, window):
    times = np.datetime64("2020-01-01T00:00") + np.arange(rows) * np.timedelta64(1, unit)
    options = drafted({"when": times, "level": np.sin(np.arange(rows))}, time="when")
    assert (options.season, options.window) == (season, window)


@pytest.mark.parametrize(("unit", "rows", "window"), [("h", 300, 24), ("D", 300, 28), ("D", 40, 8)])
def test_the_window_of_classes_follows_the_spacing_and_the_length(workspace, unit, rows, window):
    times = np.datetime64("2020-01-01T00:00") + np.arange(rows) * np.timedelta64(1, unit)
    assert drafted({"when": times, "state": np.resize([*"abc"], rows)}, time="when").window == window


def test_the_options_of_a_series_reach_the_config(command):
    rows = np.arange(240)
    columns = {"date": days(60)[rows // 4], "shop": rows % 2, "item": rows // 2 % 2, "price": np.cos(rows)}
    write_table("s.csv", columns | {"units": np.sin(rows)})
    given = "--time date --horizon 5 --group shop --group item --future price --season 3"
    command("init", "s.csv", *given.split(), "-o", "c.yaml")
    trainer.validate("c.yaml")
    options = load_config("c.yaml").data.options
    assert (options.target, options.group, options.future) == (("units",), ("shop", "item"), ("price",))
    assert (options.horizon, options.season) == (5, 3)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("--horizon 3", "--horizon is for a time series. Name its column of times with --time."),
        ("--group date", "--group is for a time series"),
        ("--time date --horizon 0", "--horizon is 0, but must be"),
        ("--time date --group shop", "'shop'"),
        ("--time date --future price", "'price'"),
    ],
)
def test_a_wrong_option_of_a_series_is_named(command, given, said):
    write_table("s.csv", {"date": days(60), "units": np.sin(np.arange(60))})
    assert said in command("init", "s.csv", "--target", "units", *given.split(), status=2).stderr


@pytest.mark.parametrize(
    "setting",
    [
        "loss=mean_squared_error",
        "loss={quantile: [0.05, 0.25, 0.75, 0.95]}",
        "layers=[gru: {hidden_size: 8}, linear]",
        "data.window=5",
        "data.test_path=later.csv",
        "split.backtest=0",
        "split.test=0.2",
    ],
)
def test_a_forecaster_fits_the_users_settings(workspace, setting):
    columns = {"date": days(90), "price": np.cos(np.arange(90)), "units": np.sin(np.arange(90))}
    write_table("later.csv", columns | {"date": days(180)[90:]})
    assert drafted(columns, time="date", horizon=3, future="price", overrides=[setting]).horizon == 3


def test_a_future_column_is_kept_though_it_never_changed(workspace):
    columns = {"date": days(60), "promo": [0] * 60, "units": np.sin(np.arange(60))}
    with pytest.warns(TrainerWarning, match="'promo' is constant"):
        assert drafted(columns, time="date", future="promo").future == ("promo",)


def test_layers_that_bound_the_output_get_no_scaled_windows(workspace):
    columns = {"date": days(60), "units": 1 + np.sin(np.arange(60))}
    assert drafted(columns, time="date", overrides=["layers=[flatten, linear, relu]"]).scaling == "auto"


def test_a_year_that_repeats_is_joined_by_its_month(workspace):
    rows = np.arange(120)
    columns = {"No": rows + 1, "Year": 2000 + rows // 12, "Month": rows % 12 + 1, "sales": rows * 2}
    options = drafted(columns, time="Year", target="sales")
    assert (options.time, options.ignore) == (("Year", "Month"), ("No",))


def test_a_column_that_tells_series_apart_is_found(workspace):
    rows = np.arange(150)
    columns = {"day": rows // 3, "shop": np.array([*"abc"])[rows % 3], "sales": np.sin(rows)}
    options = drafted(columns, time="day", target="sales")
    assert (options.group, options.window) == (("shop",), 32)


@pytest.mark.parametrize(("target", "window"), [("level", 60), ("state", 40)])
def test_a_longer_horizon_gets_a_network_that_fits(workspace, target, window):
    rows = np.arange(300)
    columns = {"step": rows, "level": np.sin(rows), "state": np.array([*"abc"])[rows % 3]}
    options = drafted(columns, target=target, overrides=["data.series.time=step", "data.horizon=20"])
    assert (options.window, options.horizon) == (window, 20)


@pytest.mark.parametrize(("name", "clock"), [("Time", "{:02}:00:00"), ("hour", "{}"), ("Hour", "{:02}")])
def test_a_date_that_repeats_is_joined_by_its_time_of_day(workspace, name, clock):
    rows = np.arange(240)
    hours = [clock.format(hour) for hour in rows % 24]
    columns = {"Date": np.datetime64("2020-01-01") + rows // 24, name: hours, "level": np.sin(rows)}
    options = drafted(columns, time="Date", target="level")
    assert (options.time, options.group) == (("Date", name), None)


def test_quarters_are_times_and_a_code_with_its_name_is_one_group(workspace):
    rows = np.arange(160)
    columns = {
        "year": 2000 + rows // 8,
        "quarter": rows // 2 % 4 + 1,
        "shop": rows % 2,
        "sales": np.sin(rows),
    }
    options = drafted(columns | {"name": np.array([*"ab"])[rows % 2]}, time="year", target="sales")
    assert (options.time, options.group) == (("year", "quarter"), ("shop",))
