"""An ensemble's members, which are one recipe on one fold each, and the lanes that train them in turn."""

import dataclasses
import itertools
import json
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trainer.backends import Backend, Program
from trainer.backends.interface import Array
from trainer.datasets import Examples
from trainer.model.ensemble import member_prefix
from trainer.model.inference import Inference
from trainer.model.tensors import Values, lazy_variable
from trainer.parallel import Ranks
from trainer.training.checkpoint import Checkpoint
from trainer.training.ensemble.scores import HostValidation, needs_all_metrics
from trainer.training.feeding import compile_step
from trainer.training.history import History, Record
from trainer.training.learner import Learner, check_finite
from trainer.training.plan import Plan, fold_step, largest_first
from trainer.training.step import Step
from trainer.training.validation import DeviceValidation, ValidationGraph, validation_graph


@dataclass(eq=False)
class Member:
    """`step` is shared by all of a recipe's folds that have as many rows."""

    recipe: str
    fold: int
    labels: Record
    """What tells its lines of history.jsonl from the others'."""
    plan: Plan
    step: Step
    train: Examples
    validation: Examples
    saved: Checkpoint = field(init=False)
    """Where it stands while no lane has it."""
    history: History = field(init=False)
    weights: dict[str, Array] = field(default_factory=dict)
    """The best, once it has finished."""
    results: Array | None = None
    """What those give for its validation rows."""

    @property
    def prefix(self) -> str:
        return member_prefix(self.recipe, self.fold)

    def start_at(self, saved: Checkpoint) -> None:
        self.saved, self.history = saved, History(self.plan.config.training.early_stopping, saved.history)


def members_of(plan: Plan) -> list[Member]:
    members = []
    for number, (name, recipe) in enumerate(plan.recipes.items(), start=1):
        steps = {len(recipe.step.examples): recipe.step}
        for fold in largest_first(recipe.dataset):
            train, validation = recipe.dataset.by_fold[fold]
            step = steps.get(len(train))
            # Grouping by length is for one set of rows.
            if step is None or (step.grouping and step.examples is not train):
                step = steps[len(train)] = fold_step(recipe.config, recipe.network, recipe.dataset, fold)
            labels: Record = {"recipe": number, "fold": fold + 1}
            members.append(Member(name, fold, labels, recipe, step, train, validation))
    return sorted(members, key=lambda member: (member.labels["recipe"], member.fold))


def first_member_weights(plan: Plan, warm_weights: Mapping[str, Mapping[str, Values]]) -> dict[str, Values]:
    """Each fold draws its own, so that their errors differ more. `warm_weights` has each recipe's."""
    weights = {}
    for (recipe, own), fold in itertools.product(plan.recipes.items(), range(len(plan.dataset.by_fold))):
        for name, weight in own.network.weights.items():
            reseeded = dataclasses.replace(weight, seed=weight.seed + (fold << 32))
            drawn = lazy_variable(weight.variable, reseeded.initial_values)
            weights[member_prefix(recipe, fold) + name] = warm_weights[recipe].get(name, drawn)
    return weights


def joined(plan: Plan, members: Sequence[Member]) -> Checkpoint:
    """The members' checkpoints as that of the run."""

    def tensors(part: Callable[[Checkpoint], Mapping[str, Values]]) -> dict[str, Values]:
        return {each.prefix + name: values for each in members for name, values in part(each.saved).items()}

    return Checkpoint(
        plan.config,
        plan.dataset.fingerprint,
        tensors(lambda saved: saved.weights),
        tensors(lambda saved: saved.state),
        tensors(lambda saved: saved.best_weights),
        "".join(member.saved.history for member in members),
    )


def divide(whole: Checkpoint, members: Sequence[Member]) -> None:
    """The inverse of `joined`."""
    lines = defaultdict(list)
    for line in whole.history.splitlines(keepends=True):
        record = json.loads(line)
        lines[record["recipe"], record["fold"]].append(line)
    for member in members:
        weights, state, best = (
            {
                name.removeprefix(member.prefix): each
                for name, each in part.items()
                if name.startswith(member.prefix)
            }
            for part in (whole.weights, whole.state, whole.best_weights)
        )
        history = "".join(lines[member.labels["recipe"], member.labels["fold"]])
        member.start_at(Checkpoint(whole.config, whole.data_fingerprint, weights, state, best, history))


class Lane:
    """A backend that holds one member at a time, and keeps the programs of each step that it has met."""

    # The members' first values may come from one open file.
    _reading = threading.Lock()
    _summing = threading.Lock()

    def __init__(
        self,
        backend: Backend,
        inferences: Mapping[str, Inference],
        summed: dict[int, ValidationGraph | None],
        ranks: Ranks,
        source: Path,
    ):
        """The lanes fill `summed` for each other."""
        self._backend, self._summed, self._ranks, self._source = backend, summed, ranks, source
        self._validations: dict[int, DeviceValidation] = {}
        self._inferences = {name: each.on(backend) for name, each in inferences.items()}
        self._programs: dict[int, tuple[Program, Program]] = {}
        self._held: tuple[Member, Learner] | None = None

    def train(self, member: Member) -> Iterator[Record | None]:
        """Yields wherever the state is complete: an epoch's record, or None within one."""
        step, inference = _on_fold(member), self._inferences[member.recipe]
        learner = Learner(step, member.plan.network, member.plan.config.training, self._backend, self._ranks)
        for variable in step.state.values():
            self._backend.fill(variable, lambda values: values.fill(0))
        with self._reading:
            learner.restore(member.saved, self._source)
        member.history, self._held = learner.history, (member, learner)
        try:
            if not learner.is_complete:
                programs = self._load(member, step)
                validate = self._validation(member, step) if len(member.validation) else None
                learner.epoch_started_at = time.monotonic()
                while not learner.is_complete:
                    for _ in learner.train_epoch(*programs):
                        yield None
                    yield learner.end_epoch(validate, member.labels)
            self.save()
        finally:
            self._held = None
        learner.load_best()
        if len(member.validation):
            member.results = np.concatenate([batch.output for batch in inference.score(member.validation)])
            check_finite("a prediction", np.maximum(member.results, -1))
        member.weights = {name: self._backend.read(variable) for name, variable in learner.weights.items()}

    def compile(self, member: Member) -> None:
        """Ahead of any lane's need, unless the member has finished or one with the same step came before."""
        if id(member.step) in self._programs or member.history.is_complete(
            member.plan.config.training.epochs
        ):
            return
        self._load(member, _on_fold(member))
        if len(member.validation):
            inference = self._inferences[member.recipe]
            inference.program(True, inference.capacity)

    def _load(self, member: Member, step: Step) -> tuple[Program, Program]:
        """The shuffle and the step, with the member's rows in their variables."""
        if id(member.step) not in self._programs:
            self._programs[id(member.step)] = compile_step(step, self._backend)
        else:
            stored = set(map(id, step.examples.arrays.values()))
            for variable, values in step.data.items():
                if id(values) not in stored:
                    self._backend.write(variable, values)
        return self._programs[id(member.step)]

    def _validation(self, member: Member, step: Step) -> Callable[[], Record]:
        inference, key = self._inferences[member.recipe], id(member.step)
        definition, is_full = member.plan.definition, needs_all_metrics(member.plan)
        on_host = HostValidation(definition, inference, step, member.validation, is_full)
        with self._summing:
            if key not in self._summed:
                rows = max(len(validation) for _, validation in member.plan.dataset.by_fold)
                self._summed[key] = validation_graph(
                    definition, inference, step, member.validation, rows, is_full
                )
        if (summed := self._summed[key]) is None:
            return on_host
        if key not in self._validations:
            self._validations[key] = DeviceValidation(summed, self._backend, definition.positive)
        return self._validations[key].load(member.validation, on_host)

    def save(self) -> None:
        """Bring `saved` of the member that it holds up to date. Only while `train` is at a yield."""
        if self._held is None:
            return
        member, learner = self._held
        weights, state = (
            {name: self._backend.read(variable) for name, variable in part.items()}
            for part in (learner.weights, learner.step.state)
        )
        best = {name: values.copy() for name, values in learner.best_weights.items()}
        member.saved = dataclasses.replace(
            member.saved, weights=weights, state=state, best_weights=best, history=learner.history.text
        )


def _on_fold(member: Member) -> Step:
    # A backend may use the array of rows as its variable, into which the next member's are written.
    train = dataclasses.replace(member.train, rows=member.train.rows.copy())
    own = {"examples": train, "validation": member.validation}
    return dataclasses.replace(member.step, **{key: own[key] for key in own.keys() & vars(member.step)})  # type: ignore[arg-type]
