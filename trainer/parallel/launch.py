"""Finding out whether a launcher started this process as one of several."""

import functools
import os

from trainer.errors import InputError
from trainer.parallel.ranks import Ranks
from trainer.system.processes import shares_process_group

# Slurm's comes last, because mpiexec may use srun to start one helper on each host. SLURM_NTASKS would
# not do: a batch script has it too, though it is one process.
_COUNT_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")


@functools.cache
def join() -> Ranks:
    """The processes that train together, which with no launcher is this one alone."""
    variables = _launcher_variables()
    variable = next((name for name in _COUNT_VARIABLES if variables.get(name, "").isdecimal()), None)
    count = int(variables[variable]) if variable else None
    # A PMIx launcher may name a process's rank, and leave the count for MPI to tell.
    if count == 1 or (count is None and "PMIX_RANK" not in variables):
        return Ranks()
    evidence = f"{variable} is {count}" if variable else "PMIX_RANK is set"
    try:
        from trainer.parallel.mpi import MpiRanks
    except (ImportError, RuntimeError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"A launcher started this process ({evidence}), but MPI cannot be loaded: {reason}. "
            "In a clone, run: pip install '.[mpi]'"
        ) from None
    ranks = MpiRanks()
    if count and ranks.count != count:
        raise InputError(
            f"A launcher started {count} processes ({evidence}), but MPI joins only {ranks.count}. Use the "
            "mpiexec of the MPI that mpi4py loads or, with Slurm, srun --mpi=pmi2 or --mpi=pmix. "
            f"To train each process on its own, unset {variable}."
        )
    return ranks


def _launcher_variables() -> dict[str, str]:
    """The environment, less what Slurm set for an interactive shell rather than for this process."""
    variables = dict(os.environ)
    if _typed_in_slurm_shell():
        tasks = variables.pop("SLURM_STEP_NUM_TASKS", None)
        variables.pop("PMIX_RANK", None)
        # Slurm's pmi2 plugin sets PMI_SIZE too. MPICH's mpiexec, run from the shell, adds MPI_LOCALNRANKS.
        if variables.get("PMI_SIZE") == tasks and "MPI_LOCALNRANKS" not in variables:
            variables.pop("PMI_SIZE", None)
    return variables


def _typed_in_slurm_shell() -> bool:
    """Whether the shell of `srun --pty bash` started this process, in which case no other task runs it.

    SLURM_PTY_PORT alone would not tell, since the tasks of an `srun` typed in that shell inherit it. But a
    task shares its process group with what its script runs, while a shell gives each command a new one.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    try:
        return not shares_process_group(int(os.environ["SLURM_TASK_PID"]))
    except (KeyError, ValueError, OSError):
        return True
