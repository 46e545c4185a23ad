"""Cutting a text into n-grams. Saved models hold these strings, so the rules must not change."""

import functools
import itertools
import re
import unicodedata

_MAX_CHARACTERS = 20_000
_CHARACTER_LENGTHS = (2, 3, 4, 5)
_WORD_OR_MARK = re.compile(r"\w+|[^\w\s]")
# Tells the word "the" from the same letters inside "other".
_WORD = "\t"


def ngrams(text: str) -> set[str]:
    """Its words, its pairs of words, and the runs of characters within each word, without regard to case."""
    text = unicodedata.normalize("NFKC", text[:_MAX_CHARACTERS]).casefold()
    words = _WORD_OR_MARK.findall(text)
    found = {_WORD + word for word in words}
    found.update(f"{_WORD}{first} {second}" for first, second in itertools.pairwise(words))
    found.update(*map(_runs, text.split()))
    return found


def is_of_words(ngram: str) -> bool:
    return ngram.startswith(_WORD)


@functools.lru_cache(maxsize=1 << 13)
def _runs(word: str) -> tuple[str, ...]:
    padded = f" {word} "
    return tuple(
        padded[start : start + length]
        for length in _CHARACTER_LENGTHS
        for start in range(len(padded) - length + 1)
    )
