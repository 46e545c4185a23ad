"""What a config with trees cannot have. Boosting changes nothing but them, and sees each row one way only."""

from collections.abc import Iterator

from trainer.config import specs
from trainer.errors import Fault
from trainer.layers import Network
from trainer.layers.augmentation import is_augmented
from trainer.layers.wiring import INPUT, Node

_ENDINGS = ("sigmoid", "log_softmax")


def boosting_faults(config: specs.Config, network: Network) -> Iterator[Fault]:
    """The weights of other layers are found only if a graph or summary of `network` has been made."""
    forests = [node for node in network.nodes if node.kind == "trees"]
    if config.optimizer.kind != "boosting":
        for node in forests:
            kind = config.optimizer.kind
            yield node.spec.fault(
                f"{kind} follows gradients, and cannot grow trees. Set `optimizer: boosting`."
            )
    elif not forests:
        message = "boosting grows trees, and there are none. Set `layers: [trees]`, or use another optimizer."
        yield config.fault(message, "optimizer")
    elif config.heads:
        message = (
            "boosting cannot train heads, whose layers need gradients. Train trees for each target apart."
        )
        yield config.fault(message, "heads")
    elif config.loss and config.loss.kind == "custom":
        yield config.loss.fault("boosting needs a loss's curvature, which only built-in losses have.")
    else:
        yield from _layer_faults(config, network, forests[0])
        yield from _option_faults(config, forests[0].spec)


def _layer_faults(config: specs.Config, network: Network, forest: Node) -> Iterator[Fault]:
    if not any(layer is forest.spec for layer in config.layers):
        yield forest.spec.fault("trees cannot be inside a block. Move it to the list of layers.")
    owners = {name.rpartition(".")[0] for name in network.weights}
    if any(name.startswith(f"{INPUT}.") for name in network.weights):
        yield forest.spec.fault(
            "trees cannot read a learned encoding, such as a text's or an embedded category's, since boosting"
            " cannot train it. Set `categories: one_hot` under `features`, and ignore any text column."
        )
    place = network.nodes.index(forest)
    for node in network.nodes[:place]:
        if node.name in owners:
            yield node.spec.fault(f"{node.kind} has weights, which boosting cannot train. Remove it.")
        elif node.kind in ("dropout", "drop_path"):
            yield node.spec.fault(
                f"{node.kind} cannot come before trees. Lower `inputs` of boosting instead."
            )
    for number, node in enumerate(network.nodes[place + 1 :]):
        if number or node.kind not in _ENDINGS or node.inputs != (forest.name,):
            yield node.spec.fault(
                f"Only one sigmoid or log_softmax can follow trees. Remove this {node.kind}."
            )


def _option_faults(config: specs.Config, layer: specs.Layer) -> Iterator[Fault]:
    for spec, keys, reason in (
        (layer, ("initializer", "bias_initializer"), "Trees start empty."),
        (layer, ("learning_rate_factor",), "They are the only layer that learns, so set the learning_rate."),
        (config.optimizer, ("l1_decay", "clip_value", "clip_norm"), "Raise l2 to shrink their leaves."),
        (config.training, ("average_epochs",), "A tree never changes once it has grown."),
        (config.training, ("start_from",), "Trees start empty."),
    ):
        for key in keys:
            if getattr(spec, key):
                yield spec.fault(f"{key} does not apply to trees. {reason}", key)
    if is_augmented(config.data):
        yield config.fault(
            "boosting bins each row once, so it cannot augment them. Remove `augment`.", "data"
        )
