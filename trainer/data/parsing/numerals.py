"""Numbers and booleans as people write them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from trainer.data.preprocessing import Array

# In lower case. They mean "missing" in every type of column but a category, where NA may be Namibia.
MISSING_MARKERS = frozenset(
    [
        *("", "?", "na", "n/a", "n.a.", "nan", "null", "none", "<na>", "nat", "\\n", "."),
        *("-", "--", "\u2013", "\u2014", "#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?"),
    ]
)
BOOLEAN_FAMILIES: tuple[dict[str, float], ...] = (
    {"false": 0, "true": 1, "no": 0, "yes": 1},
    {"n": 0, "y": 1},
    {"f": 0, "t": 1},
    {"off": 0, "on": 1},
)
BOOLEANS = {word: value for family in BOOLEAN_FAMILIES for word, value in family.items()}

PLAIN = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
ZERO_PADDED = re.compile(r"0\d+", re.ASCII)
_SPACES = " '\u2019\u00a0\u202f\u2009"
# The full-width forms of East Asian keyboards, and the typographic minus.
_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0x2212: ord("-")}
CURRENCY_SYMBOLS = "$€£¥₹₩₽₺₪₫฿₴₦₱"
_CURRENCY = re.compile(rf"\s?[{CURRENCY_SYMBOLS}]\s?")
_MARK = re.compile("[.,\uff0e\uff0c]")
_NO_POINT = re.compile(r"[,\uff0c\uff0e]|\.\d{3}[. '\u2019\u00a0\u202f\u2009]\d")
THREE_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}", re.ASCII)


def _pattern(mark: str, grouping: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}([{grouping}{_SPACES}]\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}}"
    return re.compile(rf"[+-]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?", re.ASCII)


_WITH_POINT, _WITH_COMMA = _pattern(".", ","), _pattern(",", ".")
_FROM_POINT = str.maketrans("", "", "," + _SPACES)
_FROM_COMMA = str.maketrans(",", ".", "." + _SPACES)


@dataclass(frozen=True)
class Readings:
    """The value of each text if the decimal mark is a point, and if it is a comma; NaN where it has none."""

    point: Array
    comma: Array

    @property
    def is_number(self) -> Array:
        readable: Array = ~(np.isnan(self.point) & np.isnan(self.comma))
        return readable

    @property
    def marks(self) -> set[str]:
        """The decimal marks that some text can only be read with."""
        only = {"point": np.isnan(self.comma), "comma": np.isnan(self.point)}
        return {mark for mark, unreadable in only.items() if (unreadable & self.is_number).any()}

    def values(self, mark: str) -> Array:
        first, second = (self.comma, self.point) if mark == "comma" else (self.point, self.comma)
        return np.where(np.isnan(first), second, first)


def read_numbers(texts: Sequence[str]) -> Readings:
    both = np.array([_read_number(text) for text in texts], np.float64).reshape(-1, 2)
    return Readings(both[:, 0], both[:, 1])


def _read_number(text: str) -> tuple[float, float]:
    if PLAIN.fullmatch(text) and not THREE_DECIMALS.fullmatch(text):
        return float(text), np.nan if "." in text else float(text)
    text = _CURRENCY.sub("", text.translate(_TO_ASCII), count=1)
    divisor = 1
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    if text.endswith("-"):
        text = "-" + text[:-1]
    if text.endswith("%"):
        text, divisor = text[:-1].rstrip(), 100
    point = float(text.translate(_FROM_POINT)) if _WITH_POINT.fullmatch(text) else np.nan
    comma = np.nan
    if text.count(",") <= 1 and _WITH_COMMA.fullmatch(text):
        comma = float(text.translate(_FROM_COMMA))
    return point / divisor, comma / divisor


def decimal_mark(columns: Iterable[Sequence[str]]) -> str:
    """The one decimal mark that the number columns among these distinct texts use, or ""."""
    marks: set[str] = set()
    for texts in columns:
        # Only a comma, or a number with two points, can speak against a decimal point.
        if not (_NO_POINT if "point" in marks else _MARK).search("\n".join(texts[:500])):
            continue
        readings = read_numbers([text for text in texts[:500] if text.lower() not in MISSING_MARKERS])
        if readings.is_number.sum() >= 0.9 * len(readings.point):
            marks |= readings.marks
    return marks.pop() if len(marks) == 1 else ""


def are_booleans(texts: Iterable[str]) -> bool:
    words = {text.lower() for text in texts}
    return any(words <= family.keys() for family in BOOLEAN_FAMILIES)


def are_long_codes(texts: Iterable[str]) -> bool:
    """Whether there are whole numbers among these texts that float64 cannot tell from their neighbours."""
    return any(len(text) > 15 and text.isdigit() for text in texts)
