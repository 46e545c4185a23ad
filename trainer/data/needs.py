"""What a run asks of its data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from trainer.config import specs
from trainer.data.notes import Notes
from trainer.data.preprocessing import Column, Preprocessing, TargetKind

Result = TypeVar("Result")


@dataclass
class Memo:
    """What the recipes of an ensemble have in common, so that a file is read once."""

    results: list[tuple[object, Any, Notes]] = field(default_factory=list)
    """Each after its key, and with the notes on it."""


@dataclass(frozen=True)
class Needs:
    """What the loss and the network ask of the data.

    `soft_labels` also takes plain class labels, and the fitted target then says `classes`. `tokens` is for a
    network that starts with an embedding. `scale_target` is false where the last layer bounds its output.
    `earlier_columns` are those of a model whose weights the network starts from. `resumed` is that of
    the checkpoint that the run continues, whose scales hold even where a new run would choose others.
    `passes_input` is for a network that adds its input to its output, and `class_count` for one whose
    output has a score for each of the labels 0, 1, 2 and so on. `keep_mapped` is for ranks that share a
    host, which then holds a mapped file once. `keeps_steps` is for a network with an output at each step.
    `heads` has the needs of each head, by its target column. `pretrained` has the layer that reads an
    input, by that input's name. One that names no input is under `input`. The `loss` tells what kind
    of values a target of `values` holds. `data` is the training data, where that is in memory.
    """

    target: TargetKind | Literal["infer"] = "infer"
    tokens: bool = False
    vocabulary_size: int | None = None
    scale_target: bool = True
    earlier_columns: tuple[Column, ...] = ()
    resumed: Preprocessing | None = None
    passes_input: bool = False
    class_count: int = 0
    keep_mapped: bool = False
    keeps_steps: bool = False
    heads: Mapping[str, "Needs"] = field(default_factory=dict)
    pretrained: Mapping[str, specs.PretrainedConfig] = field(default_factory=dict)
    loss: specs.Loss | None = None
    memo: Memo | None = field(default=None, compare=False)
    data: Any = field(default=None, compare=False, repr=False)

    def once(self, key: object, work: Callable[[Notes], Result], notes: Notes) -> Result:
        """The result of `work`, or that which another recipe got for an equal key."""
        if self.memo is None:
            return work(notes)
        if not (found := [each for each in self.memo.results if each[0] == key]):
            own = Notes(notes.progress)
            found.append((key, work(own), own))
            self.memo.results += found
        notes.include(found[0][2])
        result: Result = found[0][1]
        return result

    def of(self, column: str) -> "Needs":
        """The needs of one target column."""
        if column not in self.heads:
            return self
        earlier = self.resumed.by_head if self.resumed else ()
        resumed = next((each for each in earlier if each.target.names == (column,)), None)
        return replace(self.heads[column], resumed=resumed)
