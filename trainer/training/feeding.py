"""Training on data that a device cannot hold. The host sends each epoch's batches ahead, a chunk at a time.

The device keeps two chunks, and computes on one while the other is filled. The step sees the same rows in the
same order as if it held them all, so the result is the same.
"""

import dataclasses
import math
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from numpy.typing import ArrayLike

from trainer import graph
from trainer.backends.interface import Array, Backend, Program, Scratch
from trainer.graph import BATCH, Tensor
from trainer.training.bucketing import OnHost
from trainer.training.step import Step

# Large enough that a transfer runs at full speed, and small enough that an epoch's first is no long wait.
_CHUNK_BYTES = 32 << 20


def compile_step(step: Step, backend: Backend, scratch: Scratch | None = None) -> tuple[Program, Program]:
    """The shuffle and the step, with the data on the device if there is room for it."""
    size = sum(step.examples.arrays[name].nbytes for name in step.stored)
    if size <= 2 * _CHUNK_BYTES or size <= backend.room_beside(step.computation, step.batch_size):
        return step.compile(backend, scratch)
    feeder = Feeder(step, backend, scratch)
    return OnHost(feeder.start_epoch), feeder


class Feeder(Program):
    """The step, on batches that are sent to the device while it computes."""

    def __init__(self, step: Step, backend: Backend, scratch: Scratch | None = None) -> None:
        self.step = step
        self.backend = backend
        names = {variable: name for name, variable in step.stored.items()}
        gathers = [
            each for each in step.computation.tensors() if each.op == "take" and each.inputs[0] in names
        ]
        row_bytes = sum(each.bytes() for each in gathers)
        # WebGPU copies whole words, so a chunk of bytes must be a multiple of four.
        multiple = 4 // math.gcd(4, step.batch_size)
        self.chunk_steps = max(1, _CHUNK_BYTES // (row_bytes * step.batch_size * multiple)) * multiple
        self.chunk_rows = self.chunk_steps * step.batch_size
        self.rings = {
            names[each.inputs[0]]: graph.variable(
                f"chunks.{each.inputs[0].name}",
                (2 * self.chunk_rows, *graph.concrete(each.shape, 0)[1:]),
                each.dtype,
            )
            for each in gathers
        }
        place = step.counter % step.steps_per_epoch % (2 * self.chunk_steps)
        slots = place * step.batch_size + graph.arange(BATCH)

        def from_ring(tensor: Tensor) -> Tensor:
            is_gather = tensor.op == "take" and tensor.inputs[0] in names
            return graph.take(self.rings[names[tensor.inputs[0]]], slots) if is_gather else tensor

        backend.bind(step.rows, step.examples.rows)
        self.shuffle, self.program = step.programs(backend, scratch, lambda each: each.rewritten(from_ring))
        self.shuffled = step.examples
        self.sender = ThreadPoolExecutor(1)
        self.sent: Mapping[int, Future[None]] = {}

    def start_epoch(self) -> None:
        for chunk in self.sent.values():
            chunk.result()
        self.shuffle.run()
        self.shuffled = dataclasses.replace(self.step.examples, rows=self.backend.read(self.step.order))
        self.sent = {}

    def run(self, *inputs: ArrayLike, rows: int = 1, steps: int = 1) -> list[Array]:
        done = int(self.backend.read(self.step.counter)) % self.step.steps_per_epoch
        end = done + steps
        while done < end:
            chunk = done // self.chunk_steps
            self.sent = {
                each: self.sent.get(each) or self.sender.submit(self._send, each)
                for each in (chunk, chunk + 1)
            }
            self.sent[chunk].result()
            length = min(end, (chunk + 1) * self.chunk_steps) - done
            self.program.run(rows=rows, steps=length)
            done += length
        return []

    def _send(self, chunk: int) -> None:
        start = chunk * self.chunk_rows
        if start >= len(self.shuffled):
            return
        for name, ring in self.rings.items():
            values = self.shuffled.take(name, start, start + self.chunk_rows)
            self.backend.write_rows(ring, chunk % 2 * self.chunk_rows, values)
