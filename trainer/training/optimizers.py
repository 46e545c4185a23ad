"""Optimizers, with PyTorch's formulas, as updates of graph variables."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from trainer import graph
from trainer.backends import Backend
from trainer.config import specs
from trainer.errors import Fault
from trainer.graph import Tensor
from trainer.layers.losses import sign
from trainer.training.schedules import Schedule
from trainer.training.sparse import Rows, looked_up_rows


class _Parameter(NamedTuple):
    """`values` are those of the variable's `rows`, and `factor` is on the learning rate."""

    variable: Tensor
    rows: Rows
    values: Tensor
    factor: float


Rule = Callable[[_Parameter, Tensor], Tensor]
"""Gives a parameter's new values from their gradient."""


class Optimizer:
    """One step's changes to the parameters. The caller advances `step`, an int32 count of finished steps.

    `updates` maps parameters and the optimizer's own variables to their new values. `state` names the
    latter, which start as zeros and belong in a checkpoint. `factors` multiplies some parameters' rates.
    With a `batch_size`, an embedding's update takes only the rows that a batch reads, if the spec is lazy or
    would not move the others anyway. With `is_averaged`, only the first of those will do.
    """

    def __init__(
        self,
        spec: specs.Optimizer,
        loss: Tensor,
        parameters: Sequence[Tensor],
        step: Tensor,
        steps_per_epoch: int = 1,
        epochs: int = 1,
        factors: Mapping[Tensor, float] | None = None,
        batch_size: int | None = None,
        is_averaged: bool = False,
    ) -> None:
        self.schedule = Schedule(spec.schedule, step, steps_per_epoch, epochs)
        self.learning_rate = self.schedule.factor * spec.options.learning_rate
        self._full_rate = spec.options.learning_rate
        self.state = {variable.name: variable for variable in self.schedule.state}
        self.updates: dict[Tensor, Tensor] = {}
        self.lazy: dict[Tensor, tuple[Rows, Tensor]] = {}
        """For each lazy embedding, the rows that the step updates and their new values."""
        if not parameters:
            return
        rule = _rule(spec, self)
        is_sparse = spec.lazy_embeddings or not (is_averaged or _moves_unread_rows(spec))
        dense = graph.gradients(loss, parameters)
        sparse = [
            looked_up_rows(each, batch_size, spec.lazy_embeddings) if is_sparse and batch_size else None
            for each in dense
        ]
        all_rows = [rows or Rows(each) for rows, each in zip(sparse, dense, strict=True)]
        gradients = _clipped(spec, [rows.gradient for rows in all_rows])
        for variable, rows, gradient in zip(parameters, all_rows, gradients, strict=True):
            values = rows.read(variable)
            if spec.l1_decay:
                gradient += sign(values) * spec.l1_decay
            if spec.kind != "boosting" and spec.options.weight_decay and spec.kind != "adamw":
                gradient += values * spec.options.weight_decay
            is_lazy, factor = spec.lazy_embeddings and rows in sparse, (factors or {}).get(variable, 1)
            if is_lazy and spec.lazy_rate_factor:
                factor *= spec.lazy_rate_factor
            moved = rule(_Parameter(variable, rows, values, factor), gradient)
            self.updates[variable] = rows.written(variable, moved)
            if is_lazy:
                self.lazy[variable] = rows, moved

    def rate_of_epoch(self, backend: Backend, index: int) -> float:
        """The learning rate at that epoch's first step, to the digits that the step has."""
        return float(f"{self._full_rate * self.schedule.factor_of_epoch(backend, index):.6g}")

    def accumulate(self, name: str, kept: float, added: Tensor, of: _Parameter | None = None) -> Tensor:
        """The new values of a variable that each step multiplies by `kept` and then adds to."""
        if of:
            variable = graph.weight_state(f"optimizer.{name}.{of.variable.name}", of.variable)
        else:
            variable = graph.variable(f"optimizer.{name}", graph.concrete(added.shape, 0))
        self.state[variable.name] = variable
        total = (of.rows.read(variable) if of else variable) * kept + added
        self.updates[variable] = of.rows.written(variable, total) if of else total
        return total

    def average(self, name: str, kept: float, newest: Tensor, of: _Parameter | None = None) -> Tensor:
        """The new values of a running mean."""
        return self.accumulate(name, kept, newest * (1 - kept), of)


def _moves_unread_rows(spec: specs.Optimizer) -> bool:
    """Whether a gradient of zero can change a weight or the optimizer's state."""
    if spec.kind == "adagrad" or (spec.kind == "sgd" and not spec.options.momentum):
        return bool(spec.l1_decay or spec.options.weight_decay)
    return True


def optimizer_faults(spec: specs.Optimizer) -> list[Fault]:
    """Options that contradict each other."""
    if spec.kind == "sgd" and spec.options.nesterov and not spec.options.momentum:
        return [spec.options.fault("nesterov needs a momentum above 0, such as 0.9.", "nesterov")]
    return []


def _clipped(spec: specs.Optimizer, gradients: list[Tensor]) -> list[Tensor]:
    if spec.clip_value is not None:
        gradients = [graph.clip(gradient, -spec.clip_value, spec.clip_value) for gradient in gradients]
    if spec.clip_norm is not None:
        norm = graph.sqrt(functools.reduce(operator.add, [(each * each).sum() for each in gradients]))
        factor = graph.minimum(spec.clip_norm / (norm + 1e-6), 1)
        gradients = [gradient * factor for gradient in gradients]
    return gradients


def _sgd(config: specs.SgdConfig, optimizer: Optimizer) -> Rule:
    def rule(parameter: _Parameter, gradient: Tensor) -> Tensor:
        if config.momentum:
            velocity = optimizer.accumulate("velocity", config.momentum, gradient, parameter)
            gradient = gradient + velocity * config.momentum if config.nesterov else velocity
        return parameter.values - gradient * (optimizer.learning_rate * parameter.factor)

    return rule


def _adam(config: specs.AdamConfig | specs.AdamwConfig, optimizer: Optimizer) -> Rule:
    # The running mean of one is 1 - beta^t, without the cancellation that float32 suffers in that formula.
    one = graph.constant(1.0)
    mean_correction = optimizer.average("mean_correction", config.beta1, one)
    root_correction = graph.sqrt(optimizer.average("square_correction", config.beta2, one))
    step_size = optimizer.learning_rate * root_correction / mean_correction
    epsilon = root_correction * config.epsilon

    def rule(parameter: _Parameter, gradient: Tensor) -> Tensor:
        mean = optimizer.average("mean", config.beta1, gradient, parameter)
        square = optimizer.average("square", config.beta2, gradient * gradient, parameter)
        return parameter.values - mean * (step_size * parameter.factor) / (graph.sqrt(square) + epsilon)

    return rule


def _adamw(config: specs.AdamwConfig, optimizer: Optimizer) -> Rule:
    adam = _adam(config, optimizer)
    decay = optimizer.learning_rate * config.weight_decay

    def rule(parameter: _Parameter, gradient: Tensor) -> Tensor:
        moved = adam(parameter, gradient)
        is_spared = config.spare_biases and parameter.variable.ndim == 1
        return moved if is_spared else moved - parameter.values * (decay * parameter.factor)

    return rule


def _rmsprop(config: specs.RmspropConfig, optimizer: Optimizer) -> Rule:
    def rule(parameter: _Parameter, gradient: Tensor) -> Tensor:
        square = optimizer.average("square", config.alpha, gradient * gradient, parameter)
        direction = gradient / (graph.sqrt(square) + config.epsilon)
        if config.momentum:
            direction = optimizer.accumulate("velocity", config.momentum, direction, parameter)
        return parameter.values - direction * (optimizer.learning_rate * parameter.factor)

    return rule


def _adagrad(config: specs.AdagradConfig, optimizer: Optimizer) -> Rule:
    def rule(parameter: _Parameter, gradient: Tensor) -> Tensor:
        squares = optimizer.accumulate("square", 1, gradient * gradient, parameter)
        direction = gradient / (graph.sqrt(squares) + config.epsilon)
        return parameter.values - direction * (optimizer.learning_rate * parameter.factor)

    return rule


def _rule(spec: specs.Optimizer, optimizer: Optimizer) -> Rule:
    match spec.kind:
        case "sgd":
            return _sgd(spec.options, optimizer)
        case "adam":
            return _adam(spec.options, optimizer)
        case "adamw":
            return _adamw(spec.options, optimizer)
        case "rmsprop":
            return _rmsprop(spec.options, optimizer)
        case "adagrad":
            return _adagrad(spec.options, optimizer)
        case "boosting":
            raise ValueError("boosting grows trees, and has no rule for a parameter")
