import numpy as np
import pytest

from tests.data.helpers import load_text, rows_text, write
from trainer.data import Notes, read_batches, read_labelled
from trainer.errors import DataError

RAMP = rows_text("t,y", [(step, step) for step in range(1, 11)])


def load_series(folder, text, **options):
    return load_text(folder, text, "series", **{"time": "t", "window": 3, **options})


def forecast_labels(dataset, source, keep=()):
    (batch,) = read_batches(dataset.preprocessing, source, keep)
    return {name: cells.tolist() for name, cells in batch.labels.items()}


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
