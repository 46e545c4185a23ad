"""Unedited drafts beside seasonal naive, and statsforecast's AutoETS and AutoTheta, on real series.

    python -m benchmarks.forecasts [--cache DIR] [--threads N] [--seed N] [SET]...

A SET is `tuning`, `held-out`, a name from forecast_sets.py, or FILE:TIME:TARGET:HORIZON:SEASON[:GROUP].
The last HORIZON rows of each series are cut off, and `init`, `train` and `forecast` get the rest. Under 100
series that is done at three origins, a horizon apart, and under 10 at six; every method starts anew at each,
and the scores are their means. MASE divides a series' mean absolute error by that of seasonal naive on its
history. The peers' forecasts are kept in the cache, which benchmarks.forecast_peers can fill from another
environment.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.forecast_peers import PEERS, chosen_sets, peer_forecasts


def _children_seconds():
    times = os.times()
    return times.children_user + times.children_system


def drafted_forecasts(history, horizon, seed, threads):
    """The median, 10% and 90% as (series, horizon, 3), and the CPU seconds from the file to them."""
    with tempfile.TemporaryDirectory() as folder:
        history.to_csv(Path(folder) / "history.csv", index=False)
        draft = f"--time time --target y --group id --horizon {horizon} --set seed={seed}"
        start = _children_seconds()
        for command in (
            f"init history.csv {draft} -o draft.yaml",
            "train draft.yaml --out run" + (f" --threads {threads}" if threads else ""),
            "forecast run/best.model history.csv -o forecasts.csv",
        ):
            arguments = [sys.executable, "-m", "trainer", *command.split()]
            if (done := subprocess.run(arguments, cwd=folder, capture_output=True, text=True)).returncode:
                sys.exit(done.stderr)
        seconds = _children_seconds() - start
        rows = pd.read_csv(Path(folder) / "forecasts.csv", dtype={"id": str})
    values = rows.sort_values("id", kind="stable")[["predicted_y", "predicted_y_q10", "predicted_y_q90"]]
    return values.to_numpy().reshape(-1, horizon, 3), seconds


def compare(name, series_set, arguments):
    """Each method's MASE and, if it has them, its coverage and CPU seconds."""
    origins = [
        _scores(name, origin, *split, series_set, arguments)
        for origin, split in enumerate(series_set.splits())
    ]
    return {method: np.mean([each[method] for each in origins], axis=0) for method in origins[0]}


def _scores(name, origin, history, future, series_set, arguments):
    season, horizon = series_set.season, series_set.horizon
    histories = [rows.to_numpy(float) for _, rows in history.groupby("id").y]
    truth = np.array([rows.to_numpy(float) for _, rows in future.groupby("id").y])
    scales = np.array([np.abs(each[season:] - each[:-season]).mean() for each in histories])

    def mase(points):
        return np.mean(np.abs(points - truth).mean(axis=1)[scales > 0] / scales[scales > 0])

    results = {
        peer: peer_forecasts(arguments.cache, name, origin, peer, history, series_set) for peer in PEERS
    }
    results["ours"] = drafted_forecasts(history, horizon, arguments.seed, arguments.threads)
    scores = {"naive": (mase(np.array([np.resize(each[-season:], horizon) for each in histories])),)}
    for method, (forecasts, seconds) in results.items():
        point, low, high = np.moveaxis(forecasts, -1, 0)
        scores[method] = mase(point), np.mean((low <= truth) & (truth <= high)), seconds
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", metavar="SET")
    parser.add_argument("--cache", default="runs/forecast-peers", metavar="DIR")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    methods, ratios = ("ours", *PEERS), defaultdict(list)
    print("A method's cells hold its MASE, the coverage of its 80% band, and its CPU seconds an origin.\n")
    print("| Half | Set | Series | Seasonal naive |", " | ".join(methods), "| Ours over the better peer |")
    print("|---|---|" + "--:|" * 6)
    for half, name, series_set in chosen_sets(arguments.sets):
        scores = compare(name, series_set, arguments)
        ratios[half].append(scores["ours"][0] / min(scores[peer][0] for peer in PEERS))
        cells = [half, name, f"{series_set.rows.id.nunique():,}", f"{scores['naive'][0]:.3f}"]
        cells += ["{:.3f}, {:.0%}, {:.1f}".format(*scores[method]) for method in methods]
        print("|", " | ".join([*cells, f"{ratios[half][-1]:.3f}"]), "|", flush=True)
    for half, own in ratios.items():
        print(f"\n{half}: the geometric mean is {statistics.geometric_mean(own):.3f} over {len(own)} sets.")


if __name__ == "__main__":
    main()
