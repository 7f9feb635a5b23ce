"""Detects a column that shows salaries to be in several units, such as hourly and yearly pay."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from topeka.config.toml import format_toml_setting
from topeka.errors import TrainingError
from topeka.regression.columns import Vector, factorize_column
from topeka.sources.columns.selection import split_words
from topeka.sources.parsing.units import (
    ANNUAL_PERIOD,
    HIGH_VALUE_CURRENCIES,
    LOW_VALUE_CURRENCIES,
    Unit,
    parse_unit,
)

_UNIT_HEADER_PATTERN = re.compile(
    r"curr|ccy|unit|period|freq|basis|interval|type|rate|pa(y|id)|salar|wage|comp|hourly|per$"
    r"|w[aä]hrung|devise|moneda"
)
_MIN_YEARLY_SHARE = 0.25  # for yearly pay to be preferred: high earners are seldom paid hourly
_MIN_OTHER_UNIT_SHARE = 0.005  # a smaller share in another unit is treated as ordinary outliers
_MAX_CONVERTED_RATIO = 1.5  # of converted pay in a low-value currency to that in high-value ones
_MIN_COMPARED_ROWS = 5  # in a currency, to compare its typical pay
_CONVERTED_NAME = re.compile(r"(?<!un)(?<!non)(?<!not)converted")


def is_possible_unit_header(header: str) -> bool:
    """Return whether `header` may name a column of currencies or pay periods."""
    return bool(_UNIT_HEADER_PATTERN.search(header.casefold()))


@dataclass(frozen=True)
class UnitTotals:
    """The row count and the sum of log salaries for each currency or pay period in one column.

    `totals` is keyed by the unit's spelling in the column, such as "USD" or "per hour".
    """

    totals: dict[str, Vector] = field(default_factory=dict)

    @classmethod
    def from_column(cls, raw_values: pd.Series[str], salary: Vector) -> UnitTotals:
        """Total the positive values of `salary` by the currency or pay period in `raw_values`."""
        codes, texts = factorize_column(raw_values)
        unit_indices = [index for index, text in enumerate(texts[:1000]) if parse_unit(text)]
        if not unit_indices:
            return cls()
        # A column that marks the hourly workers may be empty for the rest.
        if any(isinstance(parse_unit(texts[index]), int) for index in unit_indices):
            unit_indices += [index for index, text in enumerate(texts) if not text]
        codes = codes.astype(np.intp) % len(texts)
        is_paid = salary > 0
        row_values = None, np.log(salary[is_paid])
        totals = np.array([np.bincount(codes[is_paid], x, len(texts)) for x in row_values], float)
        return cls({texts[index]: totals[:, index] for index in unit_indices if totals[0, index]})

    def __add__(self, other: UnitTotals) -> UnitTotals:
        sums = {text: totals + self.totals.get(text, 0) for text, totals in other.totals.items()}
        return UnitTotals(self.totals | sums)

    def select_unit_variants(self, target: str) -> list[str]:
        """Return the spellings of the unit to train on if the salaries are in several units, or [].

        That unit is yearly pay if at least a quarter of the rows have it, and otherwise the most
        frequent one. `target` is the salary column's name, which may show that the currencies are
        already converted.
        """
        by_unit: dict[Unit | None, Vector] = defaultdict(lambda: np.zeros(2))
        for text, totals in self.totals.items():
            by_unit[_parse_unit(text)] += totals
        main_unit = max(by_unit, key=lambda unit: by_unit[unit][0], default=None)
        row_count = sum(totals[0] for totals in by_unit.values())
        if ANNUAL_PERIOD in by_unit and by_unit[ANNUAL_PERIOD][0] >= _MIN_YEARLY_SHARE * row_count:
            main_unit = ANNUAL_PERIOD
        is_converted = _is_converted_to_one_currency(target, by_unit)

        def is_incompatible_unit(unit: Unit | None) -> bool:
            if isinstance(unit, str) and isinstance(main_unit, str):
                return not is_converted
            if isinstance(unit, int) and isinstance(main_unit, int):
                # A pay frequency is harmless if all salaries are yearly amounts anyway.
                main_log_mean, other_log_mean = (
                    by_unit[period][1] / by_unit[period][0] for period in (main_unit, unit)
                )
                return bool((main_log_mean - other_log_mean) / math.log(unit / main_unit) > 0.75)
            return False

        other_unit_count = sum(
            by_unit[unit][0] for unit in by_unit if unit != main_unit and is_incompatible_unit(unit)
        )
        has_mixed_units = (
            other_unit_count > 1 and other_unit_count >= _MIN_OTHER_UNIT_SHARE * row_count
        )
        return sorted(
            text for text in self.totals if has_mixed_units and _parse_unit(text) == main_unit
        )


def validate_single_pay_unit(columns: dict[str, UnitTotals], target: str) -> None:
    """Raise TrainingError, with the `where` setting to add, if any of `columns` shows that `target`
    is in several units.
    """
    for header, totals in columns.items():
        if variants := totals.select_unit_variants(target):
            unit_values = variants[0] if len(variants) == 1 else variants
            raise TrainingError(
                f"The column '{header}' shows that {target} is in several units, and a model "
                "needs a single unit. To train on one of them, add this line under [training]. If "
                "the salaries are already converted, list every value of the column in it.\n"
                f"  {format_toml_setting('where', {header: unit_values})}"
            )


def _is_converted_to_one_currency(target: str, totals: Mapping[Unit | None, Vector]) -> bool:
    """Return whether the salaries are all in one currency, whichever currency each row names.

    The first rule that applies decides. They are if the column name `target` contains a currency,
    as `salary_in_usd` does. If `totals` has currencies of very different value, they are if the
    typical amounts are similar. Otherwise they are if `target` contains the word "converted".
    """
    target_words = split_words(target)
    if any(isinstance(parse_unit(word), str) for word in target_words):
        return True
    reference = sum((x for unit, x in totals.items() if unit in HIGH_VALUE_CURRENCIES), np.zeros(2))
    log_means = [
        log_sum / row_count
        for unit, (row_count, log_sum) in totals.items()
        if unit in LOW_VALUE_CURRENCIES and row_count >= _MIN_COMPARED_ROWS
    ]
    if log_means and reference[0] >= _MIN_COMPARED_ROWS:
        return bool(max(log_means) - reference[1] / reference[0] < math.log(_MAX_CONVERTED_RATIO))
    return bool(_CONVERTED_NAME.search("".join(target_words)))


def _parse_unit(text: str) -> Unit | None:
    """Return the unit that `text` names, or None. An empty value means yearly pay."""
    return parse_unit(text) if text else ANNUAL_PERIOD
