"""Fitting the input columns of a table or series on its training rows."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from trainer.config import specs
from trainer.data.flaws import find_flaw
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed
from trainer.data.preprocessing import Array, Column
from trainer.errors import DataError
from trainer.features.column import column_class
from trainer.features.named import NamedColumn, named_columns
from trainer.layers.wiring import INPUT


def fit_columns(
    parsed: Mapping[str, Parsed],
    rows: Array,
    options: specs.TableConfig,
    needs: Needs,
    notes: Notes,
    trend: bool = True,
    may_be_none: bool = False,
) -> tuple[Column, ...]:
    # NumPy would widen the indexes anew for every column.
    fitted, rows = [], rows.astype(np.intp)
    for done, (name, column) in enumerate(parsed.items(), start=1):
        reader = needs.pretrained.get(name if len(parsed) > 1 or name in needs.pretrained else INPUT)
        fitted.append(_fit_column(name, column.select(rows), options, notes, trend, reader))
        if len(rows) * len(parsed) > 50_000_000:
            notes.progress("Fitting the columns", done, len(parsed))
    columns = tuple(column for column in fitted if column)
    if not (columns or may_be_none):
        raise DataError(
            f"{options.path or 'The data'} has no input column beside the target and those left out."
        )
    named = named_columns(options)
    if INPUT in named and any(column.name not in named for column in columns):
        message = f"'{INPUT}' is the network's name for the other columns. Rename this one in the file."
        raise options.error(message, "types", INPUT)
    if not needs.resumed and _asks_anew(options.features, columns, needs.earlier_columns):
        return columns
    return _keep_encodings(columns, needs.earlier_columns, notes)


def _fit_column(
    name: str,
    parsed: Parsed,
    options: specs.TableConfig,
    notes: Notes,
    trend: bool,
    reader: specs.PretrainedConfig | None,
) -> Column | None:
    flaw = find_flaw(name, parsed)
    if flaw == "empty":
        notes.add(f"Column '{name}' has no values in the training rows, and is left out.")
        return None
    feature = column_class(options.types.get(name, parsed.type))
    if flaw == "constant" or (flaw and not issubclass(feature, NamedColumn)):
        looks = {"constant": "is constant", "id": "looks like an id", "free text": "looks like free text"}
        other = ", or giving it the type `text`" if flaw == "free text" else ""
        notes.warn(f"Column '{name}' {looks[flaw]}. Consider listing it under `ignore`{other}.")
    if feature.cell_type != parsed.type:
        # A series reads its time and its group in its own way, whatever their types.
        feature = column_class(parsed.type)
    if (chosen := options.features.columns.get(name)) and chosen not in feature.encodings:
        message = feature.encoding_fault(name, chosen)
        if chosen in column_class("text").encodings:
            message = f"{chosen} is for text. Give '{name}' the type text under `types`."
        raise options.features.error(message, "columns", name)
    if reader:
        return feature.fit_for_body(name, parsed, options.features, reader)
    if (column := feature.fit(name, parsed, options.features, trend)) is None:
        notes.add(
            f"Column '{name}' varies too little in the training rows to give an input, and is left out."
        )
    return column


def _asks_anew(
    options: specs.FeaturesConfig, fitted: tuple[Column, ...], earlier: tuple[Column, ...]
) -> bool:
    """Whether the config gives a column another encoding than the earlier model did."""

    def encodings(columns: tuple[Column, ...]) -> dict[str, str]:
        # A constant is stored plainly, whatever was asked.
        return {each.name: number.encoding for each in columns for number in each.numbers if number.deviation}

    now, before = encodings(fitted), encodings(earlier)
    return any(now[name] != before[name] for name in now.keys() & before.keys() & options.columns.keys())


def _keep_encodings(
    fitted: tuple[Column, ...], earlier: tuple[Column, ...], notes: Notes
) -> tuple[Column, ...]:
    """An earlier model's columns if they are the fitted ones, since its weights fit no other encoding."""

    def form(columns: tuple[Column, ...]) -> object:
        encodings = {number.encoding for column in columns for number in column.numbers} - {"standard"}
        sizes = {
            (column.name, column.shape, column.crop, column.filter)
            for column in columns
            if column.type == "image"
        }
        return (
            encodings,
            sizes,
            {(column.name, column.type, column.embedding_size, column.tokenizer) for column in columns},
        )

    if not fitted or form(fitted) != form(earlier):
        return fitted
    notes.add("The columns keep the order, scales and categories of the model in start_from.")
    date_orders = {column.name: column.date_order for column in fitted}
    return tuple(dataclasses.replace(column, date_order=date_orders[column.name]) for column in earlier)
