"""`train`: a config in, a finished run folder out."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trainer.backends.interface import Array, Timing
from trainer.config.loader import ConfigSource, config_file, read_config, to_yaml
from trainer.config.overrides import Overrides, with_override
from trainer.datasets import Examples
from trainer.datasets.in_memory import is_in_memory
from trainer.datasets.prediction import read_labelled
from trainer.errors import InputError, Interrupted, TrainerError
from trainer.files import write_whole
from trainer.graph import fixed_size
from trainer.model import Model
from trainer.model.decisions import is_chosen, rules_of, with_chosen_thresholds
from trainer.model.file import read_file
from trainer.model.forecast_scores import Windows
from trainer.model.tensors import Values
from trainer.notebook import framed, watching
from trainer.observer import Observer
from trainer.parallel import join
from trainer.pretrained import pretrained_weights
from trainer.tasks.scores import Scores, history_key
from trainer.training.checkpoint import Checkpoint
from trainer.training.feeding import Feeder
from trainer.training.folder import CONFIG_HEADER, RunFolder, checkpoint_to_resume, claim_folder
from trainer.training.held_out import write_held_out
from trainer.training.history import History, Record
from trainer.training.loop import Loop
from trainer.training.plan import Plan, make_plan
from trainer.training.refit import finished_like, latest_windows, refit_plan
from trainer.training.rule_blend import blend_with_rules
from trainer.training.start import first_weights, warm_start_weights
from trainer.training.validate import split_sizes

if TYPE_CHECKING:
    from trainer.training.ensemble.loop import EnsembleLoop

_FROM_MEMORY = "# Its data was in memory, and is not stored here. Pass it again as `data`, or name a file.\n"


@dataclass(frozen=True)
class Run:
    """A finished run. `metrics` and `history` are the contents of metrics.json and history.jsonl."""

    folder: Path
    model_path: Path
    metrics: dict[str, Scores | None]
    history: list[Record] = dataclasses.field(repr=False)
    best_epoch: int
    classes: tuple[str, ...]
    heads: dict[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)
    """The classes of each head."""
    profile: list[Timing] = dataclasses.field(default_factory=list, repr=False)
    """If it was asked for: each kernel's processor time in an average step."""

    @property
    def members(self) -> dict[str, Scores | None]:
        """For each recipe of an ensemble: its own validation scores, `weight` and `best_epochs`."""
        return (self.metrics["validation"] or {}).get("members", {})

    def _repr_html_(self) -> str | None:
        """Jupyter shows the report, or with None the fields."""
        report = RunFolder(self.folder).report
        return framed(report.read_text("utf-8")) if report.is_file() else None


def train(
    config: ConfigSource,
    *,
    data: Any = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Overrides = None,
    backend: str | None = None,
    threads: int | None = None,
    device: int | None = None,
    resume: bool = False,
    overwrite: bool = False,
    profile: bool = False,
    report: bool = True,
    on_epoch: Callable[[Record], object] | None = None,
    observer: Observer | None = None,
) -> Run:
    """Train a config (a YAML file, its text or a dict), then score the best weights on the held-out rows.

    `data` takes the place of the config's training file: a data frame, a dict of columns, an array, or a
    pair of inputs and targets. Without `report`, no report.html is made.
    """
    if resume and overwrite:
        raise InputError("Choose one of --resume and --overwrite.")
    if backend:
        overrides = with_override(overrides, "backend", backend)
    ranks = join()
    name = path.stem if (path := config_file(config)) else "run"
    out = None if out is None else Path(out)
    with ranks.together(), contextlib.ExitStack() as claims:
        observer = claims.enter_context(watching(observer if ranks.leads else Observer()))
        plan = make_plan(
            read_config(config, overrides),
            observer,
            warm_start=ranks.leads and not resume,
            ranks=ranks,
            threads=threads,
            checkpoint=checkpoint_to_resume(out, name) if resume else None,
            data=data,
        )
        if profile and plan.config.backend != "native":
            raise InputError("Only the native backend can be profiled.")
        if profile and plan.recipes:
            raise InputError("--profile times one network. Leave out folds and members.")
        ranks.check_same(plan.config, plan.dataset.fingerprint)
        opened = ranks.open_backend(plan.config.backend, threads, device)
        claim = claim_folder(out, name, resume=resume, overwrite=overwrite)
        folder = ranks.broadcast_result(lambda: claims.enter_context(claim))
        start = ranks.broadcast_result(lambda: _prepare_folder(plan, folder, observer, resume))
        if isinstance(start, Run):
            return start
        loop = loop_class(plan)(plan, start, opened, folder, observer, ranks)
        del start
        _announce(loop)
        timings = loop.program.profile() if profile and isinstance(loop, Loop) else list
        if report and ranks.leads:
            claims.enter_context(_report_if_stopped(loop))
        loop.run(on_epoch if ranks.leads else None)
        stopping = plan.config.training.early_stopping
        if stopping and not plan.recipes and len(loop.records) < plan.config.training.epochs:
            observer.status(
                f"Stopped early: {history_key(stopping.metric, stopping.head)} no longer improved."
            )
        # The thresholds, the scores and the report all go through the held-out rows.
        for examples in filter(len, (loop.dataset.validation, loop.dataset.test)):
            loop.model.inference.remember(examples)
        decide(loop)
        blend: Scores = {}
        if (
            plan.config.split.backtest
            and plan.dataset.preprocessing.scales_windows
            and len(loop.dataset.test)
        ):
            loop.model, blend = blend_with_rules(loop.model, loop.dataset.test, ranks)
        splits = {"validation": loop.dataset.validation, "test": loop.dataset.test}
        scores = {name: _scores(loop.model, examples, observer) for name, examples in splits.items()}
        if not isinstance(loop, Loop) and (validation := scores["validation"]):
            validation.update(loop.details())
        plan.dataset.check_unchanged()
        latest = on_file = None
        if plan.config.split.backtest:
            if test := scores["test"]:
                test.update(blend | {"backtest": int(np.bincount(Windows(plan.dataset.test).series).max())})
            latest, on_file = _refit(loop)
        if on_file:
            scores["test_file"] = on_file
        if report:
            _write_report(loop, scores, latest)
        ranks.broadcast_result(folder.remove_refit)
        ranks.broadcast_result(lambda: write_held_out(plan.dataset, folder.held_out))
        ranks.broadcast_result(lambda: write_whole(folder.metrics, json.dumps(scores, indent=2) + "\n"))
        run = ranks.broadcast_result(lambda: _finished(plan, folder, loop.records, loop.best_epoch))
        return dataclasses.replace(run, profile=timings())


def loop_class(plan: Plan) -> "type[Loop] | type[EnsembleLoop]":
    if not plan.recipes:
        return Loop
    from trainer.training.ensemble.loop import EnsembleLoop

    return EnsembleLoop


def _prepare_folder(plan: Plan, folder: RunFolder, observer: Observer, resume: bool) -> Checkpoint | Run:
    """Where to train from, or the run if it has already finished."""
    if resume and folder.checkpoint.exists():
        start = Checkpoint.read(folder.checkpoint)
        way_back = f" To go back to the run that it overwrites, delete {folder.path}." * bool(folder.replaces)
        start.check_continues(
            folder.checkpoint, plan.config, plan.dataset.fingerprint, _lengths(plan), way_back
        )
        if folder.metrics.exists() and (outcome := _outcome(plan, folder, start)):
            observer.status(f"The run in {folder.path} has already finished.")
            return _finished(plan, folder, *outcome)
        observer.status(f"Resuming after {len(start.history.splitlines())} epochs, at step {start.step:,}.")
        folder.remove_results()
    else:
        start = new_start(plan, folder, observer, warm_start=resume)
    heading = CONFIG_HEADER + _FROM_MEMORY * is_in_memory(plan.config.data)
    write_whole(folder.config, heading + to_yaml(plan.config))
    return start


def _lengths(plan: Plan) -> dict[str, tuple[int, int]]:
    if not plan.recipes:
        return {"": (plan.config.training.epochs, plan.step.steps_per_epoch)}
    from trainer.training.ensemble.members import members_of

    return {
        each.prefix: (each.plan.config.training.epochs, each.step.steps_per_epoch)
        for each in members_of(plan)
    }


def _outcome(plan: Plan, folder: RunFolder, start: Checkpoint) -> tuple[list[Record], int] | None:
    """The history and the best epoch of a run that has its scores, unless it is now to go on."""
    if not plan.recipes:
        history = History(plan.config.training.early_stopping, start.history)
        return (
            (history.records, history.best_epoch)
            if history.is_complete(plan.config.training.epochs)
            else None
        )
    if not (start.has_length_of(plan.config) and folder.history.exists() and folder.model.exists()):
        return None
    return History(None, folder.history.read_text("utf-8")).records, read_file(folder.model).definition.epoch


def new_start(plan: Plan, folder: RunFolder, observer: Observer, warm_start: bool) -> Checkpoint:
    if plan.recipes:
        from trainer.training.ensemble.members import first_member_weights

        warm = {name: _warm_weights(own, folder, observer, warm_start) for name, own in plan.recipes.items()}
        weights = first_member_weights(plan, warm)
    else:
        weights = first_weights(plan.network, _warm_weights(plan, folder, observer, warm_start))
    folder.remove_run()
    return Checkpoint(plan.config, plan.dataset.fingerprint, weights)


def _warm_weights(plan: Plan, folder: RunFolder, observer: Observer, warm_start: bool) -> dict[str, Values]:
    training, warm_weights = plan.config.training, plan.warm_start_weights
    if training.start_from and Path(training.start_from).resolve() in map(
        Path.resolve, (folder.model, folder.checkpoint, folder.home.model, folder.home.checkpoint)
    ):
        raise training.error(
            "This run would replace the model that it starts from. Choose another --out.", "start_from"
        )
    if warm_start:
        warm_weights = warm_start_weights(training, plan.network, plan.dataset.preprocessing, observer)
    return {**pretrained_weights(plan.network, warm_weights, observer), **warm_weights}


def _announce(loop: "Loop | EnsembleLoop") -> None:
    plan, sizes = loop.plan, split_sizes(loop.plan)
    recipes, folds = list(plan.recipes.values()) or [plan], len(plan.dataset.by_fold)
    parameters = folds * sum(fixed_size(each.shape) for own in recipes for each in own.network.trainable)
    networks = f"{folds * len(recipes)} networks with " * (folds * len(recipes) > 1)
    noun = "windows of text" if plan.config.data.kind == "text" else "rows"
    held_out = f"in {folds} folds (" if folds > 1 else f"({sizes['validation']:,} for validation, "
    test = "the backtest" if plan.config.split.backtest else "test"
    rows = f"{sizes['train']:,} {noun} {held_out}{sizes['test']:,} for {test})"
    loop.observer.status(f"Training {networks}{parameters:,} parameters on {rows}.")
    loop.observer.status(f"Backend: {loop.backend.description}. Run folder: {loop.folder.path}")
    if loop.backend.advice:
        loop.observer.warn(loop.backend.advice)
    if isinstance(loop, Loop) and isinstance(loop.program, Feeder):
        loop.observer.status("The device has no room for all the data, so it is sent in chunks.")
    if old := loop.folder.replaces:
        loop.observer.status(f"The run in {old.path} stays until this one has finished.")


def decide(loop: "Loop | EnsembleLoop") -> None:
    """Choose the finished model's thresholds. The test rows have no say in them."""
    if not any(map(is_chosen, rules := rules_of(loop.plan.config))):
        return
    model, validation = loop.model, loop.dataset.validation
    definition = dataclasses.replace(model.definition, epoch=loop.best_epoch)
    batches = model.inference.score(validation)
    definition = with_chosen_thresholds(definition, rules, validation, batches, loop.observer)
    loop.model = model.with_decisions_of(definition)
    loop.ranks.broadcast_result(lambda: loop.model.save(loop.folder.model))


def _refit(loop: "Loop | EnsembleLoop") -> tuple[dict[int, Array], Scores | None]:
    """Save a model of all the history, and return its forecasts and its scores on any test file.

    The loop's own model is left as it was.
    """
    plan, folder = refit_plan(loop.plan, loop.best_epochs), loop.folder.refit
    observer, ranks, scored = loop.observer, loop.ranks, loop.model.weights

    def start() -> Checkpoint:
        if folder.checkpoint.exists() and (saved := Checkpoint.read(folder.checkpoint)).has_length_of(
            plan.config
        ):
            return saved
        folder.path.mkdir(exist_ok=True)
        return new_start(plan, folder, Observer(), warm_start=True)

    observer.status(
        f"The backtest is done. Training again on all the history, {len(plan.dataset.train):,} rows."
    )
    again = loop_class(plan)(plan, ranks.broadcast_result(start), loop.backend, folder, observer, ranks)
    again.run()
    model = finished_like(loop.model, again.model, again.best_epoch)
    ranks.broadcast_result(lambda: model.save(loop.folder.model))
    ends = latest_windows(plan.dataset.train)
    latest = dict(zip(ends.rows.tolist(), model.inference.predict(ends)[1], strict=True))
    on_file = None
    if path := getattr(plan.config.data.options, "test_path", None):
        on_file = _scores(model, read_labelled(model.definition.preprocessing, path), observer)
    loop.model.set_weights(scored)
    return latest, on_file


def _scores(model: Model, examples: Examples, observer: Observer) -> Scores | None:
    if not len(examples):
        return None
    return model.score(
        examples, lambda done: observer.progress("scoring", done, len(examples)), with_baseline=True
    )


def _write_report(
    loop: "Loop | EnsembleLoop", scores: Mapping[str, Scores | None], latest: Mapping[int, Array] | None
) -> None:
    from trainer.report import FinishedRun, report_page

    name = loop.folder.home.path.resolve().name
    run = FinishedRun(
        name, loop.plan.config, loop.dataset, loop.model, loop.records, loop.best_epoch, scores, latest
    )
    # Making the page runs the model, in which every rank takes part.
    page = report_page(run)
    loop.ranks.broadcast_result(lambda: write_whole(loop.folder.report, page))


@contextlib.contextmanager
def _report_if_stopped(loop: "Loop | EnsembleLoop") -> Iterator[None]:
    """The checkpoint is saved by then, and the other ranks have no part in it."""
    try:
        yield
    except Interrupted:
        # Neither a full disk nor a second Ctrl-C may hide that the run can be resumed.
        with contextlib.suppress(TrainerError, KeyboardInterrupt):
            from trainer.report import stopped_page

            name = loop.folder.home.path.resolve().name
            best_epoch = loop.best_epoch if isinstance(loop, Loop) else 0
            write_whole(loop.folder.report, stopped_page(name, loop.plan.config, loop.records, best_epoch))
        raise


def _finished(plan: Plan, folder: RunFolder, history: list[Record], best_epoch: int) -> Run:
    folder = folder.move_home()
    metrics = json.loads(folder.metrics.read_text("utf-8"))
    return Run(
        folder.path,
        folder.model,
        metrics,
        history,
        best_epoch,
        plan.dataset.preprocessing.target.classes,
        {head.names[0]: head.classes for head in plan.dataset.preprocessing.target.heads},
    )
