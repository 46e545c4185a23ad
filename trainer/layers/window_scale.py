"""The centre and the scale of each window of a series, from that window alone (instance normalization)."""

from dataclasses import dataclass

from trainer import graph
from trainer.data.preprocessing import LARGEST, Target
from trainer.graph import Tensor
from trainer.layers.encodings import NARROWEST, floats, signed_log

HISTORY = "history"
"""The stored array of the targets' past, with NaN at a missing step."""
LOWEST = "lowest"
"""That of each target's least value so far in its series."""

# So few values say little of their spread, which is then taken to be at least a fraction of their size.
_FEW_VALUES = 3
_GUESSED_SPREAD = 0.1
# A spread below this fraction of the centre is float32's rounding.
_ROUNDING = 2.0**-22


@dataclass(frozen=True)
class WindowScale:
    """`values` and `present` are (batch, steps, targets). The others are (batch, targets).

    The centre is the mean of the last season, and the scale the mean absolute deviation from it. That of a
    constant window is 0, so its forecast is that constant.
    """

    values: Tensor
    """0 where missing."""
    present: Tensor
    count: Tensor
    centre: Tensor
    scale: Tensor
    size: Tensor
    """How far the centre is from the user's 0."""

    @staticmethod
    def of(history: Tensor, target: Target) -> "WindowScale":
        present = ~graph.is_nan(history)
        values = logged(graph.where(present, history, 0), target)
        counted = present.cast("float")
        count, steps = counted.sum(1), history.size(1)
        # Counted back from the latest value, which one of several targets may have before the last step.
        places = graph.arange(steps).cast("float")[:, None]
        latest = graph.where(present, places, 0).max(1, keepdims=True)
        recent = graph.where(places > latest - target.centre_steps, counted, 0)
        # Summed as distances from the latest value, a constant has exactly itself as its mean.
        last = graph.where(graph.equal(places, latest), values, 0).sum(1)
        centre = last + ((values - last[:, None]) * recent).sum(1) / graph.maximum(recent.sum(1), 1)
        centre = graph.where(count > 0, centre, floats(target.means))
        spread = (graph.absolute(values - centre[:, None]) * counted).sum(1) / graph.maximum(count, 1)
        size = graph.absolute(centre - floats(target.stored_zeros))
        guess = graph.where(count <= _FEW_VALUES, size * _GUESSED_SPREAD / graph.maximum(count, 1), 0)
        scale = graph.maximum(graph.where(spread > graph.absolute(centre) * _ROUNDING, spread, 0), guess)
        return WindowScale(values, present, count, centre, scale, size)

    def scaled(self) -> Tensor:
        """The window as the network sees it, with 0 at a missing step."""
        factor = graph.where(self.scale > 0, 1 / graph.maximum(self.scale, NARROWEST), 0)
        return graph.where(self.present, (self.values - self.centre[:, None]) * factor[:, None], 0)

    def relative_scale(self) -> Tensor:
        """From 0, for a window that stays far from zero, to 1. It tells the network where zero is."""
        return self.scale / graph.maximum(self.scale + self.size, NARROWEST)


def logged(values: Tensor, target: Target) -> Tensor:
    """On the log scale of each target that has one. The targets take turns along the last axis."""
    if not target.log_units:
        return values
    is_logged, units = log_units(target, values.size(-1))
    return graph.where(is_logged, signed_log(graph.clip(values / units, -LARGEST, LARGEST)), values)


def log_units(target: Target, width: int) -> tuple[Tensor, Tensor]:
    units = target.log_units * (width // len(target.log_units) if len(target.log_units) > 1 else 1)
    return floats(units) > 0, floats([unit or 1 for unit in units])
