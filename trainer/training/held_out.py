"""held_out.csv: the examples that a run did not train on, named so that they can be found in the data."""

import dataclasses
from pathlib import Path

from trainer.data.preprocessing import Array
from trainer.data.series.frequency import time_labels
from trainer.datasets import Dataset, Examples
from trainer.files import replacing
from trainer.model.writers import csv_lines


def write_held_out(dataset: Dataset, path: Path) -> None:
    """The rows of a separate file or folder are not listed, since all of them are held out."""
    no_rows = dataclasses.replace(dataset.train, rows=dataset.train.rows[:0])
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as stream:
        stream.write(",".join(["split", *origins_of(no_rows)]) + "\n")
        folds = [
            (f"fold {number}" if dataset.folds else "validation", validation)
            for number, (_, validation) in enumerate(dataset.by_fold, start=1)
        ]
        for name, examples in (*folds, ("test", dataset.test)):
            if examples.arrays is dataset.train.arrays and len(examples):
                # A name that leads every line is joined in, which takes a fraction of a column's time.
                stream.write(f"{name}," + f"\n{name},".join(csv_lines(origins_of(examples))) + "\n")


def origins_of(examples: Examples) -> dict[str, Array]:
    rows, origins, series = examples.rows, examples.origins, examples.preprocessing.series
    if examples.preprocessing.kind != "series":
        return {name: places[rows] for name, places in origins.items()} or {"index": rows}
    # A window goes by the first time that it forecasts.
    times = origins["time"][rows + 1]
    group = {"series": origins["series"][rows]} if series.group else {}
    return group | {"time": time_labels(times, series) if len(rows) else times}
