"""The plan of an ensemble: one for each recipe, and the data and the model that they share."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from trainer.config import make_spec, specs
from trainer.config.loader import Reading
from trainer.config.members import ONLY_RECIPE
from trainer.data.needs import Memo
from trainer.data.preprocessing import Column, Preprocessing, Target
from trainer.datasets import Dataset, Examples
from trainer.errors import ConfigError, Fault
from trainer.features.category import CategoryFeature
from trainer.layers.bodies import pretrained_layers
from trainer.layers.losses import tweedie_power
from trainer.model.decisions import rules_of, with_given_thresholds
from trainer.model.definition import Definition, Recipe
from trainer.model.ensemble import is_binary
from trainer.observer import Observer
from trainer.tasks import for_loss
from trainer.training.plan import Plan

Result = TypeVar("Result")

_WHY_NOT = {
    "text": "A language model generates from one network's own state.",
}


def for_each_recipe(reading: Reading, work: Callable[[str, Reading], Result]) -> dict[str, Result]:
    """Raises the faults of all the recipes at once."""
    results, faults = {}, list(_option_faults(reading))
    if faults:
        raise ConfigError(*reading.faults, *faults)
    for name in reading.spec.members or [ONLY_RECIPE]:
        try:
            results[name] = work(name, reading.of_recipe(name))
        except ConfigError as error:
            faults += error.faults
    if faults:
        raise ConfigError(*faults)
    return results


def _option_faults(reading: Reading) -> Iterator[Fault]:
    config = reading.spec
    if not reading.is_sound("data"):
        return
    if config.data.kind in _WHY_NOT:
        yield _refusal(config, _WHY_NOT[config.data.kind])
    elif config.data.kind == "series" and config.split.folds:
        reason = "A series is scored on its latest windows, which folds would take from training."
        yield config.split.fault(f"This config cannot have folds. {reason} Leave them out.", "folds")
    elif config.data.kind == "images" and config.data.options.targets:
        yield _refusal(config, "A model of paired images is rebuilt for each size of image.")
    for name, member in (config.members or {}).items():
        if member.features and config.data.kind != "table":
            yield member.fault("Only a table has features.", "features")
        if not name or "/" in name or not name.isprintable():
            yield config.fault("A member's name is printable text without a '/'.", "members", name)
    for name in config.members or [ONLY_RECIPE]:
        own = reading.of_recipe(name)
        if any(pretrained_layers(own.sound_layers, config.heads)):
            yield _refusal(config, "Each network would hold and run its own copy of the pretrained model.")


def _refusal(config: specs.Config, reason: str) -> Fault:
    if config.members:
        return config.fault(f"This config cannot have members. {reason} Leave them out.", "members")
    return config.split.fault(f"This config cannot have folds. {reason} Leave them out.", "folds")


class _Unrepeated(Observer):
    """Passes on what the recipes have in common only once."""

    def __init__(self, observer: Observer) -> None:
        self.observer, self.summarize = observer, observer.summarize
        self.said: set[str] = set()

    def _say(self, how: Callable[[str], None], sentence: str) -> None:
        if sentence not in self.said:
            self.said.add(sentence)
            how(sentence)

    def note(self, sentence: str) -> None:
        self._say(self.observer.note, sentence)

    def warn(self, sentence: str) -> None:
        self._say(self.observer.warn, sentence)

    def status(self, sentence: str) -> None:
        self._say(self.observer.status, sentence)

    def progress(self, what: str, done: int, total: int) -> None:
        self.observer.progress(what, done, total)


def plan_ensemble(
    reading: Reading,
    observer: Observer,
    plan_recipe: Callable[[Reading, Observer, str, Memo], Plan],
    memo: Memo | None,
) -> Plan:
    """Its definition gives every recipe the same weight, and its step is that of the first."""
    config, observer = reading.spec, _Unrepeated(observer)
    memo = memo or Memo()
    recipes = for_each_recipe(reading, lambda name, own: plan_recipe(own, observer, name, memo))
    plans = list(recipes.values())
    first = plans[0].definition
    if first.preprocessing.padding_token is not None:
        raise ConfigError(_refusal(config, "A model of padded tokens is rebuilt for each length."))
    if faults := list(_mismatches(config, recipes)):
        raise ConfigError(*faults)

    parts = list(zip(*(plan.definition.parts for plan in plans), strict=True))
    losses = list(map(_blend_loss, parts))
    targets = list(map(_blend_target, plans[0].dataset.train.parts, losses))
    target = Target.of_heads(targets) if first.heads else targets[0]
    dataset = _shared_dataset(plans, target)
    notes = dict.fromkeys(note for plan in plans for note in plan.dataset.notes)
    heads = {
        name: head.replace(layers=None, loss=loss)
        for (name, head), loss in zip(first.heads.items(), losses, strict=False)
    }
    weights = (1 / len(plans),) * len(parts)
    definition = dataclasses.replace(
        first,
        layers=(),
        loss=None if heads else losses[0],
        preprocessing=dataset.preprocessing,
        heads=heads,
        recipes=tuple(
            Recipe(name, plan.definition, len(dataset.by_fold), weights) for name, plan in recipes.items()
        ),
    )
    definition = with_given_thresholds(definition, rules_of(config))
    network = definition.network()
    dataset = dataclasses.replace(dataset, notes=tuple(notes))
    return Plan(config, dataset, definition, network, plans[0].step, {}, (), recipes)


def _mismatches(config: specs.Config, recipes: Mapping[str, Plan]) -> Iterator[Fault]:
    """A model stores each row once, so recipes may differ only in how they encode what is stored."""
    (first_name, first), *others = ((name, plan.definition) for name, plan in recipes.items())
    widest = _widest_columns([plan.definition.preprocessing for plan in recipes.values()])
    for name, own in others:
        if list(map(_reading_of, own.parts)) != list(map(_reading_of, first.parts)):
            message = (
                f"'{name}' takes the target for something else than '{first_name}' does, so they cannot be "
                "blended. Give them the same kind of loss and of last layer."
            )
            yield config.fault(message, "members", name)
        ours, theirs = (
            {column.name: _storage_of(column) for column in each.preprocessing.columns}
            for each in (own, first)
        )
        differing = [key for key in theirs | ours if ours.get(key) != theirs.get(key)]
        differing += [
            column.name
            for column in own.preprocessing.category_columns
            if not widest[column.name].category_indexes.keys() >= set(column.categories)
        ]
        if own.preprocessing.scales_windows:
            known = {column.name: column.categories for column in first.preprocessing.columns}
            differing += [
                each.name for each in own.preprocessing.columns if each.categories != known.get(each.name)
            ]
        if differing or own.preprocessing.array_dtype != first.preprocessing.array_dtype:
            subject = f"the column '{differing[0]}'" if differing else "the input"
            message = (
                f"'{name}' reads {subject} in another way than '{first_name}' does. Members may differ only "
                "in how they encode numbers and categories, so set its options at the top level."
            )
            yield config.fault(message, "members", name)


def _reading_of(part: Definition) -> object:
    target = part.preprocessing.target
    return part.task.is_classification, is_binary(part), target.classes, target.levels, target.output_shape


def _storage_of(column: Column) -> object:
    if column.type == CategoryFeature.column_type:
        return column.type
    if column.numbers:
        return column.type, [(number.part, number.offset, number.unit) for number in column.numbers]
    return dataclasses.replace(column, embedding_size=0)


def _widest_columns(fitted: Sequence[Preprocessing]) -> dict[str, Column]:
    """Each column as the first recipe that knows the most of its categories has it."""
    widest: dict[str, Column] = {}
    for column in (column for each in fitted for column in each.columns):
        if column.name not in widest or len(column.categories) > len(widest[column.name].categories):
            widest[column.name] = column
    return widest


def _blend_loss(parts: Sequence[Definition]) -> specs.Loss:
    """With no class weights or smoothing, which only serve training."""
    first = parts[0]
    assert first.loss
    if first.task.is_classification:
        return make_spec("losses.Loss", "binary_cross_entropy" if is_binary(first) else "cross_entropy")
    is_shared = first.task.target.levels or all(part.loss == first.loss for part in parts)
    # A blend of windows is scored on each one's linear scale, where a deviance has no meaning.
    is_shared = is_shared and not (first.task.target.centre_steps and tweedie_power(first.loss))
    return first.loss if is_shared else make_spec("losses.Loss", "mean_squared_error")


def _blend_target(examples: Examples, loss: specs.Loss) -> Target:
    """Values are stored as the first recipe's are, and only divided, which keeps the digits of small ones."""
    target = examples.preprocessing.target
    if examples.task.is_classification or tweedie_power(loss):
        return target
    stds = np.ones(len(target.offsets))
    if not target.centre_steps:
        stds = examples.take("targets").reshape(-1, len(target.offsets)).std(0, np.float64)
    plain = Target(
        "values",
        target.names,
        target.shape,
        target.dtype,
        offsets=target.offsets,
        units=target.units,
        means=(0.0,) * len(stds),
        deviations=tuple(std or 1.0 for std in stds.tolist()),
        centre_steps=target.centre_steps,
    )
    return for_loss(plain, loss)


def _shared_dataset(plans: Sequence[Plan], target: Target) -> Dataset:
    """The first recipe's, with every category that any of them knows."""
    fitted, first = [plan.definition.preprocessing for plan in plans], plans[0].dataset
    widest = _widest_columns(fitted)
    preprocessing = dataclasses.replace(first.preprocessing, target=target, columns=tuple(widest.values()))
    owners = {
        index: next(plan for plan, each in zip(plans, fitted, strict=True) if column in each.category_columns)
        for index, column in enumerate(preprocessing.category_columns)
        if column is not first.preprocessing.category_columns[index]
    }
    splits, arrays = {}, {}
    for name in ("train", "validation", "test"):
        examples: Examples = getattr(first, name)
        if id(examples.arrays) not in arrays:
            own = arrays[id(examples.arrays)] = dict(examples.arrays)
            if owners:
                indexes = own[CategoryFeature.array] = own[CategoryFeature.array].copy()
                for index, plan in owners.items():
                    indexes[:, index] = getattr(plan.dataset, name).arrays[CategoryFeature.array][:, index]
        splits[name] = dataclasses.replace(
            examples, preprocessing=preprocessing, arrays=arrays[id(examples.arrays)]
        )
    return dataclasses.replace(
        first,
        preprocessing=preprocessing,
        train=splits["train"],
        validation=splits["validation"],
        test=splits["test"],
    )
