"""A workload in JAX: loss, gradients and Adam in one jitted function whose buffers are donated."""

import ctypes
import functools
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads import kind_and_options

SIMPLE = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "silu": jax.nn.silu,
    "sigmoid": jax.nn.sigmoid,
    "flatten": lambda x: x.reshape(len(x), -1),
    "global_pool": lambda x: x.mean(tuple(range(1, x.ndim - 1))),
}


@functools.cache
def hold_products_to_avx2():
    """JAX's matmuls are YNNPACK's, which has no setting for this. So cut its record of what the CPU has."""
    (jnp.ones((512, 512)) @ jnp.ones((512, 512))).block_until_ready()
    mapped = next(
        line for line in Path("/proc/self/maps").read_text().splitlines() if "libjax_common" in line
    )
    symbols = subprocess.check_output(["nm", "--demangle", mapped.split()[-1]], text=True).splitlines()
    found = next(line for line in symbols if line.endswith(" b ynn::get_supported_arch_flags()::flags"))
    flags = ctypes.c_uint64.from_address(int(mapped.split("-")[0], 16) + int(found.split()[0], 16))
    # The seven lowest bits are SSE2 to AVX2 and FMA.
    assert flags.value & 0x7F == 0x7F
    flags.value = 0x7F


def affine(x, size, weight):
    return x @ weight(x.shape[-1], size) + weight(size)


def convolve(x, weight, channels, kernel, stride=1, groups=1, padding=0, bias=False):
    filters = weight(kernel, kernel, x.shape[-1] // groups, channels)
    layout = {"dimension_numbers": ("NHWC", "HWIO", "NHWC"), "feature_group_count": groups}
    y = lax.conv_general_dilated(x, filters, (stride, stride), [(padding, padding)] * 2, **layout)
    return y + weight(channels) if bias else y


def recur(kind, x, size, weight):
    width = size * (4 if kind == "lstm" else 3)
    hidden_weight, hidden_bias = weight(size, width), weight(width)

    def step(state, seen):
        hidden, cell = state
        recalled = hidden @ hidden_weight + hidden_bias
        if kind == "lstm":
            admit, forget, candidate, emit = jnp.split(seen + recalled, 4, -1)
            cell = jax.nn.sigmoid(forget) * cell + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
            return (jax.nn.sigmoid(emit) * jnp.tanh(cell), cell), None
        reset, keep = jnp.split(jax.nn.sigmoid(seen[:, : 2 * size] + recalled[:, : 2 * size]), 2, -1)
        candidate = jnp.tanh(seen[:, 2 * size :] + reset * recalled[:, 2 * size :])
        return (candidate + keep * (hidden - candidate), cell), None

    start = jnp.zeros((len(x), size))
    return lax.scan(step, (start, start), affine(x.swapaxes(0, 1), width, weight))[0][0]


def apply(kind, options, x, weight):
    match kind:
        case "linear":
            return affine(x, options["output_size"], weight)
        case "convolution":
            return convolve(x, weight, **options)
        case "batch_norm" | "layer_norm":
            normal = jax.nn.standardize(x, -1 if kind == "layer_norm" else tuple(range(x.ndim - 1)))
            return normal * (1 + weight(x.shape[-1])) + weight(x.shape[-1])
        case "dropout":
            # JAX's own generator would need a key passed along. Leaving the mask out only favours it.
            return x
        case "max_pool":
            kernel, edge = options["kernel"], options.get("padding", 0)
            window, strides = ((1, size, size, 1) for size in (kernel, options.get("stride", kernel)))
            padding = [(0, 0), (edge, edge), (edge, edge), (0, 0)]
            return lax.reduce_window(x, -jnp.inf, lax.max, window, strides, padding)
        case "gate":
            return x * forward(options["layers"], x, weight)[:, None, None]
        case "embedding":
            return weight(options["vocabulary_size"], options["output_size"])[x]
        case "positional_embedding":
            return x + weight(*x.shape[1:])
        case "reshape":
            return x.reshape(len(x), *options["shape"])
        case "residual":
            y = forward(options["layers"], x, weight)
            return y + (
                convolve(x, weight, y.shape[-1], 1, x.shape[1] // y.shape[1]) if options["projection"] else x
            )
        case "attention":
            parts = jnp.split(affine(x, 3 * x.shape[-1], weight), 3, -1)
            mixed = jax.nn.dot_product_attention(
                *(p.reshape(*x.shape[:2], options["heads"], -1) for p in parts)
            )
            return affine(mixed.reshape(x.shape), x.shape[-1], weight)
        case "lstm" | "gru":
            return recur(kind, x, options["hidden_size"], weight)
    return SIMPLE[kind](x)


def forward(layers, x, weight):
    for layer in layers:
        x = apply(*kind_and_options(layer), x, weight)
    return x


def training_step(workload):
    """A function that starts one step on a fixed batch, and one that waits for all steps."""
    inputs, labels = map(jnp.asarray, workload.arrays(1))
    numbers, weights = np.random.default_rng(0), []

    def draw(*shape):
        scale = np.float32((len(shape) > 1) / np.prod(shape[:-1]) ** 0.5)
        weights.append(numbers.standard_normal(shape, np.float32) * scale)
        return jnp.zeros(shape)

    jax.eval_shape(lambda x: forward(workload.layers, x, draw), inputs)
    weights = [jnp.asarray(each) for each in weights]

    def loss(weights, inputs, labels):
        remaining = iter(weights)
        logits = forward(workload.layers, inputs, lambda *shape: next(remaining))
        return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()

    def update(state, inputs, labels):
        weights, means, squares, count = state
        gradients = jax.grad(loss)(weights, inputs, labels)
        means = jax.tree.map(lambda mean, new: 0.9 * mean + 0.1 * new, means, gradients)
        squares = jax.tree.map(lambda square, new: 0.999 * square + 0.001 * new * new, squares, gradients)
        rate = 1e-3 * jnp.sqrt(1 - 0.999**count) / (1 - 0.9**count)
        weights = [
            w - rate * m / (jnp.sqrt(s) + 1e-8) for w, m, s in zip(weights, means, squares, strict=True)
        ]
        return weights, means, squares, count + 1

    jitted = jax.jit(update, donate_argnums=0)
    state = [(weights, *([jnp.zeros_like(w) for w in weights] for _ in range(2)), jnp.ones(()))]

    def step():
        state[0] = jitted(state[0], inputs, labels)

    return step, lambda: jax.block_until_ready(state)
