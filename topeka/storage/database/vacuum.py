"""Removing deleted rows from the free pages and write-ahead logs of the project's SQLite files."""

import sqlite3
from contextlib import closing
from pathlib import Path

from topeka.errors import TransientError


def vacuum_sqlite_file(path: Path) -> None:
    """Rewrite the database at `path`, if it exists, and truncate its write-ahead log."""
    if not path.exists():
        return
    try:
        with closing(sqlite3.connect(path, timeout=20, isolation_level=None)) as database:
            database.execute("VACUUM")
            is_busy = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
        cause = "another program has a transaction open" if is_busy else None
    except sqlite3.OperationalError as error:
        cause = str(error)
    if cause:
        raise TransientError(
            f"Cannot remove deleted coefficients from {path}: {cause}. "
            "Fix the cause, and run `topeka train` again."
        )
