"""The training step that grows one tree.

It has no batch axis: it sees all the training rows and, with no weight, the validation rows. Each row's sum
of the trees so far is state, so neither a step nor a validation walks an earlier tree.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from trainer import graph
from trainer.backends import Backend
from trainer.backends.interface import Array
from trainer.compiler.memory import ceiling, round_up
from trainer.config import specs
from trainer.datasets import Dataset, Examples
from trainer.datasets.examples import CACHED
from trainer.graph import BATCH, Computation, Tensor
from trainer.graph.operations import copy, put
from trainer.layers import Network, RowLosses
from trainer.layers.activations import softmax_of
from trainer.layers.trees import Forest
from trainer.model.definition import batch_placeholder, graph_dtype, network_input
from trainer.tasks import Objective
from trainer.training.averaging import WeightAverage
from trainer.training.boosting.binning import BinnedRows
from trainer.training.boosting.growing import Sampling, grow, leaf_values
from trainer.training.optimizers import Optimizer
from trainer.training.step import Step

# A leaf with next to no curvature, as of rows that are confidently wrong, would leap.
_LONGEST_STEP = 10.0
_SOFTMAX_LOSSES = ("cross_entropy", "negative_log_likelihood")
# Of the losses that are two straight lines: the mean square of the gradient, at the usual levels.
_SQUARED_SLOPES = {"mean_absolute_error": 1.0, "quantile": 0.14}
_LEAST_ERROR = 1e-6
_SMOOTH_LOSSES = ("mean_squared_error", "binary_cross_entropy", "poisson", "tweedie", "gamma")


class _Table:
    """A variable of (rows, outputs), stored with whichever axis fills a vector innermost."""

    def __init__(self, name: str, rows: int, outputs: int) -> None:
        self.order = (0, 1) if outputs >= 8 else (1, 0)
        self.variable = graph.variable(name, [(rows, outputs)[axis] for axis in self.order])
        self.values = self.variable.permute(self.order)


@dataclass(frozen=True, kw_only=True)
class BoostingStep(Step):
    """Its shapes fit any other division of the data set's rows into `examples` and `validation`."""

    validation: Examples
    seed: int
    layer: str
    binned: BinnedRows
    given: Mapping[str, Tensor]
    """The variables that `data` fills."""
    running: _Table
    """The layer's output for the training rows, and then for the validation rows."""
    computes_validation: ClassVar[bool] = True

    @property
    def data(self) -> dict[Tensor, Array]:
        rows = np.random.default_rng(self.seed % 2**64).permutation(self.examples.rows)
        train, size = dataclasses.replace(self.examples, rows=rows), self.running.values.size(0)
        arrays = self.binned.tables() | {"bins": self.binned.bins(rows, self.validation.rows, size)}
        weights = train.take("weights") if "weights" in train.arrays else np.ones(len(rows), np.float32)
        # The mean weight is one, so that `l2` means the same in any unit.
        arrays["weights"] = np.pad(weights / max(weights.mean(), np.float32(1e-30)), (0, size - len(rows)))
        for name in self.given.keys() - arrays.keys():
            # The step never sees a validation row's target.
            values = train.take(name)
            arrays[name] = np.resize(values, (size, *values.shape[1:]))
        return {variable: arrays[name] for name, variable in self.given.items()}

    def to_validate(self, validation: Examples, backend: Backend) -> Examples:
        outputs = np.zeros((int(validation.rows.max()) + 1, self.running.values.size(1)), np.float32)
        stored = backend.view(self.running.variable).transpose(self.running.order)
        outputs[validation.rows] = stored[len(self.examples) :][: len(validation)]
        return dataclasses.replace(validation, arrays={**validation.arrays, CACHED + self.layer: outputs})


@graph.labelled("boosting")
def build_boosting_step(
    config: specs.Config, network: Network, dataset: Dataset, examples: Examples, validation: Examples
) -> BoostingStep:
    """The step of a config that has passed `boosting_faults`, and whose loss is complete."""
    options = config.optimizer.options
    assert isinstance(options, specs.BoostingConfig) and config.loss
    node = next(node for node in network.nodes if node.kind == "trees")
    forest = Forest(*(network.weights[f"{node.name}.{name}"].variable for name in Forest._fields))
    (count, leaves, outputs), depth = graph.concrete(forest.leaves.shape, 0), forest.inputs.size(1)
    sampling = _sampling(options, len(examples))
    binned = BinnedRows(network, node.inputs[0], dataset, options.bins)
    size = round_up(len(binned.groups[0].bins), sampling.length)
    given = {
        name: graph.variable(f"data.splits.{name}", table.shape, graph_dtype(table.dtype))
        for name, table in binned.tables().items()
    }
    given["bins"] = graph.variable("data.bins", (len(binned.groups), size), "byte")

    counter, running = graph.variable("step", (), "int"), _Table("boosting.outputs", size, outputs)
    derivatives = _derivatives(config.loss, network, node.name, examples)

    def over_all_rows(tensor: Tensor) -> Tensor:
        if tensor.op == "placeholder" and tensor.name == CACHED + node.name:
            return running.values
        shape = graph.concrete(tensor.shape, size)
        if tensor.op == "placeholder":
            return given.setdefault(tensor.name, graph.variable(f"data.{tensor.name}", shape, tensor.dtype))
        return (
            Tensor(tensor.op, tensor.inputs, shape, tensor.dtype, tensor.args)
            if BATCH in tensor.shape
            else tensor
        )

    gradients, curvatures, total, weight = derivatives.rewritten(over_all_rows).outputs
    gradients, curvatures = copy(gradients, running.order), copy(curvatures, running.order)
    # The second of two classes has the first one's gradient, negated.
    scored = 1 if outputs == 2 and config.loss.kind in _SOFTMAX_LOSSES else outputs
    key = graph.random_key(config.seed, counter)
    tree = grow(options, depth, given, gradients[:, :scored], curvatures[:, :scored].mean(1), sampling, key)

    steps_per_epoch = ceiling(count, config.training.epochs)
    optimizer = Optimizer(config.optimizer, total, (), counter, steps_per_epoch, config.training.epochs)
    values = leaf_values(tree.leaf_of_row, leaves, gradients[:, :scored], curvatures[:, :scored], options.l2)
    values = graph.concat([values, -values], 1) if scored < outputs else values
    # The last epoch may have more steps than there are trees left.
    values = graph.clip(values, -_LONGEST_STEP, _LONGEST_STEP) * graph.where(
        counter < count, optimizer.learning_rate, 0
    )
    loss_total, loss_weight = graph.variable("loss_total"), graph.variable("loss_weight")
    updates = {
        counter: counter + 1,
        running.variable: (
            running.values + graph.take(copy(values, running.order), tree.leaf_of_row)
        ).permute(running.order),
        loss_total: total,
        loss_weight: weight,
    }
    for variable, grown in zip(forest, (tree.inputs, tree.thresholds, values), strict=True):
        updates[variable] = put(variable, counter[None], (counter < count)[None], copy(grown)[None])
    unused = graph.variable("order", (1,), "int")
    return BoostingStep(
        computation=Computation(updates=updates),
        shuffle=Computation(),
        examples=examples,
        stored={},
        rows=unused,
        order=unused,
        batch_size=1,
        last_batch_size=1,
        steps_per_epoch=steps_per_epoch,
        counter=counter,
        loss_total=loss_total,
        loss_weight=loss_weight,
        statistics_state=(running.variable,),
        optimizer=optimizer,
        average=WeightAverage(network, updates, counter, 0),
        validation=validation,
        seed=config.seed,
        layer=node.name,
        binned=binned,
        given=given,
        running=running,
    )


def _sampling(options: specs.BoostingConfig, rows: int) -> Sampling:
    """Runs of rows are copied as vectors, but a small table needs a finer choice."""
    length = 16 if rows >= 1024 else 1
    blocks = ceiling(rows, length)
    return Sampling(
        length, blocks, ceiling(min(max(round(rows * options.rows), 1), options.max_rows), length)
    )


def _derivatives(loss: specs.Loss, network: Network, layer: str, examples: Examples) -> Computation:
    """For a batch of the layer's outputs: the loss's gradients and curvatures, its total and its weight."""
    preprocessing = examples.preprocessing
    raw, encoded = network_input(preprocessing, network)
    output = graph.placeholder(CACHED + layer, network.layer_output(encoded, layer).shape)
    raw |= {
        "targets": batch_placeholder(preprocessing.raw_target),
        "weights": graph.placeholder("weights", (BATCH,)),
    }
    last = network.build(encoded, cached={layer: output}).output

    def losses_of(spec: specs.Loss) -> RowLosses:
        losses = Objective(preprocessing, spec, None).losses(raw, last)
        assert isinstance(losses, RowLosses)
        return losses

    losses, plain = losses_of(loss), losses_of(loss.replace(max_gradient=None))
    assert losses.weights is not None
    outputs, weights = output.size(1), losses.weights[:, None]
    # A row's loss is a mean over its outputs, and each is to step as far as it would alone.
    unit = (1 if loss.kind in _SOFTMAX_LOSSES else outputs) / loss.scale
    (gradients,) = graph.gradients(losses.total() * unit, [output])
    if loss.kind in _SOFTMAX_LOSSES:
        # Every class steps at once, which Friedman's factor makes up for.
        shares = softmax_of(output)
        curvatures = shares * (1 - shares) * weights * (outputs / max(outputs - 1, 1))
    elif loss.kind in _SMOOTH_LOSSES:
        (curvatures,) = graph.gradients(graph.gradients(plain.total() * unit, [output])[0], [output])
        curvatures = graph.maximum(curvatures, 0)
    elif loss.kind in _SQUARED_SLOPES:
        # On average a kink curves as densely as errors fall on it, which is less the larger they are.
        size = (losses.values + losses.mean())[:, None] * (0.5 / loss.scale)
        curvatures = (weights * _SQUARED_SLOPES[loss.kind] / (size + _LEAST_ERROR)).broadcast(output.shape)
    else:
        # The most that huber curves anywhere, so that no step overshoots.
        curvatures = weights.broadcast(output.shape)
    return Computation(outputs=[gradients, curvatures, losses.total(), losses.total_weight()])
