"""What the tests of bfloat16 need on any processor: the micro-kernel in plain arithmetic, and a reference."""

import dataclasses

import numpy as np

from trainer.backends.native.microkernels import MicroKernel, PairedDot
from trainer.backends.native.target import host_target
from trainer.backends.reference import ReferenceBackend
from trainer.graph.ops import CONTRACTIONS


class EmulatedDot(PairedDot):
    def accumulate(self, total, left, right):
        words = [factor.convert("bitcast", "i32") for factor in (left, right)]
        for halves in ([word & -(1 << 16) for word in words], [word.binary("shl", 16) for word in words]):
            first, second = (half.convert("bitcast", "float") for half in halves)
            total = first * second + total
        return total

    def rounded(self, value):
        bits = value.convert("bitcast", "i32")
        nearest = (bits + 0x7FFF + (bits.binary("lshr", 16) & 1)).binary("lshr", 16)
        return value.compare("==", value).select(nearest, 0x7FC0).convert("trunc", "i16")


def paired_target(emulated=False):
    """This machine with a micro-kernel for bfloat16, which is the real one if it has that."""
    target = host_target()
    if len(target.microkernels) > 1 and not emulated:
        return target
    return dataclasses.replace(target, microkernels=(MicroKernel(), EmulatedDot()))


def rounded(values):
    """To eight significant bits, with ties to even."""
    fractions, exponents = np.frexp(np.float32(values))
    return np.ldexp(np.round(fractions * 256.0), exponents - 8).astype(np.float64)


class RoundingReference(ReferenceBackend):
    """The reference in float64, with both operands of every contraction rounded to bfloat16."""

    def __init__(self):
        super().__init__(np.float64)

    def compile(self, computation, capacity=1, scratch=None):
        program = super().compile(computation, capacity)
        exact = program._evaluate

        def evaluate(tensor, values, rows):
            if tensor.op in CONTRACTIONS:
                values = {source: rounded(values[source]) for source in tensor.inputs}
            return exact(tensor, values, rows)

        program._evaluate = evaluate
        return program
