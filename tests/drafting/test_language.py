import re
from pathlib import Path

import numpy as np
import pytest
import yaml

import trainer
from tests.language import sentences
from trainer.drafting import language

pytestmark = pytest.mark.usefixtures("workspace")


def drafted(**options):
    return trainer.init("text.txt", language_model=True, observer=trainer.Observer(), **options)


def width_of(config):
    return next(layer["lstm"]["hidden_size"] for layer in config["layers"] if "lstm" in layer)


def seconds_of(text):
    count, unit = re.search(r"about (\d+) (s|minutes)", text).groups()
    return int(count) * (60 if unit == "minutes" else 1)


def pretend(monkeypatch, millions):
    """Drafting looks at nothing but the counts, so a long text need not exist."""
    Path("text.txt").write_text(sentences(), "utf-8")
    counts = np.zeros(128, np.int64)
    counts[32:96] = millions * 1e6 / 64
    monkeypatch.setattr(language, "count_characters", lambda pieces: counts)


def test_the_draft_of_a_small_text_trains_to_near_its_entropy(command):
    Path("text.txt").write_text(sentences(150), "utf-8")
    command("init", "text.txt", "--language-model", "-o", "c.yaml")
    scores = trainer.train("c.yaml").metrics["test"]
    # A word carries log2(7) bits, and has 3.7 characters with its space: 0.76 bits each.
    assert 0.7 < scores["bits_per_character"] < 1.2 < 3 < scores["baseline"]["bits_per_character"]


@pytest.mark.parametrize(
    ("millions", "budget", "width", "has_dropout"),
    [(0.02, 300, 128, True), (1.1, 300, 384, True), (1.1, 10, 128, False), (200, 300, 384, False)],
)
def test_the_model_follows_the_text_and_the_budget(monkeypatch, millions, budget, width, has_dropout):
    pretend(monkeypatch, millions)
    config = yaml.safe_load(text := drafted(budget=budget))
    assert (width_of(config), "dropout" in text) == (width, has_dropout)
    assert seconds_of(text) <= budget
    assert millions * 1e6 * config["split"]["test"] <= 100_000
    assert ("windows from all over it" in text) == (millions == 200)


def test_a_budget_that_nothing_fits_is_a_warning(monkeypatch):
    pretend(monkeypatch, 200)
    assert "over the budget of 0.1 s" in drafted(budget=0.1).replace("\n#", "")


def test_settings_win_over_the_draft(monkeypatch):
    pretend(monkeypatch, 200)
    config = yaml.safe_load(drafted(overrides=["data.window=32", "data.stride=9000", "training.epochs=3"]))
    assert config["data"]["text"] == {"path": "text.txt", "window": 32, "stride": 9000}
    assert config["training"]["epochs"] == 3


def test_only_the_rarest_of_very_many_characters_are_unknown():
    common, rare = ("".join(map(chr, range(start, start + 300))) for start in (0x4E00, 0x5E00))
    Path("text.txt").write_text(common * 200 + rare[:5], "utf-8")
    assert yaml.safe_load(drafted())["data"]["text"]["max_vocabulary"] == 300


def test_the_advice_on_an_encoding_works():
    Path("text.txt").write_text(sentences(), "cp1252")
    with pytest.raises(trainer.DataError, match="cp1252"):
        drafted()
    drafted(overrides=["data.encoding=cp1252"], output="c.yaml")
    assert "é" in trainer.validate("c.yaml")["target"]["classes"]


def test_a_text_has_no_columns(command):
    assert "no column" in command("init", "t.txt", "--language-model", "--target", "a", status=2).stderr


def test_running_text_that_is_taken_for_a_table_points_to_the_option(command):
    Path("text.txt").write_text("Dear Ann,\n\nIt rained, so we read, and slept.\n" * 9)
    assert "pass --language-model" in command("init", "text.txt", status=2).stderr
