"""Losses, each with its gradient in closed form, so that one function can scale, clamp and weight them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.graph import BATCH, Tensor
from trainer.layers.activations import exponentials, softmax_of
from trainer.layers.custom.loss import acts_as, values_and_gradient
from trainer.layers.masks import Masked, hidden

# Keeps the logarithm of a probability, and a quotient by a total weight, finite.
_TINY = 1e-30
# Past this logarithm of a mean, a deviance goes on as a line, so that its gradient's square is finite.
LOG_LIMIT = 30.0

_ClassOptions = specs.NegativeLogLikelihoodConfig | specs.CrossEntropyConfig


@dataclass(frozen=True)
class RowLosses:
    """Each row's loss, and its weight in a mean over rows. None stands for a weight of one."""

    values: Tensor
    weights: Tensor | None

    def total(self) -> Tensor:
        return (self.values if self.weights is None else self.values * self.weights).sum()

    def total_weight(self) -> Tensor:
        return graph.row_count().cast("float") if self.weights is None else self.weights.sum()

    def mean(self) -> Tensor:
        """What a training step minimizes."""
        return self.total() * (1 / graph.maximum(self.total_weight(), _TINY))

    def mean_by(self, mean: "Callable[[RowLosses], Tensor]") -> Tensor:
        return mean(self)


@dataclass(frozen=True)
class _Terms:
    """The terms that a row's loss averages, and the derivative of their sum with respect to `source`."""

    values: Tensor
    source: Tensor
    gradient: Tensor
    weights: Tensor | None = None
    """What each term counts for in the average, if class weights are already multiplied into it."""


def row_losses(
    loss: specs.Loss,
    output: Tensor,
    target: Tensor | Masked,
    weights: Tensor | None = None,
    mask: Tensor | None = None,
) -> RowLosses:
    """The loss of each row. `balanced` class weights must have been listed by `complete_loss`.

    The target is floats in the shape of the output, or int32 class indexes that lack its last axis.
    For quantiles, the output's last axis holds that of the target once for each level.
    With a `mask` of (batch, steps), a row's loss is the mean over its real steps, and weighs as they do.
    A `Masked` target brings its own mask, such as that of an image's labelled pixels.
    """
    if isinstance(target, Masked):
        mask, target = target.mask, target.values
    if target.dtype == "int" and target.shape == (*output.shape[:-1], 1):
        target = target.reshape(output.shape[:-1])
    if loss.kind == "quantile":
        target = graph.concat([target] * len(quantile_levels(loss.options)), target.ndim - 1)
    if target.shape != (output.shape[:-1] if target.dtype == "int" else output.shape):
        raise ValueError(f"{loss.kind} cannot compare {output} with {target}")
    terms = _terms(loss, output, target, mask)
    if mask is not None:
        counted = graph.full(terms.values.shape, 1) if terms.weights is None else terms.weights
        terms = _Terms(
            hidden(terms.values, mask), terms.source, hidden(terms.gradient, mask), hidden(counted, mask)
        )
    within_row = range(1, terms.values.ndim)
    factor = loss.scale / terms.values.count(within_row)
    if terms.weights is not None:
        class_weight = terms.weights.mean(within_row)
        factor = factor / (class_weight if mask is None else graph.where(class_weight > 0, class_weight, 1))
        weights = class_weight if weights is None else weights * class_weight

    def spread(per_row: Tensor | float) -> Tensor | float:
        return per_row.reshape(BATCH, *[1] * (output.ndim - 1)) if isinstance(per_row, Tensor) else per_row

    def rule(upstream: Tensor, result: Tensor) -> Sequence[Tensor]:
        gradient = terms.gradient * spread(factor)
        if loss.max_gradient is not None:
            gradient = graph.clip(gradient, -loss.max_gradient, loss.max_gradient)
        return [gradient * spread(upstream)]

    values = terms.values.sum(within_row) * factor
    return RowLosses(graph.with_gradient(values, [terms.source], rule), weights)


def probabilities(loss: specs.Loss, output: Tensor) -> Tensor:
    """The class or yes probabilities that an output stands for. A regression's output passes unchanged."""
    if loss.kind == "negative_log_likelihood":
        return graph.exp(output)
    return softmax_of(output) if acts_as(loss) == "cross_entropy" else output


def _negative_log_likelihood(
    config: specs.NegativeLogLikelihoodConfig, output: Tensor, target: Tensor
) -> _Terms:
    shares, weights = _class_shares(config, target, output.size(-1))
    return _Terms(-_masked_product(shares, output).sum(-1, keepdims=True), output, -shares, weights)


def _cross_entropy(config: specs.CrossEntropyConfig, output: Tensor, target: Tensor) -> _Terms:
    shares, weights = _class_shares(config, target, output.size(-1))
    sums_to_one = target.dtype == "int" and config.class_weights is None
    mass = 1.0 if sums_to_one else shares.sum(-1, keepdims=True)
    shifted, powers, excess = exponentials(output)
    values = graph.log1p(excess) * mass - _masked_product(shares, shifted).sum(-1, keepdims=True)
    return _Terms(values, output, powers * (mass / (excess + 1)) - shares, weights)


def _class_shares(config: _ClassOptions, target: Tensor, classes: int) -> tuple[Tensor, Tensor | None]:
    """What multiplies each log probability, and the weight of each label's own class."""
    is_index = target.dtype == "int"
    shares = _smoothed(graph.one_hot(target, classes).cast("float") if is_index else target, config, classes)
    if config.class_weights is None:
        return shares, None
    weights = graph.constant(_listed(config.class_weights), "float")
    return shares * weights, graph.take(weights, target)[..., None] if is_index else None


def _binary_cross_entropy(config: specs.BinaryCrossEntropyConfig, output: Tensor, target: Tensor) -> _Terms:
    yes = _smoothed(target, config, 2)
    no = 1 - yes
    if config.class_weights is not None:
        pairs = np.reshape(_listed(config.class_weights), (-1, 2))
        no, yes = no * graph.constant(pairs[:, 0], "float"), yes * graph.constant(pairs[:, 1], "float")
    logits = logits_of(output)
    if logits is None:
        of_yes, of_no = graph.maximum(output, _TINY), graph.maximum(1 - output, _TINY)
        return _Terms(-(yes * graph.log(of_yes) + no * graph.log(of_no)), output, no / of_no - yes / of_yes)
    # A sigmoid rounds to 0 or 1 long before its logit stops mattering.
    tail = graph.log1p(graph.exp(-graph.absolute(logits)))
    values = (yes + no) * tail + no * graph.maximum(logits, 0) - yes * graph.minimum(logits, 0)
    return _Terms(values, logits, (yes + no) * output - yes)


def _listed(weights: specs.ClassWeights) -> tuple[float, ...]:
    assert weights.kind == "listed", "`complete_loss` has worked out balanced weights."
    return weights.options


def logits_of(output: Tensor) -> Tensor | None:
    """What went into the sigmoid that gave `output`, in the same arrangement."""
    if output.op in ("reshape", "permute", "take"):
        inner = logits_of(output.inputs[0])
        return None if inner is None else output.with_inputs([inner, *output.inputs[1:]])
    return output.inputs[0] if output.op == "sigmoid" else None


def _mean_squared_error(config: specs.MeanSquaredErrorConfig, output: Tensor, target: Tensor) -> _Terms:
    error = output - target
    return _Terms(error * error, output, error * 2)


def _mean_absolute_error(config: specs.MeanAbsoluteErrorConfig, output: Tensor, target: Tensor) -> _Terms:
    error = output - target
    return _Terms(graph.absolute(error), output, sign(error))


def _huber(config: specs.HuberConfig, output: Tensor, target: Tensor) -> _Terms:
    error = output - target
    gradient = graph.clip(error, -config.delta, config.delta)
    return _Terms(gradient * (error - gradient * 0.5), output, gradient)


def tweedie_power(loss: specs.Loss) -> float:
    """0 for a loss that does not take the logarithm of a mean."""
    return (
        loss.options.power if loss.kind == "tweedie" else {"poisson": 1.0, "gamma": 2.0}.get(loss.kind, 0.0)
    )


def _deviance(power: float, output: Tensor, target: Tensor) -> _Terms:
    """Tweedie's, of the mean exp(output). Half the gradient is mean^(2 - power) - target mean^(1 - power)."""
    log_mean, log_target = graph.clip(output, -LOG_LIMIT, LOG_LIMIT), graph.log(graph.maximum(target, _TINY))
    rise, fall = 2 - power, 1 - power
    pull = target * graph.exp(log_mean * fall) if fall else target
    if power == 1:
        mean = graph.exp(log_mean)
        values, gradient = target * (log_target - log_mean) - target + mean, mean - target
    elif power == 2:
        values, gradient = log_mean - log_target + pull - 1, 1 - pull
    else:
        push, least = graph.exp(log_mean * rise), graph.where(target > 0, graph.exp(log_target * rise), 0)
        values, gradient = least / (rise * fall) - pull / fall + push / rise, push - pull
    return _Terms((values + gradient * (output - log_mean)) * 2, output, gradient * 2)


def quantile_levels(config: specs.QuantileConfig) -> tuple[float, ...]:
    """In order, and with the median."""
    return tuple(sorted({*config.levels, 0.5}))


def _pinball(config: specs.QuantileConfig, output: Tensor, target: Tensor) -> _Terms:
    levels, error = np.array(quantile_levels(config)), output - target
    tilts = graph.constant(np.repeat(0.5 - levels, output.size(-1) // len(levels)), "float")
    gradient = sign(error) * 0.5 + tilts
    return _Terms(gradient * error, output, gradient)


def sign(x: Tensor) -> Tensor:
    return (x > 0).cast("float") - (x < 0).cast("float")


def _smoothed(labels: Tensor, config: _ClassOptions | specs.BinaryCrossEntropyConfig, classes: int) -> Tensor:
    smoothing = config.label_smoothing
    return labels * (1 - smoothing) + smoothing / classes if smoothing else labels


def _masked_product(shares: Tensor, logarithms: Tensor) -> Tensor:
    """Zero where the share is zero, even against a logit that was masked with minus infinity."""
    return shares * graph.where(graph.equal(shares, 0), 0, logarithms)


def _custom(loss: specs.CustomLoss, output: Tensor, target: Tensor, mask: Tensor | None) -> _Terms:
    if target.dtype == "int":
        target = graph.one_hot(target, output.size(-1)).cast("float")
    if acts_as(loss) == "binary_cross_entropy":
        log_odds = graph.log(graph.maximum(output, _TINY)) - graph.log(graph.maximum(1 - output, _TINY))
        output = log_odds if (logits := logits_of(output)) is None else logits
    values, gradient = values_and_gradient(loss.options, output, target, mask)
    return _Terms(values, output, gradient)


def _terms(loss: specs.Loss, output: Tensor, target: Tensor, mask: Tensor | None) -> _Terms:
    match loss.kind:
        case "custom":
            return _custom(loss, output, target, mask)
        case "negative_log_likelihood":
            return _negative_log_likelihood(loss.options, output, target)
        case "cross_entropy":
            return _cross_entropy(loss.options, output, target)
        case "binary_cross_entropy":
            return _binary_cross_entropy(loss.options, output, target)
        case "mean_squared_error":
            return _mean_squared_error(loss.options, output, target)
        case "mean_absolute_error":
            return _mean_absolute_error(loss.options, output, target)
        case "huber":
            return _huber(loss.options, output, target)
        case "poisson" | "tweedie" | "gamma":
            return _deviance(tweedie_power(loss), output, target)
        case "quantile":
            return _pinball(loss.options, output, target)
