import numpy as np
import pytest

from tests.data.helpers import load_text, rows_text, write
from trainer.data import Notes
from trainer.datasets import read_batches, read_labelled
from trainer.errors import DataError

RAMP = rows_text("t,y", [(step, step) for step in range(1, 11)])


def load_series(folder, text, **options):
    return load_text(folder, text, "series", **{"time": "t", "window": 3, **options})


def forecast_labels(dataset, source, keep=()):
    (batch,) = read_batches(dataset.preprocessing, source, keep)
    return {name: cells.tolist() for name, cells in batch.passthrough.items()}


def test_the_target_follows_the_window_and_the_last_window_is_used(tmp_path):
    train = load_series(tmp_path, RAMP, horizon=2).train
    assert train.take("numbers")[[0, -1], :, 0].tolist() == [[1, 2, 3], [6, 7, 8]]
    assert train.targets()[[0, -1]].tolist() == [[4, 5], [9, 10]]
    assert train.last_values()[0].tolist() == [3, 3]
    assert train.arrays["numbers"].shape == (10, 1)


def test_shuffled_series_are_sorted_kept_apart_and_split_by_time(tmp_path):
    lengths = {"a": (0, 60), "b": (20, 50), "c": (5, 7)}
    rows = [
        (name, step, 1000 * index + step)
        for index, name in enumerate(lengths)
        for step in range(*lengths[name])
    ]
    options = {"group": "shop", "horizon": 3, "split": {"validation": 0.2, "test": 0.2}}
    ordered = load_series(tmp_path, rows_text("shop,t,y", rows), **options)
    np.random.default_rng(0).shuffle(rows)
    notes = Notes()
    dataset = load_series(tmp_path, rows_text("shop,t,y", rows), notes=notes, **options)
    assert dataset.fingerprint == ordered.fingerprint
    times = []
    for part in (dataset.train, dataset.validation, dataset.test):
        assert (np.diff(np.hstack([part.take("numbers")[..., 0], part.targets()])) == 1).all()
        times.append(part.targets() % 1000)
    assert times[0].max() < times[1].min() and times[1].max() < times[2].min()
    assert "Series of fewer than 6 rows, left out: 1." in list(notes)


def test_later_rows_do_not_change_the_preprocessing(tmp_path):
    split = {"validation": 0.15, "test": 0.15}
    changed = RAMP.replace("9,9\n10,10", "9,500\n10,-500")
    assert (
        load_series(tmp_path, changed, split=split).preprocessing
        == load_series(tmp_path, RAMP, split=split).preprocessing
    )


def test_gaps_take_the_earlier_value_and_are_never_targets(tmp_path):
    dataset = load_series(tmp_path, RAMP.replace("5,5", "5,NA"))
    assert dataset.train.targets()[:, 0].tolist() == [4, 6, 7, 8, 9, 10]
    assert dataset.train.take("numbers")[1, :, 0].tolist() == [3, 4, 4]
    assert dataset.train.last_values()[1, 0] == 4
    np.testing.assert_array_equal(
        read_labelled(dataset.preprocessing, tmp_path / "table.csv").rows, dataset.train.rows
    )


@pytest.mark.parametrize(
    ("times", "following"),
    [
        ([2, 4, 6, 8, 10, 12], [14, 16]),
        (range(20241226, 20241232), ["2025-01-01", "2025-01-02"]),
        (range(202407, 202413), ["2025-01-01", "2025-02-01"]),
        (range(45376, 45382), [45382, 45383]),
        ([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], [0.7, 0.8]),
        ([f"2024-02-{day}" for day in (22, 23, 25, 26, 27, 28)], ["2024-02-29", "2024-03-01"]),
        ([f"2024-01-01 {hour}:00" for hour in range(17, 23)], ["2024-01-01T23:00:00", "2024-01-02T00:00:00"]),
        ([f"2024-{month:02}" for month in range(7, 13)], ["2025-01-01", "2025-02-01"]),
        ((np.arange("2023-08", "2024-02", dtype="M8[M]").astype("M8[D]") - 1), ["2024-01-31", "2024-02-29"]),
        (np.busday_offset("2024-01-01", range(19)), ["2024-01-26", "2024-01-29"]),
    ],
)
def test_forecasts_go_past_the_last_row(tmp_path, times, following):
    dataset = load_series(
        tmp_path, rows_text("t,y", [(time, row) for row, time in enumerate(times)]), horizon=2
    )
    labels = forecast_labels(dataset, tmp_path / "table.csv")
    assert labels["t"][-2:] == following
    assert labels["steps_ahead"] == [1, 2] * (len(times) - 2)


def test_a_date_in_several_columns(tmp_path):
    rows = [(2024, 2, 28 + hour // 24, hour % 24, f"n{hour}", hour) for hour in range(48)]
    time = ["year", "month", "day", "hour"]
    dataset = load_series(tmp_path, rows_text("year,month,day,hour,note,y", rows), time=time, ignore=["note"])
    assert [number.part for number in dataset.preprocessing.numbers] == ["day_sin", "day_cos", ""]
    labels = forecast_labels(dataset, tmp_path / "table.csv", ["note"])
    assert labels["time"][-2:] == ["2024-02-29T23:00:00", "2024-03-01T00:00:00"]
    assert labels["note"][-2:] == ["n47", ""]


def test_classes_can_be_forecast(tmp_path):
    text = rows_text("t,y", [(step, "abc"[step % 3]) for step in range(10)])
    dataset = load_series(tmp_path, text, horizon=2)
    assert dataset.preprocessing.target.output_shape == (2, 3)
    assert (dataset.train.targets()[0].tolist(), dataset.train.last_values()[0].tolist()) == ([0, 1], [2, 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RAMP + "4,9\n", "line 12, column 't': '4' repeats the time of line 5.*`group`"),
        (RAMP + ",9\n", "line 12, column 't': an empty cell"),
        ("t,y\n1,1\n2,2\n3,3\n", "has 3 rows.*window of 3"),
    ],
)
def test_faulty_series(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        load_series(tmp_path, text)


def test_a_forecast_needs_one_whole_window(tmp_path):
    dataset = load_series(tmp_path, RAMP)
    assert forecast_labels(dataset, {"t": [7, 8, 9], "y": [1, 2, 3]}) == {"t": [10]}
    with pytest.raises(DataError, match=r"needs 3 rows.*only 2"):
        forecast_labels(dataset, write(tmp_path, "t,y\n1,1\n2,2\n"))


def series_at(moments):
    return rows_text("t,y", [(moment, index % 7) for index, moment in enumerate(moments)])


@pytest.mark.parametrize(
    ("start", "frequency", "zone", "expected"),
    [
        ("2020-01-01", "MS", "Europe/Berlin", "2022-07-01"),
        ("2020-03-10", "D", "Europe/Berlin", "2020-04-09"),
        ("2020-10-24", "h", "Europe/Berlin", "2020-10-25T05:00:00+01:00"),
        ("2020-01-01", "h", "America/St_Johns", "2020-01-02T06:00:00-03:30"),
        ("2020-01-01", "BME", None, "2022-07-29"),
        ("2020-04-01", "BMS", None, "2022-10-03"),
    ],
)
def test_the_next_time_follows_the_calendar_and_zone_of_the_rows(tmp_path, start, frequency, zone, expected):
    moments = pytest.importorskip("pandas").date_range(start, periods=30, freq=frequency, tz=zone)
    dataset = load_series(tmp_path, series_at(moments))
    assert forecast_labels(dataset, tmp_path / "table.csv")["t"][-1] == expected


def test_irregular_rows_continue_at_their_median_distance(tmp_path):
    dataset = load_series(tmp_path, series_at([0, 1, 41, 91, 151, 221]))
    assert forecast_labels(dataset, tmp_path / "table.csv")["t"][-1] == 271


@pytest.mark.parametrize("clock", ["{}:00", "{:02}.00.00", "{}"])
def test_the_time_may_be_a_date_and_a_time_of_day(tmp_path, clock):
    rows = [(f"0{day}/02/2024", clock.format(hour), hour) for day in (2, 1) for hour in range(24)]
    dataset = load_series(tmp_path, rows_text("d,t,y", rows), time=["d", "t"], date_order="day_first")
    labels = forecast_labels(dataset, tmp_path / "table.csv")["time"]
    assert (labels[0], labels[-1]) == ("2024-02-01T03:00:00", "2024-02-03T00:00:00")


def test_rows_of_another_spacing_or_with_no_past_values_are_refused(tmp_path):
    days = np.datetime64("2024-01-01") + np.arange(10)
    dataset = load_series(tmp_path, series_at(days))
    hours = np.datetime64("2024-01-01T00:00") + 60 * np.arange(10)
    with pytest.raises(DataError, match="are 1 hour apart, but the model was trained on rows 1 day apart"):
        forecast_labels(dataset, {"t": hours, "y": np.arange(10)})
    with pytest.raises(DataError, match="no past values of 'y'"):
        forecast_labels(dataset, {"t": days, "y": [None] * 10})


def test_the_time_may_be_a_pandas_index(tmp_path):
    dataset = load_series(tmp_path, RAMP)
    frame = pytest.importorskip("pandas").read_csv(tmp_path / "table.csv", index_col="t")
    for source in (frame, frame["y"]):
        assert forecast_labels(dataset, source)["t"] == list(range(4, 12))


@pytest.mark.parametrize(
    ("name", "periods", "expected"),
    [
        ("Quarter", ["Q1", "Q2", "Q3", "Q4"], ["2021-10-01", "2022-01-01"]),
        ("quarter", [1, 2, 3, 4], ["2021-10-01", "2022-01-01"]),
        ("week", [1, 2, 3, 4], ["2021-01-25", "2021-02-01"]),
        ("month", ["Jan", "Feb", "March", "APR"], ["2021-04-01", "2021-05-01"]),
    ],
)
def test_a_year_may_be_followed_by_its_quarter_week_or_month_name(tmp_path, name, periods, expected):
    rows = [(2021, period, index) for index, period in enumerate(periods)]
    dataset = load_series(tmp_path, rows_text(f"year,{name},y", rows), time=["year", name])
    assert forecast_labels(dataset, tmp_path / "table.csv")["time"] == expected


def test_a_polars_column_keeps_its_zone(tmp_path):
    polars = pytest.importorskip("polars")
    days = np.datetime64("2024-01-01", "us") + np.arange(10) * np.timedelta64(1, "D")
    dataset = load_series(tmp_path, series_at(days))
    frame = polars.DataFrame({"t": polars.Series(days).dt.replace_time_zone("Asia/Tokyo"), "y": range(10)})
    assert forecast_labels(dataset, frame)["t"][-1] == "2024-01-11"
