"""A pretrained model's weights, from safetensors files alone. Each is read only when a backend takes it."""

import functools
import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

import numpy as np

from trainer.data.preprocessing import Array
from trainer.layers import Network
from trainer.model.safetensors_file import as_float32, mapped_tensors
from trainer.model.tensors import LazyArray, lazy_variable
from trainer.observer import Observer
from trainer.pretrained.family import Source, architecture_of
from trainer.pretrained.repository import (
    CONFIG_FILE,
    FROM_SCRATCH,
    PretrainedError,
    Repository,
    open_repository,
)

_WHOLE, _INDEX = "model.safetensors", "model.safetensors.index.json"
_PICKLES = ("pytorch_model.bin", "pytorch_model.bin.index.json")


def pretrained_weights(network: Network, taken: Collection[str], observer: Observer) -> dict[str, LazyArray]:
    """Those of each pretrained body, apart from the `taken`. A body that needs none is not downloaded."""
    found = {}
    for use in network.bodies:
        nodes, options = {node.name for node in use.nodes}, use.spec.options
        wanted = [name for name in network.weights if name.rpartition(".")[0] in nodes and name not in taken]
        if not wanted:
            continue
        try:
            repository = open_repository(options.model, options.revision, observer)
            architecture = architecture_of(repository)
            tensors = {architecture.rename(name): each for name, each in _tensors(repository).items()}
            sources = architecture.sources()
            for name in wanted:
                source, variable = (
                    sources.get(name.removeprefix(f"{use.name}.")),
                    network.weights[name].variable,
                )
                if source is None:
                    raise PretrainedError(f"{repository.name} has changed, and has no weights for {name}.")
                _check(repository, source, tensors, variable.shape)
                found[name] = lazy_variable(variable, functools.partial(_converted, source, tensors))
        except PretrainedError as error:
            raise options.error(str(error), "model") from None
    return found


def _converted(source: Source, tensors: Mapping[str, Array]) -> Array:
    return source.convert(*(as_float32(tensors[name]) for name in source.names))


def _check(repository: Repository, source: Source, tensors: Mapping[str, Array], shape: object) -> None:
    mismatch = f"The weights of {repository.name} do not fit its {CONFIG_FILE}"
    if missing := [name for name in source.names if name not in tensors]:
        raise PretrainedError(f"{mismatch}: they have no floats called {missing[0]}.")
    # Stand-ins of the same shapes, so that nothing is read yet.
    blanks = [np.broadcast_to(np.int8(0), tensors[name].shape) for name in source.names]
    try:
        fits = source.convert(*blanks).shape == shape
    except (ValueError, IndexError):
        fits = False
    if not fits:
        raise PretrainedError(f"{mismatch}: {source.names[0]} has the shape {blanks[0].shape}.")


def _tensors(repository: Repository) -> dict[str, Array]:
    path = repository.find(_WHOLE, _INDEX)
    if path is None:
        only = (
            "only a .bin file, which is a pickle and could run code"
            if any(map(repository.has, _PICKLES))
            else ""
        )
        raise PretrainedError(
            f"{repository.name} has {only or f'no {_WHOLE}'}. Only safetensors files are read: choose a model"
            f" or a revision that has one. {FROM_SCRATCH}"
        )
    if path.name == _WHOLE:
        return _mapped(repository, path)
    shards = set(map(str, repository.settings(_INDEX).section("weight_map").values.values()))
    if any(PurePosixPath(shard).name != shard or not shard.endswith(".safetensors") for shard in shards):
        raise repository.damaged(path, "it names other files than the safetensors files beside it")
    return {
        name: values
        for shard in sorted(shards)
        for name, values in _mapped(repository, repository.file(shard)).items()
    }


def _mapped(repository: Repository, path: Path) -> dict[str, Array]:
    try:
        tensors = mapped_tensors(path)
    except ValueError as error:
        raise repository.damaged(path, str(error)) from None
    except OSError as error:
        raise PretrainedError(f"{path} cannot be read: {error.strerror or error}.") from None
    if digest := repository.sha256(path):
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                raise repository.damaged(path, "it does not match its checksum")
    return tensors
