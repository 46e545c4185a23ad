"""Data that the device has no room for is sent in chunks, with the same result."""

import signal
from pathlib import Path

import numpy as np
import pytest
import yaml
from numpy.testing import assert_array_equal

import trainer
from tests.backends.gpu.devices_under_test import open_device
from tests.features.test_named_inputs import config as named_config
from tests.features.test_named_inputs import listings
from tests.language import text_config
from trainer.backends import gpu
from trainer.errors import Interrupted
from trainer.training import feeding

CONFIGS = Path(__file__).parents[3] / "configs"


def augmented_bytes():
    random = np.random.default_rng(0)
    np.save("x.npy", random.integers(0, 256, (75, 3, 3, 1), np.uint8))
    np.save("y.npy", random.integers(0, 3, 75))
    return {
        "data": {"arrays": {"inputs": "x.npy", "targets": "y.npy", "augment": {"flip": True}}},
        "layers": ["flatten", "linear"],
        "training": {"batch_size": 3},
    }


def series():
    Path("series.csv").write_text("t,y\n" + "".join(f"{t},{np.sin(t):.3f}\n" for t in range(90)))
    return {
        "data": {"series": {"path": "series.csv", "time": "t", "target": "y", "window": 4, "horizon": 2}},
        "layers": ["flatten", "linear"],
        "training": {"batch_size": 8},
    }


def running_text():
    return text_config(layers=[{"embedding": 4}, "linear"])


def text_and_images():
    listings(48)
    return yaml.safe_load(Path(named_config()).read_text()) | {"training": {"batch_size": 3}}


@pytest.mark.parametrize(
    "runtime, config",
    [
        ("wgpu", augmented_bytes),
        pytest.param("wgpu", text_and_images, marks=pytest.mark.slow_on_gpu),
        ("cuda", series),
        pytest.param("wgpu", running_text, marks=pytest.mark.slow_on_gpu),
        pytest.param("cuda", lambda: CONFIGS / "penguins.yaml", marks=pytest.mark.slow_on_gpu),
    ],
)
def test_chunks_give_the_same_weights_through_a_resume(monkeypatch, workspace, runtime, config):
    device, sent = open_device(runtime), []
    monkeypatch.setattr(gpu, "choose", lambda name, number=0: gpu.Offer(name, lambda: device))
    options = {"backend": runtime, "overrides": {"training.epochs": 2, "split": {"validation": 0, "test": 0}}}
    whole = trainer.train(config(), **options)

    monkeypatch.setattr(feeding, "_CHUNK_BYTES", 200)
    monkeypatch.setattr(device, "room", lambda taken: 0)
    send = feeding.Feeder._send
    monkeypatch.setattr(
        feeding.Feeder, "_send", lambda feeder, chunk: (sent.append(chunk), send(feeder, chunk))
    )

    class Stopping(trainer.Observer):
        def progress(self, what, done, total):
            if done < total:
                signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted):
        trainer.train(config(), out="fed", observer=Stopping(), **options)
    fed = trainer.train(config(), out="fed", resume=True, **options)
    assert max(sent) >= 3
    assert [each["train_loss"] for each in fed.history] == [each["train_loss"] for each in whole.history]
    for name, values in trainer.load(whole.model_path).weights.items():
        assert_array_equal(trainer.load(fed.model_path).weights[name], values)
