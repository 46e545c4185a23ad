"""A window of running text, with a token for each character."""

import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

import numpy as np

from trainer.data.preprocessing import UNKNOWN, Array
from trainer.features.tokens import TokenFeature

UNKNOWN_CHARACTER = "\N{REPLACEMENT CHARACTER}"
_CODE_POINTS = sys.maxunicode + 1


def count_characters(pieces: Iterable[Array]) -> Array:
    """How often each code point occurs."""
    counts = np.zeros(_CODE_POINTS, np.int64)
    for piece in pieces:
        found = np.bincount(piece)
        counts[: len(found)] += found
    return counts


def fit_characters(counts: Array, most: int | None) -> tuple[str, ...]:
    """The stand-in for an unknown character, then the `most` commonest in the order of their code points."""
    seen = np.setdiff1d(np.flatnonzero(counts), [ord(UNKNOWN_CHARACTER)])
    kept = np.sort(seen[np.argsort(-counts[seen], kind="stable")[:most]])
    return UNKNOWN_CHARACTER, *map(chr, kept.tolist())


class CharacterFeature(TokenFeature):
    """The tokens are indexes into the target's classes, since a text is its own target."""

    noun = "windows of text"

    @property
    def characters(self) -> tuple[str, ...]:
        return self.preprocessing.target.classes

    @property
    def start_token(self) -> int:
        """What stands before a text, so that its first character is predicted like any other."""
        return next((self.characters.index(each) for each in "\n " if each in self.characters), UNKNOWN + 1)

    @property
    def stored_dtype(self) -> type[np.integer]:
        """It also holds the token that fills a text's last window, which is one past the characters."""
        return np.uint8 if len(self.characters) <= np.iinfo(np.uint8).max else np.int32

    def tokens(self, points: Array) -> Array:
        return self._token_of_point.take(points)

    @cached_property
    def _token_of_point(self) -> Array:
        table = np.full(_CODE_POINTS, UNKNOWN, self.stored_dtype)
        table[list(map(ord, self.characters))] = np.arange(len(self.characters))
        return table

    @property
    def meaning(self) -> str:
        return "each character's index among the classes"

    @classmethod
    def caller_steps(cls, features: Sequence[Self]) -> list[str]:
        (feature,) = features
        return [
            f"Pass token {feature.start_token} before a text, and {UNKNOWN} for an unknown character.",
            "Fill the rest of a window with any token. A step's output scores the character after that step.",
        ]
