"""A workload in PyTorch, with its own fused layers, channels-last images and fused Adam."""

import torch
from torch import nn

from benchmarks.workloads import kind_and_options

SIMPLE = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
    "flatten": nn.Flatten,
}


class Residual(nn.Module):
    def __init__(self, options, x):
        super().__init__()
        self.body, self.shortcut = build(options["layers"], x), nn.Identity()
        if options["projection"]:
            y = self.body(x)
            self.shortcut = nn.Conv2d(x.shape[1], y.shape[1], 1, x.shape[2] // y.shape[2], bias=False)

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class Gate(nn.Module):
    def __init__(self, options, x):
        super().__init__()
        self.body = build(options["layers"], x)

    def forward(self, x):
        return x * self.body(x)[:, :, None, None]


class SparseEmbedding(nn.Embedding):
    # torch.compile has no sparse gradients, so it starts after the look-up.
    @torch.compiler.disable
    def forward(self, x):
        return nn.functional.embedding(x, self.weight, sparse=True)


class Positions(nn.Module):
    def __init__(self, x):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(x.shape[1:]) * 0.02)

    def forward(self, x):
        return x + self.weight


class Patches(nn.Module):
    def forward(self, x):
        return x.flatten(2).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self, width, heads, dropout=0.0):
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.into, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x):
        parts = self.into(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(*parts, dropout_p=self.dropout * self.training)
        return self.out(mixed.transpose(1, 2).flatten(2))


class LastState(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.recurrent = recurrent

    def forward(self, x):
        return self.recurrent(x)[0][:, -1]


class GlobalPool(nn.Module):
    def forward(self, x):
        return nn.functional.adaptive_avg_pool2d(x, 1).flatten(1) if x.ndim == 4 else x.mean(1)


def module(kind, options, x):
    match kind:
        case "linear":
            return nn.Linear(x.shape[-1], options["output_size"])
        case "convolution":
            settings = {key: options[key] for key in ("stride", "padding", "groups", "bias")}
            return nn.Conv2d(x.shape[1], options["channels"], options["kernel"], **settings)
        case "batch_norm":
            return nn.BatchNorm2d(x.shape[1])
        case "layer_norm":
            return nn.LayerNorm(x.shape[-1])
        case "dropout":
            return nn.Dropout(options["probability"])
        case "max_pool":
            return nn.MaxPool2d(options["kernel"], options.get("stride"), options.get("padding", 0))
        case "global_pool":
            return GlobalPool()
        case "residual":
            return Residual(options, x)
        case "attention":
            return Attention(x.shape[-1], **options)
        case "gate":
            return Gate(options, x)
        case "embedding":
            return SparseEmbedding(options["vocabulary_size"], options["output_size"])
        case "positional_embedding":
            return Positions(x)
        case "reshape":
            return Patches()
        case "lstm" | "gru":
            return LastState(getattr(nn, kind.upper())(x.shape[-1], options["hidden_size"], batch_first=True))
    return SIMPLE[kind]()


def build(layers, x):
    modules = []
    for layer in layers:
        modules.append(module(*kind_and_options(layer), x))
        x = modules[-1](x)
    return nn.Sequential(*modules)


def prepare(workload, device="cpu", batches=1):
    """The network, and inputs and labels that are already on the device."""
    inputs, labels = map(torch.from_numpy, workload.arrays(batches))
    if inputs.ndim == 4:
        inputs = inputs.permute(0, 3, 1, 2)
    network = build(workload.layers, inputs[:2]).to(device, memory_format=torch.channels_last)
    return network, inputs.to(device), labels.long().to(device)


def training_step(workload, compiled=False, device="cpu", precision="float32"):
    """A function that takes one step on a fixed batch."""
    network, inputs, labels = prepare(workload, device)
    parameters = list(network.parameters())
    optimizers = [torch.optim.SparseAdam([parameters.pop(0)])] if workload.vocabulary else []
    optimizers.append(torch.optim.Adam(parameters, fused=True, capturable=device == "cuda"))

    def loss():
        # A CUDA graph cannot hold autocast's cache of rounded weights.
        with torch.autocast(device, torch.bfloat16, precision == "bfloat16", cache_enabled=False):
            return nn.functional.cross_entropy(network(inputs), labels)

    forward = torch.compile(loss) if compiled else loss

    def step():
        for optimizer in optimizers:
            optimizer.zero_grad()
        forward().backward()
        for optimizer in optimizers:
            optimizer.step()

    return step
