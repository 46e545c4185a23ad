"""A forecaster's two parts of training, on real ranks."""

import json

import pytest

from tests.parallel.test_mpi import TRAIN, launch, script
from tests.samples import write_config
from tests.training.test_backtest import weekly, write
from tests.training.test_rule_blend import scaled

STOPS_IN_REFIT = f"""
from trainer.training.history import History
def add(history, record, original=History.add):
    if os.path.exists("run/.refit") and trainer.parallel.join().rank == 1 and record["epoch"] == 2:
        os.kill(os.getpid(), signal.SIGTERM)
    original(history, record)
History.add = add
trainer.cli.train({TRAIN[4:]})"""


@pytest.mark.thorough
def test_two_ranks_resume_a_refit_bit_for_bit(workspace):
    write({"a": weekly(150), "b": weekly(120, 3, seed=1)})
    write_config(workspace / "c.yaml", scaled(epochs=4))
    launch("-n", 2, *TRAIN[:-1], "whole")
    launch("-n", 2, *script(STOPS_IN_REFIT), status=143)
    assert (workspace / "run/.refit/last.checkpoint").exists()
    launch("-n", 2, *TRAIN, "--resume")
    for name in ("best.model", "metrics.json"):
        assert (workspace / "run" / name).read_bytes() == (workspace / "whole" / name).read_bytes()
    assert json.loads((workspace / "run/metrics.json").read_text())["test"]["backtest"] == 2
