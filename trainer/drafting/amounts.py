"""The loss for a target of amounts, by the shape of its values. docs/drafting.md gives the evidence."""

from typing import NamedTuple

import numpy as np

from trainer.datasets.survey import ColumnSurvey
from trainer.datasets.targets import are_few_whole_numbers
from trainer.drafting.counts import are_counts

# On targets with less skewness than this, a log scale did no better than the plain one.
_SKEWED = 1.25
# Under gamma a value near zero counts as much as any, which costs RMSE, and a later zero cannot be scored.
_LEAST_SHARE_OF_MEDIAN = 0.1
# Poisson counts have a variance equal to their mean.
_OVERDISPERSED = 1.5


class Choice(NamedTuple):
    loss: str
    reason: str = ""


PLAIN = Choice("mean_squared_error")


def choose_loss(column: ColumnSurvey) -> Choice:
    values = column.parsed.values[~column.parsed.is_missing()]
    if column.distinct < 3 or values.min() < 0:
        return PLAIN
    # Powers of the values themselves could overflow.
    scaled = values / values.max()
    skewness = float(((scaled - scaled.mean()) ** 3).mean() / scaled.std() ** 3)
    zeros = float((values == 0).mean())
    is_count = are_few_whole_numbers(column.parsed.distinct()) and are_counts(column)
    if zeros > 0.5 and not (is_count and values.var() < _OVERDISPERSED * values.mean()):
        return Choice("tweedie", f"is zero in {zeros:.0%} of the rows")
    if is_count:
        return Choice("poisson", "holds counts")
    if skewness < _SKEWED:
        return PLAIN
    if values.min() > _LEAST_SHARE_OF_MEDIAN * np.median(values):
        return Choice("gamma", "is positive and skewed")
    return Choice("tweedie", "is skewed and never negative")
