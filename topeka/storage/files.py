"""Atomic file writes, and file locks that are released when their process is killed."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
from filelock import FileLock, Timeout

from topeka.config.project import Project

# The flows' names, which are also those of their locks.
RETRAINING, SCORING = FLOWS = "retraining", "scoring"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which is synced and renamed to `path` after the block."""
    temporary_path = path.with_name(f".{path.name}.{uuid4().hex[:8]}.draft")
    try:
        yield temporary_path
        sync_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_to_disk(path: Path) -> None:
    """Call fsync on the file or directory at `path`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_arrow(path: Path) -> pa.Table:
    """Memory-map an Arrow file, so that only the columns that are used are loaded."""
    with pa.memory_map(str(path)) as source:
        return pa.ipc.open_file(source).read_all()


def delete_unreferenced_files(directory: Path, retained_names: Collection[str] = ()) -> None:
    """Delete all subdirectories of `directory`, and every file that is not in `retained_names`."""
    for path in directory.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name not in retained_names:
            path.unlink(missing_ok=True)


def create_lock(project: Project, name: str) -> FileLock:
    """Return the project's file lock called `name`, without acquiring it."""
    return FileLock(project.ensure_directory("locks") / name)


def is_locked(project: Project, name: str) -> bool:
    """Return whether the lock `name` is currently held."""
    try:
        # The short timeout allows for another process that is only probing the lock.
        with create_lock(project, name).acquire(timeout=0.1):
            return False
    except Timeout:
        return True
