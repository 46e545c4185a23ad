"""Networks and losses written as plain values, ready to run on any backend."""

from dataclasses import dataclass

import numpy as np
from numpy.testing import assert_allclose

from trainer import graph
from trainer.backends.reference import ReferenceBackend
from trainer.config import make_spec
from trainer.graph import BATCH
from trainer.layers import Network, row_losses
from trainer.training.optimizers import Optimizer


def layer_specs(layers):
    return [make_spec("layers.Layer", layer) for layer in layers]


def placeholder_like(name, array):
    return graph.placeholder(name, (BATCH, *array.shape[1:]), "int" if array.dtype.kind == "i" else "float")


def exact_backend():
    return ReferenceBackend(np.float64)


def assert_close(actual, expected, tolerance):
    """Compare named arrays. Rounding follows an array's largest value, even where a sum cancels to zero.

    Where a whole array may cancel, use `tests.rounding.assert_agrees`.
    """
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        scale = np.abs(values).max()
        assert np.isfinite(scale) and actual[name].shape == values.shape, name
        assert_allclose(actual[name], values, rtol=tolerance, atol=tolerance * scale, err_msg=name)


@dataclass
class Trial:
    """A network on random inputs of `shape`, which are tokens if `vocabulary` is set."""

    label: str
    layers: list
    shape: tuple
    vocabulary: int = 0
    rows: int = 5
    seed: int = 0

    def __str__(self):
        return self.label

    def inputs(self, batch=0):
        random = np.random.default_rng([self.seed, batch])
        size = (self.rows, *self.shape)
        if self.vocabulary:
            return random.integers(self.vocabulary, size=size, dtype=np.int32)
        return random.standard_normal(size, np.float32)

    def build(self, training=True):
        self.network = Network(layer_specs(self.layers), self.seed, vocabulary_size=self.vocabulary)
        self.x = placeholder_like("x", self.inputs())
        self.step = graph.variable("step", (), "int")
        self.forward = self.network.build(self.x, self.step if training else None)
        return self

    def start(self):
        """Weights moved off their initial values, since zeros and ones would hide mistakes."""
        random = np.random.default_rng([self.seed, 100])
        return {
            name: weight.initial_values()
            + random.uniform(-0.1, 0.1, weight.variable.shape).astype(np.float32)
            for name, weight in self.network.weights.items()
        }

    def upstream(self, batch=0):
        shape = graph.concrete(self.forward.output.shape, self.rows)
        return np.random.default_rng([self.seed, 200, batch]).standard_normal(shape, np.float32)

    def load(self, backend, weights):
        for name, values in weights.items():
            backend.write(self.network.weights[name].variable, values)

    def run(self, backend, inputs=None, weights=None):
        """The output, new statistics, and gradients under a random upstream, in a batch that is not full."""
        upstream = graph.placeholder("upstream", self.forward.output.shape)
        sources = self.network.trainable + ([] if self.vocabulary else [self.x])
        gradients = graph.gradients(self.forward.output, sources, upstream)
        results = {
            "output": self.forward.output,
            **{f"statistic {variable.name}": value for variable, value in self.forward.updates.items()},
            **{f"gradient {source.name}": value for source, value in zip(sources, gradients, strict=True)},
        }
        self.load(backend, weights or self.start())
        program = backend.compile(
            graph.Computation([self.x, upstream], list(results.values())), self.rows + 2
        )
        arrays = program.run(self.inputs() if inputs is None else inputs, self.upstream(), rows=self.rows)
        return dict(zip(results, arrays, strict=True))

    def train(self, backend, loss, optimizer, targets):
        """One whole step for each array of targets. Returns the losses and the final weights."""
        target = placeholder_like("target", targets[0])
        mean = row_losses(make_spec("losses.Loss", loss), self.forward.output, target).mean()
        stepper = Optimizer(
            make_spec("optimizers.Optimizer", optimizer),
            mean,
            self.network.trainable,
            self.step,
            factors=self.network.learning_rate_factors,
        )
        updates = {**stepper.updates, **self.forward.updates, self.step: self.step + 1}
        self.load(backend, self.start())
        program = backend.compile(graph.Computation([self.x, target], [mean], updates), self.rows + 2)
        losses = [
            program.run(self.inputs(batch), each, rows=self.rows)[0] for batch, each in enumerate(targets)
        ]
        weights = {
            f"weight {name}": backend.read(each.variable) for name, each in self.network.weights.items()
        }
        return {"losses": np.array(losses), **weights}


def apply(backend, layers, x, upstream=None, weights=None, training=False):
    """The output of layers on an array and, if `upstream` is given, the gradient of that array."""
    x = np.asarray(x)
    source, network = placeholder_like("x", x), Network(layer_specs(layers))
    output = network.build(source, graph.variable("step", (), "int") if training else None).output
    for name, weight in network.weights.items():
        backend.write(weight.variable, (weights or {}).get(name, weight.initial_values()))
    outputs = [output]
    if upstream is not None:
        outputs += graph.gradients(
            output, [source], graph.constant(upstream, "float").broadcast(output.shape)
        )
    results = backend.compile(graph.Computation([source], outputs), len(x)).run(x, rows=len(x))
    return results[0] if upstream is None else results


def apply_loss(backend, loss, x, target, row_weights=None, layers=()):
    """The mean loss after `layers`, its gradient with respect to `x`, and each row's loss."""
    arrays = [np.asarray(x, np.float64), np.asarray(target)] + ([] if row_weights is None else [row_weights])
    source, *others = inputs = [placeholder_like(f"x{index}", array) for index, array in enumerate(arrays)]
    output = Network(layer_specs(layers)).build(source).output
    losses = row_losses(make_spec("losses.Loss", loss), output, *others)
    mean = losses.mean()
    computation = graph.Computation(inputs, [mean, *graph.gradients(mean, [source]), losses.values])
    results = backend.compile(computation, len(x) + 2).run(*arrays, rows=len(x))
    return dict(zip(("mean", "gradient", "rows"), results, strict=True))


def assert_gradient(function, at, gradient):
    """Hold a gradient against a central difference along a random direction."""
    direction = np.random.default_rng(1).normal(size=gradient.shape)
    difference = (function(at + 1e-6 * direction) - function(at - 1e-6 * direction)) / 2e-6
    # Rounding in float64, over the step of 1e-6, leaves about 1e-8.
    assert_allclose((gradient * direction).sum(), difference, rtol=1e-6, atol=1e-7)
