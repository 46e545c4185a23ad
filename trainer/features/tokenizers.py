"""Cutting a text into n-grams, words or characters. Saved models hold these, so no rule may change."""

import array
import functools
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from trainer.data.preprocessing import Array

_MAX_CHARACTERS = 20_000
_CHARACTER_LENGTHS = (2, 3, 4, 5)
_WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")
# Tells the word "the" from the same letters inside "other".
_WORD = "\t"
# Enough to hide the cost of a call to NumPy, and few enough that the longest texts fit in memory.
_BLOCK_TEXTS = 64


def words(text: str) -> list[str]:
    """Its words and marks in order, without regard to case."""
    return _WORD_OR_MARK.findall(_folded(text))


def characters(text: str) -> list[str]:
    return list(unicodedata.normalize("NFC", text[:_MAX_CHARACTERS]))


def ngrams(text: str) -> set[str]:
    """Its words, its pairs of words, and the runs of characters within each word, without regard to case."""
    text = _folded(text)
    return set(_word_ngrams(text)).union(*map(_runs, text.split()))


def bags(texts: Sequence[str], index_of: Callable[[str], int | None]) -> Iterator[tuple[Array, Array]]:
    """`ngrams` for many texts, in blocks: the number of a text, and the index of an n-gram that it has.

    Indexes count from 1, and fall within each text. Most n-grams are runs, which are looked up once a word.
    """

    def packed(found: Sequence[str]) -> bytes:
        return array.array("i", filter(None, map(index_of, found))).tobytes()

    of_word = functools.lru_cache(1 << 15)(lambda word: packed(_runs(word)))
    for start in range(0, len(texts), _BLOCK_TEXTS):
        folded = map(_folded, texts[start : start + _BLOCK_TEXTS])
        parts = [b"".join([packed(_word_ngrams(text)), *map(of_word, text.split())]) for text in folded]
        ends = np.arange(start + 1, start + len(parts) + 1, dtype=np.int64) << 32
        keys = ends.repeat([len(part) // 4 for part in parts]) - np.frombuffer(b"".join(parts), np.int32)
        keys.sort()
        is_new = np.ones(len(keys), bool)
        is_new[1:] = keys[1:] != keys[:-1]
        keys = keys[is_new]
        yield keys >> 32, -keys.astype(np.int32)


def count_ngrams(texts: Sequence[str]) -> dict[str, int]:
    """How many of the texts have each."""
    indexes: defaultdict[str, int] = defaultdict(itertools.count(1).__next__)
    counts = np.zeros(0, np.int64)
    for _, found in bags(texts, indexes.__getitem__):
        if len(indexes) >= len(counts):
            counts = np.pad(counts, (0, len(indexes) + 1))
        np.add.at(counts, found, 1)
    return dict(zip(indexes, counts[1:].tolist(), strict=False))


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


def _word_ngrams(folded: str) -> list[str]:
    in_order = _WORD_OR_MARK.findall(folded)
    pairs = [f"{_WORD}{first} {second}" for first, second in itertools.pairwise(in_order)]
    return [_WORD + word for word in in_order] + pairs


@functools.lru_cache(maxsize=1 << 13)
def _runs(word: str) -> tuple[str, ...]:
    padded = f" {word} "
    return tuple(
        padded[start : start + length]
        for length in _CHARACTER_LENGTHS
        for start in range(len(padded) - length + 1)
    )
