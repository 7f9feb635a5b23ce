"""Reading and changing the members, history, former contacts, tombstones and quarantine."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from topeka.storage.database.bulk import BATCH_ROW_COUNT, execute_bulk
from topeka.storage.database.connection import CONTROL, TARGET, execute_sql
from topeka.storage.database.history import TimeFilter
from topeka.storage.database.runs import parse_timestamp

SCORE_COLUMNS = ("predicted_salary", "salary_low", "salary_high", "chance")
ENTERED, LEFT = "entered", "left"

_PERSONAL_DATA_TABLES = (TARGET, CONTROL, "audience_history", "topeka_former_contacts")
_CONTACT_COLUMNS = ["consumer_id", "email", "phone"]
_TYPES = dict.fromkeys(SCORE_COLUMNS, pa.float64()) | {"model_version": pa.int64()}


def read_members(
    connection: sa.Connection, table: str, audience: str, columns: Sequence[str] = ()
) -> pa.Table:
    """Return `consumer_id` and `columns` for the rows of `audience` in `table`."""
    names = ["consumer_id", *columns]
    # The cast gives a time the same type in both databases.
    expressions = [f"CAST({name} AS text)" if name == "entered_at" else name for name in names]
    sql = f"SELECT {', '.join(expressions)} FROM {table} WHERE audience = :audience"
    return _fetch_table(connection, sql, names, audience=audience)


def write_members(
    connection: sa.Connection,
    table: str,
    audience: str,
    rows: pa.Table,
    version: int,
    timestamp: str,
) -> None:
    """Insert the members in `rows` into `audience` in `table`, or update their scores.

    `version` is the model version. `timestamp` becomes the `entered_at` of new members only.
    """
    assignments = ", ".join(
        f"{name} = excluded.{name}" for name in (*SCORE_COLUMNS, "model_version")
    )
    execute_bulk(
        connection,
        f"INSERT INTO {table} (audience, model_version, entered_at, consumer_id, "
        f"{', '.join(SCORE_COLUMNS)}) SELECT ?, ?, ?, * FROM {{rows}} WHERE true "
        f"ON CONFLICT (audience, consumer_id) DO UPDATE SET {assignments}",
        rows.select(["consumer_id", *SCORE_COLUMNS]),
        audience,
        version,
        timestamp,
    )


def remove_members(connection: sa.Connection, table: str, audience: str, rows: pa.Table) -> None:
    """Delete the ids in `rows` from `audience` in `table`."""
    sql = f"DELETE FROM {table} WHERE audience = ? AND consumer_id IN (SELECT * FROM {{rows}})"
    execute_bulk(connection, sql, rows.select(["consumer_id"]), audience)


def write_history(
    connection: sa.Connection,
    audience: str,
    change: str,
    reason: str,
    rows: pa.Table,
    timestamp: str,
) -> None:
    """Append a history row with `change` and `reason` for each id in `rows`."""
    sql = (
        "INSERT INTO audience_history (audience, change, reason, changed_at, consumer_id) "
        "SELECT ?, ?, ?, ?, * FROM {rows}"
    )
    execute_bulk(connection, sql, rows.select(["consumer_id"]), audience, change, reason, timestamp)


def read_changed_ids(
    connection: sa.Connection, audience: str, change: str, since: TimeFilter, reason: str = "%"
) -> pa.Table:
    """Return the distinct ids that entered or left `audience` in the period `since`.

    `change` is "entered" or "left". `reason` is an SQL LIKE pattern for the history row's reason.
    """
    sql = (
        "SELECT DISTINCT consumer_id FROM audience_history WHERE audience = :audience "
        f"AND change = :change AND {since.build_condition('changed_at')} AND reason LIKE :reason"
    )
    return _fetch_table(
        connection, sql, ["consumer_id"], audience=audience, change=change, reason=reason
    )


def read_new_control_ids(connection: sa.Connection, audience: str, since: TimeFilter) -> pa.Table:
    """Return the ids that entered the control group of `audience` in the period `since`."""
    condition = since.build_condition("entered_at")
    sql = f"SELECT consumer_id FROM {CONTROL} WHERE audience = :audience AND {condition}"
    return _fetch_table(connection, sql, ["consumer_id"], audience=audience)


def read_history(connection: sa.Connection, consumer_id: str) -> Iterator[dict[str, Any]]:
    """Yield the history rows of `consumer_id`, oldest first."""
    sql = (
        "SELECT audience, change, reason, changed_at FROM audience_history "
        "WHERE consumer_id = :person ORDER BY id"
    )
    for row in execute_sql(connection, sql, person=consumer_id).mappings():
        yield {**row, "changed_at": parse_timestamp(row["changed_at"])}


def read_member(
    connection: sa.Connection, table: str, audience: str, consumer_id: str
) -> dict[str, Any] | None:
    """Return the id's row in one audience of `table`, or None if it is not a member."""
    sql = f"SELECT * FROM {table} WHERE audience = :audience AND consumer_id = :person"
    row = execute_sql(connection, sql, audience=audience, person=consumer_id).mappings().first()
    return {**row, "entered_at": parse_timestamp(row["entered_at"])} if row else None


def write_former_contacts(
    connection: sa.Connection, audience: str, rows: pa.Table, timestamp: str
) -> None:
    """Store contacts that left `audience`, so that they can be removed from exported lists."""
    sql = "INSERT INTO topeka_former_contacts SELECT ?, ?, * FROM {rows}"
    execute_bulk(connection, sql, rows.select(_CONTACT_COLUMNS), audience, timestamp)


def read_former_contacts(
    connection: sa.Connection, audience: str | None = None, since: TimeFilter | None = None
) -> pa.Table:
    """Return the ids, emails and phones that were removed from `audience` in the period `since`.

    If `since` is None, `audience` is ignored, and the former contacts of all audiences are
    returned.
    """
    sql = f"SELECT {', '.join(_CONTACT_COLUMNS)} FROM topeka_former_contacts"
    if since is None:
        return _fetch_table(connection, sql, _CONTACT_COLUMNS)
    sql += f" WHERE audience = :audience AND {since.build_condition('retired_at')}"
    return _fetch_table(connection, sql, _CONTACT_COLUMNS, audience=audience)


def read_former_contacts_by_id(connection: sa.Connection, consumer_id: str) -> list[dict[str, Any]]:
    """Return the former contacts of `consumer_id`, oldest first."""
    sql = "SELECT * FROM topeka_former_contacts WHERE consumer_id = :person ORDER BY retired_at"
    rows = execute_sql(connection, sql, person=consumer_id).mappings()
    return [{**row, "retired_at": parse_timestamp(row["retired_at"])} for row in rows]


def read_ids(connection: sa.Connection) -> pa.ChunkedArray:
    """Return the distinct ids in all tables that contain personal data."""
    sql = " UNION ".join(f"SELECT consumer_id FROM {table}" for table in _PERSONAL_DATA_TABLES)
    return _fetch_table(connection, sql, ["consumer_id"])["consumer_id"]


def delete_ids(connection: sa.Connection, ids: pa.Array) -> None:
    """Delete the rows of `ids` from the member, history and former contact tables."""
    for table in _PERSONAL_DATA_TABLES:
        sql = f"DELETE FROM {table} WHERE consumer_id IN (SELECT * FROM {{rows}})"
        execute_bulk(connection, sql, pa.table({"consumer_id": ids}))


def clear_former_contacts(connection: sa.Connection, column: str, values: pa.Array) -> None:
    """Set `column`, which is "email" or "phone", to NULL wherever it holds one of `values`."""
    sql = (
        f"UPDATE topeka_former_contacts SET {column} = NULL "
        f"WHERE {column} IN (SELECT * FROM {{rows}})"
    )
    execute_bulk(connection, sql, pa.table({column: values}))


def insert_tombstones(connection: sa.Connection, tombstones: pa.Table) -> None:
    """Insert `tombstones` into `topeka_forgotten`, skipping those that it already has."""
    sql = "INSERT INTO topeka_forgotten SELECT * FROM {rows} WHERE true ON CONFLICT DO NOTHING"
    execute_bulk(connection, sql, tombstones)


def read_tombstone_rows(connection: sa.Connection) -> Sequence[Any]:
    """Return the digest, salt and bucket of every row of `topeka_forgotten`."""
    return execute_sql(connection, "SELECT digest, salt, bucket FROM topeka_forgotten").all()


def clear_quarantine(
    connection: sa.Connection, flow: str, sources: Sequence[str] | None = None
) -> None:
    """Delete the quarantine rows of `flow` for `sources`, or for all sources if it is None."""
    if sources is None:
        execute_sql(connection, "DELETE FROM quarantine WHERE flow = :flow", flow=flow)
    else:
        sql = "DELETE FROM quarantine WHERE flow = ? AND source IN (SELECT * FROM {rows})"
        execute_bulk(connection, sql, pa.table({"source": sources}), flow)


def write_quarantine(
    connection: sa.Connection, flow: str, source: str, validation_errors: pa.Table
) -> None:
    """Insert the `validation_errors` of one `source` into the quarantine table."""
    sql = (
        "INSERT INTO quarantine (flow, source, row_number, column_name, reason) "
        "SELECT ?, ?, * FROM {rows}"
    )
    execute_bulk(connection, sql, validation_errors, flow, source)


def _fetch_table(connection: sa.Connection, sql: str, names: list[str], **values: Any) -> pa.Table:
    """Run `sql` and return its result as an Arrow table with the columns `names`."""
    schema = pa.schema({name: _TYPES.get(name, pa.large_string()) for name in names})
    result = connection.execute(sa.text(sql).execution_options(yield_per=BATCH_ROW_COUNT), values)
    batches = [
        pa.record_batch(list(zip(*rows, strict=True)), schema=schema)
        for rows in result.partitions(BATCH_ROW_COUNT)
    ]
    return pa.Table.from_batches(batches, schema)
