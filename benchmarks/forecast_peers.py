"""The forecasts of statsforecast's AutoETS and AutoTheta, on one core, saved for benchmarks.forecasts.

    python -m benchmarks.forecast_peers CACHE [NAME | FILE:TIME:TARGET:HORIZON:SEASON[:GROUP]]...

It does not import trainer, so it can run in an environment of its own: statsforecast limits pandas' version.
"""

import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.forecast_sets import HALVES, from_file

PEERS = ("AutoETS", "AutoTheta")


def peer_forecasts(cache, name, origin, peer, history, series_set):
    """The point forecast and the ends of its 80% band as (series, horizon, 3), and the CPU seconds."""
    if not (path := Path(cache) / f"{name}.{origin}.{peer}.npz").exists():
        from statsforecast import models

        histories = [rows.to_numpy(float) for _, rows in history.groupby("id").y]
        model, start = getattr(models, peer)(season_length=series_set.season), time.process_time()
        results = [model.forecast(each, series_set.horizon, level=[80]) for each in histories]
        forecasts = [np.stack([each[key] for key in ("mean", "lo-80", "hi-80")], 1) for each in results]
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, forecasts=forecasts, seconds=time.process_time() - start)
    with np.load(path) as saved:
        return saved["forecasts"], float(saved["seconds"])


def chosen_sets(arguments):
    """The half, name and set of each argument, which may also name a half. With none, both halves."""
    for argument in arguments or HALVES:
        if ":" in argument:
            yield "files", *from_file(argument)
            continue
        found = [(half, name) for half in HALVES for name in HALVES[half] if argument in (half, name)]
        if not found:
            sys.exit(f"{argument} is no half, no set and no FILE:TIME:TARGET:HORIZON:SEASON[:GROUP].")
        for half, name in found:
            yield half, name, HALVES[half][name]()


if __name__ == "__main__":
    for _, name, series_set in chosen_sets(sys.argv[2:]):
        for origin, (history, _) in enumerate(series_set.splits()):
            for peer in PEERS:
                peer_forecasts(sys.argv[1], name, origin, peer, history, series_set)
