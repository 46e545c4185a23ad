import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.backends_under_test import open_for_test
from tests.parallel.test_backend import on_ranks
from tests.samples import arrays_config
from trainer import graph
from trainer.backends import open_backend
from trainer.backends.reference import ReferenceBackend
from trainer.compiler.kernels import kernels_of
from trainer.config import make_spec
from trainer.config.loader import read_config
from trainer.graph import BATCH, Computation
from trainer.training import sparse
from trainer.training.optimizers import Optimizer
from trainer.training.plan import make_plan

pytest_plugins = ["tests.backends_under_test"]

CAPACITY, LOOKUPS = 6, 3
# The first is gathered, and the second has fewer rows than a batch has look-ups.
LENGTHS = (300, 7)


class Problem:
    """Two inputs share a table, and ids repeat within and between them. Some batches are short."""

    def __init__(self, length, width=5):
        random = np.random.default_rng(0)
        self.start = random.standard_normal((length, width), np.float32) * 0.1
        ids = random.choice(length, 12, replace=False).astype(np.int32)
        self.batches = [
            (
                random.choice(ids, (rows, LOOKUPS)),
                random.choice(ids, rows),
                random.standard_normal((rows, LOOKUPS, width), np.float32),
            )
            for rows in (CAPACITY, 2, CAPACITY, 1, 4)
        ]

    @staticmethod
    def loss(many, one, goal):
        error = many + one[:, None] * 2 - goal
        return (error * error).sum()

    def trained(self, backend, options, batch_size=CAPACITY):
        table, width = graph.variable("table", self.start.shape), self.start.shape[1]
        many, one = (
            graph.placeholder("many", (BATCH, LOOKUPS), "int"),
            graph.placeholder("one", (BATCH,), "int"),
        )
        goal, step = graph.placeholder("goal", (BATCH, LOOKUPS, width)), graph.variable("step", (), "int")
        loss = self.loss(graph.take(table, many), graph.take(table, one), goal)
        spec = make_spec("optimizers.Optimizer", options)
        self.updates = Optimizer(spec, loss, [table], step, batch_size=batch_size).updates
        backend.write(table, self.start)
        program = backend.compile(Computation([many, one, goal], [], self.updates), CAPACITY)
        for batch in self.batches:
            program.run(*batch, rows=len(batch[0]))
        return backend.read(table) - self.start

    @property
    def is_gathered(self):
        return any(each.op == "last_occurrence" for each in graph.ancestors(self.updates.values()))


@pytest.mark.parametrize(
    "length, width",
    [(300, 5), *(pytest.param(*each, marks=pytest.mark.thorough) for each in [(300, 1), (300, 40), (20, 5)])],
)
def test_lazy_adam_is_pytorchs_sparse_adam(backend, length, width):
    torch = pytest.importorskip("torch")
    problem = Problem(length, width)
    # SparseAdam adds epsilon before it corrects the bias, so the two are equal only without one.
    moved = problem.trained(
        backend, {"adam": {"learning_rate": 0.1, "epsilon": 1e-30}, "lazy_embeddings": True}
    )
    assert problem.is_gathered == (length == 300)
    table = torch.nn.Embedding.from_pretrained(torch.tensor(problem.start).double(), False, sparse=True)
    twin = torch.optim.SparseAdam(table.parameters(), 0.1, eps=1e-30)
    for many, one, goal in (map(torch.tensor, batch) for batch in problem.batches):
        twin.zero_grad()
        problem.loss(table(many.long()), table(one.long()), goal).backward()
        twin.step()
    expected = table.weight.detach().numpy() - problem.start
    assert_allclose(moved, expected, atol=3e-6 * abs(expected).max())
    assert np.count_nonzero(moved.any(1)) == 12


@pytest.mark.parametrize(
    "options, is_gathered",
    [
        ({"sgd": 0.01}, True),
        ({"sgd": 0.01, "clip_norm": 2, "clip_value": 1}, True),
        ({"adagrad": 0.1, "clip_norm": 2}, True),
        ({"sgd": {"momentum": 0.5}}, False),
        ({"sgd": {"weight_decay": 0.5}}, False),
        ({"adagrad": 0.1, "l1_decay": 0.1}, False),
        ("adam", False),
        ("rmsprop", False),
    ],
    ids=str,
)
def test_only_the_rows_read_are_updated_wherever_that_changes_nothing(options, is_gathered):
    problem = Problem(300)
    expected = problem.trained(ReferenceBackend(np.float64), options, batch_size=None)
    assert_allclose(problem.trained(ReferenceBackend(np.float64), options), expected, atol=1e-12)
    assert problem.is_gathered == is_gathered


@pytest.mark.parametrize(
    "options",
    [
        {"adamw": {"learning_rate": 0.1, "weight_decay": 0.5}, "clip_norm": 2},
        {"sgd": {"momentum": 0.5, "weight_decay": 0.5}, "l1_decay": 0.1},
        {"rmsprop": {"momentum": 0.5}, "clip_value": 1},
    ],
    ids=str,
)
def test_a_lazy_result_is_the_same_either_way_and_spares_unread_rows(options):
    problem, lazy = Problem(300), options | {"lazy_embeddings": True}
    gathered = problem.trained(ReferenceBackend(np.float64), lazy)
    assert_allclose(
        problem.trained(ReferenceBackend(np.float64), lazy, batch_size=1000), gathered, atol=1e-12
    )
    assert not problem.is_gathered and np.count_nonzero(gathered.any(1)) == 12


def test_the_lazy_rate_factor_multiplies_only_a_lazy_tables_rate():
    def trained(rate, **options):
        return Problem(300).trained(ReferenceBackend(np.float64), {"adagrad": rate, **options})

    assert_allclose(trained(0.01, lazy_embeddings=True, lazy_rate_factor=5), trained(0.05), atol=1e-12)
    assert_array_equal(trained(0.01, lazy_rate_factor=5), trained(0.01))


def test_ranks_share_ids_that_float32_cannot_hold():
    ids, values = graph.placeholder("ids", (BATCH,), "int"), np.array([2**24 + 1, 5, 2**30 - 1], np.int32)
    computation = Computation([ids], [sparse._listed(ids, 2**30, 4)])
    for (listed,) in on_ranks(
        2, lambda each: each.compile(computation, 4).run(values, rows=3), ReferenceBackend
    ):
        assert listed.tolist() == [*values, values[0]]


def tokens_config(folder, length, **training):
    tokens = np.random.default_rng(0).integers(0, 7, (60, 2)) * (length // 7)
    config = arrays_config(
        folder,
        tokens,
        np.arange(60) % 3,
        layers=[{"embedding": {"vocabulary_size": length, "output_size": 4}}, "flatten", "linear"],
        optimizer={"adamw": 0.05, "clip_norm": 1, "lazy_embeddings": True},
        training={"batch_size": 4, "epochs": 3, **training},
    )
    config["data"]["arrays"]["padding_token"] = "none"
    return config


@pytest.mark.slow_on_gpu
@pytest.mark.parametrize("length", LENGTHS)
def test_the_mean_of_a_lazy_table_is_that_of_every_step(tmp_path, backend, length):
    plan = make_plan(read_config(tokens_config(tmp_path, length, average_epochs=0.3)), trainer.Observer())
    step, table = plan.step, plan.network.weights["embedding_1.weight"].variable
    for weight in plan.network.weights.values():
        backend.write(weight.variable, weight.initial_values())
    shuffle, program = step.compile(backend)
    shuffle.run()
    expected = np.zeros(table.shape)
    for done in range(1, step.steps_per_epoch):
        program.run(rows=4)
        expected += (backend.read(table) - expected) / min(done, 0.3 * step.steps_per_epoch)
        assert_allclose(backend.read(step.average.means(backend)[table]), expected, atol=3e-7)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["native", "wgpu"])
def test_validation_scores_the_mean_of_a_lazy_table(workspace, name, monkeypatch):
    monkeypatch.setattr("trainer.parallel.ranks.Ranks.open_backend", lambda *arguments: open_for_test(name))
    run = trainer.train(tokens_config(workspace, 300, average_epochs=1))
    assert run.history[run.best_epoch - 1]["validation_loss"] == pytest.approx(
        run.metrics["validation"]["loss"]
    )


def test_the_listing_shows_that_rows_are_skipped(command, workspace):
    (workspace / "c.yaml").write_text(json.dumps(tokens_config(workspace, 300)))
    assert re.search(
        r"if .* >= 0:\n(    .*\n)*    embedding_1.weight\[",
        command("ir", "c.yaml", "--stage", "kernels").stdout,
    )


def test_no_kernel_of_the_step_grows_with_the_table(tmp_path):
    def work(length):
        config = tokens_config(tmp_path, length, average_epochs=1)
        step = make_plan(read_config(config), trainer.Observer()).step
        steps = open_backend().plan(step.computation, step.batch_size).steps
        return sum(kernel.points for each in steps for kernel in kernels_of(each))

    assert work(100) == work(100_000)


@pytest.mark.thorough
def test_a_run_that_is_resumed_on_other_threads_ends_with_the_same_bits(workspace):
    config = tokens_config(workspace, 3000, average_epochs=1, batch_size=16)
    config["layers"][0]["embedding"]["output_size"] = 600
    whole = trainer.train(config, out="whole", threads=1)
    trainer.train(config, out="parts", threads=3, overrides={"training.epochs": 1})
    parts = trainer.train(config, out="parts", threads=2, resume=True)
    for file in ("best.model", "last.checkpoint"):
        ours, theirs = (trainer.load(run.folder / file).weights for run in (whole, parts))
        for name, values in ours.items():
            assert_array_equal(theirs[name], values)
