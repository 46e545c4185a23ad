import gzip
import struct
import tracemalloc

import numpy as np
import pytest

from tests.data.helpers import EXAMPLES, NO_SPLIT, inputs_of, load, write
from trainer.data import Needs
from trainer.data.readers import array_files
from trainer.datasets import read_labelled
from trainer.errors import DataError
from trainer.features import features_of

RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.normal(size=(12, 3)).astype(np.float32)
LABELS = np.arange(12) % 3
PIXELS = RANDOM.integers(0, 256, (12, 4, 5), np.uint8)


def load_arrays(folder, inputs=INPUTS, targets=LABELS, needs=None, split=NO_SPLIT, **others):
    options = {}
    for key, array in {"inputs": inputs, "targets": targets, **others}.items():
        options[key] = folder / f"{key}.npy"
        np.save(options[key], array)
    return load("arrays", options, split, needs)


def idx(array):
    return (
        struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype(np.uint8).tobytes()
    )


def test_idx_files(tmp_path):
    options = {
        "inputs": write(tmp_path, gzip.compress(idx(PIXELS)), "a.gz"),
        "targets": write(tmp_path, idx(LABELS), "b"),
    }
    dataset = load("arrays", options)
    np.testing.assert_array_equal(dataset.train.take("input"), PIXELS[..., None], strict=True)
    np.testing.assert_array_equal(dataset.train.targets(), LABELS)


def test_the_shipped_digits():
    dataset = load(
        "arrays", {"inputs": f"{EXAMPLES}/digits.npz:images", "targets": f"{EXAMPLES}/digits.npz:labels"}
    )
    assert (len(dataset.train), features_of(dataset.preprocessing).shape) == (1797, (8, 8, 1))
    assert dataset.preprocessing.target.classes == tuple("0123456789")
    with pytest.raises(DataError, match=r"holds 'images', 'labels'. Name one"):
        load("arrays", {"inputs": EXAMPLES / "digits.npz", "targets": EXAMPLES / "digits.npz"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(PIXELS)[:-1], "damaged"),
        (idx(PIXELS)[:9], "cannot be read|damaged"),
        (gzip.compress(struct.pack(">HBB2I", 0, 8, 2, 2**32 - 1, 2**32 - 1)), "damaged"),
        (gzip.compress(idx(PIXELS))[:-20], "cannot be read"),
        (b"\x93NUMPY\x01", "cannot be read"),
        (b"x,y\n1,2\n", "not an IDX"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        load("arrays", {"inputs": write(tmp_path, content), "targets": write(tmp_path, content)})


@pytest.mark.parametrize(
    ("targets", "needs", "kind", "output_shape", "dtype"),
    [
        (LABELS + 1, "infer", "classes", (3,), "int32"),
        (LABELS[:, None].astype(float), "classes", "classes", (3,), "int32"),
        (np.array(list("abc"))[LABELS], "infer", "classes", (3,), "int32"),
        (LABELS, "soft_labels", "classes", (3,), "int32"),
        (np.eye(3, dtype=int)[LABELS], "soft_labels", "soft_labels", (3,), "float32"),
        (np.full((12, 4), 0.25), "infer", "soft_labels", (4,), "float32"),
        (np.tile([1.0, 0, 1], (12, 1)), "soft_labels", "soft_labels", (3,), "float32"),
        (np.arange(60).reshape(12, 5) % 4, "soft_labels", "classes", (5, 4), "int32"),
        (PIXELS % 3, "classes", "classes", (4, 5, 3), "int32"),
        (LABELS > 0, "yes_no", "yes_no", (1,), "float32"),
        (INPUTS > 0, "infer", "yes_no", (3,), "float32"),
        (INPUTS[:, 0], "infer", "values", (1,), "float32"),
        (INPUTS, "values", "values", (3,), "float32"),
        (PIXELS, "values", "values", (4, 5, 1), "uint8"),
    ],
)
def test_targets(tmp_path, targets, needs, kind, output_shape, dtype):
    dataset = load_arrays(tmp_path, targets=targets, needs=needs)
    target, stored = dataset.preprocessing.target, dataset.train.targets()
    assert (target.kind, target.output_shape, stored.dtype) == (kind, output_shape, dtype)
    if kind == "classes":
        stored = np.array(target.classes)[stored].astype(targets.dtype)
    np.testing.assert_array_equal(stored.reshape(targets.shape), targets)
    np.testing.assert_array_equal(
        read_labelled(dataset.preprocessing, INPUTS, targets).targets(), dataset.train.targets()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"targets": LABELS[:5]}, "12 examples, but .*targets.npy has 5"),
        ({"inputs": np.where(np.arange(12)[:, None] == 7, np.nan, INPUTS)}, "index 7: nan"),
        ({"inputs": INPUTS.astype(object)}, "Python objects"),
        ({"inputs": INPUTS.astype(str)}, "must hold numbers"),
        ({"inputs": INPUTS[:0], "targets": LABELS[:0]}, "no examples"),
        ({"targets": INPUTS[:, 0], "needs": "classes"}, "continuous"),
        ({"targets": LABELS, "needs": "yes_no"}, "index 2: 2 is not from 0 to 1"),
        ({"test_inputs": INPUTS, "test_targets": LABELS + 2}, "does not know: '3', '4'"),
        ({"test_inputs": INPUTS[:, :2], "test_targets": LABELS}, r"shape \(3,\).*\(2,\)"),
        ({"weights": -np.ones(12)}, "is no weight"),
        ({"needs": Needs(tokens=True)}, "is no token"),
    ],
)
def test_faulty_arrays(tmp_path, arguments, message):
    with pytest.raises(DataError, match=message):
        load_arrays(tmp_path, **arguments)


def test_a_model_of_images_refuses_floats(tmp_path):
    preprocessing = load_arrays(tmp_path, PIXELS).preprocessing
    for source in (PIXELS[:1], PIXELS[:1, ..., None], PIXELS[0], PIXELS[0].tolist()):
        np.testing.assert_array_equal(
            inputs_of(preprocessing, source)["input"], PIXELS[:1, ..., None], strict=True
        )
    with pytest.raises(DataError, match="takes uint8 images"):
        inputs_of(preprocessing, PIXELS / 255)


def test_pixels_as_yes_no_targets_run_from_zero_to_one(tmp_path):
    dataset = load_arrays(tmp_path, targets=PIXELS, needs="yes_no")
    assert dataset.train.arrays["targets"].dtype == np.uint8
    np.testing.assert_allclose(dataset.train.targets(), PIXELS[..., None] / 255, rtol=1e-6)


def test_tokens(tmp_path):
    tokens = np.arange(48).reshape(12, 4) % 9
    preprocessing = load_arrays(tmp_path, tokens, needs=Needs(tokens=True)).preprocessing
    assert (preprocessing.array_dtype, preprocessing.vocabulary_size) == ("int32", 9)
    with pytest.raises(DataError, match="index 2: 9 is no token"):
        inputs_of(preprocessing, np.arange(1, 13).reshape(3, 4))
    assert load_arrays(tmp_path, tokens).train.arrays["input"].dtype == np.float32


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_large_file_is_not_loaded_whole(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(array_files, "STRETCH_BYTES", 1 << 16)
    monkeypatch.setattr(array_files, "IN_MEMORY_BYTES", 1 << 20)
    inputs = np.arange(2 << 20, dtype=dtype).reshape(2048, -1)
    load_arrays(tmp_path, inputs, np.arange(2048) % 2)
    tracemalloc.start()
    dataset = load("arrays", {"inputs": tmp_path / "inputs.npy", "targets": tmp_path / "targets.npy"})
    assert dataset.fingerprint
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < inputs.nbytes / 8
    np.testing.assert_array_equal(dataset.train.arrays["input"], inputs)
