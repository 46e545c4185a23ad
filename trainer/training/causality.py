"""Whether a language model can see the characters that it is to predict.

The test knows no kind of layer. It runs the training graph with random weights on a random window, changes
the tokens from some step on, and runs it again. Every output before that step must stay exactly as it was.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from trainer import graph
from trainer.backends import open_backend
from trainer.config import specs
from trainer.data.preprocessing import Array, Preprocessing
from trainer.errors import Fault
from trainer.graph import BATCH, Computation, Tensor
from trainer.layers import Network
from trainer.layers.wiring import Node, Wiring
from trainer.model.definition import network_input

_EVEN_CUTS = 5
_NOISE = 0.02
# Each row of a run has a cut of its own, and the reference backend keeps all of a run's values.
_MOST_VALUES = 1 << 26


def leak_faults(
    layers: Sequence[specs.Layer], network: Network, preprocessing: Preprocessing
) -> Iterator[Fault]:
    """The first layer that looks ahead, if what it sees reaches the output."""
    raw, encoded = network_input(preprocessing, network)
    forward = network.build(encoded, graph.constant(0))
    nodes = Wiring(layers).nodes
    outputs = [*(forward.outputs[node.name] for node in nodes), forward.output]
    backend, random = open_backend("reference"), np.random.default_rng(0)
    for weight in network.weights.values():
        # A layer that starts at zero would hide what it learns to see.
        values = weight.initial_values()
        backend.write(weight.variable, values + _NOISE * random.standard_normal(values.shape, np.float32))
    computation = Computation(list(raw.values()), outputs).rewritten(_quicker)
    program = backend.compile(computation)

    (window,), size = preprocessing.array_shape, preprocessing.vocabulary_size
    row_values = sum(graph.fixed_size(each.shape) for each in computation.tensors() if BATCH in each.shape)
    all_cuts = _cuts(window)
    rows = min(max(_MOST_VALUES // row_values, 1), len(all_cuts))
    tokens = random.integers(size, size=(rows, window))
    others = (tokens + random.integers(1, size, tokens.shape)) % size
    before = program.run(tokens, rows=rows)
    for cuts in np.resize(all_cuts, (math.ceil(len(all_cuts) / rows), rows)):
        after = program.run(np.where(np.arange(window) < cuts[:, None], tokens, others), rows=rows)
        changed = [_differ(old, new, cuts) for old, new in zip(before, after, strict=True)]
        if changed[-1]:
            node = nodes[changed.index(True)]
            yield node.spec.fault(
                f"{node.kind} lets a step see later characters, so the network could copy the one that it "
                f"is to predict. {_fix(node)}"
            )
            return


def _cuts(window: int) -> list[int]:
    """The first steps show any layer that works on blocks of steps, and the others one that joins parts."""
    even = (window * part // (_EVEN_CUTS + 1) for part in range(1, _EVEN_CUTS + 1))
    return sorted(cut for cut in {1, 2, 3, *even, window - 1} if 0 < cut < window)


def _quicker(tensor: Tensor) -> Tensor:
    """NumPy has no erf, and any other function of one value depends on the same steps."""
    return graph.tanh(tensor.inputs[0]) if tensor.op == "erf" else tensor


def _differ(old: Array, new: Array, cuts: Array) -> bool:
    """Whether any row does, before its cut."""
    return not all(
        np.array_equal(old[row, :cut], new[row, :cut], equal_nan=True) for row, cut in enumerate(cuts)
    )


def _fix(node: Node) -> str:
    if getattr(node.spec.options, "bidirectional", False):
        return "Remove `bidirectional`."
    return {
        "attention": "Set `causal: true`.",
        "convolution": "Pad only before the steps, as `padding: [2, 0]` does for a kernel of 3.",
        "batch_norm": "Use layer_norm.",
        "group_norm": "Use layer_norm.",
    }.get(node.kind, "Remove it.")
