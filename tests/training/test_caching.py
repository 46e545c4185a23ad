"""Frozen layers run once for each row, and training gives what it would if they ran in every step."""

import dataclasses
import signal
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.backends.gpu.devices_under_test import open_device
from tests.backends.gpu.test_feeding import series
from tests.samples import arrays_config, outcome, read_history, table_config
from tests.training.test_bucketing import LEFT, LENGTHS, STEPS, plan_of, quick_compiler, tokens  # noqa: F401
from trainer.backends import gpu
from trainer.backends.reference import ReferenceBackend
from trainer.compiler.lowering import live_tensors
from trainer.errors import Interrupted
from trainer.model.definition import Definition
from trainer.model.file import read_file
from trainer.training import caching, feeding
from trainer.training.checkpoint import Checkpoint

ROWS = 40
SECTIONS = {
    "split": {"validation": 0.2, "test": 0.2},
    "training": {"batch_size": 8, "epochs": 3, "average_epochs": 1},
    "optimizer": {"sgd": {"learning_rate": 0.1}},
}


@pytest.fixture
def always_pays(monkeypatch):
    """Even for these few small rows."""
    monkeypatch.setattr(caching, "_LEAST_EPOCH_WORK", 0)
    monkeypatch.setattr(caching, "_READING_WORK", 0)


def frozen(*layers, name="body", **options):
    return {"sequential": {"layers": list(layers)}, "frozen": True, "name": name, **options}


BODY = frozen({"convolution": {"channels": 3}, "name": "first"}, "batch_norm", "relu", "global_pool")


def images(layers=(BODY, {"dropout": 0.2}, "linear"), **options):
    random = np.random.default_rng(0)
    pixels, labels = random.integers(0, 256, (ROWS, 5, 5, 1), np.uint8), np.arange(ROWS) % 2
    config = arrays_config(Path.cwd(), pixels, labels, layers=list(layers), **SECTIONS)
    config["data"]["arrays"] |= options
    return config


def with_own_test_file():
    config = tokens([frozen({"embedding": 4, "name": "first"}, "attention"), {"gru": 3}, "linear"])
    np.save("longer.npy", np.pad(LEFT[:9], [(0, 0), (3, 0)]))
    np.save("labels.npy", np.arange(9) % 2)
    config["data"]["arrays"] |= {"test_inputs": "longer.npy", "test_targets": "labels.npy"}
    return config | SECTIONS | {"split": {"validation": 0.2}}


def table(*layers):
    return table_config(Path.cwd(), rows=ROWS, layers=list(layers), **SECTIONS)


FIRST = {"linear": 2, "name": "first"}
CASES = {
    "a body": images,
    "the first blocks": lambda: images(
        [frozen(BODY["sequential"]["layers"][0]), "batch_norm", "flatten", "linear"]
    ),
    "two bodies beside a trained branch": lambda: table(
        frozen(FIRST, "tanh"),
        frozen({"linear": 3}, name="other", inputs="input"),
        {"linear": 2, "inputs": "input", "name": "own"},
        {"concat": {}, "inputs": ["body", "other", "own"]},
        "linear",
    ),
    "a series": lambda: series() | SECTIONS | {"layers": [frozen({"gru": 3, "name": "first"}), "linear"]},
    "padded steps": with_own_test_file,
}


@pytest.fixture
def rows_through_first(monkeypatch):
    """Counts the rows that reach the layer `first` on the reference backend, by the steps that it sees."""
    # Shuffled columns make new rows, which no cache can hold.
    monkeypatch.setattr("trainer.report.page.importance_card", lambda *arguments: None)
    counts, compile_program = Counter(), ReferenceBackend.compile

    def counting(backend, computation, *arguments):
        program = compile_program(backend, computation, *arguments)
        seen = [each for each in live_tensors(computation) if each.label == "first" and each.inputs]
        if seen:
            run = program.run

            def counted(*inputs, rows=1, steps=1):
                counts[seen[-1].shape[1]] += rows * steps
                return run(*inputs, rows=rows, steps=steps)

            program.run = counted
        return program

    monkeypatch.setattr(ReferenceBackend, "compile", counting)
    return counts


def assert_alike(found, expected):
    for name, values in trainer.load(expected.model_path, backend="reference").weights.items():
        assert_allclose(trainer.load(found.model_path, backend="reference").weights[name], values, atol=1e-5)
    for ours, theirs in zip(read_history(found.folder), read_history(expected.folder), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-5)
    assert found.metrics["test"]["loss"] == pytest.approx(expected.metrics["test"]["loss"], abs=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_each_row_runs_once_with_the_same_result(workspace, request, rows_through_first, case):
    config = CASES[case]()
    uncached = trainer.train(config, backend="reference")
    dataset = plan_of(config).dataset
    assert rows_through_first.total() > 3 * len(dataset.train)
    rows_through_first.clear()
    request.getfixturevalue("always_pays")
    cached = trainer.train(config, backend="reference")
    assert rows_through_first.total() == len(dataset.train) + len(dataset.validation) + len(dataset.test)
    assert_alike(cached, uncached)


def test_short_sequences_stay_cheap(workspace, request, rows_through_first, quick_compiler):  # noqa: F811
    body = frozen({"embedding": 16}, {"linear": 16, "name": "first"})
    config = tokens([body, {"linear": 16}, "global_pool", "linear"]) | SECTIONS
    uncached = trainer.train(config, backend="reference")
    lengths = plan_of(config).step.lengths
    request.getfixturevalue("always_pays")
    rows_through_first.clear()
    assert len(lengths) == 2 and plan_of(config).step.lengths == lengths
    assert_alike(trainer.train(config, backend="reference"), uncached)
    assert sum(steps * rows for steps, rows in rows_through_first.items()) < len(LENGTHS) * STEPS / 2


SHARED_NORM = [
    frozen(FIRST, {"batch_norm": {}, "name": "norm"}),
    {"batch_norm": {}, "share": "norm"},
    "linear",
]
CHOICES = {
    "augmentation": (lambda: images(augment={"flip": True}), ()),
    "dropout in the block": (lambda: table(frozen(FIRST, "dropout", {"linear": 2}), "linear"), ("first",)),
    "a batch's statistics": (lambda: table(*SHARED_NORM), ("first",)),
    "a trained layer before": (lambda: table({"linear": 3}, frozen(FIRST), "linear"), ()),
    "columns beside a body": (
        lambda: table(frozen(FIRST), {"concat": {}, "inputs": ["input", "body"]}, "linear"),
        ("first",),
    ),
    "columns alone": (lambda: table("tanh", {"linear": 3}, frozen(FIRST), "linear"), ()),
}


@pytest.mark.parametrize("case", CHOICES)
def test_only_what_cannot_change_is_cached(workspace, always_pays, case):
    config, layers = CHOICES[case]
    assert plan_of(config()).cached_layers == layers


def test_a_cache_must_pay_and_fit(workspace, monkeypatch):
    config = table(frozen({"linear": 4096}, {"linear": 4096}, FIRST), "linear")
    assert plan_of(config).cached_layers == ("first",)
    assert plan_of(table(frozen(FIRST), "linear")).cached_layers == ()
    monkeypatch.setattr(caching, "MAX_CACHE_BYTES", ROWS * 2 * 4 - 1)
    assert plan_of(config).cached_layers == ()


class Stopping(trainer.Observer):
    def __init__(self, when):
        self.when = when

    def progress(self, what, done, total):
        if what == self.when:
            self.stop_signal = signal.SIGINT


def test_resuming_and_threads_change_no_bit_and_frozen_weights_are_saved_once(workspace, always_pays):
    config = images()
    trainer.train(config, out="whole", threads=2)
    for when in ("frozen layers", "epoch 2/3"):
        with pytest.raises(Interrupted):
            trainer.train(config, out="parts", threads=1, resume=True, observer=Stopping(when))
    path = Path("parts/last.checkpoint")
    stopped = Checkpoint.read(path)
    assert {name.split(".")[0] for name in stopped.best_weights} == {"linear_1"}
    assert not [name for name in stopped.state if "first" in name or "batch_norm" in name]
    # Earlier versions kept the frozen weights among the best too.
    earlier = dataclasses.replace(stopped, best_weights={**stopped.weights, **stopped.best_weights})
    earlier.write(path, Definition.from_spec(read_file(path).definition))
    trainer.train(config, out="parts", threads=1, resume=True)
    assert outcome("parts") == outcome("whole")


@pytest.mark.parametrize("runtime", ["wgpu", pytest.param("cuda", marks=pytest.mark.slow_on_gpu)])
def test_a_device_that_is_fed_gets_only_the_cache(workspace, always_pays, monkeypatch, runtime):
    device, sent, send = open_device(runtime), set(), feeding.Feeder._send
    monkeypatch.setattr(gpu, "choose", lambda name, number=0: gpu.Offer(name, lambda: device))
    monkeypatch.setattr(feeding, "_CHUNK_BYTES", 100)
    monkeypatch.setattr(device, "room", lambda taken: 0)
    monkeypatch.setattr(
        feeding.Feeder, "_send", lambda feeder, chunk: (sent.update(feeder.rings), send(feeder, chunk))
    )
    assert_alike(trainer.train(images(), backend=runtime), trainer.train(images(), backend="reference"))
    assert sent == {"cached.global_pool_1", "targets"}
