"""How weights start. Shapes put the outputs last and the inputs before them, after any kernel axes."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from trainer.config import specs

Array: TypeAlias = NDArray[Any]
Sizes: TypeAlias = tuple[int, ...]
Initializer: TypeAlias = Callable[[Sizes, "np.random.Generator"], Array]


def constant(value: float) -> Initializer:
    return lambda shape, random: np.full(shape, value, np.float32)


def normal(deviation: float, mean: float = 0) -> Initializer:
    return lambda shape, random: random.standard_normal(shape, np.float32) * deviation + mean


def uniform(low: float, high: float) -> Initializer:
    return lambda shape, random: random.random(shape, np.float32) * (high - low) + low


def _scaled(fan: Callable[[Sizes], float], is_uniform: bool) -> Initializer:
    """Values with a variance of 2 / fan."""

    def draw(shape: Sizes, random: "np.random.Generator") -> Array:
        deviation = math.sqrt(2 / fan(shape))
        limit = math.sqrt(3) * deviation
        return (uniform(-limit, limit) if is_uniform else normal(deviation))(shape, random)

    return draw


def _fan_in(shape: Sizes) -> int:
    return math.prod(shape[:-1])


def _both_fans(shape: Sizes) -> int:
    return _fan_in(shape) + math.prod(shape[:-2]) * shape[-1]


def unit_rows(shape: Sizes, random: "np.random.Generator") -> Array:
    """Normal vectors of about unit length, for embeddings."""
    return normal(shape[-1] ** -0.5)(shape, random)


zeros = constant(0)
ones = constant(1)
glorot_uniform = _scaled(_both_fans, is_uniform=True)


def chosen(spec: specs.Initializer | None, default: Initializer) -> Initializer:
    """The initializer that a config asks for, if it asks for one."""
    if spec is None:
        return default
    match spec.kind:
        case "glorot_uniform" | "glorot_normal":
            return _scaled(_both_fans, is_uniform=spec.kind == "glorot_uniform")
        case "he_uniform" | "he_normal":
            return _scaled(_fan_in, is_uniform=spec.kind == "he_uniform")
        case "normal":
            return normal(spec.options.deviation, spec.options.mean)
        case "uniform":
            return uniform(spec.options.low, spec.options.high)
        case "constant":
            return constant(spec.options.value)
