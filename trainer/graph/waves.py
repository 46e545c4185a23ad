"""The sine, as a polynomial, so that it needs no primitive and every backend and export agree on it."""

import math

from trainer.graph.operations import maximum, minimum, where, with_gradient
from trainer.graph.tensor import Tensor, constant


def acute_sine(angle: Tensor, degree: int = 15) -> Tensor:
    """The Taylor series. Up to a right angle, degree 15 is exact to 1e-11, and degree 11 to 1e-7."""
    square, series = angle * angle, constant(1.0)
    for power in range(degree, 1, -2):
        series = 1 - series * square * (1 / (power * (power - 1)))
    return angle * series


def wave(turns: Tensor) -> Tensor:
    """sin(2 pi turns), for fewer turns than an int32 holds."""
    return with_gradient(
        _wave(turns), [turns], lambda upstream, result: [upstream * _wave(turns + 0.25) * math.tau]
    )


def _wave(turns: Tensor) -> Tensor:
    rest = turns - (turns + where(turns < 0, -0.5, 0.5)).cast("int").cast("float")
    # Mirrored at the crest and at the trough, into a quarter turn either way.
    return acute_sine(maximum(minimum(rest, 0.5 - rest), -0.5 - rest) * math.tau, 11)
