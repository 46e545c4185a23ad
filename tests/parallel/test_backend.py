"""Threads stand in for ranks here, so that float64 can show that sharing changes nothing but rounding."""

import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.parallel.networks import NETWORKS, convolutional
from trainer import Observer, graph
from trainer.backends.reference import ReferenceBackend
from trainer.config.loader import read_config
from trainer.graph import BATCH, Computation
from trainer.parallel.backend import SharedBackend
from trainer.training.plan import make_plan


def on_ranks(count, work, open_local=lambda: ReferenceBackend(np.float64)):
    """What `work(backend)` returns on each rank."""
    barrier, parts = threading.Barrier(count, timeout=60), [None] * count

    def all_reduce(rank, values):
        parts[rank] = values.copy()
        barrier.wait()
        values[...] = sum(parts)
        barrier.wait()

    backends = [
        SharedBackend(open_local(), rank, count, functools.partial(all_reduce, rank)) for rank in range(count)
    ]
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, backends))


def one_epoch(plan, backend):
    step = plan.step
    for weight in plan.network.weights.values():
        backend.write(weight.variable, weight.initial_values())
    shuffle, program = step.compile(backend)
    shuffle.run()
    program.run(rows=step.batch_size, steps=step.steps_per_epoch - 1)
    program.run(rows=step.last_batch_size)
    return {variable.name: backend.read(variable) for variable in step.computation.updates}


@pytest.mark.parametrize("count", [3, 9])
@pytest.mark.parametrize("network", NETWORKS)
def test_every_rank_ends_an_epoch_as_one_process_does(tmp_path, network, count):
    plan = make_plan(read_config(network(tmp_path)), Observer())
    assert (plan.step.batch_size, plan.step.last_batch_size) == (8, 1)
    expected = one_epoch(plan, ReferenceBackend(np.float64))
    for state in on_ranks(count, lambda backend: one_epoch(plan, backend)):
        for name, values in expected.items():
            np.testing.assert_allclose(state[name], values, rtol=1e-9, atol=1e-10, err_msg=name)


def test_a_step_makes_three_sums_for_each_batch_norm_and_one_for_all_gradients(tmp_path):
    plan, sizes = make_plan(read_config(convolutional(tmp_path)), Observer()), []
    one_epoch(plan, SharedBackend(ReferenceBackend(), 0, 1, lambda values: sizes.append(values.size)))
    first_step = sizes[: len(sizes) // plan.step.steps_per_epoch]
    trainable = sum(graph.fixed_size(variable.shape) for variable in plan.network.trainable)
    # The gradients of the norms' 16 parameters travel earlier, and the loss travels with the rest.
    assert first_step == [4, 8, 4, 8, 8, 8, trainable - 16 + 1]


@pytest.mark.parametrize("rows", [1, 2, 7])
def test_inputs_are_shared_and_outputs_come_back_whole(rows):
    x = graph.placeholder("x", (2, BATCH))
    computation = Computation([x], [x - x.mean(1, keepdims=True), graph.arange(BATCH), graph.log(x).sum()])
    values = np.arange(1.0, 2 * rows + 1).reshape(2, rows)
    for centred, positions, total in on_ranks(
        3, lambda backend: backend.compile(computation, 8).run(values, rows=rows)
    ):
        np.testing.assert_allclose(centred, values - values.mean(1, keepdims=True), atol=1e-12)
        assert positions.tolist() == list(range(rows))
        assert total == pytest.approx(np.log(values).sum())


def test_a_maximum_over_the_batch_is_refused():
    x = graph.placeholder("x", (BATCH,))
    with pytest.raises(ValueError, match="only sums"):
        on_ranks(1, lambda backend: backend.compile(Computation([x], [x.max()])))
