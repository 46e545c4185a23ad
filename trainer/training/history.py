"""The finished epochs of a run, and what follows from them: the best epoch, and when to stop."""

import json
import math

from trainer.config import specs
from trainer.datasets import Examples
from trainer.tasks.metrics import LOWER_IS_BETTER
from trainer.tasks.scores import Scores, history_key

Record = dict[str, float | None]


def epoch_scores(scores: Scores, validation: Examples) -> Record:
    """What an epoch's record keeps of them."""
    record: Record = {"validation_loss": scores["loss"]}
    if "heads" not in scores:
        return record | {name: scores[name] for name in validation.task.metric_names}
    for (head, own), examples in zip(scores["heads"].items(), validation.parts, strict=True):
        record[history_key("loss", head)] = own["loss"] if own else None
        record |= {history_key(name, head): own[name] if own else None for name in examples.task.metric_names}
    return record


class History:
    """Built again from its own lines on resuming, so that a checkpoint needs no other state for it."""

    def __init__(self, early_stopping: specs.EarlyStoppingConfig | None, lines: str = "") -> None:
        self.records: list[Record] = []
        self.best_epoch = 0
        self._early_stopping = early_stopping
        self._lines: list[str] = []
        self._best_costs = (math.inf, math.inf)
        self._cost_to_beat = math.inf
        self._epochs_waited = 0
        for line in lines.splitlines():
            self.add(json.loads(line))

    def __len__(self) -> int:
        return len(self.records)

    @property
    def text(self) -> str:
        return "".join(self._lines)

    def is_complete(self, epochs: int) -> bool:
        """Whether the epochs or the patience have run out."""
        patience = self._early_stopping.patience if self._early_stopping else math.inf
        return len(self) >= epochs or self._epochs_waited >= patience

    def would_be_best(self, record: Record) -> bool:
        return record["validation_loss"] is None or self._costs(record) < self._best_costs

    def add(self, record: Record) -> None:
        self.records.append(record)
        self._lines.append(json.dumps(record) + "\n")
        costs = self._costs(record)
        if self.would_be_best(record):
            self._best_costs, self.best_epoch = costs, len(self)
        self._epochs_waited += 1
        if self._early_stopping and costs[0] < self._cost_to_beat:
            self._cost_to_beat, self._epochs_waited = costs[0] - self._early_stopping.min_delta, 0

    def _costs(self, record: Record) -> tuple[float, float]:
        """The chosen metric, signed so that lower is better, then the loss, which breaks ties."""
        loss = record["validation_loss"] or 0.0
        asked = self._early_stopping
        metric, head = (asked.metric, asked.head) if asked else ("loss", None)
        if (value := record.get(history_key(metric, head))) is None:
            # The loss also stands in for a metric that these rows leave undefined.
            return loss, loss
        return value if metric in LOWER_IS_BETTER else -value, loss
