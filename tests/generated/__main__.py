"""Holds generated configs against the reference, all in one process: python -m tests.generated 0 5000"""

import argparse
import sys
import tempfile
import traceback
from pathlib import Path

import yaml

from tests.backends_under_test import COMPILED_BACKENDS
from tests.generated.comparison import check
from tests.generated.configs import generate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("end", type=int, help="the seed after the last")
    parser.add_argument("--backend", default="native", choices=COMPILED_BACKENDS)
    arguments = parser.parse_args()
    seeds, failed, explained = range(arguments.first, arguments.end), [], 0
    for done, seed in enumerate(seeds, 1):
        with tempfile.TemporaryDirectory() as folder:
            try:
                explained += bool(check(seed, arguments.backend, Path(folder)))
            except Exception:
                failed.append(seed)
                config = yaml.safe_dump(generate(seed, Path(folder)).config, default_flow_style=True)
                print(f"Seed {seed} fails: {config}{traceback.format_exc(-2)}", flush=True)
        if done % 100 == 0 or done == len(seeds):
            agreed = f"{done - len(failed)} of {done} agree"
            print(f"{agreed}; {explained} of them have a value that magnifies rounding.", flush=True)
    sys.exit(f"Failed seeds: {failed}" if failed else 0)


if __name__ == "__main__":
    main()
