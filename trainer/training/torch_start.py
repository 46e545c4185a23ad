"""First weights from a safetensors file with PyTorch's names and layouts."""

import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from trainer.backends.interface import Array
from trainer.data.notes import listed
from trainer.data.preprocessing import Preprocessing, Shape
from trainer.errors import ModelFileError
from trainer.layers import Network
from trainer.model.safetensors_file import as_float32, mapped_tensors
from trainer.model.state_dict import TorchTensor, torch_modules
from trainer.model.tensors import LazyArray, Values
from trainer.observer import Observer

# A zip archive, as torch.save writes, and pickle's protocols 2 to 5.
_PICKLE_START = re.compile(rb"PK\x03\x04|\x80[\x02-\x05][^\x00]")
# What DataParallel and torch.compile put before every name.
_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+(?=.+\.)")


def refuse_pickle(path: Path) -> None:
    if path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as file:
            is_pickle = _PICKLE_START.match(file.read(4))
        if is_pickle:
            raise ModelFileError(
                f"{path}: is a pickle, which could run code and is never read. In PyTorch, save the module "
                'with safetensors.torch.save_model(module, "weights.safetensors").'
            )


def torch_weights(
    path: Path, network: Network, preprocessing: Preprocessing, observer: Observer
) -> dict[str, Values]:
    """The weights of each layer that matches a module whole, with a report of which did."""
    ours, tensors = torch_modules(preprocessing, network), _read(path)
    theirs = _by_module(tensors, {_key(layer) for layer in ours})
    partners = _partners(list(ours), list(theirs))
    weights: dict[str, Values] = {}
    taken, unfit = [], []
    for layer, module in partners.items():
        wanted = {each.name: each.shape for each in ours[layer].values()}
        if misfit := _misfit(wanted, {name: values.shape for name, values in theirs[module].items()}):
            unfit.append(f"{layer} ({misfit})")
            continue
        taken.append(layer if layer == module else f"{layer} (from {module})")
        for name, tensor in ours[layer].items():
            if not np.isfinite(as_float32(stored := theirs[module][tensor.name])).all():
                raise ModelFileError(f"{path}: {module}.{tensor.name} holds NaN or infinite values.")
            weights[name] = LazyArray(tensor.own_shape, np.float32, functools.partial(_ours, tensor, stored))
    if not taken:
        raise ModelFileError(
            f"No layer here matches a module of {path} in name and shape. It has "
            f"{listed(list(theirs), 12) or 'no floating-point tensors'}. "
            + (
                f"These differ: {', '.join(unfit)}."
                if unfit
                else "Give each layer its module's `name`, with _ for a dot."
            )
        )
    groups = {
        f"Taken from {path}": taken,
        "Started afresh, having another shape there": unfit,
        "Started afresh, having no module of that name there": [
            each for each in ours if each not in partners
        ],
        "Left behind, having no layer of that name here": [
            each for each in theirs if each not in partners.values()
        ],
    }
    report_groups(groups, observer)
    return weights


def report_groups(groups: Mapping[str, list[str]], observer: Observer) -> None:
    for heading, layers in groups.items():
        if layers:
            observer.status(f"{heading}: {', '.join(layers)}.")


def _read(path: Path) -> dict[str, Array]:
    try:
        return mapped_tensors(path)
    except OSError as error:
        raise ModelFileError(f"{path}: cannot be read: {error.strerror or error}.") from None
    except ValueError as error:
        refuse_pickle(path)
        raise ModelFileError(f"{path}: is damaged: {error}.") from None


def _ours(tensor: TorchTensor, stored: Array) -> Array:
    return tensor.from_torch(as_float32(stored))


def _key(name: str) -> str:
    """The name that a user gives a layer can hold no dot."""
    return name.replace(".", "_")


def _by_module(tensors: Mapping[str, Array], layers: set[str]) -> dict[str, dict[str, Array]]:
    """A module such as an attention's `out_proj` is part of its parent, unless a layer has its name."""
    modules: dict[str, dict[str, Array]] = {}
    for full_name, values in tensors.items():
        module, _, name = _WRAPPERS.sub("", full_name).rpartition(".")
        parent, _, child = module.rpartition(".")
        if parent and child in ("out_proj", "projection") and _key(module) not in layers:
            module, name = parent, f"{child}.{name}"
        modules.setdefault(module, {})[name] = values
    return modules


def _partners(layers: list[str], modules: list[str]) -> dict[str, str]:
    """By name, or else in order if the modules are numbered as in an nn.Sequential or there is only one."""
    by_key = {_key(module): module for module in modules}
    named = {layer: by_key[_key(layer)] for layer in layers if _key(layer) in by_key}
    if named or not all(re.fullmatch(r"([0-9]{1,9}\b\.?)*", module) for module in modules):
        return named
    ordered = sorted(modules, key=lambda module: list(map(int, re.findall("[0-9]+", module))))
    return dict(zip(layers, ordered, strict=False))


def _misfit(wanted: Mapping[str, Shape], found: Mapping[str, Shape]) -> str:
    """The first difference, in PyTorch's names and shapes."""
    for name in {**wanted, **found}:
        if wanted.get(name) != found.get(name):
            here, there = (list(each[name]) if name in each else "absent" for each in (wanted, found))
            return f"{name} is {here} here and {there} there"
    return ""
