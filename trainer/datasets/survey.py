"""A description of each of a table's columns, from which a config can be drafted."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.config import specs
from trainer.data.flaws import Flaw, find_flaw
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.parsing.columns import Parsed, parse_column
from trainer.datasets import tables
from trainer.errors import DataError


@dataclass(frozen=True)
class ColumnSurvey:
    """`fault` says why training would refuse the column as it is; `parsed` then holds it as categories.

    `unit` is that of its `Notation`.
    """

    name: str
    parsed: Parsed
    distinct: int
    missing_fraction: float
    flaw: Flaw
    fault: str = ""
    unit: str = ""


def survey_table(
    options: specs.TableConfig, split: specs.SplitConfig, notes: Notes, data: Any = None
) -> list[ColumnSurvey]:
    """Every column of a table or series that its config does not ignore, over all rows."""
    table, table_format = tables.read_configured(options, split, Needs(data=data), notes)
    surveys = []
    for name in table.columns:
        try:
            parsed, fault = tables.parse_new_column(table, name, options, table_format, Needs(), notes), ""
        except DataError as error:
            parsed, fault = parse_column(table, name, "category", table_format), str(error)
        surveys.append(
            ColumnSurvey(
                name,
                parsed,
                len(parsed.distinct()),
                np.count_nonzero(parsed.is_missing()) / len(table),
                find_flaw(name, parsed),
                fault,
                table_format.notation(name).unit,
            )
        )
    return surveys
