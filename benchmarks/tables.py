"""Test error of drafted configs beside that of scikit-learn's default HistGradientBoosting.

    python -m benchmarks.tables [--seeds 3] [--threads N] [--no-bundled] [FILE.csv:TARGET]...

Both get the same training and test rows, the same columns and the same task. The error is the share of wrong
classes, or the RMSE. Any files need a header row.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from sklearn import datasets
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split
from statsmodels import datasets as statsmodels_datasets

import trainer

PENGUINS = Path(__file__).parent.parent / "data" / "penguins.csv"


def bundled_tables():
    """Name, rows and target of the tables of 300 rows or more that come with the packages."""
    yield "star98", _star98(), "above_median"
    yield "penguins", pd.read_csv(PENGUINS).dropna(subset="body_mass_g"), "body_mass_g"
    yield "diabetes", datasets.load_diabetes(as_frame=True, scaled=False).frame, "target"
    yield "breast_cancer", datasets.load_breast_cancer(as_frame=True).frame, "target"
    yield "anes96", statsmodels_datasets.anes96.load_pandas().data, "vote"
    yield "digits", datasets.load_digits(as_frame=True).frame, "target"
    fair = statsmodels_datasets.fair.load_pandas().data
    yield "fair", fair.assign(affairs=fair.affairs > 0), "affairs"
    yield "randhie", statsmodels_datasets.randhie.load_pandas().data, "mdvis"


def _star98():
    districts = statsmodels_datasets.star98.load_pandas().data
    above, below = districts.pop("NABOVE"), districts.pop("NBELOW")
    return districts.assign(above_median=above / (above + below))


def named_table(argument):
    path, _, target = argument.rpartition(":")
    return Path(path).stem, pd.read_csv(path, skipinitialspace=True).dropna(subset=target), target


def errors(frame, target, seed, threads, folder):
    """Our error and the trees' on one 80/20 split. Our validation rows come out of the 80."""
    texts = [name for name in frame if name != target and not pd.api.types.is_numeric_dtype(frame[name])]
    train, test = train_test_split(
        frame.astype(dict.fromkeys(texts, "category")), test_size=0.2, random_state=seed
    )
    train.to_csv(folder / "train.csv", index=False)
    test.to_csv(folder / "test.csv", index=False)
    settings = {"seed": seed, "data.test_path": folder / "test.csv"}
    draft = trainer.init(folder / "train.csv", target=target, overrides=settings, output=folder / "c.yaml")
    run = trainer.train(folder / "c.yaml", out=folder / "run", threads=threads)

    left_out = [target, *yaml.safe_load(draft)["data"]["table"].get("ignore", [])]
    kind = HistGradientBoostingClassifier if run.classes else HistGradientBoostingRegressor
    trees = kind(random_state=seed).fit(train.drop(columns=left_out), train[target])
    predicted, truth = trees.predict(test.drop(columns=left_out)), test[target].to_numpy()
    if run.classes:
        return 1 - run.metrics["test"]["accuracy"], np.mean(predicted != truth)
    return run.metrics["test"]["rmse"], np.sqrt(np.mean((predicted - truth) ** 2))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", metavar="FILE.csv:TARGET")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--no-bundled", action="store_true")
    arguments = parser.parse_args()
    tables = [*(() if arguments.no_bundled else bundled_tables()), *map(named_table, arguments.files)]

    print("| Table | Rows | Drafted | Trees | Ratio |\n|---|--:|--:|--:|--:|")
    ratios = []
    for name, frame, target in tables:
        pairs = []
        for seed in range(arguments.seeds):
            with tempfile.TemporaryDirectory() as folder:
                pairs.append(errors(frame, target, seed, arguments.threads, Path(folder)))
        ours, trees = np.mean(pairs, axis=0)
        ratios.append(ours / trees)
        print(f"| {name} | {len(frame):,} | {ours:.5g} | {trees:.5g} | {ratios[-1]:.3f} |", flush=True)
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.3f}")


if __name__ == "__main__":
    main()
