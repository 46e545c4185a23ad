"""A row for each loss and each of its options."""

from dataclasses import dataclass

import numpy as np

from tests.layers.custom_functions import asymmetric, stored_loss

ROWS = 7
ENDINGS = {"negative_log_likelihood": ["log_softmax"], "binary_cross_entropy": ["sigmoid"]}


@dataclass
class LossCase:
    kind: str
    options: dict
    labels: str
    shape: tuple = (5,)
    weighted: bool = False

    def __str__(self):
        return f"{self.kind} {self.options} {self.labels} {self.shape}{' weighted' * self.weighted}"

    @property
    def loss(self):
        return {
            self.kind: self.options | (stored_loss(asymmetric, self.shape) if self.kind == "custom" else {})
        }

    @property
    def layers(self):
        return ENDINGS.get(self.kind, [])

    def arrays(self, seed=0):
        """What enters `layers`, the targets, and the row weights."""
        random, size = np.random.default_rng(seed), (ROWS, *self.shape)
        targets = {
            "classes": random.integers(size[-1], size=size[:-1], dtype=np.int32),
            "soft": random.random(size),
            "yes_no": random.integers(2, size=size).astype(float),
            "values": random.normal(size=size),
        }
        x = random.normal(size=size) * 2
        targets |= {
            "counts": random.poisson(1.5, size).astype(float),
            "positive": np.exp(targets["values"]),
            "three_levels": targets["values"][..., : size[-1] // 3],
        }
        return (
            x,
            targets[self.labels],
            random.random(ROWS) if self.weighted else None,
        )


WEIGHTS = [0.5, 1, 2, 3, 0.25]
LOSS_CASES = [
    *(
        row
        for kind in ("negative_log_likelihood", "cross_entropy")
        for row in (
            LossCase(kind, {}, "classes"),
            LossCase(kind, {"scale": 2.5}, "classes", (3, 19), weighted=True),
            LossCase(kind, {"label_smoothing": 0.1}, "classes"),
            LossCase(kind, {"class_weights": WEIGHTS}, "classes", weighted=True),
            LossCase(kind, {"class_weights": WEIGHTS, "label_smoothing": 0.2}, "classes", (4, 5)),
        )
    ),
    LossCase("cross_entropy", {}, "soft"),
    LossCase("cross_entropy", {"class_weights": WEIGHTS, "label_smoothing": 0.2}, "soft", (3, 5)),
    LossCase("binary_cross_entropy", {}, "yes_no", (1,)),
    LossCase("binary_cross_entropy", {"label_smoothing": 0.1}, "yes_no", weighted=True),
    LossCase("binary_cross_entropy", {"class_weights": [0.5, 3]}, "yes_no"),
    LossCase("binary_cross_entropy", {"class_weights": [1, 2, 3, 4]}, "yes_no", (2,)),
    LossCase("binary_cross_entropy", {}, "soft", (4, 3, 1)),
    LossCase("mean_squared_error", {}, "values", (1,)),
    LossCase("mean_squared_error", {"scale": 0.5}, "values", (4, 3, 2), weighted=True),
    LossCase("mean_absolute_error", {}, "values"),
    LossCase("custom", {}, "values"),
    LossCase("custom", {"scale": 0.5}, "values", (3, 2), weighted=True),
    LossCase("huber", {}, "values"),
    LossCase("huber", {"delta": 2.5}, "values", weighted=True),
    LossCase("poisson", {}, "counts"),
    LossCase("poisson", {"scale": 0.5}, "positive", (3, 2), weighted=True),
    LossCase("tweedie", {}, "counts"),
    LossCase("tweedie", {"power": 1.2}, "positive", weighted=True),
    LossCase("gamma", {}, "positive", weighted=True),
    LossCase("quantile", {}, "three_levels", (3,)),
    LossCase("quantile", {"levels": [0.95, 0.2]}, "three_levels", (4, 6), weighted=True),
]
