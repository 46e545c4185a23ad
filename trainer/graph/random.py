"""Random numbers as hashes of a key and a position, so that every backend and every resumed run agrees."""

from __future__ import annotations

from collections.abc import Sequence

from trainer.graph.operations import arange, bounded, maximum, where
from trainer.graph.tensor import BATCH, Size, Tensor, constant, fixed_size

# 2^32 over the golden ratio: odd, so multiplying by it spreads neighbours without merging any.
_SPREAD = 0x9E3779B9
# A row stays where it was, beyond chance, once in 2^24 shuffles.
_SHUFFLE_ROUNDS = 24


def _hash(x: Tensor) -> Tensor:
    """A bijection on 32 bits, with the constants of Wellons's lowbias32."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


def random_key(*parts: Tensor | int) -> Tensor:
    """Mix whole numbers, such as a seed, a step and a layer's number, into one key."""
    key = constant(0x243F6A88)
    for part in parts:
        key = _hash(key + (part if isinstance(part, Tensor) else constant(part % 2**32)) * _SPREAD)
    return key


def uniform(key: Tensor, shape: Sequence[Size]) -> Tensor:
    """Floats in [0, 1). A row's values depend on its place in the batch, which comes first if present."""
    if shape and shape[0] is BATCH:
        width = fixed_size(shape)
        position = arange(BATCH)[:, None] * width + arange(width)
    else:
        position = arange(fixed_size(shape))
    return bounded((_hash(position * _SPREAD + key) >> 8).cast("float") * 2.0**-24).reshape(shape)


def permutation(count: int, key: Tensor) -> Tensor:
    """The numbers below `count` in random order, each found on its own by a swap-or-not shuffle."""
    keys = random_key(key, arange(_SHUFFLE_ROUNDS))
    pivots = (_hash(keys) >> 1) % count
    position = arange(count)
    for turn in range(_SHUFFLE_ROUNDS):
        partner = pivots[turn] - position
        partner = where(partner < 0, partner + count, partner)
        position = where(_hash(maximum(position, partner) ^ keys[turn]) < 0, partner, position)
    return position
