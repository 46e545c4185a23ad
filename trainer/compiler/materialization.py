"""Which tensors are materialized in a buffer. The rest are computed again wherever they are used."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from trainer.graph import BATCH, Computation, Tensor, fixed_size
from trainer.graph.ops import CONTRACTIONS, ELEMENTWISE, VIEWS, Op

TRANSFORMS: frozenset[Op] = frozenset({"transform_tiles", "place_tiles"})
_ALWAYS_MATERIALIZED: frozenset[Op] = (
    CONTRACTIONS
    | TRANSFORMS
    | {"sum", "max", "concat", "scatter_add", "last_occurrence", "copy", "all_reduce"}
)
# Rough instruction counts; any other elementwise primitive counts as one.
_COSTS: dict[Op, int] = {
    **dict.fromkeys(["exp", "log", "log1p", "tanh", "sigmoid", "erf", "quotient", "remainder"], 12),
    **dict.fromkeys(["divide", "sqrt", "take"], 4),
}
# The most work that is done again for each repetition of a value, for each of its users, and inline at all.
_REPEATED_COST, _SHARED_COST, _INLINE_COST = 1, 7, 60
# Windows that overlap no more than this, such as 3 wide with a stride of 2, are added up where needed.
_INLINE_TERMS = 2


@dataclass(frozen=True)
class _Work:
    """What it takes to compute a tensor from materialized ones."""

    cost: int = 0
    sources: frozenset[Tensor] = frozenset()


def operands(tensor: Tensor) -> Sequence[Tensor]:
    """The inputs that the value depends on."""
    return tensor.inputs[:1] if tensor.op == "identity" else tensor.inputs


def fold_terms(tensor: Tensor) -> int:
    """How many windows can overlap at one place of a fold."""
    axis, stride = tensor.args
    return math.ceil(tensor.inputs[0].size(axis + 1) / int(stride))


def materialized_tensors(computation: Computation, order: Sequence[Tensor]) -> set[Tensor]:
    """The computed tensors that are worth a buffer. Fusion drops those that stay within one kernel."""
    results = [*computation.outputs, *computation.updates.values()]
    uses = Counter(map(_viewed, results))
    needed: set[Tensor] = set()
    repeated: set[Tensor] = set()
    for tensor in order:
        sources = [_viewed(source) for source in operands(tensor)]
        # A max's gradient compares its operand with its result, so both must see the very same values.
        if tensor.op in CONTRACTIONS | TRANSFORMS | {"max"}:
            needed.update(sources)
        elif tensor.op in ("broadcast", "window", "take") and _size(tensor) > _size(tensor.inputs[0]):
            repeated.add(sources[0])
        if tensor.op == "take" and _size(tensor) > _size(tensor.inputs[1]):
            repeated.add(sources[1])
        if tensor.op not in VIEWS and tensor.op != "step":
            # Two views of one tensor each compute it, at points of their own.
            uses.update(map(_viewed, set(operands(tensor))))

    materialized: set[Tensor] = set()
    shared: dict[Tensor, int] = {}
    works: dict[Tensor, _Work] = {}
    for tensor in order:
        parts = [works[source] for source in operands(tensor)]
        if tensor.op in ("variable", "placeholder", "carry", "stacked", "scan"):
            works[tensor] = _Work(0, frozenset([tensor]))
        elif tensor.op in VIEWS or tensor.op == "step":
            works[tensor] = parts[0]
        elif not parts:
            works[tensor] = _Work()
        else:
            terms = fold_terms(tensor) if tensor.op == "fold" else 1
            cost = terms * (_COSTS.get(tensor.op, 1) + sum(part.cost for part in set(parts)))
            large = {source for part in parts for source in part.sources if _size(source) >= _size(tensor)}
            required = (
                tensor.op in _ALWAYS_MATERIALIZED
                or terms > _INLINE_TERMS
                or tensor in needed
                or cost > (_REPEATED_COST if tensor in repeated else _INLINE_COST)
            )
            dear = cost > _SHARED_COST or (len(large) > 1 and tensor.dtype != "bool")
            if required or (uses[tensor] > 1 and dear):
                materialized.add(tensor)
                if not required:
                    shared[tensor] = cost
                cost, large = 0, {tensor}
            works[tensor] = _Work(cost, frozenset(large))
    return materialized - _used_at_one_point(order, results, materialized, shared)


def _used_at_one_point(
    order: Sequence[Tensor], results: Sequence[Tensor], materialized: set[Tensor], shared: dict[Tensor, int]
) -> set[Tensor]:
    """Those of the shared tensors whose users all end in one expression, which computes them only once.

    With a buffer, such a tensor could fuse with an earlier kernel and then have to wait in memory.
    """
    roots: defaultdict[Tensor, set[Tensor | None]] = defaultdict(set, {each: {None} for each in results})
    added: Counter[Tensor] = Counter()
    inlined = set()
    for tensor in reversed(order):
        root = next(iter(roots[tensor])) if len(roots[tensor]) == 1 else None
        if root is not None and tensor in shared and added[root] + shared[tensor] <= _INLINE_COST:
            inlined.add(tensor)
            added[root] += shared[tensor]
        elif tensor in materialized:
            root = tensor
        same_point = tensor.op in ELEMENTWISE or tensor.op in ("identity", "bounded")
        for source in operands(tensor):
            roots[source].add(root if same_point and source.loop is tensor.loop else None)
    return inlined


def _viewed(tensor: Tensor) -> Tensor:
    while tensor.op in VIEWS or tensor.op == "step":
        tensor = tensor.inputs[0]
    return tensor


def _size(tensor: Tensor) -> int:
    """The number of values in a batch of a usual length."""
    return fixed_size(tensor.shape) * (64 if BATCH in tensor.shape else 1)
