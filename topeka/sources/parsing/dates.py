"""Parsing dates and timestamps in free-form text, such as file names and column values.

A text such as 01/02/2027 is ambiguous, so there is a separate result for each order of day, month
and year: "mdy", "dmy" or "ymd".
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from topeka.sources.parsing.time_zones import convert_to_utc, find_time_zone
from topeka.sources.raw_rows import Array, match_pattern, set_nulls, try_cast_array

Timestamps = NDArray[np.float64]  # seconds since 1970 in UTC, or NaN

MONTH_FIRST, DAY_FIRST, YEAR_FIRST = DATE_ORDERS = "mdy", "dmy", "ymd"
NO_YEAR = 4  # a leap year, used when the text has no year

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
# The placeholders used in `_DATE_TEMPLATES`, and their patterns.
_PLACEHOLDERS = {
    "<year>": r"((?:19|20)\d\d)",
    "<2>": r"(\d\d)",
    "<n>": r"(\d\d?)(?:st|nd|rd|th)?",
    "<month>": rf"(?<![a-z])({'|'.join(f'{m}|{m[:3]}' for m in _MONTH_NAMES)}|sept)(?![a-z])",
    "<quarter>": r"(?<![a-z])q([1-4])",
    "<mark>": r"(?P<mark>[-_./ ])",
    "<same>": r"(?P=mark)",
    "<gap>": r"[-_./, ]*",
    "<time>": r"(?:t?\d{4}|t?\d{6})?",
    "<end>": r"(?![a-z])",
}
_YEAR_LAST_ORDERS = MONTH_FIRST, DAY_FIRST
# Each template with its possible field orders. The first group that matches a text is used.
_DATE_TEMPLATES: list[dict[str, Sequence[str]]] = [
    {"<year><mark><n><same><n>": ["ymd"], "<n><mark><n><same><year>": _YEAR_LAST_ORDERS},
    {
        "<n><gap><month><gap><year>": ["dmy"],
        "<month><gap><n>(?!\\d)<gap><year>": ["mdy"],
        "<year><gap><month><gap><n>": ["ymd"],
    },
    {"<year><2><2><time>": ["ymd"]},
    {"<2><2><year><time>": _YEAR_LAST_ORDERS},
    {"<month><gap><year>": ["my"], "<year><gap><month>": ["ym"]},
    {"<quarter><gap><year>": ["qy"], "<year><gap><quarter>": ["yq"]},
    {"<n><mark><n><same><2><end>": DATE_ORDERS, "<n><gap><month><gap><2>": ["dmy"]},
    {"<year><mark><n><end>": ["ym"], "<n><mark><year><end>": ["my"]},
    {"<year><2><end>": ["ym"]},
    {"<2><2><2><end>": DATE_ORDERS},
    {"<month><gap><n>": ["md"], "<n><gap><month>": ["dm"], "<2>[-_.]<2><end>": ["md", "dm"]},
    {"<month>": ["m"]},
]
_TIME_OF_DAY = (
    r"^(?P<before>.*?)t?(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?[\s\pZ]*"
    r"(?P<half>[ap]\.?m\b)?"
    r"(?:[.\s\pZ(]*(?:utc|gmt)?\s*(?P<sign>[+−-])(?P<hours>1[0-4]|0?\d):?(?P<minutes>[0-5]\d)?\b)?"
    r"(?P<after>.*)$"
)
_WEEKDAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# The words of a timestamp that are not a time zone's name. A weekday or month may be abbreviated.
_DATE_WORDS = re.compile(
    r"(?<![^\W\d_])(?<![a-z][/_])(?:st|nd|rd|th|[qth]|at|of|on|the|uhr|"
    + "|".join(name[:n] for name in (*_MONTH_NAMES, *_WEEKDAY_NAMES) for n in (3, 4, 5, 9))
    + r")(?![^\W\d_])"
)
_ZONE_NAME = re.compile(r"[^\W\d_][\w/+−-]*(?: *[+−-]\d+)?")
_COMPACT_FORM_REWRITES = [
    (r"^(\d{3}(?:19|20)\d\d)(?:\.0)?$", r"0\1"),  # 04202013, after a spreadsheet
    (r"^((?:19|20)\d{6})[T_ ]?(\d\d)(\d\d)(\d\d)(\D|$)", r"\1 \2:\3:\4\5"),
    (r"^((?:19|20)\d{6})[T_ ]?(\d\d)(\d\d)$", r"\1 \2:\3"),
    (r"(\d{4} \d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3"),
    (r"(\d{4} \d\d?)\.(\d\d)", r"\1:\2"),
]
_LAST_TWO_DIGIT_YEAR = 2049  # so 50 is 1950, as in spreadsheets
SECONDS_PER_DAY = 86_400
_EXCEL_UNIX_EPOCH = 25_569  # the Excel serial date of 1 January 1970
_MAX_SERIAL_DAYS, _MAX_UNIX_SECONDS = 1e6, 1e11  # both are thousands of years from now


@lru_cache(maxsize=1 << 16)
def find_dates(text: str, max_birth_year: int | None = None) -> dict[str, date]:
    """Return the last date in `text`, keyed by each order ("mdy", "dmy", "ymd") that makes it
    valid.

    Returns {} if there is no date. With `max_birth_year`, it is a date of birth: a two-digit year
    is the latest one up to `max_birth_year`, and a missing day is the 28th instead of the 1st.
    """
    spaced_text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()
    for templates in _DATE_TEMPLATES:
        candidates = [
            (match.span(), dates)
            for template, orders in templates.items()
            for match in _compile_template(template).finditer(spaced_text)
            if (dates := _interpret_match(match, orders, max_birth_year))
        ]
        end, last_dates = 0, {}
        for span, dates in sorted(candidates, key=lambda candidate: candidate[0]):
            if span[0] >= end:  # 12-31-2026-10-15 holds no 2026-10-15
                end, last_dates = span[1], dates
        if last_dates:
            return last_dates
    return {}


def strip_dates(text: str) -> str:
    """Return only the letters of `text`, in lower case and without month names."""
    return re.sub(rf"{_PLACEHOLDERS['<month>']}|[\W\d_]", "", text.casefold())


def parse_timestamps(
    text: Array, orders: tuple[str, ...], max_birth_year: int | None = None
) -> list[Timestamps]:
    """Parse `text` as Unix times, and return one array for each date order in `orders`, such as
    "mdy".

    A value that cannot be parsed is NaN. A value with neither an offset nor a time zone's name is
    taken to be in UTC. For dates of birth, `max_birth_year` is the latest year that two digits can
    mean.
    """
    for zone in (None, "UTC"):
        if (iso_timestamps := try_cast_array(text, pa.timestamp("us", zone))) is not None:
            microseconds = iso_timestamps.cast(pa.int64())
            return [np.asarray(microseconds.cast(pa.float64(), safe=False)) / 1e6] * len(orders)
    for pattern, replacement in _COMPACT_FORM_REWRITES:
        if match_pattern(text, pattern).any():
            text = pc.replace_substring_regex(text, pattern, replacement)
    is_numeric = match_pattern(text, r"^\d+(\.\d+)?$") & ~match_pattern(text, r"^\d{8}$")
    numbers = np.asarray(set_nulls(text, ~is_numeric).cast(pa.float64()))
    lowercase_text = pc.utf8_lower(set_nulls(text, is_numeric)).cast(pa.string())
    fields = pc.extract_regex(lowercase_text, _TIME_OF_DAY)
    time_fields = dict(zip(fields.type.names, fields.flatten(), strict=True))
    date_texts = pc.binary_join_element_wise(time_fields["before"], time_fields["after"], " ")
    date_texts = pc.coalesce(date_texts, lowercase_text).fill_null("").dictionary_encode()
    dates_and_zones = [
        _split_zone_name(date_text) for date_text in date_texts.dictionary.to_pylist()
    ]
    dates = [find_dates(date_text, max_birth_year) for date_text, _ in dates_and_zones]
    zone_names = pa.array([name for _, name in dates_and_zones], pa.string()).dictionary_encode()
    seconds = _compute_seconds_since_midnight(time_fields)
    times_by_order = []
    for order in orders:
        midnights = np.array([_to_unix_time(dates_by_order.get(order)) for dates_by_order in dates])
        times = midnights[date_texts.indices] + seconds
        times = _apply_zones(times, zone_names.take(date_texts.indices), time_fields)
        times_by_order.append(np.where(is_numeric, _convert_numeric_timestamps(numbers), times))
    return times_by_order


def _split_zone_name(text: str) -> tuple[str, str | None]:
    """Split `text` into its date and its remaining words, which are taken as a time zone's name
    (None if there are none).
    """
    masked_text = _DATE_WORDS.sub(lambda word: " " * len(word[0]), text)
    if not (words := list(_ZONE_NAME.finditer(masked_text))):
        return text, None
    start, end = words[0].start(), words[-1].end()
    return f"{text[:start]} {text[end:]}", text[start:end]


def _apply_zones(times: Timestamps, zone_names: Array, time_fields: dict[str, Array]) -> Timestamps:
    """Convert the local `times` to UTC, from the time zone that each has in `zone_names`.

    `time_fields` has the parts of each time of day. A time with no zone name, or with a numeric
    offset, is unchanged. The result is NaN for an unknown zone, and for a date without a time of
    day in a zone other than UTC.
    """
    if not len(zone_names.dictionary):
        return times
    codes = np.asarray(zone_names.indices.fill_null(-1))
    # A numeric offset overrides the name beside it, as in "-0800 (PST)".
    is_named = (codes >= 0) & ~match_pattern(time_fields["sign"], ".") & ~np.isnan(times)
    has_time_of_day = match_pattern(time_fields["hour"], ".")
    result = np.where(is_named, np.nan, times)
    for code, name in enumerate(zone_names.dictionary.to_pylist()):
        if zone := find_time_zone(name):
            # Without a time of day, a date in another zone spans two UTC dates.
            row_mask = is_named & (codes == code) & (has_time_of_day | (zone == UTC))
            result[row_mask] = convert_to_utc(times[row_mask], zone)
    return result


@lru_cache
def _compile_template(template: str) -> re.Pattern[str]:
    """Compile a date `template`, such as `<year><gap><month>`, to a regular expression."""
    pattern = re.sub(r"<\w+>", lambda part: _PLACEHOLDERS[part[0]], template)
    return re.compile(
        rf"(?<!\d)(?:{pattern})(?!\d)" if template[1] in "yn2" else rf"{pattern}(?!\d)"
    )


def _interpret_match(
    match: re.Match[str], orders: Sequence[str], max_birth_year: int | None
) -> dict[str, date]:
    """Return the valid dates that `match` can represent, keyed by "mdy", "dmy" or "ymd".

    Each of `orders` is a possible meaning of the match's groups, such as "dm" for day and month. If
    there is only one, its date is returned under all three keys. `max_birth_year` is as in
    `find_dates`.
    """
    parts = [part for part in match.groups() if part.isalnum()]
    dates_by_order: dict[str, date] = {}
    for order in orders:
        fields = {name: _parse_date_field(part) for name, part in zip(order, parts, strict=True)}
        year, max_year = fields.get("y", NO_YEAR), max_birth_year or _LAST_TWO_DIGIT_YEAR
        if "y" in fields and year < 100:
            year = max_year - (max_year - year) % 100
        month = 3 * fields["q"] - 2 if "q" in fields else fields["m"]
        with suppress(ValueError):
            day = date(year, month, fields.get("d", 28 if max_birth_year else 1))
            dates_by_order |= {
                candidate_order: day
                for candidate_order in DATE_ORDERS
                if len(orders) == 1 or candidate_order.startswith(order)
            }
    return dates_by_order


def _parse_date_field(text: str) -> int:
    """Return the number in `text`, or the month's number if `text` is a month's name."""
    if text.isdigit():
        return int(text)
    return [month_name[:3] for month_name in _MONTH_NAMES].index(text[:3]) + 1


def _to_unix_time(day: date | None) -> float:
    """Return the Unix time of midnight UTC on `day`, or NaN if `day` is None or has no year."""
    if day is None or day.year == NO_YEAR:
        return np.nan
    return (day - date(1970, 1, 1)).total_seconds()


def _compute_seconds_since_midnight(time_fields: dict[str, Array]) -> Timestamps:
    """Return each time in `time_fields` as seconds since midnight, minus any numeric UTC offset."""

    def parse_field(name: str) -> Timestamps:
        return np.asarray(pc.utf8_lpad(time_fields[name].fill_null(""), 1, "0").cast(pa.float64()))

    hour = parse_field("hour")
    is_twelve_hour = match_pattern(time_fields["half"], "m")
    is_afternoon = match_pattern(time_fields["half"], "p")
    hour = np.where(is_twelve_hour, hour % 12, hour) + np.where(is_afternoon, 12, 0)
    sign = np.where(match_pattern(time_fields["sign"], "[−-]"), -1, 1)
    offset = sign * (60 * parse_field("hours") + parse_field("minutes"))
    return np.asarray(60 * (60 * hour + parse_field("minute") - offset) + parse_field("second"))


def _convert_numeric_timestamps(numbers: Timestamps) -> Timestamps:
    """Convert `numbers` to Unix times. By its magnitude, each is an Excel serial date, or seconds
    or milliseconds since 1970.
    """
    magnitude_masks = [numbers < _MAX_SERIAL_DAYS, numbers < _MAX_UNIX_SECONDS]
    return np.select(
        magnitude_masks, [(numbers - _EXCEL_UNIX_EPOCH) * SECONDS_PER_DAY, numbers], numbers / 1e3
    )
