"""Weights pass both ways between a run and a PyTorch module, and give the same outputs."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import trainer
from tests.samples import arrays_config, write_config

torch = pytest.importorskip("torch")
nn = torch.nn
safetensors = pytest.importorskip("safetensors.torch")

RANDOM = np.random.default_rng(0)
IMAGES, STEPS = (RANDOM.normal(size=(12, *shape)).astype(np.float32) for shape in ((6, 5, 4), (7, 4)))
TOKENS = np.arange(12 * 5).reshape(12, 5) % 7


class Net(nn.ModuleDict):
    def __init__(self, run, **modules):
        super().__init__(modules)
        self.run = run

    def forward(self, x):
        return self.run(self, x)


def named(name, kind, **options):
    return {kind: options, "name": name}


def convolutional():
    def run(net, x):
        x = net.up(net.norm(net.conv(x.permute(0, 3, 1, 2))).relu())
        return net.head(net.flat_norm(net.groups(x).relu().flatten(1)))

    modules = {"conv": nn.Conv2d(4, 6, (3, 2), groups=2), "norm": nn.BatchNorm2d(6)}
    modules |= {"up": nn.ConvTranspose2d(6, 4, (2, 3), 2, groups=2), "groups": nn.GroupNorm(2, 4)}
    layers = [
        named("conv", "convolution", channels=6, kernel=[3, 2], groups=2, padding=0),
        named("norm", "batch_norm"),
        "relu",
        named("up", "transposed_convolution", channels=4, kernel=[2, 3], stride=2, groups=2, padding=0),
        named("groups", "group_norm", groups=2),
        *("relu", "flatten", named("flat_norm", "batch_norm"), "dropout", named("head", "linear")),
    ]
    return IMAGES, layers, Net(run, **modules, flat_norm=nn.BatchNorm1d(288), head=nn.Linear(288, 3))


def decoder():
    def run(net, x):
        x = net.wide(x.permute(0, 3, 1, 2).flatten(1)).relu().view(-1, 2, 3, 4)
        return net.head(net.conv(x).mean((2, 3)))

    layers = ["flatten", named("wide", "linear", output_size=24), "relu", {"reshape": {"shape": [3, 4, 2]}}]
    layers += [
        named("conv", "convolution", channels=5, kernel=2, padding=0),
        "global_pool",
        named("head", "linear"),
    ]
    return IMAGES, layers, Net(run, wide=nn.Linear(120, 24), conv=nn.Conv2d(2, 5, 2), head=nn.Linear(5, 3))


def flat_sum():
    def run(net, x):
        # The channels are last already, and stay so.
        plain, x = x.flatten(1), x.permute(0, 3, 1, 2).flatten(1)
        return net.head(torch.cat([x + net.norm(net.mix(x)), plain], 1))

    layers = [
        "flatten",
        named(
            "sum", "residual", layers=[named("mix", "linear", output_size=120), named("norm", "layer_norm")]
        ),
    ]
    layers += [{"permute": {"axes": [0, 1, 2]}, "inputs": "input"}, named("plain", "flatten")]
    layers += [{"concat": {"inputs": ["sum", "plain"]}}, named("head", "linear")]
    return IMAGES, layers, Net(run, mix=nn.Linear(120, 120), norm=nn.LayerNorm(120), head=nn.Linear(240, 3))


def branches():
    def run(net, x):
        parts = net.rnn(x)[0].flatten(1), net.conv(x.transpose(1, 2)).flatten(1)
        return net.head(torch.cat(parts, 1))

    layers = [named("rnn", "rnn", hidden_size=2, return_sequence=True), named("one", "flatten")]
    layers += [named("conv", "convolution", channels=3, padding=0, inputs="input"), named("other", "flatten")]
    layers += [{"concat": {"inputs": ["one", "other"]}}, named("head", "linear")]
    return (
        STEPS,
        layers,
        Net(run, rnn=nn.RNN(4, 2, batch_first=True), conv=nn.Conv1d(4, 3, 3), head=nn.Linear(29, 3)),
    )


def sequences():
    def run(net, x):
        x = net.norm(net.words(x))
        return net.head(net.gru(net.lstm(net.mix(x, x, x)[0])[0])[0][:, -1])

    modules = {"words": nn.Embedding(7, 4), "norm": nn.LayerNorm(4)}
    modules["mix"] = nn.MultiheadAttention(4, 2, batch_first=True)
    modules["lstm"] = nn.LSTM(4, 3, 2, bidirectional=True, batch_first=True)
    layers = [
        named("words", "embedding", output_size=4),
        named("norm", "layer_norm"),
        named("mix", "attention", heads=2),
    ]
    layers += [named("lstm", "lstm", hidden_size=3, num_layers=2, bidirectional=True, return_sequence=True)]
    layers += [named("gru", "gru", hidden_size=6), named("head", "linear")]
    return TOKENS, layers, Net(run, **modules, gru=nn.GRU(6, 6, batch_first=True), head=nn.Linear(6, 3))


def config_from(path, inputs, layers):
    """A run that moves no weight."""
    held = [{"sequential": {"layers": layers[:-1]}, "frozen": True}, layers[-1]]
    training = {"epochs": 1, "start_from": path}
    config = arrays_config(Path.cwd(), inputs, np.arange(12) % 3, layers=held, training=training)
    return config | {"backend": "reference", "optimizer": {"sgd": {"learning_rate": 1e-30}}}


def scrambled(module):
    torch.manual_seed(0)
    for name, values in module.state_dict().items():
        if values.is_floating_point():
            values.uniform_(0.5, 1) if name.endswith("running_var") else values.normal_(0, 0.5)
    return module.eval()


def assert_same_outputs(path, module, inputs):
    expected = module(torch.from_numpy(inputs)).detach().numpy()
    assert_allclose(
        trainer.load(path, backend="reference").predict(inputs).output, expected, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("case", [convolutional, decoder, flat_sum, branches, sequences])
def test_a_module_starts_a_run_and_takes_its_export(command, case):
    inputs, layers, module = case()
    safetensors.save_model(scrambled(module), "in.safetensors")
    write_config("c.yaml", config_from("in.safetensors", inputs, layers))
    report = command("train", "c.yaml", "--out", "run").stderr
    assert "afresh" not in report and "Left behind" not in report
    assert_same_outputs("run/best.model", module, inputs)
    assert "head.weight" in command("export", "run/best.model", "-o", "out.safetensors").stdout
    other = case()[2].eval()
    other.load_state_dict(safetensors.load_file("out.safetensors"))
    for name, values in module.state_dict().items():
        assert_array_equal(other.state_dict()[name], values)


ROWS, DENSE = STEPS[:, 0], [{"linear": 4}, "relu", {"linear": 4}, "linear"]


def sequential():
    return scrambled(nn.Sequential(nn.Linear(4, 4), *[nn.ReLU()] * 8, nn.Linear(4, 4), nn.Linear(4, 3)))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_a_sequential_module_is_taken_in_order_in_any_float_type(workspace, dtype):
    module = sequential().to(dtype)
    safetensors.save_model(nn.DataParallel(module), "in.safetensors")
    assert_same_outputs(
        trainer.train(config_from("in.safetensors", ROWS, DENSE)).model_path, module.float(), ROWS
    )


def test_what_is_taken_and_left_is_reported(command):
    inner = nn.ModuleDict({"fc": nn.Linear(4, 4)})
    module = nn.ModuleDict({"body": inner, "neck": nn.Linear(4, 9), "old": nn.Linear(9, 2)})
    safetensors.save_model(module, "in.safetensors")
    layers = [named("a", "linear", output_size=4), named("b", "linear", output_size=5), "linear"]
    write_config("c.yaml", config_from("in.safetensors", ROWS, layers))
    assert "It has 'body.fc', 'neck', 'old'. Give each layer" in command("train", "c.yaml", status=2).stderr
    layers[0]["name"], layers[1]["name"] = "body_fc", "neck"
    write_config("c.yaml", config_from("in.safetensors", ROWS, layers))
    report = command("train", "c.yaml").stderr
    for line in (
        "in.safetensors: body_fc (from body.fc).",
        "another shape there: neck (weight is [5, 4] here and [9, 4] there).",
        "name there: linear_1.",
        "name here: old.",
    ):
        assert line in report


def cut_short(module, path):
    safetensors.save_model(module, path)
    Path(path).write_bytes(Path(path).read_bytes()[:-1])


def with_nan(module, path):
    module.state_dict()["9.bias"][0] = np.nan
    safetensors.save_model(module, path)


def old_pickle(module, path):
    torch.save(module.state_dict(), path, _use_new_zipfile_serialization=False)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("w.pt", lambda module, path: torch.save(module.state_dict(), path), "is a pickle"),
        ("w.safetensors", old_pickle, "is a pickle"),
        ("w.safetensors", cut_short, "is damaged: it is cut short"),
        ("w.safetensors", lambda module, path: Path(path).touch(), "is damaged"),
        ("w.safetensors", lambda module, path: None, "cannot be read: No such file"),
        ("w.safetensors", with_nan, "9.bias holds NaN"),
    ],
)
def test_a_bad_file_is_refused(workspace, name, write, message):
    write(sequential(), name)
    with pytest.raises(trainer.ConfigError, match=message):
        trainer.validate(config_from(name, ROWS, DENSE))
