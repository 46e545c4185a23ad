"""The `custom` loss. To all but the formula, it is the built-in loss that it is `like`."""

from typing import get_args

from trainer import graph
from trainer.config import specs
from trainer.data.preprocessing import Target
from trainer.graph import BATCH, Tensor
from trainer.layers.custom import functions
from trainer.layers.custom.operations import Sources, TraceError, replay
from trainer.layers.masks import hidden


def acts_as(loss: specs.Loss) -> str:
    """The kind of built-in loss that takes the same output and target."""
    if loss.kind != "custom":
        return loss.kind
    like = loss.options.like or functions.declared("loss", loss.options).like
    if like not in get_args(functions.Like):
        raise loss.error(f"A custom loss cannot be like '{like[:60]}'.")
    return like


def scales_target(loss: specs.Loss | None) -> bool:
    return loss is None or loss.kind != "custom" or functions.scales_target("loss", loss.options)


def traced(loss: specs.CustomLoss, target: Target) -> specs.Loss:
    config, shape = loss.options, target.output_shape
    trace = functions.trace("loss", config, [graph.placeholder("output", (BATCH, *shape))] * 2)
    if target.per_step or target.is_image:
        other: graph.Shape = (BATCH, *(size * 2 for size in shape[:-1]), shape[-1] * (1 if shape[1:] else 2))
        try:
            replay(trace.prediction, functions.stand_ins("loss", [other] * 2, False))
        except TraceError as error:
            message = f"{config.function} must work for any length or size, as the model does, but {error}."
            raise config.error(f"{message} Use mean(axis), or -1 in a reshape.") from None
    like = functions.declared("loss", config).like
    return loss.replace(options=config.replace(traces=(trace,), like=like))


def values_and_gradient(
    config: specs.CustomConfig, output: Tensor, target: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The terms of each row's loss, and the gradient of the sum of those that are not masked."""
    # So that differentiating the terms stops here, and does not go on through the network.
    source = graph.stop_gradient(output)
    try:
        operations = config.traces[0].prediction if config.traces else ()
        results = replay(operations, Sources([hidden(source, mask), hidden(target, mask)], [mask] * 2))
    except TraceError as error:
        raise config.error(f"The stored graph of {config.function[:60]} cannot be used: {error}.") from None
    values = results[-1].cast("float")
    if mask is not None and values.shape[: mask.ndim] != mask.shape:
        if not any(each.name == "mask" for each in operations):
            raise config.error(
                f"{config.function} sums over steps or pixels, some of which are padding or have no label."
                " Return a value for each of them, or keep those out with scope.mask(output)."
            )
        by_row = values.mean(range(1, values.ndim))
        values = by_row.reshape(BATCH, *[1] * (mask.ndim - 1)).broadcast(mask.shape)
    return values, graph.gradients(hidden(values, mask), [source])[0]
