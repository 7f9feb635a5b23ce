"""Parsing formatted numbers, such as $52,000, 52 000, 1.234,5 and (300)."""

from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from topeka.sources.raw_rows import (
    Array,
    Mask,
    get_text_bytes,
    match_pattern,
    set_nulls,
    to_mask,
    try_cast_array,
)

# What spreadsheets, R, pandas, SAS and MySQL write for "no value", in lower case.
MISSING_MARKERS = ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "none", "\\n", *"-–—.")

_SPACES = " \t\r\n\u00a0\u2009\u202f\u3000"
_CURRENCY_SIGNS = "$€£¥₹₩₽₺₪"
_CURRENCY_CODES = (
    "USD|EUR|GBP|CAD|AUD|NZD|CHF|JPY|CNY|INR|SEK|NOK|DKK|PLN|CZK|HUF|ZAR|BRL|MXN|SGD|HKD|KRW"
)
CURRENCY_PATTERN = rf"(?:(?:US|CA?|AU?|NZ|R)?[{_CURRENCY_SIGNS}]|{_CURRENCY_CODES}|kr\.?|zł)"
# Patterns and their replacements, applied in this order.
_REWRITES = (
    (f"[{_SPACES}]+", " "),
    ("[−–]", "-"),
    ("’", "'"),
    (rf"^([-+(]?) ?{CURRENCY_PATTERN} ?", r"\1"),
    (rf" ?{CURRENCY_PATTERN}(\)?)$", r"\1"),
    (r"^\((.*)\)$|^([\d., ]+)-$", r"-\1\2"),
)
_CHARACTER_REPLACEMENTS = dict(
    zip("\u00a0\u202f０１２３４５６７８９．，－￥", "  0123456789.,-¥", strict=True)
)
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal mark
_INFINITY = r"(?i)^[-+]?inf(inity)?$"
# One typing error such as 52,00 must not turn a column of 52,000s into fractions. So each value
# that proves a decimal mark resolves at most this many ambiguous ones.
_MAX_AMBIGUITY_RATIO = 50


def _build_number_pattern(mark: str) -> str:
    """Return a regular expression for a number whose decimal mark is `mark`."""
    thousands_separator = _THOUSANDS_SEPARATORS[mark]
    grouped_pattern = rf"[1-9]\d{{0,2}}(?:(?:[{thousands_separator}]\d{{3}})+|(?:[ ']\d{{3}})+)"
    lakh_pattern = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    integer_pattern = rf"\d+|{grouped_pattern}{lakh_pattern}"
    return rf"^[-+]?(?:(?:{integer_pattern})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


@dataclass(frozen=True)
class DecimalEvidence:
    """Counts of the values in a column that show whether its decimal mark is a point or a comma.

    A value such as 1.5 or 1,5 is valid with only one mark. A value such as 1.234 or 1,234 is
    ambiguous.
    """

    point_count: int = 0
    comma_count: int = 0
    ambiguous_point_count: int = 0
    ambiguous_comma_count: int = 0

    def __add__(self, other: DecimalEvidence) -> DecimalEvidence:
        return DecimalEvidence(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark, or None if the counts do not determine it."""
        if (
            self.point_count > self.comma_count
            and _MAX_AMBIGUITY_RATIO * self.point_count >= self.ambiguous_point_count
        ):
            return "."
        if (
            self.comma_count > self.point_count
            and _MAX_AMBIGUITY_RATIO * self.comma_count >= self.ambiguous_comma_count
        ):
            return ","
        return None


def count_decimal_evidence(text: Array) -> DecimalEvidence:
    """Count the values in `text` that imply a decimal point, imply a decimal comma, or
    allow both.
    """
    text_bytes = get_text_bytes(text)
    if b"." not in text_bytes and b"," not in text_bytes and text_bytes.isascii():
        return DecimalEvidence()
    if (values := _try_cast_floats(text)) is not None:
        contains_point = to_mask(pc.match_substring(text, "."))
        ambiguous_count = int(match_pattern(text, r"^[-+]?[1-9]\d{0,2}\.\d{3}$").sum())
        return DecimalEvidence(
            point_count=int((contains_point & np.isfinite(values)).sum()) - ambiguous_count,
            ambiguous_point_count=ambiguous_count,
        )
    normalized_text = _normalize_number_text(text)
    fits_point = match_pattern(normalized_text, _build_number_pattern("."))
    fits_comma = match_pattern(normalized_text, _build_number_pattern(","))
    fits_both = fits_point & fits_comma
    has_point, has_comma = (
        fits_both & to_mask(pc.match_substring(normalized_text, mark)) for mark in ".,"
    )
    # Currency amounts have no third decimal, except fuel prices in dollars.
    currency_implies_point = has_comma & match_pattern(text, CURRENCY_PATTERN)
    currency_implies_comma = has_point & match_pattern(text, "€|EUR|R\\$|kr")
    masks = (
        (fits_point & ~fits_comma) | currency_implies_point,
        (fits_comma & ~fits_point) | currency_implies_comma,
        has_point & ~currency_implies_comma,
        has_comma & ~currency_implies_point,
    )
    return DecimalEvidence(*(int(row_mask.sum()) for row_mask in masks))


def parse_numbers(
    text: Array, missing: Iterable[str], get_decimal_mark: Callable[[], str]
) -> tuple[NDArray[np.float64], Mask]:
    """Parse the string array `text`. Return the numbers, and a mask of the values that are neither
    a number nor missing.

    `get_decimal_mark` may be slow, so it is called only if the result depends on it.
    """
    values = _try_cast_floats(text)
    if values is not None and (b"." not in get_text_bytes(text) or get_decimal_mark() == "."):
        return values, np.zeros(len(text), bool)
    encoded_text = text.dictionary_encode(null_encoding="encode")
    variants = encoded_text.dictionary.fill_null("")
    normalized_text = _normalize_number_text(variants)
    values_with_separator = normalized_text.filter(
        pc.or_(pc.match_substring(normalized_text, "."), pc.match_substring(normalized_text, ","))
    )
    needs_mark = any(
        match_pattern(part, _build_number_pattern(candidate)).any()
        for part in (values_with_separator[:9], values_with_separator)
        for candidate in ".,"
    )
    mark = get_decimal_mark() if needs_mark else "."
    is_valid = match_pattern(normalized_text, f"{_build_number_pattern(mark)}|{_INFINITY}")
    numeric_text = set_nulls(normalized_text, ~is_valid)
    text_bytes = get_text_bytes(normalized_text)
    for old, new in ((_THOUSANDS_SEPARATORS[mark], ""), (" ", ""), ("'", ""), (",", ".")):
        if old.encode() in text_bytes:
            numeric_text = pc.replace_substring(numeric_text, old, new)
    is_invalid = ~is_valid
    non_numeric_text = pc.utf8_lower(pc.utf8_trim_whitespace(variants.filter(is_invalid)))
    missing_markers = [*MISSING_MARKERS, *(marker.strip().lower() for marker in missing)]
    is_invalid[~is_valid] = ~to_mask(pc.is_in(non_numeric_text, pa.array(missing_markers)))
    codes = np.asarray(encoded_text.indices)
    return np.asarray(numeric_text.cast(pa.float64()))[codes], is_invalid[codes]


def _try_cast_floats(text: Array) -> NDArray[np.float64] | None:
    """Return `text` as floats, or None unless Arrow can parse every value."""
    values = try_cast_array(text, pa.float64())
    return None if values is None else np.asarray(values)


def _normalize_number_text(text: Array) -> Array:
    """Remove currencies from `text`, and normalize its spaces, digits and minus signs."""
    normalized_text = pc.utf8_trim(text, _SPACES + _CURRENCY_SIGNS)
    if not (text_bytes := get_text_bytes(normalized_text)).isascii():
        for character, ascii_character in _CHARACTER_REPLACEMENTS.items():
            if character.encode() in text_bytes:
                normalized_text = pc.replace_substring(normalized_text, character, ascii_character)
    # Regular expression replacement is slow, so it is applied only to the values that need it.
    needs_rewrite = match_pattern(normalized_text, r"[^-\d., '].*\d|\d.*[^\d., ']")
    if not needs_rewrite.any():
        return normalized_text
    rewritten_text = normalized_text.filter(needs_rewrite)
    for pattern, replacement in _REWRITES:
        rewritten_text = pc.replace_substring_regex(rewritten_text, pattern, replacement)
    return pc.replace_with_mask(normalized_text, needs_rewrite, rewritten_text)
