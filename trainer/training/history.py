"""The finished epochs of a run, and what follows from them: the best epoch, and when to stop."""

import json
import math

from trainer.config import Spec
from trainer.training.metrics import LOWER_IS_BETTER

Record = dict[str, float | None]


class History:
    """Built again from its own lines on resuming, so that a checkpoint needs no other state for it."""

    def __init__(self, early_stopping: Spec | None, lines: str = "") -> None:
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

    def add(self, record: Record) -> None:
        self.records.append(record)
        self._lines.append(json.dumps(record) + "\n")
        loss = record["validation_loss"]
        if loss is None:
            self.best_epoch = len(self)
            return
        metric = self._early_stopping.metric if self._early_stopping else "loss"
        value = record.get(metric)
        # The loss stands in for a metric that these rows leave undefined, and breaks ties.
        cost = loss if value is None else value if metric in LOWER_IS_BETTER else -value
        if (cost, loss) < self._best_costs:
            self._best_costs, self.best_epoch = (cost, loss), len(self)
        self._epochs_waited += 1
        if self._early_stopping and cost < self._cost_to_beat:
            self._cost_to_beat, self._epochs_waited = cost - self._early_stopping.min_delta, 0
