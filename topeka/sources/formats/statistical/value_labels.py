"""Deciding whether a value label of SPSS, Stata or SAS replaces its number."""

import math
import re
from collections.abc import Iterable, Mapping

from topeka.regression.target.missing_codes import has_code_pattern
from topeka.sources.parsing.bands import NO_ANSWER, parse_band

MIN_UNLABELLED_VALUES = 3  # distinct ones, for a column to be a quantity

# These mean a missing value only as labels. As a raw value, each may be a typing error.
_MISSING_LABEL = re.compile(
    r"(?i)\b(n/?a|missing|unknown|blank|skip(ped)?|non-?interview|non-?response|inap\w*)\b"
)
_TOP_CODE_LABEL = re.compile(r"(?i)\d|\b(top|bottom|max|min|or more|or less)")


def resolve_labels(
    labels: Mapping[object, str], sample: Iterable[object]
) -> Mapping[object, str | None]:
    """Return the replacements for the values of a column that has the value labels `labels`.

    If most distinct numbers in `sample` are unlabelled, the column is a quantity, and the result
    only maps its codes for "no answer" to None. Otherwise it is a category, and `labels` is
    returned.
    """
    numbers = {value for value in sample if isinstance(value, int | float) and math.isfinite(value)}
    texts = {
        value: _strip_value(value, text)
        for value, text in labels.items()
        if isinstance(value, int | float)
    }
    unlabelled_values = {value for value in numbers if not texts.get(value)}
    non_response_codes = {value for value, text in texts.items() if _is_non_response(text)}
    labelled_count = len(numbers - unlabelled_values - non_response_codes)
    if len(unlabelled_values) < max(MIN_UNLABELLED_VALUES, labelled_count + 1):
        return labels
    min_value, max_value = min(unlabelled_values), max(unlabelled_values)
    other_codes = {
        value
        for value, text in texts.items()
        if text
        and has_code_pattern(value)
        and not min_value - 1 <= value <= max_value + 1
        and not _TOP_CODE_LABEL.search(labels[value])
    }
    return dict.fromkeys(non_response_codes | other_codes)


def _strip_value(value: float, label: str) -> str:
    """Return `label` without a leading copy of `value`, as in `99. Refused` or `[99] Refused`."""
    number = re.escape(f"{value:.15g}")
    return re.sub(rf"^[\[(]?{number}(?![\d,]|\.\d)[\]).:= ]*", "", label.strip())


def _is_non_response(label: str) -> bool:
    return parse_band(label) is NO_ANSWER or bool(_MISSING_LABEL.search(label))
