"""A model's files, in a folder and on a stand-in for the hub: what is read, sent and refused."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, snapshot_download
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import trainer
from tests.pretrained import tiny_images
from tests.pretrained.tiny_images import photo_config, write_photos
from trainer.errors import ConfigError
from trainer.observer import Observer

COMMIT = "c0ffee" + "0" * 34
WEIGHTS = Path("tiny/model.safetensors")


@pytest.fixture(autouse=True)
def model(workspace):
    tiny_images.vit("tiny")
    write_photos(count=10)


def train(observer=None, **options):
    return trainer.train(photo_config(frozen=True, **options), observer=observer)


class Hub(BaseHTTPRequestHandler):
    """Serves the folder `tiny` as someone/tiny."""

    def do_HEAD(self):
        self.server.requests.append((self.command, self.path.rpartition("/")[2], self.headers["user-agent"]))
        _, _, name, _, revision, file = self.path.split("/")
        path, headers, content = Path("tiny", file), {"X-Repo-Commit": COMMIT}, b""
        if name != "tiny":
            status, code = {"gated": (401, "GatedRepo"), "busy": (503, "")}.get(name, (401, "RepoNotFound"))
        elif revision not in ("main", "v1", COMMIT):
            status, code = 404, "RevisionNotFound"
        elif not path.exists():
            status, code = 404, "" if self.server.is_mirror else "EntryNotFound"
        else:
            status, code, content = 200, "", path.read_bytes()
        self.send_response(status)
        headers |= {
            "X-Error-Code": code,
            "ETag": hashlib.sha256(content).hexdigest(),
            "Content-Length": len(content),
        }
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        return content[:-1] + b"!" if self.server.garbles and path == WEIGHTS else content

    def do_GET(self):
        self.wfile.write(self.listing() if self.path.startswith("/api/") else self.do_HEAD())

    def listing(self):
        files = [
            {"type": "file", "path": each.name, "size": each.stat().st_size, "oid": COMMIT}
            for each in Path("tiny").iterdir()
        ]
        self.send_response(200)
        self.end_headers()
        return json.dumps(files if "/tree/" in self.path else {"id": "someone/tiny", "sha": COMMIT}).encode()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(workspace, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.requests, server.garbles, server.is_mirror = [], False, False
    endpoint = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": endpoint,
        "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(workspace / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_file_that_a_mirror_lacks_is_absent_and_not_asked_for_again(hub):
    hub.is_mirror = True
    Path("tiny/preprocessor_config.json").unlink()
    first = trainer.validate(photo_config(model="someone/tiny"))
    hub.requests.clear()
    assert trainer.validate(photo_config(model="someone/tiny")) == first
    assert hub.requests == []


def test_what_hf_download_fetched_trains_offline_though_it_lacks_an_optional_file(hub, monkeypatch):
    Path("tiny/preprocessor_config.json").unlink()
    snapshot_download("someone/tiny", endpoint=constants.ENDPOINT, max_workers=1)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    fetched, own = (trainer.load(train(model=name).model_path).weights for name in ("someone/tiny", "tiny"))
    assert_array_equal(fetched["linear_1.weight"], own["linear_1.weight"])


def test_the_file_that_the_cache_lacks_is_named(hub, monkeypatch):
    trainer.validate(photo_config(model="someone/tiny"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match=r"model\.safetensors of someone/tiny is not in the cache"):
        train(model="someone/tiny")


def test_only_what_is_needed_is_fetched_and_only_once(hub):
    class Watcher(Observer):
        def progress(self, what, done, total):
            shown[what] = done, total

    def fetched():
        return [name for method, name, _ in hub.requests if method == "GET"]

    shown = {}
    Path("tiny/pytorch_model.bin").write_bytes(b"unwanted")
    trainer.validate(photo_config(model="someone/tiny"))
    assert fetched() == ["config.json", "preprocessor_config.json", "README.md"]
    run = train(Watcher(), model="someone/tiny")
    assert fetched()[3:] == ["model.safetensors"]
    assert shown["Downloading model.safetensors"] == (WEIGHTS.stat().st_size,) * 2
    assert not any("torch" in agent or "agent" in agent for _, _, agent in hub.requests)
    assert f"revision: {COMMIT}" in (run.folder / "config.yaml").read_text()
    hub.requests.clear()
    assert train(model="someone/tiny").model_path.read_bytes() == run.model_path.read_bytes()
    assert hub.requests == []


@pytest.mark.parametrize("revision", [None, "v1"])
def test_resuming_needs_neither_the_hub_nor_the_cache(hub, revision):
    options = {"model": "someone/tiny", "revision": revision}
    trainer.train(photo_config(**options), out="run")
    shutil.rmtree("cache")
    hub.requests.clear()
    assert len(trainer.train(photo_config({"epochs": 2}, **options), out="run", resume=True).history) == 2
    assert hub.requests == []


@pytest.mark.parametrize(
    "options, message",
    [
        ({"model": "someone/tinny"}, "the hub has no model of that name"),
        ({"model": "someone/gated"}, "someone/gated is gated. Accept its terms"),
        ({"model": "someone/busy"}, "it answered 503"),
        ({"model": "a/b/c"}, "neither a folder nor a name on the hub"),
        ({"model": "someone/tiny", "revision": "v9"}, "has no revision 'v9'"),
    ],
)
def test_the_hubs_refusals_are_told_apart(hub, options, message):
    with pytest.raises(ConfigError, match=f"{message}.*--from-scratch"):
        train(**options)


def test_without_a_network_the_message_says_so(hub, monkeypatch):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ConfigError, match=r"is not in the cache, and \S+ cannot be reached.*--from-scratch"):
        train(model="someone/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConfigError, match=r"HF_HUB_OFFLINE forbids the network.*--from-scratch"):
        train(model="someone/tiny")


def test_a_damaged_download_is_refused_and_the_advice_works(hub):
    hub.garbles = True
    with pytest.raises(
        ConfigError, match=r"is damaged: it does not match its checksum.*--from-scratch"
    ) as caught:
        train(model="someone/tiny")
    hub.garbles = False
    Path(str(caught.value).partition("Delete ")[2].partition(", and")[0]).unlink()
    assert train(model="someone/tiny").model_path.exists()


@pytest.mark.parametrize("name", ["tiny", "someone/tiny"])
def test_a_pickle_is_never_read(hub, name):
    WEIGHTS.rename("tiny/pytorch_model.bin")
    with pytest.raises(ConfigError, match=r"has only a .bin file.*--from-scratch"):
        train(model=name)
    assert ("GET", "pytorch_model.bin") not in [request[:2] for request in hub.requests]


def test_shards_of_half_precision_give_the_same_weights():
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_file as save_tensors

    # Sixteenths of this size are exact in every type.
    tensors = {name: np.round(values * 16) / 16 for name, values in load_file(WEIGHTS).items()}
    save_file(tensors, WEIGHTS)
    expected = trainer.load(train().model_path).weights
    WEIGHTS.unlink()
    shards = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for index, dtype in enumerate((torch.float16, torch.bfloat16)):
        shard = {name: torch.tensor(tensors[name]).to(dtype) for name in list(tensors)[index::2]}
        save_tensors(shard, f"tiny/model-{index}.safetensors")
    index = Path("tiny/model.safetensors.index.json")
    index.write_text(json.dumps({"weight_map": shards}))
    for name, values in trainer.load(train().model_path).weights.items():
        assert_array_equal(values, expected[name])
    index.write_text(json.dumps({"weight_map": {"any": "../other.safetensors"}}))
    with pytest.raises(ConfigError, match="names other files"):
        train()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"model_type": "swin"}, "architecture 'swin', which is not supported.*DINOv2, .*ResNet, .*ViT"),
        (
            {"num_hidden_layers": 10**9},
            "num_hidden_layers is 1000000000, and must be a whole number from 1 to 100",
        ),
        ({"hidden_size": "big"}, 'hidden_size is "big"'),
        ({"hidden_act": "relu"}, 'must be "gelu" to be supported'),
        ({"hidden_size": 32768}, "needs more memory"),
        ({"num_hidden_layers": 3}, "do not fit its config.json: they have no floats called encoder.layer.2"),
        ({"intermediate_size": 9}, r"intermediate.dense.weight has the shape \(16, 8\)"),
    ],
)
def test_a_config_that_cannot_be_right_is_refused(change, message):
    path = Path("tiny/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ConfigError, match=message):
        train()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("kept", [0, -9])
def test_a_file_that_is_cut_short_is_named(name, kept):
    path = Path("tiny", name)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ConfigError, match=f"{name} is damaged"):
        train()
