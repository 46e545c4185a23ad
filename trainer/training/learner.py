"""One network's epochs. The backend runs stretches of steps, and the caller acts between them."""

import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from trainer.backends import Backend, Program
from trainer.backends.interface import Array
from trainer.config import specs
from trainer.errors import ModelFileError
from trainer.graph import Tensor
from trainer.layers import Network
from trainer.model.tensors import Values, copy_values, held_by
from trainer.parallel import Ranks
from trainer.training.checkpoint import Checkpoint
from trainer.training.history import History, Record
from trainer.training.step import Step

# Long enough to hide the cost of returning to Python, and short enough for a prompt Ctrl-C.
_STRETCH_SECONDS = 0.08

DIVERGENCE_ADVICE = (
    "Try a lower learning_rate, set optimizer.clip_norm, or look for extreme values in the data."
)


class DivergedError(Exception):
    """Its text says what became NaN or infinite."""


class Learner:
    """Trains from a checkpoint, which for a new run holds only the first weights.

    The weights, the step's state and the history fix all that follows, and each is saved whole. So neither
    the length of a stretch nor a stop between two of them changes any result.
    """

    def __init__(
        self, step: Step, network: Network, training: specs.TrainingConfig, backend: Backend, ranks: Ranks
    ) -> None:
        self.step = step
        self.training = training
        self.backend = backend
        self.ranks = ranks
        self.weights = {name: weight.variable for name, weight in network.weights.items()}
        self.changing = {
            name: each for name, each in self.weights.items() if each in step.computation.updates
        }
        self.best_weights: dict[str, Array] = {}
        """Of those that change."""
        self.history = History(training.early_stopping)
        self.epoch_started_at = time.monotonic()
        self._stretch = 1

    @property
    def is_complete(self) -> bool:
        return self.history.is_complete(self.training.epochs)

    def restore(self, start: Checkpoint, source: object) -> None:
        """Only the leader can fetch the values. It passes them on one tensor at a time."""

        def fetch(values: Values, destination: Array) -> None:
            if values.shape != destination.shape:
                raise ModelFileError(f"{source}: has a tensor that does not fit its layers.")
            if self.ranks.leads:
                copy_values(values, destination)
            self.ranks.broadcast(destination)

        self.history = History(self.training.early_stopping, start.history)
        for name, variable in self.weights.items():
            self.backend.fill(variable, functools.partial(fetch, start.weights[name]))
        for name, values in start.state.items():
            self.backend.fill(self.step.state[name], functools.partial(fetch, values))
        for name, values in start.best_weights.items():
            if name in self.changing:
                self.best_weights[name] = np.empty(values.shape, values.dtype)
                fetch(values, self.best_weights[name])

    def train_epoch(self, shuffle: Program, program: Program) -> Iterator[int]:
        """Yields the steps done, at points where the state is complete."""
        step = self.step
        done = int(self.backend.view(step.counter)) - len(self.history) * step.steps_per_epoch
        full_batches = step.steps_per_epoch - (step.last_batch_size < step.batch_size)
        shuffle.run()
        while done < step.steps_per_epoch:
            if done < full_batches:
                done += self._run_stretch(program, full_batches - done)
            else:
                program.run(rows=step.last_batch_size)
                done += 1
            if not math.isfinite(self.backend.view(step.loss_total)):
                raise DivergedError("the training loss")
            yield done

    def _run_stretch(self, program: Program, most_steps: int) -> int:
        steps = min(self._stretch, most_steps)
        started = time.perf_counter()
        program.run(rows=self.step.batch_size, steps=steps)
        wanted = min(_STRETCH_SECONDS, self.training.checkpoint_seconds)
        fitting = int(steps * wanted / max(time.perf_counter() - started, 1e-6))
        self._stretch = self.ranks.highest(max(fitting, 1))
        return steps

    def end_epoch(self, validate: Callable[[], Record] | None, labels: Record | None = None) -> Record:
        """`validate` gives `validation_loss` and the metrics of the averaged weights. `labels` lead."""
        step = self.step
        total, weight = float(self.backend.view(step.loss_total)), float(self.backend.view(step.loss_weight))
        loss = total / weight if weight else 0.0
        record = (labels or {}) | {
            "epoch": len(self.history) + 1,
            "train_loss": loss,
            "validation_loss": None,
        }
        if validate:
            record |= validate()
            if (validation_loss := record["validation_loss"]) is None:
                raise DivergedError("the validation loss")
            loss = validation_loss
        # Every line of a history has the same keys, even if an earlier version began it.
        if not self.history.records or "learning_rate" in self.history.records[0]:
            record["learning_rate"] = step.optimizer.rate_of_epoch(self.backend, len(self.history))
        step.optimizer.schedule.end_epoch(self.backend, loss)
        now = time.monotonic()
        record["seconds"], self.epoch_started_at = round(now - self.epoch_started_at, 6), now
        if validate and self.history.would_be_best(record):
            self._keep_as_best()
        self.history.add(record)
        return record

    def finite(self, variables: Mapping[str, Tensor]) -> Mapping[str, Values]:
        for name, variable in variables.items():
            check_finite(name, self.backend.view(variable))
        return held_by(self.backend, variables)

    def _to_keep(self) -> dict[str, Tensor]:
        means = self.step.average.means(self.backend)
        return {name: means.get(variable, variable) for name, variable in self.changing.items()}

    def best_or_latest(self) -> Mapping[str, Values]:
        """Of the weights that change."""
        return self.best_weights or self.finite(self._to_keep())

    def _keep_as_best(self) -> None:
        for name, values in self.finite(self._to_keep()).items():
            if name not in self.best_weights:
                self.best_weights[name] = np.empty(values.shape, values.dtype)
            copy_values(values, self.best_weights[name])

    def load_best(self) -> None:
        """Leave the best weights in the backend. Training cannot go on from there."""
        for name, values in self.best_or_latest().items():
            self.backend.fill(self.weights[name], functools.partial(copy_values, values))


def check_finite(name: str, values: Array) -> None:
    # The extremes show NaN too, and unlike isfinite they need no second array.
    if not (math.isfinite(values.min()) and math.isfinite(values.max())):
        raise DivergedError(name)
