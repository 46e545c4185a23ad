import os
import subprocess
import sys

import pytest

from tests.samples import ROOT, table_config, write_config
from trainer import InputError
from trainer.parallel import join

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


SHELL = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "40405", "SLURM_PROCID": "0"}


@pytest.mark.parametrize(
    ("variables", "is_task", "is_launched"),
    [
        pytest.param({}, False, False, id="typed in the shell"),
        pytest.param({"PMI_SIZE": "4"}, False, False, id="at a site with pmi2"),
        pytest.param({"PMIX_RANK": "0"}, False, False, id="at a site with pmix"),
        pytest.param({"PMI_SIZE": "4", "MPI_LOCALNRANKS": "4"}, False, True, id="MPICH's mpiexec"),
        pytest.param({"OMPI_COMM_WORLD_SIZE": "4"}, False, True, id="Open MPI's mpiexec"),
        pytest.param({}, True, True, id="task 0 of another srun"),
        pytest.param({"SLURM_PROCID": "1"}, False, True, id="task 1 of another srun"),
    ],
)
def test_a_command_in_an_interactive_slurm_shell_is_alone(monkeypatch, variables, is_task, is_launched):
    monkeypatch.setitem(sys.modules, "trainer.parallel.mpi", None)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as shell:
        task = {"SLURM_TASK_PID": str(os.getpid() if is_task else shell.pid)}
        for name, value in (SHELL | task | variables).items():
            monkeypatch.setenv(name, value)
        if is_launched:
            with pytest.raises(InputError, match="A launcher started this process"):
                join.__wrapped__()
        else:
            assert join.__wrapped__().count == 1


@pytest.mark.parametrize("name", ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "PMIX_RANK"])
def test_under_a_launcher_without_the_extra_it_says_what_to_install(workspace, name):
    result = train_without_mpi(workspace, {name: "2"})
    assert result.returncode == 2
    assert result.stderr.endswith("pip install '.[mpi]'\n")
    assert not (workspace / "runs").exists()
