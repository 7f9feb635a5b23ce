"""Rounds the metrics that remain of an MLflow run after an erasure has deleted its model.

Exact metrics could disclose a salary. If two runs differ by one held-out row, `n₁·mae₁ − n₂·mae₂`
is that row's absolute error, and R² gives its distance from the mean salary. Rounding prevents
this, because the rounding error is also multiplied by the row count `n`.
"""

from collections.abc import Mapping
from typing import Any

from topeka.numerals import round_to_significant_digits

MIN_ROWS_FOR_TWO_DIGITS = 1000  # valid rows, of which a fifth is held out


def coarsen_metrics(metrics: Mapping[str, Any], row_count: float) -> dict[str, Any]:
    """Round `metrics` to two significant digits, or to one if `row_count` is under 1,000.

    Counts of rows and of descent steps stay exact, and None stays None.
    """
    digits = 2 if row_count >= MIN_ROWS_FOR_TWO_DIGITS else 1
    return {
        name: value
        if value is None or _is_count(name)
        else round_to_significant_digits(value, digits)
        for name, value in metrics.items()
    }


def _is_count(metric_name: str) -> bool:
    return metric_name.startswith("rows_") or metric_name == "steps"
