"""Read an audience's changes since a given time, to update a list that was exported earlier."""

from dataclasses import dataclass
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from topeka.audience.history import OPTED_OUT
from topeka.schemas.score_file import CONSUMER_ID
from topeka.storage.database import tables
from topeka.storage.database.history import build_time_filter


@dataclass(frozen=True)
class AudienceChanges:
    """All changes to an audience since a given time.

    Changes that were later undone are included, because a list may have been exported in between.
    """

    entered: pa.Table
    left: pa.Table
    opted_out: pa.Table
    former_contacts: pa.Table
    joined_control: pa.Table  # joined the control group, and are still in it


def read_audience_changes(
    connection: sa.Connection, audience: str, start: datetime, now: datetime
) -> AudienceChanges:
    """Read how `audience` has changed since `start`.

    The result has the ids that entered, left, opted out or joined the control group, and the emails
    and phones that members no longer have.
    """
    since = build_time_filter(connection, start, now)
    return AudienceChanges(
        tables.read_changed_ids(connection, audience, tables.ENTERED, since),
        tables.read_changed_ids(connection, audience, tables.LEFT, since),
        tables.read_changed_ids(connection, audience, tables.LEFT, since, OPTED_OUT),
        tables.read_former_contacts(connection, audience, since),
        tables.read_new_control_ids(connection, audience, since),
    )


def has_id_in(rows: pa.Table, other_rows: pa.Table) -> pa.ChunkedArray:
    """Return a mask of the `rows` whose consumer id also occurs in `other_rows`."""
    return pc.is_in(rows[CONSUMER_ID], other_rows[CONSUMER_ID])
