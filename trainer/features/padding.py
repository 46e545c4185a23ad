"""Telling the padding of rows of tokens from a symbol."""

from typing import Any

import numpy as np

from trainer.config import specs
from trainer.data.needs import Needs
from trainer.data.notes import Notes
from trainer.data.preprocessing import Array
from trainer.data.readers.array_files import stretches
from trainer.errors import DataError

# Rows with several places of padding. In fewer, a rare symbol could keep to the ends by chance.
_LEAST_PADDED_ROWS = 5
NEGATIVE_PADDING_FIX = "train on `np.maximum(tokens + 1, 0)` with `padding_token: 0`"


def real_steps(tokens: Array, padding_token: int) -> Array:
    """True from the first other token of each row to its last."""
    is_other = tokens != padding_token
    since_first = np.logical_or.accumulate(is_other, axis=1)
    real: Array = since_first & np.logical_or.accumulate(is_other[:, ::-1], axis=1)[:, ::-1]
    return real


def padded_rows(source: Any, token: int | None) -> Any:
    """Lists of tokens, filled at their ends to one length. Anything else is returned as it is."""
    if getattr(source, "dtype", None) != np.dtype(object) and not isinstance(source, list | tuple):
        return source
    rows = list(source) if getattr(source, "ndim", 1) == 1 else []
    if not rows or not all(isinstance(row, list | tuple) or getattr(row, "ndim", 0) == 1 for row in rows):
        return source
    shortest, longest = min(map(len, rows)), max(map(len, rows))
    if token is None and shortest < longest:
        raise DataError(
            f"The sequences have {shortest:,} to {longest:,} tokens, but this model was trained without"
            " padding. Give rows of its own length, or train on padded rows with a `padding_token`."
        )
    if token is None or shortest == longest > 0:
        return rows
    return [[*row, *[token] * (max(longest, 1) - len(row))] for row in rows]


def padding_token(
    tokens: Array, name: str, options: specs.ArraysConfig, needs: Needs, notes: Notes
) -> int | None:
    """That of the run that is resumed, of the config, or of the data."""
    asked = options.padding_token
    if needs.resumed:
        return needs.resumed.padding_token
    if asked.kind == "token":
        if asked.options < 0:
            raise options.error(f"No token is negative. Instead, {NEGATIVE_PADDING_FIX}.", "padding_token")
        if tokens.ndim != 2:
            message = f"padding_token needs a row of tokens for each example, but {name} is {tokens.shape}."
            raise options.error(message, "padding_token")
        return asked.options
    if asked.kind == "none" or tokens.ndim != 2 or tokens.shape[1] < 2:
        return None
    candidates = _candidates(tokens)
    for token in candidates:
        if _only_pads(tokens, token, must_vary=needs.keeps_steps):
            notes.add(
                f"Token {token} only fills the ends of rows, so it is masked as padding. If it is a symbol,"
                " set `padding_token: none`."
            )
            return token
    for token in candidates:
        if _also_pads(tokens[next(stretches(tokens))], token):
            notes.warn(
                f"Rows of {name} start or end with long runs of token {token}, but it seems to be a symbol"
                f" too, so it is not masked. Set `padding_token: {token}` if the runs are padding, or `none`."
            )
    return None


def _candidates(tokens: Array) -> list[int]:
    """For each end, the token that most often takes its two outer places."""
    found = set()
    for outer, inner in ((tokens[:, 0], tokens[:, 1]), (tokens[:, -1], tokens[:, -2])):
        doubled = outer[(outer == inner) & (outer >= 0) & (outer < 2**31)]
        values, counts = np.unique(doubled, return_counts=True)
        if len(values):
            found.add(int(values[counts.argmax()]))
    return sorted(found)


def _also_pads(tokens: Array, token: int) -> bool:
    """Whether a token between others takes more room at the ends than chance gives it: a run at each."""
    real = real_steps(tokens, token)
    inside = (tokens == token) & real
    runs = np.count_nonzero(inside[:, 1:] & ~inside[:, :-1])
    return bool(runs and (~real).sum(axis=1).mean() > 3 * inside.sum() / runs)


def _only_pads(tokens: Array, token: int, must_vary: bool) -> bool:
    lengths: set[int] = set()
    rises = falls = repeats = False
    padded_rows = 0
    for part in stretches(tokens):
        rows = tokens[part]
        real = real_steps(rows, token)
        if (rows[real] == token).any():
            return False
        counts = real.sum(axis=1)
        lengths.update(np.unique(counts).tolist())
        padded_rows += int(np.count_nonzero((counts > 1) & (counts < rows.shape[1] - 1)))
        before, after = rows[:, :-1], rows[:, 1:]
        rises, falls = rises or bool((before < after).any()), falls or bool((before > after).any())
        repeats = repeats or bool(((before == after) & real[:, 1:]).any())
    # In sorted rows the least token comes first, and runs on as the others do.
    is_sorted = repeats and not (rises and falls)
    # The same blank steps in every row may be where a network with an output at each step is to answer.
    return (len(lengths) > 1 or not must_vary) and padded_rows >= _LEAST_PADDED_ROWS and not is_sorted
