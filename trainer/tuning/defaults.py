"""The space that is searched where the user names none. It lies around the config's own values."""

from collections.abc import Iterator, Sequence
from typing import Any

from trainer.config import specs
from trainer.config.contrast import dotted
from trainer.config.spec import Route
from trainer.layers.wiring import Block
from trainer.tuning.space import Dimension

_MOST_DEPTH = 12


def default_dimensions(config: specs.Config) -> list[Dimension]:
    """Each member's own options, and once those that members take from the top level."""
    found: list[Dimension] = []
    for name, member in config.members.items() if config.members else [("", None)]:
        own: Route = ("members", name) if member else ()
        optimizer, layers = member and member.optimizer, member and member.layers
        found += _of_optimizer(
            optimizer or config.optimizer, (*own, "optimizer") if optimizer else ("optimizer",)
        )
        found += _of_layers(layers or config.layers, (*own, "layers") if layers else ("layers",))
        if (optimizer or config.optimizer).kind != "boosting":
            epochs = ((member and member.training) or config.training).epochs
            found.append(_halved_or_doubled([(*own, "training", "epochs")], epochs))
    return list(dict.fromkeys(found))


def _of_optimizer(optimizer: specs.Optimizer, route: Route) -> Iterator[Dimension]:
    def between(option: str, low: float, high: float) -> Dimension:
        own = (*route, optimizer.kind, option)
        return Dimension(dotted((*route, option)), (own,), low=low, high=high, log=True)

    rate = optimizer.options.learning_rate
    if optimizer.kind == "boosting":
        yield between("learning_rate", rate / 3, rate * 3)
        yield between("l2", optimizer.options.l2 / 5, optimizer.options.l2 * 5)
        yield between("inputs", 0.1, 1)
        return
    yield between("learning_rate", rate / 5, rate * 5)
    if decay := optimizer.options.weight_decay:
        yield between("weight_decay", decay / 10, decay * 10)
    else:
        # Decoupled decay is multiplied by the learning rate.
        yield between("weight_decay", *((1e-3, 1) if optimizer.kind == "adamw" else (1e-6, 1e-2)))


def _of_layers(layers: Sequence[specs.Layer], route: Route) -> Iterator[Dimension]:
    placed = list(_options_in(layers, route))
    widths: dict[int, list[Route]] = {}
    for own, options in [each for each in placed if each[0][-1] == "linear"][:-1]:
        if options.output_size:
            widths.setdefault(options.output_size, []).append((*own, "output_size"))
    for width, routes in widths.items():
        yield _halved_or_doubled(routes, width)
    if dropouts := [(*own, "probability") for own, _ in placed if own[-1] == "dropout"]:
        yield Dimension(_name(dropouts), tuple(dropouts), low=0, high=0.5)
    for own, options in placed:
        if own[-1] == "trees":
            low, high = max(options.depth - 2, 1), min(options.depth + 2, _MOST_DEPTH)
            yield Dimension(dotted((*own, "depth")), ((*own, "depth"),), low=low, high=high, is_whole=True)


def _options_in(layers: Sequence[specs.Layer], route: Route) -> Iterator[tuple[Route, Any]]:
    """Of each layer, also within blocks. A route ends in the layer's kind."""
    for index, layer in enumerate(layers):
        own = (*route, index, layer.kind)
        if isinstance(layer, Block):
            yield from _options_in(layer.options.layers, (*own, "layers"))
        else:
            yield own, layer.options


def _halved_or_doubled(routes: Sequence[Route], size: int) -> Dimension:
    choices = tuple(dict.fromkeys(map(str, (max(size // 2, 1), size, size * 2))))
    return Dimension(_name(routes), tuple(routes), choices)


def _name(routes: Sequence[Route]) -> str:
    """Of options that move together: `layers.0,3.linear.output_size`."""
    if len(set(map(len, routes))) > 1:
        return "+".join(map(dotted, routes))
    return ".".join(",".join(dict.fromkeys(map(str, keys))) for keys in zip(*routes, strict=True))
