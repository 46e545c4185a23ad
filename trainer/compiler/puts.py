"""Updates of some rows of a variable, as kernels that read, compute and write each chosen row in one pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from trainer.compiler.expressions import Buffer, Lookup, cast
from trainer.compiler.index import Index
from trainer.compiler.kernels import Kernel, Store
from trainer.compiler.values import StridedView, Values
from trainer.graph import Shape, Tensor
from trainer.graph.ops import ELEMENTWISE


def computed_in_place(puts: Sequence[Tensor]) -> set[Tensor]:
    """What gets no buffer, since that would be filled for the rows that are not chosen too."""
    found, pending = set(puts), [put.inputs[-1] for put in puts]
    while pending:
        if (tensor := pending.pop()) not in found and (tensor.op in ELEMENTWISE or tensor.op == "take"):
            found.add(tensor)
            pending += tensor.inputs if tensor.op != "take" else ()
    return found


def put_kernels(
    puts: Sequence[Tensor], views: Mapping[Tensor, StridedView], capacity: int
) -> Iterator[Kernel]:
    """One for all the puts of one shape at the same indices, such as of a weight and its running means."""
    groups: defaultdict[tuple[Tensor, Tensor, Shape], list[Tensor]] = defaultdict(list)
    for put in puts:
        groups[put.inputs[1], put.inputs[2], put.shape].append(put)
    written: set[Buffer] = set()
    for (chooser, is_chosen, _), group in groups.items():
        values, stores = Values(views, capacity), []
        axes, (place, *within) = values.new_axes("p", group[0].inputs[-1].shape)
        row = Index.of(Lookup(values.value(chooser, [place]), group[0].size(0)))
        for variable, *_, rows in (put.inputs for put in group):
            view = views[variable]
            stores.append(
                Store(view.buffer, view.offset((row, *within)), values.value(rows, (place, *within)))
            )
        condition = Index.of(Lookup(cast(values.value(is_chosen, [place]), "int"), 2)) - 1
        kernel = Kernel(axes, tuple(stores), guards=(condition,), label=group[0].label)
        written |= kernel.writes
        own = {(store.buffer, store.offset) for store in stores}
        if any(each.buffer in written and (each.buffer, each.offset) not in own for each in kernel.loads):
            raise ValueError(f"{group[0]} would read rows that have been replaced")
        yield kernel
