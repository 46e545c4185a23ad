"""The files in juice/ are in Juice's layout with random weights; Juice itself did not write them."""

import contextlib
import struct
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import trainer
from tests.samples import arrays_config
from trainer.config.schema import message_type

SAMPLES = Path(__file__).parent / "juice"
JUICE = message_type("foreign/juice.Model")


def sample(name="conv"):
    """The contents of a file, as a dict to change."""
    return JUICE.from_bytes_packed((SAMPLES / f"synthetic_{name}.juice").read_bytes()).to_dict()


def network(shape, layers, *tensors):
    inputs = [{"name": "data", "shape": [4, *shape]}]
    weights = [{"tensor": {"shape": list(each.shape), "values": each.ravel().tolist()}} for each in tensors]
    return {"network": {"sequential": {"inputs": inputs, "layers": layers}}, "weights": weights}


def written(contents):
    is_message = isinstance(contents, dict)
    Path("m.juice").write_bytes(JUICE.new_message(**contents).to_bytes_packed() if is_message else contents)
    return "m.juice"


@pytest.mark.parametrize("name", ["mlp", "conv"])
def test_the_samples_reproduce_their_outputs_here_and_in_onnx(command, name):
    onnxruntime = pytest.importorskip("onnxruntime")
    arrays = SAMPLES / f"synthetic_{name}.npz"
    inputs, outputs = np.load(arrays)["input"], np.load(arrays)["output"]
    assert (
        "negative_log_likelihood" in command("import", arrays.with_suffix(".juice"), "-o", "m.model").stdout
    )
    command("predict", "m.model", f"{arrays}:input", "-o", "p.npy")
    assert_allclose(np.load("p.npy"), outputs, rtol=0, atol=1e-5)
    assert trainer.load("m.model").evaluate(inputs, outputs.argmax(1))["accuracy"] == 1
    command("export", "m.model", "-o", "m.onnx")
    (exported,) = onnxruntime.InferenceSession("m.onnx").run(None, {"input": inputs.astype(np.float32)})
    assert_allclose(exported, outputs, rtol=0, atol=1e-5)
    assert "--overwrite" in command("import", arrays.with_suffix(".juice"), "-o", "m.model", status=2).stderr


def test_its_weights_start_the_same_network_written_with_channels_last(workspace):
    trainer.import_juice(SAMPLES / "synthetic_conv.juice").save("m.model")
    arrays = np.load(SAMPLES / "synthetic_conv.npz")
    images = arrays["input"][..., None]
    layers = [
        {"convolution": {"channels": 4, "kernel": 5, "bias": False}},
        {"max_pool": {"kernel": 2}},
        *("flatten", {"linear": 20}, "sigmoid", "linear", "log_softmax"),
    ]
    config = arrays_config(workspace, images.repeat(10, axis=0), np.arange(30) % 10, layers=layers)
    overrides = {"training.start_from": "m.model", "optimizer.learning_rate": 1e-12}
    model = trainer.load(trainer.train(config, overrides=overrides).model_path)
    assert_allclose(model.predict(images).output, arrays["output"], atol=1e-5)


@pytest.mark.parametrize("ending", ["maps", "softmax", "reshaped"])
def test_channels_padding_and_nesting_agree_with_pytorch(workspace, ending):
    torch = pytest.importorskip("torch")
    random, functions = np.random.default_rng(0), torch.nn.functional
    x, kernel, weight, bias = (
        random.standard_normal(shape, np.float32) for shape in [(5, 2, 9, 7), (3, 2, 3, 3), (6, 18), (1, 6)]
    )
    sizes = {"kernel": [3], "stride": [2], "padding": [1]}
    inner = [{"tanh": None}, {"pooling": {"mode": "average", **sizes}}, {"dropout": {"probability": 0.3}}]
    layers = [{"convolution": {"channels": 3, **sizes}}, {"sequential": {"layers": inner}}]
    tensors = [kernel, np.ones((1, 3))]
    y = functions.conv2d(torch.tensor(x), torch.tensor(kernel).flip(2, 3), stride=2, padding=1).tanh()
    y = functions.avg_pool2d(y, 3, 2, 1, count_include_pad=False)
    if ending == "softmax":
        layers, y = [*layers, {"softmax": None}], y.flatten(1).softmax(1).reshape(y.shape)
    elif ending == "reshaped":
        layers += [{"reshape": {"shape": [4, 2, 9]}}, {"linear": {"outputSize": 6}}, {"softmax": None}]
        tensors += [weight, bias]
        y = functions.linear(y.flatten(1), torch.tensor(weight), torch.tensor(bias[0])).softmax(1)
    predictions = trainer.import_juice(written(network(x.shape[1:], layers, *tensors))).predict(x)
    assert_allclose(predictions.output, y, atol=1e-5)
    if ending == "reshaped":
        assert_allclose(predictions.probabilities, y, atol=1e-5)


LINEAR, WEIGHTS = {"linear": {"outputSize": 2}}, (np.ones((2, 3)), np.ones((1, 2)))
POINTWISE = {"convolution": {"channels": 1, "kernel": [1], "stride": [1], "padding": [0]}}
ONES = np.ones((1, 1, 1, 1)), np.ones(1)
HUGE_TENSOR = {"tensor": {"shape": [2**40, 2**20], "values": [1.0]}}


def with_rnn():
    message = JUICE.new_message(**network([3], [{"name": "memory"}, LINEAR], *WEIGHTS, *WEIGHTS))
    message.network.sequential.layers[0].init("rnn")
    return message.to_bytes_packed()


def inflating():
    """Two bytes for every 256 words of a 1 GiB segment."""
    return b"\x80\x08" + b"\x00\xff" * 2**19


REFUSALS = {
    "mixes the samples": with_rnn,
    r"only 3 of its 6 tensors\. Juice 0\.3\.0": lambda: sample() | {"weights": sample()["weights"][:3]},
    "need 6 tensors, and it holds 5": lambda: sample() | {"weights": sample()["weights"][:5]},
    r"needs a tensor of \(2, 4\)": lambda: network([4], [LINEAR], *WEIGHTS),
    "NaN or infinite": lambda: network([3], [LINEAR], WEIGHTS[0] * np.nan, WEIGHTS[1]),
    "not a plain chain": lambda: network([3], [{"relu": None}, LINEAR | {"inputs": ["data"]}], *WEIGHTS),
    "shares weights": lambda: network([3], [LINEAR | {"sharedWeights": [{"name": "w"}]}], *WEIGHTS),
    "not its last layer": lambda: network([3], [{"meanSquaredError": None}, LINEAR], *WEIGHTS),
    "does not follow": lambda: network([3], [LINEAR, {"negativeLogLikelihood": {}}], *WEIGHTS),
    "has a reshape": lambda: network([3], [{"reshape": {"shape": [2, 6]}}, LINEAR], *WEIGHTS),
    "cannot be built": lambda: network([3], [{"dropout": {"probability": 7}}, LINEAR], *WEIGHTS),
    "no layer with weights": lambda: network([3], [{"relu": None}]),
    "claims samples of shape": lambda: network([1, 2**40, 2**40], [POINTWISE], *ONES),
    "claims an output": lambda: network([1, 4096, 4096], [POINTWISE], *ONES),
    "holds 1 values": lambda: network([3], [LINEAR]) | {"weights": [HUGE_TENSOR]},
    "claims far more data": inflating,
    "far more data than it holds": lambda: b"\xf0" + struct.pack("<I", 2**32 - 1),
    "not a Juice model": lambda: b"a,b\n1,2\n",
    "trainer model already": lambda: (SAMPLES.parents[1] / "model/format-1.model").read_bytes(),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_refusals_give_their_reason(workspace, command, reason):
    with pytest.raises(trainer.ModelFileError, match=reason):
        trainer.import_juice(written(REFUSALS[reason]()))
    assert command("import", "m.juice", "-o", "m.model", status=2).stderr.startswith("m.juice: ")
    assert not (workspace / "m.model").exists()


def test_a_truncated_file_is_refused(workspace):
    data = (SAMPLES / "synthetic_conv.juice").read_bytes()
    for length in [*range(40), *range(40, len(data), 97), len(data) - 1]:
        with pytest.raises(trainer.ModelFileError):
            trainer.import_juice(written(data[:length]))


def test_damage_anywhere_gives_a_refusal_or_a_model(workspace):
    """With no checksum, a changed weight or name cannot be told from a true one."""
    data, imported = (SAMPLES / "synthetic_conv.juice").read_bytes(), 0
    for place in range(0, 600, 3):
        damaged = bytearray(data)
        damaged[place] ^= 1 << place % 8
        with contextlib.suppress(trainer.ModelFileError):
            assert trainer.import_juice(written(bytes(damaged))).weights
            imported += 1
    assert 0 < imported < 200


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (
            (56).to_bytes(8, "little")
            + b'{"w":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}  '
            + bytes(4),
            "a safetensors file",
        ),
        (b"PK\x03\x04" + bytes(30), "a zip archive, as PyTorch"),
        (b"\x08\x09\x12\x07pytorch", "an ONNX model"),
        (b"some text", "not a Juice model"),
    ],
)
def test_another_frameworks_file_is_named_beside_the_one_that_is_imported(command, workspace, content, name):
    (workspace / "other").write_bytes(content)
    said = " ".join(command("import", "other", "-o", "m.model", status=2).stderr.split())
    assert name in said
    assert "Only model files of the Rust framework Juice can be imported." in said
