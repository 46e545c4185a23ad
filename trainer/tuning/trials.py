"""Training one config and scoring it on its validation rows. The test rows are taken out of reach first."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainer.config import specs
from trainer.config.loader import Reading
from trainer.data.needs import Memo
from trainer.datasets import Dataset
from trainer.datasets.own_files import has_own_file
from trainer.errors import ConfigError, InputError, TrainingError, suggestion
from trainer.observer import Observer
from trainer.parallel import Ranks
from trainer.tasks.scores import history_key
from trainer.training.folder import RunFolder
from trainer.training.plan import Plan, make_plan
from trainer.training.run import decide, loop_class, new_start

_FOLDS = 5


class Quiet(Observer):
    """Passes on only progress, before each report of which `check` may end the trial by raising."""

    def __init__(self, observer: Observer, check: Callable[[], None], label: str) -> None:
        self._observer, self._check, self._label = observer, check, label

    def progress(self, what: str, done: int, total: int) -> None:
        self._check()
        self._observer.progress(f"{self._label}, {what}", done, total)


class _WithoutStatus(Quiet):
    """For what there is to say about the data, which is the same in every trial."""

    def note(self, sentence: str) -> None:
        self._observer.note(sentence)

    def warn(self, sentence: str) -> None:
        self._observer.warn(sentence)

    def status(self, sentence: str) -> None:
        pass


class Trials:
    """Reads the data for a config, and then scores variants of it on the same rows."""

    def __init__(
        self,
        reading: Reading,
        metric: str,
        folds: int | None,
        threads: int | None,
        device: int | None,
        observer: Observer,
        check: Callable[[], None],
        data: Any = None,
    ) -> None:
        self._metric, self._threads, self._device, self._data = metric, threads, device, data
        config, speaker = reading.spec, _WithoutStatus(observer, check, "trial 1")
        speaker.summarize = observer.summarize
        is_free = folds is None and not config.split.folds
        self.folds = _FOLDS if is_free else config.split.folds if folds is None else folds
        self._memo = Memo()
        try:
            first = self._plan(reading, speaker)
        except ConfigError as error:
            if not is_free:
                raise
            self.folds, self._memo = 0, Memo()
            first = self._plan(reading, speaker)
            reason = error.faults[0].message.removesuffix(" Leave them out.")
            observer.note(f"Trials are scored on the validation rows. {reason}")
        self._first = reading, first
        self._shared = len(self._memo.results)
        self.dataset: Dataset = first.dataset
        if not len(self.dataset.validation):
            raise config.split.error(
                "Trials need rows to be scored on. Raise split.validation.", "validation"
            )
        heads: list[str | None] = [*first.definition.heads] or [None]
        names = ["loss"] + [
            history_key(name, head)
            for head, part in zip(heads, first.definition.parts, strict=True)
            for name in ("loss",) * bool(head) + part.task.metric_names
        ]
        if metric not in names:
            hint = suggestion(metric, names) or f" Its metrics are {', '.join(names)}."
            raise InputError(f"--metric: this task has no '{metric}'.{hint}")

    def _plan(self, reading: Reading, observer: Observer) -> Plan:
        config = _without_test_file(reading.spec)
        config = config.replace(split=config.split.replace(folds=self.folds))
        reading = dataclasses.replace(reading, spec=config)
        return make_plan(reading, observer, threads=self._threads, memo=self._memo, data=self._data)

    def plan(self, reading: Reading, observer: Observer) -> Plan:
        first_reading, first = self._first
        try:
            return first if reading.spec == first_reading.spec else self._plan(reading, observer)
        finally:
            # Each encoding of the data would otherwise stay in memory.
            del self._memo.results[self._shared :]

    def score(self, plan: Plan, scratch: Path, observer: Observer) -> float:
        """Raises TrainerError or MemoryError if it cannot be trained, or not be compared with the first."""
        first = self._first[1]
        is_first = plan is first
        if self._measure(plan) != self._measure(first):
            raise InputError("It would be scored on other rows or by another loss than the first trial.")
        test = dataclasses.replace(plan.dataset.test, rows=plan.dataset.test.rows[:0])
        plan = dataclasses.replace(plan, dataset=dataclasses.replace(plan.dataset, test=test))
        folder, ranks = RunFolder(scratch), Ranks()
        backend = ranks.open_backend(plan.config.backend, self._threads, self._device)
        start = new_start(plan, folder, observer, warm_start=False)
        loop = loop_class(plan)(plan, start, backend, folder, observer, ranks)
        loop.run()
        if (
            plan.recipes
            and not is_first
            and len({each["recipe"] for each in loop.records}) < len(plan.recipes)
        ):
            raise TrainingError("A member diverged.")
        decide(loop)
        scores: Any = loop.model.score(loop.dataset.validation, lambda done: None)
        head, _, name = self._metric.rpartition(".")
        score: float | None = ((scores["heads"][head] if head else scores) or {}).get(name)
        if score is None:
            raise TrainingError(f"Its {self._metric} is undefined.")
        return score

    def _measure(self, plan: Plan) -> object:
        """What a score depends on, beside the model."""
        rows = [each.rows.tobytes() for each in (plan.dataset.validation, plan.dataset.test)]
        parts = plan.definition.parts if self._metric.rpartition(".")[2] == "loss" else ()
        return rows, [(part.loss, part.preprocessing.target) for part in parts]


def _without_test_file(config: specs.Config) -> specs.Config:
    """Such a file is never opened. It took the place of `split.test`, so no rows are held out for it."""
    options = config.data.options
    if not has_own_file(options, "test"):
        return config
    names = [name for name in ("test_path", "test_inputs", "test_targets") if hasattr(options, name)]
    data = config.data.replace(options=options.replace(**dict.fromkeys(names)))
    return config.replace(data=data, split=config.split.replace(test=0.0))
