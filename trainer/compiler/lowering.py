"""From a graph to one small kernel for each materialized tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trainer.compiler.expressions import Buffer, Expression, Lookup, Position, cast, load
from trainer.compiler.fusion import fuse
from trainer.compiler.index import ZERO, Index, contiguous_strides
from trainer.compiler.kernels import Exchange, Kernel, PlanStep, Repeat, Store
from trainer.compiler.materialization import TRANSFORMS, materialized_tensors, operands
from trainer.compiler.puts import computed_in_place, put_kernels
from trainer.compiler.transforms import transformed
from trainer.compiler.values import Indices, StridedView, Values, time_index
from trainer.graph import BATCH, Computation, DType, Shape, Tensor, fixed_size, full
from trainer.graph.loops import transitions
from trainer.graph.operations import copy
from trainer.graph.tensor import ScanLoop, resized

# A smaller weight stays in cache however its rows lie.
_LEAST_PADDED_WEIGHT = 1 << 16


@dataclass(frozen=True)
class Layout:
    """What a backend wants of the rows of batched buffers and of weights, counted in values."""

    alignment: int = 1
    """Rows longer than this are padded to a multiple of it."""
    avoided_multiple: int = 0
    """Rows that would be a multiple of this are made longer, so that they do not share cache sets."""

    def row_length(self, values: int) -> int:
        if values > self.alignment:
            values += -values % self.alignment
        return (
            values + self.alignment
            if self.avoided_multiple and values % self.avoided_multiple == 0
            else values
        )

    def shape_in_memory(self, given: Tensor) -> Shape:
        """A large matrix of weights avoids that multiple too, since products walk down its columns."""
        if self.avoided_multiple and given.ndim == 2 and given.lies_as_weight:
            rows, columns = given.size(0), given.size(1)
            if columns % self.avoided_multiple == 0 and rows * columns >= _LEAST_PADDED_WEIGHT:
                return rows, self.row_length(columns)
        return given.shape


class Lowering:
    """Gives tensors their strided views, and makes the kernels that fill them."""

    def __init__(self, computation: Computation, capacity: int, layout: Layout) -> None:
        self.capacity = capacity
        self.layout = layout
        self.views: dict[Tensor, StridedView] = {}
        self.steps: list[PlanStep] = []
        self.order = live_tensors(computation)
        self.materialized = materialized_tensors(computation, self.order)
        puts = [new for new in computation.updates.values() if new.op == "put"]
        self.materialized -= computed_in_place(puts)

        for tensor in self.order:
            if tensor.op in ("variable", "placeholder") or (
                tensor.op == "constant" and tensor.args[0].size > 1
            ):
                shape = layout.shape_in_memory(tensor)
                self.views[tensor] = self._new_view(tensor, shape, tensor.dtype, given=True)
            elif tensor.op == "scan":
                self._scan(tensor)
            elif tensor.op == "all_reduce":
                self.views[tensor] = view = self._temporary(tensor)
                self.steps += [self._copy(tensor.inputs[0], view), Exchange(view.buffer, tensor.args[0])]
            elif tensor in self.materialized and tensor.loop is None:
                self.steps += self._compute(tensor, self._temporary(tensor))
        self.outputs = [
            self._new_view(object(), output.shape, output.dtype) for output in computation.outputs
        ]
        self.steps += map(self._copy, computation.outputs, self.outputs)
        # A new value is computed aside and then copied. Fusion removes the copy wherever that is safe.
        aside = {target: self._aside(new) for target, new in computation.updates.items() if new.op != "put"}
        self.steps += put_kernels(puts, self.views, capacity)
        self.steps += [self._copy(value, self.views[target]) for target, value in aside.items()]

    def _aside(self, value: Tensor) -> Tensor:
        if value not in self.materialized:
            value = copy(value)
            self.steps += self._compute(value, self._temporary(value))
        return value

    def _new_view(self, key: object, shape: Shape, dtype: DType, given: bool = False) -> StridedView:
        """A new buffer, with the batch outermost. Kernels store only floats and ints."""
        sizes = [1 if size is BATCH else size for size in shape]
        strides, size = contiguous_strides(sizes), fixed_size(shape)
        if BATCH in shape:
            size = strides[shape.index(BATCH)] = self.layout.row_length(size)
        stored: DType = dtype if dtype == "float" or (dtype == "byte" and given) else "int"
        return StridedView(Buffer(key, stored, size, BATCH in shape), tuple(strides))

    def _temporary(self, tensor: Tensor) -> StridedView:
        if tensor.op == "copy":
            # A copy says in which order its axes lie.
            order = tensor.args[0]
            view = self._new_view(object(), tuple(tensor.shape[axis] for axis in order), tensor.dtype)
            return replace(
                view, strides=tuple(view.strides[order.index(axis)] for axis in range(tensor.ndim))
            )
        return self._new_view(object(), tensor.shape, tensor.dtype)

    def _kernel(
        self, tensor: Tensor, view: StridedView, value: Callable[[Values, Indices], Expression]
    ) -> Kernel:
        values = Values(self.views, self.capacity)
        order = sorted(range(tensor.ndim), key=lambda axis: -view.strides[axis])
        axes, ordered = values.new_axes("p", [tensor.shape[axis] for axis in order])
        indices = tuple(ordered[order.index(axis)] for axis in range(tensor.ndim))
        store = Store(view.buffer, view.offset(indices), cast(value(values, indices), view.buffer.dtype))
        return Kernel(axes, (store,), values.reduce_axes, values.guards, tensor.label)

    def _copy(self, tensor: Tensor, view: StridedView) -> Kernel:
        return self._kernel(tensor, view, lambda values, indices: values.value(tensor, indices))

    def _compute(self, tensor: Tensor, view: StridedView) -> list[Kernel]:
        if tensor.op == "concat":
            kernels = self._parts(tensor.inputs, tensor.args[0], view)
        elif tensor.op == "copy" and (padded := tensor.inputs[0]).op == "pad":
            # In three parts, so that none has to test where it is.
            (inner,), (axis, before, fill) = padded.inputs, padded.args
            margins = before, padded.size(axis) - before - inner.size(axis)
            left, right = (full(resized(inner.shape, axis, size), fill, inner.dtype) for size in margins)
            kernels = self._parts([left, inner, right], axis, view)
        elif tensor.op in TRANSFORMS:
            kernels = self._transform(tensor, view)
        elif tensor.op == "scatter_add":
            kernels = [self._copy(full(tensor.shape, 0, tensor.dtype), view), self._scatter(tensor, view)]
        elif tensor.op == "last_occurrence":
            kernels = self._last_occurrence(tensor, view)
        else:
            kernels = [self._kernel(tensor, view, lambda values, indices: values.definition(tensor, indices))]
        self.views[tensor] = view
        return kernels

    def _parts(self, parts: Sequence[Tensor], axis: int, view: StridedView) -> list[Kernel]:
        kernels, start = [], view.start
        for part in parts:
            if part.size(axis):
                kernels.append(self._copy(part, replace(view, start=start)))
                start += part.size(axis) * view.strides[axis]
        return kernels

    def _transform(self, tensor: Tensor, view: StridedView) -> list[Kernel]:
        (source,), (matrices, noise, *steps) = tensor.inputs, tensor.args
        values = Values(self.views, self.capacity)
        # Tiles that overlap are added up one after the other.
        overlapping = bool(steps) and list(map(len, matrices)) != list(*steps)
        if overlapping:
            axes, (row, channel) = values.new_axes("p", (source.shape[0], source.shape[-1]))
            outer = [row, *values.enter_reduction(source.shape[1:3])]
        else:
            axes, (*outer, channel) = values.new_axes("p", (*source.shape[:-3], source.shape[-1]))
        across = [Index.of(column) for column in range(source.size(-2))]
        tile = [
            [values.value(source, (*outer, Index.of(line), column, channel)) for column in across]
            for line in range(source.size(-3))
        ]
        corner = (outer[0], outer[1] * steps[0][0], outer[2] * steps[0][1]) if steps else (*outer, ZERO, ZERO)
        start, stores = view.offset((*corner, channel)), []
        for line, results in enumerate(transformed(tile, matrices, noise)):
            for column, result in enumerate(results):
                offset = start + (line * view.strides[-3] + column * view.strides[-2])
                stores.append(
                    Store(view.buffer, offset, result + load(view.buffer, offset) if overlapping else result)
                )
        kernel = Kernel(axes, tuple(stores), values.reduce_axes, label=tensor.label)
        return [self._copy(full(tensor.shape, 0), view), kernel] if overlapping else [kernel]

    def _scatter(self, tensor: Tensor, view: StridedView) -> Kernel:
        (source, chooser), (axis, paired) = tensor.inputs, tensor.args
        values = Values(self.views, self.capacity)
        axes, outer = values.new_axes("p", tensor.shape[:axis] + tensor.shape[axis + 1 :])
        inner = values.enter_reduction(chooser.shape[paired:])
        chosen = Index.of(Lookup(values.value(chooser, outer[:paired] + inner), tensor.size(axis)))
        offset = view.offset((*outer[:axis], chosen, *outer[axis:]))
        total = load(view.buffer, offset) + values.value(source, outer[:axis] + inner + outer[axis:])
        return Kernel(
            axes, (Store(view.buffer, offset, total),), values.reduce_axes, values.guards, tensor.label
        )

    def _last_occurrence(self, tensor: Tensor, view: StridedView) -> list[Kernel]:
        """Each place is written in turn at its index in a table, whose other entries are never read."""
        (chooser,), (length,) = tensor.inputs, tensor.args
        table = Buffer(object(), "int", length, False)

        def chosen(values: Values, indices: Indices) -> Index:
            return Index.of(Lookup(values.value(chooser, indices), length))

        values = Values(self.views, self.capacity)
        place = values.enter_reduction(chooser.shape)
        store = Store(table, chosen(values, place), Position(place[0]))
        reading = self._kernel(tensor, view, lambda values, indices: load(table, chosen(values, indices)))
        return [Kernel((), (store,), values.reduce_axes, label=tensor.label), reading]

    def _scan(self, closed: Tensor) -> None:
        """Each state but a mere sum keeps its whole history, so a step never overwrites what it reads."""
        loop: ScanLoop = closed.args[0]
        time = time_index(loop)
        entering, leaving = (1, 0) if loop.reverse else (0, 1)
        histories: dict[Tensor, StridedView] = {}
        copies: list[tuple[Tensor, StridedView]] = []
        for state, update in transitions(closed):
            if loop.accumulates:
                single = self._new_view(object(), state.shape, state.dtype)
                whole = replace(single, strides=(0, *single.strides))
            else:
                whole = self._new_view(object(), (loop.length + 1, *state.shape), state.dtype)
            self.steps.append(self._copy(state.inputs[0], whole.at(Index.of(entering * loop.length))))
            histories[state] = replace(whole, start=Index.of(entering * whole.strides[0]))
            histories[update] = replace(whole, start=Index.of(leaving * whole.strides[0]))
            self.views[state] = histories[state].at(time)
            copies.append((update, histories[update].at(time)))
        states = {view.buffer for view in histories.values()}

        direct: dict[Tensor, StridedView] = {}
        for tensor in self.order:
            if tensor.op == "stacked" and tensor.inputs[0] is closed:
                inner = tensor.inputs[1]
                if inner not in histories:
                    histories[inner] = self._new_view(object(), tensor.shape, tensor.dtype)
                    if inner.loop is loop:
                        direct[inner] = histories[inner].at(time)
                    else:
                        copies.append((inner, histories[inner].at(time)))
                self.views[tensor] = histories[inner]

        body: list[Kernel] = []
        for tensor in self.order:
            if tensor.loop is loop and (tensor in direct or tensor in self.materialized):
                body += self._compute(tensor, direct.get(tensor) or self._temporary(tensor))
        body += [self._copy(*pair) for pair in copies]
        fused = [step for step in fuse(body, unordered=states) if isinstance(step, Kernel)]
        self.steps.append(Repeat(loop.length, tuple(fused)))


def live_tensors(computation: Computation) -> Sequence[Tensor]:
    """The tensors that the results depend on, leaving out those that only a gradient rule names."""
    live = {*computation.inputs, *computation.outputs, *computation.updates, *computation.updates.values()}
    order = computation.tensors()
    for tensor in reversed(order):
        if tensor in live:
            live.update(operands(tensor))
    return [tensor for tensor in order if tensor in live]
