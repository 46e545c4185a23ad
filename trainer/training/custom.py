"""What training checks of users' own layers and losses."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from trainer.config import specs
from trainer.data.preprocessing import Target
from trainer.errors import Fault
from trainer.layers.custom.layer import looks_bounded
from trainer.layers.ends import ends_in_activation, last_layer
from trainer.layers.wiring import written_layers
from trainer.model.definition import Definition


def range_faults(layers: Sequence[specs.Layer], target: Target) -> Iterator[Fault]:
    """A last layer that could not reach a target that has been scaled for a linear one."""
    if not layers or target.kind != "values" or not any(target.means) or ends_in_activation(layers):
        return
    last = last_layer(layers)
    if last.kind == "custom" and looks_bounded(last.options):
        yield last.fault(
            f"{last.options.function} has a limited range, and the target is standardized."
            " Declare it with @trainer.layer(bounded=True), so that the target keeps its units."
        )


def functions_of(definition: Definition) -> list[Any]:
    """The options of each custom layer and loss, as plain values that can be sent to other ranks."""
    ends: list[Definition | specs.Head] = [definition, *definition.heads.values()]
    every = (each for end in ends for each in (*written_layers(end.layers or ()), end.loss))
    return [each.options.plain() for each in every if each and each.kind == "custom"]


def changed_functions(old: Sequence[Any], new: Sequence[Any]) -> list[str]:
    """Those that have the same name and options in both, and do something else."""
    return [
        now["function"]
        for before, now in zip(old, new, strict=False)
        if before != now and all(before[key] == now[key] for key in ("function", "options"))
    ]


def function_digests(definitions: Iterable[Definition]) -> dict[str, str]:
    """By name, a hash of all that each function does in these networks."""
    uses = defaultdict(list)
    for definition in definitions:
        for each in functions_of(definition):
            uses[each["function"]].append(each)
    return {name: hashlib.sha256(json.dumps(each).encode()).hexdigest() for name, each in uses.items()}
