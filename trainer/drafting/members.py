"""The recipes that a table's draft blends, and what each costs. docs/drafting.md gives the reasons."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainer.datasets import Dataset
from trainer.datasets.survey import ColumnSurvey
from trainer.drafting.budget import Part, Recipe, boosting_seconds
from trainer.drafting.recipe import epochs_for, rounded, table_weight_decay
from trainer.features import features_of
from trainer.features.number_encodings import WAVE_MIXES, WAVES

HIDDEN_SIZE = 128
FEWEST_STEPS = 1500
LARGE = 10_000
# All number columns together get about this many bins at most, which bounds the cost of a step.
_MOST_BINS_IN_ALL = 2048
_MOST_PERIODIC = 100
_MOST_EPOCHS = 100
# Counted in the graphs of these networks: the values computed for a wave or a unit, and the tensors.
_VALUES_A_WAVE, _VALUES_A_UNIT, _TENSORS = 30, 8, 100
_TREES_AN_EPOCH = 25
_LEVELS_A_HISTOGRAM = 31


@dataclass(frozen=True)
class Member:
    """`layers` lack the output's. `seconds` is for one fold, and leaves out what a run pays only once."""

    comment: str
    features: dict[str, Any]
    layers: list[Any]
    optimizer: Any
    training: dict[str, Any]
    seconds: float
    compiling_seconds: float


@dataclass(frozen=True)
class TableSize:
    """`rows` are those that train or validate, and `width` that of the input with standardized numbers."""

    rows: int
    width: int
    outputs: int
    numbers: Sequence[ColumnSurvey]
    histograms: int
    is_classifier: bool


def size_of(dataset: Dataset, inputs: Sequence[ColumnSurvey], is_classifier: bool) -> TableSize:
    features, parts = features_of(dataset.preprocessing), dataset.preprocessing.target.parts
    return TableSize(
        rows=len(dataset.train) + (0 if dataset.folds else len(dataset.validation)),
        width=features.shape[-1],
        outputs=sum(max(len(part.classes), math.prod(part.shape)) for part in parts),
        numbers=[column for column in inputs if column.parsed.type == "number"],
        histograms=sum(math.ceil(each.shape[-1] / _LEVELS_A_HISTOGRAM) for each in features.columns),
        is_classifier=is_classifier,
    )


def smooth(size: TableSize) -> Member:
    periodic = len(size.numbers) if len(size.numbers) <= _MOST_PERIODIC else 0
    batch_size = 32 if size.rows < 500 else 64 if size.rows < 2500 else 128 if size.rows < 8000 else 256
    adamw = {"learning_rate": 0.012, "weight_decay": rounded(min(600 / size.rows, 1)), "beta2": 0.99}
    training = _training(size, batch_size, 25)
    schedule = {"cosine": {}, "warmup_epochs": rounded(training["epochs"] * 0.03)}
    return Member(
        "The network above. It follows smooth trends, and columns that act together.",
        {"numbers": "periodic" if periodic else "robust"} if size.numbers else {},
        [_scale(20), *[{"linear": {"output_size": HIDDEN_SIZE}}, "silu"] * 3],
        {"adamw": adamw | {"spare_biases": True}, "schedule": schedule},
        training,
        *_seconds(size, training, size.width + periodic * WAVE_MIXES, 3, periodic * WAVES * _VALUES_A_WAVE),
    )


def binned(size: TableSize) -> Member:
    bins = bins_for(size.numbers, 32)
    adamw = {"learning_rate": 0.003, "weight_decay": rounded(table_weight_decay(size.rows))}
    training = _training(size, 64 if size.rows < LARGE else 128 if size.rows < 200_000 else 256, 10)
    hidden = [{"linear": HIDDEN_SIZE}, "relu", {"dropout": 0.15}]
    return Member(
        "Bins let this network follow steps and bends in a number, and strong decay suits noisy targets.",
        {"numbers": "piecewise_linear", "bins": bins} if bins else {"numbers": "standard"},
        [_scale(40), *hidden * 2],
        {"adamw": adamw | {"spare_biases": True}, "schedule": "cosine"},
        training,
        *_seconds(size, training, size.width + binned_width(size.numbers, bins), 2),
    )


def trees(size: TableSize) -> Member:
    count, learning_rate = (2000, 0.06) if size.rows < LARGE else (1000, 0.15)
    return Member(
        "Boosted trees find sharp thresholds, and pass over columns that tell nothing.",
        {"numbers": "standard"},
        [{"trees": count}],
        {"boosting": learning_rate},
        {"epochs": count // _TREES_AN_EPOCH, "early_stopping": 4, "average_epochs": 0},
        *boosting_seconds(count, size.rows, size.histograms, size.outputs),
    )


def bins_for(numbers: Sequence[ColumnSurvey], most: int) -> int:
    """Bins a number column, or 0 where plain standardized numbers are better."""
    bins = most
    while bins >= 4 and binned_width(numbers, bins) > _MOST_BINS_IN_ALL:
        bins //= 2
    return bins if numbers and bins >= 4 else 0


def binned_width(numbers: Sequence[ColumnSurvey], bins: int) -> int:
    return sum(min(column.distinct - 1, bins) for column in numbers)


def fewest_epochs(rows: int, usual: int) -> int:
    """A large table needs few passes."""
    return min(max(1_000_000 // rows, 5), usual)


def _scale(learning_rate_factor: int) -> dict[str, Any]:
    """A scale for each input that learns fast, and so mutes useless ones before the rest can fit them."""
    return {"layer_scale": {"learning_rate_factor": learning_rate_factor}}


def _training(size: TableSize, batch_size: int, usual_epochs: int) -> dict[str, Any]:
    fewest = fewest_epochs(size.rows, usual_epochs)
    epochs = epochs_for(math.ceil(size.rows * 0.8), batch_size, FEWEST_STEPS, fewest, _MOST_EPOCHS)
    return {
        "epochs": epochs,
        "batch_size": batch_size,
        "average_epochs": rounded(epochs / 8),
        "early_stopping": max(epochs // 4, 3),
    }


def _seconds(
    size: TableSize, training: dict[str, Any], width: int, depth: int, values: int = 0
) -> tuple[float, float]:
    weights = HIDDEN_SIZE * (width + (depth - 1) * HIDDEN_SIZE + size.outputs)
    values += _VALUES_A_UNIT * (width + depth * HIDDEN_SIZE)
    held_out, part = size.rows // 5, Part(weights, weights, values=values, tensors=_TENSORS)
    recipe = Recipe([part], size.rows - held_out, training["epochs"], training["batch_size"], held_out)
    idle = dataclasses.replace(recipe, epochs=0)
    return recipe.seconds - idle.seconds, idle.seconds - dataclasses.replace(idle, parts=[]).seconds
