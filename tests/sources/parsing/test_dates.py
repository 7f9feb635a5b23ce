from datetime import UTC, date, datetime

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.sources.parsing.dates import find_dates, parse_timestamps

TIMESTAMPS = st.datetimes(datetime(2013, 1, 1), datetime(2049, 12, 1)).map(
    lambda timestamp: timestamp.replace(second=0, microsecond=0, tzinfo=UTC)
)
FILE_NAME_FORMATS = {
    "ymd": ["crm_%Y-%m-%d.csv", "%Y/%m/%d/part1.csv", "crm%Y%m%d_%H%M.csv", "%y-%m-%d.csv"],
    "mdy": ["crm_%m-%d-%Y-%H-%M.csv", "v2_%-m_%-d_%Y.csv", "%m%d%Y.csv", "CustomersOf%b%d,%Y.csv"],
    "dmy": ["crm %d.%m.%y.csv", "crm_%d%b%Y.csv", "%-d %B %Y.csv", "%d%m%y.csv"],
}
VALUE_FORMATS = {
    "ymd": [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M",
        "%Y%m%d%H%M%S",
        "%Y%m%d%H%M",
        "%Y/%m/%d %H:%M:%S.000+0000",
    ],
    "mdy": ["%-m/%-d/%Y %-I:%M %p", "%m/%d/%y, %I:%M%p", "%a %b %d %H:%M:%S UTC %Y"],
    "dmy": ["%d.%m.%Y %H:%M", "%a, %d %b %Y %H:%M:%S GMT", "%d-%b-%y %H:%M", "%d.%m.%Y %H.%M"],
}


@settings(derandomize=True, deadline=None)
@given(TIMESTAMPS)
def test_date_is_parsed_in_every_supported_format(timestamp):
    for order, formats in FILE_NAME_FORMATS.items():
        assert {find_dates(timestamp.strftime(date_format))[order] for date_format in formats} == {
            timestamp.date()
        }
    for order, formats in VALUE_FORMATS.items():
        values = [timestamp.strftime(date_format) for date_format in formats]
        for column in (values, values[:1], values[1:2]):
            assert set(parse_timestamps(pa.array(column), (order,))[0]) == {timestamp.timestamp()}


def test_date_is_ambiguous_only_if_both_orders_are_valid():
    assert find_dates("01-02-2027") == {"mdy": date(2027, 1, 2), "dmy": date(2027, 2, 1)}
    assert find_dates("12-31-2026") == {"mdy": date(2026, 12, 31)}
    assert set(find_dates("Q4 2026").values()) == {date(2026, 10, 1)}


@pytest.mark.parametrize("name", ["day10.csv", "marketing.csv", "part-00000-9f1c2019-03ab.csv"])
def test_other_numbers_and_words_are_not_dates(name):
    assert not find_dates(name)


def test_offsets_and_numeric_timestamps_parse_and_other_values_are_nan():
    new_year = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    equivalent_values = [
        "2026-12-31 18:00:00 -06:00",
        "46388",
        "1798761600",
        "1798761600000",
        "20270101",
    ]
    [times] = parse_timestamps(
        pa.array([*equivalent_values, None, "soon", "May", "31/31/2026"]), ("mdy",)
    )
    np.testing.assert_array_equal(times, [new_year] * 5 + [np.nan] * 4)


@pytest.mark.parametrize(
    "text",
    [
        "2027-07-08 17:00:00 UTC",
        "2027-07-08 12:00:00 EST",
        "7/8/2027 10:00 AM PDT",
        "7/8/2027 1:00 p.m. ET",
        "Thu Jul 8 19:00:00 CEST 2027",
        "Thursday, July 8th, 2027 at 6:00pm (CET)",
        "2027-07-08 12:00:00 America/Chicago",
        "2027-07-08T12:00:00[America/Chicago]",
        "2027-07-08 13:00 America/Port_of_Spain",
        "2027-07-08 13:00 America/Port-au-Prince",
        "2027-07-08 14:30 America/St_Johns",
        "2027-07-08 12:00 Etc/GMT+5",
        "2027-07-08 10:00 PST8PDT",
        "PDT 2027-07-08 10:00",
        "2027-07-08 09:00 UTC-8",
        "2027-07-08 22:30 GMT+5:30",
        "2027-07-08 12:00 (UTC −05:00)",
        "2027-07-08 22:30:00 +0530 IST",
        "2027-07-09 07:00 +14",
        "Thu Jul 08 2027 10:00:00 GMT-0700 (Pacific Daylight Time)",
    ],
)
def test_named_time_zone_is_applied(text):
    expected = datetime(2027, 7, 8, 17, tzinfo=UTC).timestamp()
    [times] = parse_timestamps(pa.array([text, "2027-07-08 17:00", None]), ("mdy",))
    np.testing.assert_array_equal(times, [expected, expected, np.nan])


def test_iana_zone_applies_daylight_saving_offset():
    text = pa.array(["2027-01-08 12:00:00.5 America/Chicago", "2027-07-08 12:00 America/Chicago"])
    expected = [datetime(2027, 1, 8, 18, 0, 0, 500_000, UTC), datetime(2027, 7, 8, 17, tzinfo=UTC)]
    assert parse_timestamps(text, ("mdy",))[0].tolist() == [time.timestamp() for time in expected]


@pytest.mark.parametrize(
    "text",
    [
        "2027-07-08 12:00 IST",
        "2027-07-08 12:00 AMT",
        "2027-07-08 12:00 МСК",
        "2027-07-08 12:00 Mars/Olympus",
        "2027-07-08 12:00 Eastern Standard Time",
        "2027-07-08 12:00 EST PST",
        "2027-07-08 12:00 EST+1",
        "2027-07-08 12:00 UTC+25",
        "2027-07-08 PST",
        "2027-11-07 01:30 America/Chicago",  # occurs twice
        "2027-03-14 02:30 America/Chicago",  # does not occur
    ],
)
def test_unknown_or_ambiguous_time_zone_is_rejected(text):
    assert np.isnan(parse_timestamps(pa.array([text]), ("mdy", "dmy"))).all()
