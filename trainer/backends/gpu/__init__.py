"""The GPU backend: one kernel generator, and runtimes for wgpu and CUDA. This module finds the devices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field

from trainer.backends.gpu.backend import GpuBackend
from trainer.backends.gpu.device import Device
from trainer.errors import InputError


@dataclass(frozen=True)
class Offer:
    """A device that can be opened."""

    name: str
    open: Callable[[], Device]
    software: bool = False


@dataclass(frozen=True)
class Search:
    """A runtime's devices. If none is a real GPU, `advice` says why, and what to install."""

    offers: list[Offer] = field(default_factory=list)
    advice: str = ""


def find_cuda() -> Search:
    try:
        from trainer.backends.gpu import cuda
    except ImportError:
        return Search(advice="For an NVIDIA GPU, run in a clone: pip install '.[cuda]'")
    try:
        offers = [Offer(gpu.name, functools.partial(cuda.CudaDevice, gpu)) for gpu in cuda.gpus()]
    except RuntimeError as error:
        return Search(advice=f"CUDA needs an NVIDIA GPU with driver 580 or later. It reported: {error}")
    return Search(offers, "" if offers else "CUDA found no GPU of compute capability 7.5 or later.")


def find_wgpu() -> Search:
    try:
        from trainer.backends.gpu import webgpu
    except ImportError:
        return Search(advice="For an AMD, Intel, Apple or NVIDIA GPU, run in a clone: pip install '.[gpu]'")
    offers = [
        Offer(webgpu.describe(each), functools.partial(webgpu.WgpuDevice, each), webgpu.is_software(each))
        for each in webgpu.adapters()
    ]
    advice = "wgpu found no GPU. Install your GPU's driver, which on Linux must include Vulkan."
    return Search(offers, advice if all(offer.software for offer in offers) else "")


def find_devices(backend: str) -> list[Offer]:
    """The devices of `cuda`, `wgpu` or `gpu`. The last takes the first of those runtimes with a real GPU."""
    advice = []
    for find in {"cuda": [find_cuda], "wgpu": [find_wgpu], "gpu": [find_cuda, find_wgpu]}[backend]:
        search = find()
        offers = [offer for offer in search.offers if backend != "gpu" or not offer.software]
        if offers:
            return offers
        advice.append(search.advice)
    lines = [
        f"The backend '{backend}' found no GPU to use.",
        *advice,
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
    return GpuBackend(choose(backend, number).open())
