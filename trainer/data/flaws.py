"""Columns from which a network can learn nothing general."""

import re
from typing import Literal

import numpy as np

from trainer.data.parsing.columns import Parsed

Flaw = Literal["", "empty", "constant", "id", "free text"]

# Fewer rows than this say too little to call a column an id.
_ROWS_FOR_ID = 20
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|no|nr|key|index|uuid)$)|[a-z](Id|ID)$")


def find_flaw(name: str, column: Parsed) -> Flaw:
    """Why a network can learn nothing general from a column, if that is so."""
    present = ~column.is_missing()
    known = column.values if present.all() else column.values[present]
    if not len(known):
        return "empty"
    if known.min() == known.max():
        return "constant" if present.all() else ""
    if len(known) < _ROWS_FOR_ID:
        return ""
    if column.type == "category":
        used = np.flatnonzero(np.bincount(known))
        if 2 * len(used) <= len(known):
            return ""
        spaces = np.mean([column.texts[code].count(" ") for code in used[:1000].tolist()])
        return "free text" if spaces >= 1 else "id"
    head = known[:1000]
    if column.type == "number" and (head == np.floor(head)).all() and len(np.unique(head)) == len(head):
        is_counter = np.ptp(known) < 1.5 * len(known)
        if (is_counter or _ID_NAME.search(name)) and len(np.unique(known)) == len(known):
            return "id"
    return ""
