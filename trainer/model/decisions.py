"""A model's thresholds: those that its config gives, and those chosen on held-out predictions."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from trainer.config import specs
from trainer.data.notes import listed
from trainer.data.preprocessing import Array
from trainer.datasets import Dataset, Examples
from trainer.errors import Fault
from trainer.model.definition import Definition
from trainer.model.inference import ScoredBatch
from trainer.model.scoring import in_parts
from trainer.observer import Observer
from trainer.tasks import task_of
from trainer.tasks.classification import Classification
from trainer.tasks.thresholds import USUAL, Cuts, best_threshold

Rules = Sequence[specs.Threshold | None]
"""One for each head, or just one."""

# With fewer held-out rows on either side, chance decides much of the choice.
_ENOUGH_ROWS = 20


def rules_of(config: specs.Config) -> Rules:
    return [head.threshold for head in config.heads.values()] if config.heads else [config.threshold]


def is_chosen(rule: specs.Threshold | None) -> bool:
    return rule is not None and rule.kind != "given"


def threshold_faults(rules: Rules, dataset: Dataset) -> Iterator[Fault]:
    for rule, part, held_out in zip(
        rules, dataset.preprocessing.target.parts, dataset.validation.parts, strict=True
    ):
        if rule is None:
            continue
        if part.is_image:
            yield rule.fault("A mask's pixel always gets its likeliest class. Leave threshold out.")
        elif not task_of(part).threshold_names:
            found = f"{len(part.classes):,} classes" if part.classes else "numbers"
            yield rule.fault(
                f"threshold is for two classes or yes/no labels, and this target has {found}. Leave it out."
            )
        elif is_chosen(rule) and not len(held_out):
            yield rule.fault(
                "Choosing a threshold needs validation rows. Raise split.validation, or give a number."
            )


def with_given_thresholds(definition: Definition, rules: Rules) -> Definition:
    thresholds = [
        (rule.options,) * len(part.task.threshold_names) if rule and rule.kind == "given" else ()
        for rule, part in zip(rules, definition.parts, strict=True)
    ]
    return _with_thresholds(definition, thresholds)


def with_chosen_thresholds(
    definition: Definition,
    rules: Rules,
    examples: Examples,
    batches: Iterable[ScoredBatch],
    observer: Observer,
) -> Definition:
    """`batches` are predictions for `examples`, on which no weight may have been trained."""
    parts = definition.parts
    found: list[list[tuple[Array, Array]]] = [[] for _ in parts]
    for whole in batches:
        for index, batch in in_parts(examples, whole):
            if is_chosen(rules[index]):
                found[index].append(ranked(parts[index], examples.parts[index], batch))
    thresholds = []
    for rule, part, own in zip(rules, parts, found, strict=True):
        if rule and own:
            probabilities, are_positive = map(np.concatenate, zip(*own, strict=True))
            thresholds.append(_choose(rule, part, probabilities, are_positive, observer))
        else:
            thresholds.append(())
    return _with_thresholds(definition, thresholds)


def ranked(part: Definition, examples: Examples, batch: ScoredBatch) -> tuple[Array, Array]:
    """`Classification.one_against_rest` of a batch, without any padded steps."""
    task, steps = examples.scored_task, examples.counted_steps(batch.start, batch.stop)
    assert isinstance(task, Classification)
    estimates = batch.estimates if steps is None else batch.estimates[steps]
    return task.one_against_rest(examples.scored_targets(batch.start, batch.stop), estimates, part.positive)


def _choose(
    rule: specs.Threshold, part: Definition, probabilities: Array, are_positive: Array, observer: Observer
) -> tuple[float, ...]:
    names = [part.positive] if part.positive else part.task.threshold_names
    thresholds, one_sided, scarce, missed = [], [], [], []
    for name, own, is_positive in zip(names, probabilities.T, are_positive.T, strict=True):
        fewest = int(min(is_positive.sum(), (~is_positive).sum()))
        threshold, is_reached = best_threshold(rule, Cuts.of(own, is_positive)) if fewest else (USUAL, True)
        thresholds.append(threshold)
        one_sided += [name] * (not fewest)
        scarce += [name] * (0 < fewest < _ENOUGH_ROWS)
        missed += [name] * (not is_reached)
    more = "For more rows, set split.folds or raise split.validation."
    if one_sided:
        observer.warn(
            f"The validation rows are all yes or all no for {listed(one_sided)}, "
            f"so the threshold stays {USUAL}. {more}"
        )
    if scarce:
        observer.warn(
            f"The threshold of {listed(scarce)} rests on fewer than {_ENOUGH_ROWS} rows of one kind. {more}"
        )
    if missed:
        observer.warn(
            f"No threshold of {listed(missed)} reaches {rule.kind} {rule.options} on the validation rows, "
            "so it is the one that comes nearest."
        )
    return tuple(thresholds)


def _with_thresholds(definition: Definition, thresholds: Sequence[tuple[float, ...]]) -> Definition:
    """A part that gets none keeps its own."""
    if not any(thresholds):
        return definition
    target = definition.preprocessing.target
    parts = [
        dataclasses.replace(own, thresholds=new, threshold_class=part.positive) if new else own
        for own, part, new in zip(target.parts, definition.parts, thresholds, strict=True)
    ]
    target = dataclasses.replace(target, heads=tuple(parts)) if target.heads else parts[0]
    return dataclasses.replace(
        definition, preprocessing=dataclasses.replace(definition.preprocessing, target=target)
    )
