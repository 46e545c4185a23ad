import numpy as np
import pytest
from PIL import Image

from tests.data.helpers import load, load_text, rows_text
from trainer.data import Notes, duplicates

SPLIT = {"validation": 0.2, "test": 0.2}
APART = SPLIT | {"group_duplicates": False}


@pytest.fixture
def random():
    return np.random.default_rng(0)


def straddlers(dataset, originals):
    """How many of the originals have copies in more than one part."""
    parts = [np.unique(originals[each.rows]) for each in (dataset.train, dataset.validation, dataset.test)]
    assert all(map(len, parts))
    return np.count_nonzero(np.bincount(np.concatenate(parts)) > 1)


def table(folder, inputs, targets, split=SPLIT, notes=None):
    header = ",".join([*(f"x{index}" for index in range(inputs.shape[1])), "y"])
    return load_text(folder, rows_text(header, np.column_stack([inputs, targets])), split=split, notes=notes)


COPIED = {
    "twice": (np.tile(np.arange(100), 2), lambda random: random.normal(size=(100, 2)).round(3)),
    "thirty times": (np.arange(100).repeat(30), lambda random: random.normal(size=(100, 2)).round(3)),
    "a few, often": (np.r_[:600, np.arange(20).repeat(25)], lambda random: random.random((600, 3)).round(3)),
    "coarse columns": (np.tile(np.arange(200), 3), lambda random: random.integers(4, size=(200, 10))),
}


@pytest.mark.parametrize("name", COPIED)
def test_copies_of_a_row_stay_on_one_side(tmp_path, random, name):
    originals, make = COPIED[name]
    inputs, notes = make(random), Notes()
    copied = inputs[originals], random.integers(2, size=len(inputs))[originals]
    assert straddlers(table(tmp_path, *copied, notes=notes), originals) == 0
    count = len(originals) - len(inputs)
    assert f"Copies of another example, kept on the same side of the split: {count:,}." in notes
    assert straddlers(table(tmp_path, *copied, APART), originals) >= 20


@pytest.mark.parametrize("share", [1, 0.4])
def test_a_table_appended_to_itself_is_found_out_though_chance_repeats_its_rows_too(tmp_path, random, share):
    inputs = random.geometric(0.5, (600, 6)) if share < 1 else random.integers(8, size=(600, 3))
    targets, originals = random.integers(2, size=600), np.r_[:600, : int(600 * share)]
    assert len(np.unique(inputs, axis=0)) < 590
    assert straddlers(table(tmp_path, inputs[originals], targets[originals]), originals) == 0


def test_copies_keep_each_classes_share_whatever_their_ids_and_gaps(tmp_path, random):
    originals = np.tile(np.arange(100), 4)
    inputs = np.where(random.random((100, 4)) < 0.1, np.nan, random.random((100, 4)).round(3))
    dataset = table(tmp_path, np.column_stack([np.arange(400), inputs[originals]]), originals < 10)
    assert straddlers(dataset, originals) == 0
    assert list(np.bincount(dataset.test.targets())) == [72, 8]


def test_hashes_that_differ_only_in_their_last_bits_are_no_copies():
    hashes = np.array([1 << 60, (1 << 60) + 1, 5 << 60, (1 << 60) + 1, 1 << 60], np.uint64)
    assert duplicates._first_equal(hashes).tolist() == [0, 1, 2, 1, 0]
    assert duplicates._first_equal(hashes[:3]) is None


def one_hot(random):
    first, second = random.integers([5, 6], size=(1500, 2)).T
    return np.hstack([np.eye(5)[first], np.eye(6)[second]]), (first + second) % 2


def replicates(random):
    dose = random.random(100).round(3).repeat(5)
    return np.column_stack([dose, 2 * dose, dose**2]), random.normal(dose)


def mostly_idle(random):
    inputs = random.random((500, 8)).round(2) * (random.random((500, 1)) < 0.7)
    return inputs, inputs[:, 0] > 0.5


NATURAL = {
    "coarse columns": lambda random: (x := random.integers([60, 4], size=(1500, 2)), x[:, 0] > 30),
    "sparse collisions": lambda random: (x := random.integers(40, size=(2000, 3)), x[:, 0] > 20),
    "one column": lambda random: (x := random.integers(300, size=(900, 1)), x[:, 0] % 7),
    "one-hot columns": one_hot,
    "replicates": replicates,
    "a common case": mostly_idle,
}


@pytest.mark.parametrize("name", NATURAL)
def test_rows_that_are_equal_by_nature_are_split_like_any_others(tmp_path, random, name):
    data = NATURAL[name](random)
    assert len(np.unique(data[0], axis=0)) < len(data[0])
    assert table(tmp_path, *data).fingerprint == table(tmp_path, *data, APART).fingerprint


ARRAYS = {
    "vectors": lambda random: random.normal(size=(50, 3)).astype(np.float32),
    "signs": lambda random: random.choice([-1.0, 1.0], (50, 40)),
    "images": lambda random: random.integers(256, size=(50, 19, 19), dtype=np.uint8),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_copies_in_an_array_stay_on_one_side(tmp_path, random, name):
    originals = random.permutation(np.arange(50).repeat(3))
    np.save(tmp_path / "x.npy", np.asfortranarray(ARRAYS[name](random)[originals]))
    np.save(tmp_path / "y.npy", originals % 2)
    dataset = load("arrays", {"inputs": tmp_path / "x.npy", "targets": tmp_path / "y.npy"}, SPLIT)
    assert straddlers(dataset, originals) == 0
    assert (len(dataset.train), len(dataset.test)) == (90, 30)


def test_identical_images_stay_on_one_side_whatever_their_format_or_folder(tmp_path, random):
    for index, pixels in enumerate(random.integers(256, size=(20, 6, 6, 3), dtype=np.uint8)):
        for folder, suffix in (("ab"[index % 2], "png"), ("ab"[index % 3 % 2], "bmp")):
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / folder / f"{index:02}.{suffix}")
    dataset = load("images", {"path": tmp_path}, SPLIT)
    assert straddlers(dataset, np.array([int(file[-6:-4]) for file in dataset.train.origins["file"]])) == 0
