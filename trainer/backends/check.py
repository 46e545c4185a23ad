"""A short training run that shows whether a backend computes correctly on this machine."""

from __future__ import annotations

import numpy as np

from trainer import graph
from trainer.backends.interface import Array, Backend
from trainer.backends.reference import ReferenceBackend
from trainer.graph import BATCH, Computation, Geometry

# Float32 sums in another order, carried through the steps, differ by far less than this.
TOLERANCE = 1e-4
_ROWS, _STEPS = 50, 10


def difference_from_reference(backend: Backend) -> float:
    """Trains a small convolutional network. Returns its weights' relative distance from the reference's."""
    pairs = zip(_trained_weights(backend), _trained_weights(ReferenceBackend(np.float64)), strict=True)
    return float(np.max([np.abs(actual - wanted).max() / np.abs(wanted).max() for actual, wanted in pairs]))


def _trained_weights(backend: Backend) -> list[Array]:
    images, targets = graph.placeholder("images", (BATCH, 8, 8, 3)), graph.placeholder("targets", (BATCH, 10))
    weights = filters, readout = (
        graph.variable("filters", (3, 3, 3, 16)),
        graph.variable("readout", (1024, 10)),
    )
    features = graph.tanh(graph.convolution(images, filters, Geometry(padding=((1, 1), (1, 1)))))
    error = features.reshape(BATCH, -1) @ readout - targets
    gradients = graph.gradients((error * error).mean(), weights)
    updates = {weight: weight - gradient * 0.05 for weight, gradient in zip(weights, gradients, strict=True)}

    random = np.random.default_rng(0)
    for weight in weights:
        backend.write(weight, random.normal(0, 0.1, graph.concrete(weight.shape, 0)))
    batch = [random.normal(size=graph.concrete(each.shape, _ROWS)) for each in (images, targets)]
    program = backend.compile(Computation([images, targets], updates=updates), _ROWS + 14)
    program.run(*batch, rows=_ROWS, steps=_STEPS)
    return [backend.read(weight) for weight in weights]
