"""`tune`: trials until the budget or their number runs out, and then the best config."""

import dataclasses
import json
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trainer.config import specs
from trainer.config.contrast import brief, contrasts, dotted, without_defaults
from trainer.config.loader import (
    CONFIG,
    ConfigSource,
    config_file,
    parse_config,
    read_tree,
    to_yaml,
    with_user_settings,
)
from trainer.config.nodes import ConfigNode, Entries, Entry, from_python
from trainer.config.overrides import Overrides, Setting, apply_settings, read_settings
from trainer.config.schema import find_struct
from trainer.datasets import data_paths
from trainer.errors import ConfigError, InputError, Interrupted, Place, TrainerError, TrainingError
from trainer.files import refuse_input_as_output, write_whole
from trainer.formatting import number
from trainer.observer import Observer, WarningsObserver
from trainer.parallel import Ranks, join
from trainer.tasks.metrics import LOWER_IS_BETTER
from trainer.training.custom import function_digests
from trainer.training.plan import Plan
from trainer.training.signals import DeferredSignals
from trainer.tuning.defaults import default_dimensions
from trainer.tuning.editing import edited
from trainer.tuning.journal import Journal, Trial, journal_path, scratch_folder
from trainer.tuning.sampling import next_values, require_optuna
from trainer.tuning.space import Space, Value, asked_dimensions
from trainer.tuning.trials import Quiet, Trials

# A trial during which the process was killed this often probably ran it out of memory.
_MOST_ATTEMPTS = 2


@dataclass(frozen=True)
class Tuning:
    """A finished search. `best` is a position in `trials`, whose first is the config as given."""

    config_path: Path
    metric: str
    best: int
    changes: dict[str, tuple[Any, Any]]
    """The old and the new value, by dotted path."""
    trials: list[Trial] = dataclasses.field(repr=False)
    summary: str = dataclasses.field(repr=False)
    """What the head of the written config says."""


class _OutOfTimeError(Exception):
    pass


def tune(
    config: ConfigSource,
    *,
    output: str | os.PathLike[str],
    data: Any = None,
    search: Overrides = None,
    budget: float = 600,
    trials: int = 100,
    metric: str = "loss",
    folds: int | None = None,
    overrides: Overrides = None,
    threads: int | None = None,
    device: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    observer: Observer | None = None,
) -> Tuning:
    """Search a config's options, and write the best config to `output`.

    `search` takes the place of the config's `tune`: choices or ranges by path, or "a.b=VALUES" strings.
    `data` is as for `train`.
    """
    started, output, observer = time.monotonic(), Path(output), observer or WarningsObserver()
    _check_options(budget, trials, folds, resume, overwrite)
    if output.exists() and not output.is_file():
        raise InputError(f"{output}: is no plain file. -o names one, beside which the trials are recorded.")
    require_optuna()
    settings = list(read_settings(overrides))
    root = with_user_settings(parse_config(config), settings)
    space, given = _space(root, search)
    text, record = _text_of(config), journal_path(output)
    for path in (output, record):
        refuse_input_as_output(path, [config_file(config), *data_paths(given.data)])
    dimensions = {each.name: dataclasses.asdict(each) for each in space.dimensions}
    asked = given.replace(tune=None).plain() | {"tune": dimensions, "--metric": metric, "--folds": folds}
    asked = json.loads(json.dumps(asked))

    with scratch_folder(output) as scratch, DeferredSignals(Ranks(), observer) as signals:
        journal = _journal(output, record, asked, resume, overwrite)
        started -= journal.seconds

        def check() -> None:
            signals.check()
            if time.monotonic() - started > budget:
                raise _OutOfTimeError

        try:
            runner = Trials(space.reading({}), metric, folds, threads, device, observer, signals.check, data)
            if journal.data_fingerprint:
                changed = (
                    name
                    for name, (values, digest) in journal.functions.items()
                    if _digests(runner.plan(space.reading(values), Observer())).get(name) != digest
                )
                journal.check_continues(record, asked, runner.dataset.fingerprint, changed)
            journal.data_fingerprint = runner.dataset.fingerprint
            rows = f"{len(runner.dataset.validation):,}"
            scoring = (
                f"over {runner.folds} folds of {rows} rows" if runner.folds else f"on {rows} validation rows"
            )
            observer.status(f"Searching {', '.join(dimensions)}.")
            observer.status(f"Up to {trials:,} trials in {budget:,g} s, by {metric} {scoring}.")
            if journal.trials:
                observer.status(
                    f"Resuming after {len(journal.trials):,} trials and {journal.seconds:,.0f} s."
                )
            _Search(space, runner, journal, record, metric, observer, started).run(trials, scratch, check)
        except Interrupted as error:
            error.args = ("Stopped. The finished trials are kept: continue with --resume.",)
            raise

        best = _best(journal.trials, metric, budget)
        values = journal.trials[best]["values"]
        tuned = space.reading(values).spec
        changes = {
            dotted(route): (without_defaults(old), without_defaults(new))
            for route, (old, new) in contrasts([given, tuned])
        }
        summary = _summary(journal.trials, best, changes, f"{metric} {scoring}")
        body = edited(text, [*settings, *space.settings(values)], tuned, output.resolve().parent)
        if body is None:
            observer.warn(f"The config's text could not be edited in place, so {output} lacks its comments.")
        heading = "".join(f"# {line}\n" for line in summary.splitlines())
        journal.written = f"{heading}\n{body or to_yaml(tuned)}"
        write_whole(output, journal.written)
        journal.write(record)
    return Tuning(output, metric, best, changes, journal.trials, summary)


def _check_options(budget: float, trials: int, folds: int | None, resume: bool, overwrite: bool) -> None:
    if join().count > 1:
        raise InputError(
            "tune runs in one process, since a trial that failed on one rank would end them all. Run it "
            "without mpiexec or srun, and then train the config that it writes on the cluster."
        )
    if resume and overwrite:
        raise InputError("Choose one of --resume and --overwrite.")
    if not budget > 0:
        raise InputError("--budget must be a number of seconds above 0.")
    if trials < 1:
        raise InputError("--trials must be at least 1.")
    if folds is not None and (folds == 1 or not 0 <= folds <= 100):
        raise InputError("--folds is from 2 to 100, or 0 to score on the validation rows.")


def _space(root: ConfigNode, search: Overrides) -> tuple[Space, specs.Config]:
    """And the config as given."""
    asked = [Entry(".".join(keys), value.place, value) for keys, value in read_settings(search, "--search")]
    instead = [Setting(["tune"], Entries(asked[0].place, asked))] if asked else []
    readings = read_tree(root), read_tree(apply_settings(root, find_struct(CONFIG), instead))
    if faults := [fault for reading in readings for fault in reading.faults]:
        raise ConfigError(*faults)
    given, searched = (reading.spec for reading in readings)
    dimensions = asked_dimensions(apply_settings(root, find_struct(CONFIG), instead), searched)
    return Space(root, dimensions or default_dimensions(given)), given


def _text_of(config: ConfigSource) -> str:
    if isinstance(config, Mapping):
        from trainer.drafting.writing import to_plain

        plain = to_plain(from_python(config, Place("config")))
        return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True, width=110)
    if (path := config_file(config)) is None:
        return str(config)
    # The standard library's reader of byte order marks.
    return path.read_text(json.detect_encoding(path.read_bytes()))


def _journal(output: Path, record: Path, asked: dict[str, Any], resume: bool, overwrite: bool) -> Journal:
    journal = Journal.read(record) if record.exists() else Journal(asked)
    if overwrite:
        return Journal(asked)
    if journal.trials and not resume:
        raise InputError(
            f"{record}: holds a search. Pass --resume to continue it or --overwrite to replace it."
        )
    if output.is_file() and not (resume and output.read_bytes() == journal.written.encode()):
        advice = "It was edited since the search wrote it: move it" if journal.written else "Pass --overwrite"
        raise InputError(f"{output}: exists. {advice}, or choose another -o.")
    if not resume:
        return Journal(asked)
    journal.check_continues(record, asked)
    return journal


def _digests(plan: Plan) -> dict[str, str]:
    return function_digests(each.definition for each in plan.recipes.values() or [plan])


def _cost(trial: Trial, metric: str) -> float | None:
    """Lower is better."""
    score = trial["score"]
    return score if score is None or metric.rpartition(".")[2] in LOWER_IS_BETTER else -score


def _best(trials: list[Trial], metric: str, budget: float) -> int:
    """The earliest of equals, so that a tie keeps the config as given."""
    costs = {index: cost for index, each in enumerate(trials) if (cost := _cost(each, metric)) is not None}
    if not trials:
        raise TrainingError(
            f"Not even the config as given could be scored in {budget:,g} s, so nothing is written. Pass a "
            "larger --budget, or --folds 0 to train one network a trial."
        )
    if not costs:
        raise TrainingError(f"Every trial failed, so nothing is written. The first: {trials[0]['failure']}")
    return min(costs, key=costs.__getitem__)


def _summary(trials: list[Trial], best: int, changes: Mapping[str, tuple[Any, Any]], measure: str) -> str:
    first, score = (number(trials[index]["score"]) for index in (0, best))
    if not best:
        return f"trainer tune found nothing better in {len(trials):,} trials. The {measure} is {first}."
    before = "failed before" if trials[0]["score"] is None else f"was {first}"
    lines = [f"Tuned by trainer tune in {len(trials):,} trials. The {measure} {before}, and is now {score}."]
    lines += [f"  {path}: {brief(old)} -> {brief(new)}" for path, (old, new) in changes.items()]
    return "\n".join(line if line.isprintable() else repr(line) for line in lines)


@dataclass
class _Search:
    space: Space
    runner: Trials
    journal: Journal
    record: Path
    metric: str
    observer: Observer
    started: float

    def run(self, count: int, scratch: Path, check: Callable[[], None]) -> None:
        journal, given, seed = self.journal, self.space.given(), self.space.reading({}).spec.seed
        try:
            while len(journal.trials) < count:
                check()
                tried = [(each["values"] or given, _cost(each, self.metric)) for each in journal.trials]
                values = next_values(self.space.dimensions, tried, seed) if tried else {}
                if values is None:
                    self.observer.status("Every combination has been tried.")
                    break
                journal.attempts += 1
                self._save()
                journal.trials.append(self._trial(values, scratch, check))
                journal.attempts = 0
                self._announce()
        except _OutOfTimeError:
            self.observer.status("The budget is spent. To go on, pass a larger one and --resume.")
        finally:
            journal.attempts = 0
            self._save()

    def _save(self) -> None:
        self.journal.seconds = round(time.monotonic() - self.started, 3)
        self.journal.write(self.record)

    def _trial(self, values: dict[str, Value], scratch: Path, check: Callable[[], None]) -> Trial:
        started, score, failure = time.monotonic(), None, None
        observer = Quiet(self.observer, check, f"trial {len(self.journal.trials) + 1}")
        try:
            if values and self.journal.attempts > _MOST_ATTEMPTS:
                raise TrainingError("The process was killed during it twice, perhaps for lack of memory.")
            plan = self.runner.plan(self.space.reading(values), observer)
            score = self.runner.score(plan, scratch, observer)
            for name, digest in _digests(plan).items():
                self.journal.functions.setdefault(name, (values, digest))
        except ConfigError as error:
            failure = error.faults[0].message
        except TrainerError as error:
            # A full disk would fail every trial, and says nothing about this one.
            if isinstance(error.__cause__, OSError):
                raise
            failure = str(error).split(". ")[0].splitlines()[0].removesuffix(".") + "."
        except MemoryError:
            failure = "It ran out of memory."
        seconds = round(time.monotonic() - started, 3)
        return {"values": values, "score": score, "seconds": seconds, "failure": failure}

    def _announce(self) -> None:
        *earlier, trial = self.journal.trials
        cost, costs = _cost(trial, self.metric), (_cost(each, self.metric) for each in earlier)
        is_best = cost is not None and all(each is None or cost < each for each in costs)
        result = (
            f"{self.metric} {number(trial['score'])}{' *' if is_best else '  '}"
            if cost is not None
            else "failed"
        )
        values = " ".join(map(str, trial["values"].values())) or "as given"
        line = f"trial {len(earlier) + 1}  {result}  {trial['seconds']:.1f} s  {values}"
        self.observer.status(f"{line}  {trial['failure'] or ''}".rstrip())
