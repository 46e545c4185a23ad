"""How the loss, the ends of the network and the target must agree, and what follows when one is left out."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from trainer.config import Spec, make_spec
from trainer.data.preprocessing import Array, Target, TargetKind
from trainer.errors import Fault
from trainer.layers.wiring import INPUT, Wiring

_NEEDS: dict[str, TargetKind] = {
    "negative_log_likelihood": "classes",
    "cross_entropy": "soft_labels",
    "binary_cross_entropy": "yes_no",
}
_BOUNDED = (
    "relu",
    "clipped_relu",
    "leaky_relu",
    "gelu",
    "silu",
    "hard_swish",
    "tanh",
    "sigmoid",
    "softmax",
    "log_softmax",
    "l2_norm",
)
_REARRANGING = ("flatten", "reshape", "permute", "slice")
_CARRYING = (
    *_REARRANGING,
    "add",
    "subtract",
    "residual",
    "multiply",
    "upsample",
    "pixel_shuffle",
    "average_pool",
    "max_pool",
    "dropout",
    "drop_path",
    "relu",
    "clipped_relu",
)


def target_need(loss: Spec | None, layers: Sequence[Spec]) -> TargetKind | Literal["infer"]:
    """How the target must be read. "soft_labels" takes class labels too."""
    if loss is None:
        return "classes" if _ending(layers) == "log_softmax" else "infer"
    return _NEEDS.get(loss.kind, "values")


def input_embedding(layers: Sequence[Spec]) -> Spec | None:
    """The options of an embedding that reads the data, which must then be tokens."""
    readers = (node for node in Wiring(layers).nodes if node.kind == "embedding" and INPUT in node.inputs)
    return next((node.spec.options for node in readers), None)


def ends_in_activation(layers: Sequence[Spec]) -> bool:
    """Whether the output has a limited range, which a standardized target could fall outside."""
    return _ending(layers) in _BOUNDED


def passes_input(layers: Sequence[Spec]) -> bool:
    """Whether a skip connection takes the input to the output, with no weights on its way to rescale it."""
    nodes, carriers = Wiring(layers).nodes, {INPUT}
    for node in nodes:
        if node.kind in _CARRYING and carriers.intersection(node.inputs):
            carriers.add(node.name)
    return bool(nodes) and nodes[-1].name in carriers


def default_loss(layers: Sequence[Spec], target: Target) -> Spec:
    """The loss that suits the target. Two classes before a sigmoid must then be read again as yes/no."""
    ending = _ending(layers)
    if target.kind == "values":
        kind = "mean_squared_error"
    elif target.kind == "yes_no" or (ending == "sigmoid" and len(target.classes) == 2):
        kind = "binary_cross_entropy"
    else:
        kind = "negative_log_likelihood" if ending == "log_softmax" else "cross_entropy"
    return make_spec("losses.Loss", kind)


def loss_faults(loss: Spec, layers: Sequence[Spec], target: Target | None) -> list[Fault]:
    """Where the loss disagrees with the last layer, or with the target if that is known."""
    faults = list(_ending_faults(loss, layers)) if layers else []
    return faults + (list(_target_faults(loss, target)) if target and loss.kind in _NEEDS else [])


def complete_loss(loss: Spec, target: Target, training_targets: Array) -> Spec:
    """The loss with `num_classes` filled in, and with `balanced` class weights worked out and listed."""
    if loss.kind not in _NEEDS:
        return loss
    options = loss.options
    if loss.kind != "binary_cross_entropy":
        options = options.replace(num_classes=target.output_shape[-1])
    if options.class_weights is not None and options.class_weights.kind == "balanced":
        weights = _balanced(target, training_targets).ravel().tolist()
        options = options.replace(class_weights=make_spec("losses.ClassWeights", weights))
    return loss.replace(options=options)


def _balanced(target: Target, labels: Array) -> Array:
    """Weights that give each class the same total, and the training labels a mean weight of one."""
    width = target.output_shape[-1]
    if target.kind == "classes":
        counts = np.bincount(labels.ravel(), minlength=width).astype(np.float64)
    else:
        counts = labels.reshape(-1, width).sum(0, np.float64)
    if target.kind == "yes_no":
        counts = np.stack([labels.size / width - counts, counts], -1)
    present = counts > 0
    even_share = counts.sum(-1, keepdims=True) / np.maximum(present.sum(-1, keepdims=True), 1)
    weights: Array = np.divide(even_share, counts, out=np.ones_like(counts), where=present)
    return weights


def _last_layer(layers: Sequence[Spec], skipped: Sequence[str] = ()) -> Spec:
    nodes = Wiring(layers).nodes
    wanted = nodes[-1].name if nodes else INPUT
    for node in reversed(nodes):
        if node.name == wanted:
            if node.kind not in skipped:
                return node.spec
            wanted = node.inputs[0]
    return layers[-1]


def _ending(layers: Sequence[Spec]) -> str:
    """The kind of the last layer that changes any value."""
    return str(_last_layer(layers, _REARRANGING).kind) if layers else ""


def _ending_faults(loss: Spec, layers: Sequence[Spec]) -> Iterator[Fault]:
    # Classes lie along the last axis, so nothing may rearrange a log_softmax's result.
    last = _last_layer(layers, () if loss.kind == "negative_log_likelihood" else _REARRANGING)
    if loss.kind == "cross_entropy" and last.kind in ("softmax", "sigmoid"):
        message = f"cross_entropy takes logits and applies softmax itself. Remove this {last.kind};"
        yield last.fault(f"{message} predictions will still give probabilities.")
    for kind, needed in (("negative_log_likelihood", "log_softmax"), ("binary_cross_entropy", "sigmoid")):
        if loss.kind == kind and last.kind != needed:
            is_rival = last.kind in ("softmax", "log_softmax", "sigmoid")
            fix = f"Replace this {last.kind} with it" if is_rival else f"Add it after this {last.kind}"
            yield last.fault(
                f"{kind} needs {needed} as the last layer. {fix}, or use cross_entropy on logits."
            )


def _target_faults(loss: Spec, target: Target) -> Iterator[Fault]:
    options, width = loss.options, target.output_shape[-1]
    listed = options.class_weights and options.class_weights.options
    if loss.kind == "binary_cross_entropy":
        if listed and len(listed) not in (2, 2 * width):
            message = f"class_weights needs a pair, [no, yes], or one for each target, but has {len(listed)}."
            yield options.fault(message, "class_weights")
        return
    if options.num_classes not in (None, width):
        yield options.fault(f"num_classes is {options.num_classes}, but the data has {width}.", "num_classes")
    if listed and len(listed) != width:
        order = f" Their order is: {', '.join(target.classes[:20])}." if target.classes else ""
        message = f"class_weights has {len(listed)} weights, but the data has {width} classes.{order}"
        yield options.fault(message, "class_weights")
