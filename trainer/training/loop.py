"""The training loop of one network: between stretches of steps, it reports, saves and stops."""

import dataclasses
import time
from collections.abc import Callable, Mapping

from trainer.backends import Backend
from trainer.data.notes import listed
from trainer.datasets import Dataset
from trainer.errors import Interrupted, TrainingError
from trainer.files import write_whole
from trainer.layers.bodies import part_of
from trainer.model import Model
from trainer.model.file import write_file
from trainer.model.tensors import Values, held_by
from trainer.observer import Observer
from trainer.parallel import Ranks
from trainer.training.boosting.trimming import with_grown_trees
from trainer.training.caching import with_cache
from trainer.training.checkpoint import Checkpoint, resumable
from trainer.training.feeding import compile_step
from trainer.training.folder import RunFolder
from trainer.training.history import Record, epoch_scores
from trainer.training.learner import DIVERGENCE_ADVICE, DivergedError, Learner
from trainer.training.plan import Plan
from trainer.training.signals import DeferredSignals
from trainer.training.validation import DeviceValidation, validation_graph

_HISTORY_SECONDS = 2.0


class Loop(Learner):
    def __init__(
        self,
        plan: Plan,
        start: Checkpoint,
        backend: Backend,
        folder: RunFolder,
        observer: Observer,
        ranks: Ranks,
    ):
        super().__init__(plan.step, plan.network, plan.config.training, backend, ranks)
        self.plan = plan
        self.folder = folder
        self.observer = observer
        self.model = Model(plan.definition, plan.network, backend)
        self.restore(start, folder.checkpoint)
        self.signals = DeferredSignals(ranks, observer)
        # Cached and compiled now, while Ctrl-C still acts at once.
        self.dataset = self._cached(start) if plan.cached_layers else plan.dataset
        """With the cached layers' outputs."""
        self.step = dataclasses.replace(plan.step, examples=self.dataset.train)
        # Scoring takes turns with the step, and so works in its memory.
        self.shuffle, self.program = compile_step(self.step, backend, self.model.inference.scratch)
        validation = self.dataset.validation
        summed = validation_graph(
            plan.definition, self.model.inference, self.step, validation, len(validation), is_full=True
        )
        self._validate: Callable[[], Record] = self._validate_on_host
        if summed:
            on_device = DeviceValidation(summed, backend, plan.definition.positive)
            self._validate = on_device.load(validation, self._validate_on_host)
        elif held_out := validation or self.dataset.test:
            self.model.inference.prepare_to_score(held_out)
        self._start_clocks(start)

    @property
    def records(self) -> list[Record]:
        return self.history.records

    @property
    def best_epoch(self) -> int:
        return self.history.best_epoch

    @property
    def best_epochs(self) -> dict[str, int]:
        """By recipe, as for an ensemble."""
        return {"": self.best_epoch}

    def _start_clocks(self, start: Checkpoint) -> None:
        self.saved_at = self.history_written_at = time.monotonic()
        self.epoch_started_at = self.saved_at - start.epoch_seconds

    def _cached(self, start: Checkpoint) -> Dataset:
        def progress(done: int, total: int) -> None:
            self.observer.progress("frozen layers", done, total)
            self.signals.check()

        plan = self.plan
        names = [part_of(name, plan.network.bodies) for name in plan.cached_layers]
        self.observer.status(f"Frozen layers run once for each row, up to {listed(names)}.")
        try:
            return with_cache(
                plan.dataset,
                plan.definition,
                plan.network,
                plan.cached_layers,
                self.backend,
                plan.config.precision,
                progress,
            )
        except Interrupted:
            self._start_clocks(start)
            self._save()
            raise

    def run(self, on_epoch: Callable[[Record], object] | None = None) -> None:
        """Train to the end and save. The model is left holding the best weights."""
        with self.signals:
            try:
                with resumable(self.folder.checkpoint, self._save):
                    while not self.is_complete:
                        record = self._epoch()
                        if on_epoch:
                            on_epoch(dict(record))
                self._save()
            except DivergedError as error:
                raise self._diverged(str(error)) from None
            self.signals.check()
        self.load_best()

    def _epoch(self) -> Record:
        label = f"epoch {len(self.history) + 1}/{self.training.epochs}"
        self.plan.dataset.check_unchanged()
        for done in self.train_epoch(self.shuffle, self.program):
            self.observer.progress(label, done, self.step.steps_per_epoch)
            self.signals.check()
            if self.ranks.highest(time.monotonic() - self.saved_at >= self.training.checkpoint_seconds):
                self._save()
            self.plan.dataset.check_unchanged()
        record = self.end_epoch(self._validate if len(self.dataset.validation) else None)
        if self.ranks.leads and time.monotonic() - self.history_written_at >= _HISTORY_SECONDS:
            self._write_history()
        self.observer.epoch_ended(dict(record), self.training.epochs)
        return record

    def _validate_on_host(self) -> Record:
        def progress(done: int) -> None:
            # No timed checkpoint here: the state stands still, and a short interval would save it repeatedly.
            self.observer.progress("validating", done, len(validation))
            self.signals.check()

        validation = self.dataset.validation
        with self.step.average.in_place(self.backend):
            scores = self.model.score(self.step.to_validate(validation, self.backend), progress)
        return epoch_scores(scores, validation)

    def _save(self) -> None:
        self.plan.dataset.check_unchanged()
        weights = self._with_frozen(self.finite(self.changing))
        best = self.best_or_latest()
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
            f"Training diverged in epoch {epoch}: {what} became NaN or infinite. {DIVERGENCE_ADVICE}{kept}"
        )
