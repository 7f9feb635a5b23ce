"""Detects the numeric codes that surveys use for "no answer", such as 99, 999999 or -4."""

import json
import re

import numpy as np

from topeka.errors import TrainingError
from topeka.regression import weighted
from topeka.regression.columns import Mask, Vector

_LONG_CODE = re.compile(r"(9{3,}[0-9]|8{4,}|7{4,})(\.9[89]?)?")
_SHORT_CODE = re.compile(r"7{1,3}|8{1,3}|6{2,3}|9|99?[4-9](\.9[89]?)?")
# 7, 8 and 94 to 97 are often real values or top-codes, so they are codes only beside one of these.
_MAIN_SHORT_CODE = re.compile(r"7{2,3}|8{2,3}|9|98|99.*")
_NEGATIVE_CODE = re.compile(r"-([1-9]|9+[6-9]|8+|7+)")
_OUTLIER_FACTOR = 3  # a code's distance from the real values. A top-code is nearer.
_MIN_REPDIGIT_FACTOR = 1.25  # of a code such as 77 over the highest real value
_MIN_FREQUENT_SHARE, _MIN_FREQUENT_ROWS = 0.002, 5
_TAIL_LENGTH = 10  # the number of highest real values whose spacing is measured
_MIN_REAL_VALUES = 2


def find_missing_codes(
    numbers: Vector, row_counts: Vector, can_be_negative: bool = False, min_code: float = 0
) -> list[str]:
    """Return the values of `numbers` that look like survey codes for "no answer", such as 99 or -4.

    A code must also be separate from the real values. `row_counts` has the frequency of each
    number. With `can_be_negative`, negative values that continue the distribution are real. So is
    any value from 0 to below `min_code`. The codes are returned as strings, for a `missing`
    setting.
    """
    is_known = np.isfinite(numbers) & (row_counts > 0)
    values, value_indices = np.unique(numbers[is_known], return_inverse=True)
    counts = np.bincount(value_indices, row_counts[is_known]).astype(np.float64)
    min_count = max(_MIN_FREQUENT_ROWS, _MIN_FREQUENT_SHARE * counts.sum())
    is_code = _find_negative_codes(values, counts, min_count)
    if can_be_negative and is_code.any() and _is_signed_scale(values, counts):
        is_code[:] = False
    if is_code.all():
        return []
    is_frequent = counts >= min_count
    is_code[~is_code] = _find_long_codes(values[~is_code], counts[~is_code], is_frequent[~is_code])
    is_code[~is_code] = _find_short_codes(values[~is_code], is_frequent[~is_code], min_code)
    return [_format_code(value) for value in values[is_code].tolist()]


def has_code_pattern(value: float) -> bool:
    """Return whether `value` has the digits of a typical missing-value code, such as 99 or -4."""
    return any(
        _matches_pattern(pattern, value) for pattern in (_LONG_CODE, _SHORT_CODE, _NEGATIVE_CODE)
    )


def validate_no_missing_codes(salary: Vector, person_counts: Vector) -> None:
    """Raise TrainingError if `salary` contains values that look like missing-value codes."""
    if codes := find_missing_codes(salary, person_counts):
        raise TrainingError(
            f"The target contains {' and '.join(codes)}. Such a value is far from the other "
            'salaries, and is probably a survey code for "no answer". Under [training], add '
            f"missing = {json.dumps(codes)}, and keep any values that `missing` already lists. If "
            "such a value is valid in another column, also add codes_in_target_only = true."
        )


def _find_negative_codes(values: Vector, counts: Vector, min_count: float) -> Mask:
    """Return a mask of the negative `values` if all look like missing-value codes, such as -4.

    The mask is all false if any does not, as -2500 does not, or if their `counts` total less than
    `min_count`.
    """
    is_negative = values < 0
    has_only_codes = counts[is_negative].sum() >= min_count and all(
        _matches_pattern(_NEGATIVE_CODE, value) for value in values[is_negative]
    )
    return is_negative & has_only_codes


def _is_signed_scale(values: Vector, counts: Vector) -> bool:
    """Return whether the values are symmetric about zero, or pass through it without a spike."""
    if np.array_equal(values, -values[::-1]):
        return True
    is_negative = values < 0
    is_mirrored = (values >= 0) & (values <= -values[0])
    mirrored_density = counts[is_mirrored].sum() / (1 - values[0])
    is_continuous = np.isin([-2, -1, 0], values).all()
    return bool(is_continuous and counts[is_negative].mean() <= 2 * mirrored_density)


def _find_long_codes(values: Vector, counts: Vector, is_frequent: Mask) -> Mask:
    """Return a mask of the sorted `values` that are missing-value codes such as 9999 or 88888.

    Such a code has four or more digits, and is over three times the 95th percentile of the other
    values. It must also be marked in `is_frequent`, or have only codes above it.
    """
    is_code = np.zeros(len(values), bool)
    # One real value above a frequent code must not hide it.
    candidates = np.flatnonzero(is_frequent | (np.arange(len(values)) >= len(values) - 3))
    for index in candidates[::-1].tolist():
        is_highest = is_code[index + 1 :].all()
        is_code[index] = _matches_pattern(_LONG_CODE, values[index]) and (
            is_frequent[index] or is_highest
        )
    if is_code.all() or not is_code.any():
        return np.zeros_like(is_code)
    percentile = weighted.compute_quantiles(values[~is_code], counts[~is_code], [0.95])[0]
    return np.asarray(is_code & (values > _OUTLIER_FACTOR * percentile))


def _find_short_codes(values: Vector, is_frequent: Mask, min_code: float) -> Mask:
    """Return a mask of the highest sorted `values` if they are missing-value codes such as 98 and
    99.

    All must be at least `min_code`, and the gap below them must be clearly wider than those between
    the highest real values. One must be a common code that is marked in `is_frequent` or is far
    above the real values. Otherwise the mask is all false.
    """
    first_code_index = len(values)
    while first_code_index > _MIN_REAL_VALUES and _matches_pattern(
        _SHORT_CODE, values[first_code_index - 1]
    ):
        first_code_index -= 1
    for start in range(first_code_index, len(values)):
        lowest_code, highest_real = values[start], values[start - 1]
        # The number of unused integers below each value.
        *real_gaps, gap = np.diff(values[max(0, start - _TAIL_LENGTH) : start + 1]) - 1
        is_separate = gap > _OUTLIER_FACTOR * max(0, *real_gaps) and (
            _format_code(lowest_code).startswith("9")
            or lowest_code > _MIN_REPDIGIT_FACTOR * highest_real
        )
        has_main_code = any(
            _matches_pattern(_MAIN_SHORT_CODE, code)
            and (is_code_frequent or code > _OUTLIER_FACTOR * max(9, highest_real))
            for code, is_code_frequent in zip(values[start:], is_frequent[start:], strict=True)
        )
        if is_separate and has_main_code and lowest_code >= min_code:
            return np.arange(len(values)) >= start
    return np.zeros(len(values), bool)


def _matches_pattern(pattern: re.Pattern[str], value: float) -> bool:
    return pattern.fullmatch(_format_code(value)) is not None


def _format_code(value: float) -> str:
    return f"{value:.15g}"
