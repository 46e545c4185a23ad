import bz2
import gzip
import lzma
import math
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import trainer
from tests.language import RECURRENT, plan_of, random_model, sentences, text_config
from trainer.backends import open_backend
from trainer.data import Notes
from trainer.data.readers import plain_text

TEXT = sentences()
pytestmark = pytest.mark.usefixtures("workspace")


def as_text(examples, name="targets"):
    return "".join(np.array(examples.preprocessing.target.classes)[examples.take(name).ravel()])


@pytest.mark.parametrize(
    ("contents", "options"),
    [
        (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), {}),
        (TEXT.replace("\n", "\r").encode(), {}),
        (TEXT.encode("utf-16"), {}),
        (unicodedata.normalize("NFD", TEXT).encode(), {}),
        (TEXT.encode("cp1252"), {"encoding": "cp1252"}),
        *((module.compress(TEXT.encode()), {}) for module in (gzip, bz2, lzma)),
    ],
    ids=["windows", "mac", "utf-16", "accents apart", "cp1252", "gzip", "bzip2", "xz"],
)
def test_a_text_is_the_same_however_it_was_saved(contents, options, monkeypatch):
    clean, config = plan_of(text_config()).dataset, text_config(**options)
    Path("text.txt").write_bytes(contents)
    monkeypatch.setattr(plain_text, "_PIECE_CHARACTERS", 31)
    assert plan_of(config).dataset.fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (TEXT.encode("cp1252"), "not utf-8 text.*`encoding`.*cp1252"),
        (TEXT.encode() + b"\0", "NUL bytes"),
        (gzip.compress(TEXT.encode())[:-20], "damaged gzip"),
        (b"a" * 100, "fewer than two different"),
        (b"too short", "9 characters.*lower `window`"),
    ],
    ids=["empty", "encoding", "binary", "damaged", "constant", "short"],
)
def test_a_bad_text_is_refused(contents, message):
    config = text_config()
    Path("text.txt").write_bytes(contents)
    with pytest.raises(trainer.InputError, match=message):
        plan_of(config)


def test_a_text_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(plain_text, "MAX_CHARACTERS", 100)
    with pytest.raises(trainer.DataError, match="over 100 characters"):
        plan_of(text_config())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layers": ["linear"]}, "Start the layers with an embedding"),
        ({"loss": "mean_squared_error"}, "loss: cross_entropy"),
        ({"loss": "binary_cross_entropy"}, "loss: cross_entropy"),
        ({"layers": [RECURRENT[0], {"lstm": 4}, "linear"]}, "return_sequence"),
        ({"layers": [{"embedding": {"output_size": 4, "vocabulary_size": 3}}, "linear"]}, "Leave that out"),
        ({"heads": {"a": {}}}, "A text has one target"),
    ],
)
def test_a_config_that_cannot_model_text_is_refused(change, message):
    with pytest.raises(trainer.ConfigError, match=message):
        plan_of(text_config() | change)


@pytest.mark.parametrize("stride", [1, 8, 50, 5000])
def test_held_out_text_is_the_end_and_no_training_window_reaches_it(stride):
    plan = plan_of(text_config(stride=stride))
    train, validation, test = plan.dataset.train, plan.dataset.validation, plan.dataset.test
    assert TEXT.endswith(as_text(validation) + as_text(test))
    assert len(validation) == len(test) == round(len(TEXT) / 80)
    assert as_text(test, "input")[1:] == as_text(test)[:-1]
    assert [(array.shape, array.dtype) for array in train.arrays.values()] == [((len(TEXT) + 1,), np.uint8)]

    backend, starts = open_backend("reference"), []
    shuffle, _ = plan.step.compile(backend)
    for epoch in range(40):
        backend.write(plan.step.counter, epoch * plan.step.steps_per_epoch)
        shuffle.run()
        starts.append(np.sort(backend.read(plan.step.order)))
    assert_array_equal(np.unique(np.array(starts) // train.jitter * train.jitter), train.rows)
    assert (len(np.unique(starts)) > len(train)) == (stride > 1)
    assert train.rows[-1] + train.jitter - 1 + 8 < validation.rows[0]


def test_characters_come_from_the_training_text_and_others_are_counted():
    dataset = plan_of(text_config(text=TEXT + "Z?Z")).dataset
    assert dataset.preprocessing.target.classes == ("�", *sorted(set(TEXT)))
    assert dataset.notes == ("Characters of the test text that the model does not know: 3.",)
    assert as_text(dataset.test).endswith("���")
    assert plan_of(text_config(text="aab\ncab" * 30, max_vocabulary=2)).definition.task.target.classes == (
        *"�ab",
    )


@pytest.mark.parametrize("count", [254, 255, 300])
def test_a_large_alphabet_keeps_its_characters_apart(count):
    text = "".join(chr(0x20000 + index) for index in range(count)) * 3
    config = text_config(text=text)
    assert text.endswith(as_text(plan_of(config).dataset.test))
    assert random_model(config).evaluate("text.txt")["characters"] == len(text)


@pytest.mark.parametrize("text", ["t", "the cat\n", "the mat sat on Z\nZ"])
def test_every_character_of_another_file_is_scored_once(text):
    config = text_config() | {"split": {"validation": 0, "test": 0}}
    model, notes = random_model(config), Notes()
    Path("other.txt").write_text(text)
    scores = model.evaluate("other.txt", notes=notes, output="losses.csv")
    assert scores["characters"] == len(text)
    assert scores["bits_per_character"] == pytest.approx(scores["loss"] / math.log(2))
    assert list(notes) == ["Characters of other.txt that the model does not know: 2."] * ("Z" in text)
    lines = [line.split(",")[0] for line in Path("losses.csv").read_text().split()]
    assert lines == ["index", *map(str, range(0, len(text), 8))]

    counts = Counter(as_text(plan_of(config).dataset.train))
    bits = [-math.log2((counts[each] + 1) / (counts.total() + len(model.classes))) for each in text]
    assert scores["baseline"]["bits_per_character"] == pytest.approx(np.mean(bits))


def test_held_out_text_may_have_files_of_its_own():
    Path("held.txt").write_text("the cat sat on a mat\n")
    dataset = plan_of(text_config(validation_path="held.txt", test_path="held.txt")).dataset
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (len(TEXT) // 8 - 1, 3, 3)


def test_a_model_that_starts_from_another_keeps_its_characters():
    first = random_model(text_config())
    first.save("first.model")
    config = text_config(text="the zoo\n" * 30) | {"training": {"start_from": "first.model"}}
    plan = plan_of(config)
    assert plan.definition.preprocessing.target.classes == first.classes
    assert set(plan.warm_start_weights) == set(first.weights)
