"""Tensors that stay where they are, in a file or a backend, until one of them is needed."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from trainer import graph
from trainer.backends.interface import Array, Backend


class LazyArray:
    """An array's shape and type. `np.asarray` fetches the values each time, and nothing keeps them."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, fetch: Callable[[], Array] | None = None):
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._fetch = fetch

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        assert self._fetch, "Only the rank that made a lazy array has its values."
        return np.array(self._fetch(), dtype, copy=copy or None)

    def __reduce__(self) -> tuple[Any, ...]:
        """Other ranks learn the shape, and get the values one tensor at a time."""
        return LazyArray, (self.shape, self.dtype)

    def copy_to(self, destination: Array) -> None:
        destination[...] = np.asarray(self)


Values: TypeAlias = Array | LazyArray


def copy_values(values: Values, destination: Array) -> None:
    if isinstance(values, LazyArray):
        values.copy_to(destination)
    else:
        destination[...] = values


def lazy_variable(variable: graph.Tensor, fetch: Callable[[], Array]) -> LazyArray:
    return LazyArray(graph.concrete(variable.shape, 0), graph.NUMPY_TYPES[variable.dtype], fetch)


def held_by(backend: Backend, variables: Mapping[str, graph.Tensor]) -> dict[str, LazyArray]:
    """The variables by name, with whatever values they have when they are fetched."""
    return {
        name: lazy_variable(variable, functools.partial(backend.view, variable))
        for name, variable in variables.items()
    }
