"""Optimizers, with PyTorch's formulas, as updates of graph variables."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

from trainer import graph
from trainer.config import specs
from trainer.errors import Fault
from trainer.graph import Tensor
from trainer.layers.losses import sign
from trainer.training.schedules import Schedule

Rule = Callable[[Tensor, Tensor, float], Tensor]
"""Gives a parameter's new value from the parameter, its gradient and its factor on the learning rate."""


class Optimizer:
    """One step's changes to the parameters. The caller advances `step`, an int32 count of finished steps.

    `updates` maps parameters and the optimizer's own variables to their new values. `state` names the
    latter, which start as zeros and belong in a checkpoint. `factors` multiplies some parameters' rates.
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
    ) -> None:
        self.schedule = Schedule(spec.schedule, step, steps_per_epoch, epochs)
        self.learning_rate = self.schedule.factor * spec.options.learning_rate
        self.state = {variable.name: variable for variable in self.schedule.state}
        self.updates: dict[Tensor, Tensor] = {}
        if not parameters:
            return
        rule = _rule(spec, self)
        gradients = _clipped(spec, graph.gradients(loss, parameters))
        for parameter, gradient in zip(parameters, gradients, strict=True):
            if spec.l1_decay:
                gradient += sign(parameter) * spec.l1_decay
            if spec.kind != "boosting" and spec.options.weight_decay and spec.kind != "adamw":
                gradient += parameter * spec.options.weight_decay
            self.updates[parameter] = rule(parameter, gradient, (factors or {}).get(parameter, 1))

    def accumulate(self, name: str, kept: float, added: Tensor) -> Tensor:
        """The new value of a variable that each step multiplies by `kept` and then adds to."""
        variable = graph.variable(f"optimizer.{name}", graph.concrete(added.shape, 0))
        self.state[variable.name] = variable
        self.updates[variable] = variable * kept + added
        return self.updates[variable]

    def average(self, name: str, kept: float, newest: Tensor) -> Tensor:
        """The new value of a running mean."""
        return self.accumulate(name, kept, newest * (1 - kept))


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
    def rule(parameter: Tensor, gradient: Tensor, factor: float) -> Tensor:
        if config.momentum:
            velocity = optimizer.accumulate(f"velocity.{parameter.name}", config.momentum, gradient)
            gradient = gradient + velocity * config.momentum if config.nesterov else velocity
        return parameter - gradient * (optimizer.learning_rate * factor)

    return rule


def _adam(config: specs.AdamConfig | specs.AdamwConfig, optimizer: Optimizer) -> Rule:
    # The running mean of one is 1 - beta^t, without the cancellation that float32 suffers in that formula.
    one = graph.constant(1.0)
    mean_correction = optimizer.average("mean_correction", config.beta1, one)
    root_correction = graph.sqrt(optimizer.average("square_correction", config.beta2, one))
    step_size = optimizer.learning_rate * root_correction / mean_correction
    epsilon = root_correction * config.epsilon

    def rule(parameter: Tensor, gradient: Tensor, factor: float) -> Tensor:
        mean = optimizer.average(f"mean.{parameter.name}", config.beta1, gradient)
        square = optimizer.average(f"square.{parameter.name}", config.beta2, gradient * gradient)
        return parameter - mean * (step_size * factor) / (graph.sqrt(square) + epsilon)

    return rule


def _adamw(config: specs.AdamwConfig, optimizer: Optimizer) -> Rule:
    adam = _adam(config, optimizer)
    decay = optimizer.learning_rate * config.weight_decay

    def rule(parameter: Tensor, gradient: Tensor, factor: float) -> Tensor:
        moved = adam(parameter, gradient, factor)
        return moved if config.spare_biases and parameter.ndim == 1 else moved - parameter * (decay * factor)

    return rule


def _rmsprop(config: specs.RmspropConfig, optimizer: Optimizer) -> Rule:
    def rule(parameter: Tensor, gradient: Tensor, factor: float) -> Tensor:
        square = optimizer.average(f"square.{parameter.name}", config.alpha, gradient * gradient)
        direction = gradient / (graph.sqrt(square) + config.epsilon)
        if config.momentum:
            direction = optimizer.accumulate(f"velocity.{parameter.name}", config.momentum, direction)
        return parameter - direction * (optimizer.learning_rate * factor)

    return rule


def _adagrad(config: specs.AdagradConfig, optimizer: Optimizer) -> Rule:
    def rule(parameter: Tensor, gradient: Tensor, factor: float) -> Tensor:
        squares = optimizer.accumulate(f"square.{parameter.name}", 1, gradient * gradient)
        direction = gradient / (graph.sqrt(squares) + config.epsilon)
        return parameter - direction * (optimizer.learning_rate * factor)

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
