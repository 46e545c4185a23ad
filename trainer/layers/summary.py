"""The lines of a network's table."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trainer import graph
from trainer.layers.scope import Scope
from trainer.layers.wiring import Node


@dataclass(frozen=True)
class LayerSummary:
    """One line of a network's table. The shape and count are None where they depend on absent data."""

    name: str
    kind: str
    shape: tuple[int, ...] | None
    parameters: int | None
    """Shared parameters count once, at their first layer. Running statistics do not count."""
    frozen: bool


def with_bodies_folded(nodes: Sequence[Node], lines: Sequence[LayerSummary]) -> Iterator[LayerSummary]:
    """A pretrained body is one line. Partly frozen, it is two, and the first is named for its last block."""
    last_nodes = {node.body: node for node in nodes}
    pairs = zip(nodes, lines, strict=True)
    for (body, frozen), group in itertools.groupby(pairs, lambda pair: (pair[0].body, pair[0].frozen)):
        own = [line for _, line in group]
        if not body:
            yield from own
            continue
        name = body if own[-1].name == last_nodes[body].name else own[-1].name.rpartition(".")[0]
        count = None if own[-1].shape is None else sum(line.parameters or 0 for line in own)
        yield LayerSummary(name, "pretrained", own[-1].shape, count, frozen)


def parameter_count(scope: Scope) -> int:
    if scope.node.owner != scope.node.name:
        return 0
    return sum(graph.fixed_size(weight.variable.shape) for weight in scope.used if not weight.is_statistic)
