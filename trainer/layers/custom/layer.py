"""The `custom` layer: choosing a trace, replaying it, and keeping padding out of it."""

from collections.abc import Sequence

from trainer import graph
from trainer.config import specs
from trainer.graph import Tensor
from trainer.layers.custom.functions import stand_ins, trace
from trainer.layers.custom.operations import Operation, Sources, TraceError, replay
from trainer.layers.masks import filled, joined_lengths, real_steps
from trainer.layers.scope import Scope

MAX_REPLAYED = 200_000
# A prime number of steps that no other axis is likely to have, so that the steps can be followed by it.
_PROBED_STEPS = 1009
_BOUNDING = ("exp", "sqrt", "absolute", "softplus", "sigmoid", "tanh", "erf", "sin", "cos")


def with_trace(config: specs.CustomConfig, inputs: Sequence[Tensor]) -> specs.CustomConfig:
    """The copies of a repeated layer share one config, and may each get another shape."""
    traces, new = config.traces or (), trace("layer", config, inputs)
    return config if new in traces else config.replace(traces=(*traces, new))


def looks_bounded(config: specs.CustomConfig) -> bool:
    """Whether the last operation plainly limits the range of the output."""
    if not config.traces:
        return False
    operations = config.traces[-1].prediction
    last = operations[operations[-1].inputs[0]]
    is_clipped = last.name in ("maximum", "minimum") and any(
        operations[index].name == "constant" for index in last.inputs
    )
    return is_clipped or last.name in _BOUNDING


def custom(config: specs.CustomConfig, inputs: Sequence[Tensor], scope: Scope) -> Tensor:
    operations = _fitting(config, inputs, scope)
    lengths = scope.input_lengths
    masks = [
        None if each is None else real_steps(each, x.size(1)) for x, each in zip(inputs, lengths, strict=True)
    ]
    sources = Sources(
        list(map(filled, inputs, lengths)),
        masks,
        scope.parameter,
        scope.uniform if scope.training else None,
    )
    y = replay(operations, sources)[-1].cast("float")
    if y.ndim < 2:
        raise scope.error(
            f"{config.function} must give an axis after the batch. Add one, as y[:, None] does."
        )
    if any(each is not None for each in lengths):
        keeps_steps = _keeps_steps(config, operations, inputs, scope)
        scope.lengths = joined_lengths(inputs, lengths, y) if keeps_steps else None
    return y


def _fitting(config: specs.CustomConfig, inputs: Sequence[Tensor], scope: Scope) -> Sequence[Operation]:
    """Any trace that replays is what the function would record for these inputs."""
    reason = "it has no trace"
    for each in config.traces or ():
        operations = (scope.training and each.training) or each.prediction
        scope.build.replayed += len(operations) + 1
        if scope.build.replayed > MAX_REPLAYED:
            raise scope.error(f"A network's custom layers may have {MAX_REPLAYED:,} operations in all.")
        try:
            replay(operations, stand_ins("layer", [x.shape for x in inputs], scope.training))
            return operations
        except TraceError as error:
            reason = str(error)
    shapes = " and ".join(str(x.shape) for x in inputs)
    raise scope.error(f"The stored graph of {config.function[:60]} cannot take {shapes}: {reason}.")


def _keeps_steps(
    config: specs.CustomConfig, operations: Sequence[Operation], inputs: Sequence[Tensor], scope: Scope
) -> bool:
    """Whether the output may have the steps. Refuses a function that could mix in padding unawares."""
    shapes = [
        x.shape if lengths is None else (graph.BATCH, _PROBED_STEPS, *x.shape[2:])
        for x, lengths in zip(inputs, scope.input_lengths, strict=True)
    ]
    try:
        results = replay(operations, stand_ins("layer", shapes, scope.training))
    except TraceError:
        results = []
    steps = [each.shape.count(_PROBED_STEPS) for each in results]
    is_stepwise = bool(results) and all(
        count == 1
        for operation, count in zip(operations, steps, strict=True)
        if any(steps[index] for index in operation.inputs)
    )
    if not is_stepwise and not any(each.name == "mask" for each in operations):
        raise scope.error(
            f"{config.function} mixes the steps of a padded sequence, or reads their number, so padding could"
            " change its result. Keep that out with scope.mask(x), or put the layer after global_pool."
        )
    if results and _PROBED_STEPS in results[-1].shape[2:]:
        raise scope.cannot_mask("moves the steps from axis 1")
    return not results or results[-1].shape[1] == _PROBED_STEPS
