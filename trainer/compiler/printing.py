"""A graph and its kernels as text for people to read. Nothing parses it."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trainer.compiler.expressions import Apply, Buffer, Constant, Load, Lookup, Position, Predicate, Reduce
from trainer.compiler.index import Axis, Guards, Index, IrNode, Quotient, walk
from trainer.compiler.kernels import TIME, Exchange, Kernel, Repeat, kernels_of
from trainer.compiler.lowering import live_tensors
from trainer.compiler.materialization import operands
from trainer.compiler.plan import KernelPlan
from trainer.graph import Computation, Tensor
from trainer.graph.ops import CONTRACTIONS, Op, ScalarOp

# The names of each primitive's `args`, as far as they are worth showing.
_SETTINGS: Mapping[Op, Sequence[str]] = {
    "sum": ["axes"],
    "max": ["axes"],
    "permute": ["order"],
    "slice": ["axis", "start", "step"],
    "reverse": ["axis"],
    "pad": ["axis", "before", "fill"],
    "window": ["axis", "stride"],
    "fold": ["axis", "stride"],
    "concat": ["axis"],
    "take": ["axis", "paired"],
    "scatter_add": ["axis", "paired"],
    "last_occurrence": ["length"],
}
_INFIX: Mapping[ScalarOp, str] = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "quotient": "//",
    "remainder": "%",
    "less": "<",
    "less_equal": "<=",
    "equal": "==",
    "and": "&",
    "or": "|",
    "xor": "^",
    "shift_right": ">>",
}
# A longer expression gets a line of its own.
_INLINE_LENGTH = 48
_SHOWN_VALUES = 4


def label_text(label: str) -> str:
    """A label for a comment of one line."""
    # In C, a comment that ends in a backslash goes on to the next line.
    return _one_line(label).strip(", \\") or "outside the layers"


def _one_line(name: str) -> str:
    """Labels and weights are named after layers, whose names may be any text."""
    return " ".join("".join(each if each.isprintable() else " " for each in name).split())


def format_graph(computation: Computation) -> str:
    """One line for each tensor that the results need, under the layer that made it, and then the results."""
    names: dict[Tensor, str] = {}
    numbers = itertools.count()
    declarations: list[str] = []
    lines: list[str] = []
    label = None
    for tensor in live_tensors(computation):
        source = tensor.inputs[0] if tensor.op == "broadcast" else tensor
        shown_type = f"{tensor.dtype}{list(tensor.shape)}"
        if source.op == "constant" and source.ndim == 0:
            names[tensor] = _number(source.args[0].item())
        elif tensor.op in ("variable", "placeholder"):
            names[tensor] = _one_line(tensor.name)
            declarations.append(f"{tensor.op} {names[tensor]}: {shown_type}")
        else:
            if tensor.label != label:
                label = tensor.label
                lines += ["", f"# {label_text(label)}"]
            names[tensor] = f"%{next(numbers)}"
            arguments = [*(names[each] for each in operands(tensor)), *_settings(tensor)]
            lines.append(f"{names[tensor]}: {shown_type} = {tensor.op}({', '.join(arguments)})")
    results = [f"output {names[output]}" for output in computation.outputs]
    results += [
        f"update {_one_line(variable.name)} = {names[value]}"
        for variable, value in computation.updates.items()
    ]
    return "\n".join([*declarations, *lines, "", *results, ""])


def _settings(tensor: Tensor) -> list[str]:
    if tensor.op == "constant":
        values = tensor.args[0].ravel()
        return [*map(_number, values[:_SHOWN_VALUES].tolist()), *["..."] * (values.size > _SHOWN_VALUES)]
    if tensor.op == "contract":
        return ['"{},{}->{}"'.format(*tensor.args)]
    if tensor.op in CONTRACTIONS:
        return [f"{name}={value}" for name, value in vars(tensor.args[0]).items()]
    if tensor.op == "scan":
        return [f"length={tensor.args[0].length}", f"reverse={tensor.args[0].reverse}"]
    return [f"{name}={value}" for name, value in zip(_SETTINGS.get(tensor.op, ()), tensor.args, strict=False)]


def _number(value: float) -> str:
    return str(float(f"{value:.8g}")) if isinstance(value, float) else str(value)


def format_kernels(plan: KernelPlan) -> str:
    """The buffers, and then each kernel as a loop nest, in the order in which they run."""
    names = _buffer_names(plan)
    lines = [
        f"buffer {name}: {buffer.storage.name}[{'batch, ' * buffer.batched}{buffer.size}]"
        for buffer, name in names.items()
    ]
    for step in plan.steps:
        if isinstance(step, Exchange):
            lines += ["", f"all_reduce({names[step.buffer]})"]
        elif isinstance(step, Repeat):
            body = [line for kernel in step.kernels for line in _KernelPrinter(kernel, names).lines()]
            lines += ["", f"for {TIME} < {step.length}:", *_indented(body)]
        else:
            lines += ["", *_KernelPrinter(step, names).lines()]
    return "\n".join([*lines, ""])


def _buffer_names(plan: KernelPlan) -> dict[Buffer, str]:
    names = {
        buffer: _one_line(tensor.name) for buffer, tensor in plan.given.items() if tensor.op == "variable"
    }
    used = (buffer for step in plan.steps for kernel in kernels_of(step) for buffer in kernel.buffers)
    for prefix, buffers in (
        ("constant", plan.given),
        ("input", [view.buffer for view in plan.inputs]),
        ("output", [view.buffer for view in plan.outputs]),
        ("t", used),
    ):
        unnamed = [buffer for buffer in dict.fromkeys(buffers) if buffer not in names]
        names |= {buffer: f"{prefix}{number}" for number, buffer in enumerate(unnamed)}
    return names


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _loop(axes: Sequence[Axis], body: list[str], condition: str = "") -> list[str]:
    if not axes:
        return [f"if {condition}:", *_indented(body)] if condition else body
    counters = ", ".join(f"{axis.name} < {axis.extent}" for axis in axes)
    return [f"for {counters}{f' if {condition}' * bool(condition)}:", *_indented(body)]


class _Text(NamedTuple):
    bare: str
    is_compound: bool = False

    @property
    def operand(self) -> str:
        return f"({self.bare})" if self.is_compound else self.bare


class _KernelPrinter:
    def __init__(self, kernel: Kernel, buffer_names: Mapping[Buffer, str]) -> None:
        self.kernel = kernel
        self.texts: dict[IrNode, _Text] = {buffer: _Text(buffer_names[buffer]) for buffer in kernel.buffers}
        self.texts |= {part: _Text(f"acc{number}") for number, part in enumerate(kernel.reductions)}
        self.uses = Counter(child for node in kernel.nodes for child in node.children)
        self.results = {store.value for store in kernel.stores} | {part.term for part in kernel.reductions}
        self.uses.update(store.value for store in kernel.stores)
        self.numbers = itertools.count()

    def lines(self) -> list[str]:
        kernel, texts = self.kernel, self.texts
        body = list(self._definitions(kernel.inner_nodes))
        for part in kernel.reductions:
            body.append(f"{texts[part].bare} {'+' if part.op == 'add' else 'max'}= {texts[part.term].bare}")
        is_guarded = kernel.scatters or kernel.conditions
        if not is_guarded:
            body = _loop(kernel.reduce_axes, body, self._condition(kernel.guards))
        body += self._definitions(kernel.outer_nodes)
        for buffer, offset, value in kernel.stores:
            body.append(f"{texts[buffer].bare}[{texts[offset].bare}] = {texts[value].bare}")
        if is_guarded:
            body = _loop(kernel.reduce_axes, body, self._condition(kernel.guards))
        return [f"# {label_text(kernel.label)}", *_loop(kernel.axes, body)]

    def _definitions(self, nodes: Sequence[IrNode]) -> Iterator[str]:
        """Give each node its text. What is shared or long gets a name, and a line that defines it."""
        kernel = self.kernel
        for node in nodes:
            if isinstance(node, Buffer | Reduce):
                continue
            text = self._text(node)
            # A kernel reads all before it stores any, so no store may seem to feed a later one.
            is_overwritten = isinstance(node, Load) and node.buffer in kernel.writes and kernel.stores[1:]
            is_shared = isinstance(node, Apply | Lookup) and self.uses[node] > 1
            is_long = (
                not isinstance(node, Index) and node not in self.results and len(text.bare) > _INLINE_LENGTH
            )
            if is_overwritten or is_shared or is_long:
                name = f"v{next(self.numbers)}"
                yield f"{name} = {text.bare}"
                text = _Text(name)
            self.texts[node] = text

    def _condition(self, guards: Guards) -> str:
        for node in walk(guards):
            if node not in self.texts:
                self.texts[node] = self._text(node)
        return " and ".join(f"{self.texts[guard].bare} >= 0" for guard in guards)

    def _text(self, node: IrNode) -> _Text:
        texts = self.texts
        match node:
            case Axis(name):
                return _Text(name)
            case Index():
                return self._index(node)
            case Quotient(index, divisor):
                return _Text(f"{texts[index].operand} // {divisor}", True)
            case Lookup(value, extent):
                return _Text(f"clamp({texts[value].bare}, 0, {extent - 1})")
            case Constant(number):
                return _Text(_number(number))
            case Position(index):
                return texts[index]
            case Predicate(guards):
                return _Text(self._condition(guards), True)
            case Load(buffer, offset, guards):
                element = f"{texts[buffer].bare}[{texts[offset].bare}]"
                return (
                    _Text(f"{element} if {self._condition(guards)} else 0", True)
                    if guards
                    else _Text(element)
                )
            case Apply(op, (left, right)) if op in _INFIX:
                return _Text(f"{texts[left].operand} {_INFIX[op]} {texts[right].operand}", True)
            case Apply(op, arguments, dtype):
                listed = ", ".join(texts[argument].bare for argument in arguments)
                return _Text(f"{dtype if op == 'cast' else op}({listed})")
        raise ValueError(f"{node} cannot be printed")

    def _index(self, index: Index) -> _Text:
        if [factor for _, factor in index.terms] == [1] and not index.constant:
            return self.texts[index.terms[0][0]]
        parts = [
            (factor, f"{abs(factor)}*" * (abs(factor) != 1) + self.texts[atom].operand)
            for atom, factor in sorted(index.terms, key=lambda term: -term[1])
        ]
        if index.constant or not parts:
            parts.append((index.constant, str(abs(index.constant))))
        text = " ".join(f"{'-' if factor < 0 else '+'} {part}" for factor, part in parts)
        return _Text(text[2:] if text[0] == "+" else f"-{text[2:]}", bool(index.terms))
