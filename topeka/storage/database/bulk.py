"""Running one SQL statement over many rows, with the fastest load method of each database."""

from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

from topeka.storage.csv_writer import write_rows

BATCH_ROW_COUNT = 100_000
_ROWS_PER_STATEMENT = 190  # of five values; some SQLite builds allow only 999 parameters


def execute_bulk(connection: sa.Connection, sql: str, rows: pa.Table, *constants: Any) -> None:
    """Run the statement `sql` on all of `rows`, in batches.

    In `sql`, the placeholder `{rows}` stands for a table with the columns `column1`, `column2` and
    so on. Each `?` takes one of `constants`, and must come before `{rows}`.
    """
    execute = _execute_with_values if connection.dialect.name == "sqlite" else _execute_with_copy
    for start in range(0, len(rows), BATCH_ROW_COUNT):
        execute(connection, sql, rows.slice(start, BATCH_ROW_COUNT), constants)


def _execute_with_values(
    connection: sa.Connection, sql: str, rows: pa.Table, constants: tuple[Any, ...]
) -> None:
    """Run `sql` on SQLite, binding `rows` in chunks as a VALUES list."""
    values = np.empty(rows.shape, dtype=object)
    for index, column in enumerate(rows.columns):
        values[:, index] = column.to_numpy()  # SQLite stores NaN as NULL
    row_placeholders = f"({','.join('?' * rows.num_columns)})"
    build_statement = cache(
        lambda row_count: sql.format(rows=f"(VALUES {','.join([row_placeholders] * row_count)})")
    )
    driver: Any = connection.connection.driver_connection
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        chunk = values[start : start + _ROWS_PER_STATEMENT]
        driver.execute(build_statement(len(chunk)), (*constants, *chunk.ravel().tolist()))


def _execute_with_copy(
    connection: sa.Connection, sql: str, rows: pa.Table, constants: tuple[Any, ...]
) -> None:
    """Run `sql` on PostgreSQL, after loading `rows` into a temporary table with COPY."""
    types = {pa.float64(): "float8", pa.int64(): "bigint"}
    columns = [
        f"column{number} {types.get(arrow_type, 'text')}"
        for number, arrow_type in enumerate(rows.schema.types, start=1)
    ]
    connection.exec_driver_sql(f"CREATE TEMPORARY TABLE staged ({', '.join(columns)})")
    csv_buffer = pa.BufferOutputStream()
    write_rows(rows, csv_buffer, pyarrow.csv.WriteOptions(include_header=False))
    driver: Any = connection.connection.driver_connection
    with driver.cursor().copy("COPY staged FROM STDIN (FORMAT csv, ENCODING 'UTF8')") as copy:
        # NUL is invalid in text columns.
        copy.write(csv_buffer.getvalue().to_pybytes().replace(b"\0", b""))
    connection.exec_driver_sql("ANALYZE staged")
    connection.exec_driver_sql(sql.format(rows="staged").replace("?", "%s"), constants)
    connection.exec_driver_sql("DROP TABLE staged")
