"""Short computations that show whether a backend computes correctly on this machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from trainer import graph
from trainer.backends.interface import Array, Backend
from trainer.backends.reference import ReferenceBackend
from trainer.graph import BATCH, Computation, Geometry, Tensor
from trainer.graph.computation import Precision

# Float32 sums in another order, carried through the steps, differ by far less than this.
TOLERANCE = 1e-4
_ROWS, _STEPS = 50, 10


def differences_from_reference(backend: Backend) -> dict[str, float]:
    """For each check, the largest relative distance of a result from the reference's. It may be infinite."""
    differences = {}
    for name, check in _CHECKS.items():
        pairs = zip(check(backend), check(ReferenceBackend(np.float64)), strict=True)
        distances = [np.abs(actual - wanted).max() / np.abs(wanted).max() for actual, wanted in pairs]
        differences[name] = float(np.nan_to_num(distances, nan=np.inf).max())
    return differences


def _normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _results(
    backend: Backend,
    function: Callable[[Tensor], Sequence[Tensor]],
    values: Array,
    precision: Precision = "float32",
) -> list[Array]:
    x = graph.placeholder("x", (BATCH, *values.shape[1:]), "byte" if values.dtype == np.uint8 else "float")
    program = backend.compile(Computation([x], function(x), precision=precision), len(values) + 14)
    return program.run(values, rows=len(values))


def _training(backend: Backend) -> list[Array]:
    images, targets = graph.placeholder("images", (BATCH, 8, 8, 3)), graph.placeholder("targets", (BATCH, 10))
    weights = filters, readout = (
        graph.variable("filters", (3, 3, 3, 16)),
        graph.variable("readout", (1024, 10)),
    )
    features = graph.tanh(graph.convolution(images, filters, Geometry(padding=((1, 1), (1, 1)))))
    error = features.reshape(BATCH, -1) @ readout - targets
    gradients = graph.gradients((error * error).mean(), weights)
    updates = {weight: weight - gradient * 0.05 for weight, gradient in zip(weights, gradients, strict=True)}

    for weight in weights:
        backend.write(weight, 0.1 * _normal(*graph.concrete(weight.shape, 0)))
    batch = [_normal(*graph.concrete(each.shape, _ROWS)) for each in (images, targets)]
    program = backend.compile(Computation([images, targets], updates=updates), _ROWS + 14)
    program.run(*batch, rows=_ROWS, steps=_STEPS)
    return [backend.read(weight) for weight in weights]


def _functions(backend: Backend) -> list[Array]:
    def functions(x: Tensor) -> list[Tensor]:
        size = x * x + 1e-20
        return [graph.exp(x), graph.log(size), graph.sqrt(size), graph.sigmoid(x * 40), graph.tanh(x * 40)]

    return _results(backend, functions, _normal(_ROWS, 20))


def _missing_values(backend: Backend) -> list[Array]:
    values = _normal(_ROWS, 20)
    values[values > 1] = np.nan
    return _results(backend, lambda x: [graph.where(graph.is_nan(x), 7.0, x).sum(1)], values)


def _maxima(backend: Backend) -> list[Array]:
    def softmax(x: Tensor) -> list[Tensor]:
        masked = x.pad(1, 2, 3, -np.inf)
        return [masked.max(1), graph.exp(masked - masked.max(1, keepdims=True))]

    return _results(backend, softmax, _normal(_ROWS, 20) - 9)


def _bytes(backend: Backend) -> list[Array]:
    values = np.arange(_ROWS * 21).astype(np.uint8).reshape(_ROWS, 3, 7)
    return _results(backend, lambda x: [x.permute(0, 2, 1).cast("float")], values)


def _recurrence(backend: Backend) -> list[Array]:
    def recurrent(x: Tensor) -> list[Tensor]:
        weight = graph.constant(0.1 * _normal(24, 24))
        (states,) = graph.scan(
            lambda state, step: [graph.tanh(state[0] @ weight + step[0])], [x[:, 0]], [x.permute(1, 0, 2)]
        )
        return [states, *graph.gradients(states.sum(), [x])]

    return _results(backend, recurrent, _normal(_ROWS, 9, 24))


def _bfloat16(backend: Backend) -> list[Array]:
    # Small whole numbers lose nothing when they are rounded. The product is large enough for the way of large
    # layers.
    weight = graph.variable("weight", (328, 328))
    backend.write(weight, np.round(4 * _normal(328, 328)))
    return _results(backend, lambda x: [x @ weight], np.round(4 * _normal(_ROWS, 21, 328)), "bfloat16")


_CHECKS = {
    "training": _training,
    "exp, log and square root": _functions,
    "missing values": _missing_values,
    "masked maxima": _maxima,
    "bytes": _bytes,
    "a recurrent loop": _recurrence,
    "bfloat16": _bfloat16,
}
