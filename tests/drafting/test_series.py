import numpy as np
import pytest

import trainer
from tests.samples import ROOT, write_table
from trainer.config.loader import load_config


def drafted(columns, **arguments):
    trainer.init(write_table("s.csv", columns), output="c.yaml", **arguments)
    trainer.validate("c.yaml")
    return load_config("c.yaml").data.options


def test_a_drafted_forecast_beats_the_last_value(command):
    command("init", ROOT / "data/sunspots.csv", "--time", "YEAR", "-o", "c.yaml")
    scores = trainer.train("c.yaml").metrics["test"]
    assert scores["rmse"] < scores["baseline"]["rmse"]


@pytest.mark.parametrize(("unit", "rows", "window"), [("h", 300, 24), ("D", 300, 28), ("D", 40, 8)])
def test_the_window_follows_the_spacing_and_the_length(workspace, unit, rows, window):
    times = np.datetime64("2020-01-01T00:00") + np.arange(rows) * np.timedelta64(1, unit)
    assert drafted({"when": times, "level": np.sin(np.arange(rows))}, time="when").window == window


def test_a_year_that_repeats_is_joined_by_its_month(workspace):
    rows = np.arange(120)
    columns = {"No": rows + 1, "Year": 2000 + rows // 12, "Month": rows % 12 + 1, "sales": rows * 2}
    options = drafted(columns, time="Year", target="sales")
    assert (options.time, options.ignore) == (("Year", "Month"), ("No",))


def test_a_column_that_tells_series_apart_is_found(workspace):
    rows = np.arange(150)
    columns = {"day": rows // 3, "shop": np.array([*"abc"])[rows % 3], "sales": np.sin(rows)}
    options = drafted(columns, time="day", target="sales")
    assert (options.group, options.window) == (("shop",), 10)


@pytest.mark.parametrize("target", ["level", "state"])
def test_a_longer_horizon_gets_a_network_that_fits(workspace, target):
    rows = np.arange(300)
    columns = {"step": rows, "level": np.sin(rows), "state": np.array([*"abc"])[rows % 3]}
    options = drafted(columns, target=target, overrides=["data.series.time=step", "data.horizon=20"])
    assert (options.window, options.horizon) == (40, 20)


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
