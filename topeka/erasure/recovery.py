"""Recovery after a killed command or a restored backup, including unfinished erasures."""

from collections.abc import Iterator
from contextlib import contextmanager

from topeka.config.project import Project
from topeka.erasure.purge import COMPACTION_MARKER, compact_stores, purge_erased_data
from topeka.erasure.tombstones import (
    Tombstones,
    read_table_tombstones,
    read_tombstones,
    rebuild_tombstone_files,
)
from topeka.errors import StoreError
from topeka.storage.campaigns import delete_temporary_campaign_files
from topeka.storage.files import SCORING, create_lock
from topeka.storage.migrations.cleanup import delete_migrated_files
from topeka.storage.outputs import delete_temporary_files
from topeka.storage.scores.parquet import delete_unreferenced_score_files


@contextmanager
def acquire_write_lock(project: Project) -> Iterator[None]:
    """Hold the scoring lock for the block, after recovering from a killed command or a restore."""
    with create_lock(project, SCORING):
        recover_state(project)
        yield


@contextmanager
def acquire_read_lock(project: Project) -> Iterator[None]:
    """Hold the scoring lock for a block that only reads the project's state.

    The lock is exclusive. Raises StoreError if an erasure is unfinished.
    """
    with create_lock(project, SCORING):
        if _is_erasure_unfinished(project, read_tombstones(project)):
            raise StoreError(
                "An erasure was interrupted, or the database was lost or restored after it. Run "
                "`topeka score` to complete the erasure."
            )
        yield


def recover_state(project: Project) -> None:
    """Delete leftover files, and complete any erasure. The caller holds the scoring lock."""
    delete_temporary_files(project)
    delete_temporary_campaign_files(project)
    delete_unreferenced_score_files(project)
    delete_migrated_files(project)
    tombstones = read_tombstones(project)
    rebuild_tombstone_files(project, tombstones)
    if _is_erasure_unfinished(project, tombstones):
        purge_erased_data(project, tombstones)
    elif (project.state_directory / COMPACTION_MARKER).exists():
        compact_stores(project)


def _is_erasure_unfinished(project: Project, tombstones: Tombstones) -> bool:
    return bool(tombstones and tombstones.hashes - read_table_tombstones(project))
