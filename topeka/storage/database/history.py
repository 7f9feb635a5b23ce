"""Time-based queries on the audience history that tolerate a system clock that was set back."""

from bisect import bisect_left
from collections import Counter
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa

from topeka.storage.database.connection import execute_sql
from topeka.storage.database.runs import format_timestamp, parse_timestamp, read_runs
from topeka.storage.files import SCORING


class MembershipChange(NamedTuple):
    """The number of history rows with one audience, change and reason."""

    audience: str
    change: str
    reason: str
    person_count: int


class TimeFilter(NamedTuple):
    """A filter for the rows that were written at or after `start`.

    It also accepts `backdated_times`: timestamps that may have been written after `start` while the
    system clock was set back.
    """

    start: datetime
    backdated_times: list[datetime]

    def build_condition(self, column: str) -> str:
        """Return an SQL condition that is true if the timestamp in `column` passes this filter."""
        times = ", ".join(
            f"'{format_timestamp(timestamp)}'" for timestamp in (self.start, *self.backdated_times)
        )
        return f"({column} >= '{format_timestamp(self.start)}' OR {column} IN ({times}))"


def has_history(connection: sa.Connection, audience: str) -> bool:
    """Return whether `audience` has any row in the history table."""
    sql = "SELECT 1 FROM audience_history WHERE audience = :audience LIMIT 1"
    return execute_sql(connection, sql, audience=audience).first() is not None


def find_unchanged_since_time(connection: sa.Connection, audience: str) -> datetime | None:
    """Return when `audience` was first published, or None if its members have changed since.

    The history table does not cover the control group, so its size in the run summaries is compared
    instead.
    """
    sql = (
        "SELECT changed_at, change FROM audience_history WHERE audience = :audience UNION "
        "SELECT entered_at, 'entered' FROM control_group WHERE audience = :audience LIMIT 2"
    )
    events = execute_sql(connection, sql, audience=audience).all()
    summaries = [
        run.summary.get("audiences", {}).get(audience) for run in read_runs(connection, SCORING)
    ]
    sizes = {(summary["size"], summary.get("control")) for summary in summaries if summary}
    return parse_timestamp(events[0][0]) if len(events) == 1 and len(sizes) <= 1 else None


def count_membership_changes(connection: sa.Connection, since: datetime) -> list[MembershipChange]:
    """Count the history rows from `since` on by audience, change and reason, most frequent first.

    Rows of one group are written consecutively, so skipping between groups is much faster than
    GROUP BY.
    """
    columns, from_clause = "audience, change, reason", "FROM audience_history WHERE id >= :start"
    first_row_sql = f"SELECT {columns} {from_clause} ORDER BY id LIMIT 1"
    next_group_sql = (
        f"SELECT id {from_clause} AND ({columns}) <> (:audience, :change, :reason) "
        "ORDER BY id LIMIT 1"
    )
    count_sql = f"SELECT count(*) {from_clause} AND id < :end"
    ids = _find_id_range(connection, since)
    counts = Counter[tuple[str, str, str]]()
    start = ids.start
    while group := execute_sql(connection, first_row_sql, start=start).first():
        end = (
            execute_sql(connection, next_group_sql, start=start, **group._mapping).scalar()
            or ids.stop
        )
        counts[tuple(group)] += execute_sql(
            connection, count_sql, start=start, end=end
        ).scalar_one()
        start = end
    return [MembershipChange(*group, person_count) for group, person_count in counts.most_common()]


def _find_id_range(connection: sa.Connection, since: datetime) -> range:
    """Return the range of `audience_history` row ids that were written from `since` on.

    It is found by binary search, because `changed_at` has no index.
    """

    def is_in_range(row_id: int) -> bool:
        sql = "SELECT changed_at FROM audience_history WHERE id >= :row ORDER BY id LIMIT 1"
        return parse_timestamp(execute_sql(connection, sql, row=row_id).scalar_one()) >= since

    max_id = execute_sql(connection, "SELECT max(id) FROM audience_history").scalar() or -1
    return range(bisect_left(range(max_id + 1), True, key=is_in_range), max_id + 1)


def build_time_filter(connection: sa.Connection, since: datetime, now: datetime) -> TimeFilter:
    """Return a filter for the history rows that may have been written at or after `since`.

    A timestamp that is earlier than a preceding one comes from a clock that was set back. Its true
    time is known only to be before the next timestamp that is in order.
    """
    sql = "SELECT changed_at FROM audience_history GROUP BY changed_at ORDER BY max(id)"
    times = [parse_timestamp(timestamp) for (timestamp,) in execute_sql(connection, sql)]
    latest_time, backdated_times = None, list[datetime]()
    for timestamp in (timestamp for timestamp in times if timestamp <= now):
        if latest_time and timestamp < latest_time:
            backdated_times.append(timestamp)
        else:
            latest_time = timestamp
            if timestamp < since:
                backdated_times = []
    return TimeFilter(since, backdated_times)
