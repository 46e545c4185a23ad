"""Training on data that is in no file."""

import datetime
import decimal
import json
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
import yaml

import trainer
from tests.samples import arrays_config, outcome, table_columns, weight_bytes
from trainer.config.loader import read_config
from trainer.data.readers import array_files
from trainer.training.plan import make_plan

ROWS = 150
SMALL = {"layers": ["linear"], "training": {"epochs": 2}, "backend": "reference"}


def config_of(kind="table", **options):
    return {"data": {kind: options}, **SMALL}


def fingerprint(config, data=None):
    """Covers every stored value, the names and categories, and the split."""
    return make_plan(read_config(config), trainer.Observer(), data=data).dataset.fingerprint


def shops(rows=ROWS):
    return pd.DataFrame(table_columns(rows)).drop(columns="price").replace({"010": "off"})


def with_gaps(column):
    return column.mask(np.arange(len(column)) % 7 == 3)


def sales(freq="D"):
    steps = np.arange(ROWS)
    times = pd.date_range("2021-01-01", periods=ROWS, freq=freq)
    return pd.Series(np.round(10 + np.sin(steps) + steps / 50, 3), times, name="sales")


HOURS = pd.Series(pd.date_range("2021-03-25", periods=ROWS, freq="5h"))
WHOLE = pd.Series(np.arange(ROWS) * 7 % 11)
COLUMNS = {
    "category": with_gaps(WHOLE.map("c{}".format).astype("category")),
    "unused category": pd.Categorical(WHOLE.map("c{}".format), ["never", *map("c{}".format, range(11))]),
    "category of numbers": with_gaps(WHOLE.astype("category")),
    "intervals": pd.cut(WHOLE, 3),
    "Int64": with_gaps(WHOLE.astype("Int64")),
    "long codes": with_gaps(WHOLE.astype("Int64") + 2**60),
    "Float64": with_gaps((WHOLE / 4).astype("Float64")),
    "bool": WHOLE > 4,
    "boolean": with_gaps((WHOLE > 4).astype("boolean")),
    "string": with_gaps(WHOLE.map(" 00{}".format).astype("string")),
    "mixed": WHOLE.map(lambda number: "many" if number > 3 else number),
    "decimal": WHOLE.map(lambda number: decimal.Decimal(number) / 4),
    "sparse": pd.arrays.SparseArray(WHOLE // 8),
    "times": with_gaps(HOURS),
    "nanoseconds": HOURS.astype("datetime64[ns]"),
    "zone": with_gaps(HOURS.dt.tz_localize("UTC").dt.tz_convert("Europe/Berlin")),
    "dates": HOURS.dt.date,
    "months": with_gaps(HOURS.dt.to_period("M")),
    "durations": with_gaps(pd.to_timedelta(WHOLE * 5, unit="h")),
}


@pytest.mark.parametrize("rows", [pytest.param(60, marks=pytest.mark.thorough), ROWS])
@pytest.mark.parametrize("kind", COLUMNS)
def test_a_pandas_column_is_stored_as_its_csv_is(workspace, kind, rows):
    frame = shops().assign(other=COLUMNS[kind]).iloc[:rows]
    frame.to_csv("table.csv", index=False)
    before = frame.copy(deep=True)
    assert fingerprint(config_of(target="kind"), frame) == fingerprint(
        config_of(target="kind", path="table.csv")
    )
    pd.testing.assert_frame_equal(frame, before)


def polars_frame():
    def gapped(column):
        return pl.when(pl.int_range(ROWS) % 7 != 3).then(column)

    whole, time = pl.int_range(ROWS) * 7 % 11, pl.lit(pl.Series(HOURS.to_numpy()))
    return pl.DataFrame(table_columns(ROWS)).with_columns(
        pl.col("shop").cast(pl.Categorical),
        pl.col("kind").cast(pl.Enum(["on", "no", "010"])),
        count=gapped(whole),
        code=gapped(whole + 2**60),
        flag=gapped(whole > 4),
        amount=gapped((whole / 4).cast(pl.Decimal(8, 2))),
        time=gapped(time),
        day=gapped(time.dt.date()),
        utc=time.dt.replace_time_zone("UTC"),
        berlin=time.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin"),
    )


@pytest.mark.thorough
def test_a_polars_frame_is_stored_as_its_parquet_and_csv_are(workspace):
    frame = polars_frame()
    frame.write_parquet("table.parquet")
    frame.write_csv("table.csv")
    found = {fingerprint(config_of(target="kind"), data) for data in (frame, frame.lazy(), frame.to_dict())}
    found |= {fingerprint(config_of(target="kind", path=path)) for path in ("table.parquet", "table.csv")}
    assert len(found) == 1


@pytest.mark.thorough
def test_arrow_tables_and_types_are_stored_as_polars_are():
    frame = polars_frame().with_columns(pl.col("utc").dt.convert_time_zone("Asia/Tokyo"))
    table = frame.to_arrow()
    forms = [frame, table, table.to_batches()[0], frame.to_pandas(use_pyarrow_extension_array=True)]
    assert len({fingerprint(config_of(target="kind"), data) for data in forms}) == 1


@pytest.mark.thorough
def test_a_draft_of_a_frame_trains_to_the_model_of_its_file(workspace):
    frame = shops().assign(id=np.arange(ROWS)).set_index("id")
    frame.to_csv("table.csv")
    config, of_file = (trainer.init(data, target="kind", budget=1) for data in (frame, "table.csv"))
    assert config == of_file.replace("    path: table.csv\n", "")
    runs = trainer.train(config, data=frame), trainer.train(of_file)
    assert weight_bytes(runs[0].model_path) == weight_bytes(runs[1].model_path)
    assert runs[0].metrics == runs[1].metrics


def test_a_run_names_no_file_and_lists_rows_by_position(workspace):
    frame = shops().sample(frac=1, random_state=0)
    run = trainer.train(config_of(target="kind", path="absent.csv"), data=frame)
    written = (run.folder / "config.yaml").read_text()
    assert "was in memory" in written and "path" not in yaml.safe_load(written)["data"]["table"]
    rows = pd.read_csv(run.folder / "held_out.csv").query("split == 'test'")["row"]
    model = trainer.load(run.model_path, backend="reference")
    assert model.evaluate(frame.iloc[rows - 1])["loss"] == pytest.approx(run.metrics["test"]["loss"])
    assert trainer.explain(model, frame, repeats=2)["split"] == "test"
    with pytest.raises(trainer.ConfigError, match=r"needs 'path'.*pass `data`"):
        trainer.train(run.folder / "config.yaml")
    assert (
        outcome(trainer.train(run.folder / "config.yaml", data=frame).folder)[1:] == outcome(run.folder)[1:]
    )


@pytest.mark.thorough
def test_a_run_resumes_from_the_same_rows_in_memory_or_in_a_file(workspace):
    frame, config = shops(), config_of(target="kind")
    frame.to_csv("table.csv", index=False)
    whole = trainer.train(config, data=frame, overrides={"training.epochs": 4})
    trainer.train(config, data=frame, out="run")
    with pytest.raises(trainer.InputError, match="The data, or the way it is split, has changed"):
        trainer.train(config, data=frame.assign(x=frame.x + 1), out="run", resume=True)
    trainer.train(config, out="run", resume=True, overrides={"training.epochs": 3, "data.path": "table.csv"})
    trainer.train(config, data=frame, out="run", resume=True, overrides={"training.epochs": 4})
    assert outcome("run") == outcome(whole.folder)


def test_an_array_keeps_its_width_when_a_column_is_left_out(workspace):
    frame = shops()
    inputs = np.stack([np.ones(ROWS), frame.x, frame.y], axis=1)
    inputs.flags.writeable = False
    run = trainer.train(config_of(target="kind", ignore="x0"), data=(inputs, frame.kind))
    model = trainer.load(run.model_path, backend="reference")
    named = {"x1": frame.x, "x2": frame.y}
    np.testing.assert_array_equal(model.predict(inputs).output, model.predict(named).output)
    assert model.evaluate(inputs, frame.kind) == model.evaluate(named | {"kind": frame.kind})
    with pytest.raises(trainer.DataError, match="3 columns 'x0', 'x1', 'x2'"):
        model.predict(np.ones((2, 5)))


def test_an_array_is_scored_with_its_target_where_it_was_trained(workspace):
    array = pd.DataFrame(table_columns())[["price", "x", "y"]].to_numpy()
    model = trainer.load(trainer.train(config_of(target="x0"), data=array).model_path, backend="reference")
    assert model.evaluate(array) == model.evaluate(array[:, 1:], array[:, 0])
    assert model.evaluate(array) == model.evaluate(dict(zip(["x0", "x1", "x2"], array.T, strict=True)))


def drafted(data, **options):
    return next(iter(yaml.safe_load(trainer.init(data, budget=1, **options))["data"].values()))


@pytest.mark.thorough
def test_columns_are_named_by_numbers_positions_and_series():
    array = shops().to_numpy()
    assert drafted(array, target=-1)["target"] == "x3"
    assert drafted(pd.DataFrame(array).iloc[:, ::-1].set_axis(range(4), axis=1), target=0)["target"] == "0"
    assert drafted((shops()[["x", "y"]], shops().kind))["target"] == "kind"
    assert drafted((array[:, :2], list(array[:, 3])))["columns"] == ["x0", "x1", "target"]


@pytest.mark.thorough
def test_a_draft_keeps_declared_categories_and_finds_text():
    words = np.array(["late", "good", "box", "broken", "quick", "parcel", "thanks", "never", "again"])
    texts = [" ".join(each) for each in np.random.default_rng(0).choice(words, (ROWS, 9))]
    frame = shops().assign(
        zip=pd.Categorical(WHOLE), stars=pd.Categorical(WHOLE % 5, ordered=True), note=texts
    )
    assert drafted(frame, target="kind", from_scratch=True)["types"] == {"zip": "category", "note": "text"}


@pytest.mark.parametrize("form", [lambda series: series, pd.Series.to_frame, pd.Series.to_period])
def test_an_index_of_dates_is_a_series_time(workspace, form):
    sales().rename_axis("index").to_csv("sales.csv")
    config = config_of("series", target="sales", time="index", window=4) | {"layers": ["flatten", "linear"]}
    expected = fingerprint(config | {"data": {"series": config["data"]["series"] | {"path": "sales.csv"}}})
    assert fingerprint(config, form(sales())) == expected


@pytest.mark.thorough
def test_series_under_a_two_level_index_are_drafted_and_forecast(workspace):
    frame = pd.concat({"a": sales(), "b": 2 * sales()}, names=["shop", "day"]).to_frame()
    run = trainer.train(trainer.init(frame, target="sales", horizon=2, budget=2), data=frame)
    forecast = trainer.load(run.model_path).forecast(frame)
    after = [str(datetime.date(2021, 1, 1) + datetime.timedelta(ROWS + step)) for step in range(2)]
    assert (list(forecast["shop"]), list(forecast["day"])) == (list("aabb"), after * 2)


def test_arrays_are_stored_as_their_files_are_and_never_in_one(tmp_path, monkeypatch):
    inputs, labels = np.random.default_rng(0).random((40, 3, 2)), np.array(["a", "b"] * 20)
    config = arrays_config(tmp_path, inputs, labels, layers=["flatten", "linear"])
    expected = fingerprint(config)
    monkeypatch.setattr(array_files, "IN_MEMORY_BYTES", 0)
    monkeypatch.delattr(tempfile, "TemporaryFile")
    assert fingerprint(config | {"data": "arrays"}, (inputs, pd.Series(labels))) == expected


def test_validate_takes_a_frame_and_the_text_of_a_config():
    text = yaml.safe_dump(config_of(target="kind"))
    assert sum(trainer.validate(text, data=shops())["rows"].values()) == ROWS
    assert trainer.validate(text, data=False)["layers"]


@pytest.mark.parametrize("dump", [json.dumps, lambda config: yaml.safe_dump(config, default_flow_style=True)])
def test_one_line_is_a_config_too(dump):
    assert trainer.validate(" ".join(dump(config_of(target="kind")).split()), data=False)["layers"]


@pytest.mark.parametrize("path", ["absent", "absent.yaml\n", "run: 2.yaml", "{name}.yml", "C:\\absent"])
def test_an_absent_file_is_not_read_as_yaml(path):
    with pytest.raises(trainer.ConfigError, match="Cannot be read"):
        trainer.validate(path)


def test_a_mistaken_argument_is_explained_and_the_advice_works():
    frame, config = shops(), config_of(target="kind")
    with pytest.raises(trainer.ConfigError, match="not a DataFrame\\. Data in memory goes in `data`"):
        trainer.train(frame)
    with pytest.raises(trainer.DataError, match=r"to_dict\('list'\)"):
        fingerprint(config, frame.to_dict())
    assert fingerprint(config, frame.to_dict("list")) == fingerprint(config, frame)
    pair = [frame.drop(columns="kind"), frame["kind"]]
    with pytest.raises(trainer.DataError, match="as a tuple"):
        fingerprint(config, pair)
    assert sum(trainer.validate(config, data=tuple(pair))["rows"].values()) == ROWS


@pytest.mark.thorough
def test_tune_takes_a_frame(workspace):
    pytest.importorskip("optuna")
    frame, search = shops(), {"optimizer.learning_rate": [0.1]}
    text = yaml.safe_dump(config_of(target="kind"))
    tuning = trainer.tune(text, data=frame, output="tuned.yaml", search=search, trials=2, folds=0)
    assert tuning.best == 1
    assert (
        trainer.train(tuning.config_path, data=frame).metrics["validation"]["loss"]
        == tuning.trials[1]["score"]
    )


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (shops().set_axis(["x", "x", "shop", "kind"], axis=1), "columns 1 and 2 are both 'x'"),
        (shops().set_axis([1, "1", "shop", "kind"], axis=1), "columns 1 and 2 are both '1'"),
        ((shops(), shops().kind), "columns 4 and 5 are both 'kind'"),
        ((shops()[["x"]], shops().kind[:5]), "differ in length"),
        ((shops()[["x"]], shops()[["y", "kind"]]), "targets have 2 columns"),
        (shops().assign(x=np.r_[np.inf, shops().x[1:]]), "row 1, column 'x'"),
        (shops().iloc[:0], "no (rows|values)"),
        (np.zeros((9, 2, 2)), "data: arrays"),
        ({1, 2}, "A table is a data frame"),
        ("table.csv", "data.path"),
    ],
)
def test_unusable_data_is_refused(data, message):
    with pytest.raises(trainer.InputError, match=message):
        trainer.validate(config_of(target="kind"), data=data)
