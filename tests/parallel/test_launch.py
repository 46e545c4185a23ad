import os
import subprocess
import sys

import pytest

from tests.samples import ROOT, table_config, write_config

WITHOUT_MPI = "import sys; sys.modules['mpi4py'] = None; from trainer.cli import train; train(['c.yaml'])"


def train_without_mpi(workspace, variables):
    write_config("c.yaml", table_config(workspace, backend="reference"))
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    return subprocess.run(
        [sys.executable, "-c", WITHOUT_MPI], env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("variables", [{"SLURM_NTASKS": "4"}, {"PMI_SIZE": "1", "SLURM_STEP_NUM_TASKS": "4"}])
def test_a_single_process_never_imports_mpi(workspace, variables):
    assert train_without_mpi(workspace, variables).returncode == 0


@pytest.mark.parametrize("name", ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMIX_RANK"])
def test_under_a_launcher_without_the_extra_it_says_what_to_install(workspace, name):
    result = train_without_mpi(workspace, {name: "2"})
    assert result.returncode == 2
    assert result.stderr.endswith("pip install '.[mpi]'\n")
    assert not (workspace / "runs").exists()
