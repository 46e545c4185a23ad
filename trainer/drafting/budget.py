"""How long a recipe trains on a nominal machine of two cores, and the choice of one that fits the budget.

Estimates come from counted arithmetic and never from a clock, so the same data gives the same draft.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

from trainer import graph
from trainer.data.preprocessing import Column, Preprocessing
from trainer.datasets import Dataset, Examples
from trainer.drafting.draft import Draft
from trainer.drafting.embeddings import lazy_tables
from trainer.errors import ConfigError
from trainer.features import features_of
from trainer.layers import Network
from trainer.model.buckets import Buckets, forward_counts
from trainer.training.heads import with_layers

# Seconds for a multiply-add, for any other value computed, and for updating a parameter and its average.
_MULTIPLY_ADD, _VALUE, _UPDATE = 5e-12, 2e-11, 5e-10
# Seconds for starting and the report, for reading a stored value, and for loading and saving a parameter.
_START, _READING, _STORING = 0.8, 6e-8, 3e-8
_COMPILING_TENSOR = 5e-3
# The backward pass has two products for each of the forward pass.
_TRAINING_PASSES = 3
# For a network that is not counted: a transformer or a ResNet computes a value for this many multiply-adds.
_MULTIPLY_ADDS_A_VALUE, _USUAL_TENSORS = 40, 600
_SAMPLED_ROWS = 2000
# From this many multiply-adds a row on, products take most of a run's time, and bfloat16 halves theirs.
_ROUNDED_MULTIPLY_ADDS = 2e6
# Of two cores over the one on which trees were timed.
_BOOSTING_SPEEDUP = 1.7


@dataclass(frozen=True)
class Part:
    """Some layers of a network, and their forward pass over one row.

    A `frozen` part runs once for each row, so no augmentation or trained layer may come before it.
    """

    multiply_adds: float
    """NaN if they cannot be counted."""
    parameters: int
    frozen: bool = False
    values: float | None = None
    """Those computed outside the products, if they have been counted."""
    tensors: int = _USUAL_TENSORS
    lazy_tables: Sequence[Column] = ()
    """Columns whose embeddings are among the parameters, and change only where a batch reads them."""

    def updated(self, batch_size: int) -> int:
        """The parameters that a step updates, at most."""
        return self.parameters - sum(
            max(len(each.categories) - batch_size * math.prod(each.shape), 0) * each.embedding_size
            for each in self.lazy_tables
        )

    @property
    def row_seconds(self) -> float:
        values = self.multiply_adds / _MULTIPLY_ADDS_A_VALUE if self.values is None else self.values
        return self.multiply_adds * _MULTIPLY_ADD + values * _VALUE


@dataclass(frozen=True)
class Recipe:
    """A run over `rows` training rows and `held_out` others, each stored as `stored_values` values."""

    parts: Sequence[Part]
    rows: int
    epochs: int
    batch_size: int
    held_out: int = 0
    stored_values: int = 0

    @property
    def seconds(self) -> float:
        """From the command to the report, without any download."""
        all_rows, steps = self.rows + self.held_out, math.ceil(self.rows / self.batch_size) * self.epochs
        total = _START + all_rows * self.stored_values * _READING
        for part in self.parts:
            total += part.parameters * _STORING
            if part.frozen:
                total += part.tensors * _COMPILING_TENSOR / _TRAINING_PASSES + all_rows * part.row_seconds
            else:
                # About half of the held-out rows are scored in each epoch, and all twice at the end.
                passes = self.epochs * (_TRAINING_PASSES * self.rows + self.held_out / 2) + 2 * self.held_out
                total += part.tensors * _COMPILING_TENSOR + passes * part.row_seconds
                total += steps * part.updated(self.batch_size) * _UPDATE
        return total


def boosting_seconds(trees: int, rows: int, histograms: int, outputs: int) -> tuple[float, float]:
    """To grow all the trees of depth 6 on four fifths of the rows, and to compile their step."""
    summing = 6 * min(0.8 * rows, 50_000) * (1.1 if outputs < 4 else 1.5 * math.ceil((outputs + 1) / 16))
    nanoseconds = histograms / 2 * (summing + 1250 * (outputs + 1)) + rows * (8 + 2 * outputs) + 20_000
    return trees * nanoseconds * 1e-9 / _BOOSTING_SPEEDUP, 0.5


def first_that_fits(draft: Draft, recipes: Sequence[Recipe]) -> int | None:
    """The index of the first recipe within the budget."""
    return next((index for index, recipe in enumerate(recipes) if recipe.seconds <= draft.budget), None)


def settle_epochs(draft: Draft, recipe: Recipe) -> int:
    """The recipe's epochs, or as many as fit the budget. Tells the user the estimate, so call it once.

    A large network gets bfloat16. The estimate is still for float32, which some machines would run.
    """
    if any(part.multiply_adds >= _ROUNDED_MULTIPLY_ADDS for part in recipe.parts):
        draft.sections["precision"] = "bfloat16"
        draft.comments["precision"] = "Large products train up to twice as fast, on devices that have this."
    given = draft.given_training()
    if math.isnan(recipe.seconds):
        draft.note("The time that your layers take is not estimated, so the epochs may not fit the budget.")
        return given.get("epochs", recipe.epochs)
    recipe = dataclasses.replace(recipe, batch_size=given.get("batch_size", recipe.batch_size))
    counts = [given["epochs"]] if "epochs" in given else range(recipe.epochs, 0, -1)
    shorter = [dataclasses.replace(recipe, epochs=epochs) for epochs in counts]
    index = first_that_fits(draft, shorter)
    chosen = shorter[-1 if index is None else index]
    estimate = f"Training should take about {in_words(chosen.seconds)} on two cores"
    budget = f"the budget of {draft.budget:g} s"
    if index is None:
        cause = "That is over" if "epochs" in given else "Even this one epoch is over"
        draft.warn(f"{estimate}. {cause} {budget}. Raise --budget, or use less data or a GPU.")
    elif index:
        draft.note(
            f"{estimate}. To fit {budget}, the epochs are cut from {recipe.epochs} to {chosen.epochs}. "
            f"All would take {in_words(recipe.seconds)}: pass --budget {math.ceil(recipe.seconds)}."
        )
    else:
        draft.status(f"{estimate}.")
    return chosen.epochs


def counted_part(draft: Draft, preprocessing: Preprocessing, sample: Examples | None = None) -> Part:
    """The draft's layers so far, or the user's. Sequences are cut to the usual length of `sample`."""
    try:
        network = _network(draft, preprocessing)
        counts = forward_counts(preprocessing, network)
    except ConfigError:
        # The user's layers may need a model from the hub, or data that is read in another way.
        return Part(math.nan, 0)
    if sample and (steps := Buckets(preprocessing, network).usual_length(sample)):
        counts = forward_counts(preprocessing, network, steps)
    parameters = sum(graph.fixed_size(each.shape) for each in network.trainable)
    return Part(
        counts.arithmetic / 2, parameters, False, counts.values, counts.tensors, lazy_tables(preprocessing)
    )


def counted_recipe(draft: Draft, dataset: Dataset, epochs: int, batch_size: int) -> Recipe:
    """The draft's layers so far on a data set, whose sequences are batched by length."""
    train = dataset.train
    sample = dataclasses.replace(train, rows=train.rows[:: len(train) // _SAMPLED_ROWS + 1])
    part = counted_part(draft, dataset.preprocessing, sample)
    stored = sum(math.prod(array.shape[1:]) for array in train.arrays.values())
    return Recipe([part], len(train), epochs, batch_size, len(dataset.validation) + len(dataset.test), stored)


def image_recipe(
    draft: Draft, preprocessing: Preprocessing, count: int, rows: int, epochs: int, batch_size: int
) -> Recipe:
    """The draft's layers so far on `count` images that have not been read, of which `rows` train."""
    stored = math.prod(preprocessing.array_shape)
    return Recipe([counted_part(draft, preprocessing)], rows, epochs, batch_size, count - rows, stored)


def _network(draft: Draft, preprocessing: Preprocessing) -> Network:
    config = draft.read_network()
    return Network(
        config.layers,
        target=preprocessing.target,
        vocabulary_size=preprocessing.vocabulary_size,
        inputs=features_of(preprocessing).input_names,
        heads=with_layers(config.heads),
        may_trace=True,
    )


def in_words(seconds: float) -> str:
    if seconds < 100:
        return f"{round(seconds) if seconds < 20 else 5 * round(seconds / 5)} s"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
