"""From a network's output to its estimates and its loss, for one task or for several heads.

Heads lie side by side: in the network's output, in the estimates and in the stored targets, where NaN
stands for a target that a row lacks.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from trainer import graph
from trainer.config import specs
from trainer.data.preprocessing import Preprocessing
from trainer.graph import BATCH, Tensor
from trainer.layers import RowLosses
from trainer.tasks.kinds import tasks_of
from trainer.tasks.task import Raw, Task


@dataclass(frozen=True)
class HeadLosses:
    """Each head's loss is a mean over the rows that have its target, and the whole is their weighted sum."""

    parts: Sequence[RowLosses]
    head_weights: Sequence[float]

    @property
    def values(self) -> Tensor:
        """As (batch, heads), like `weights`."""
        return graph.stack([part.values for part in self.parts], 1)

    @property
    def weights(self) -> Tensor:
        return graph.stack([part.weights for part in self.parts if part.weights is not None], 1)

    def mean(self) -> Tensor:
        return self.mean_by(RowLosses.mean)

    def mean_by(self, mean: Callable[[RowLosses], Tensor]) -> Tensor:
        """With another way to average each head's rows."""
        first, *others = (
            mean(part) * weight for part, weight in zip(self.parts, self.head_weights, strict=True)
        )
        return sum(others, first)

    def total(self) -> Tensor:
        return self.mean() * self.total_weight()

    def total_weight(self) -> Tensor:
        return graph.row_count().cast("float")


class Objective:
    """The tasks of a target, each with its complete loss: `loss`, or else those of the `heads`."""

    def __init__(
        self, preprocessing: Preprocessing, loss: specs.Loss | None, heads: Mapping[str, specs.Head] | None
    ) -> None:
        self.target = preprocessing.target
        self.tasks = tasks_of(self.target, preprocessing.series.horizon)
        self._heads = list(heads.values()) if heads else []
        self._losses = [each for each in (loss, *(head.loss for head in self._heads)) if each]

    @property
    def thresholds(self) -> dict[str, float]:
        """Those of all tasks. A head's start with its name and a dot."""
        return {
            f"{task.target.names[0]}.{name}" if task.is_head else name: threshold
            for task in self.tasks
            for name, threshold in task.thresholds.items()
        }

    def split(self, joined: Tensor) -> Sequence[Tensor]:
        """Each task's part of an output, or of estimates."""
        if len(self.tasks) == 1:
            return [joined]
        spans = self.target.output_spans
        widths = [span.stop - span.start for span in spans]
        if joined.op == "concat" and [part.shape[-1] for part in joined.inputs] == widths:
            # A slice would hide a sigmoid's input from its loss.
            return joined.inputs
        return [joined.slice(1, span.start, width) for span, width in zip(spans, widths, strict=True)]

    def outputs(self, raw: Raw, output: Tensor) -> list[Tensor]:
        """What prediction computes. The last is the estimates, which `Target.to_user_units` finishes."""
        results = [
            task.outputs(loss, raw, part)
            for task, loss, part in zip(self.tasks, self._losses, self.split(output), strict=True)
        ]
        if not self._heads:
            return results[0]
        return [graph.concat([each[end] for each in results], 1) for end in (0, -1)]

    def losses(self, raw: Raw, output: Tensor, mask: Tensor | None = None) -> RowLosses | HeadLosses:
        if not self._heads:
            return self.tasks[0].losses(self._losses[0], raw, output, raw.get("weights"), mask)
        parts = zip(self.tasks, self._losses, self.split(output), self.target.stored_spans, strict=True)
        return HeadLosses([_head_losses(raw, *part) for part in parts], [head.weight for head in self._heads])


def _head_losses(raw: Raw, task: Task, loss: specs.Loss, output: Tensor, span: slice) -> RowLosses:
    stored = raw["targets"].slice(1, span.start, span.stop - span.start)
    weights = graph.where(graph.is_nan(stored.slice(1, 0, 1).reshape(BATCH)), 0.0, raw.get("weights", 1.0))
    stored = graph.where(graph.is_nan(stored), 0.0, stored).reshape(BATCH, *task.target.shape)
    own = {"targets": stored.cast("int") if task.target.holds_indexes else stored}
    return task.losses(loss, own, output, weights)
