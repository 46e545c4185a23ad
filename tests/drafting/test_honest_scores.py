"""Drafts for tables on which the plainest config would give a misleading score."""

import uuid

import numpy as np
import pytest
import yaml

import trainer
from tests.samples import write_table
from trainer.data import Notes
from trainer.data.parsing.columns import Parsed
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting.counts import are_counts

pytestmark = pytest.mark.usefixtures("workspace")


class Said(trainer.Observer):
    def __init__(self):
        self.sentences, self.warnings = [], []

    def note(self, sentence):
        self.sentences.append(sentence)

    def warn(self, sentence):
        self.warnings.append(sentence)


def drafted(columns, **arguments):
    said, path = Said(), write_table("t.csv", columns)
    text = trainer.init(path, target="y", output="c.yaml", overwrite=True, observer=said, **arguments)
    config = yaml.safe_load(text)
    # These tests are about what divides the rows, whatever the number of folds.
    if split := {key: value for key, value in config.pop("split", {}).items() if key != "folds"}:
        config["split"] = split
    return config, said


def trained(epochs=20):
    return trainer.train("c.yaml", overrides={"training.epochs": epochs}, observer=Said())


@pytest.fixture
def random():
    return np.random.default_rng(0)


def customers(random, count=300, visits=8):
    """Each customer's number on every row, and traits and a random label that never change."""
    who = np.arange(count).repeat(visits)
    traits = {"age": random.integers(18, 80, count), "income": random.integers(20_000, 90_000, count)}
    columns = {name: values[who] for name, values in (traits | {"y": random.integers(2, size=count)}).items()}
    return who, columns | {"month": np.tile(np.arange(visits), count)}


def test_random_labels_of_repeated_customers_score_no_better_than_chance(random):
    who, columns = customers(random)
    ids = {"customer_id": [f"C{each:04}" for each in who], "contact": [f"u{each}@mail.org" for each in who]}
    config, said = drafted(ids | columns)
    assert (config["split"], said.warnings) == ({"group": "customer_id"}, [])
    run = trained()
    low, high = run.metrics["test"]["accuracy_interval"]
    # The 240 rows are 30 customers, and the interval is as wide as that.
    assert low < 0.5 < high and high - low > 0.3
    assert run.metrics["test"]["roc_auc"] < 0.7
    assert b"mail.org" not in run.model_path.read_bytes() and b"C00" not in run.model_path.read_bytes()


IDS = {
    "patientID": lambda number: 1000 + number,
    "userid": lambda number: 7 * number,
    "Subject #": lambda number: number,
    "contact": lambda number: f"u{number}@mail.org",
    "session": lambda number: uuid.UUID(int=number * 3**70),
    "machine": lambda number: f"M-{number:03}",
    "sensor_id": lambda number: "" if number % 9 == 0 else number,
}


@pytest.mark.parametrize("name", IDS)
def test_an_id_is_known_by_its_name_or_its_values(random, name):
    who, columns = customers(random, 60, 4)
    columns["y"] = random.normal(size=len(who)).round(3)
    assert drafted({name: list(map(IDS[name], who.tolist()))} | columns)[0]["split"] == {"group": name}


def test_an_id_that_is_ignored_or_seldom_repeats_still_divides_the_rows(random):
    who, columns = customers(random, 60, 4)
    assert drafted({"customer": who} | columns, ignore="customer")[0]["split"] == {"group": "customer"}
    tickets = [f"T{row * 3 // 4:04}" for row in range(len(who))]
    assert drafted({"ticket": tickets} | columns)[0]["split"] == {"group": "ticket"}


@pytest.mark.parametrize("setting", ["data.types.customer=category", "split.group=null"])
def test_the_user_can_keep_an_id_as_an_input(random, setting):
    who, columns = customers(random, 60, 4)
    drafted({"customer": who} | columns, overrides=[setting])
    assert "customer" in [each["name"] for each in trainer.validate("c.yaml", observer=Said())["columns"]]


def test_ordinary_categories_are_no_ids(random):
    codes = random.integers([12, 60, 12, 100], size=(600, 4)).T
    columns = {
        "region_id": codes[0],
        "city": [f"{chr(65 + code % 26)}ville {code}" for code in codes[1]],
        "subject": np.array(list("abcdefghijkl"))[codes[2]],
        "uv_index": codes[3],
        "email_opens": codes[3] // 2,
        "store_id": codes[1],
        "article": [f"SKU{code:04}" for code in codes[1]],
        "y": (codes[0] + codes[1] + random.normal(0, 15, 600)).round(2),
    }
    assert "split" not in drafted(columns)[0]


@pytest.mark.parametrize(("name", "step"), [("Kunde", 1), ("mrn", 37), ("acct_no", 0), ("card", 10**9)])
def test_a_number_that_carries_a_label_is_an_id_by_any_name(random, name, step):
    who, columns = customers(random, 100, 4)
    numbers = 10**12 + step * np.arange(100) if step else random.choice(10**4, 100, replace=False)
    config, said = drafted(columns | {name: numbers[who]})
    assert (config["split"], said.warnings) == ({"group": name}, [])
    assert "ignore" not in config["data"]["table"]


def test_a_number_that_the_target_follows_is_no_id(random):
    length = random.integers(100, 200, 500)
    for target in (length > 150, length**2, np.sin(length / 5).round(3)):
        assert "split" not in drafted({"length": length, "x": random.random(500), "y": target})[0]
    length[0] = 200
    assert "split" not in drafted({"length": length, "y": np.arange(500) == 0})[0]


def test_a_date_in_several_columns_splits_by_its_year(random):
    dates, walk = days(1400).astype(object), random.normal(0, 2, 1400).cumsum().round(1)
    columns = {part: [getattr(date, part) for date in dates] for part in ("year", "month", "day")} | {
        "y": walk
    }
    assert drafted(columns)[0]["split"] == {"time": "year"}
    columns = {name: values[:600] for name, values in columns.items()}
    assert "Add a column with the whole date" in drafted(columns)[1].warnings[0]
    assert drafted(columns | {"date": days(600)})[0]["split"] == {"time": "date"}


def test_a_product_whose_label_never_changes_divides_the_rows(random):
    codes = random.integers(60, size=600)
    columns = {"product_id": codes, "x": random.random(600), "y": random.integers(2, size=60)[codes]}
    assert drafted(columns)[0]["split"] == {"group": "product_id"}


def days(count):
    return np.datetime64("2022-01-01") + np.arange(count)


def test_a_random_walk_is_scored_on_its_latest_rows(random):
    order, walk = random.permutation(1000), (100 + random.normal(0, 2, 1000).cumsum()).round(1)
    config, said = drafted({"date": days(1000)[order], "promo": order % 3 == 0, "y": walk[order]})
    assert (config["split"], said.warnings) == ({"time": "date"}, [])
    scores = trained().metrics["test"]
    assert scores["r2"] < 0.1
    write_table(
        "latest.csv", {"date": days(1000)[900:], "promo": np.arange(900, 1000) % 3 == 0, "y": walk[900:]}
    )
    as_independent = trainer.load("runs/c/best.model").evaluate("latest.csv")
    assert as_independent["rmse"] == pytest.approx(scores["rmse"])
    assert np.ptp(scores["rmse_interval"]) > 2 * np.ptp(as_independent["rmse_interval"])


def test_time_is_found_in_several_series_in_numbers_and_among_gaps(random):
    walks = (random.normal(0, 1, (5, 100)).cumsum(1) + 100 * np.arange(5)[:, None]).round(2)
    shops = {"day": np.tile(days(100), 5), "shop": np.repeat(list("abcde"), 100), "y": walks.ravel()}
    assert drafted(shops)[0]["split"] == {"time": "day"}
    assert drafted({"year": 1900 + np.arange(100), "y": walks[0]})[0]["split"] == {"time": "year"}
    stamps = {"created_at": 1_700_000_000 + 3600 * np.arange(100), "y": walks[0]}
    assert drafted(stamps)[0]["split"] == {"time": "created_at"}
    gaps = np.where(np.arange(100) % 10, days(100).astype(str), "")
    config, said = drafted({"day": gaps, "y": walks[0]})
    assert config["split"] == {"time": "day"}
    assert "Rows with no value in 'day', kept for training: 10." in said.sentences


@pytest.mark.parametrize("rows", [40, 600])
def test_a_date_that_tells_nothing_leaves_the_split_random(random, rows):
    columns = {"date": days(rows), "shop": random.choice(list("abc"), rows)}
    assert "split" not in drafted(columns | {"y": random.normal(size=rows).round(2)})[0]
    assert "split" not in drafted(columns | {"y": np.arange(rows) % 20 == 3})[0]


@pytest.mark.parametrize(
    ("empty", "filled"), [("", 1.0), ("", 0.15), ("none", 1.0), ("N/A", 0.3), ("0", 1.0)]
)
def test_a_column_that_is_filled_for_one_of_three_classes_is_a_leak(random, empty, filled):
    status = random.choice(["active", "paused", "cancelled"], 600)
    is_filled = (status == "cancelled") & (random.random(600) < filled)
    columns = {
        "reason": np.where(is_filled, random.choice(["1", "2", "3"], 600), empty),
        "phone": np.where(random.random(600) < 0.05, "mobile", ""),
        "y": status,
    }
    (warning,) = drafted(columns)[1].warnings
    assert warning.startswith("'reason' alone gives 'y' away")
    assert drafted(columns, ignore="reason")[1].warnings == []


def test_a_column_that_is_filled_wherever_an_amount_is_not_zero_is_a_leak(random):
    paid = np.where(random.random(300) < 0.6, random.gamma(2, 50, 300).round(2), 0)
    columns = {"claim": np.where(paid > 0, random.choice(["fire", "theft"], 300), ""), "y": paid}
    assert drafted(columns)[1].warnings[0].startswith("'claim' alone gives 'y' away")


def test_counts_are_amounts_so_a_larger_one_can_be_scored(random):
    price = random.uniform(1, 10, 800).round(2)
    config, _ = drafted({"price": price, "y": random.poisson(8 * np.exp(-price / 4))})
    assert config["loss"] == "poisson"
    scores = trainer.load(trained().model_path).evaluate({"price": [1.0], "y": [21]})
    assert scores["mae"] == pytest.approx(21 - 8 * np.exp(-1 / 4), abs=1.5)


TARGETS = {
    "rare events": (lambda random: random.poisson(0.4, 400), "poisson"),
    "far from zero": (lambda random: 5 + random.poisson(3, 400), "poisson"),
    "many zeros": (lambda random: random.poisson(6, 400) * (random.random(400) < 0.6), "poisson"),
    "ratings": (lambda random: 1 + random.choice(5, 400, p=[0.1, 0.2, 0.4, 0.25, 0.05]), "cross_entropy"),
    "wines": (
        lambda random: 3 + random.choice(6, 400, p=[0.01, 0.04, 0.42, 0.4, 0.12, 0.01]),
        "cross_entropy",
    ),
    "digits": (lambda random: random.integers(10, size=400), "cross_entropy"),
    "three grades": (lambda random: random.choice([1, 2, 3], 400, p=[0.8, 0.15, 0.05]), "cross_entropy"),
    "uneven kinds": (lambda random: random.choice(5, 400, p=[0.2, 0.4, 0.03, 0.35, 0.02]), "cross_entropy"),
    "codes": (
        lambda random: random.choice([200, 301, 404, 500], 400, p=[0.7, 0.2, 0.08, 0.02]),
        "cross_entropy",
    ),
}


@pytest.mark.parametrize("name", TARGETS)
def test_counts_are_told_from_numbered_classes_by_their_shape(random, name):
    make, loss = TARGETS[name]
    assert drafted({"x": random.random(400).round(3), "y": make(random)})[0]["loss"] == loss


@pytest.mark.parametrize(
    ("name", "values", "loss"),
    [
        ("num_children", np.arange(60) % 3, "poisson"),
        ("bedrooms", np.repeat([1, 2, 3, 4, 5], [12, 22, 16, 7, 3]), "poisson"),
        ("stage", np.repeat([0, 1, 2, 3, 4], [32, 16, 8, 3, 1]), "cross_entropy"),
        ("label", np.arange(1, 61) % 59 // 19, "cross_entropy"),
    ],
)
def test_a_targets_name_says_whether_it_counts(name, values, loss):
    path = write_table("t.csv", {"x": np.arange(60) / 7, name: values})
    assert yaml.safe_load(trainer.init(path, target=name, observer=Said()))["loss"] == loss


def test_counts_are_seldom_confused_with_uneven_classes(random):
    def fraction_of_counts(samples):
        columns = (ColumnSurvey("y", Parsed("number", each * 1.0), len(set(each)), 0, "") for each in samples)
        return np.mean(list(map(are_counts, columns)))

    uneven = (random.choice(size, 300, p=random.dirichlet([1] * size)) for size in [4, 5, 7, 10] * 40)
    assert fraction_of_counts(uneven) < 0.02
    assert fraction_of_counts(random.poisson(mean, 60) for mean in [4, 6, 8, 10] * 20) > 0.9


def with_marker(values, marker):
    return np.where(np.arange(len(values)) % 7 == 3, marker, values)


def test_a_far_marker_is_missing_in_a_series(random):
    levels = (2 + 0.4 * np.sin(np.arange(100))).round(2)
    config, said = drafted({"t": days(100), "y": with_marker(levels, -200)}, time="t")
    assert config["data"]["series"]["missing"] == ["-200"]
    assert "-200 lies far from all other values of 'y', so it is listed under `missing`." in said.sentences
    assert trained(5).metrics["test"]["rmse"] < 0.5


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (with_marker(18 + np.arange(70) % 50, 999), ["999"]),
        (with_marker(np.arange(70) * 90 % 61 * 100, -999), ["-999"]),
        (with_marker(np.arange(70) / 3, -999.9), ["-999.9"]),
        (np.resize([1, 2, 3, 4, 5, 98, 99], 70), ["98", "99"]),
        (np.resize([10, 15, 20, 99], 70), []),
        (np.resize([19, 29, 49, 149, 999], 70), []),
        (with_marker(np.arange(70) / 3, 9.97e36), ["9.97e+36"]),
        (np.resize([-1, 0, 1], 70), []),
        (with_marker(np.arange(70) * 14, 999), []),
        (with_marker(np.arange(70) * 9 - 190, -200), []),
        (with_marker(np.arange(70), 5000), []),
    ],
)
def test_only_usual_markers_far_from_all_else_are_missing(random, values, expected):
    config, _ = drafted({"x": values, "y": random.random(70).round(2)}, overrides=["data.missing=[gone]"])
    assert config["data"]["table"]["missing"] == ["gone", *expected]


def test_a_marker_that_is_a_value_elsewhere_is_not_taken_from_there(random):
    columns = {
        "age": with_marker(18 + np.arange(70) % 50, 999),
        "y": with_marker(random.integers(500, 1500, 70), 999)[np.arange(70) - 2],
    }
    config, said = drafted(columns)
    assert (config["data"]["table"]["missing_in"], said.warnings) == ({"age": ["999"]}, [])
    run = trained(1)
    assert trainer.load(run.model_path).evaluate("t.csv", notes=Notes())["rows"] == 70
    model = trainer.load(run.model_path)
    marked, empty, oldest = (model.predict({"age": age}, notes=Notes()).predicted for age in (999, None, 998))
    assert marked == empty != oldest


def test_a_marker_is_kept_from_a_column_whose_later_rows_may_hold_it(random):
    columns = {
        "answer": np.resize([1, 2, 3, 4, 99], 70),
        "age": 18 + np.arange(70) % 60,
        "y": random.random(70),
    }
    table = drafted(columns, overrides=["data.missing_in.age=unknown"])[0]["data"]["table"]
    assert "missing" not in table and table["missing_in"] == {"age": ["unknown"], "answer": ["99"]}
