"""The chronological order of the consumer files, inferred from dates and numbers in their names."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from itertools import pairwise

import numpy as np

from topeka.sources.files.inputs import build_natural_sort_key
from topeka.sources.parsing.dates import DATE_ORDERS, DAY_FIRST, MONTH_FIRST, NO_YEAR, find_dates
from topeka.storage.manifest import ConsumerFile

FileOrder = tuple[ConsumerFile, ...]  # the oldest first

# If parsed in the wrong order, 26-12-31 and 27-01-01 are thirty years apart.
_LIKELY_SPAN_DAYS = 5 * 365
_SIX_DIGITS = re.compile(r"(?<!\d)\d{6}(?!\d)")
_AM_PM_TIME = re.compile(r"(?<=[ _t])(\d\d?)((?:[.:-]\d\d){0,2}) ?([ap])m(?![a-z])")


@dataclass(frozen=True)
class FileOrders:
    """The order of the files, and the other orders that their names and dates allow."""

    chosen: FileOrder
    alternatives: list[FileOrder]  # as likely as the chosen one
    undated_first: list[FileOrder]  # less likely: undated names normally keep their index

    @property
    def possible_orders(self) -> list[FileOrder]:
        """Every possible order, the chosen one first."""
        return [self.chosen, *self.alternatives, *self.undated_first]


def infer_file_orders(files: Iterable[ConsumerFile], date_order: str | None) -> FileOrders:
    """Return the most likely order of `files`, oldest first, and the other possible orders.

    Files are ordered by the dates in their names, and otherwise by natural sort order. `date_order`
    is the configured order of day and month, if any. Each returned file has `day_first` set to the
    way its `updated` column is parsed in that order.
    """
    files_by_name = {
        file.name: file for file in sorted(files, key=lambda file: _build_sort_key(file.name))
    }
    dates_by_name = {name: dates for name in files_by_name if (dates := find_dates(name))}
    unambiguous_dates = {
        name: dates for name, dates in dates_by_name.items() if _has_unambiguous_date(name)
    }
    if unambiguous_dates or len(dates_by_name) < len(files_by_name):
        dates_by_name = unambiguous_dates
    orders = _list_name_orders(dates_by_name, date_order)
    may_be_numbered = (
        not date_order and not unambiguous_dates and any(map(_SIX_DIGITS.search, dates_by_name))
    )
    if may_be_numbered and list(dates_by_name) not in orders:
        orders.append(list(dates_by_name))
    full_orders = [
        _reorder_dated_names(list(files_by_name), order, dates_by_name) for order in orders
    ]
    date_orders = _infer_updated_date_orders(files_by_name)
    chosen, *alternatives = [
        tuple(_apply_date_order(files_by_name[name], column_order) for name in names)
        for names in full_orders
        for column_order in date_orders
    ]
    undated_first = tuple(sorted(chosen, key=lambda file: file.name in dates_by_name))
    return FileOrders(chosen, alternatives, [] if undated_first == chosen else [undated_first])


def _build_sort_key(name: str) -> tuple[object, ...]:
    """Return a natural sort key, in which `crm (1).csv` follows `crm.csv` and 1 PM follows 9 AM."""
    stem = re.sub(r"(\.[a-z]\w*)+$", "", name.casefold())
    in_24_hours = _AM_PM_TIME.sub(
        lambda match: f"{int(match[1]) % 12 + 12 * (match[3] == 'p')}{match[2]}", stem
    )
    return build_natural_sort_key(in_24_hours)[0], build_natural_sort_key(name)


def _has_unambiguous_date(name: str) -> bool:
    """Return whether `name` has a date with a year, other than a six-digit number.

    A month's name, 01-02 or 101230 counts as a date only if every file name has a date.
    """
    return any(day.year != NO_YEAR for day in find_dates(_SIX_DIGITS.sub("", name)).values())


def _list_name_orders(
    dates_by_name: Mapping[str, Mapping[str, date]], date_order: str | None
) -> list[list[str]]:
    """Return each plausible chronological order of the file names in `dates_by_name`.

    `dates_by_name` has each name's date under each order of day, month and year. The configured
    `date_order` is preferred, and so are interpretations that span at most five years.
    """
    if not dates_by_name:
        return [[]]
    possible_orders = [
        order for order in DATE_ORDERS if all(order in dates for dates in dates_by_name.values())
    ]
    if date_order and date_order in (possible_orders or DATE_ORDERS):
        possible_orders = [date_order]
    interpretations = [
        {name: dates.get(order) or min(dates.values()) for name, dates in dates_by_name.items()}
        for order in possible_orders or DATE_ORDERS
    ]
    likely_interpretations = [
        days
        for days in interpretations
        if (max(days.values()) - min(days.values())).days <= _LIKELY_SPAN_DAYS
    ]
    orders: list[list[str]] = []
    for days in likely_interpretations or interpretations:
        names = sorted(days, key=days.__getitem__)
        for order in (names, _rotate_at_longest_gap(names, days)):
            if order not in orders:
                orders.append(order)
    return orders


def _rotate_at_longest_gap(names: list[str], days: Mapping[str, date]) -> list[str]:
    """Rotate the sorted file `names` to start after the longest gap between their `days`.

    This applies only to dates without a year, since such a series may cross a year boundary, as in
    December followed by January.
    """
    if days[names[0]].year != NO_YEAR:
        return names
    gaps = [(days[later] - days[earlier]).days for earlier, later in pairwise(names)]
    start = int(np.argmax([366 - sum(gaps), *gaps]))
    return names[start:] + names[:start]


def _reorder_dated_names(
    names: list[str], order: list[str], dates_by_name: Mapping[str, object]
) -> list[str]:
    """Return `names` with the dated ones sorted into `order`. Undated ones keep their index."""
    ordered_names = iter(order)
    return [next(ordered_names) if name in dates_by_name else name for name in names]


def _infer_updated_date_orders(files: Mapping[str, ConsumerFile]) -> list[str]:
    """Return the orders of day and month to try for ambiguous dates in the `updated` column.

    If the values in `files` require exactly one order, only that order is returned.
    """
    observed_orders = {
        order for file in files.values() for order in file.detected_columns.date_orders
    }
    if len(definite_orders := observed_orders & {MONTH_FIRST, DAY_FIRST}) == 1:
        return list(definite_orders)
    return [MONTH_FIRST, DAY_FIRST] if observed_orders else [MONTH_FIRST]


def _apply_date_order(file: ConsumerFile, order: str) -> ConsumerFile:
    """Return `file` with `day_first` set to how its `updated` column must be parsed.

    The file's own values decide if they require exactly one order of day and month. Otherwise
    `order` does.
    """
    file_date_orders = file.detected_columns.date_orders & {MONTH_FIRST, DAY_FIRST}
    day_first = DAY_FIRST in (file_date_orders if len(file_date_orders) == 1 else {order})
    return file if file.day_first == day_first else file.replace_fields(day_first=day_first)
