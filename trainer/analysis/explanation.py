"""`explain`: a model's columns by importance, on rows that it did not train on where those can be told."""

import dataclasses
import json
import math
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trainer.analysis.runs import SPLITS, StoredRun, read_run
from trainer.datasets import Examples, read_labelled
from trainer.errors import DataError, InputError
from trainer.files import refuse_input_as_output, write_whole
from trainer.model import Model, Predictions, load
from trainer.model.importance import Importances, Shuffler, has_columns
from trainer.model.writers import SUFFIXES, csv_lines, write_predictions
from trainer.observer import Observer, WarningsObserver
from trainer.training.folder import RunFolder
from trainer.training.held_out import origins_of

Split = Literal["test", "validation", "all"]

_SUFFIXES = sorted(SUFFIXES - {".npy"} | {".json"})
# Without `rows`, a sample is as large as fits about 20 seconds of one core, within these limits.
_WORK, _FEWEST_ROWS, _MOST_ROWS = 4e12, 200, 20_000
_MOST_REPEATS = 1000
# Backends sum in different orders.
_SAME_LOSS = 1e-3
_TRAINED_ON = "On rows that it trained on, a column that it only memorized looks important."


class Explanation(Importances):
    """A plain dict."""

    split: Split
    """The rows of the data that were used: those that the run held out, or all."""
    available_rows: int
    """How many those are. `rows` is less if they were sampled."""
    seed: int


def explain(
    model: Model | str | os.PathLike[str],
    data: Any,
    *,
    split: Split | None = None,
    rows: int | None = None,
    repeats: int = 5,
    seed: int = 0,
    output: str | os.PathLike[str] | None = None,
    observer: Observer | None = None,
) -> Explanation:
    """How much the loss rises when each column of `data` is shuffled.

    If `data` is the table that the model's run was split from, only the rows that it held out are used.
    """
    observer, output = observer or WarningsObserver(), None if output is None else Path(output)
    _check_options(split, rows, repeats, seed, output)
    model = model if isinstance(model, Model) else load(model)
    if output:
        refuse_input_as_output(output, [model.path, data])
    preprocessing = model.definition.preprocessing
    if not has_columns(preprocessing):
        raise InputError(
            f"explain shuffles the columns of a table or a series, and this model takes "
            f"{preprocessing.kind}, with no columns."
        )
    with observer.notes() as notes:
        examples = read_labelled(preprocessing, data, None, notes)
    split, examples = _choose_rows(model, data, examples, split, observer)
    if len(examples) < 2:
        raise DataError(f"Shuffling needs at least 2 rows with a target, and there are {len(examples)}.")
    shuffler = Shuffler(model, examples)
    usual = min(max(shuffler.affordable_rows(_WORK, repeats), _FEWEST_ROWS), _MOST_ROWS)
    count = min(rows or usual, len(examples))
    if count < len(examples) and rows is None:
        observer.note(f"A random {count:,} of the {len(examples):,} rows are used. --rows takes more.")
    found = shuffler.measure(count, repeats, seed, lambda *done: observer.progress("shuffling", *done))
    explanation: Explanation = {"split": split, "available_rows": len(examples), "seed": seed, **found}
    if output:
        _write(explanation, output)
    return explanation


def _check_options(split: str | None, rows: int | None, repeats: int, seed: int, output: Path | None) -> None:
    if split not in (None, *SPLITS, "all"):
        raise InputError(f"--split is test, validation or all, not {split!r}.")
    if rows is not None and rows < 2:
        raise InputError("--rows must be at least 2, for there to be something to shuffle.")
    if not 2 <= repeats <= _MOST_REPEATS:
        raise InputError(f"--repeats must be from 2, which gives a spread, to {_MOST_REPEATS:,}.")
    if seed < 0:
        raise InputError("--seed must be at least 0.")
    if output and output.suffix and output.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{output}: importances are written as {', '.join(_SUFFIXES)}, not {output.suffix}.")


def _choose_rows(
    model: Model, data: Any, examples: Examples, asked: Split | None, observer: Observer
) -> tuple[Split, Examples]:
    run = _run_of(model)
    if run and asked != "all":
        for split in run.unseen_splits[::-1] if asked is None else [asked]:
            if (held_out := _held_out(model, examples, run, split)) is not None:
                observer.note(
                    f"The model trained on part of this data, so only its {len(held_out):,} {split} rows are "
                    f"used, as {run.folder.held_out} lists them. `--split all` uses every row."
                )
                return split, held_out
    if asked not in (None, "all"):
        raise InputError(
            f"--split {asked} needs the model in its run folder, the data as it was trained on, and {asked} "
            "rows in that folder's held_out.csv. With folds, only test rows are held out. "
            "Leave the option out to use the rows that there are."
        )
    options = run.config.data.options if run else None
    if _is_file(data, getattr(options, "path", None)):
        reason = "" if asked else " None of its rows can be shown to be held out, so all are used."
        observer.warn(
            f"The model trained on {data}.{reason} {_TRAINED_ON} Give it rows that it has not seen."
        )
    elif not any(_is_file(data, getattr(options, f"{each}_path", None)) for each in SPLITS):
        where = f"{run.folder.held_out}" if run and run.held_out else "held_out.csv in its run folder"
        observer.note(
            f"All rows are used, so they should be new to the model. {_TRAINED_ON} Those that it held out "
            f"are listed in {where}."
        )
    return "all", examples


def _run_of(model: Model) -> StoredRun | None:
    if model.path is None or not RunFolder(model.path.parent).holds_run():
        return None
    try:
        return read_run(model.path.parent)
    except InputError:
        return None


def _held_out(model: Model, examples: Examples, run: StoredRun, split: str) -> Examples | None:
    """The rows that the run lists for a split, if the model scores on them what it scored then.

    So a copy or a data frame of the training file is recognized, and a file that was since sorted is not.
    """
    scores, listed = (run.metrics or {}).get(split), (run.held_out or {}).get(split)
    if split not in run.unseen_splits or not listed or not scores or scores["loss"] is None:
        return None
    origins = origins_of(examples)
    # A data frame counts its rows from 1, and a file its lines, of which the first is the header.
    is_table = examples.preprocessing.kind == "table"
    for shift in (0, 1, -1) if is_table else (0,):
        lines = csv_lines({name: each + shift if shift else each for name, each in origins.items()})
        is_listed = np.array([line in listed for line in lines], bool)
        if np.count_nonzero(is_listed) == scores["rows"]:
            found = dataclasses.replace(examples, rows=examples.rows[is_listed], passthrough={})
            loss = model.score(found, lambda done: None)["loss"]
            if loss is not None and math.isclose(loss, scores["loss"], rel_tol=_SAME_LOSS, abs_tol=1e-7):
                return found
    return None


def _is_file(data: Any, path: str | None) -> bool:
    is_path = isinstance(data, str | os.PathLike)
    return bool(is_path and path and os.path.exists(path) and os.path.samefile(data, path))


def _write(explanation: Explanation, path: Path) -> None:
    if path.suffix.lower() == ".json":
        write_whole(path, json.dumps(explanation, indent=2) + "\n")
        return
    columns = explanation["columns"]
    numbers = {key: [each[key] for each in columns] for key in ("importance", "std")}
    for name in columns[0]["metrics"]:
        numbers[f"{name}_change"] = [each["metrics"][name]["change"] for each in columns]
        numbers[f"{name}_std"] = [each["metrics"][name]["std"] for each in columns]
    table = Predictions(column=np.array([each["column"] for each in columns], object))
    table.update({name: np.array(values, np.float64) for name, values in numbers.items()})
    write_predictions([table], path)
