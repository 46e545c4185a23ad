"""What the first and last layers of a network ask of the data and of the loss."""

from collections.abc import Iterator, Sequence

from trainer.config import specs
from trainer.errors import Fault
from trainer.layers.catalogue import ENDS_FLAT_SEQUENCE
from trainer.layers.custom.functions import scales_target
from trainer.layers.custom.loss import acts_as
from trainer.layers.losses import tweedie_power
from trainer.layers.wiring import INPUT, Wiring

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
_NEEDED_ENDINGS = {"negative_log_likelihood": "log_softmax", "binary_cross_entropy": "sigmoid"}


def last_layers(loss_kind: str) -> list[str]:
    """The fewest layers that give what a loss takes."""
    return ["linear", _NEEDED_ENDINGS[loss_kind]] if loss_kind in _NEEDED_ENDINGS else ["linear"]


def input_embedding(layers: Sequence[specs.Layer]) -> specs.EmbeddingConfig | None:
    """The options of an embedding that reads the data, which must then be tokens."""
    readers = (node.spec for node in Wiring(layers).nodes if INPUT in node.inputs and not node.body)
    return next((spec.options for spec in readers if spec.kind == "embedding"), None)


def ends_in_activation(layers: Sequence[specs.Layer]) -> bool:
    """Whether the output has a limited range, which a standardized target could fall outside."""
    if not layers:
        return False
    last = last_layer(layers)
    return last.kind in _BOUNDED or (last.kind == "custom" and not scales_target("layer", last.options))


def passes_input(layers: Sequence[specs.Layer]) -> bool:
    """Whether a skip connection takes the input to the output, with no weights on its way to rescale it."""
    nodes, carriers = Wiring(layers).nodes, {INPUT}
    for node in nodes:
        if node.kind in _CARRYING and carriers.intersection(node.inputs):
            carriers.add(node.name)
    return bool(nodes) and nodes[-1].name in carriers


def keeps_steps(layers: Sequence[specs.Layer]) -> bool:
    """Whether the steps of a sequence reach the output, with no layer that sums them up."""
    nodes = Wiring(layers).nodes
    # For each output that has the steps, whether they are its only axis.
    is_flat = {INPUT: False}
    for node in nodes:
        sources, options = [is_flat[name] for name in node.inputs if name in is_flat], node.spec.options
        ends = node.kind == "global_pool" or not getattr(options, "return_sequence", True)
        if sources and not ends and not (all(sources) and node.kind in ENDS_FLAT_SEQUENCE):
            is_flat[node.name] = all(sources) or node.kind == "flatten"
            if isinstance(options, specs.ReshapeConfig):
                is_flat[node.name] = len(options.shape) == 1
    return bool(nodes) and nodes[-1].name in is_flat


def last_layer(layers: Sequence[specs.Layer], skipped: Sequence[str] = _REARRANGING) -> specs.Layer:
    nodes = Wiring(layers).nodes
    wanted = nodes[-1].name if nodes else INPUT
    for node in reversed(nodes):
        if node.name == wanted:
            if node.kind not in skipped:
                return node.spec
            wanted = node.inputs[0]
    return layers[-1]


def ending(layers: Sequence[specs.Layer]) -> str:
    """The kind of the last layer that changes any value."""
    return last_layer(layers).kind if layers else ""


def ending_faults(loss: specs.Loss, layers: Sequence[specs.Layer]) -> Iterator[Fault]:
    """Where the loss disagrees with the last layer."""
    if not layers:
        return
    # Classes lie along the last axis, so nothing may rearrange a log_softmax's result.
    last = last_layer(layers, () if loss.kind == "negative_log_likelihood" else _REARRANGING)
    if acts_as(loss) == "cross_entropy" and last.kind in ("softmax", "sigmoid"):
        message = f"cross_entropy takes logits and applies softmax itself. Remove this {last.kind};"
        yield last.fault(f"{message} predictions will still give probabilities.")
    if tweedie_power(loss) and last.kind in _BOUNDED:
        message = f"{loss.kind} takes the logarithm of the mean, of either sign. Remove this {last.kind};"
        yield last.fault(f"{message} predictions will still be positive.")
    for kind, needed in _NEEDED_ENDINGS.items():
        if acts_as(loss) == kind and last.kind != needed:
            is_rival = last.kind in ("softmax", "log_softmax", "sigmoid")
            fix = f"Replace this {last.kind} with it" if is_rival else f"Add it after this {last.kind}"
            yield last.fault(
                f"{kind} needs {needed} as the last layer. {fix}, or use cross_entropy on logits."
            )
