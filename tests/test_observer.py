"""How notes and warnings reach users, at the command line and in Python."""

import html
import json
import warnings

import numpy as np
import pytest

import trainer
from trainer.data import Notes
from trainer.formatting import in_full, number

SUMMARY = (
    "Missing values in 5 columns, filled in from the training rows: 15 (5 in 'e', 4 in 'd', 3 in 'c', ...)."
)
DETAIL = "Missing values in 'b', filled in from the training rows: 2."


@pytest.fixture
def config(workspace):
    """Column a lacks one value, b two, and so on. The id draws a warning."""
    cells = np.random.default_rng(0).normal(size=(60, 6)).round(3).astype(str)
    for column in range(5):
        cells[: column + 1, column] = ""
    lines = [",".join([*row, f"row {index}"]) for index, row in enumerate(cells)]
    (workspace / "d.csv").write_text("\n".join(["a,b,c,d,e,y,id", *lines]))
    config = {"data": {"table": {"path": "d.csv", "target": "y"}}, "layers": ["linear"]}
    config |= {"backend": "reference", "training": {"epochs": 1}}
    (workspace / "c.yaml").write_text(json.dumps(config))
    return "c.yaml"


def test_commands_summarize_counts_and_validate_and_the_report_keep_the_detail(config, command, workspace):
    lines = command("train", config, "--out", "run").stderr.splitlines()
    assert [line for line in lines if "Missing" in line] == [SUMMARY]
    (warning,) = [line for line in lines if line.startswith("Warning: Column 'id'")]
    assert lines.index(warning) > lines.index(SUMMARY)
    for name in ("predict", "evaluate"):
        assert SUMMARY in command(name, "run/best.model", "d.csv", "--backend", "reference").stderr
    assert DETAIL in command("validate", config).stderr
    assert DETAIL in html.unescape((workspace / "run/report.html").read_text())


def test_python_gets_notes_and_warnings_by_default_at_the_callers_line(config):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = trainer.load(trainer.train(config).model_path, backend="reference")
        assert DETAIL in trainer.validate(config)["notes"]
        trainer.init("d.csv", target="y")
        model.predict("d.csv")
        model.evaluate("d.csv")
    assert [each.category for each in caught if str(each.message) == SUMMARY] == [trainer.TrainerNote] * 5
    assert sum(each.category is trainer.TrainerWarning for each in caught) == 2
    assert {each.filename for each in caught} == {__file__}


@pytest.mark.filterwarnings("error")
def test_an_observer_or_notes_take_the_place_of_python_warnings(config):
    class Listener(trainer.Observer):
        def note(self, sentence):
            heard.append(sentence)

    heard, notes = [], Notes()
    model = trainer.load(trainer.train(config, observer=Listener()).model_path, backend="reference")
    assert DETAIL in heard
    assert all(any(line.startswith(start) for line in heard) for start in ("Warning: Column", "Training"))
    model.predict("d.csv", notes=notes)
    assert DETAIL in list(notes)


def test_a_value_in_a_message_has_all_its_digits_and_no_more():
    assert [in_full(np.float32(value)) for value in (1528483.5, 0.3, 2e7)] == ["1528483.5", "0.3", "20000000"]


def test_braces_in_a_columns_name_stay_text():
    notes = Notes()
    notes.count("Odd values in {}", 1, "{0}{x}")
    notes.count("Odd values in {}", 2, "{0}{x}")
    assert list(notes) == ["Odd values in '{0}{x}': 3."]


@pytest.mark.parametrize(
    ("value", "text"),
    [(1528483.5, "1,528,484"), (2.5e13, "25,000,000,000,000"), (0.00125, "0.001250"), (2e-7, "2.000e-07")],
)
def test_a_score_has_an_exponent_only_when_it_is_extreme(value, text):
    assert number(value) == text
