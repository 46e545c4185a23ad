"""Tables with one row an example: from a config to a data set, and from raw rows to a model's inputs."""

import dataclasses
import itertools
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from trainer.config import Spec, specs
from trainer.data import splits
from trainer.data.duplicates import find_duplicates
from trainer.data.flaws import find_flaw
from trainer.data.needs import Needs
from trainer.data.notes import Notes, listed
from trainer.data.parsing.columns import (
    Parsed,
    are_dates_in_digits,
    infer_type,
    merge_spellings,
    parse_column,
    parse_required,
)
from trainer.data.parsing.doubts import settle_doubts
from trainer.data.parsing.notations import settle_format
from trainer.data.parsing.numerals import ZERO_PADDED
from trainer.data.preprocessing import Array, CellType, ColumnMarkers, Preprocessing, TableFormat
from trainer.data.readers.cells import Cells, Table
from trainer.data.readers.filler import rows_of_format_1, without_blank_steps, without_filler
from trainer.data.readers.header import Request, name_key
from trainer.data.readers.sources import read_table, require_columns
from trainer.data.readers.totals import Known
from trainer.datasets.examples import Dataset, Examples, divide
from trainer.datasets.heads import choose_targets, fit_target, read_targets, store_targets, strata_of
from trainer.datasets.in_memory import table_source
from trainer.datasets.own_files import fractions_of, warn_of_shared_groups, with_validation
from trainer.errors import ConfigError, DataError, suggestion
from trainer.features import cell_types, column_class, features_of, fit_columns, named_columns

_SHOWN_COLUMNS = 8
# A column's name, the spec that names it, and the keys that lead to it there.
Mention = tuple[str, Spec, tuple[str | int, ...]]


def format_of(options: specs.TableConfig) -> TableFormat:
    decimal = "" if options.decimal == "auto" else options.decimal
    own = tuple(itertools.starmap(ColumnMarkers, options.missing_in.items()))
    sheet = options.sheet or ""
    return TableFormat(options.encoding, sheet, options.columns, options.missing, decimal, missing_in=own)


def date_order_of(options: specs.TableConfig) -> str:
    return "" if options.date_order == "auto" else str(options.date_order)


def declared_cells(options: specs.TableConfig, name: str) -> CellType | None:
    """What a column is read as, if the config gives its type."""
    if name in options.multi_label:
        return "category"
    return column_class(options.types[name]).cell_type if name in options.types else None


def mentions_of(options: specs.TableConfig, split: specs.SplitConfig) -> list[Mention]:
    """Every place where a table's or a series' config names a column."""
    mentions: list[Mention] = []
    for spec, keys in (
        (options, ("target", "time", "group", "weights", "future")),
        (split, ("group", "time")),
    ):
        for key in keys:
            value = getattr(spec, key, None) or ()
            names = [value] if isinstance(value, str) else value
            mentions += [(name, spec, (key, index)) for index, name in enumerate(names)]
    mentions += [(name, options, ("ignore", index)) for index, name in enumerate(options.ignore)]
    mentions += [
        (name, options, (key, name))
        for key in ("types", "missing_in", "multi_label")
        for name in getattr(options, key)
    ]
    return mentions + [(name, options.features, ("columns", name)) for name in options.features.columns]


def read_configured(
    options: specs.TableConfig, split: specs.SplitConfig, needs: Needs, notes: Notes
) -> tuple[Table, TableFormat]:
    """The training table, with every column that the config names, and the format to store."""
    mentions = mentions_of(options, split)
    needed = {name for name, _, keys in mentions if keys[0] in ("target", "time", "group", "weights")}
    types = cell_types(options.types)
    types.update(dict.fromkeys(options.multi_label, "category"))
    as_text = [name for name, kind in types.items() if kind == "category"]
    request = Request(
        known=list(dict.fromkeys(name for name, _, _ in mentions)),
        ignored=set(options.ignore) - needed,
        as_text=[*as_text, *(name for name, _, keys in mentions if keys[0] == "group")],
        categories=as_text,
        format=format_of(options),
    )
    table = read_table(table_source(options, needs.data), request, notes)
    _check_mentions(table, options, mentions)
    checks_totals = needs.resumed is None or needs.resumed.table_format.checks_totals
    table = without_filler(table, notes) if checks_totals else rows_of_format_1(table, notes)
    if isinstance(options, specs.SeriesConfig):
        table = without_blank_steps(table, options.time)
    given = dataclasses.replace(request.format, checks_totals=checks_totals)
    return table, settle_format(table, given, options, types, split, needs, notes)


def _check_mentions(table: Table, options: specs.TableConfig, mentions: Sequence[Mention]) -> None:
    faults = []
    for name, spec, keys in mentions:
        if name not in table.names:
            twins = [other for other in table.names if name_key(other) == name_key(name)]
            hint = suggestion(name, twins or table.names) or f" It has {listed(table.names)}."
            if (
                keys[0] == "target"
                and not options.columns
                and not any(each[0] in table.names for each in mentions)
            ):
                hint += " If it has no header row, list the names under `columns`."
            faults.append(spec.fault(f"{table.source} has no column '{name}'.{hint}", *keys))
    if faults:
        raise ConfigError(*faults)


def _resumed_type(name: str, needs: Needs) -> CellType | None:
    if not needs.resumed:
        return None
    if any(column.name == name for column in needs.resumed.category_columns):
        return "category"
    is_date = any(column.name == name and column.type == "date" for column in needs.resumed.columns)
    return "date" if is_date else None


def parse_new_column(
    table: Table, name: str, options: specs.TableConfig, table_format: TableFormat, needs: Needs, notes: Notes
) -> Parsed:
    """A column as the config types it or, failing that, as the resumed run did or as its cells do."""
    kind = (
        declared_cells(options, name) or _resumed_type(name, needs) or infer_type(table, name, table_format)
    )
    column = parse_column(table, name, kind, table_format, date_order_of(options))
    is_plain = kind == "number" and not table_format.notation(name).unit
    if is_plain and name not in options.types and are_dates_in_digits(name, column.values):
        notes.add(f"Column '{name}' holds dates written as numbers, and is read as dates. See `types`.")
        return parse_column(table, name, "date", table_format)
    if kind != "category" or name in options.types:
        return column
    if padded := next(filter(ZERO_PADDED.fullmatch, column.texts), None):
        notes.add(f"Column '{name}' has codes such as {padded}, and is read as categories. See `types`.")
    return merge_spellings(name, column, notes)


def parse_input(
    table: Table, name: str, options: specs.TableConfig, table_format: TableFormat, needs: Needs, notes: Notes
) -> Parsed:
    """A training column as its feature takes it."""
    parsed = parse_new_column(table, name, options, table_format, needs, notes)
    return column_class(options.types.get(name, parsed.type)).resolve(table, name, parsed)


def read_weights(table: Table, name: str, table_format: TableFormat, used: Array) -> Array:
    """Row weights, scaled so that they average 1 over the training rows `used`."""
    weights = parse_column(table, name, "number", table_format, is_required=True).values
    if not (weights >= 0).all():
        raise table.error(name, ~(weights >= 0), "is no weight. Weights are numbers from 0 up.")
    return scale_weights(weights, used, f"{table.source}, column '{name}'")


def scale_weights(weights: Array, used: Array, subject: str) -> Array:
    mean = weights[used].mean(dtype=np.float64)
    if not mean:
        raise DataError(f"{subject}: every training row has the weight 0.")
    scaled: Array = (weights / mean).astype(np.float32)
    return scaled


def load_table(
    options: specs.TableConfig, split: specs.SplitConfig, seed: int, needs: Needs, notes: Notes
) -> Dataset:
    table, table_format = needs.once("table", partial(read_configured, options, split, needs), notes)
    if needs.memo:
        # The table may have been read for a recipe whose `features` name other columns.
        _check_mentions(table, options, mentions_of(options, split))
    target = choose_targets(table, options, table_format, needs, notes)
    table, values = read_targets(target, table, table_format, notes)

    # A text or an image tells something even where it is new, as no other group does.
    unread_group = None if split.group in named_columns(options) else split.group
    left_out = {*options.target, *options.ignore, options.weights, unread_group}
    names = [name for name in table.columns if name not in left_out]

    def parse(notes: Notes) -> dict[str, Parsed]:
        return {name: parse_input(table, name, options, table_format, needs, notes) for name in names}

    def draw(notes: Notes) -> tuple[Array, Array | None, Array | None]:
        """The part of each row, its group, and its time."""
        fractions = fractions_of(options, split)
        if split.group:
            column = parsed.get(split.group) or parse_column(table, split.group, "category", table_format)
            groups = splits.own_groups(split.group, column.values, column.is_missing(), notes)
            return splits.split_by_group(groups, fractions, seed), groups, None
        if split.time:
            times = _parse_times(table, split.time, options, table_format).values
            return splits.split_by_time(split.time, times, fractions, notes), splits.periods(times), times
        classes = strata_of(target, values) if split.stratify else None
        named = {name: kind for name, kind in named_columns(options).items() if name in parsed}
        long = {name: kind.identities(parsed[name]) for name, kind in named.items()}
        inputs = [
            long.get(name, column.values)
            for name, column in parsed.items()
            if name in named or not _is_row_id(name, column)
        ]
        copies = find_duplicates(split, inputs, values, notes, list(long.values()))
        return splits.split_randomly(len(table), fractions, seed, classes, copies), copies, None

    parsed = needs.once(("columns", len(table)), parse, notes)
    parts, groups, times = needs.once(("split", len(table)), draw, notes)
    train = splits.rows_of(parts, splits.TRAIN)

    target = fit_target(target, values[train], options.features, needs)
    # Held-out and future dates lie beyond all training dates, where a trend is pure extrapolation.
    columns = fit_columns(parsed, train, options, needs, notes, trend=not split.time)
    preprocessing = Preprocessing("table", target, columns, table_format)
    arrays = features_of(preprocessing).store(parsed, notes)
    arrays["targets"] = store_targets(target, values)
    if options.weights:
        arrays["weights"] = read_weights(table, options.weights, table_format, train)
    paths = options.validation_path, options.test_path
    validation, test = (
        None if path is None else read_labelled_table(preprocessing, path, notes) for path in paths
    )
    if split.group:
        for path in filter(None, paths):
            warn_of_shared_groups(table, split.group, train, path, table_format, notes)
    dataset = divide(
        preprocessing,
        arrays,
        parts,
        test,
        groups,
        _written(preprocessing, table),
        **{table.line_word: table.lines},
    )
    return with_validation(dataclasses.replace(dataset, times=times if split.folds else None), validation)


def _written(preprocessing: Preprocessing, table: Table) -> dict[str, Cells]:
    """Texts and images come first."""
    features = features_of(preprocessing)
    shown = sorted(features.columns, key=lambda feature: feature.array not in features.named)
    return {feature.name: table.columns[feature.name] for feature in shown[:_SHOWN_COLUMNS]}


def _is_row_id(name: str, column: Parsed) -> bool:
    """Copies may differ in such a column. The first rows rule out most columns cheaply."""
    head = column.select(np.arange(min(len(column.values), 1000)))
    return find_flaw(name, head) == "id" and find_flaw(name, column) == "id"


def parse_time(table: Table, name: str, options: specs.TableConfig, table_format: TableFormat) -> Parsed:
    """A column that puts rows in order: dates or numbers."""
    return parse_required(table, name, _parse_times(table, name, options, table_format))


def _parse_times(table: Table, name: str, options: specs.TableConfig, table_format: TableFormat) -> Parsed:
    kind = declared_cells(options, name) or infer_type(table, name, table_format)
    is_number = kind == "number" or any(map(ZERO_PADDED.fullmatch, table.columns[name].texts))
    is_number = is_number and kind != "date"
    column = parse_column(
        table, name, "number" if is_number else "date", table_format, date_order_of(options), is_required=True
    )
    if is_number and name not in options.types and are_dates_in_digits(name, column.values, is_time=True):
        column = parse_column(table, name, "date", table_format)
    return column


def request_for(preprocessing: Preprocessing, names: Sequence[str], keep: Collection[str] = ()) -> Request:
    """A request for the columns `names` of a table that is written like the model's training table."""
    texts = [
        feature.name for feature in features_of(preprocessing).columns if feature.cell_type == "category"
    ]
    texts += [part.names[0] for part in preprocessing.target.parts if part.separator]
    return Request(
        known=list(dict.fromkeys([*names, *keep])),
        only_known=True,
        as_text=[*texts, *keep],
        optional=[name for name in preprocessing.target.columns if name not in names],
        categories=texts,
        format=preprocessing.table_format,
    )


def known_labels(preprocessing: Preprocessing) -> Known:
    """The categories and classes of a model, by column."""
    known: dict[str, Collection[str]] = {
        column.name: column.category_indexes for column in preprocessing.category_columns
    }
    return known | preprocessing.target.classes_by_name


def table_examples(preprocessing: Preprocessing, table: Table, keep: Sequence[str], notes: Notes) -> Examples:
    """Every row of a table as a model's inputs."""
    labels = {name: table.columns[name].as_strings() for name in keep}
    parsed = {feature.name: feature.parse(table) for feature in features_of(preprocessing).columns}
    rows = np.arange(len(table), dtype=np.int32)
    return Examples(preprocessing, features_of(preprocessing).store(parsed, notes), rows, labels)


def read_labelled_table(preprocessing: Preprocessing, source: Any, notes: Notes) -> Examples:
    """The rows that have a target, each labelled with its place in the source."""
    target = preprocessing.target
    names = [*(column.name for column in preprocessing.columns), *target.columns]
    table = read_table(source, request_for(preprocessing, names), notes)
    require_columns(table, names)
    table = settle_doubts(without_filler(table, notes, known_labels(preprocessing)), preprocessing, notes)
    table, values = read_targets(target, table, preprocessing.table_format, notes)
    examples = table_examples(preprocessing, table, (), notes)
    stored = store_targets(target, values)
    labels = {table.line_word: table.lines}
    return dataclasses.replace(
        examples,
        arrays={**examples.arrays, "targets": stored},
        passthrough=labels,
        origins=labels,
        written=_written(preprocessing, table),
    )
