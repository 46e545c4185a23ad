"""Tells a wrong result from float32's rounding, by Monte Carlo arithmetic.

A result agrees if it is within `TOLERANCE` of the largest value of that same tensor. Some right results are
not: a sum may cancel to nothing but noise (the gradient of a bias before `batch_norm`), Adam divides such
noise by itself, and a ReLU's input may lie so near zero that rounding picks its side. So for a value that
misses, the float64 reference runs again with random errors of float32's size in every primitive. The miss is
explained only if those errors move that very value about as far.
"""

import numpy as np

from trainer.backends.reference import ReferenceBackend
from trainer.compiler.winograd import Winograd

# About a hundred roundings of float32.
TOLERANCE = 1e-5
# The largest error given to a primitive, in units in the last place: what `exp` and its like may be off.
_UNITS = 2
# A kink that rounding can cross is crossed in about a third of the samples, so 48 all miss it once in 1e8.
_SAMPLES = 48
# A backend's error is one more sample, which may be larger than those seen so far.
_MARGIN = 4
_TILE_AXES = {
    "convolution": (1, 2),
    "convolution_input_gradient": (1, 2),
    "convolution_weight_gradient": (0, 1),
}
_SUMS = {"sum", "fold", "scatter_add", "contract", *_TILE_AXES}
_ROUNDED = {"add", "subtract", "multiply", "divide", "exp", "log", "log1p", "sqrt", "tanh", "sigmoid", "erf"}


class NoisyReference(ReferenceBackend):
    """The reference in float64, with an error like the rounding of `precision` wherever that would round."""

    def __init__(self, seed, precision):
        super().__init__(np.float64)
        self.precision = precision
        self.error = _UNITS * float(np.finfo(precision).eps)
        self.random = np.random.default_rng(seed)

    def compile(self, computation, capacity=1, scratch=None):
        program = super().compile(computation, capacity)
        exact = program._evaluate
        rewritten = computation.rewritten(Winograd(lambda sizes: True))
        tiled = {tensor.label for tensor in rewritten.tensors() if tensor.op == "transform_tiles"}

        def noisy(tensor, values, rows):
            result = exact(tensor, values, rows)
            if tensor.dtype != "float":
                return result
            if tensor.op == "constant":
                return result.astype(self.precision).astype(np.float64)
            if tensor.op in _ROUNDED:
                rounds = result != result.astype(np.float32)
                return np.where(rounds, result * (1 + self.error * self._draws(result)), result)
            if tensor.op not in _SUMS:
                return result
            size = _size_of_sum(tensor, values, lambda operands: exact(tensor, operands, rows))
            if tensor.op in _TILE_AXES and tensor.label in tiled:
                # Winograd's method spreads its error over a tile and breaks ties, but keeps blanks.
                spread = size.max(_TILE_AXES[tensor.op], keepdims=True)
                spread = spread * (size > 0) if tensor.op == "convolution" else spread
                return result + spread * self.error * self.random.uniform(-1, 1, size.shape)
            if tensor.op == "sum":
                result = self._running_sum(values[tensor.inputs[0]], *tensor.args)
            return result + size * self.error * self._draws(result)

        program._evaluate = noisy
        return program

    def _running_sum(self, terms, axes):
        """Equal terms, as in a mean's gradient, all round the same way, which is no random walk."""
        last = np.moveaxis(terms, axes, range(-len(axes), 0))
        flat = last.reshape(*last.shape[: -len(axes)], -1)
        return np.cumsum(flat, -1, self.precision)[..., -1].astype(np.float64)

    def _draws(self, values):
        """From -1 to 1. Equal values get equal draws, since rounding keeps a tie."""
        key = self.random.integers(2**63, dtype=np.uint64) | np.uint64(1)
        bits = np.array(values).view(np.uint64) ^ self.random.integers(2**63, dtype=np.uint64)
        return ((bits ^ (bits >> np.uint64(32))) * key).astype(np.int64) / 2.0**63


def _size_of_sum(tensor, values, evaluate):
    """What a sum's error is in proportion to: the size of its terms, however they cancel."""
    size, terms = (
        evaluate({x: function(values[x]) if x.dtype == "float" else values[x] for x in tensor.inputs})
        for function in (np.abs, np.ones_like)
    )
    # One accumulator may add them all. Its roundings of half a unit make a random walk.
    growth = np.maximum(np.sqrt(terms) / 2 / _UNITS, 1)
    # Counting is exact.
    return np.where(size == np.round(size), 0, size * growth)


def assert_agrees(actual, run, start=None, tolerance=TOLERANCE, precision=np.float32):
    """Hold named arrays, computed in `precision`, against what `run(backend)` gives on the reference.

    An array that is also in `start` is judged by its change from there, which may be far smaller than it.
    Returns the names of the arrays in which a miss was explained by rounding.
    """
    expected, limits = run(ReferenceBackend(np.float64)), np.finfo(precision)
    assert actual.keys() == expected.keys()
    misses = {}
    for name, exact in expected.items():
        assert actual[name].shape == exact.shape, name
        assert np.isfinite(exact).all(), f"the reference's {name} is not finite"
        allowed = 0
        if exact.dtype.kind == "f":
            scale = np.abs(exact - (start or {}).get(name, 0)).max()
            # Storing a value rounds it, and flushes a denormal to zero.
            allowed = tolerance * scale + _UNITS * limits.eps * np.abs(exact) + limits.tiny
        if not ((miss := np.abs(actual[name] - exact) - allowed) <= 0).all():
            misses[name] = miss
    missed = list(misses)
    for seed in range(_SAMPLES):
        if not misses:
            break
        sample = run(NoisyReference(seed, precision))
        for name, miss in list(misses.items()):
            misses[name] = np.where(miss <= _MARGIN * np.abs(sample[name] - expected[name]), 0, miss)
            if not misses[name].any():
                del misses[name]
    assert not misses, "; ".join(
        f"{name} is off by {miss.max():.2g} in {np.count_nonzero(miss)} of {miss.size} values, "
        f"whose largest is {np.abs(expected[name]).max():.2g}"
        for name, miss in misses.items()
    )
    return missed
