"""Training data that Python hands over, in place of the file that a config would name."""

import os
from collections.abc import Sequence
from typing import Any

from trainer.config import specs
from trainer.data.readers.frames import as_matrix, has_names, with_targets
from trainer.errors import DataError, InputError

_TRAINING_KEYS = {"table": ("path",), "series": ("path",), "arrays": ("inputs", "targets")}
TRAINING_FILES = {f"data.{kind}.{key}" for kind, keys in _TRAINING_KEYS.items() for key in keys}
"""The options that data in memory stands for."""


def is_pair(data: Any) -> bool:
    """Whether it is (inputs, targets)."""
    return type(data) is tuple and len(data) == 2


def is_in_memory(data: specs.DataConfig) -> bool:
    return any(getattr(data.options, key) is None for key in _TRAINING_KEYS.get(data.kind, ()))


def with_data(config: specs.Config, data: Any) -> specs.Config:
    """The config without the files that `data` replaces, and with names for an array's columns."""
    if isinstance(data, str | os.PathLike):
        raise InputError(
            "`data` takes a data frame, a dict of columns or arrays. For another file, pass "
            f"overrides={{'data.path': {os.fspath(data)!r}}}."
        )
    kind, options = config.data.kind, config.data.options
    if kind not in _TRAINING_KEYS:
        raise config.data.error(f"`{kind}` reads files. For data in memory, use table, series or arrays.")
    if kind == "arrays" and not is_pair(data):
        raise config.data.error("`arrays` takes a pair in memory: data=(inputs, targets).")
    changes: dict[str, Any] = dict.fromkeys(_TRAINING_KEYS[kind])
    if isinstance(options, specs.TableConfig) and not options.columns:
        changes["columns"] = tuple(array_columns(data, options.target))
    return config.replace(data=config.data.replace(options=options.replace(**changes)))


def array_columns(data: Any, targets: Sequence[str]) -> list[str]:
    """x0, x1 and so on for an array, then any separate targets. Nothing for columns that have names."""
    inputs, further = (data[0], targets) if is_pair(data) else (data, ())
    if has_names(inputs):
        return []
    if len(shape := as_matrix(inputs).shape) != 2:
        advice = " For images or sequences, write a config with `data: arrays`." * (len(shape) > 2)
        raise DataError(
            "A table is a data frame, a dict of columns, or an array of rows and columns, but this "
            f"{type(inputs).__name__} has the shape {shape}.{advice}"
        )
    return [*(f"x{position}" for position in range(shape[1])), *further]


def table_source(options: specs.TableConfig, data: Any) -> Any:
    if data is None and options.path is None:
        raise options.error(
            "The data needs 'path', the table's file. In Python, you can pass `data` instead."
        )
    if data is None:
        return options.path
    return with_targets(data[0], data[1], options.target) if is_pair(data) else data


def array_sources(options: specs.ArraysConfig, data: Any) -> tuple[Any, Any]:
    """The inputs and the targets."""
    if data is None and (absent := [key for key in _TRAINING_KEYS["arrays"] if not getattr(options, key)]):
        raise options.error(f"arrays needs '{absent[0]}'. In Python, you can pass `data` instead.")
    inputs, targets = data or (options.inputs, options.targets)
    return inputs, targets
