"""Spotting images that were saved in PyTorch's order of axes."""

from collections.abc import Sequence

from trainer.config import specs
from trainer.layers.scope import shown
from trainer.layers.wiring import INPUT, Wiring

_MOST_COLOURS = 4
_SPATIAL = ("convolution", "transposed_convolution", "max_pool", "average_pool", "upsample")
# After one of these, the axes are the ones that the user chose.
_REARRANGING = ("permute", "reshape", "flatten", "global_pool", "embedding")


def channels_first_advice(
    shape: Sequence[int], layers: Sequence[specs.Layer], is_augmented: bool, target_shape: Sequence[int] = ()
) -> str | None:
    """What to tell a user whose inputs are taken as images, but look like (channels, height, width).

    A shape cannot prove it: (3, 32, 32) could be three rows of pixels with 32 channels.
    """
    if not _looks_channels_first(shape):
        return None
    if not is_augmented and not _reaches_spatial_layer(layers):
        return None
    user = "augment" if is_augmented else "the network"
    message = (
        f"The inputs are {shown(shape)}, which looks like (channels, height, width), but {user} takes"
        " (height, width, channels). Save them, and any image targets, as numpy.moveaxis(images, 1, -1)"
    )
    # Augmentation comes before the layers, so a permute is too late for it. Nor does one reach a target.
    if is_augmented or len(target_shape) == 3:
        return f"{message}."
    return f"{message}, or make `permute: [1, 2, 0]` the first layer."


def _looks_channels_first(shape: Sequence[int]) -> bool:
    if len(shape) != 3 or min(shape[1:]) <= _MOST_COLOURS:
        return False
    first, height, width = shape
    return first <= _MOST_COLOURS or 2 * first <= height == width


def _reaches_spatial_layer(layers: Sequence[specs.Layer]) -> bool:
    as_stored = {INPUT}
    for node in Wiring(layers).nodes:
        if node.kind not in _REARRANGING and as_stored.intersection(node.inputs):
            if node.kind in _SPATIAL:
                return True
            as_stored.add(node.name)
    return False
