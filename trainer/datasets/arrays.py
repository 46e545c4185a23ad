"""Data that is already numeric: arrays of inputs and of targets."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from trainer.config import specs
from trainer.data import splits
from trainer.data.array_checks import (
    check_finite,
    example_shape,
    is_image,
    refuse,
    require_numbers,
    sampled_rows,
)
from trainer.data.duplicates import find_duplicates
from trainer.data.needs import Needs
from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import match_labels
from trainer.data.preprocessing import Array, Preprocessing, Target
from trainer.data.readers.array_files import convert, open_array, stretches
from trainer.data.readers.cells import number_text
from trainer.data.readers.mapped_files import in_memory_if_small
from trainer.datasets import targets
from trainer.datasets.examples import Dataset, Examples, divide
from trainer.datasets.in_memory import array_sources
from trainer.datasets.own_files import fractions_of, with_validation
from trainer.datasets.tables import scale_weights
from trainer.errors import DataError
from trainer.features.array import ArrayFeature
from trainer.features.image import ImageFeature
from trainer.features.inputs import array_feature
from trainer.features.padding import padding_token, real_steps
from trainer.features.tokens import TokenFeature
from trainer.formatting import in_full
from trainer.tasks import for_loss, task_of
from trainer.tasks.regression import resumed_scale

# Float pixels run from 0 to 1 or from -1 to 1, and noise takes them somewhat further.
_LARGEST_FLOAT_PIXEL = 2.0
_FAINTEST_FLOAT_IMAGE = 0.02
# About halfway, as a factor, between equal units and those of bytes beside pixels from 0 to 1.
_SAME_UNITS_RATIO = 16


def load_arrays(
    options: specs.ArraysConfig, split: specs.SplitConfig, seed: int, needs: Needs, notes: Notes
) -> Dataset:
    sources = array_sources(options, needs.data)
    inputs, name = open_array(sources[0], "inputs")
    labels, labels_name = open_array(sources[1], "targets")
    require_numbers(inputs, name)
    _require_pairs(inputs, name, labels, labels_name)
    padding = padding_token(inputs, name, options, needs, notes) if needs.tokens else None
    real = None
    if padding is not None and needs.keeps_steps and labels.shape[1:2] == inputs.shape[1:]:
        real = real_steps(inputs, padding)
        if options.padding_token.kind == "auto" and _vary_at_padding(labels, real):
            notes.warn(
                f"The targets in {labels_name} vary at padded steps, which are neither learned nor scored."
                f" Set `padding_token: none` if they matter, or `{padding}` if not."
            )
        labels = _without_padded_targets(labels, labels_name, real, notes)
    target = _choose_target(labels, labels_name, needs)
    # Soft labels with no other axis choose among the steps.
    if real is not None and (target.kind != "soft_labels" or len(target.shape) > 1):
        target = dataclasses.replace(target, per_step=True)
    target = for_loss(target, needs.loss)
    # Values wait for their scale, which needs the split, which needs the classes.
    stored = None if task_of(target).has_scale else _store_targets(target, labels, labels_name, notes)
    classes = task_of(target).strata(stored) if split.stratify and stored is not None else None
    copies = find_duplicates(split, [inputs], None if is_image(inputs) else labels, notes)
    parts = splits.split_randomly(len(inputs), fractions_of(options, split), seed, classes, copies)
    train = splits.rows_of(parts, splits.TRAIN)
    if stored is None:
        target = _fit_scale(target, labels, inputs, train, needs, real)
        stored = _store_targets(target, labels, labels_name, notes)

    kind = TokenFeature if needs.tokens else ImageFeature if is_image(inputs) else ArrayFeature
    aligned = needs.resumed.aligns_targets if needs.resumed else True
    unfitted = Preprocessing("arrays", target, aligns_targets=aligned, padding_token=padding)
    feature = kind(kind.fit(unfitted, inputs, name, options, needs))
    arrays = {feature.array: feature.store(inputs, name, notes), "targets": stored}
    preprocessing = feature.fit_stored(arrays[feature.array], train)
    if options.weights is not None:
        arrays["weights"] = _read_weights(options.weights, inputs, name, train)

    def held(stored: Mapping[str, Array]) -> Mapping[str, Array]:
        return (
            stored if needs.keep_mapped else {key: in_memory_if_small(each) for key, each in stored.items()}
        )

    def own(source: str | None, labels_source: str | None) -> Examples | None:
        if source is None:
            return None
        examples = read_labelled_arrays(preprocessing, source, labels_source, notes)
        return dataclasses.replace(examples, arrays=held(examples.arrays))

    dataset = divide(
        preprocessing, held(arrays), parts, own(options.test_inputs, options.test_targets), copies
    )
    return with_validation(dataset, own(options.validation_inputs, options.validation_targets))


def _require_pairs(inputs: Array, name: str, others: Array, other_name: str) -> None:
    if not len(inputs):
        raise DataError(f"{name} has no examples.")
    if len(inputs) != len(others):
        raise DataError(f"{name} has {len(inputs):,} examples, but {other_name} has {len(others):,}.")


def _vary_at_padding(labels: Array, real: Array) -> bool:
    rows = next(stretches(labels))
    # Just before a row's first step, a padded one may hold the next token.
    ignored = labels[rows, :-1][~real[rows, :-1] & ~real[rows, 1:]]
    return len(ignored) > 0 and len(np.unique(ignored.reshape(len(ignored), -1)[:, 0])) > 1


def _without_padded_targets(labels: Array, name: str, real: Array, notes: Notes) -> Array:
    """With a real step's target at each padded step, so that a filler such as -100 or NaN is never read."""
    if not real.any():
        raise DataError(f"Every step is padding, so none of the targets in {name} counts.")
    stand_in = labels[np.unravel_index(real.argmax(), real.shape)]

    def replace(rows: Array, first: int) -> Array:
        is_real = real[first : first + len(rows)]
        return np.where(is_real.reshape(*is_real.shape, *[1] * (rows.ndim - 2)), rows, stand_in)

    return convert(labels, labels.dtype.str, replace, notes, in_place=False)


def _read_weights(source: str, inputs: Array, inputs_name: str, train: Array) -> Array:
    weights, name = open_array(source, "weights")
    require_numbers(weights, name)
    _require_pairs(inputs, inputs_name, weights, name)
    if weights.size != len(weights):
        raise DataError(f"{name} must hold one weight an example, but has the shape {weights.shape}.")
    refuse(
        name, weights, 0, check_finite(name, weights, 0) < 0, "is no weight. Weights are numbers from 0 up."
    )
    return scale_weights(weights.reshape(-1), train, name)


def _distinct(labels: Array, limit: float = math.inf) -> Array:
    """The sorted distinct values, or more than `limit` of them."""
    distinct = np.unique(labels[:0])
    for rows in stretches(labels):
        if len(distinct) <= limit:
            distinct = np.union1d(distinct, labels[rows])
    return distinct


def _label_texts(distinct: Array) -> list[str]:
    if distinct.dtype.kind == "f":
        return [number_text(value) for value in distinct.tolist()]
    return [
        value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in distinct.tolist()
    ]


def _choose_target(labels: Array, name: str, needs: Needs) -> Target:
    names, shape = (targets.LABEL,), labels.shape[1:]
    is_single, is_text = labels.size == len(labels), labels.dtype.kind in "US"
    if not is_text or needs.target == "values":
        require_numbers(labels, name)
    for rows in stretches(labels):
        check_finite(name, labels[rows], rows.start)
    kind = needs.target
    if kind == "infer":
        kind = "classes" if is_text else _infer_kind(labels)
    elif kind == "soft_labels" and (is_single or is_text or not _are_soft_labels(labels)):
        kind = "classes"
    if kind == "soft_labels":
        return Target(kind, names, shape, classes=tuple(map(str, range(shape[-1]))))
    if kind == "values":
        if not is_image(labels):
            return Target(kind, names, shape or (1,))
        return Target(kind, names, example_shape(labels), "uint8", deviations=(255.0,))

    distinct = _distinct(labels, limit=1 << 20)
    if kind == "yes_no" and not (is_single and len(distinct) == 2):
        require_numbers(labels, name)
        is_pixels = is_image(labels) and distinct[-1] > 1
        shape = example_shape(labels)
        return (
            Target(kind, names, shape, "uint8", deviations=(255.0,))
            if is_pixels
            else Target(kind, names, shape)
        )
    if (
        needs.class_count
        and labels.dtype.kind in "iuf"
        and np.isin(distinct, np.arange(needs.class_count)).all()
    ):
        distinct = np.arange(needs.class_count)
    elif not is_text and targets.are_continuous(distinct.astype(np.float64), labels.size):
        raise DataError(
            f"The loss needs classes, but {name} is continuous, with {len(distinct):,} values from "
            f"{in_full(distinct[0])} to {in_full(distinct[-1])}. "
            "Use mean_squared_error, or cross_entropy for soft labels."
        )
    target = targets.class_target(
        name, targets.LABEL, _label_texts(distinct), dataclasses.replace(needs, target=kind)
    )
    return target if is_single else dataclasses.replace(target, shape=shape[:-1] if shape[-1] == 1 else shape)


def _is_one_hot(labels: Array) -> bool:
    head = labels[:1000]
    return (
        labels.ndim > 1 and head.min() >= 0 and np.allclose(head.sum(axis=-1, dtype=np.float64), 1, atol=1e-3)
    )


def _are_soft_labels(labels: Array) -> bool:
    """Whether the last axis runs over classes. Otherwise these are whole numbers: a class at each step."""
    if labels.dtype.kind != "f":
        return _is_one_hot(labels)
    head = labels[:1000]
    return bool(head.max() <= 1 or (head % 1).any())


def _infer_kind(labels: Array) -> Any:
    distinct = _distinct(labels, limit=targets.FEW_CLASSES).astype(np.float64)
    if labels.size > len(labels):
        if _is_one_hot(labels):
            return "soft_labels"
        if np.isin(distinct, (0, 1)).all():
            return "yes_no"
    return "classes" if targets.are_few_whole_numbers(distinct) else "values"


def _are_alike_in_size(first: Array, second: Array) -> bool:
    smaller, larger = sorted(float(np.abs(each, dtype=np.float64).mean()) for each in (first, second))
    return larger <= _SAME_UNITS_RATIO * smaller


def _fit_scale(
    target: Target, labels: Array, inputs: Array, train: Array, needs: Needs, real: Array | None
) -> Target:
    if resumed := resumed_scale(target, needs):
        return resumed
    rows = sampled_rows(labels, train)
    sample = labels[rows] if real is None or not real[rows].any() else labels[rows][real[rows]]
    is_vector = len(target.shape) == 1 and not target.per_step
    if not task_of(target).takes_any_scale:
        return task_of(target).fit(sample.reshape(-1, target.shape[0] if is_vector else 1), needs)
    # Behind a skip connection the output is in the units of the network's input, so the target must be too.
    if needs.passes_input and is_image(inputs):
        are_levels = target.dtype == "uint8" or np.abs(sample).max() > _LARGEST_FLOAT_PIXEL
        return dataclasses.replace(target, deviations=(255.0 if are_levels else 1.0,))
    if needs.passes_input and _are_alike_in_size(sample, inputs[sampled_rows(inputs, train)]):
        return dataclasses.replace(target, deviations=(1.0,))
    if target.dtype == "uint8":
        return target
    if is_vector:
        # Each of several targets has its own scale.
        fitted = task_of(target).fit(sample.reshape(len(sample), -1), needs)
        may_be_negative = len(sample) < len(train) and labels.min() < 0
        return dataclasses.replace(fitted, floors=()) if may_be_negative else fitted
    # Float pixels are already what bytes become.
    if np.abs(sample).max() <= _LARGEST_FLOAT_PIXEL and sample.std(dtype=np.float64) >= _FAINTEST_FLOAT_IMAGE:
        return target
    # The values of an image or a sequence share one scale.
    return task_of(target).fit(sample.reshape(-1, 1), needs, ["standard"])


def _store_targets(target: Target, labels: Array, name: str, notes: Notes) -> Array:
    if [size for size in labels.shape[1:] if size != 1] != [size for size in target.shape if size != 1]:
        raise DataError(
            f"The model's targets have the shape {target.shape}, but those of {name} {labels.shape[1:]}."
        )
    labels = labels.reshape(len(labels), *target.shape)
    if (task := task_of(target)).is_labelled:
        return _store_classes(target, labels, name, notes)
    require_numbers(labels, name)
    if target.dtype == "uint8" and labels.dtype != np.uint8:
        raise DataError(f"The model's targets are uint8 images, but {name} holds {labels.dtype}.")
    is_rescaled = target.is_rescaled

    def check(rows: Array, first: int) -> Array:
        check_finite(name, rows, first)
        for faulty, problem in task.refusals(rows, in_table=False):
            refuse(name, rows, first, faulty, problem)
        return task.store(rows) if is_rescaled else rows

    return convert(labels, target.dtype, check, notes, in_place=not is_rescaled)


def _store_classes(target: Target, labels: Array, name: str, notes: Notes) -> Array:
    labels = labels.astype(str) if labels.dtype == object else labels
    distinct = _distinct(labels, limit=len(target.classes))
    texts = _label_texts(distinct)
    indexes = match_labels(texts, target.classes)
    if (indexes < 0).any():
        unknown = [text for text, index in zip(texts, indexes, strict=True) if index < 0]
        raise DataError(f"{name} has labels that the model does not know: {listed(unknown, 20)}.")

    def look_up(rows: Array, first: int) -> Array:
        found: Array = indexes[np.searchsorted(distinct, rows)]
        return found

    return convert(labels, target.dtype, look_up, notes, in_place=False)


def read_labelled_arrays(
    preprocessing: Preprocessing, source: Any, labels_source: Any, notes: Notes
) -> Examples:
    if labels_source is None:
        raise DataError("Scoring arrays needs their targets. Give them with --targets, or as `targets`.")
    feature = array_feature(preprocessing)
    inputs, name = feature.open(source)
    labels, labels_name = open_array(labels_source, "targets")
    inputs = feature.store(inputs, name, notes)
    _require_pairs(inputs, name, labels, labels_name)
    preprocessing = feature.fitted_to(inputs)
    real = feature.real_steps(inputs) if preprocessing.target.per_step else None
    if real is not None and labels.shape[:2] == real.shape:
        labels = _without_padded_targets(labels, labels_name, real, notes)
    arrays = {"input": inputs, "targets": _store_targets(preprocessing.target, labels, labels_name, notes)}
    return Examples(preprocessing, arrays, np.arange(len(inputs), dtype=np.int32))
