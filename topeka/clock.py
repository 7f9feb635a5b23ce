"""Reading the current date and time. Other modules receive it as an argument, so that tests can set
it.
"""

from collections.abc import Callable
from datetime import UTC, datetime

Clock = Callable[[], datetime]  # for a function that may wait for a lock before it acts


def get_current_time() -> datetime:
    """Return the current time in UTC."""
    return datetime.now(UTC)  # noqa: TID251
