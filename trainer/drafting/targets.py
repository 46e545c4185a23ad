"""Which tasks a draft makes of a table's target columns."""

from collections.abc import Mapping

import numpy as np

from trainer.config import specs
from trainer.datasets.survey import ColumnSurvey
from trainer.datasets.targets import FEW_CLASSES
from trainer.drafting.counts import are_counts
from trainer.drafting.draft import Draft
from trainer.tasks import target_need


def settle_tasks(draft: Draft, surveyed: Mapping[str, ColumnSurvey]) -> bool:
    """Draft heads, and take counts for amounts. Returns whether the first target holds classes."""
    config, options = draft.read(), draft.read_options(specs.TableConfig)
    targets = [surveyed[name] for name in options.target]
    first = targets[0]
    if config.heads is not None or (config.loss is None and _differ_in_kind(targets)):
        draft.sections["heads"] = {
            each.name: {"loss": "mean_squared_error"} if _is_amount(each, options) else {} for each in targets
        }
        draft.comments["heads"] = (
            "Each target has its own last layer. A `weight` makes its loss count for more."
        )
        heads = draft.read().heads or {}
        return target_need(heads[first.name].loss, ()) != "values"
    if config.loss or first.parsed.type != "number":
        return target_need(config.loss, ()) != "values"
    if _is_measured(first, options):
        return False
    if len(targets) > 1 or not are_counts(first):
        return True
    draft.sections["loss"] = "mean_squared_error"
    draft.note("The target looks like counts, so it is an amount. For classes, use the loss cross_entropy.")
    return False


def _differ_in_kind(targets: list[ColumnSurvey]) -> bool:
    """Several amounts share one output, and so do several yes/no columns."""
    if any(each.parsed.type == "category" for each in targets):
        return len(targets) > 1
    return len({bool(np.isin(each.parsed.distinct(), (0, 1)).all()) for each in targets}) > 1


def _is_measured(column: ColumnSurvey, options: specs.TableConfig) -> bool:
    """Whether training takes these numbers for an amount without being told."""
    has_fractions = bool((column.parsed.values % 1 > 0).any())
    return column.name in options.types or column.distinct > FEW_CLASSES or has_fractions


def _is_amount(column: ColumnSurvey, options: specs.TableConfig) -> bool:
    return column.parsed.type == "number" and (_is_measured(column, options) or are_counts(column))
