"""Numbers with a unit or a currency, times of day and durations."""

import functools
import math
import re
from collections.abc import Collection, Sequence

from trainer.data.parsing.numerals import CURRENCY_SYMBOLS

# The units of a column of times, which say what 7:30 is. Their values are seconds.
HOURS, MINUTES = TIME_UNITS = ("h:mm", "m:ss")
# Beside these, a bare number is not in the same unit: 950 and 1.2k.
MAGNITUDES = ("k", "m", "b", "mn", "bn")

_CURRENCY_CODES = (
    "usd|eur|gbp|jpy|cny|rmb|inr|chf|cad|aud|nzd|hkd|sgd|sek|nok|dkk|pln|czk|huf|ron|rub|uah|try|brl|mxn|ars|"
    "clp|cop|zar|ngn|kes|egp|aed|sar|ils|krw|idr|myr|thb|php|vnd|pkr|bdt|twd"
)
_SYMBOL = f"[{CURRENCY_SYMBOLS}]"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+\u2212]?)(?P<before>[a-z]{{0,2}}{_SYMBOL}|{_CURRENCY_CODES}|(?:rs|rp|kr|fr|rm|zł)\.?)?\s?"
    r"(?P<number>[-+\u2212]?(?!0\d)(?:\d(?:[\d.,'\u2019\s]*\d)?|[.,]\d+)(?:e[-+]?\d+)?)\s?"
    rf"(?P<after>(?:[^\W\d_]|[°‰/\"'\u2032\u2033]|{_SYMBOL})"
    r"(?:[^\W\d_]|[ ./°%·^*]|(?<=[mtn^])[23]|(?<=/)100){0,19})?",
    re.IGNORECASE,
)
# Enough of the usual units, as `unit_key` spells them, to tell 8GB from 4WD.
_USUAL_UNIT = re.compile(
    r"[kmgt]i?b|[kmg]?(hz|wh?|bp|pa)|[kcmnµ]?m[23]?|[kmµ]?g|[mcd]?l|t|ton|tonne|lb|oz|ft|in|inch|yd|mi|mile|"
    r"sq(ft|m|yd)|acre|ha|cc|b?hp|ps|rpm|mph|km/[hlk]g?|kmpl|kph|mpg|mah|mp|v|k?cal|bar|psi|°[cf]|mn|bn|k|cr|"
    rf"lakh|lac|crore|{_SYMBOL}|{_CURRENCY_CODES}"
)
# Digits joined to capitals or an ordinal's ending, as in 12A and 5th, or to leading letters, as in FR21.
_CODE = re.compile(r"\d+([A-Z]{1,3}|[a-z]|st|nd|rd|th)|(?!USD|EUR|GBP|Rs)(?P<prefix>[A-Za-z]+)\d+", re.ASCII)
_SAME_UNITS = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "inr": "₹", "inche": "inch", "feet": "ft"}

_CLOCK = re.compile(
    r"(?P<sign>-)?(?:(?P<days>\d+) ?(?:days?|d),? \+?)?(?P<first>\d+)"
    r"(?::(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?|(?= ?[ap]))"
    r" ?(?:(?P<half>[ap])\.?m\.?|h|hrs?|uhr|(?P<minutes>mins?))?",
    re.ASCII,
)
_DAY = 86400
_SPANS = {
    1e-3: "ms msec millisecond",
    1: "s sec second",
    60: "m min minute",
    3600: "h hr hour",
    _DAY: "d day",
    7 * _DAY: "wk week",
    365.2425 / 12 * _DAY: "mo month",
    365.2425 * _DAY: "yr year",
}
_SECONDS = {word: seconds for seconds, words in _SPANS.items() for word in words.split()}
_SECONDS |= {word + "s": seconds for word, seconds in _SECONDS.items() if len(word) > 1}
_PART = re.compile(r"(\d++(?:\.\d++|,\d\d?+)?) ?([a-z]++)\.?,? ?(?:and )?", re.ASCII)
_PARTS = re.compile(f"(?:{_PART.pattern})++", re.ASCII)
_ISO_DURATION = re.compile(r"p(\d+d)?(?:t(.+))?")


def split_unit(text: str) -> tuple[str, str]:
    """The number of `12.5 kg` or `USD 3`, and its unit in one spelling. Any other text has no unit."""
    if not (match := _QUANTITY.fullmatch(text)) or not (match["before"] or match["after"]):
        return text, ""
    units = filter(None, (match["before"], match["after"]))
    return match["sign"] + match["number"], " ".join(map(unit_key, units))


@functools.lru_cache(maxsize=256)
def unit_key(unit: str) -> str:
    """What is left of a unit when letter case, spaces and a plural do not count. mW is not MW, though."""
    kept = int(re.match(r"M(W|Hz|Pa|J|V)", unit) is not None)
    key = re.sub(r"[ .^]|(?<=\w\w)s\.?$", "", unit[:kept] + unit[kept:].lower())
    key = key.replace("²", "2").replace("³", "3")
    return _SAME_UNITS.get(key, key)


def is_usual_unit(unit: str) -> bool:
    return _USUAL_UNIT.fullmatch(unit.lower()) is not None


def are_codes(texts: Sequence[str], units: Collection[str], are_many: bool) -> bool:
    """Whether texts that read as amounts in these units are the likes of 4G, 2XL, seats or FR21."""
    codes = [_CODE.fullmatch(text) for text in texts]
    if not all(codes):
        return False
    if any(code["prefix"] for code in filter(None, codes)):
        return True
    if are_many:
        return len(units) > 1 and not all(map(is_usual_unit, units))
    return not all(len(unit) > 1 and is_usual_unit(unit) for unit in units)


def read_seconds(text: str, unit: str = HOURS) -> float:
    """The length of a duration, or the time since midnight. NaN for any other text."""
    lower = text.lower().replace("\u202f", " ")
    if clock := _CLOCK.fullmatch(lower):
        return _clock_seconds(clock, unit)
    if iso := _ISO_DURATION.fullmatch(lower):
        lower = "".join(iso.groups(""))
    elif re.fullmatch(r"[\d.]+ ?M", text):
        return math.nan  # Months, or millions.
    sign = -1 if lower.startswith("-") else 1
    lower = re.sub(r"(?<=\dh)(\d\d)$", r"\1m", lower.removeprefix("-"))
    if not _PARTS.fullmatch(lower):
        return 0.0 if text == "0" else math.nan
    parts = _PART.findall(lower)
    return sign * sum(float(count.replace(",", ".")) * _SECONDS.get(word, math.nan) for count, word in parts)


def _clock_seconds(clock: re.Match[str], unit: str) -> float:
    first, second, third, days = (float(clock[group] or 0) for group in ("first", "second", "third", "days"))
    if clock["half"]:
        first = first % 12 + 12 * (clock["half"] == "p") if first <= 12 else math.nan
    elif not clock["third"] and (unit == MINUTES or clock["fraction"] or clock["minutes"]):
        first, second, third = 0, first, second
    seconds = first * 3600 + second * 60 + third + float((clock["fraction"] or "0").replace(",", "."))
    sign = -1 if clock["sign"] else 1
    # Python and pandas write an hour ago as -1 day, 23:00:00.
    return sign * days * _DAY + seconds if clock["days"] else sign * seconds
