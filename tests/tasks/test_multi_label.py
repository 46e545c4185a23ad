"""Several labels in one cell."""

import csv
import itertools
import json
import re
import typing

import numpy as np
import pytest
import yaml
from PIL import Image

import trainer
from trainer.config import specs
from trainer.errors import ConfigError, DataError
from trainer.observer import Observer
from trainer.tasks.kinds import task_classes
from trainer.tasks.multi_label import split_labels

LABELS = ("cat", "night", "outdoor")
ROWS = 150
SIGNS = np.random.default_rng(0).choice([-1, 1], (ROWS, 3))


def cells(separator=";", labels=LABELS):
    return [separator.join(itertools.compress(labels, row)) for row in SIGNS > 0]


def table(tags):
    noise = np.random.default_rng(1).uniform(0.5, 1.5, SIGNS.shape)
    return dict(zip("abc", (SIGNS * noise).round(3).T, strict=True)) | {"tags": tags}


def write(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def config(folder, tags, separator=";", **options):
    path = write(folder / "tags.csv", table(tags))
    return {
        "data": {
            "table": {"path": str(path), "target": "tags", "multi_label": {"tags": separator}, **options}
        },
        "layers": ["linear", "sigmoid"],
        "optimizer": {"adam": 0.1},
        "training": {"epochs": 8},
    }


def train(settings, folder):
    return trainer.train(settings, out=folder / "run", observer=Observer())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tags")
    return train(config(folder, cells()), folder)


@pytest.fixture(scope="module")
def model(run):
    return trainer.load(run.model_path)


def test_every_kind_of_target_in_the_schema_has_a_task():
    assert set(task_classes()) == set(typing.get_args(specs.TargetKind)) - {"heads"}


def test_labels_are_predicted_as_they_were_written(model):
    predictions = model.predict(table(cells()))
    assert list(predictions) == ["predicted_tags", *(f"probability_{label}" for label in LABELS)]
    assert predictions["predicted_tags"].tolist() == cells() and "" in cells()
    assert model.predict({"a": [1], "b": [-1], "c": [1]}).predicted.tolist() == ["cat;outdoor"]


def test_order_spaces_case_and_repeats_do_not_matter(model):
    untidy = [" ; ".join([*reversed(cell.upper().split(";")), cell]) for cell in cells()]
    scores = model.evaluate(table(untidy))
    assert (scores["rows"], scores["f1"], scores["accuracy"]) == (ROWS, 1, 1)
    with pytest.raises(DataError, match=r"'cat;dog' has a label that the model lacks. Unknown: 'dog'"):
        model.evaluate(table([*cells()[1:], "cat;dog"]))


def test_the_report_scores_each_label(run):
    page = (run.folder / "report.html").read_text()
    assert "Predicts tags (3 labels)" in page and "Confusion matrix" not in page
    assert re.search(r">night</td><td>\d+</td><td>\d+</td><td>100%</td><td>100%<", page)


def test_the_export_gives_the_labels(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    trainer.export(model, tmp_path / "tags.onnx")
    feed = {name: np.float32([value]) for name, value in zip("abc", (1, -1, 1), strict=True)}
    labels, _ = onnxruntime.InferenceSession(tmp_path / "tags.onnx").run(None, feed)
    assert labels.tolist() == [["cat", "", "outdoor"]]


@pytest.mark.parametrize(
    ("tags", "separator", "labels"),
    [
        (cells(" "), " ", LABELS),
        (cells(",", ("1", "2", "10")), ",", ("1", "2", "10")),
        (cells("|", ("07", "1.50", "a b")), "|", ("07", "1.50", "a b")),
        ([str(cell.split()) for cell in cells(" ")], ",", LABELS),
        (cells(";", LABELS[:2]), ";", LABELS[:2]),
        (cells("\r\n", ("a b", "c", "d")), "\n", ("a b", "c", "d")),
    ],
)
def test_other_ways_to_write_them(tmp_path, tags, separator, labels):
    described = trainer.validate(config(tmp_path, tags, separator), observer=Observer())
    assert described["target"]["classes"] == labels and sum(described["rows"].values()) == ROWS


@pytest.mark.parametrize("separator", [";", ", ", " "])
@pytest.mark.parametrize("printed", [str, json.dumps, set, tuple, np.array])
def test_a_printed_list_needs_no_separator(printed, separator):
    labels = ["café", "Lyon, France", "men's", 'the "[x]";', "a\\b"]
    for count in range(len(labels) + 1):
        assert sorted(split_labels(str(printed(labels[:count])), separator)) == sorted(labels[:count])


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        ('{cat,"night sky"}', ["cat", "night sky"]),
        ("[men's, night sky, women's]", ["men's", "night sky", "women's"]),
        ("[1, 10]", ["1", "10"]),
        ("[cat;night]", ["cat", "night"]),
        ("[cat];[night]", ["[cat]", "[night]"]),
        ("(other)", ["(other)"]),
    ],
)
def test_brackets_without_quotes(cell, labels):
    assert split_labels(cell, ";") == labels


def test_init_names_the_fix_for_numbers_between_commas(tmp_path):
    path, notes = write(tmp_path / "t.csv", table(cells(",", ("1", "2", "10")))), []
    observer = Observer()
    observer.note = notes.append
    with pytest.raises(DataError):
        trainer.init(path, target="tags", observer=observer)
    key, value = next(note for note in notes if "--set" in note).split('"')[1].split("=")
    assert "any of 3 labels" in trainer.init(
        path, target="tags", overrides={key: yaml.safe_load(value)}, observer=observer
    )


def test_empty_cells_are_unknown_if_the_note_is_followed(tmp_path):
    settings = config(tmp_path, cells())
    note = next(note for note in trainer.validate(settings, observer=Observer())["notes"] if "Empty" in note)
    settings["data"]["table"] |= yaml.safe_load(note.split("`")[1])
    assert sum(trainer.validate(settings, observer=Observer())["rows"].values()) == ROWS - cells().count("")


@pytest.mark.parametrize(("earlier", "rows"), [("", ROWS), ("south,,,,\n", ROWS + 3)])
def test_a_footnote_is_no_row_without_labels(tmp_path, earlier, rows):
    settings, path = config(tmp_path, cells()), tmp_path / "tags.csv"
    columns = {"town": ["north", "south"] * (ROWS // 2)} | table(cells())
    header, body = write(path, columns).read_text().split("\n", 1)
    path.write_text(f"{header}\n{earlier}{body}Source: the survey,,,,\nAll rights reserved,,,,\n")
    assert sum(trainer.validate(settings, observer=Observer())["rows"].values()) == rows


def test_labels_can_be_one_of_several_heads(tmp_path):
    settings = config(tmp_path, [*cells()[:-5], *"?????"], missing=["?"], target=["tags", "c"])
    settings |= {"layers": [{"linear": {"output_size": 4}}], "heads": {"tags": {}, "c": {}}}
    model = trainer.load(train(settings, tmp_path).model_path)
    assert model.evaluate(tmp_path / "tags.csv")["heads"]["tags"]["rows"] == ROWS - 5
    predictions = model.predict(table(cells()))
    assert np.array_equal(predictions["probability_tags_night"] > 0.5, SIGNS[:, 1] > 0)
    assert predictions.predicted[:, 0].tolist() == predictions["predicted_tags"].tolist()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"loss": "cross_entropy", "layers": ["linear"]}, "Use binary_cross_entropy"),
        ({"data.multi_label": {"a": ";"}}, "'a' is not a target"),
        ({"data.multi_label": {"tags": ""}}, "separator cannot be empty"),
        ({"data.target": ["tags", "a"]}, "needs a head of its own"),
        ({"positive": "cat"}, "positive is for a target with two classes"),
    ],
)
def test_what_does_not_suit_them_is_refused(tmp_path, overrides, message):
    with pytest.raises((ConfigError, DataError), match=message):
        trainer.validate(config(tmp_path, cells()), overrides=overrides, observer=Observer())


@pytest.mark.parametrize(
    ("tags", "separator"),
    [
        (cells(";"), ";"),
        (cells("|"), "|"),
        (cells(", "), ", "),
        (cells("\n"), "\n"),
        ([str(cell.split()) for cell in cells(" ")], ", "),
        ([str(np.array(cell.split())) for cell in cells(" ")], ", "),
        (["{" + cell + "}" for cell in cells(",")], ","),
        (cells(" "), None),
        (["Paris, France", "Lyon, France", "France", "Bonn, Germany", "Germany"] * 30, None),
        (["Yes", "No", "Yes, often", "No, never", "Yes"] * 30, None),
        (["red|small", "red|large", "blue|small", "blue|large", "red|small"] * 30, None),
    ],
)
def test_init_drafts_them_only_where_they_are_unmistakable(tmp_path, tags, separator):
    draft = yaml.safe_load(
        trainer.init(write(tmp_path / "t.csv", table(tags)), target="tags", observer=Observer())
    )
    assert draft["data"]["table"].get("multi_label", {}).get("tags") == separator
    assert draft["loss"] == ("binary_cross_entropy" if separator else "cross_entropy")


def test_the_draft_for_images_learns_their_labels(tmp_path):
    random = np.random.default_rng(0)
    for row, signs in enumerate(SIGNS):
        pixels = 120 + 80 * signs + random.integers(-30, 30, (8, 8, 3))
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / f"{row}.png")
    # The last row has no label, and must not be taken for a footnote.
    order = np.argsort([not cell for cell in cells()], kind="stable")
    columns = {"file": [f"{row}.png" for row in order], "tags": np.array(cells())[order]}
    path, output = write(tmp_path / "labels.csv", columns), tmp_path / "c.yaml"
    trainer.init(path, target="tags", output=output, overrides={"training.epochs": 25}, observer=Observer())
    scores = trainer.load(train(output, tmp_path).model_path).evaluate(path)
    assert scores["rows"] == ROWS and scores["f1"] > 0.95
