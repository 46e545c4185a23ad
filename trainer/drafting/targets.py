"""Which tasks a draft makes of a table's target columns."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from trainer.config import specs
from trainer.datasets.survey import ColumnSurvey
from trainer.datasets.targets import FEW_CLASSES
from trainer.drafting.amounts import PLAIN, Choice, choose_loss
from trainer.drafting.counts import are_counts, seldom_repeat
from trainer.drafting.draft import Draft
from trainer.layers import ends_in_activation
from trainer.tasks import target_need
from trainer.tasks.multi_label import split_labels

_SAMPLED_CELLS = 5000
# Of the rows, how many must have several labels. And of those labels, how many must occur in other company.
_LEAST_SEVERAL, _LEAST_RECURRING = 0.02, 0.8


def settle_tasks(draft: Draft, surveyed: Mapping[str, ColumnSurvey]) -> bool:
    """Draft heads, and the loss of amounts. Returns whether the first target holds classes."""
    config, options = draft.read(), draft.read_options(specs.TableConfig)
    targets = [surveyed[name] for name in options.target]
    first = targets[0]
    _find_multi_label(draft, targets)
    if config.heads is not None or (config.loss is None and _differ_in_kind(targets)):
        choices = {each.name: _choice(draft, each) for each in targets if _is_amount(each, options)}
        draft.sections["heads"] = {
            each.name: {"loss": choices[each.name].loss} if each.name in choices else {} for each in targets
        }
        draft.comments["heads"] = (
            "Each target has its own last layer. A `weight` makes its loss count for more."
        )
        heads = draft.read().heads or {}
        for name, choice in choices.items():
            if choice.reason and (loss := heads[name].loss) and loss.kind == choice.loss:
                draft.comments["heads"] += f" {_why(name, choice)}"
        return target_need(heads[first.name].loss, ()) != "values"
    if config.loss or first.parsed.type != "number":
        return target_need(config.loss, ()) != "values"
    if not _is_measured(first, options):
        if len(targets) > 1 or not _is_amount(first, options):
            return True
        sign = "looks like counts" if are_counts(first) else "seldom repeats a value"
        draft.note(f"The target {sign}, so it is an amount. For classes, use the loss cross_entropy.")
    choice, *others = (_choice(draft, each) if each.parsed.type == "number" else PLAIN for each in targets)
    if len(targets) == 1 and not _is_measured(first, options):
        draft.sections["loss"] = choice.loss
    if choice.reason and all(other.loss == choice.loss for other in others):
        draft.sections["loss"], draft.comments["loss"] = choice.loss, _why(first.name, choice)
    return False


def _choice(draft: Draft, column: ColumnSurvey) -> Choice:
    """An encoding or a last activation of the user's own leaves no room for a log scale."""
    if column.name in draft.read_options(specs.TableConfig).features.columns:
        return PLAIN
    head = (draft.read().heads or {}).get(column.name)
    has_layers = any(list(each.keys) == ["layers"] for each in draft.settings)
    layers = head.layers if head else draft.read_network().layers if has_layers else None
    return PLAIN if ends_in_activation(layers or ()) else choose_loss(column)


def _why(name: str, choice: Choice) -> str:
    return f"{name!r} {choice.reason}, so {choice.loss} learns its mean on a log scale."


def _find_multi_label(draft: Draft, targets: list[ColumnSurvey]) -> None:
    config, options = draft.read(), draft.read_options(specs.TableConfig)
    found = {}
    for column in targets:
        head = (config.heads or {}).get(column.name)
        need = target_need(head.loss if head else config.loss, ())
        is_open = column.name not in (*options.types, *options.multi_label) and need in ("infer", "yes_no")
        if not is_open or column.parsed.type != "category":
            continue
        # Among numbers, a comma may be a decimal mark.
        plain, doubtful = (";|\n", ", ") if column.fault else (";|\n,", " ")
        fitting = [each for each in plain if _lists_labels(column, each)]
        if len(fitting) in (1, len(plain)):
            # Printed lists need no separator, so they fit all.
            mark = fitting[0] if len(fitting) == 1 else ","
            is_spaced = all(f"{mark} " in text for text in column.parsed.texts if mark in text)
            found[column.name] = mark + " " * is_spaced
            draft.note(f"The cells of {column.name!r} list several labels, and each is predicted on its own.")
        elif guess := next((each for each in doubtful if _lists_labels(column, each)), None):
            draft.note(
                f"If the cells of {column.name!r} list several labels, pass "
                f"--set \"data.multi_label={{{column.name}: '{guess}'}}\"."
            )
    if found:
        draft.amendments["data.multi_label"] = {**options.multi_label, **found}


def _lists_labels(column: ColumnSurvey, separator: str) -> bool:
    """Whether the pieces of cells combine freely, unlike those of `Lyon, France` or of `red|small`."""
    sample = column.parsed.values[:: len(column.parsed.values) // _SAMPLED_CELLS + 1]
    cells = Counter(tuple(split_labels(column.parsed.texts[code], separator)) for code in sample.tolist())
    several = {cell: count for cell, count in cells.items() if len(cell) > 1}
    if sum(several.values()) < _LEAST_SEVERAL * len(sample):
        return False
    places = defaultdict(set)
    for cell in cells:
        for index, label in enumerate(cell):
            places[label].add((index, len(cell)))
    moving = sum(count for cell, count in several.items() for label in cell if len(places[label]) > 1)
    return moving >= _LEAST_RECURRING * sum(len(cell) * count for cell, count in several.items())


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
    return column.parsed.type == "number" and (
        _is_measured(column, options) or seldom_repeat(column) or are_counts(column)
    )
