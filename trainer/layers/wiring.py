"""Nested layer specs to a flat list of nodes, each with a unique name and the names of what it reads."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from trainer.config import make_spec, specs
from trainer.errors import ConfigError, Fault, InputError, suggestion

INPUT = "input"
VIEWS = tuple(f"{INPUT}.{name}" for name in ("history", "past", "future", "constants"))
"""Parts of a series' input, which a layer may read in its place."""
MAX_LAYERS = 2000
Block = specs.SequentialLayer | specs.ResidualLayer
MERGES = ("add", "subtract", "multiply", "concat")

_MAX_FAULTS = 100
_DROPPING_OPTIONS = {"dropout": "probability", "drop_path": "probability", "attention": "dropout"}
# Stands for a layer that could not be found. No layer can have this name.
_MISSING = ""
# What comes before the first layer when the data has several inputs.
_UNCHOSEN = "\0"


@dataclass
class Node:
    """One use of a layer. A residual block leaves a node for its sum, and a sequential block leaves none."""

    name: str
    spec: specs.Layer
    inputs: tuple[str, ...]
    owner: str
    """The node whose weights this one uses."""
    frozen: bool
    learning_rate_factor: float | None
    """None if neither the layer nor a block round it sets one."""
    initializer: specs.Initializer | None
    bias_initializer: specs.Initializer | None
    body: str = ""
    """The name of the pretrained layer that it is a part of, if any."""

    @property
    def kind(self) -> str:
        return self.spec.kind


@dataclass(frozen=True)
class BodyUse:
    """One use of a pretrained layer, which reads `source`. The names of its nodes start with its own."""

    name: str
    spec: specs.PretrainedLayer
    source: str
    nodes: Sequence[Node]


def part_names(blocks: int) -> list[str]:
    """Those of a pretrained body's parts, in running order."""
    return ["stem", *(f"block{number}" for number in range(1, blocks + 1)), "end", "pooling"]


def written_layers(layers: Sequence[specs.Layer]) -> Iterator[specs.Layer]:
    """Every entry once, with blocks before what they hold."""
    for spec in layers:
        yield spec
        if isinstance(spec, Block):
            yield from written_layers(spec.options.layers or ())


def _resizing(options: specs.PretrainedConfig) -> list[specs.Layer]:
    """For arrays, and for a second body that reads the same files. The first has them decoded at its size."""
    if not (options.size and options.body and (image := options.body.image)):
        return []
    # A whole map may have to line up with its image.
    resize = image.replace(size=options.size, crop=image.crop if options.pooled else None)
    return [make_spec("layers.Layer", {"resize": resize, "name": "resize"}, options.fault("", "model").place)]


def _without_dropout(layer: specs.Layer) -> specs.Layer:
    """What is frozen gives in training what it gives in prediction."""
    key = _DROPPING_OPTIONS.get(layer.kind)
    return layer.replace(options=layer.options.replace(**{key: 0})) if key else layer


class Wiring:
    """The nodes of a network in running order, and what is wrong with their names and connections.

    `inputs` names what the data gives. Unless it `has_data`, some of those may turn out not to exist.
    Each of `heads` follows the last of `layers`.
    """

    def __init__(
        self,
        layers: Sequence[specs.Layer],
        inputs: Sequence[str] = (INPUT,),
        has_data: bool = True,
        heads: Mapping[str, Sequence[specs.Layer]] | None = None,
    ) -> None:
        heads = heads or {}
        self.inputs = tuple(inputs)
        self._listed_inputs = ", ".join(map(repr, inputs))
        self.nodes: list[Node] = []
        self.blocks: list[tuple[specs.Layer, list[Node]]] = []
        """Each use of a block, with its nodes."""
        self.bodies: list[BodyUse] = []
        self.faults: list[Fault] = []
        self._written = self._declared_names([*layers, *itertools.chain(*heads.values())])
        # What each name so far stands for: one node, or all those of a block, ending in its output.
        self._named: dict[str, list[Node]] = {}
        self._numbers: defaultdict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
        self._prefix = ""
        is_several = any(name not in VIEWS for name in inputs[1:])
        shared = self._chain(layers, _UNCHOSEN if has_data and is_several else inputs[0], (), "")
        self.ends: list[list[Node]] = [] if heads else [self.nodes]
        """The nodes of each head, or all nodes. The last of each list gives an output."""
        for name, own in heads.items():
            # Numbered within its head, a layer keeps its name when another head comes or goes.
            first, self._prefix = len(self.nodes), f"{name}."
            self._chain(own, shared, (), "")
            self.ends.append(self.nodes[first:])
        if not self.faults:
            self._report_unused()
            self._report_other_readers()
            if has_data and layers:
                self._report_unread(layers[0])

    def output_of(self, name: str) -> str:
        """The node that gives the output of a layer or a block."""
        if name in self.inputs:
            return name
        if name not in self._named:
            hint = suggestion(name, [*self.inputs, *self._named]) or " `trainer inspect` lists the layers."
            raise InputError(f"No layer is called '{name}'.{hint}")
        return self._named[name][-1].name

    def _declared_names(self, layers: Sequence[specs.Layer]) -> dict[str, specs.Layer]:
        names: dict[str, specs.Layer] = {}
        for spec in written_layers(layers):
            if spec.name is None:
                continue
            if spec.name in names:
                line = names[spec.name].fault("", "name").place.line
                where = f" on line {line}" if line else ""
                self._fault(spec, f"The layer{where} is already called '{spec.name}'.", "name")
            elif spec.name == INPUT:
                self._fault(spec, f"'{INPUT}' is the name of the data. Choose another.", "name")
            elif spec.name in self.inputs:
                self._fault(spec, f"'{spec.name}' is the name of a column. Choose another.", "name")
            elif not spec.name or "." in spec.name:
                self._fault(spec, "A layer's name cannot be empty or hold a dot.", "name")
            else:
                names[spec.name] = spec
        return names

    def _fault(self, spec: specs.Layer, message: str, *keys: str | int) -> None:
        self.faults.append(spec.fault(message, *keys))

    def _chain(
        self, layers: Sequence[specs.Layer], previous: str, blocks: tuple[specs.Layer, ...], copy: str
    ) -> str:
        """Add layers that follow `previous`, and return the last one's name. `copy` tells repeats apart."""
        for spec in layers:
            first = len(self.nodes)
            inputs = self._inputs(spec, previous)
            original = [] if spec.share is None else self._find(spec, spec.share, "share")
            if isinstance(spec, Block):
                self._block(spec, inputs[0], blocks, copy)
                self.blocks.append((spec, self.nodes[first:]))
            else:
                self._add(spec, inputs, blocks, copy)
                if isinstance(spec, specs.PretrainedLayer) and spec.options.body:
                    self._expand(spec, spec.options.body)
            added = self.nodes[first:]
            if spec.share is not None:
                self._share(spec, added, original)
            if added:
                previous = added[-1].name
            if spec.name:
                self._named[spec.name] = added
        return previous

    def _block(self, spec: Block, previous: str, blocks: tuple[specs.Layer, ...], copy: str) -> None:
        for number in range(1, spec.options.repeat + 1):
            inner_copy = f"{copy}.{number}" if spec.options.repeat > 1 else copy
            output = self._chain(spec.options.layers, previous, (spec, *blocks), inner_copy)
            if output == previous:
                return
            if spec.kind == "residual":
                self._add(spec, (previous, output), blocks, inner_copy)
            previous = self.nodes[-1].name

    def _add(
        self, spec: specs.Layer, inputs: tuple[str, ...], blocks: tuple[specs.Layer, ...], copy: str
    ) -> None:
        levels = (spec, *blocks)
        self._check_room(1, levels[-1])
        if _UNCHOSEN in inputs:
            message = f"{spec.kind} reads no input. The data has several: {self._listed_inputs}."
            self._fault(spec, f"{message} Name one, as in `inputs: {self.inputs[0]}`.")
        stem = self._prefix + spec.kind
        numbered = (f"{stem}_{number}" for number in self._numbers[stem])
        if spec.name is not None and self._written.get(spec.name) is spec:
            name = spec.name + copy
        else:
            name = next(each for each in numbered if each not in self._written and each not in self.inputs)
        factors = [level.learning_rate_factor for level in levels if level.learning_rate_factor is not None]
        node = Node(
            name,
            spec,
            inputs,
            owner=name,
            frozen=any(level.frozen for level in levels),
            learning_rate_factor=math.prod(factors) if factors else None,
            initializer=next((level.initializer for level in levels if level.initializer), None),
            bias_initializer=next(
                (level.bias_initializer for level in levels if level.bias_initializer), None
            ),
        )
        self.nodes.append(node)
        self._named[name] = [node]

    def _check_room(self, count: int, spec: specs.Layer) -> None:
        if len(self.nodes) + count > MAX_LAYERS:
            message = f"A network can have at most {MAX_LAYERS} layers, counting repeats."
            raise ConfigError(*self.faults, spec.fault(message))

    def _expand(self, spec: specs.PretrainedLayer, body: specs.Body) -> None:
        """Put a body's nodes in the place of the last node, which stands for all of it."""
        whole, options = self.nodes.pop(), spec.options
        first, previous = len(self.nodes), whole.inputs[0]
        parts = [(*_resizing(options), *body.stem), *body.blocks, body.end, body.pooling * options.pooled]
        first_tuned = len(body.blocks) + 1 - options.tuned_blocks if options.tuned_blocks else 0
        for index, (part, layers) in enumerate(zip(part_names(len(body.blocks)), parts, strict=True)):
            frozen, prefix = whole.frozen or index < first_tuned, f"{whole.name}.{part}"
            inner = Wiring([_without_dropout(each) if frozen else each for each in layers])
            self._check_room(len(inner.nodes), spec)
            self.faults += inner.faults
            for node in inner.nodes:
                name = f"{prefix}.{node.name}"
                placed = replace(
                    node,
                    name=name,
                    inputs=tuple(previous if each == INPUT else f"{prefix}.{each}" for each in node.inputs),
                    owner=f"{prefix}.{node.owner}",
                    frozen=frozen or node.frozen,
                    learning_rate_factor=whole.learning_rate_factor,
                    body=whole.name,
                )
                self.nodes.append(placed)
                self._named[name] = [placed]
            if inner.nodes:
                previous, self._named[prefix] = self.nodes[-1].name, self.nodes[-len(inner.nodes) :]
        if len(self.nodes) == first:
            raise spec.error("This pretrained model has no layers.")
        self._named[whole.name] = self.nodes[first:]
        self.bodies.append(BodyUse(whole.name, spec, whole.inputs[0], self.nodes[first:]))

    def _inputs(self, spec: specs.Layer, previous: str) -> tuple[str, ...]:
        names = []
        for index, name in enumerate(spec.inputs or ()):
            found = [] if name in self.inputs else self._find(spec, name, "inputs", index)
            names.append(found[-1].name if found else name if name in self.inputs else _MISSING)
        if spec.kind == "subtract" and len(names) != 2:
            self._fault(spec, "subtract needs two layers by name: inputs: [one, other].", "inputs")
        elif spec.kind in MERGES and len(names) < 2:
            self._fault(
                spec, f"{spec.kind} needs two or more layers by name: inputs: [one, other].", "inputs"
            )
        elif spec.kind not in (*MERGES, "custom") and len(names) > 1:
            message = f"{spec.kind} takes one input, but is given {len(names)}. Join them with concat or add."
            self._fault(spec, message, "inputs")
        else:
            return tuple(names) or (previous,)
        return (_MISSING,)

    def _find(self, spec: specs.Layer, name: str, *keys: str | int) -> list[Node]:
        if name in self._named:
            return self._named[name]
        if len(self.faults) >= _MAX_FAULTS:
            return []
        if name in self._written:
            message = (
                f"'{name}' does not come before this layer. Name an earlier one: layers run in the order"
                " written, and cannot form a cycle."
            )
        elif name == INPUT and INPUT not in self.inputs:
            message = f"There is no '{INPUT}', as each column is an input of its own: {self._listed_inputs}."
        else:
            hint = suggestion(name, [*self.inputs, *self._written, *self._named])
            if not hint and self.inputs != (INPUT,):
                hint = f" The data's inputs are {self._listed_inputs}."
            message = f"No layer is called '{name}'.{hint}"
        self._fault(spec, message, *keys)
        return []

    def _share(self, spec: specs.Layer, added: list[Node], original: list[Node]) -> None:
        kinds, original_kinds = ([node.kind for node in nodes] for nodes in (added, original))
        if original and kinds != original_kinds:
            listed = ", ".join(original_kinds[:8]) + (", ..." if len(original_kinds) > 8 else "")
            message = f"{spec.kind} cannot share the weights of '{spec.share}', which is made of: {listed}."
            self._fault(spec, message, "share")
        for index, node in enumerate(added):
            node.owner = original[index].owner if kinds == original_kinds else _MISSING

    def _report_unread(self, first: specs.Layer) -> None:
        read = {name for node in self.nodes for name in node.inputs}
        if read.intersection(VIEWS):
            read.add(INPUT)
        for name in self.inputs:
            if self.nodes and name not in read and name not in VIEWS:
                what = ", which holds the other columns" if name == INPUT else ""
                fix = f"Name it in some inputs, or list {'them' if what else 'it'} under `ignore`."
                self._fault(first, f"Nothing reads the input '{name}'{what}. {fix}")

    def _report_other_readers(self) -> None:
        """A text that a pretrained model reads holds token ids, which mean nothing to another layer."""
        tokenizers = {use.name: body.tokenizer for use in self.bodies if (body := use.spec.options.body)}
        readers = {use.source: use for use in reversed(self.bodies) if tokenizers[use.name]}
        for node in self.nodes:
            for use in (readers[name] for name in node.inputs if name in readers and name != INPUT):
                if tokenizers.get(node.body) != tokenizers[use.name]:
                    message = (
                        f"'{use.source}' is cut into the tokens of {use.spec.options.model}, which no other"
                        f" layer can read. Read '{use.name}' instead, or a copy of the column."
                    )
                    self._fault(node.spec, message)

    def _report_unused(self) -> None:
        read = {name for node in self.nodes for name in node.inputs}
        read.update(nodes[-1].name for nodes in self.ends if nodes)
        for node in self.nodes:
            if node.name not in read:
                name = node.body or node.spec.name or node.kind
                self._fault(node.spec, f"Nothing reads '{name}'. Name it in some inputs, or remove it.")
