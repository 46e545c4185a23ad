"""Weights go between a file and a backend without copies, in a file that stock readers take."""

import io
import os
import shutil
import subprocess
import threading
import tracemalloc
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import trainer
from tests.samples import arrays_config, weight_bytes
from trainer.config.message import make_message
from trainer.config.schema import SCHEMA_FOLDER, message_type
from trainer.model import file, wire


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module", params=[1000, 1024], ids=["plain rows", "padded rows"])
def large_run(tmp_path_factory, request):
    """Nearly all of its 4 MB are one tensor, so a copy of a single tensor shows."""
    folder = tmp_path_factory.mktemp("large")
    inputs = np.random.default_rng(0).normal(size=(20, 1000)).astype(np.float32)
    config = arrays_config(folder, inputs, np.arange(20) % 2, layers=[{"linear": request.param}, "linear"])
    return trainer.train(config, out=folder / "run", overrides={"training.average_epochs": 2})


@pytest.mark.parametrize("name", ["best.model", "last.checkpoint"])
def test_loading_takes_little_more_than_the_weights(large_run, name):
    assert 4e6 < peak_bytes(lambda: trainer.load(large_run.folder / name)) < 1.25 * 4e6


def test_saving_copies_no_tensor(large_run, tmp_path):
    model = trainer.load(large_run.model_path)
    assert peak_bytes(lambda: model.save(tmp_path / "copy.model")) < 0.25 * 4e6
    assert weight_bytes(tmp_path / "copy.model") == weight_bytes(large_run.model_path)


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux")
def test_a_loaded_model_leaves_its_file_unmapped(large_run):
    model = trainer.load(large_run.model_path)
    with open("/proc/self/maps") as maps:
        assert model.classes and "best.model" not in maps.read()


def test_stock_readers_get_the_values_from_many_segments(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(file, "_CHUNK_BYTES", 20)
    monkeypatch.setattr(wire, "_SEGMENT_BYTES", 64)
    classifier.save(path := tmp_path / "cut.model")
    expected = {name: values.tobytes() for name, values in classifier.weights.items()}
    assert len(wire.Message(bytearray(path.read_bytes())).sizes) > 5
    with message_type("model.ModelFile").from_bytes(path.read_bytes()) as message:
        assert {tensor.name: b"".join(tensor.chunks) for tensor in message.weights} == expected
    assert weight_bytes(path) == expected
    if shutil.which("capnp"):
        arguments = ["capnp", "decode", SCHEMA_FOLDER / "model.capnp", "ModelFile"]
        subprocess.run(arguments, input=path.read_bytes(), capture_output=True, check=True)


def sealed(data):
    """The message with a true size and checksum."""
    data = bytearray(data)
    start = data.index(file.MAGIC)
    checksum = zlib.crc32(data[: start + 12] + data[start + 24 :])
    magic, version, _, _ = file._HEADER.unpack_from(data, start)
    file._HEADER.pack_into(data, start, magic, version, checksum, len(data))
    return data


@pytest.mark.parametrize("first_segment_words", [8, 100, 100_000])
def test_any_layout_that_the_library_writes_is_read(classifier, tmp_path, first_segment_words):
    weights = classifier.weights | {"large": np.arange(50_000, dtype=np.float32)}
    fields = {"magic": int.from_bytes(file.MAGIC, "little"), "format_version": 1, "crc32": 0, "size": 0}
    fields["definition"] = classifier.definition.to_plain()
    fields["weights"] = [file.pack_tensor(*item) for item in weights.items()]
    message = make_message("model.ModelFile", fields).copy(num_first_segment_words=first_segment_words)
    (path := tmp_path / "whole.model").write_bytes(sealed(message.to_bytes()))
    stored = file.read_file(path).weights
    assert list(stored) == list(weights)
    for name, values in weights.items():
        assert_array_equal(stored[name], values)


@pytest.mark.parametrize("word", [2 | 999 << 32, 1 | 2 << 32 | 2**28 << 35, 0xFFFF0001 | 2 << 32, 3, 0])
def test_a_chunk_that_points_astray_is_refused(classifier_path, tmp_path, word):
    message = wire.Message(bytearray(classifier_path.read_bytes()))
    (pointer,) = message.pointers(next(file._chunk_lists(message)))
    message.data[pointer : pointer + 8] = word.to_bytes(8, "little")
    (path := tmp_path / "odd.model").write_bytes(sealed(message.data))
    file.check_contents(path, io.BytesIO(path.read_bytes()))
    with pytest.raises(trainer.InputError, match=r"not hold a valid model|do not fill its shape"):
        trainer.load(path)


def test_a_file_that_is_replaced_while_it_is_read_gives_the_old_values(classifier, large_run, tmp_path):
    classifier.save(path := tmp_path / "best.model")
    stored = file.read_file(path)
    trainer.load(large_run.model_path).save(path)
    assert_array_equal(stored.weights["linear_1.weight"], classifier.weights["linear_1.weight"])


def test_a_model_passes_through_a_pipe(classifier, classifier_path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=classifier.save, args=[pipe])
    writer.start()
    assert weight_bytes(pipe) == weight_bytes(classifier_path)
    writer.join()
