"""The function behind each member of the schema's Layer union."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from trainer.errors import Fault
from trainer.graph import Tensor
from trainer.layers import activations, dense, images, normalization, recurrent, shapes, spatial, trees
from trainer.layers.scope import Scope

LAYERS: dict[str, Callable[[Any, Tensor, Scope], Tensor]] = {
    "linear": dense.linear,
    "convolution": spatial.convolution,
    "transposed_convolution": spatial.transposed_convolution,
    "max_pool": spatial.max_pool,
    "average_pool": spatial.average_pool,
    "global_pool": spatial.global_pool,
    "relu": activations.relu,
    "leaky_relu": activations.leaky_relu,
    "clipped_relu": activations.clipped_relu,
    "tanh": activations.tanh,
    "sigmoid": activations.sigmoid,
    "gelu": activations.gelu,
    "silu": activations.silu,
    "hard_swish": activations.hard_swish,
    "softmax": activations.softmax,
    "log_softmax": activations.log_softmax,
    "dropout": activations.dropout,
    "drop_path": activations.drop_path,
    "flatten": shapes.flatten,
    "reshape": shapes.reshape,
    "permute": shapes.permute,
    "slice": shapes.slice_axis,
    "batch_norm": normalization.batch_norm,
    "layer_norm": normalization.layer_norm,
    "group_norm": normalization.group_norm,
    "rms_norm": normalization.rms_norm,
    "l2_norm": normalization.l2_norm,
    "embedding": dense.embedding,
    "positional_embedding": dense.positional_embedding,
    "lstm": recurrent.recurrent,
    "gru": recurrent.recurrent,
    "rnn": recurrent.recurrent,
    "attention": dense.attention,
    "upsample": spatial.upsample,
    "pixel_shuffle": spatial.pixel_shuffle,
    "resize": images.resize,
    "normalize": images.normalize,
    "layer_scale": images.layer_scale,
    "patch_sequence": images.patch_sequence,
    "trees": trees.trees,
}

JOINS: dict[str, Callable[[Any, Sequence[Tensor], Scope], Tensor]] = {
    "add": shapes.add,
    "subtract": shapes.subtract,
    "multiply": shapes.multiply,
    "concat": shapes.concat,
    "residual": shapes.residual,
}

# Rules among a layer's options. They need no shape, so they run even without data or after another fault.
CHECKS: dict[str, Callable[[Any], Iterable[Fault]]] = {
    "convolution": spatial.check_convolution,
    "transposed_convolution": spatial.check_transposed_convolution,
    "reshape": shapes.check_reshape,
    "permute": shapes.check_permute,
    "slice": shapes.check_slice,
    "normalize": images.check_normalize,
}

# These work along the last axis. Where that is the steps, as after a flatten, padding counts as zeros for
# them and the sequence ends.
ENDS_FLAT_SEQUENCE = ("linear", "batch_norm", "layer_norm", "group_norm", "rms_norm", "l2_norm", "concat")

# The option that the target sets, if the last of these layers leaves it out.
OUTPUT_SIZES = {
    "linear": "output_size",
    "convolution": "channels",
    "transposed_convolution": "channels",
    "trees": "output_size",
}
