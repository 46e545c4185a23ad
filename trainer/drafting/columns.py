"""What tables and series share: which columns to leave out, and what the task is."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from trainer.config import specs
from trainer.data import Needs, Notes, Target
from trainer.data.notes import listed
from trainer.data.parsing.numerals import read_numbers
from trainer.datasets import Dataset, check_options, load_dataset
from trainer.datasets.survey import ColumnSurvey, survey_table
from trainer.drafting.draft import Draft, LossKinds
from trainer.drafting.markers import list_markers
from trainer.errors import ConfigError, DataError
from trainer.features.text import FULL_BAGS
from trainer.tasks import target_need, task_of
from trainer.tasks.positive import check_positive
from trainer.training.heads import ends_of, head_faults, head_needs

_REASONS = {
    "id": "Left out as ids",
    "free text": "Left out as free text",
    "empty": "Left out as empty",
    "constant": "Left out as constant",
}
_HOW_TO_SET = (
    "Give init such options with --set, as in --set 'data.columns=[a, b]' or --set data.missing=n/a."
)
# Stands for the target until one is named, since no config can be read without.
_UNNAMED = "(not named)"


def survey(draft: Draft, even_ignored: Callable[[str], bool] = lambda name: False) -> dict[str, ColumnSurvey]:
    """Every column that the user has not left out, without its markers of a missing value.

    The target need not be known yet.
    """
    draft.options.setdefault("target", _UNNAMED)
    columns = _read_columns(draft, even_ignored)
    return _read_columns(draft, even_ignored) if list_markers(draft, columns.values()) else columns


def _read_columns(draft: Draft, even_ignored: Callable[[str], bool]) -> dict[str, ColumnSurvey]:
    config, options = draft.read(), draft.read_options(specs.TableConfig)
    if not has_target(draft):
        options = options.replace(target=())
    if faults := check_options(config.data.replace(options=options), config.split):
        raise ConfigError(*faults)
    options = options.replace(ignore=tuple(name for name in options.ignore if not even_ignored(name)))
    try:
        columns = survey_table(options, config.split, Notes(draft.observer.progress), draft.data)
    except DataError as error:
        # Options of the data are named in backticks.
        raise DataError(f"{error}\n{_HOW_TO_SET}" if "`" in str(error) else str(error)) from None
    return {column.name: column for column in columns}


def words_of(name: str) -> list[str]:
    """`customerID` and `Customer id` both give customer and id."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def has_target(draft: Draft) -> bool:
    return draft.read_options(specs.TableConfig).target != (_UNNAMED,)


def no_target(draft: Draft, columns: Collection[str]) -> DataError:
    names = listed(list(columns), 30)
    if draft.data is not None:
        return DataError(f"Name the column to predict with `target`. The data has {names}.")
    return DataError(f"Name the column to predict with --target. {draft.options['path']} has {names}.")


def leave_out_flawed(draft: Draft, columns: Collection[ColumnSurvey]) -> list[ColumnSurvey]:
    """Ignore the columns that teach nothing, and return the other inputs."""
    config, options = draft.read(), draft.read_options(specs.TableConfig)
    roles = {*options.target, *getattr(options, "time", ()), options.weights, config.split.group}
    inputs = [column for column in columns if column.name not in roles and column.name not in options.ignore]
    # A column that the user has said anything about is meant to be used.
    wanted = {
        *options.types,
        *options.features.columns,
        *(getattr(options, "group", None) or ()),
        *getattr(options, "future", ()),
        config.split.time,
    }
    flaws = {column.name: _flaw(column) for column in inputs if column.name not in wanted}
    for flaw, reason in _REASONS.items():
        if names := [name for name in flaws if flaws[name] == flaw]:
            draft.note(f"{reason}: {listed(names, 20)}.")
    # --ignore and a setting of data.ignore add up.
    ignored = [*draft.options.get("ignore", ()), *options.ignore, *filter(flaws.get, flaws)]
    if ignored:
        draft.amendments["data.ignore"] = list(dict.fromkeys(ignored))
    kept = [column for column in inputs if not flaws.get(column.name)]
    if faults := [column.fault for column in kept if column.fault]:
        raise DataError("\n".join([*faults[:20], _HOW_TO_SET]))
    return kept


def _flaw(column: ColumnSurvey) -> str:
    """A column that cannot be read is an id only if it mixes numbers with many words, as ticket codes do."""
    if not column.fault:
        return column.flaw
    is_number = read_numbers(column.parsed.texts).is_number
    is_mixed = 0.3 < is_number.mean() < 0.9 and np.count_nonzero(~is_number) >= 10
    return column.flaw if is_mixed else ""


def load(draft: Draft) -> tuple[Dataset, LossKinds]:
    """The data as training will read it, and the kind of its loss."""
    config = draft.read()
    if faults := list(head_faults(config)):
        raise ConfigError(*faults)
    with draft.observer.notes() as notes:
        needs = Needs(
            target_need(config.loss, ()), heads=head_needs(config.heads), loss=config.loss, data=draft.data
        )
        dataset = load_dataset(config.data, config.split, config.seed, needs, notes)
        # A pretrained model may yet take a bag's place. If none does, training tells of this.
        notes.forget(FULL_BAGS)
    kinds = []
    for end, target in zip(ends_of(config), dataset.preprocessing.target.parts, strict=True):
        check_positive(end, target)
        kinds.append((end.loss or task_of(target).default_loss(())).kind)
    return dataset, dict(zip(config.heads, kinds, strict=True)) if config.heads else kinds[0]


def task_in_words(dataset: Dataset) -> str:
    return ", and ".join(map(_in_words, dataset.preprocessing.target.parts))


def _in_words(target: Target) -> str:
    names: Sequence[str] = target.columns
    if target.separator:
        return f"{listed(names)}, any of {len(target.classes):,} labels"
    if target.classes and len(names) == 1:
        return f"{listed(names)}, one of {len(target.classes):,} classes"
    return f"{listed(names)}, as {'a probability' if task_of(target).is_classification else 'a number'}"
