"""Raw data read under a stored model's preprocessing, for `evaluate` and `predict`."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trainer.data.notes import Notes
from trainer.data.parsing.doubts import settle_doubts
from trainer.data.preprocessing import Array, Preprocessing
from trainer.data.readers.array_files import stretches
from trainer.data.readers.cells import Table
from trainer.data.readers.filler import blocks_without_filler
from trainer.data.readers.frames import with_targets
from trainer.data.readers.sources import read_blocks, require_columns
from trainer.datasets import tables
from trainer.datasets.examples import Examples
from trainer.errors import DataError
from trainer.features import features_of

_FIRST_ROW = np.zeros(1, np.int32)
_VALUES_A_PART = 1 << 25


class Records(dict[str, Any]):
    """Columns in which every row gets a prediction, even one that reads "Total" or repeats the header."""


def read_labelled(
    preprocessing: Preprocessing, source: Any, targets: Any = None, notes: Notes | None = None
) -> Examples:
    """The examples of `source` that have a target. Arrays and paired images have `targets` apart."""
    notes = notes or Notes()
    paths = image_paths(preprocessing, source)
    if preprocessing.kind in ("arrays", "images") and not paths:
        from trainer.datasets.arrays import read_labelled_arrays

        return read_labelled_arrays(preprocessing, source, targets, notes)
    if preprocessing.target.is_image:
        from trainer.datasets.pairs import read_labelled_pairs

        folders = [*paths, *image_paths(preprocessing, targets)]
        if len(folders) != 2 or not all(folder.is_dir() for folder in folders):
            raise DataError(
                "Scoring needs a folder of images, and that of their targets as --targets or `targets`."
            )
        return read_labelled_pairs(preprocessing, folders[0], folders[1], notes)
    is_file = any(isinstance(each, str | os.PathLike) for each in (source, targets))
    if targets is not None and preprocessing.kind in ("table", "series") and not is_file:
        source = with_targets(source, targets, preprocessing.target.columns)
    elif targets is not None:
        raise DataError(
            "Only arrays have their targets apart. A table holds them as a column, and images as folders."
        )
    if preprocessing.kind == "text":
        from trainer.datasets.corpus import read_corpus

        return read_corpus(preprocessing, source, notes)
    if paths:
        from trainer.datasets.images import read_labelled_images

        if len(paths) > 1 or not paths[0].is_dir() or not preprocessing.target.classes:
            raise DataError(
                "Scoring image files needs a classifier, and a folder that holds one folder a class."
            )
        return read_labelled_images(preprocessing, paths[0], notes)
    if preprocessing.kind == "series":
        from trainer.datasets.windows import read_series

        return read_series(preprocessing, source, notes, "scored")
    return tables.read_labelled_table(preprocessing, source, notes)


def read_batches(
    preprocessing: Preprocessing, source: Any, keep: Sequence[str] = (), notes: Notes | None = None
) -> Iterable[Examples]:
    """Every example of `source` in order, in one or more batches that each fit in memory."""
    notes = notes or Notes()
    if preprocessing.kind == "table":
        clean = None if keep else clean_rows(preprocessing, source, notes)
        return _table_batches(preprocessing, source, keep, notes) if clean is None else (clean,)
    if preprocessing.kind == "series":
        from trainer.datasets.windows import read_series

        return (read_series(preprocessing, source, notes, "all", keep),)
    if preprocessing.kind == "text":
        raise DataError(
            "A language model has no rows to predict. Continue a text with `trainer generate MODEL --prompt "
            "TEXT`, or score one with `trainer evaluate MODEL FILE`."
        )
    if keep:
        raise DataError(f"Only tables have columns to keep, and this model takes {preprocessing.kind}.")
    if paths := image_paths(preprocessing, source):
        from trainer.datasets.images import read_image_batches

        return read_image_batches(preprocessing, paths, notes)
    return _array_batches(preprocessing, source, notes)


def read_latest(preprocessing: Preprocessing, source: Any, keep: Sequence[str], notes: Notes) -> Examples:
    """The window that ends at each series' last known target."""
    if preprocessing.kind != "series":
        raise DataError("Only a model of a time series forecasts. Use `predict` for this one.")
    from trainer.datasets.windows import read_series

    return read_series(preprocessing, source, notes, "latest", keep)


def clean_rows(preprocessing: Preprocessing, source: Any, notes: Notes) -> Examples | None:
    """A few plain rows of a table. None calls for the full reader."""
    if (found := features_of(preprocessing).few_rows.store(source, notes)) is None:
        return None
    stored, count = found
    return Examples(preprocessing, stored, _every_row(count))


def _every_row(count: int) -> Array:
    return _FIRST_ROW if count == 1 else np.arange(count, dtype=np.int32)


def image_paths(preprocessing: Preprocessing, source: Any) -> list[Path]:
    """The image files and folders that `source` names, if it does and the model takes pictures."""
    if not features_of(preprocessing).picture:
        return []
    sources = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(item, str | os.PathLike) for item in sources):
        return []
    from trainer.data.readers.image_files import SUFFIXES

    paths = [Path(item) for item in sources]
    return paths if all(path.is_dir() or path.suffix.lower() in SUFFIXES for path in paths) else []


class _AnyText:
    def __contains__(self, text: object) -> bool:
        return True


def _table_batches(
    preprocessing: Preprocessing, source: Any, keep: Sequence[str], notes: Notes
) -> Iterator[Examples]:
    request = tables.request_for(preprocessing, [column.name for column in preprocessing.columns], keep)
    blocks = read_blocks(source, request, notes)
    known = dict(tables.known_labels(preprocessing))
    if not preprocessing.numbers:
        # With no numbers to add up, a text that reads "Total" is a record like any other.
        known |= {each.name: _AnyText() for each in features_of(preprocessing).named.values()}
    for table in blocks if isinstance(source, Records) else blocks_without_filler(blocks, notes, known):
        require_columns(table, list(request.known))
        for part in _parts(preprocessing, settle_doubts(table, preprocessing, notes)):
            yield tables.table_examples(preprocessing, part, keep, notes)


def _parts(preprocessing: Preprocessing, table: Table) -> Iterator[Table]:
    """A short cell can stand for a large image, so a block of rows may not fit in memory when stored."""
    values = sum(math.prod(each.column.shape) for each in features_of(preprocessing).named.values())
    if values * len(table) <= _VALUES_A_PART:
        yield table
        return
    numbers = np.arange(len(table)) // max(_VALUES_A_PART // values, 1)
    for number in range(numbers[-1] + 1):
        yield table.select(numbers == number)


def _array_batches(preprocessing: Preprocessing, source: Any, notes: Notes) -> Iterator[Examples]:
    feature = features_of(preprocessing).array
    assert feature
    array, name = feature.open(source)
    array = feature.as_batch(array, name)
    for rows in stretches(array):
        stored = feature.store(array[rows], name, notes, rows.start)
        yield Examples(feature.fitted_to(stored), {feature.array: stored}, _every_row(len(stored)))
        if len(stored) < len(array):
            notes.progress("Reading the inputs", rows.start + len(stored), len(array))
