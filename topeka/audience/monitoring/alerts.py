"""Conditions that do not fail a scoring run, but that `score`, `status` and the webhook report."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

from topeka.config.settings import Monitor
from topeka.formatting import format_local_time
from topeka.storage.manifest import AudienceSize, Trends

DECLINE_WINDOW = timedelta(days=30)
MAX_DECLINE = 1 / 3  # of an audience's peak size within DECLINE_WINDOW
NOISE_DEVIATIONS = 3  # standard deviations of an audience's size, as a Poisson count


@dataclass(frozen=True)
class Alert:
    kind: Literal["stale_source", "audience_decline"]
    headline: str
    detail: str


def append_size(history: Sequence[AudienceSize], day: date, size: int) -> tuple[AudienceSize, ...]:
    """Return `history` with an audience's `size` on `day` appended, for detecting a decline.

    Entries that are over 30 days old, or not larger than `size`, are dropped, and each day keeps
    only its largest earlier entry. The sizes in the result therefore decrease: the first is the
    30-day peak, and the last is `size`.
    """
    peaks_by_day: dict[date, AudienceSize] = {}
    for entry in history:
        if entry.size > size and day - entry.day <= DECLINE_WINDOW:
            peaks_by_day.setdefault(entry.day, entry)
    return (*peaks_by_day.values(), AudienceSize(day=day, size=size))


def find_alerts(trends: Trends, monitor: Monitor) -> list[Alert]:
    """Return the alerts for a stale consumer source and for each shrinking audience."""
    return [*_find_stale_source(trends, monitor), *_find_declines(trends)]


def _find_stale_source(trends: Trends, monitor: Monitor) -> Iterator[Alert]:
    # The age is measured at the last run, since a newer export may be waiting for the next one.
    limit_hours = monitor.source_stale_after_hours
    if not (limit_hours and trends.scored_at and trends.source_modified_at):
        return
    age_hours = (trends.scored_at - trends.source_modified_at) / timedelta(hours=1)
    if age_hours > limit_hours:
        yield Alert(
            "stale_source",
            "The consumer source is stale.",
            f"Its newest data is from {format_local_time(trends.source_modified_at)}, "
            f"{age_hours:,.0f} hours before the last scoring, so recent opt-outs may be missing. "
            f"Check the export. If it is less frequent, raise [monitor] source_stale_after_hours "
            f"from {limit_hours:g}, or set it to false.",
        )


def _find_declines(trends: Trends) -> Iterator[Alert]:
    for name, history in trends.sizes.items():
        peak, current = history[0], history[-1]
        limit = max(MAX_DECLINE * peak.size, NOISE_DEVIATIONS * math.sqrt(peak.size))
        if peak.size - current.size > limit:
            yield Alert(
                "audience_decline",
                f"The audience {name} is shrinking.",
                f"Its rule selected {peak.size:,} people on {peak.day} and {current.size:,} on "
                f"{current.day}. The table audience_history has the reasons. If the decline is "
                "real, run `topeka score --force` to start a new baseline.",
            )
