"""Attention over long sequences, a block of queries at a time, as a rewrite of the graph.

The scores have a value for each query and key, and so has all that follows from them: masks, the softmax,
dropout, and their gradients. All of those treat each query on its own, and end in contractions whose results
are small again. Each such contraction becomes a scan over blocks of queries, which computes a block's scores
afresh (Rabe and Staats, 2021). So the backward pass keeps none of them from the forward pass.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from trainer.compiler.lowering import live_tensors
from trainer.compiler.materialization import operands
from trainer.compiler.memory import ceiling, round_up
from trainer.graph import BATCH, Computation, Shape, Tensor, contract, fixed_size, full, labelled, loops
from trainer.graph.operations import copy
from trainer.graph.ops import ELEMENTWISE
from trainer.graph.tensor import ScanLoop, resized

# Up to this many steps, keeping the scores is quicker than computing them twice, and they are small.
LONGEST_WHOLE = 512
# A block holds whole vectors of queries.
_QUERY_MULTIPLE = 16


def in_query_blocks(computation: Computation, block: int = 256) -> Computation:
    """With any attention over a long sequence in blocks of at most `block` queries, a multiple of 16."""
    tensors = computation.tensors()
    if all(_queries_of_scores(tensor) is None for tensor in tensors):
        return computation
    rewriter = _Rewriter(live_tensors(computation), block)
    new = {tensor: rewriter.rewritten(tensor) for tensor in tensors}
    updates = {target: new[value] for target, value in computation.updates.items()}
    return replace(computation, outputs=[new[output] for output in computation.outputs], updates=updates)


def _queries_of_scores(tensor: Tensor) -> int | None:
    """The axis of the queries, if the tensor pairs each step of a row's long sequence with each other."""
    if tensor.op != "contract" or tensor.loop:
        return None
    if any(BATCH not in each.shape for each in (tensor, *tensor.inputs)):
        return None
    left, right, labels = tensor.args
    match [[axis for axis, label in enumerate(labels) if label not in other] for other in (right, left)]:
        case [[queries], [keys]] if tensor.size(queries) == tensor.size(keys) > LONGEST_WHOLE:
            return queries
    return None


def _result_axis(tensor: Tensor, axis: int) -> int | None:
    """Where an axis of the first input is in the result, if each of its places is treated on its own."""
    source = tensor.inputs[0]
    if tensor.op in ELEMENTWISE or tensor.op in ("identity", "bounded", "broadcast"):
        return axis + tensor.ndim - source.ndim
    if tensor.op in ("sum", "max") and axis not in tensor.args[0]:
        return axis - sum(reduced < axis for reduced in tensor.args[0])
    if tensor.op == "reshape":
        old, new = (
            {place: size for place, size in enumerate(each.shape) if size != 1} for each in (source, tensor)
        )
        if [*old.values()] == [*new.values()]:
            return dict(zip(old, new, strict=True))[axis]
    return None


def _heads_first(labels: str, product: Tensor) -> str:
    """The labels in an order that keeps each head's matrix together."""
    return "".join(sorted(labels, key=lambda label: not all(label in each for each in product.args)))


class _Rewriter:
    def __init__(self, order: Sequence[Tensor], block: int) -> None:
        self.block = block
        self.new: dict[Tensor, Tensor] = {}
        self.copies: dict[tuple[Tensor, tuple[int, ...]], Tensor] = {}
        self.query_axes: dict[Tensor, int] = {}
        """Of the scores, and of what follows from them."""
        self.scans: dict[Tensor, list[Tensor]] = {}
        """For each contraction of those, all that use the same scores and wait for the same earlier ones."""
        first_scores: dict[Tensor, int] = {}
        awaited: dict[Tensor, frozenset[Tensor]] = {}
        scans: defaultdict[tuple[int, frozenset[Tensor]], list[Tensor]] = defaultdict(list)
        for tensor in order:
            awaited[tensor] = frozenset[Tensor]().union(*(awaited[source] for source in operands(tensor)))
            if sources := [source for source in operands(tensor) if source in self.query_axes]:
                first = min(first_scores[source] for source in sources)
                if tensor.op == "contract" and len(sources) == 1 and not tensor.loop:
                    self.scans[tensor] = scans[first, awaited[tensor]]
                    self.scans[tensor].append(tensor)
                    awaited[tensor] |= {tensor}
                elif (axis := _result_axis(tensor, self.query_axes[sources[0]])) is not None:
                    self.query_axes[tensor], first_scores[tensor] = axis, first
            elif (axis := _queries_of_scores(tensor)) is not None:
                self.query_axes[tensor], first_scores[tensor] = axis, tensor.serial

    def rewritten(self, tensor: Tensor) -> Tensor:
        if tensor in self.scans and tensor not in self.new:
            with labelled(tensor.label):
                self._scan(self.scans[tensor])
        elif tensor not in self.new:
            self.new[tensor] = tensor.with_inputs([self.rewritten(source) for source in tensor.inputs])
        return self.new[tensor]

    def stored(self, tensor: Tensor, order: tuple[int, ...]) -> Tensor:
        if (tensor, order) not in self.copies:
            self.copies[tensor, order] = copy(self.rewritten(tensor), order)
        return self.copies[tensor, order]

    def _scan(self, products: Sequence[Tensor]) -> None:
        """A contraction that keeps the queries joins its blocks, and one that sums over them adds up."""
        scores = next(source for source in products[0].inputs if source in self.query_axes)
        blocks = _Blocks(self, scores.size(self.query_axes[scores]))
        parts, states, totals = [], [], []
        for product in products:
            side = int(product.inputs[1] in self.query_axes)
            query = product.args[side][self.query_axes[product.inputs[side]]]
            labels = _heads_first(product.args[2], product)
            part = blocks.product(product, query, labels)
            if query not in labels:
                states.append(loops.carry(blocks.loop, full(part.shape, 0)))
                totals.append(part := states[-1] + part)
            parts.append((part, query, labels))
        closed = loops.close(blocks.loop, states, totals)
        for product, (part, query, labels) in zip(products, parts, strict=True):
            stacked = loops.stacked(closed, part)
            whole = blocks.joined(stacked, labels.index(query)) if query in labels else stacked[-1]
            self.new[product] = copy(whole.permute([labels.index(label) for label in product.args[2]]))


class _Blocks:
    """Tensors as one step of the scan sees them.

    The last block is filled up with zeros. Those queries have finite scores and no gradient, so add nothing.
    """

    def __init__(self, rewriter: _Rewriter, steps: int) -> None:
        self.rewriter = rewriter
        self.steps = steps
        self.loop = ScanLoop(ceiling(steps, rewriter.block), reverse=False, accumulates=True)
        self.size = round_up(ceiling(steps, self.loop.length), _QUERY_MULTIPLE)
        self.known: dict[tuple[Tensor, int], Tensor] = {}

    def product(self, tensor: Tensor, query: str, labels: str) -> Tensor:
        """A contraction's block, or its block's part of the sum, with its axes in the order of `labels`."""
        factors = []
        for source, own in zip(tensor.inputs, tensor.args, strict=False):
            order = tuple(map(own.index, _heads_first(own, tensor)))
            if query not in own:
                factors.append(self.rewriter.stored(source, order))
            elif (key := (source, own.index(query))) in self.known or source in self.rewriter.query_axes:
                factors.append(self.of(*key))
            else:
                self.known[key] = copy(self._cut(*key), order)
                factors.append(self.known[key])
        return contract(f"{tensor.args[0]},{tensor.args[1]}->{labels}", *factors)

    def of(self, tensor: Tensor, axis: int) -> Tensor:
        if (tensor, axis) not in self.known:
            self.known[tensor, axis] = self._computed(tensor, axis)
        return self.known[tensor, axis]

    def _computed(self, tensor: Tensor, axis: int) -> Tensor:
        """From the blocks of its inputs, unless the whole is small."""
        shape, from_scores = resized(tensor.shape, axis, self.size), tensor in self.rewriter.query_axes
        if not tensor.inputs or not (from_scores or fixed_size(tensor.shape) >= self.steps**2):
            return self._cut(tensor, axis)
        source = tensor.inputs[0]
        if tensor.op == "contract" and from_scores:
            return self.product(tensor, tensor.args[2][axis], tensor.args[2])
        if tensor.op in ("identity", "bounded"):
            return self.of(source, axis)
        if tensor.op in ELEMENTWISE:
            return Tensor(tensor.op, [self.of(each, axis) for each in tensor.inputs], shape, tensor.dtype)
        for place, size in enumerate(source.shape):
            if size == self.steps and _result_axis(tensor, place) == axis:
                return Tensor(tensor.op, [self.of(source, place)], shape, tensor.dtype, tensor.args)
        if tensor.op == "broadcast":
            return self.rewriter.rewritten(source).broadcast(shape)
        if tensor.op == "reshape" and (early := _reshaped_early(source, tensor.shape)) is not None:
            return self.of(early, axis)
        return self._cut(tensor, axis)

    def _cut(self, tensor: Tensor, axis: int) -> Tensor:
        padded = self.rewriter.rewritten(tensor).pad(axis, 0, self.loop.length * self.size - self.steps)
        split = padded.reshape(resized(tensor.shape, axis, self.loop.length, self.size))
        return loops.step(self.loop, split.permute(axis, *range(axis), *range(axis + 1, split.ndim)))

    def joined(self, blocks: Tensor, axis: int) -> Tensor:
        beside = blocks.permute(*range(1, axis + 1), 0, *range(axis + 1, blocks.ndim))
        return beside.reshape(resized(blocks.shape[1:], axis, -1)).slice(axis, 0, self.steps)


def _reshaped_early(tensor: Tensor, shape: Shape) -> Tensor | None:
    """The tensor in another shape, from inputs in that shape. Dropout's numbers are drawn as a flat row."""
    source = tensor.inputs[0] if tensor.inputs else tensor
    if tensor.op in ELEMENTWISE or tensor.op == "bounded":
        return Tensor(tensor.op, [each.reshape(shape) for each in tensor.inputs], shape, tensor.dtype)
    if tensor.op == "broadcast" and fixed_size(source.shape) == 1:
        ones = [size if size is BATCH and BATCH in source.shape else 1 for size in shape]
        return source.reshape(ones).broadcast(shape)
    return None
