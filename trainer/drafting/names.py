"""Telling short texts from people's names where no capitals do: "red oak chair" from "ana maria silva"."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from trainer.datasets.survey import ColumnSurvey
from trainer.datasets.targets import FEW_CLASSES
from trainer.drafting.columns import words_of
from trainer.drafting.ids import is_named_as_id
from trainer.features.tokenizers import ngrams

_PERSONAL = {"name", "fullname", "surname", "author", "owner", "contact", "passenger", "address", "street"}
_TEXTUAL = {
    *("text", "title", "headline", "caption", "description", "summary", "review", "comment", "remark"),
    *("note", "message", "query", "question", "feedback", "reason", "product", "item"),
}
_SAMPLED_TEXTS = 5000
_FEWEST_TEXTS = 5
# At most this fraction of the columns that say nothing of the target seem to by chance.
_FALSE_ALARMS = 0.05


def could_be_names(column: ColumnSurvey, targets: Sequence[ColumnSurvey]) -> bool:
    """The heading decides. Failing that, texts that say nothing of a target are not worth the risk."""
    words = {word.removesuffix("s") for word in words_of(column.name)} | set(words_of(column.name))
    if words & _TEXTUAL:
        return False
    if words & _PERSONAL or is_named_as_id(column.name):
        return True
    return not any(_tells_of(column, target) for target in targets)


def _tells_of(column: ColumnSurvey, target: ColumnSurvey) -> bool:
    """Whether an n-gram goes with a class, or with high values, by a Chernoff bound over all such pairs."""
    known = np.flatnonzero(~target.parsed.is_missing())
    # A text counts once, or a person with many rows would seem to be a word that tells.
    rows = known[np.unique(column.parsed.values[known], return_index=True)[1]]
    rows = rows[:: len(rows) // _SAMPLED_TEXTS + 1]
    values = target.parsed.values[rows]
    if len(rows) and target.parsed.type != "category" and target.distinct > FEW_CLASSES:
        values = values > np.median(values)
    labels = np.unique(values, return_inverse=True)[1]
    labels_with: defaultdict[str, list[int]] = defaultdict(list)
    for code, label in zip(column.parsed.values[rows].tolist(), labels.tolist(), strict=True):
        for ngram in ngrams(column.parsed.texts[code]):
            labels_with[ngram].append(label)
    common = [each for each in labels_with.values() if len(each) >= _FEWEST_TEXTS]
    if not common or not labels.any():
        return False
    usual = np.bincount(labels) / len(labels)
    bound = math.log(2 * len(common) * len(usual) / _FALSE_ALARMS)
    for each in common:
        found = (np.bincount(each, minlength=len(usual)) / len(each)).clip(1e-9, 1 - 1e-9)
        divergence = found * np.log(found / usual) + (1 - found) * np.log((1 - found) / (1 - usual))
        if len(each) * divergence.max() > bound:
            return True
    return False
