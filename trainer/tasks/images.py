"""Targets that are images: masks, with a class at each pixel, and pictures."""

import math
from abc import abstractmethod
from functools import cached_property

import numpy as np

from trainer import graph
from trainer.config import specs
from trainer.data.mask_colours import COLOUR, class_codes, file_pixels, to_rgba
from trainer.data.preprocessing import Array, Target
from trainer.errors import DataError
from trainer.graph import Tensor
from trainer.layers.masks import Masked
from trainer.tasks.binary import Binary
from trainer.tasks.classes import Classes
from trainer.tasks.classification import Classification
from trainer.tasks.metrics import MAX_DETAILED_CLASSES, RegressionScorer, Scorer
from trainer.tasks.regression import Regression
from trainer.tasks.scores import Scores
from trainer.tasks.task import Raw, Task

WHITE = 255
_UNLABELLED = np.uint8(96)
# Successive hues this far apart never come close to repeating.
_GOLDEN_TURN = 0.381966


class ImageTask(Task):
    """A prediction is a file, so it has no columns."""

    @cached_property
    def predicted_names(self) -> list[str]:
        return []

    @abstractmethod
    def pixels(self, estimates: Array) -> Array:
        """What a file of these estimates holds, with channels last."""

    def shown(self, estimates: Array) -> Array:
        """The same for the eye."""
        return self.pixels(estimates)


class Mask(ImageTask, Classification):
    metric_names = ("iou", "dice", "accuracy")

    @abstractmethod
    def indexes(self, estimates: Array) -> Array:
        """The class of each pixel, with no channel axis."""

    @abstractmethod
    def true_indexes(self, truth: Array) -> Array: ...

    @cached_property
    def probability_names(self) -> list[str]:
        return []

    def scorer(self, rows: int, positive: str = "") -> Scorer:
        return MaskScorer(self, positive)

    def pixels(self, estimates: Array) -> Array:
        pixels: Array = file_pixels(self.target.classes)[self.indexes(estimates)]
        return pixels

    @cached_property
    def legend(self) -> Array:
        """A colour for each class: its own, unless these are numbers, which would all look black."""
        codes = class_codes(self.target.classes)
        if codes.max() >= COLOUR and codes.min() >= 0:
            return to_rgba(codes)[:, :3].astype(np.uint8)
        turns = np.arange(len(codes))[:, None] * _GOLDEN_TURN + np.array([0, 1, 2]) / 3
        colours = 150 + 105 * np.cos(2 * np.pi * turns) if len(codes) > 2 else np.full((2, 3), WHITE)
        colours[0] = 0
        return colours.astype(np.uint8)

    def shown(self, estimates: Array) -> Array:
        colours: Array = self.legend[self.indexes(estimates)]
        return colours


class ClassMask(Mask, Classes):
    def indexes(self, estimates: Array) -> Array:
        return self.choose(estimates)

    def true_indexes(self, truth: Array) -> Array:
        return truth

    def encode(self, raw: Raw) -> Tensor | Masked:
        indexes = raw["targets"]
        return Masked(indexes, indexes >= 0) if self.target.ignored_label else indexes

    def class_counts(self, truth: Array) -> Array:
        return super().class_counts(truth[truth >= 0] if self.target.ignored_label else truth)

    def shown(self, estimates: Array) -> Array:
        # The truth of an unlabelled pixel gives no class any probability.
        return np.where(estimates.any(-1, keepdims=True), super().shown(estimates), _UNLABELLED)


class BinaryMask(Mask, Binary):
    def indexes(self, estimates: Array) -> Array:
        return self.choose(estimates)[..., 0]

    def true_indexes(self, truth: Array) -> Array:
        return self.indexes(truth)

    def baseline(self, truth: Array) -> Array:
        return np.broadcast_to(truth.mean(dtype=np.float64), self.target.shape)

    def decode(self, output: Array, estimates: Array) -> tuple[Array, Array | None, Array]:
        return self.labels[self.indexes(estimates)], estimates, output


class Picture(ImageTask, Regression):
    """Bytes, which the network learns as 0 to 1."""

    metric_names = ("psnr", "rmse", "mae")
    baseline_in_words = "the input, resized bicubically"

    def outputs(self, loss: specs.Loss, raw: Raw, output: Tensor) -> list[Tensor]:
        return [graph.clip(each, 0, WHITE) for each in super().outputs(loss, raw, output)]

    def scorer(self, rows: int, positive: str = "") -> Scorer:
        return PictureScorer(self.target, 1)

    def baseline(self, truth: Array) -> Array:
        """Nothing is fitted, since `resized` is the better guess."""
        return np.zeros(1)

    def resized(self, pictures: Array) -> Array:
        """The estimates that merely bring pictures to the target's size and channels."""
        from PIL import Image

        height, width, channels = self.target.shape
        images = (Image.fromarray(each[..., 0] if each.shape[-1] == 1 else each) for each in pictures)
        converted = (image.convert("L" if channels == 1 else "RGB") for image in images)
        resized = [np.asarray(image.resize((width, height), Image.Resampling.BICUBIC)) for image in converted]
        return np.reshape(resized, (len(pictures), height, width, channels))

    def pixels(self, estimates: Array) -> Array:
        return np.rint(estimates).astype(np.uint8)


class MaskScorer(Scorer):
    """Over labelled pixels: of the `positive` of two classes, or else a mean over the classes that occur."""

    def __init__(self, task: Mask, positive: str) -> None:
        super().__init__()
        self.task, self.classes = task, task.target.classes
        self.positive = positive or self.classes[-1]
        self.matrix = np.zeros((len(self.classes),) * 2, np.int64)

    def _add(self, predictions: Array, truth: Array) -> Array:
        actual, chosen = self.task.true_indexes(truth), self.task.indexes(predictions)
        pairs = actual.astype(np.int64) * len(self.classes) + chosen
        self.matrix += np.bincount(pairs[actual >= 0], minlength=self.matrix.size).reshape(self.matrix.shape)
        is_right: Array = actual == chosen
        return is_right

    def _scores(self, row_means: Array, groups: Array | None) -> Scores:
        if not self.matrix.any():
            raise DataError("Every pixel of the masks to score is unlabelled, so none of them counts.")
        iou, dice = overlaps(self.matrix)
        is_binary = len(self.classes) == 2
        counted = np.array(self.classes) == self.positive if is_binary else ~np.isnan(iou)
        scores: Scores = {
            "iou": _defined(iou[counted].mean()),
            "dice": _defined(dice[counted].mean()),
            "accuracy": float(self.matrix.trace() / self.matrix.sum()),
        }
        if is_binary:
            scores["positive"] = self.positive
        if len(self.classes) <= MAX_DETAILED_CLASSES:
            scores["confusion_matrix"] = self.matrix.tolist()
        return scores


class PictureScorer(RegressionScorer):
    def _scores(self, row_means: Array, groups: Array | None) -> Scores:
        scores = super()._scores(row_means, groups)
        # An exact copy would score infinity, so the error is at least that of one level in one value.
        error = max(float(row_means.mean()), 1 / self.count)
        del scores["r2"]
        return {"psnr": 10 * math.log10(WHITE**2 / error), **scores}


def overlaps(matrix: Array) -> tuple[Array, Array]:
    """Each class's IoU and Dice, from a confusion matrix. NaN if it is neither there nor predicted."""
    shared, total = matrix.diagonal(), matrix.sum(0) + matrix.sum(1)
    with np.errstate(invalid="ignore"):
        return shared / (total - shared), 2 * shared / total


def _defined(score: float) -> float | None:
    return None if math.isnan(score) else float(score)


def image_task(target: Target) -> ImageTask:
    return next(task for task in (ClassMask, BinaryMask, Picture) if task.kind == target.kind)(target)
