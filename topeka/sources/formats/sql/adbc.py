"""Reading a SQLite or PostgreSQL query as Arrow arrays, without creating Python objects.

This uses Arrow Database Connectivity (ADBC), whose own conversions are lossy: it returns
PostgreSQL's money in cents, and rounds a SQLite number to seven digits if its column also holds
text. So the database itself converts each column to integers, floats or text, with the same values
as reading through SQLAlchemy gives.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import starmap
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from adbc_driver_manager import dbapi

from topeka.sources import raw_rows
from topeka.sources.formats.encoding import CHUNK_BYTES
from topeka.sources.raw_rows import Array

# The SQL for a column `{0}`: one expression, or one for its floats and one for its text.
ColumnExpressions = tuple[str, ...]

_SQLITE_ANY_TYPE = (
    "CASE typeof({0}) WHEN 'real' THEN {0} END",
    "CASE WHEN typeof({0}) <> 'real' THEN CAST({0} AS TEXT) END",
)
# Faster expressions. A column with text affinity holds no float, and every number sorts before any
# text.
AS_TEXT: ColumnExpressions = ("CAST({0} AS TEXT)",)
_SQLITE_QUANTITY = (  # whose integers become floats, as an id's must not
    "CASE WHEN +{0} < '' THEN {0} END",
    "CASE WHEN +{0} >= '' THEN CAST({0} AS TEXT) END",
)
_DATE = (  # infinity and years BC keep their own text, which is not parsed as a date
    "CASE WHEN NOT isfinite({0}) OR {0} < '0001-01-01' THEN {0}::text "
    "WHEN {0} = {0}::date THEN to_char({0}, 'YYYY-MM-DD') "
    "ELSE replace(to_char({0}, 'YYYY-MM-DD HH24:MI:SS.US%s'), '.000000', '') END"
)
_POSTGRES_EXPRESSIONS: dict[str, ColumnExpressions] = {
    **dict.fromkeys(("int2", "int4", "int8", "float8", "text", "varchar", "bpchar"), ("{0}",)),
    **dict.fromkeys(("bool", "uuid", "money", "user-defined"), ("{0}::text",)),
    "float4": ("{0}::text::float8",),
    "numeric": (  # whole numbers keep every digit, since they may be ids
        "CASE WHEN {0} <> trunc({0}) OR {0} = 'NaN' THEN {0}::float8 END",
        "CASE WHEN {0} = trunc({0}) AND {0} <> 'NaN' THEN trunc({0})::text END",
    ),
    **dict.fromkeys(("date", "timestamp"), (_DATE % "",)),
    "timestamptz": (_DATE % "TZH:TZM",),
}
_FIRST_USER_TYPE = 16_384  # PostgreSQL numbers its own types below this

ADBC_ERRORS = (dbapi.Error, pa.ArrowException, OSError)


def list_sqlite_expressions(
    connection: sa.Connection, query: str, number_positions: Collection[int]
) -> list[ColumnExpressions]:
    """Return, for each column of `query`, the SQL expressions that select it as floats or text.

    Integers become floats in the columns at `number_positions`, and text in the others. A temporary
    table is created on `connection` to find the columns' type affinities.
    """
    connection.exec_driver_sql(
        f"CREATE TEMP TABLE topeka_probe AS SELECT * FROM ({query}\n) LIMIT 0"
    )
    affinities = connection.exec_driver_sql(
        "SELECT type FROM temp.pragma_table_info('topeka_probe')"
    )

    def choose_expressions(position: int, affinity: str) -> ColumnExpressions:
        if affinity == "TEXT":
            return AS_TEXT
        return _SQLITE_QUANTITY if position in number_positions else _SQLITE_ANY_TYPE

    return list(starmap(choose_expressions, enumerate(affinities.scalars())))


def list_postgres_expressions(description: Sequence[Any]) -> list[ColumnExpressions | None]:
    """Return the SQL expressions that convert each column in the cursor's `description`, or None
    for an unsupported type.
    """
    type_names = (
        "user-defined" if column.type_code >= _FIRST_USER_TYPE else column.type_display
        for column in description
    )
    return [_POSTGRES_EXPRESSIONS.get(re.sub(r"\(.*\)", "", name)) for name in type_names]


def read_chunks(
    engine: sa.Engine,
    query: str,
    column_count: int,
    expressions_by_position: Mapping[int, ColumnExpressions],
) -> Iterator[dict[int, Array]]:
    """Run `query`, which has `column_count` columns, and yield its rows in chunks.

    `expressions_by_position` has the SQL that converts each requested column, by column index. Each
    chunk has an Arrow array for each of those indexes.
    """
    select_list = ", ".join(
        expression.format(f"c{position}")
        for position, expressions in expressions_by_position.items()
        for expression in expressions
    )
    names = ", ".join(f"c{position}" for position in range(column_count))
    with_clause = f"WITH topeka_source({names}) AS ({query}\n)"
    select = f"SELECT {select_list} FROM topeka_source"
    if engine.name == "sqlite":
        batches = _fetch_sqlite_batches(
            engine, with_clause, select, expressions_by_position.values()
        )
    else:
        batches = _fetch_postgres_batches(engine, f"{with_clause} {select}")
    for batch in batches:
        batch.validate(full=True)
        for start in range(0, len(batch), raw_rows.MAX_SPLIT_ROWS):
            arrays = iter(batch.slice(start, raw_rows.MAX_SPLIT_ROWS).columns)
            yield {
                position: _merge_arrays(*(next(arrays) for _ in expressions))
                for position, expressions in expressions_by_position.items()
            }


def _fetch_sqlite_batches(
    engine: sa.Engine, with_clause: str, select: str, columns: Collection[ColumnExpressions]
) -> Iterator[Any]:
    from adbc_driver_sqlite.dbapi import connect

    path = engine.dialect.create_connect_args(engine.url)[0][0]
    with closing(connect(path)) as connection, connection.cursor() as cursor:
        batch_options = {
            "adbc.sqlite.query.batch_rows": str(raw_rows.compute_rows_per_split(len(columns)))
        }
        cursor.adbc_statement.set_options(**batch_options)
        # ADBC infers the types from the first rows, so a dummy row is prepended.
        type_hint_row = ", ".join(
            "''" if expressions == AS_TEXT else "0.5, ''" for expressions in columns
        )
        cursor.execute(f"{with_clause} SELECT {type_hint_row} UNION ALL {select}")
        for batch_index, batch in enumerate(cursor.fetch_record_batch()):
            yield batch if batch_index else batch.slice(1)


def _fetch_postgres_batches(engine: sa.Engine, query: str) -> Iterator[Any]:
    from adbc_driver_postgresql.dbapi import connect
    from psycopg.conninfo import make_conninfo

    options = engine.dialect.create_connect_args(engine.url)[1]
    connection_string = make_conninfo(
        **{name: options[name] for name in options if name != "context"}
    )
    with closing(connect(connection_string)) as connection, connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION READ ONLY")
        batch_options = {"adbc.postgresql.batch_size_hint_bytes": str(CHUNK_BYTES)}
        cursor.adbc_statement.set_options(**batch_options)
        cursor.execute(query)
        yield from cursor.fetch_record_batch()


def _merge_arrays(values: Array, text: Array | None = None) -> Array:
    """Combine a column's floats in `values` and its strings in `text` into one array.

    The result is a struct array with both fields if both have non-null values, or else the array
    that does. If `text` is None, it is `values`.
    """
    if text is None or text.null_count == len(text) > values.null_count:
        return values
    if values.null_count == len(values):
        return text
    return pa.StructArray.from_arrays([values, text], ["float", "text"])
