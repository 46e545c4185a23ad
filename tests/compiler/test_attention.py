import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.backends.test_native import GuardedBackend
from tests.layers.trials import assert_close, exact_backend, layer_specs
from trainer import graph
from trainer.backends.native import NativeBackend
from trainer.backends.native.program import schedule
from trainer.compiler import memory_needed
from trainer.compiler.attention import LONGEST_WHOLE, in_query_blocks
from trainer.graph import BATCH, Computation
from trainer.layers import Masked, Network
from trainer.parallel.rewriting import shared_computation

pytest_plugins = ["tests.backends_under_test"]

WIDTH = 8


class Attending:
    """Attention layers over padded rows: the output and, in training, every weight's gradient."""

    def __init__(self, steps, training=True, layers=1, masked=True, precision="float32", **options):
        self.steps = steps
        layer = {"attention": {"heads": 2, "causal": True, "dropout": 0.2, **options}}
        self.network = Network(layer_specs([layer] * layers))
        x, lengths = graph.placeholder("x", (BATCH, steps, WIDTH)), graph.placeholder("n", (BATCH,), "int")
        given = {"input": Masked(x, graph.arange(steps) < lengths[:, None]) if masked else x}
        y = self.network.build(given, graph.variable("step", (), "int") if training else None).output
        found = graph.gradients((y * y).sum(), self.network.trainable) if training else []
        self.computation = Computation([x, lengths], [y, *found], precision=precision)

    def run(self, backend, rows, capacity=None, computation=None):
        for weight in self.network.weights.values():
            backend.write(weight.variable, weight.initial_values() * 2)
        x = np.random.default_rng(0).standard_normal((rows, self.steps, WIDTH), np.float32)
        lengths = np.resize(np.int32([self.steps - 3, 0, self.steps, 70]), rows)
        program = backend.compile(computation or self.computation, capacity or rows)
        return dict(enumerate(program.run(x, lengths, rows=rows)))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"masked": False, "causal": False, "dropout": 0, "heads": 1}], ids=str
)
def test_memory_grows_with_the_length_and_not_its_square(training, options):
    short, long = (Attending(steps, training, **options).computation for steps in (1001, 4004))
    assert memory_needed(long, 4) < 4.5 * memory_needed(short, 4)
    backend = NativeBackend(2)
    assert backend.workspace_bytes(long, 8) < 4.5 * backend.workspace_bytes(short, 8)
    assert backend.workspace_bytes(long, 1) < 4004 * 4004 * 4


def test_a_short_sequence_is_left_as_it_is():
    computation = Attending(LONGEST_WHOLE).computation
    assert in_query_blocks(computation, 64) is computation


def test_blocks_give_the_same_outputs_and_gradients_with_the_same_dropout():
    model = Attending(530)
    blocked = in_query_blocks(model.computation, 256)
    assert sum(tensor.op == "scan" for tensor in blocked.tensors()) == 2
    assert_close(model.run(exact_backend(), 2, computation=blocked), model.run(exact_backend(), 2), 1e-12)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("steps", "rows", "capacity", "options"),
    [
        (515, 3, 9, {"layers": 2}),
        (640, 2, 2, {"heads": 1, "masked": False}),
        (1030, 1, 1, {"training": False}),
    ],
    ids=str,
)
def test_long_attention_matches_the_reference_on_any_number_of_threads(steps, rows, capacity, options):
    model = Attending(steps, **options)
    results = model.run(backend := GuardedBackend(3), rows, capacity)
    backend.assert_guards_intact()
    assert_close(results, model.run(exact_backend(), rows), 1e-5)
    for name, values in model.run(NativeBackend(1), rows, capacity).items():
        assert_array_equal(values, results[name])


@pytest.mark.thorough
@pytest.mark.parametrize("capacity", [2, 8])
def test_long_attention_in_bfloat16_is_within_its_rounding(capacity):
    model = Attending(530, precision="bfloat16", heads=1)
    assert_close(model.run(GuardedBackend(2), 2, capacity), model.run(exact_backend(), 2), 2**-5)


@pytest.mark.thorough
def test_long_attention_matches_the_reference_on_every_backend(compiled_backend):
    model = Attending(520)
    assert_close(model.run(compiled_backend, 2, 3), model.run(exact_backend(), 2), 1e-5)


def test_threads_share_the_blocks_of_a_single_row():
    backend = NativeBackend(2)
    phases = schedule(backend, backend.plan(Attending(2048, training=False).computation, 1), 1)[2]
    cycles = [sum(job.cycles for job in phase.jobs) for phase in phases]
    shared = [each for each, phase in zip(cycles, phases, strict=True) if all(phase.tasks)]
    assert sum(shared) > 0.9 * sum(cycles)


def test_a_ranks_share_of_a_batch_is_in_blocks_too():
    def needed(steps):
        rows = graph.variable("rows", (), "int")
        return memory_needed(shared_computation(Attending(steps).computation, 1, 2, rows, print), 4)

    assert needed(4004) < 4.5 * needed(1001)
