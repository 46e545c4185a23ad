import io
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.model import layout
from tests.samples import read_history, weight_bytes
from trainer.config.schema import SCHEMA_FOLDER
from trainer.model import file

HERE = Path(__file__).parent


def refusal(data):
    with pytest.raises(trainer.ModelFileError) as caught:
        file.check_contents(HERE, io.BytesIO(data))
    return str(caught.value).removeprefix(str(HERE))


def test_every_truncation_is_refused_as_one(classifier_path):
    data = classifier_path.read_bytes()
    magic_end = data.index(file.MAGIC) + len(file.MAGIC)
    for length in range(len(data)):
        assert ("truncated" if length >= magic_end else "first bytes are missing") in refusal(data[:length])


def test_every_bit_flip_is_refused_as_damage(classifier_path):
    data = bytearray(classifier_path.read_bytes())
    for bit in range(8 * len(data)):
        data[bit // 8] ^= 1 << bit % 8
        assert "damaged" in refusal(data)
        data[bit // 8] ^= 1 << bit % 8


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda data: b"PK\x03\x04" + bytes(9000), "not a trainer model"),
        (lambda data: data[:-8], "truncated"),
        (lambda data: data + b"\n", "damaged"),
    ],
)
def test_loading_says_what_is_wrong(classifier_path, tmp_path, spoil, expected):
    (path := tmp_path / "spoilt").write_bytes(spoil(classifier_path.read_bytes()))
    with pytest.raises(trainer.ModelFileError, match=expected):
        trainer.load(path)


def test_a_newer_file_asks_for_an_upgrade(classifier, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(file, "FORMAT_VERSION", file.FORMAT_VERSION + 1)
        classifier.save(tmp_path / "new.model")
    with pytest.raises(trainer.ModelFileError, match="newer version"):
        trainer.load(tmp_path / "new.model")


def test_weights_that_do_not_fit_their_layers_are_refused(classifier, tmp_path):
    weights = classifier.weights | {"linear_1.bias": np.zeros(1, np.float32)}
    file.write_file(tmp_path / "odd.model", definition=classifier.definition.to_plain(), weights=weights)
    with pytest.raises(trainer.ModelFileError, match="shapes of the weights"):
        trainer.load(tmp_path / "odd.model")


def test_a_tensor_may_span_chunks(classifier, classifier_path, tmp_path, monkeypatch):
    monkeypatch.setattr(file, "_CHUNK_BYTES", 10)
    classifier.save(tmp_path / "chunked.model")
    assert weight_bytes(tmp_path / "chunked.model") == weight_bytes(classifier_path)


def test_a_model_holds_no_path_of_its_makers(classifier_path):
    assert classifier_path.parent.parent.name.encode() not in classifier_path.read_bytes()


def test_a_file_of_the_first_format_still_predicts():
    rows = {"x": [0.1, None, 4.0], "y": [0.2, 2.0, -0.5], "shop": ["north", "south", "unseen"]}
    expected = json.loads((HERE / "format-1.json").read_text())
    predictions = trainer.load(HERE / "format-1.model").predict(rows)
    # Another vector width sums in another order.
    assert_allclose(predictions.probabilities, expected, rtol=1e-4, atol=1e-7)


def test_a_checkpoint_of_the_first_format_still_resumes(workspace):
    """It holds two epochs of format-1.yaml. The expected history is that of all four, unbroken."""
    (workspace / "run").mkdir()
    shutil.copy(HERE / "format-1.checkpoint", "run/last.checkpoint")
    trainer.train(HERE / "format-1.yaml", out="run", resume=True)
    expected = json.loads((HERE / "format-1-history.json").read_text())
    for record, wanted in zip(read_history("run"), expected, strict=True):
        assert {key: record[key] for key in wanted} == pytest.approx(wanted, rel=1e-4)


def test_stored_fields_keep_their_numbers_and_types():
    broken, unpinned = layout.differences()
    assert broken == [], "Saved files depend on these fields."
    assert unpinned == [], "Run `make docs`, which pins these."


@pytest.mark.skipif(not shutil.which("capnp"), reason="needs the capnp tool")
@pytest.mark.parametrize("name", ["best.model", "last.checkpoint"])
def test_the_stock_tool_decodes_a_file_with_the_shipped_schema(classifier_path, name):
    arguments = ["capnp", "decode", SCHEMA_FOLDER / "model.capnp", "ModelFile"]
    contents = classifier_path.with_name(name).read_bytes()
    decoded = subprocess.run(arguments, input=contents, capture_output=True, check=True).stdout
    assert all(text in decoded for text in (b"formatVersion = 2", b'"linear_1.weight"', b'"north"'))
