"""Finds the stored training runs that may have used the data of a person who has since been erased.

MLflow holds nothing about persons, so a run records only how many erasure hashes existed when it
read its rows, and whether its source had an identifier column. After a later erasure, a run is
*exposed* unless it had no such column, or its rows are exactly those that are valid now. That also
covers a person whose row has already been deleted from the source.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from topeka.config.project import Project
from topeka.erasure.tombstones import read_tombstones
from topeka.storage.tracking.run_purge import FINGERPRINT_PARAM, PENDING, get_purge_state
from topeka.storage.tracking.run_search import search_runs

_HASH_COUNT_TAG, _HAS_IDENTIFIERS_TAG = "erasure.hash_count", "erasure.has_identifiers"


@dataclass(frozen=True)
class Provenance:
    """What a training run records about its rows, for checking against later erasures.

    That is the number of erasure hashes that existed when it read them, and whether the source had
    an id, email or phone column.
    """

    erasure_hash_count: int
    has_identifiers: bool

    def to_tags(self) -> dict[str, str]:
        return {
            _HAS_IDENTIFIERS_TAG: str(self.has_identifiers).lower(),
            _HASH_COUNT_TAG: str(self.erasure_hash_count),
        }


@dataclass(frozen=True)
class Exposure:
    """The stored runs that may have been trained on an erased person, and new tags for
    the others.
    """

    exposed_run_ids: frozenset[str]
    # The new tags of each run that the latest erasures do not affect, by run id. With those, a
    # later change of the training rows does not expose it to the same erasures.
    unaffected_run_tags: Mapping[str, Mapping[str, str]]


def count_erasure_hashes(project: Project) -> int:
    return len(read_tombstones(project).hashes)


def find_exposure(project: Project, current: Provenance, fingerprint: str) -> Exposure:
    """Find the stored runs that may have been trained on a person who has since been erased.

    The result also has the runs whose purge was interrupted, and new tags for the runs that are
    unaffected. `current` and `fingerprint` describe the current valid training rows. Nothing is
    written.
    """
    exposed_run_ids = set()
    unaffected_run_tags = {}
    for run in search_runs(project) if current.erasure_hash_count else []:
        run_id, tags, params = run.info.run_id, run.data.tags, run.data.params
        if state := get_purge_state(run):
            if state == PENDING:
                exposed_run_ids.add(run_id)
            continue
        # The fingerprint is logged before anything that is derived from the rows.
        if FINGERPRINT_PARAM not in params or tags.get(_HAS_IDENTIFIERS_TAG) == "false":
            continue
        if tags.get(_HASH_COUNT_TAG) == str(current.erasure_hash_count):
            continue
        # A run of an earlier release has no tags, and is assumed to have had the current columns.
        has_identifiers = _HAS_IDENTIFIERS_TAG in tags or (
            current.has_identifiers and "dataset" not in params
        )
        if has_identifiers and params[FINGERPRINT_PARAM] != fingerprint:
            exposed_run_ids.add(run_id)
        else:
            provenance = Provenance(current.erasure_hash_count, has_identifiers)
            unaffected_run_tags[run_id] = provenance.to_tags()
    return Exposure(frozenset(exposed_run_ids), unaffected_run_tags)
