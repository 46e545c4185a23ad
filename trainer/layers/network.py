"""A network: layer specs, their weights, and the graph from an input to the output."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trainer import graph
from trainer.config import Spec, specs
from trainer.data.preprocessing import Target
from trainer.errors import ConfigError, Fault
from trainer.graph import Tensor
from trainer.layers.catalogue import CHECKS, ENDS_FLAT_SEQUENCE, JOINS, LAYERS, OUTPUT_SIZES
from trainer.layers.custom.functions import keywords
from trainer.layers.custom.layer import custom, with_trace
from trainer.layers.initializers import Initializer, unit_rows
from trainer.layers.masks import Alignment, Masked, filled, hidden, joined_lengths
from trainer.layers.scope import Build, Scope, Weight, shown
from trainer.layers.summary import LayerSummary, parameter_count, with_bodies_folded
from trainer.layers.wiring import INPUT, Block, BodyUse, Node, Wiring, written_layers

MAX_AXES = 6
MAX_VALUES = 2**31 - 1
_ANY_RANK = ("flatten", "reshape", "embedding")

Inputs = Mapping[str, Tensor | Masked] | Tensor
"""By name, or `input` alone."""


@dataclass(frozen=True)
class Forward:
    """A network's output, and the new running statistics if it was built for training."""

    output: Tensor
    updates: dict[Tensor, Tensor]
    mask: Tensor | None
    """The real steps, if the output has a value for each step of a padded input."""
    outputs: Mapping[str, Tensor]
    """Those of every input and layer."""


@dataclass(frozen=True)
class _End:
    """The nodes that lead to one output: those of a head, or of a whole network that has none."""

    nodes: Sequence[Node]
    target: Target | None

    @property
    def last_sized(self) -> Node | None:
        return next(
            (node for node in reversed(self.nodes) if node.kind in OUTPUT_SIZES and not node.body), None
        )


class Network:
    """Builds any number of graphs over one set of weights, and allocates none of them.

    `target` and `vocabulary_size` set the sizes that the specs leave out, and the output must fit `target`.
    `inputs` and `has_data` are as for `Wiring`. The outputs of `heads` lie side by side in the network's.
    Only one that `may_trace` calls the functions of custom layers. Any other replays their stored traces.
    """

    def __init__(
        self,
        layers: Sequence[specs.Layer],
        seed: int = 0,
        target: Target | None = None,
        vocabulary_size: int = 0,
        batch_size: int | None = None,
        inputs: Sequence[str] = (INPUT,),
        has_data: bool = True,
        heads: Mapping[str, specs.Head] | None = None,
        may_trace: bool = False,
    ) -> None:
        self._may_trace = may_trace
        self._traced: set[str] = set()
        self._heads = heads or {}
        self.weights: dict[str, Weight] = {}
        self._layers = tuple(layers)
        self._seed = seed
        self._target = target
        self._vocabulary_size = vocabulary_size
        self._batch_size = batch_size
        own_layers = {name: head.layers or () for name, head in self._heads.items()}
        self._wiring = Wiring(layers, inputs, has_data, own_layers)
        targets = target.parts if target else [None] * len(self._wiring.ends)
        self._ends = list(map(_End, self._wiring.ends, targets))
        # By the name of the node whose size the end's target sets.
        self._sized_by = {node.name: end for end in self._ends if (node := end.last_sized)}
        # By the identity of each spec, because equal specs at two places may be completed differently.
        self._completed: dict[int, Spec] = {}

    @property
    def nodes(self) -> Sequence[Node]:
        return self._wiring.nodes

    @property
    def bodies(self) -> list[BodyUse]:
        return self._wiring.bodies

    @property
    def trainable(self) -> list[Tensor]:
        """The variables for an optimizer to change. They exist once a graph or summary has been made."""
        return [weight.variable for weight in self.weights.values() if weight.trainable]

    @property
    def learning_rate_factors(self) -> dict[Tensor, float]:
        """For those variables that have one."""
        factors = {weight.variable: weight.learning_rate_factor for weight in self.weights.values()}
        return {variable: factor for variable, factor in factors.items() if factor is not None}

    @property
    def layers(self) -> tuple[specs.Layer, ...]:
        """The specs, with the sizes that have been inferred so far filled in."""
        return tuple(map(self._filled, self._layers))

    @property
    def heads(self) -> dict[str, specs.Head]:
        """Filled in as `layers` are."""
        return {
            name: head.replace(layers=tuple(map(self._filled, head.layers or ())))
            for name, head in self._heads.items()
        }

    def parameter(self, name: str, shape: Sequence[int], initializer: Initializer = unit_rows) -> Tensor:
        """A learned table of vectors that is used before the first layer."""
        name = f"{INPUT}.{name}"
        return self.weights.setdefault(
            name, Weight(graph.weight(name, shape), initializer, self._seed)
        ).variable

    def build(
        self,
        x: Inputs,
        step: Tensor | None = None,
        least_momentum: Tensor | None = None,
        cached: Mapping[str, Tensor] | None = None,
    ) -> Forward:
        """The graph for prediction or, given the int32 step counter, for training. Raises every fault.

        Later layers read the `cached` outputs in place of those of the layers so named.
        """
        build = Build(self.weights, self._seed, step, self._batch_size, least_momentum, cached or {})
        output, _ = self._run(x, build)
        if output is None:
            raise self._layers[-1].error("With no data to infer them from, every size must be given.")
        alignment = build.alignments.get(self._wiring.nodes[-1].name) if self._wiring.nodes else None
        is_per_step = (
            self._target.per_step
            if self._target
            else alignment and output.shape[1] == alignment.mask.shape[1]
        )
        mask = alignment.mask if alignment and is_per_step else None
        return Forward(output, build.updates, mask, build.outputs)

    def layer_output(self, x: Inputs, name: str) -> Tensor:
        """What a layer, a block or `input` gives in prediction."""
        build = Build(self.weights, self._seed, None, self._batch_size)
        self._run(x, build)
        name = self._wiring.output_of(name)
        y, alignment = (
            filled(build.outputs[name].cast("float"), build.lengths.get(name)),
            build.alignments.get(name),
        )
        return (
            hidden(alignment.restored(y), alignment.mask)
            if alignment and y.shape[1] == alignment.steps
            else y
        )

    def summary(self, x: Inputs | None) -> list[LayerSummary]:
        """A line for each layer. Raises every fault that can be found, even if the input is not known."""
        lines = self._run(x, Build(self.weights, self._seed, None, self._batch_size))[1]
        return list(with_bodies_folded(self._wiring.nodes, lines))

    def output_shape(self, x: Inputs) -> tuple[int, ...] | None:
        """What the layers give, whether or not that fits the target. None if they have another fault."""
        try:
            return self._run(x, Build(self.weights, self._seed, None, None), must_fit=False)[1][-1].shape
        except ConfigError:
            return None

    def _run(
        self, x: Inputs | None, build: Build, must_fit: bool = True
    ) -> tuple[Tensor | None, list[LayerSummary]]:
        faults = [*self._wiring.faults, *self._initializer_faults()]
        # A layer whose output is not known is absent, and what follows it is checked as far as it can be.
        outputs = build.outputs
        for name, given in ({INPUT: x} if isinstance(x, Tensor) else x or {}).items():
            if isinstance(given, Masked):
                aligned = build.alignments[name] = Alignment(given)
                given, build.lengths[name] = aligned.values, aligned.lengths
            outputs[name] = given
        lines = []
        reported: set[int] = set()
        weightless: set[str] = set()
        for node in self._wiring.nodes:
            shape = count = None
            found = list(self._option_faults(node))
            needed = {*node.inputs, node.owner} - {node.name}
            if not found and all(name in outputs for name in needed):
                scope = Scope(build, node, [outputs[name] for name in node.inputs])
                try:
                    if (y := self._apply(node, scope)) is not None:
                        scope.record(y)
                        if not scope.used:
                            weightless.add(node.name)
                        shape, count = graph.concrete(y.shape[1:], 0), parameter_count(scope)
                except ConfigError as error:
                    found += error.faults
            # The copies of a repeated layer would each say much the same at one place.
            if found and id(node.spec) not in reported:
                if node.body:
                    found = [Fault(each.place, f"In the pretrained model, {each.message}") for each in found]
                reported.add(id(node.spec))
                faults += found
            lines.append(LayerSummary(node.name, node.kind, shape, count, node.frozen))
        for block, nodes in self._wiring.blocks:
            has_no_weights = all(node.name in weightless for node in nodes)
            if block.learning_rate_factor is not None and has_no_weights and id(block) not in reported:
                reported.add(id(block))
                faults.append(block.fault(f"{block.kind} has no weights to learn.", "learning_rate_factor"))
        ends = [self._end_output(end, build, faults if must_fit else []) for end in self._ends]
        if faults:
            raise ConfigError(*faults)
        known = [output for output in ends if output is not None]
        # Only their targets make sure that heads can be joined.
        if len(known) < len(ends) or (self._heads and not self._target):
            return None, lines
        return graph.concat(known, -1) if self._heads else known[0], lines

    def _end_output(self, end: _End, build: Build, faults: list[Fault]) -> Tensor | None:
        """Adds to `faults` where it does not fit the target."""
        if not end.nodes:
            return build.outputs.get(self._wiring.inputs[0])
        name = end.nodes[-1].name
        if (output := build.outputs.get(name)) is None:
            return None
        alignment = build.alignments.get(name)
        has_steps = alignment is not None and output.shape[1] == alignment.steps
        if alignment:
            output = alignment.restored(output) if has_steps else filled(output, build.lengths[name])
        faults += list(self._output_faults(end, output)) or self._padding_faults(
            end, output, alignment, has_steps
        )
        return output

    def _apply(self, node: Node, scope: Scope) -> Tensor | None:
        options = self._complete(node, scope.inputs[0])
        if options is None:
            return None
        if not all(1 <= x.ndim - 1 <= MAX_AXES for x in scope.inputs) and node.kind not in _ANY_RANK:
            raise scope.needs(f"1 to {MAX_AXES} axes", "Add a reshape.")
        inputs = [x if node.kind == "embedding" else x.cast("float") for x in scope.inputs]
        with graph.labelled(node.name):
            if node.kind in ENDS_FLAT_SEQUENCE and inputs[0].ndim == 2:
                inputs = list(map(filled, inputs, scope.input_lengths))
                scope.lengths, scope.input_lengths = None, [None] * len(inputs)
            if isinstance(options, specs.CustomConfig):
                y = custom(self._with_traces(node, options, inputs), inputs, scope)
            elif node.kind in JOINS:
                y = JOINS[node.kind](options, inputs, scope)
                scope.lengths = joined_lengths(inputs, scope.input_lengths, y)
            else:
                y = LAYERS[node.kind](options, inputs[0], scope)
        for tensor in (*(weight.variable for weight in scope.used), y):
            if graph.fixed_size(tensor.shape) > MAX_VALUES:
                message = f"needs more memory than one tensor can have: {shown(tensor.shape)}"
                raise scope.error(f"{node.kind} {message} is over {MAX_VALUES:,} values.")
        if not scope.used and not isinstance(node.spec, Block):
            if node.spec.initializer or node.spec.bias_initializer:
                raise scope.error(f"{node.kind} has no weights to initialize.")
            if node.spec.learning_rate_factor is not None:
                raise scope.error(f"{node.kind} has no weights to learn.", "learning_rate_factor")
        return y

    def _with_traces(
        self, node: Node, options: specs.CustomConfig, inputs: Sequence[Tensor]
    ) -> specs.CustomConfig:
        """A node is traced only once, so that training takes no length that the saved model would not."""
        if not self._may_trace:
            return options
        known = self._completed.get(id(node.spec))
        options = known if isinstance(known, specs.CustomConfig) else options.replace(traces=None)
        if node.name not in self._traced:
            options = self._completed[id(node.spec)] = with_trace(options, inputs)
            self._traced.add(node.name)
        return options

    def _option_faults(self, node: Node) -> Iterator[Fault]:
        options = node.spec.options
        if isinstance(options, specs.CustomConfig) and self._may_trace:
            try:
                keywords("layer", options)
            except ConfigError as error:
                yield from error.faults
        if node.kind in CHECKS:
            yield from CHECKS[node.kind](options)
        key = OUTPUT_SIZES.get(node.kind)
        if (
            key
            and getattr(options, key) is None
            and node.name not in self._sized_by
            and node.owner == node.name
        ):
            yield node.spec.fault(
                f"{node.kind} needs '{key}'. Only the last size is inferred from the target."
            )

    def _initializer_faults(self) -> Iterator[Fault]:
        of_heads = (spec for head in self._heads.values() for spec in head.layers or ())
        for spec in written_layers([*self._layers, *of_heads]):
            for asked in (spec.initializer, spec.bias_initializer):
                if asked and asked.kind == "uniform" and asked.options.low > asked.options.high:
                    yield asked.options.fault(f"low is {asked.options.low:g}, which is above high.", "low")

    def _complete(self, node: Node, x: Tensor) -> Spec | None:
        """The node's options with any missing size filled in, or None if nothing tells that size."""
        options: Spec = node.spec.options
        if node.kind == "pretrained":
            # Only one whose model has not been read is still a node.
            return None
        key = "vocabulary_size" if node.kind == "embedding" else OUTPUT_SIZES.get(node.kind)
        if key is None or getattr(options, key) is not None:
            return options
        if node.owner != node.name:
            size = self.weights[f"{node.owner}.weight"].variable.size(0 if node.kind == "embedding" else -1)
        elif node.kind == "embedding":
            size = self._vocabulary_size or int(x.dtype != "int")
        else:
            size = self._last_size(node, x)
        if not size:
            return None
        options = self._completed[id(node.spec)] = options.replace(**{key: size})
        if faults := list(CHECKS.get(node.kind, lambda options: ())(options)):
            raise ConfigError(*faults)
        return options

    def _last_size(self, node: Node, x: Tensor) -> int:
        """The size that, after the layers that follow, gives the target's shape."""
        end = self._sized_by[node.name]
        if end.target is None:
            return 0
        shape = end.target.output_shape
        later = end.nodes[end.nodes.index(node) + 1 :]
        if node.kind == "linear" and any(each.kind in ("reshape", "flatten") for each in later):
            return max(math.prod(shape) // graph.fixed_size(x.shape[:-1]), 1)
        factors = [each.spec.options.factor for each in later if each.spec.kind == "pixel_shuffle"]
        return int(math.prod(shape[-1:]) * math.prod(factors) ** 2)

    def _output_faults(self, end: _End, output: Tensor) -> Iterator[Fault]:
        if end.target is None or output.shape[1:] == (wanted := end.target.output_shape):
            return
        target, culprit, fix = end.target, end.nodes[-1].spec, ""
        if not target.holds_indexes and output.shape[1:-1] == wanted and math.prod(wanted) > 1:
            fix = (
                " For a class at each place, give whole numbers and set loss: cross_entropy."
                " For a number at each place, save the targets with a last axis of length 1."
            )
        elif output.ndim - 1 > len(wanted):
            fix = " Add a flatten or a global_pool before the last linear layer."
        elif output.ndim - 1 < len(wanted):
            fix = " Add a reshape, or set return_sequence on a recurrent layer."
        elif output.shape[1:-1] == wanted[:-1]:
            fix = " End with a linear layer, whose size is then inferred."
            if (sized := end.last_sized) and id(sized.spec) not in self._completed:
                key, spec = OUTPUT_SIZES[sized.kind], sized.spec
                if getattr(spec.options, key) == output.shape[-1]:
                    culprit, fix = spec, f" Leave out {key} to have it inferred."
        if target.holds_indexes and output.shape[1:] == (1,):
            fix += " To predict a number instead, set loss: mean_squared_error."
        reason = f"has {len(target.classes)} classes and " if target.holds_indexes else ""
        gives = f"The {'head' if self._heads else 'network'} gives {shown(output.shape)}"
        yield culprit.fault(f"{gives}, but the target {reason}needs {shown(wanted)}.{fix}")

    def _padding_faults(
        self, end: _End, output: Tensor, alignment: Alignment | None, has_steps: bool
    ) -> list[Fault]:
        """Where it is not known which values of the target belong to padding."""
        if end.target is None or (
            has_steps if end.target.per_step else not alignment or output.shape[1] == 1
        ):
            return []
        message = (
            "The input is padded, so the target must have a value for each of its steps, from layers that"
            " keep them, or else follow a layer that ends the sequence, such as global_pool. To take padding"
            " for a symbol, set `padding_token: none`."
        )
        return [end.nodes[-1].spec.fault(message)]

    def _filled(self, spec: specs.Layer) -> specs.Layer:
        if isinstance(spec, Block):
            return spec.replace(
                options=spec.options.replace(layers=tuple(map(self._filled, spec.options.layers)))
            )
        return spec.replace(options=self._completed.get(id(spec), spec.options))
