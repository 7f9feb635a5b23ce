"""Tables and views (relations) in an in-memory DuckDB database that lasts for one command."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from topeka.errors import StoreError, log

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY_LIMIT_MB = 192  # beyond which DuckDB spills to the temporary directory
MAX_MEMORY_DOUBLINGS = 4  # for a query that cannot spill enough
MAX_THREADS = 4  # each needs buffers of its own within the limit
_BATCH_ROWS = 250_000


class Relations:
    """A DuckDB connection that creates and queries the tables and views of one schema.

    A query may refer to Arrow tables that are passed as keyword arguments. A name that the schema
    lacks is looked up in the schema `main`.
    """

    def __init__(self, connection: DuckDBPyConnection) -> None:
        self._connection = connection

    def create_namespace(self, name: str) -> Relations:
        """Create the schema `name`, and return a `Relations` that defines its relations there."""
        namespace = Relations(self._connection.cursor())
        namespace.execute(f"CREATE SCHEMA IF NOT EXISTS {name}; SET search_path = '{name},main'")
        return namespace

    def create_view(self, name: str, query: str) -> None:
        self.execute(f"CREATE OR REPLACE VIEW {name} AS {query}")

    def create_table(self, name: str, query: str, **inputs: pa.Table) -> None:
        self.execute(f"CREATE OR REPLACE TABLE {name} AS {query}", **inputs)

    def load_table(self, name: str, rows: pa.Table) -> None:
        """Create or replace the table `name` with the contents of the Arrow table `rows`."""
        self.create_table(name, "FROM loaded_rows", loaded_rows=rows)

    def execute(self, statement: str, **inputs: pa.Table) -> None:
        self._run_statement(lambda: self._connection.execute(statement), inputs)

    def fetch_table(self, query: str, **inputs: pa.Table) -> pa.Table:
        return decode_names(
            self._run_statement(lambda: self._connection.sql(query).to_arrow_table(), inputs)
        )

    def fetch_rows(self, query: str, **inputs: pa.Table) -> list[tuple[Any, ...]]:
        return self._run_statement(lambda: self._connection.execute(query).fetchall(), inputs)

    def fetch_value(self, query: str, **inputs: pa.Table) -> Any:
        """Return the first value in the first row of the query's result."""
        return self.fetch_rows(query, **inputs)[0][0]

    def fetch_array(self, query: str, **inputs: pa.Table) -> np.ndarray:
        """Return the query's first column, which must have no nulls."""
        return np.asarray(self.fetch_table(query, **inputs)[0].to_numpy())

    def iterate_batches(self, query: str) -> Iterator[pa.Table]:
        """Yield the result of `query` as Arrow tables. An empty result gives one empty table.

        No other query may run on this connection until the iteration ends.
        """

        def start_query() -> Iterator[pa.RecordBatch]:
            reader = self._connection.sql(query).to_arrow_reader(_BATCH_ROWS)
            first_batch = next(reader, None) or pa.RecordBatch.from_pylist([], reader.schema)
            return chain([first_batch], reader)

        for batch in self._run_statement(start_query, {}):
            yield decode_names(pa.Table.from_batches([batch]))

    def _run_statement[T](self, action: Callable[[], T], inputs: Mapping[str, pa.Table]) -> T:
        """Call `action`, which executes one statement, with `inputs` registered as tables.

        If DuckDB runs out of memory, double the limit and retry, up to MAX_MEMORY_DOUBLINGS times.
        """
        import duckdb

        doubling_count = 0
        for name, table in inputs.items():
            self._connection.register(name, encode_names(table))
        try:
            while True:
                try:
                    return action()
                except duckdb.OutOfMemoryException:
                    doubling_count += 1
                    if doubling_count > MAX_MEMORY_DOUBLINGS:
                        raise
                    log.info(
                        "A query needs over %d MB. Retrying with twice the memory limit.",
                        MEMORY_LIMIT_MB << (doubling_count - 1),
                    )
                    self._set_memory_limit(MEMORY_LIMIT_MB << doubling_count)
        except duckdb.IOException as error:  # its message has a path and a cause, and no values
            raise StoreError(f"{str(error).splitlines()[0]}. No stored data was lost.") from None
        finally:
            for name in inputs:
                self._connection.unregister(name)

    def _set_memory_limit(self, megabytes: int) -> None:
        self._connection.execute(f"SET memory_limit = '{megabytes}MB'")


@contextmanager
def open_relations(temporary_directory: Path) -> Iterator[Relations]:
    """Open an in-memory DuckDB database, and yield a `Relations` for its default schema.

    Data that exceeds the memory limit is spilled to `temporary_directory`.
    """
    thread_count = min(os.process_cpu_count() or 1, MAX_THREADS)
    spill_directory = str(temporary_directory / "spill")
    with _open_connection(
        threads=thread_count, temp_directory=spill_directory, preserve_insertion_order=False
    ) as connection:
        connection.execute("SET GLOBAL parquet_metadata_cache = true")
        yield Relations(connection)


def evaluate_expression(expression: str, values: pa.Array) -> pa.ChunkedArray:
    """Evaluate the SQL `expression` for each of `values`, on the calling thread.

    The expression refers to its input as the column `value`.
    """
    with _open_expression_database().cursor() as cursor:
        query = f"SELECT {expression} FROM inputs"
        return Relations(cursor).fetch_table(query, inputs=pa.table({"value": values}))[0]


@cache
def _open_expression_database() -> DuckDBPyConnection:
    return _open_connection(threads=1, temp_directory="")


def _open_connection(**settings: Any) -> DuckDBPyConnection:
    import duckdb  # which commands such as `status` need not load

    defaults: dict[str, Any] = {
        "memory_limit": f"{MEMORY_LIMIT_MB}MB",
        # Return freed memory at once, since Arrow and NumPy cannot reuse it.
        "allocator_flush_threshold": "16MB",
        "allocator_bulk_deallocation_flush_threshold": "16MB",
        "async_threads": 0,  # which read ahead, at a cost in memory and no gain on a local disk
        "write_buffer_row_group_count": 1,
        "arrow_large_buffer_size": True,
        "enable_external_file_cache": False,
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
    }
    return duckdb.connect(config=defaults | settings)


def concatenate_stream(parts: Iterable[np.ndarray], dtype: str) -> np.ndarray:
    """Concatenate `parts` into one array of `dtype`, with only one part in memory at a time."""
    buffer = bytearray()
    for part in parts:
        buffer += np.ascontiguousarray(part, dtype).data
    return np.frombuffer(buffer, dtype)


def quote_literal(text: str | Path) -> str:
    """Return `text` as an escaped SQL string literal."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def quote_name(name: str) -> str:
    """Return `name` as a quoted SQL identifier, with its capital letters percent-encoded."""
    return '"' + encode_name(name).replace('"', '""') + '"'


def scan_parquet(paths: Iterable[Path]) -> str:
    """Return SQL that reads the Parquet files at `paths`, with the first file's columns."""
    patterns = ", ".join(quote_literal(glob.escape(str(path))) for path in paths)
    return f"read_parquet([{patterns}], hive_partitioning = false)"


def encode_name(name: str) -> str:
    """Percent-encode the capital letters, `%` and NUL in `name`.

    DuckDB's identifiers are case-insensitive, so names that differ only in case would otherwise
    collide.
    """
    return re.sub(r"[A-Z%\0]", lambda match: f"%{ord(match[0]):02x}", name)


def decode_names(table: pa.Table) -> pa.Table:
    """Return `table` with the percent-encoding of its column names (see `encode_name`) reversed."""
    decode = partial(re.sub, "%([0-9a-f]{2})", lambda match: chr(int(match[1], 16)))
    return table.rename_columns(list(map(decode, table.column_names)))


def encode_names(table: pa.Table) -> pa.Table:
    """Return `table` with the capital letters in its column names percent-encoded, for DuckDB."""
    return table.rename_columns(list(map(encode_name, table.column_names)))
