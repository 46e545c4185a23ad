"""The next character of a text, at each step of a window."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from trainer.config import make_spec, specs
from trainer.data.preprocessing import Array, TargetKind
from trainer.graph import Tensor
from trainer.layers import ending
from trainer.layers.masks import Masked
from trainer.tasks.classes import Classes
from trainer.tasks.metrics import Scorer
from trainer.tasks.scores import Scores
from trainer.tasks.task import Raw

_LEAST_PROBABILITY = np.finfo(np.float32).tiny
# np.bincount copies its input as int64.
_COUNTED_TOKENS = 1 << 22


class NextToken(Classes):
    """A token past the classes fills the last window of a text, and counts for nothing."""

    kind: ClassVar[TargetKind] = "next_token"
    implied_by = ""
    metric_names = ("bits_per_character", "accuracy")
    baseline_in_words = "by how common each character is in the training text"

    def encode(self, raw: Raw) -> Tensor | Masked:
        return Masked(raw["targets"], raw["targets"] < len(self.target.classes))

    def default_loss(self, layers: Sequence[specs.Layer]) -> specs.Loss:
        is_logarithm = ending(layers) == "log_softmax"
        return make_spec("losses.Loss", "negative_log_likelihood" if is_logarithm else "cross_entropy")

    def class_counts(self, truth: Array) -> Array:
        classes = len(self.target.classes)
        parts = np.array_split(truth, math.ceil(truth.size / _COUNTED_TOKENS))
        counts = [np.bincount(part.ravel(), minlength=classes)[:classes] for part in parts]
        return np.asarray(np.sum(counts, axis=0), np.float64)

    def scorer(self, rows: int, positive: str = "") -> Scorer:
        return _BitScorer()

    def baseline(self, truth: Array) -> Array:
        """One step stands for all. Each count is raised by one, so that no character is impossible."""
        counts = self.class_counts(truth) + 1
        fractions: Array = counts[None] / counts.sum()
        return fractions

    @cached_property
    def predicted_names(self) -> list[str]:
        """A column for each step of a window would tell nobody anything."""
        return []

    @cached_property
    def threshold_names(self) -> list[str]:
        return []

    def class_fractions(self, baseline: Array) -> dict[str, float]:
        return {}


def character_bits(probabilities: Array, truth: Array) -> tuple[Array, Array]:
    """The bits that each step's character takes, and whether the step holds one."""
    counted = truth < probabilities.shape[-1]
    given = np.take_along_axis(probabilities, np.where(counted, truth, 0)[..., None], -1)[..., 0]
    return -np.log2(np.maximum(given, _LEAST_PROBABILITY), dtype=np.float64) * counted, counted


class _BitScorer(Scorer):
    """Means over characters, of which a text's last window may have fewer than the others."""

    def __init__(self) -> None:
        super().__init__()
        self.characters = self.hits = 0

    def _add(self, predictions: Array, truth: Array) -> Array:
        """Returns each window's bits."""
        bits, counted = character_bits(predictions, truth)
        self.characters += int(counted.sum())
        self.hits += int((predictions.argmax(-1) == truth).sum())
        of_windows: Array = bits.sum(axis=1)
        return of_windows

    def _scores(self, row_means: Array, groups: Array | None) -> Scores:
        return {
            "characters": self.characters,
            "bits_per_character": float(row_means.sum() / self.characters),
            "accuracy": self.hits / self.characters,
        }
