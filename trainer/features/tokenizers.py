"""Cutting a text into n-grams, words or characters. Saved models hold these, so no rule may change."""

import functools
import itertools
import re
import unicodedata
from typing import Any

_MAX_CHARACTERS = 20_000
_CHARACTER_LENGTHS = (2, 3, 4, 5)
_WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")
# Tells the word "the" from the same letters inside "other".
_WORD = "\t"


def words(text: str) -> list[str]:
    """Its words and marks in order, without regard to case."""
    return _WORD_OR_MARK.findall(_folded(text))


def characters(text: str) -> list[str]:
    return list(unicodedata.normalize("NFC", text[:_MAX_CHARACTERS]))


def ngrams(text: str) -> set[str]:
    """Its words, its pairs of words, and the runs of characters within each word, without regard to case."""
    text = _folded(text)
    in_order = _WORD_OR_MARK.findall(text)
    found = {_WORD + word for word in in_order}
    found.update(f"{_WORD}{first} {second}" for first, second in itertools.pairwise(in_order))
    found.update(*map(_runs, text.split()))
    return found


def is_of_words(ngram: str) -> bool:
    return ngram.startswith(_WORD)


def rules(kind: str) -> dict[str, Any]:
    """The constants of a tokenizer, for the caller of an exported model."""
    common = {"kind": kind, "max_characters": _MAX_CHARACTERS, "unicode": unicodedata.unidata_version}
    if kind == "characters":
        return common | {"normalization": "NFC", "casefold": False, "pattern": r"[\s\S]"}
    common |= {"normalization": "NFKC", "casefold": True, "pattern": _WORD_OR_MARK.pattern}
    return common if kind == "words" else common | {"word_prefix": _WORD, "run_lengths": _CHARACTER_LENGTHS}


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text[:_MAX_CHARACTERS]).casefold()


@functools.lru_cache(maxsize=1 << 13)
def _runs(word: str) -> tuple[str, ...]:
    padded = f" {word} "
    return tuple(
        padded[start : start + length]
        for length in _CHARACTER_LENGTHS
        for start in range(len(padded) - length + 1)
    )
