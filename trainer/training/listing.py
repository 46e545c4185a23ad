"""What a config compiles to, at each stage, as text."""

import dataclasses
from typing import Literal, get_args

from trainer.backends import open_backend
from trainer.compiler import Layout, plan_kernels
from trainer.compiler.printing import format_graph, format_kernels
from trainer.config.loader import ConfigSource, read_config
from trainer.config.overrides import Overrides
from trainer.errors import InputError
from trainer.graph import Computation
from trainer.model.inference import Inference
from trainer.observer import Observer
from trainer.training.plan import make_plan

IrStage = Literal["graph", "kernels", "llvm", "wgsl", "cuda"]


def ir(
    config: ConfigSource, stage: IrStage = "graph", *, predict: bool = False, overrides: Overrides = None
) -> str:
    """The training step, or the program that predicts, at one stage of compilation. Needs no GPU."""
    if stage not in get_args(IrStage):
        raise InputError(f"There is no stage '{stage}'. The stages are {', '.join(get_args(IrStage))}.")
    reading = read_config(config, overrides)
    # The graph is the same on every backend, and planning a run on a GPU would look for one.
    on_cpu = dataclasses.replace(reading, spec=reading.spec.replace(backend="native"))
    plan = make_plan(on_cpu, Observer(), warm_start=False)
    if predict:
        inference = Inference(plan.definition, plan.network, open_backend("reference"))
        return _listing(inference.predicting, inference.capacity, stage, reading.spec.backend)
    comment = {"llvm": ";", "wgsl": "//", "cuda": "//"}.get(stage, "#")
    return "\n".join(
        f"{comment} Member {name!r}\n" * bool(reading.spec.members)
        + _listing(own.step.computation, own.step.batch_size, stage, reading.spec.backend)
        for name, own in (plan.recipes or {"": plan}).items()
    )


def _listing(computation: Computation, capacity: int, stage: IrStage, backend: str) -> str:
    if stage == "graph":
        return format_graph(computation)
    if stage in ("wgsl", "cuda"):
        from trainer.backends.gpu.listing import cuda_listing, wgsl_listing

        return (cuda_listing if stage == "cuda" else wgsl_listing)(computation, capacity)
    if stage == "kernels" and backend != "native":
        return format_kernels(plan_kernels(computation, capacity, Layout()))

    from trainer.backends.native import NativeBackend
    from trainer.backends.native.listing import llvm_listing

    if stage == "kernels":
        return format_kernels(NativeBackend().plan(computation, capacity))
    return llvm_listing(NativeBackend(), computation, capacity)
