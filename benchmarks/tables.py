"""Test error and wall time of drafted configs beside those of default CatBoost.

    python -m benchmarks.tables [--half tuning|held-out|none] [--only NAME]... [FILE.csv:TARGET]...

Both get the same three quarters of a table to learn from, the same columns and the same task. The error is
the log loss or the RMSE on the last quarter. Our time is that of the commands `init` and `train`, from the
start of Python to the report. CatBoost's is that of reading the same files, fitting and predicting.
Each table starts with an empty cache of compiled code, so our time includes all the compiling.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import catboost
import pandas as pd
import yaml
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

import trainer
from benchmarks.table_sets import HALVES, from_file, packaged


class Result(NamedTuple):
    error: float
    seconds: float


def drafted(table, folder, threads):
    config, run = folder / "config.yaml", folder / "run"
    environment = os.environ | {"TRAINER_CACHE": str(folder / "cache")}

    def command(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", "trainer", *arguments], capture_output=True, text=True, env=environment
        )
        if done.returncode:
            sys.exit(f"{table.name}: {done.stderr}")

    def draft(*settings):
        options = [
            each
            for setting in (f"data.test_path={folder / 'test.csv'}", *settings)
            for each in ("--set", setting)
        ]
        started = time.perf_counter()
        command("init", folder / "train.csv", "--target", table.target, "-o", config, "--overwrite", *options)
        return yaml.safe_load(config.read_text()), time.perf_counter() - started

    written, seconds = draft()
    if not table.has_classes and written["loss"] == "cross_entropy":
        # A few whole numbers pass for classes, but CatBoost is given them as amounts.
        written, seconds = draft("loss=mean_squared_error")
    started = time.perf_counter()
    command("train", config, "--out", run, *(["--threads", str(threads)] if threads else []))
    seconds += time.perf_counter() - started

    model = trainer.load(run / "best.model")
    scores = model.evaluate(folder / "test.csv")
    error = scores["loss" if table.has_classes else "rmse"]
    return Result(error, seconds)


def boosted(table, folder, threads):
    started = time.perf_counter()
    categories = [
        name
        for name in table.frame.columns.drop(table.target)
        if not pd.api.types.is_numeric_dtype(table.frame[name])
    ]

    def read(name):
        frame = pd.read_csv(folder / name, dtype=dict.fromkeys(categories, str))
        return frame.drop(columns=table.target).fillna(dict.fromkeys(categories, "")), frame[table.target]

    kind = catboost.CatBoostClassifier if table.has_classes else catboost.CatBoostRegressor
    model = kind(cat_features=categories, verbose=0, thread_count=threads or -1, allow_writing_files=False)
    model.fit(*read("train.csv"))
    inputs, truth = read("test.csv")
    if table.has_classes:
        error = log_loss(truth, model.predict_proba(inputs), labels=model.classes_)
    else:
        error = root_mean_squared_error(truth, model.predict(inputs))
    return Result(error, time.perf_counter() - started)


def compare(table, threads):
    classes = table.frame[table.target] if table.has_classes else None
    train, test = train_test_split(table.frame, test_size=0.25, random_state=0, stratify=classes)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train.to_csv(folder / "train.csv", index=False)
        test.to_csv(folder / "test.csv", index=False)
        return drafted(table, folder, threads), boosted(table, folder, threads)


def report(title, tables, threads):
    print(f"\n{title}\n\n| Table | Rows | Error | Drafted | CatBoost | Ratio | Seconds | CatBoost's |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    pairs = []
    for table in tables:
        ours, theirs = compare(table, threads)
        pairs.append((ours, theirs))
        print(
            f"| {table.name} | {len(table.frame):,} | {'log loss' if table.has_classes else 'RMSE'} "
            f"| {ours.error:.5g} | {theirs.error:.5g} | {ours.error / theirs.error:.3f} "
            f"| {ours.seconds:.1f} | {theirs.seconds:.1f} |",
            flush=True,
        )
    ratios = [ours.error / theirs.error for ours, theirs in pairs]
    our_time, their_time = (sum(each.seconds for each in side) for side in zip(*pairs, strict=True))
    print(
        f"\nThe ratios' geometric mean is {statistics.geometric_mean(ratios):.3f}, and the worst "
        f"{max(ratios):.3f}. In all {our_time:.0f} s, and CatBoost {their_time:.0f} s.",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", metavar="FILE.csv:TARGET")
    parser.add_argument("--half", choices=[*HALVES, "none"], help="Left out, both.")
    parser.add_argument("--only", action="append", metavar="NAME", help="Just this table of the halves.")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", trainer.TrainerNote)
    for half, entries in HALVES.items():
        if arguments.only:
            entries = [each for each in entries if each.split()[0].split("/")[-1] in arguments.only]
        if entries and arguments.half in (None, half):
            report(f"The {half} half", map(packaged, entries), arguments.threads)
    if arguments.files:
        report("Your files", map(from_file, arguments.files), arguments.threads)


if __name__ == "__main__":
    main()
