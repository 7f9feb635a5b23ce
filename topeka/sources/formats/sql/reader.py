"""Streaming a SQL table or query through ADBC where that is lossless, or else SQLAlchemy."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import sqlalchemy as sa

from topeka.config.credentials import read_secret
from topeka.errors import TopekaError, TransientError
from topeka.sources import raw_rows
from topeka.sources.columns.selection import RAW, ReadOptions, locate_columns
from topeka.sources.formats.sql import adbc
from topeka.sources.formats.sql.errors import is_login_failure, is_transient_error
from topeka.sources.raw_rows import Array, RawRows, build_array

ResultChunk = tuple[tuple[str, ...], dict[str, Array]]  # the result's headers and requested columns

_VERBATIM_SQL_OPTIONS = {"no_parameters": True}  # so that % and : keep their meaning in SQL


def read_rows(options: ReadOptions) -> Iterator[RawRows]:
    """Run the source's query or select from its table, and yield the raw rows in splits."""
    engine = _create_engine(options)
    try:
        with engine.connect() as connection:
            if engine.name == "postgresql":
                connection.execution_options(postgresql_readonly=True)
            headers, query = _build_query(connection, options)
            adbc_chunks = _try_read_with_adbc(connection, query, options)
            first_row_number = 1
            for names, arrays in adbc_chunks or _read_with_sqlalchemy(connection, query, options):
                next_row_number = first_row_number + len(next(iter(arrays.values())))
                yield RawRows(
                    headers or names, arrays, np.arange(first_row_number, next_row_number)
                )
                first_row_number = next_row_number
    except sa.exc.NoSuchTableError:
        raise options.build_error("does not exist. Correct the table setting.") from None
    except (sa.exc.SQLAlchemyError, *adbc.ADBC_ERRORS) as error:
        raise _translate_error(error, options) from None
    finally:
        engine.dispose()


def _create_engine(options: ReadOptions) -> sa.Engine:
    """Create an engine for the URL in the variable `url_env`. Raises SourceError if the URL or its
    driver is unusable.
    """
    url_text = re.sub(r"^postgres://", "postgresql://", read_secret(options.source.url_env or ""))
    try:
        url = sa.make_url(url_text)
        if url.get_backend_name() == "sqlite" and url.database and "uri" not in url.query:
            path = Path(options.input.base_directory, url.database)
            if not path.is_file():  # connecting would create it
                raise options.build_error(
                    f"cannot be read: there is no file {path}. Correct the URL."
                )
            url = url.set(database=str(path))
        return sa.create_engine(url)
    except sa.exc.NoSuchModuleError:
        raise options.build_error(
            f"needs the SQLAlchemy dialect '{url.drivername}'. Install the package that has it."
        ) from None
    except sa.exc.ArgumentError, ValueError:
        raise options.build_error(
            "needs a SQLAlchemy URL, such as postgresql://user:password@host/database."
        ) from None
    except ImportError as error:
        raise options.build_error(
            f"needs the driver {error.name}. For PostgreSQL, install the extra `postgres`."
        ) from None


def _build_query(connection: sa.Connection, options: ReadOptions) -> tuple[tuple[str, ...], str]:
    """Return all the table's headers, and a query for the requested columns in primary key order.

    For a source with a `query`, return no headers and that query.
    """
    if options.source.query:
        return (), options.source.query
    schema, _, name = (options.source.table or "").rpartition(".")
    inspector = sa.inspect(connection)
    headers = tuple(column["name"] for column in inspector.get_columns(name, schema or None))
    selected_headers = [headers[position] for position in locate_columns(headers, options).values()]
    # A person's last record takes precedence, so the order must be the same in every run.
    primary_key = inspector.get_pk_constraint(name, schema or None)["constrained_columns"]
    table = sa.table(name, *map(sa.column, headers), schema=schema or None)
    statement = sa.select(*(table.c[header] for header in selected_headers)).order_by(
        *(table.c[header] for header in primary_key)
    )
    dialect = type(connection.dialect)(paramstyle="named")  # type: ignore[call-arg]
    return headers, str(statement.compile(dialect=dialect))  # with no % doubled


def _read_with_sqlalchemy(
    connection: sa.Connection, query: str, options: ReadOptions
) -> Iterator[ResultChunk]:
    """Run `query` through SQLAlchemy, and yield its requested columns in chunks."""
    execution_options = {"stream_results": True, **_VERBATIM_SQL_OPTIONS}
    with connection.exec_driver_sql(query, execution_options=execution_options) as result:
        positions = locate_columns(names := tuple(result.keys()), options)
        for rows in result.partitions(raw_rows.compute_rows_per_split(len(names))):
            columns = list(zip(*rows, strict=True))
            yield (
                names,
                {key: build_array(columns[position]) for key, position in positions.items()},
            )


def _try_read_with_adbc(
    connection: sa.Connection, query: str, options: ReadOptions
) -> Iterator[ResultChunk] | None:
    """Run `query` through ADBC and return its chunks, or None if the first rows cannot be read.

    The caller then falls back to `_read_with_sqlalchemy`, which also reports any error in the
    query.
    """
    if connection.dialect.driver not in ("pysqlite", "psycopg"):
        return None
    query = query.strip().rstrip(";")
    try:
        probe_query = f"SELECT * FROM ({query}\n) AS probe LIMIT 0"
        with connection.exec_driver_sql(
            probe_query, execution_options=_VERBATIM_SQL_OPTIONS
        ) as result:
            names, description = tuple(result.keys()), result.cursor.description
        # SQLite gives a subquery's second `id` the name `id:1`.
        if any(re.search(r":\d+$", name) for name in names):
            return None
        positions = locate_columns(names, options)
        expressions: Sequence[adbc.ColumnExpressions | None]
        if connection.dialect.name == "sqlite":
            number_positions = [
                position
                for key, position in positions.items()
                if options.get_kinds(key) == {"number"}
            ]
            expressions = adbc.list_sqlite_expressions(connection, query, number_positions)
        else:
            expressions = adbc.list_postgres_expressions(description)
        raw_positions = {
            position for key, position in positions.items() if options.get_kinds(key) == {RAW}
        }
        expressions_by_position = dict.fromkeys(raw_positions, adbc.AS_TEXT)
        expressions_by_position |= {
            position: column_expressions
            for position in positions.values()
            if (column_expressions := expressions[position])
        }
        if len(expressions_by_position) < len(positions):
            return None
        chunks = adbc.read_chunks(connection.engine, query, len(names), expressions_by_position)
        chunks = chain(list(islice(chunks, 1)), chunks)
    except (sa.exc.DBAPIError, ImportError, *adbc.ADBC_ERRORS):
        return None
    finally:
        connection.rollback()
    return (
        (names, {key: chunk[position] for key, position in positions.items()}) for chunk in chunks
    )


def _translate_error(error: Exception, options: ReadOptions) -> TopekaError:
    """Convert a database `error` to a SourceError or TransientError.

    The driver's message is omitted, because it can contain a value or a password.
    """
    cause = getattr(error, "orig", None) or error
    if is_login_failure(cause):
        return options.build_error(
            "rejected the login. Check the URL's user, password and database."
        )
    if is_transient_error(cause):
        return TransientError(f"The database of {options.input.name} is busy or unreachable.")
    known_cause = re.search(
        r"no such (table|column|function)|syntax error|not a database", str(cause)
    )
    return options.build_error(
        f"cannot be read ({known_cause[0] if known_cause else type(cause).__name__}). "
        "Check the table or query setting, and the user's privileges."
    )
