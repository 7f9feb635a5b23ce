import sqlite3
from contextlib import closing

import psycopg
import pytest

from topeka.sources.formats.sql.errors import is_transient_error


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (psycopg.errors.DeadlockDetected(), True),
        (psycopg.errors.AdminShutdown(), True),
        (psycopg.errors.TooManyConnections(), True),
        (psycopg.errors.LockNotAvailable(), True),
        (psycopg.OperationalError("Connection refused"), True),
        (psycopg.OperationalError("password authentication failed"), False),
        (psycopg.errors.UndefinedTable(), False),
        (psycopg.errors.InsufficientPrivilege(), False),
        (psycopg.ProgrammingError("invalid connection option"), False),
    ],
)
def test_only_retryable_errors_are_transient(error, expected):
    assert is_transient_error(error) == expected


def test_sqlite_lock_is_transient_and_missing_table_is_not(tmp_path):
    with (
        closing(sqlite3.connect(tmp_path / "a.db")) as writer,
        closing(sqlite3.connect(tmp_path / "a.db", timeout=0)) as reader,
    ):
        with pytest.raises(sqlite3.Error) as missing_table_error:
            reader.execute("select * from people")
        writer.execute("begin exclusive")
        with pytest.raises(sqlite3.Error) as lock_error:
            reader.execute("create table people (id)")
    assert is_transient_error(lock_error.value)
    assert not is_transient_error(missing_table_error.value)
