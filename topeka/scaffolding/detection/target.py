"""Analysing the target column: its currency and pay period, when it was observed, its missing-value
codes, and any cap on its values (top code).
"""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from topeka.classification import names
from topeka.config.condition import EPOCH
from topeka.config.headers import normalize_header
from topeka.regression.columns import Vector
from topeka.regression.target.missing_codes import find_missing_codes
from topeka.scaffolding.detection import roles
from topeka.scaffolding.preview import ColumnValues, Preview, find_best_date_orders
from topeka.sources.columns.conversions import DAYS_PER_YEAR
from topeka.sources.parsing.dates import SECONDS_PER_DAY
from topeka.training.pay_units import UnitTotals

_MAX_UNIT_VARIANTS = 200  # in a column that may hold a currency or a pay period
_MIN_TOP_CODE_SHARE, _MIN_TOP_CODE_ROWS = 0.005, 5  # at the highest salary


def extract_salaries(column: ColumnValues) -> tuple[Vector, list[str]]:
    """Return each row's salary, and the codes in `column`, such as 99999, that mean a missing
    value.

    The salary is NaN in a row that has such a code.
    """
    codes = find_missing_codes(column.parsed_variants[0], column.counts.astype(np.float64))
    return np.where(
        np.isin(column.parsed_numbers, np.array(codes, float)), np.nan, column.parsed_numbers
    ), codes


def filter_to_one_pay_unit(preview: Preview, target: str) -> tuple[Preview, dict[str, list[str]]]:
    """Keep the rows of `preview` whose `target` is in one currency and one pay period.

    Returns the filtered preview, and the `where` setting that selects the same rows: the accepted
    values of each currency or pay period column, by header.
    """
    where = {}
    candidate_keys = [
        key
        for key, column in preview.columns.items()
        if column.distinct_count <= _MAX_UNIT_VARIANTS
    ]
    for key in candidate_keys:
        column = preview.columns[key]
        raw_values = pd.Series(pd.Categorical.from_codes(column.codes, column.variants))
        totals = UnitTotals.from_column(
            raw_values, preview.columns[normalize_header(target)].parsed_numbers
        )
        if unit_values := totals.select_unit_variants(target):
            where[column.name] = unit_values
            preview = preview.filter_rows(raw_values.isin(unit_values).to_numpy())
    return preview, where


def is_observation_time(column: ColumnValues) -> bool:
    """Return whether `column` holds the year or date on which each salary was observed."""
    is_year = (
        names.is_survey_year_header(column.name)
        and column.compute_match_share(names.YEAR_PATTERN) >= 0.99
    )
    is_date = names.is_survey_date_header(column.name) and roles.is_date_column(column)
    return (is_year or is_date) and column.filled_count >= 0.99 * len(column.codes)


def find_latest_observation_time(column: ColumnValues, salary: Vector) -> int | date | None:
    """Return the latest year or date in `column`, or None if its values span at most one year.

    In a column of years, rows whose `salary` is NaN are ignored.
    """
    if column.compute_match_share(names.YEAR_PATTERN) >= 0.99:
        years = np.unique(column.parsed_numbers[np.isfinite(column.parsed_numbers + salary)])
        return int(years[-1]) if len(years) > 1 else None
    days = column.timestamps[find_best_date_orders([column])[0]] // SECONDS_PER_DAY
    first_day, last_day = np.nanmin(days), np.nanmax(days)
    return EPOCH + timedelta(last_day) if last_day - first_day > DAYS_PER_YEAR else None


def find_band_codes(salary: Vector) -> list[int]:
    """Return the distinct values of `salary` if they look like codes for pay ranges, or else [].

    They do if they are a few integers below 100.
    """
    values = np.unique(salary[np.isfinite(salary)])
    is_coded = len(values) <= roles.MAX_BANDS and ((values % 1 == 0) & (abs(values) < 100)).all()
    return values.astype(int).tolist() if is_coded else []


def find_top_code(column: ColumnValues, salary: Vector) -> float | None:
    """Return the highest `salary` if it is so frequent that higher ones were probably capped at it.

    Returns None otherwise, or if `column` has pay ranges or few distinct values.
    """
    values, counts = np.unique(salary[np.isfinite(salary)], return_counts=True)
    if len(values) <= roles.MAX_BANDS or column.is_band.any():
        return None
    is_top_coded = counts[-1] >= max(
        _MIN_TOP_CODE_ROWS, _MIN_TOP_CODE_SHARE * counts.sum(), 2 * counts[-2]
    )
    return float(values[-1]) if is_top_coded else None
