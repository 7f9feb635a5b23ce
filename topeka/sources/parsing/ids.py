"""Converting one or several id columns of any stored type to text."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import pyarrow.compute as pc

from topeka.sources.parsing.values import extract_floats, to_strings, trim_strings
from topeka.sources.raw_rows import (
    Array,
    Mask,
    get_text_bytes,
    match_pattern,
    set_nulls,
    strip_zero_fraction,
)

ID_SEPARATOR = "_"

_ROUNDED_ID = r"^\d(?:[.,]\d+[eE]\+?|[eE]\+)\d+$"  # as Excel writes a long one: 1.23457E+15


def parse_ids(arrays: Sequence[Array]) -> tuple[Array, Mask]:
    """Join the id columns `arrays` into one text id for each row.

    Returns the ids, and a mask of those that lost digits to floating-point rounding, which are
    null.
    """
    parts, rounded_masks = zip(*map(_parse_id_column, arrays), strict=True)
    if len(parts) == 1:
        return parts[0], rounded_masks[0]
    escaped_parts = []
    for part in parts:
        for special_character in ("\\", ID_SEPARATOR):
            if special_character.encode() in get_text_bytes(part):
                part = pc.replace_substring(part, special_character, "\\" + special_character)
        escaped_parts.append(part)
    ids = pc.binary_join_element_wise(*escaped_parts, ID_SEPARATOR)
    return ids, reduce(np.logical_or, rounded_masks)


def _parse_id_column(array: Array) -> tuple[Array, Mask]:
    """Return one id column as trimmed text, and a mask of the rounded ids, which become null."""
    text = trim_strings(to_strings(array))
    is_rounded = np.zeros(len(text), bool)
    if (floats := extract_floats(array)) is not None:
        values = np.asarray(floats)
        is_rounded = np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)
    text_bytes = get_text_bytes(text)
    if b"." in text_bytes or b"," in text_bytes or b"+" in text_bytes:
        is_rounded |= match_pattern(text, _ROUNDED_ID)
        text = strip_zero_fraction(text)
    return set_nulls(text, is_rounded), is_rounded
