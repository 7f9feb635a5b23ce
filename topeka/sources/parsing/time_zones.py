"""Resolving a time zone's abbreviation or IANA key, and converting local times to UTC."""

from datetime import timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pandas as pd
from numpy.typing import NDArray

# Hours east of UTC. The North American ones are those of RFC 5322. An abbreviation with several
# common meanings, such as IST or AST, is omitted so that it is rejected.
_OFFSET_HOURS = frozendict(
    {"z": 0, "ut": 0, "utc": 0, "gmt": 0}
    | {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
    | {"akst": -9, "akdt": -8, "hst": -10}
    | {"wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3}
    | {"sgt": 8, "hkt": 8, "jst": 9, "kst": 9}
    | {"awst": 8, "acst": 9.5, "acdt": 10.5, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
)
_REGION_KEYS = frozendict(
    et="America/New_York", ct="America/Chicago", mt="America/Denver", pt="America/Los_Angeles"
)


def find_time_zone(name: str) -> tzinfo | None:
    """Return the zone with the lowercase `name`, or None if there is none."""
    if name in _OFFSET_HOURS:
        return timezone(timedelta(hours=_OFFSET_HOURS[name]))
    key = _REGION_KEYS.get(name) or _load_zone_keys().get(name)
    return ZoneInfo(key) if key else None


def convert_to_utc(local_seconds: NDArray[np.float64], zone: tzinfo) -> NDArray[np.float64]:
    """Return the Unix time of each wall-clock time in `zone`, given in seconds since 1970.

    The result is NaN for a time that a daylight saving transition skips or repeats.
    """
    local_times = pd.DatetimeIndex(np.floor(local_seconds).astype("M8[s]"))
    utc_times = local_times.tz_localize(zone, ambiguous="NaT", nonexistent="NaT").tz_convert(None)
    return np.asarray(local_seconds + (utc_times - local_times).total_seconds())


@cache
def _load_zone_keys() -> dict[str, str]:
    return {key.lower(): key for key in available_timezones() - {"localtime", "Factory"}}
