"""The GPU backend: one kernel generator, and runtimes for wgpu and CUDA. This module finds the devices."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from trainer.backends.gpu.backend import GpuBackend
from trainer.backends.gpu.device import Device
from trainer.errors import InputError


@dataclass(frozen=True)
class Offer:
    """A device that can be opened."""

    name: str
    open: Callable[[], Device]
    software: bool = False
    advice: str = ""
    """How to get a better one."""


@dataclass(frozen=True)
class Search:
    """A runtime's devices. If none is a real GPU, `advice` says why, and what to install."""

    offers: list[Offer] = field(default_factory=list)
    advice: str = ""
    is_mismatched: bool = False
    """Whether there is a GPU for it, which only the installed libraries do not suit."""


def find_cuda() -> Search:
    try:
        from trainer.backends.gpu import cuda
    except ImportError as error:
        return Search(advice=_import_advice(error, "an NVIDIA GPU", "cuda", ("cuda", "cuda.core")))
    try:
        offers = [Offer(gpu.name, functools.partial(cuda.CudaDevice, gpu)) for gpu in cuda.gpus()]
    except cuda.MismatchError as error:
        return Search(advice=str(error), is_mismatched=True)
    except RuntimeError as error:
        return Search(advice=f"CUDA needs an NVIDIA GPU with driver 580 or later. It reported: {error}")
    return Search(offers, "" if offers else "CUDA found no GPU of compute capability 7.5 or later.")


def find_wgpu() -> Search:
    try:
        from trainer.backends.gpu import webgpu
    except ImportError as error:
        return Search(advice=_import_advice(error, "an AMD, Intel, Apple or NVIDIA GPU", "gpu", ("wgpu",)))
    from trainer.backends.gpu.isolation import IsolatedDevice

    offers = [
        Offer(
            webgpu.describe(adapter),
            functools.partial(IsolatedDevice, functools.partial(webgpu.open_adapter, number)),
            webgpu.is_software(adapter),
        )
        for number, adapter in enumerate(webgpu.adapters())
    ]
    advice = "wgpu found no GPU. Install your GPU's driver, which on Linux must include Vulkan."
    return Search(offers, advice if all(offer.software for offer in offers) else "")


def _import_advice(error: ImportError, devices: str, extra: str, packages: Collection[str]) -> str:
    advice = f"For {devices}, run in a clone: pip install '.[{extra}]'"
    is_absent = error.name in packages
    return advice if is_absent else f"{advice}\n  What is installed now cannot be imported: {error}"


def find_devices(backend: str) -> list[Offer]:
    """The devices of `cuda`, `wgpu` or `gpu`. The last takes the first of those runtimes with a real GPU."""
    searches: list[Search] = []
    for find in {"cuda": [find_cuda], "wgpu": [find_wgpu], "gpu": [find_cuda, find_wgpu]}[backend]:
        search = find()
        offers = [offer for offer in search.offers if backend != "gpu" or not offer.software]
        if offers:
            remarks = (each.advice for each in searches if each.is_mismatched)
            advice = "".join(f"CUDA is faster than wgpu, but cannot be used. {remark}" for remark in remarks)
            return [replace(offer, advice=advice) for offer in offers]
        searches.append(search)
    lines = [
        f"The backend '{backend}' found no GPU to use.",
        *(search.advice for search in searches),
        "To use the CPU, choose --backend native.",
    ]
    raise InputError("\n  ".join(lines))


def choose(backend: str, number: int = 0) -> Offer:
    offers = find_devices(backend)
    if 0 <= number < len(offers):
        return offers[number]
    listed = "; ".join(f"{index} is {offer.name}" for index, offer in enumerate(offers))
    raise InputError(f"The backend '{backend}' has no device {number}: {listed}.")


def open_gpu(backend: str, number: int = 0) -> GpuBackend:
    offer = choose(backend, number)
    return GpuBackend(offer.open(), offer.advice)
