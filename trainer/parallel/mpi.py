"""Ranks that are joined by MPI. Importing this module starts MPI."""

import os
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn, cast

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

import trainer
from trainer import graph
from trainer.backends import GPU_BACKENDS, Backend, open_backend
from trainer.backends.interface import Array
from trainer.config import specs
from trainer.config.loader import differences, is_path
from trainer.cores import allowed_cores
from trainer.errors import InputError, TrainerError
from trainer.graph import Computation
from trainer.parallel.backend import SharedBackend
from trainer.parallel.ranks import Ranks, Result
from trainer.parallel.rewriting import shared_computation
from trainer.system.resources import affinity

# How long a rank that has failed waits to hear that the others have failed too.
_GRACE_SECONDS = 2.0
_POLL_SECONDS = 0.005
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# MPI takes scratch memory of a message's size, and counts its values in 32 bits.
_PIECE_VALUES = 2**23


def _pieces(values: Array) -> Sequence[Array]:
    if values.size <= _PIECE_VALUES:
        return (values,)
    return np.split(values.reshape(-1), range(_PIECE_VALUES, values.size, _PIECE_VALUES))


class MpiRanks(Ranks):
    def __init__(self) -> None:
        # A duplicate keeps our messages apart from a calling script's, and pkl5 lifts the limit of 2 GB.
        self._world = pkl5.Intracomm(MPI.COMM_WORLD.Dup())
        self.rank, self.count = self._world.rank, self._world.size
        self._host = self._world.Split_type(MPI.COMM_TYPE_SHARED)
        self.count_on_host = self._host.size

    def all_reduce(self, values: Array) -> None:
        """Replace the values by their sums over all ranks."""
        try:
            for piece in _pieces(values):
                self._world.Allreduce(MPI.IN_PLACE, piece)
        except BaseException as error:
            # Compiled code calls this, and would go on with a partial sum.
            self._abort(error)

    def share(self, computation: Computation, capacity: int) -> tuple[Computation, int]:
        all_rows = graph.variable("all_rows", (), "int")
        shared = shared_computation(computation, self.rank, self.count, all_rows, self.all_reduce)
        return shared, -(-capacity // self.count)

    def highest(self, value: int) -> int:
        values = np.array([value], np.int64)
        self._world.Allreduce(MPI.IN_PLACE, values, MPI.MAX)
        return int(values[0])

    def broadcast_result(self, work: Callable[[], Result]) -> Result:
        outcome: Result | TrainerError | None = None
        if self.leads:
            try:
                outcome = work()
            except TrainerError as error:
                outcome = error
        received: Result | TrainerError = self._world.bcast(outcome)
        if isinstance(received, TrainerError):
            raise received
        # The leader keeps the original, which may hold what a pickle leaves out.
        return cast(Result, outcome) if self.leads else received

    def broadcast(self, values: Array) -> None:
        for piece in _pieces(values):
            self._world.Bcast(piece)

    def check_same(self, config: specs.Config, data_fingerprint: str) -> None:
        held = self._world.allgather((trainer.__version__, config.plain(), data_fingerprint))
        first_version, first_config, first_data = held[0]
        for rank, (version, plain, data) in enumerate(held):
            reasons = ["the version of trainer"] if version != first_version else []
            # Hosts may keep the same files in different places.
            reasons += [
                key
                for key, ours, theirs in differences(first_config, plain)
                if not (is_path(ours) and is_path(theirs))
            ]
            reasons += ["the data"] if data != first_data else []
            if reasons:
                raise InputError(
                    f"Rank {rank} differs from rank 0 in: {', '.join(reasons)}. "
                    "Every rank needs the same config and data."
                )

    def open_backend(self, name: str, threads: int | None, device: int | None) -> Backend:
        # A launcher may already have given each rank cores or a GPU of its own.
        cores = affinity()
        gpus = [os.environ.get(variable) for variable in _GPU_VARIABLES]
        neighbours = self._host.allgather((cores, gpus))
        if threads is None:
            threads = max(allowed_cores() // sum(bool(cores & theirs) for theirs, _ in neighbours), 1)
        if device is None and name in GPU_BACKENDS:
            from trainer.backends.gpu import find_devices

            # Equal variables do not prove equal GPUs: in the cgroups of Slurm's --gpus-per-task=1, each
            # task's only card is its device 0.
            turn = sum(gpus == theirs for _, theirs in neighbours[: self._host.rank])
            device = turn % len(find_devices(name))
        return SharedBackend(open_backend(name, threads, device), self.rank, self.count, self.all_reduce)

    @contextmanager
    def together(self) -> Iterator[None]:
        """A fault of all ranks is raised on each. After any other, the lowest that failed ends the job."""
        try:
            yield
        except BaseException as error:
            failed = self._failed_ranks()
            if len(failed) == self.count:
                raise
            if self.rank > min(failed):
                # The lower rank speaks. This one does so only if the job is still there afterwards.
                time.sleep(3 * _GRACE_SECONDS)
            self._abort(error)

    def _failed_ranks(self) -> set[int]:
        """Tell the others of a fault, and hear which have one too. No collective could: some may be stuck."""
        nothing = np.empty(0, np.uint8)
        others = [rank for rank in range(self.count) if rank != self.rank]
        heard = {rank: self._world.Irecv(nothing, rank) for rank in others}
        requests = [*heard.values(), *(self._world.Isend(nothing, rank) for rank in others)]
        deadline = time.monotonic() + _GRACE_SECONDS
        while not MPI.Request.Testall(requests) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return {self.rank, *(rank for rank, request in heard.items() if request.Test())}

    def _abort(self, error: BaseException) -> NoReturn:
        status = getattr(error, "exit_status", 1)
        if isinstance(error, TrainerError | OSError):
            message = str(error)
        elif isinstance(error, KeyboardInterrupt):
            message, status = "Stopped.", 130
        elif isinstance(error, MemoryError):
            message = "Ran out of memory."
        else:
            message = "".join(traceback.format_exception(error))
        # Past the redirection that keeps all but the leader quiet.
        print(f"Rank {self.rank} on {MPI.Get_processor_name()}: {message}", file=sys.__stderr__, flush=True)
        # A launcher drops the output that it has not yet passed on.
        time.sleep(0.1)
        self._world.Abort(status)
