"""Parsing survey responses that are a range (a band), such as `$50,000 - $74,999` or `65+`."""

import math
import re
import unicodedata
from functools import lru_cache

from topeka.sources.parsing.numbers import CURRENCY_PATTERN, MISSING_MARKERS
from topeka.sources.parsing.units import PERIOD_PATTERN

Band = tuple[float, float]  # lower and upper bounds

NO_ANSWER = (math.nan, math.nan)

_NO_ANSWER = re.compile(
    r"\?|(i )?((would |'d )?(prefer|rather) not\b.*|do(n'?t| not) (know|wish|want)\b.*)|not sure"
    r"|refus(ed?|al)( to \w+| ?/.*)?|declined?( to \w+)?|no (answer|response)|dk|iap|niu"
    r"|not (stated|answered|disclosed|applicable|ascertained|asked|reported|in universe)"
)
_UNITS = rf"{PERIOD_PATTERN}|\b(old|aged?)\b"
# Patterns and their replacements, applied in this order.
_REWRITES = {
    r"^(\(\w\w?\)|\[\w\w?\]|\w\w?[.):]) (?=[^\d ]|\d.*[-–—+o])": "",  # the answer's list marker
    r"\.$": "",
    r"^no (income|earnings|salary)$": "$0 - 0",
    r"(than|under|over) (a|an|one) ": r"\1 1 ",
    r"(?<=\d) ?thousand\b": "k",
    r"\b(dollars|euros)\b": "$",
    # BRFSS: Less than $15,000 ($10,000 to less than $15,000)
    r"^less than \S+ \((\S+ to .*)\)$": r"\1",
}
_NUMBER = r"((?:[1-9]\d{0,2}(?:[,.' ]\d{3})+|[1-9]\d*|0)(?:[.,]\d\d?)?) ?(k|mn?|million)?"
_LESS_THAN = (
    r"(?:under|below|(?:less|fewer|younger|lower) than(?: or equal to)?|not? more than|at most"
    r"|up ?to|(?:lte?|le)\.?|<=?|=<|≤)"
)
_MORE_THAN = (
    r"(?:over|above|(?:more|greater|older|higher) than(?: or equal to)?|not? less than|at least"
    r"|(?:gte?|ge)\.?|>=?|=>|≥)"
)
_BETWEEN = re.compile(
    rf"(?:between |from |{_MORE_THAN} ?)?{_NUMBER},? ?"
    rf"(?:(?:[-–—−~]|to|and|but|through|thru) ?(?:{_LESS_THAN} ?)?|{_LESS_THAN} ?){_NUMBER}"
)
_BELOW = re.compile(
    rf"{_LESS_THAN} ?{_NUMBER}|{_NUMBER} (?:or|and|&) (?:less|fewer|under|below|younger|lower)"
)
_ABOVE = re.compile(
    rf"(?:{_MORE_THAN} ?){_NUMBER}"
    rf"|{_NUMBER} ?(?:\+|-?plus|(?:or|and|&) (?:more|over|above|up|upwards?|higher|older|greater))"
)
_EXACT = re.compile(_NUMBER)


@lru_cache(maxsize=4096)
def parse_band(text: str) -> Band | None:
    """Parse `text` as a band, and return its lower and upper bounds.

    Returns NO_ANSWER for a non-response such as `Prefer not to say`, and None if `text` is not a
    band. A single value with a unit, such as `52k`, has equal bounds.
    """
    normalized_text = " ".join(
        unicodedata.normalize("NFKC", text).casefold().replace("’", "'").split()
    )
    if _NO_ANSWER.fullmatch(normalized_text):
        return NO_ANSWER
    for pattern, replacement in _REWRITES.items():
        normalized_text = re.sub(pattern, replacement, normalized_text)
    text_without_currency, currency_count = re.subn(
        CURRENCY_PATTERN, "", normalized_text, flags=re.IGNORECASE
    )
    text_without_units = " ".join(re.sub(_UNITS, "", text_without_currency).split())
    if not currency_count and re.search(r"\d ?m\b", text_without_units):
        return None  # months, minutes or metres
    if match := _BETWEEN.fullmatch(text_without_units):
        low, low_suffix, high, high_suffix = match.groups()
        low_value, high_value = _parse_bound(low), _parse_bound(high)
        if not low_suffix and low_value < high_value:  # 50-75k
            low_suffix = high_suffix
        if not low_suffix and 1 < low_value < min(high_value / 1000, 1000):  # 50 to $75,000
            low_suffix = "k"
        band = _parse_bound(low, low_suffix), _parse_bound(high, high_suffix)
        return band if band[0] <= band[1] else None
    if match := _BELOW.fullmatch(text_without_units):
        return 0.0, _parse_bound(*filter(None, match.groups()))
    if match := _ABOVE.fullmatch(text_without_units):
        return _parse_bound(*filter(None, match.groups())), math.inf
    # Without a unit or suffix, this is a number that is invalid under the column's decimal mark.
    match = _EXACT.fullmatch(text_without_units)
    if match and re.search("[a-z]", text_without_currency):
        value = _parse_bound(*match.groups())
        return value, value
    return None


def is_no_answer(text: str) -> bool:
    """Return whether `text` is a missing-value marker or a non-response such as `Don't know`."""
    return (
        text.strip().casefold() in map(str.casefold, MISSING_MARKERS)
        or parse_band(text) is NO_ANSWER
    )


def _parse_bound(digits: str, suffix: str | None = None) -> float:
    """Parse `digits` as a number, multiplied by the `suffix` for thousands or millions.

    A separator before three digits is a thousands separator, since bands never have three decimals.
    """
    number = float(re.sub(r"[,.' ](?=\d{3})", "", digits).replace(",", "."))
    if not suffix:
        return number
    return number * (1e3 if suffix == "k" else 1e6)
