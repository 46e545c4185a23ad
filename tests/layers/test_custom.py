"""The operations of a user's function, its mistakes, and traces that no function made."""

import math
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.layers.custom_functions import gated, stored_layer
from tests.layers.trials import apply, assert_gradient
from trainer import ConfigError, ops
from trainer.backends import open_backend
from trainer.backends.reference import ReferenceBackend
from trainer.layers.custom import operations

pytest_plugins = ["tests.backends_under_test"]

X = np.random.default_rng(0).normal(size=(3, 4, 5))
MATRIX = np.arange(10.0).reshape(5, 2) / 10


def _softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


# A function of tensors, and the same for NumPy where it is written differently.
OPERATIONS = [
    (lambda x: (2 - x) / (3 + x * x) + 1 / (1 + abs(-x)), None),
    (lambda x: x**3 + (abs(x) + 1) ** -2 + x**0 + abs(x) ** 1.5 + 2**x, None),
    (lambda x: x * (x > 0) + ((x <= 0.5) & ~(x < -1) | (x >= 2)) + (x == x) * 2.0 + (x != x), None),
    (lambda x: np.float32(2) * x - np.arange(5) * x + x * np.arange(4)[:, None], None),
    (lambda x: x.sum(1) + x.mean(axis=(1, 2))[:, None] * x.max(-2) - x.min(1, keepdims=True)[:, 0], None),
    (lambda x: x[:, 1:, ::2][..., None, -1] + x[:, :-1, 0, None], None),
    (lambda x: x.transpose(0, 2, 1).reshape(x.shape[0], -1, 2), None),
    (lambda x: x @ MATRIX + (x @ MATRIX[:, 0])[..., None] + x @ x.transpose(0, 2, 1)[..., :2], None),
    (lambda x: ops.einsum("bti, bsi -> bts", x, x), lambda x: x @ x.transpose(0, 2, 1)),
    (lambda x: ops.exp(x) + ops.log(x * x) + ops.log1p(x * x), lambda x: np.exp(x) + np.log(x**2 + x**4)),
    (lambda x: ops.sqrt(x * x) * ops.tanh(x), lambda x: abs(x) * np.tanh(x)),
    (lambda x: ops.sin(3 * x) + ops.cos(x), lambda x: np.sin(3 * x) + np.cos(x)),
    (lambda x: ops.erf(x) + ops.sigmoid(x), lambda x: np.vectorize(math.erf)(x) + 1 / (1 + np.exp(-x))),
    (lambda x: ops.softplus(x) + ops.relu(x), lambda x: np.logaddexp(x, 0) + np.maximum(x, 0)),
    (
        lambda x: ops.clip(x, -1, 0.5) + ops.where(x > 0, 1, x),
        lambda x: x.clip(-1, 0.5) + np.where(x > 0, 1, x),
    ),
    (lambda x: ops.softmax(x, 1) + ops.log_softmax(x), lambda x: _softmax(x, 1) + np.log(_softmax(x, -1))),
    (
        lambda x: ops.softmax(ops.where(np.arange(5) < 1, -np.inf, x))[..., 1:],
        lambda x: _softmax(x[..., 1:], -1),
    ),
    (lambda x: ops.stack([x, -x], 1), lambda x: np.stack([x, -x], 1)),
    (lambda x: ops.concat([x, ops.pad(x, 2, 1, 0)]), lambda x: np.concatenate([x, x[..., :1] * 0, x], -1)),
]


@pytest.mark.parametrize(("function", "in_numpy"), OPERATIONS)
def test_an_operation_and_its_gradient_are_numpys(function, in_numpy):
    expected = in_numpy or function
    upstream = np.random.default_rng(2).normal(size=expected(X).shape[1:])
    output, gradient = apply(ReferenceBackend(np.float64), [stored_layer(function, (4, 5))], X, upstream)
    # The sine is a polynomial that is good to 1e-7.
    assert_allclose(output, expected(X), atol=2e-7)
    assert_gradient(lambda x: (expected(x) * upstream).sum(), X, gradient)


@pytest.mark.thorough
def test_the_operations_on_each_backend(backend):
    def every(x):
        return ops.concat([function(x).reshape(x.shape[0], -1) for function, _ in OPERATIONS])

    layers, x = [stored_layer(every, (4, 5))], X.astype(np.float32)
    for found, expected in zip(
        apply(backend, layers, x, 1.0), apply(open_backend("reference"), layers, x, 1.0), strict=True
    ):
        assert_allclose(found, expected, atol=1e-5 * abs(expected).max())


def test_random_numbers_are_for_training_only():
    def noisy(x, scope):
        return ops.concat([scope.normal(x), scope.uniform(x)]) if scope.training else ops.concat([x, x])

    layers, x, backend = [stored_layer(noisy, (50, 1))], np.ones((200, 50, 1)), open_backend("reference")
    drawn = apply(backend, layers, x, training=True)
    assert_allclose(drawn.mean((0, 1)), [0, 0.5], atol=0.03)
    assert_allclose(drawn.std((0, 1)), [1, 12**-0.5], atol=0.03)
    assert (apply(backend, layers, x) == 1).all()


def _assigns(x):
    x[:, 0] = 1


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.max(1) > 0 else -x, r"test_custom.py:\d+: .* cannot test one. Use ops.where"),
        (lambda x: max(x, 0), "Use ops.where"),
        (lambda x: np.exp(x), "NumPy cannot compute with it. Use the functions of trainer.ops"),
        (lambda x: np.where(x > 0, x, 0), "NumPy cannot compute"),
        (lambda x: np.array(x), "NumPy cannot compute"),
        (lambda x: math.exp(x), "no number for Python or math"),
        (lambda x: sum(x), "nothing can loop over it"),
        (_assigns, "cannot be changed"),
        (lambda x: x[:, ::-1], "a slice with a positive step"),
        (lambda x: x - x.mean(), "axis 0 is the batch"),
        (lambda x: x.transpose(1, 0, 2), "would mix rows"),
        (lambda x: ops.einsum("bij,bij->ij", x, x), "would mix rows"),
        (lambda x: x.reshape(-1, 5), "keeps the batch first"),
        (lambda x: x + np.ones(3), r"add does not fit \(batch, 4, 5\) and \(3,\)"),
        (lambda x: None, "must return one tensor"),
        (lambda x, y: x, "missing 1 required positional argument"),
        (lambda x: x + random.random(), "does something else at each call"),
        (lambda x, scope: x + scope.uniform(x), "under `if scope.training:`"),
        (lambda x, scope: x + scope.parameter("a") if scope.training else x, "the same ones in training"),
        (lambda x, scope: x + scope.parameter("a", x.shape), "has no batch axis"),
        (lambda x: sum(x * k for k in range(10**9)), "may have 500 operations"),
        (lambda x: x.sum(1) @ np.ones((5, 5000)), "20,000 constants"),
        (lambda x: ops.concat([x] * 500), "may have 500 operations"),
        (lambda x: ops.pad(x, 1, 2**25, 0), "may compute 67,308,864"),
    ],
)
def test_a_mistake_is_explained(function, words):
    with pytest.raises(ConfigError, match=words):
        stored_layer(function, (4, 5))


def test_a_trace_serves_any_size_that_it_did_not_read():
    backend, layers = open_backend("reference"), [stored_layer(gated, (4, 5))]
    assert_allclose(apply(backend, layers, X[:, :2]), apply(backend, layers, X)[:, :2], rtol=1e-6)
    with pytest.raises(ConfigError, match="reads the length of axis 2, which was 5 and is now 3"):
        apply(backend, layers, X[..., :3])


def _forged(*after_input):
    first = {"name": "input", "sizes": [0, 3]}
    return [{"custom": {"function": "f", "traces": [{"prediction": [first, *after_input]}]}}]


@pytest.mark.parametrize(
    ("forged", "words"),
    [
        ([{"name": "__import__", "text": "os"}], "there is no operation"),
        ([{"name": "exp", "inputs": [1]}], "does not come before it"),
        ([{"name": "exp", "inputs": [-1]}], "does not come before it"),
        ([{"name": "add", "inputs": [0]}], "add does not fit"),
        ([{"name": "input", "sizes": [1, 3]}], "does not fit the inputs"),
        ([{"name": "select", "inputs": [0], "sizes": [1, 4]}], "does not fit"),
        ([{"name": "slice", "inputs": [0], "sizes": [1, 3, 0, -1]}], "does not fit"),
        ([{"name": "pad", "inputs": [0], "sizes": [1, -2, 0]}], "does not fit"),
        ([{"name": "pad", "inputs": [0], "sizes": [1, 2**31 - 1, 0]}], "268,435,456 values"),
        ([{"name": "reshape", "inputs": [0], "sizes": [0, -4, -5]}], "does not fit"),
        ([{"name": "constant", "sizes": [9], "values": [1.0]}], "does not fit"),
        ([{"name": "constant", "values": [math.nan]}], "a constant is NaN"),
        ([{"name": "parameter", "text": "w", "sizes": [2**20, 2**20]}], "268,435,456 values"),
        ([{"name": "parameter", "text": "../w"}], "letters, digits and underscores"),
        ([{"name": "einsum", "inputs": [0, 0], "text": "bii,bii->b"}], "needs the likes of"),
        ([{"name": "uniform", "inputs": [0]}], "in training"),
        ([{"name": "constant", "values": [1.0]}], "must have the batch"),
        ([{"name": "negate", "inputs": [0]}] * 500, "may have 500 operations"),
        ([{"name": "concat", "inputs": [0] * 20_000, "sizes": [2]}], "may have 500 operations"),
        ([{"name": "pad", "inputs": [0], "sizes": [1, 2**25, 0]}], "may compute 67,308,864"),
        (
            [
                {"name": "pad", "inputs": [0], "sizes": [1, 996, 0]},
                {"name": "pad", "inputs": [1], "sizes": [2, 995, 0]},
                {"name": "matmul", "inputs": [2, 2]},
            ],
            "computes 1,001,005,020 values and products",
        ),
    ],
)
def test_a_forged_trace_is_refused(forged, words):
    with pytest.raises(ConfigError, match=words):
        apply(open_backend("reference"), _forged(*forged), X)


@pytest.mark.thorough
def test_a_random_trace_is_refused_or_runs():
    names = [*operations._ARITHMETIC, *operations._LOGIC, *[*operations._ALONG_AXES] * 4]
    names += ["input", "mask", "constant", "parameter", "where", "concat", "einsum"] * 2
    draw, runs = random.Random(0), 0
    for _ in range(40):
        kept = []
        for _ in range(60):
            operation = {
                "name": draw.choice(names),
                "inputs": [
                    draw.randint(max(len(kept) - 3, 0), len(kept))
                    for _ in range(draw.choice([0, 1, 1, 2, 3]))
                ],
                "sizes": [draw.randint(-2, 4) for _ in range(draw.randint(0, 4))],
                "values": [1.5] * draw.randint(0, 1),
                "text": draw.choice(["w", "bij,bik->bjk"]),
            }
            last = {"name": "concat", "inputs": [len(kept) + 1], "sizes": [-1]}
            try:
                with np.errstate(all="ignore"):
                    output, gradient = apply(
                        open_backend("reference"), _forged(*kept, operation, last), X, 1.0
                    )
            except ConfigError:
                continue
            assert len(output) == len(X) and gradient.shape == X.shape
            kept, runs = [*kept, operation], runs + 1
    assert runs > 300


@pytest.mark.thorough
def test_the_longest_function_compiles():
    def deep(x):
        for _ in range(248):
            x = ops.tanh(x) * 1.01
        return x

    layers, x = [stored_layer(deep, (4, 5))], X.astype(np.float32)
    found, expected = (apply(open_backend(name), layers, x, 1.0) for name in ("native", "reference"))
    assert_allclose(found, expected, atol=1e-4)
