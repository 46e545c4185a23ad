"""Whether a run fits in memory, worked out before any of it is allocated."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainer import graph
from trainer.backends import open_backend
from trainer.cores import allowed_cores
from trainer.data.readers.array_files import IN_MEMORY_BYTES
from trainer.datasets import Dataset
from trainer.graph import Computation, Tensor
from trainer.graph.dtypes import FLOAT32
from trainer.layers import Network
from trainer.model.definition import Definition
from trainer.model.inference import Inference
from trainer.parallel import Ranks
from trainer.system import cgroups, resources
from trainer.training.caching import cache_bytes
from trainer.training.step import Step

_MIB = 2**20
# What a run adds besides its tensors: LLVM at work, the machine code, and the report.
_OVERHEAD, _MPI_OVERHEAD = 160 * _MIB, 64 * _MIB
# These allowances are generous, so a network that is small beside them is never refused.
_LEAST_ROOM = 64 * _MIB
# Address space that is reserved and hardly used: LLVM's library, and each thread's stack and malloc arena.
_LIBRARY_ADDRESSES, _THREAD_ADDRESSES = 192 * _MIB, 72 * _MIB
# The rows, and the working memory of the programs that score them.
_VALIDATION_BYTES = 256 * _MIB


class Limit(NamedTuple):
    """A cap on this process's bytes, and how many of them go to other things than the run's tensors."""

    name: str
    size: int
    taken: int


class Footprint(NamedTuple):
    """The bytes of one recipe's variables, and the programs that each of `lanes` holds for it."""

    variables: int
    programs: Sequence[tuple[Computation, int]]
    lanes: int


def shortage(
    backend: str,
    threads: int | None,
    ranks: Ranks,
    dataset: Dataset,
    definition: Definition,
    network: Network,
    step: Step,
    cached: Mapping[str, Tensor],
    members: int,
    footprints: list[Footprint],
) -> str | None:
    """What to tell the user if the run would not fit. An ensemble has `members` networks of this recipe.

    A run keeps all its recipes until it ends. `footprints` has the earlier ones, and gains one that fits.
    """
    threads = threads or max(allowed_cores() // ranks.count_on_host, 1)
    limit = min(_limits(threads, ranks), key=lambda limit: limit.size - limit.taken)
    room = max(limit.size - limit.taken, _LEAST_ROOM)
    needed = _variable_bytes(backend, network, step, validates=len(dataset.validation) > 0)
    # The host keeps each member's variables, and each thread of the native backend trains one.
    lanes = min(threads, members) if members and backend == "native" and ranks.count == 1 else 1
    needed *= members + lanes
    # A larger array of the cache is a mapped file.
    needed += sum(size for size in cache_bytes(dataset, cached.values()) if size <= IN_MEMORY_BYTES)
    own, amount = needed, "over"
    needed += sum(each.variables for each in footprints)
    if needed <= room:
        inference = Inference(definition, network, open_backend("reference"))
        programs = [(step.computation, step.batch_size), (step.shuffle, 1)]
        programs.append((inference.scoring, inference.capacity))
        footprints.append(Footprint(own, programs, lanes))
        held = [(each.lanes, program) for each in footprints for program in each.programs]
        # A plan fuses and reuses, so it stays far under twice what every tensor would take on its own.
        if needed + 2 * sum(count * _unshared_bytes(*program) for count, program in held) <= room:
            return None
        needed += sum(
            count * _workspace(backend, threads // count, *ranks.share(*program)) for count, program in held
        )
        if needed <= room:
            return None
        footprints.pop()
        amount = "about"
    rest = f", of which the data, the program and its threads take {_gib(limit.taken)}" * (
        needed <= limit.size
    )
    return (
        f"Training needs {amount} {_gib(needed)} of memory, and {limit.name} {_gib(limit.size)}{rest}. "
        f"Use {'fewer folds, members or --threads, ' * bool(members)}smaller layers or a smaller batch_size."
    )


def most_bytes(step: Step) -> int:
    """A generous bound on what a device holds for a step: its data, variables, work and validation."""
    variables = _bytes(each for each in step.computation.tensors() if each.op == "variable")
    return variables + 2 * _unshared_bytes(step.computation, step.batch_size) + _VALIDATION_BYTES


def _gib(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB"


def _variable_bytes(backend: str, network: Network, step: Step, validates: bool) -> int:
    weights = [weight.variable for weight in network.weights.values()]
    largest = max(_bytes([weight]) for weight in weights)
    needed = _bytes({*weights, *step.state.values(), *step.shuffle.updates, *step.average.derived.updates})
    if validates:
        # The best weights so far.
        needed += _bytes(weight for weight in weights if weight in step.computation.updates)
    if backend != "native" or (validates and step.average.state):
        # A tensor on its way to or from a device, or changing places with its mean.
        needed += largest
    # A weight's first values are drawn and then scaled beside it, before there is any other state.
    return max(needed, _bytes(weights) + 2 * largest)


def _bytes(tensors: Iterable[Tensor], rows: int = 1) -> int:
    # No storage type is wider, and bytes that a kernel gathers are stored as ints.
    return FLOAT32.itemsize * sum(math.prod(graph.concrete(tensor.shape, rows)) for tensor in tensors)


def _unshared_bytes(computation: Computation, rows: int) -> int:
    return _bytes((tensor for tensor in computation.tensors() if tensor.op != "variable"), rows)


def _workspace(backend: str, threads: int, computation: Computation, capacity: int) -> int:
    """The bytes of a program besides its variables."""
    if backend == "native":
        from trainer.backends.native import NativeBackend

        return NativeBackend(threads).workspace_bytes(computation, capacity)
    if backend == "reference":
        return _unshared_bytes(computation, capacity)
    from trainer.compiler import memory_needed

    return memory_needed(computation, capacity) - _bytes(computation.updates)


def _limits(threads: int, ranks: Ranks) -> Iterator[Limit]:
    overhead, ranks_on_host = _OVERHEAD + _MPI_OVERHEAD * (ranks.count > 1), ranks.count_on_host
    machine, resident = resources.memory()
    resident += overhead
    each = f", for each of {ranks_on_host} ranks," * (ranks_on_host > 1)
    yield Limit(f"this machine has{each}", machine // ranks_on_host, resident)
    for size in cgroups.memory_limits():
        yield Limit(f"its container or job allows{each}", size // ranks_on_host, resident)
    # The compiler has a thread of its own.
    reserved = overhead + (threads + 1) * _THREAD_ADDRESSES
    for option, size, used in resources.ulimits():
        yield Limit(f"ulimit {option} allows", size, used + reserved + _LIBRARY_ADDRESSES * (option == "-v"))
