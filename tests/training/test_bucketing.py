"""A short batch costs less than a long one, and gives what it would at the full length."""

import dataclasses
import itertools
import signal
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.backends.gpu.devices_under_test import RUNTIMES
from tests.backends_under_test import open_for_test
from tests.parallel.test_backend import on_ranks, one_epoch
from tests.samples import arrays_config
from trainer import graph
from trainer.backends.reference import ReferenceBackend
from trainer.compiler.arithmetic import arithmetic
from trainer.config.loader import read_config
from trainer.errors import Interrupted
from trainer.layers.losses import RowLosses
from trainer.model import buckets
from trainer.training import feeding
from trainer.training.bucketing import Grouping, SteadyMean
from trainer.training.checkpoint import Checkpoint
from trainer.training.plan import make_plan
from trainer.training.step import build_step

ROWS, STEPS = 67, 24
RANDOM = np.random.default_rng(0)
LENGTHS = np.where(np.arange(ROWS) % 8, RANDOM.integers(1, 7, ROWS), RANDOM.integers(20, STEPS + 1, ROWS))
RIGHT = RANDOM.integers(1, 7, (ROWS, STEPS)) * (np.arange(STEPS) < LENGTHS[:, None])
LEFT = np.stack([np.roll(row, STEPS - length) for row, length in zip(RIGHT, LENGTHS, strict=True)])
CLASSES = RIGHT[:, 0] % 2
POOLED = [{"embedding": 8}, {"linear": 8}, "global_pool", "linear"]
ATTENDING = ["positional_embedding", {"attention": {"heads": 2}}, "global_pool", "linear"]
SECTIONS = {"split": {"validation": 0, "test": 0}, "training": {"batch_size": 4, "epochs": 2}}


@pytest.fixture
def quick_compiler(monkeypatch):
    """So that programs pay even for these few rows."""
    monkeypatch.setattr(buckets, "_PROGRAM_WORK", 2e4)
    monkeypatch.setattr(buckets, "_TENSOR_WORK", 0)
    monkeypatch.setattr(buckets, "_MOST_LENGTHS", 2)


def tokens(layers, inputs=LEFT, targets=CLASSES):
    config = arrays_config(Path.cwd(), inputs, targets, layers=layers, **SECTIONS)
    config["data"]["arrays"]["padding_token"] = 0
    return config


def texts(layers, tokenizer):
    lines = (
        f"{' '.join(f'w{token}x{place}' for place, token in enumerate(row[row > 0]))},{'ab'[label]}\n"
        for row, label in zip(RIGHT, CLASSES, strict=True)
    )
    Path("texts.csv").write_text("text,label\n" + "".join(lines))
    features = {"columns": {"text": tokenizer}, "text_size": 4, "min_count": 1}
    table = {"path": "texts.csv", "target": "label", "types": {"text": "text"}, "features": features}
    return {"data": {"table": table}, "layers": layers, **SECTIONS}


def plan_of(config):
    return make_plan(read_config(config), trainer.Observer())


CASES = {
    "tokens": lambda: tokens([{"embedding": 4}, *ATTENDING]),
    "a target for each step": lambda: tokens(
        [{"embedding": 4}, {"gru": {"hidden_size": 2, "return_sequence": True}}, "linear"], targets=LEFT % 3
    ),
    "words": lambda: texts([{"lstm": {"hidden_size": 2, "bidirectional": True}}, "linear"], "words"),
    "characters": lambda: texts([{"convolution": 4}, "global_pool", "linear"], "characters"),
    "n-grams": lambda: texts(["linear"], "ngrams"),
}


@pytest.mark.parametrize("case", CASES)
def test_an_epoch_gives_the_weights_of_the_full_length(workspace, quick_compiler, monkeypatch, case):
    monkeypatch.setattr(buckets, "_LEAST_SAVING", 0)
    plan = plan_of(CASES[case]() | {"optimizer": {"sgd": {"learning_rate": 0.1, "momentum": 0.9}}})
    longest, _ = plan.step.lengths
    uncut = build_step(plan.config, plan.network, plan.dataset.train, (longest, longest))
    uncut = dataclasses.replace(uncut, grouping=plan.step.grouping)
    expected = one_epoch(dataclasses.replace(plan, step=uncut), ReferenceBackend(np.float64))
    for name, values in one_epoch(plan, ReferenceBackend(np.float64)).items():
        assert_allclose(values, expected[name], rtol=1e-9, atol=1e-12, err_msg=name)


def test_a_real_run_does_under_half_the_arithmetic_and_a_tiny_one_keeps_one_program(workspace):
    lengths = np.minimum(np.random.default_rng(0).lognormal(2.5, 0.5, 8000).astype(int) + 1, 96)
    rows = (np.arange(96) < lengths[:, None]) * np.random.default_rng(1).integers(1, 50, (8000, 96))
    layers = [{"embedding": 256}, *ATTENDING]
    step = plan_of(tokens(layers, rows, rows[:, 0] % 2) | {"training": {"batch_size": 32}}).step
    _, turns = step.grouping.regrouped(np.random.default_rng(2).permutation(step.examples.rows))
    work = np.array([arithmetic(each, 1) for each in (step.computation, *step.shorter)])
    assert work[turns].mean() < 0.5 * work[0]
    assert np.array(step.lengths)[turns].mean() < 1.3 * lengths.mean()
    assert plan_of(tokens(layers)).step.lengths == ()


@pytest.mark.parametrize(
    "layers, lengths",
    [
        ([{"linear": 8}, "flatten", "linear"], ()),
        ([{"linear": 8}, "batch_norm", "global_pool", "linear"], ()),
        # Six steps are too few for the kernel, and would give the projection a stride of 3.
        ([{"convolution": {"channels": 8, "kernel": 7}}, "global_pool", "linear"], (24, 8)),
        (
            [
                {
                    "residual": {
                        "projection": True,
                        "layers": [{"convolution": {"channels": 8, "stride": 4, "padding": "same"}}],
                    }
                },
                "global_pool",
                "linear",
            ],
            (24, 8),
        ),
    ],
)
def test_no_length_is_used_that_would_change_the_network(workspace, quick_compiler, layers, lengths):
    assert plan_of(tokens([{"embedding": 8}, *layers])).step.lengths == lengths


def test_the_cheapest_lengths_are_those_that_a_full_search_finds():
    own, candidates = np.random.default_rng(0).integers(0, 30, 200), [4, 8, 12, 20, 32, 64]

    def cost(lengths, price):
        return np.array(lengths)[np.searchsorted(lengths, own)].sum() + price * len(lengths)

    for price, most in itertools.product((0, 150, 500, 1e5), (1, 3, 8)):
        ways = [
            (*some, 32) for count in range(most) for some in itertools.combinations(candidates[:4], count)
        ]
        lengths, steps = buckets.cheapest_lengths(own, candidates, 1, price, most)
        assert steps + price * len(lengths) == min(cost(way, price) for way in ways)


def test_each_row_comes_once_in_a_batch_that_fits_and_lengths_are_interleaved():
    random = np.random.default_rng(0)
    rows, lengths, own = np.arange(0, 2006, 2), np.array([30, 20, 10]), random.integers(0, 31, 1003)
    grouping, batches = Grouping(lengths, rows, own, 8), []
    for _ in range(2):
        order, turns = grouping.regrouped(random.permutation(rows))
        assert_array_equal(np.sort(order), rows)
        assert (own[order // 2] <= lengths[turns].repeat(8)[:1003]).all()
        assert all(set(turns[start : start + 10]) == {0, 1, 2} for start in range(0, 110, 10))
        batches.append({frozenset(batch) for batch in order[:1000].reshape(-1, 8).tolist()})
    assert not batches[0] & batches[1]


def test_a_batch_of_heavy_rows_counts_for_more():
    counter, weights = graph.variable("step", (), "int"), graph.placeholder("weights", (graph.BATCH,))
    steady = SteadyMean(counter, 100)
    loss = steady.mean(RowLosses(graph.full((graph.BATCH,), 1), weights))
    computation = graph.Computation([weights], [loss], steady.updates | {counter: counter + 1})
    program = ReferenceBackend().compile(computation, 2)
    losses = [program.run([weight] * 2, rows=2)[0] for weight in (1, 3) * 20]
    assert_allclose(losses[-2:], [0.5, 1.5], rtol=0.02)


def test_ranks_agree_with_one_process(workspace, quick_compiler):
    plan = plan_of(tokens(POOLED))
    assert plan.step.lengths == (24, 6)
    expected = one_epoch(plan, ReferenceBackend(np.float64))
    for found in on_ranks(3, lambda backend: one_epoch(plan, backend)):
        for name, values in found.items():
            assert_allclose(values, expected[name], rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.slow_on_gpu
@pytest.mark.parametrize("name", ["native", *RUNTIMES])
def test_the_programs_share_the_memory_of_the_longest(workspace, quick_compiler, monkeypatch, name):
    plan, backend, scratches = plan_of(tokens(POOLED)), open_for_test(name), []
    compile_one = backend.compile

    def recording(computation, capacity=1, scratch=None):
        program = compile_one(computation, capacity, scratch)
        scratches.extend([scratch.at_least(0, pytest.fail)] if scratch else [])
        return program

    monkeypatch.setattr(backend, "compile", recording)
    found, expected = one_epoch(plan, backend), one_epoch(plan, ReferenceBackend(np.float64))
    assert len(scratches) == 2 and scratches[0] is scratches[1]
    for weight in plan.network.weights:
        assert_allclose(found[weight], expected[weight], atol=1e-5)


def test_chunks_on_wgpu_give_the_same_weights(workspace, quick_compiler, monkeypatch):
    plan = plan_of(tokens(POOLED))
    whole = one_epoch(plan, open_for_test("wgpu"))
    monkeypatch.setattr(feeding, "_CHUNK_BYTES", 1000)

    def fed(step, backend):
        feeder = feeding.Feeder(step, backend)
        return feeding.OnHost(feeder.start_epoch), feeder

    monkeypatch.setattr(type(plan.step), "compile", fed)
    for name, values in one_epoch(plan, open_for_test("wgpu")).items():
        assert_array_equal(values, whole[name])


def test_a_resumed_run_keeps_its_lengths_and_its_bits(workspace, quick_compiler, monkeypatch):
    config = tokens([{"embedding": 8}, "dropout", "global_pool", "linear"])
    config["loss"] = {"cross_entropy": {"class_weights": [1, 3]}}
    whole = trainer.train(config, threads=2, profile=True)
    assert whole.profile

    class Stopping(trainer.Observer):
        def progress(self, what, done, total):
            if what.startswith("epoch"):
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted):
        trainer.train(config, out="parts", observer=Stopping(), threads=1)
    stopped = Checkpoint.read(Path("parts/last.checkpoint"))
    assert (stopped.lengths, stopped.step) == ((24, 6), 1)
    monkeypatch.setattr(buckets, "_PROGRAM_WORK", 1e20)
    resumed = trainer.train(config, out="parts", resume=True, threads=1)
    for name, values in trainer.load(whole.model_path).weights.items():
        assert_array_equal(trainer.load(resumed.model_path).weights[name], values)


@pytest.mark.parametrize("case", ["tokens", "a target for each step", "words"])
def test_answers_come_in_the_order_of_the_rows_for_less_work(workspace, quick_compiler, monkeypatch, case):
    config = CASES[case]() | {"training": {"epochs": 1}}
    path = trainer.train(config, backend="reference").model_path
    data = ("texts.csv",) if case == "words" else (LEFT, CLASSES if case == "tokens" else LEFT % 3)
    monkeypatch.setattr("trainer.model.inference._MAX_CAPACITY", 3)

    def answers():
        model, work = trainer.load(path, backend="reference"), []
        run = type(model.inference)._run

        def counting(inference, computation, program, examples):
            work.append(arithmetic(computation, len(examples)))
            return run(inference, computation, program, examples)

        with monkeypatch.context() as patch:
            patch.setattr(type(model.inference), "_run", counting)
            layer = model.network.summary(None)[-2].name
            found = model.predict(data[0]).probabilities, model.predict(data[0], layer=layer).output
            return *found, model.evaluate(*data)["loss"], sum(work)

    *short, short_work = answers()
    monkeypatch.setattr(buckets, "_PROGRAM_WORK", 1e20)
    *full, full_work = answers()
    assert short_work < 0.6 * full_work
    for found, expected in zip(short, full, strict=True):
        assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def test_a_few_costly_rows_run_at_a_power_of_two_that_fits_them(workspace, monkeypatch):
    path = trainer.train(tokens([{"embedding": 4}, *ATTENDING]), backend="reference").model_path
    short = LEFT[LENGTHS < 7][:2]
    expected = trainer.load(path, backend="reference").predict(short).probabilities
    monkeypatch.setattr(buckets, "_COSTLY_ROW_WORK", 0)
    model = trainer.load(path, backend="reference")
    for rows in (1, 2):
        assert_allclose(model.predict(short[:rows]).probabilities, expected[:rows], atol=1e-6)
    assert list(model.inference._shorter) == [16]
    assert not model.inference._programs
