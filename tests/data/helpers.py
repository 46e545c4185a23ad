"""Short ways to load data in tests."""

from pathlib import Path

import numpy as np

from trainer.config import make_spec
from trainer.data import Needs, Notes
from trainer.data.readers import delimited
from trainer.datasets import load_dataset, read_batches
from trainer.features import features_of

EXAMPLES = Path(__file__).parents[2] / "data"
NO_SPLIT = {"validation": 0, "test": 0}


def load(kind, options, split=NO_SPLIT, needs=None, seed=0, notes=None):
    options = {key: str(value) if isinstance(value, Path) else value for key, value in options.items()}
    data = make_spec("data.DataConfig", {kind: options})
    needs = Needs(needs) if isinstance(needs, str) else needs or Needs()
    return load_dataset(data, make_spec("data.SplitConfig", split), seed, needs, notes)


def write(folder, content, name="table.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def load_text(folder, text, kind="table", split=NO_SPLIT, needs=None, notes=None, **options):
    """A table or series with the target `y`, from the text of its file."""
    return load(kind, {"path": write(folder, text), "target": "y", **options}, split, needs, notes=notes)


def read_in_blocks(monkeypatch, head, block=delimited.BLOCK_SIZE):
    """Sends what follows the first `head` bytes of a small file through DuckDB, as for a large one."""
    monkeypatch.setattr(delimited, "HEAD_SIZE", head)
    monkeypatch.setattr(delimited, "SMALL_SIZE", 0)
    monkeypatch.setattr(delimited, "BLOCK_SIZE", block)


def rows_text(header, rows):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def inputs_of(preprocessing, source, notes=None):
    """The raw inputs by name, over all of a source's batches."""
    batches = [batch.inputs() for batch in read_batches(preprocessing, source, notes=notes or Notes())]
    names = [raw.name for raw in features_of(preprocessing).raw_inputs]
    return {name: np.concatenate([batch[index] for batch in batches]) for index, name in enumerate(names)}


def assert_same_data(actual, expected):
    assert actual.preprocessing.columns == expected.preprocessing.columns
    assert actual.preprocessing.target == expected.preprocessing.target
    for name, array in expected.train.arrays.items():
        np.testing.assert_array_equal(actual.train.arrays[name], array)
    np.testing.assert_array_equal(actual.train.rows, expected.train.rows)
