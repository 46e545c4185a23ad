"""The training loop. The backend runs stretches of steps; between them the host reports, saves and stops."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Mapping

import numpy as np

from trainer.backends import Backend
from trainer.backends.interface import Array
from trainer.data.notes import listed
from trainer.datasets import Dataset
from trainer.errors import DeviceError, Interrupted, ModelFileError, TrainingError
from trainer.files import write_whole
from trainer.graph import Tensor
from trainer.model import Model
from trainer.model.file import write_file
from trainer.model.tensors import Values, copy_values, held_by
from trainer.observer import Observer
from trainer.parallel import Ranks
from trainer.training.boosting.trimming import with_grown_trees
from trainer.training.caching import with_cache
from trainer.training.checkpoint import Checkpoint
from trainer.training.feeding import compile_step
from trainer.training.folder import RunFolder
from trainer.training.history import History, Record, epoch_scores
from trainer.training.plan import Plan
from trainer.training.signals import DeferredSignals

# Long enough to hide the cost of returning to Python, and short enough for a prompt Ctrl-C.
_STRETCH_SECONDS = 0.08
_HISTORY_SECONDS = 2.0


class Loop:
    """Trains from a checkpoint, which for a new run holds only the first weights.

    The weights, the step's state and the history fix all that follows, and each is saved whole. So neither
    the length of a stretch nor a stop between two of them changes any result.
    """

    def __init__(
        self,
        plan: Plan,
        start: Checkpoint,
        backend: Backend,
        folder: RunFolder,
        observer: Observer,
        ranks: Ranks,
    ):
        self.plan = plan
        self.backend = backend
        self.folder = folder
        self.observer = observer
        self.ranks = ranks
        self.step = step = plan.step
        self.training = plan.config.training
        self.history = History(self.training.early_stopping, start.history)
        self.model = Model(plan.definition, plan.network, backend)
        self.weights = {name: weight.variable for name, weight in plan.network.weights.items()}
        self.changing = {
            name: each for name, each in self.weights.items() if each in step.computation.updates
        }
        self.best_weights: dict[str, Array] = {}
        """Of those that change."""
        self._restore(start)
        self.signals = DeferredSignals(ranks, observer)
        # Cached and compiled now, while Ctrl-C still acts at once.
        self.dataset = self._cached(start) if plan.cached_layers else plan.dataset
        """With the cached layers' outputs."""
        self.step = dataclasses.replace(step, examples=self.dataset.train)
        self.shuffle, self.program = compile_step(self.step, backend)
        if held_out := self.dataset.validation or self.dataset.test:
            scorer = self.model.inference.scorer_of(held_out)
            scorer.program(True, scorer.capacity)
        self.stretch = 1
        self._start_clocks(start)

    def _start_clocks(self, start: Checkpoint) -> None:
        self.saved_at = self.history_written_at = time.monotonic()
        self.epoch_started_at = self.saved_at - start.epoch_seconds

    def _cached(self, start: Checkpoint) -> Dataset:
        def progress(done: int, total: int) -> None:
            self.observer.progress("frozen layers", done, total)
            self.signals.check()

        plan = self.plan
        self.observer.status(f"Frozen layers run once for each row, up to {listed(plan.cached_layers)}.")
        try:
            return with_cache(
                plan.dataset, plan.definition, plan.network, plan.cached_layers, self.backend, progress
            )
        except Interrupted:
            self._start_clocks(start)
            self._save()
            raise

    def _restore(self, start: Checkpoint) -> None:
        """Only the leader can fetch the values. It passes them on one tensor at a time."""

        def fetch(values: Values, destination: Array) -> None:
            if values.shape != destination.shape:
                raise ModelFileError(f"{self.folder.checkpoint}: has a tensor that does not fit its layers.")
            if self.ranks.leads:
                copy_values(values, destination)
            self.ranks.broadcast(destination)

        for name, variable in self.weights.items():
            self.backend.fill(variable, functools.partial(fetch, start.weights[name]))
        for name, values in start.state.items():
            self.backend.fill(self.step.state[name], functools.partial(fetch, values))
        for name, values in start.best_weights.items():
            if name in self.changing:
                self.best_weights[name] = np.empty(values.shape, values.dtype)
                fetch(values, self.best_weights[name])

    def run(self, on_epoch: Callable[[Record], object] | None = None) -> None:
        """Train to the end and save. The model is left holding the best weights."""
        with self.signals:
            try:
                while not self.history.is_complete(self.training.epochs):
                    self._train_epoch()
                    self._end_epoch()
                    if on_epoch:
                        on_epoch(dict(self.history.records[-1]))
            except Interrupted:
                self._save()
                raise
            except DeviceError as error:
                if not self.folder.checkpoint.exists():
                    raise
                raise DeviceError(f"{error}\nThe last checkpoint is kept. Continue with --resume.") from error
            self._save()
            self.signals.check()
        for name, values in (self.best_weights or self._weights_to_keep()).items():
            self.backend.fill(self.weights[name], functools.partial(copy_values, values))

    def _train_epoch(self) -> None:
        step = self.step
        done = int(self.backend.read(step.counter)) - len(self.history) * step.steps_per_epoch
        full_batches = step.steps_per_epoch - (step.last_batch_size < step.batch_size)
        label = f"epoch {len(self.history) + 1}/{self.training.epochs}"
        self.shuffle.run()
        while done < step.steps_per_epoch:
            self.plan.dataset.check_unchanged()
            if done < full_batches:
                done += self._run_stretch(full_batches - done)
            else:
                self.program.run(rows=step.last_batch_size)
                done += 1
            if not math.isfinite(self.backend.read(step.loss_total)):
                raise self._diverged("the training loss")
            self._pause(label, done, step.steps_per_epoch)

    def _run_stretch(self, most_steps: int) -> int:
        steps = min(self.stretch, most_steps)
        started = time.perf_counter()
        self.program.run(rows=self.step.batch_size, steps=steps)
        wanted = min(_STRETCH_SECONDS, self.training.checkpoint_seconds)
        fitting = int(steps * wanted / max(time.perf_counter() - started, 1e-6))
        self.stretch = self.ranks.highest(max(fitting, 1))
        return steps

    def _pause(self, what: str, done: int, total: int) -> None:
        """A point at which the state is complete."""
        self.observer.progress(what, done, total)
        self.signals.check()
        if self.ranks.highest(time.monotonic() - self.saved_at >= self.training.checkpoint_seconds):
            self._save()

    def _end_epoch(self) -> None:
        step, validation = self.step, self.dataset.validation
        total, weight = (
            float(self.backend.read(variable)) for variable in (step.loss_total, step.loss_weight)
        )
        loss = total / weight if weight else 0.0
        record: Record = {"epoch": len(self.history) + 1, "train_loss": loss, "validation_loss": None}
        if rows := len(validation):
            with step.average.in_place(self.backend):
                scores = self.model.score(
                    step.to_validate(validation, self.backend), lambda done: self._validating(done, rows)
                )
            if scores["loss"] is None:
                raise self._diverged("the validation loss")
            loss = record["validation_loss"] = scores["loss"]
            record |= epoch_scores(scores, validation)
        step.optimizer.schedule.end_epoch(self.backend, loss)
        now = time.monotonic()
        record["seconds"], self.epoch_started_at = round(now - self.epoch_started_at, 6), now
        if rows and self.history.would_be_best(record):
            self._keep_as_best()
        self.history.add(record)
        if self.ranks.leads and now - self.history_written_at >= _HISTORY_SECONDS:
            self._write_history()
        self.observer.epoch_ended(dict(record), self.training.epochs)

    def _validating(self, done: int, total: int) -> None:
        # No timed checkpoint here: the state stands still, and a short interval would save it over and over.
        self.observer.progress("validating", done, total)
        self.signals.check()

    def _finite(self, variables: Mapping[str, Tensor]) -> Mapping[str, Values]:
        for name, variable in variables.items():
            values = self.backend.view(variable)
            # The extremes show NaN too, and unlike isfinite they need no second array.
            if not (math.isfinite(values.min()) and math.isfinite(values.max())):
                raise self._diverged(name)
        return held_by(self.backend, variables)

    def _weights_to_keep(self) -> Mapping[str, Values]:
        means = self.step.average.means(self.backend)
        return self._finite({name: means.get(variable, variable) for name, variable in self.changing.items()})

    def _keep_as_best(self) -> None:
        for name, values in self._weights_to_keep().items():
            if name not in self.best_weights:
                self.best_weights[name] = np.empty(values.shape, values.dtype)
            copy_values(values, self.best_weights[name])

    def _save(self) -> None:
        self.plan.dataset.check_unchanged()
        weights = self._with_frozen(self._finite(self.changing))
        best = self.best_weights or self._weights_to_keep()
        self.ranks.broadcast_result(lambda: self._write_checkpoint(weights, best))
        self.saved_at = time.monotonic()

    def _write_checkpoint(self, weights: Mapping[str, Values], best: Mapping[str, Values]) -> None:
        checkpoint = Checkpoint(
            config=self.plan.config,
            data_fingerprint=self.plan.dataset.fingerprint,
            weights=weights,
            state=held_by(self.backend, self.step.state),
            best_weights=self.best_weights,
            history=self.history.text,
            epoch_seconds=time.monotonic() - self.epoch_started_at,
            lengths=self.step.lengths,
        )
        # The checkpoint goes first: the other files follow from it, and every resumed run writes them again.
        checkpoint.write(
            self.folder.checkpoint, dataclasses.replace(self.plan.definition, epoch=len(self.history))
        )
        self._write_best(best)

    def _write_best(self, weights: Mapping[str, Values]) -> None:
        definition = dataclasses.replace(self.plan.definition, epoch=self.history.best_epoch)
        definition, weights = with_grown_trees(definition, self._with_frozen(weights))
        write_file(self.folder.model, definition.to_plain(), weights)
        self._write_history()

    def _with_frozen(self, changing: Mapping[str, Values]) -> Mapping[str, Values]:
        return {**held_by(self.backend, self.weights), **changing}

    def _write_history(self) -> None:
        write_whole(self.folder.history, self.history.text)
        self.history_written_at = time.monotonic()

    def _diverged(self, what: str) -> TrainingError:
        self.plan.dataset.check_unchanged()
        if self.best_weights:
            self.ranks.broadcast_result(lambda: self._write_best(self.best_weights))
        kept = f" The last good weights are in {self.folder.model}." if self.folder.model.exists() else ""
        epoch = min(len(self.history) + 1, self.training.epochs)
        return TrainingError(
            f"Training diverged in epoch {epoch}: {what} became NaN or infinite. Try a lower learning_rate, "
            f"set optimizer.clip_norm, or look for extreme values in the data.{kept}"
        )
