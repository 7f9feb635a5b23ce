"""Purges the MLflow runs that may have been trained on an erased person.

A purge deletes a run's model and coefficients, and rounds its metrics. The steps are ordered so
that the next retraining can resume them if the process is killed.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from topeka.config.project import Project
from topeka.storage.database.connection import LOCAL_FILE
from topeka.storage.database.summary_redaction import redact_summaries
from topeka.storage.database.vacuum import vacuum_sqlite_file
from topeka.storage.tracking import registry, run_purge
from topeka.storage.tracking.champion import get_champion_version, get_model_name
from topeka.storage.tracking.mlflow_store import get_database_path, get_remote_uri
from topeka.storage.tracking.run_search import EVALUATION, PURGED_VERSION_TAG, search_runs
from topeka.training.exposure import Exposure


@dataclass(frozen=True)
class PurgeResult:
    """The result of a purge, which is the value of `erasure` in `train --json`."""

    deleted_versions: list[int] = field(default_factory=list)
    purged_runs: int = 0  # retrainings, with or without a version
    retained_versions: list[int] = field(default_factory=list)  # exposed, and still stored
    runs_awaiting_gc: int = 0  # on a team's server


def preview_purge(project: Project, exposure: Exposure) -> PurgeResult:
    """Return the purge result of a `train --no-promote` run, which deletes nothing.

    Every version that may have been trained on an erased person is listed as retained.
    """
    versions = registry.list_versions(project, get_model_name(project))
    numbers = (version.number for version in versions if version.run_id in exposure.exposed_run_ids)
    return PurgeResult(retained_versions=sorted(numbers))


def purge_exposed_runs(
    project: Project, exposure: Exposure, delete_copies: Callable[[], None]
) -> PurgeResult:
    """Purge the runs that may have been trained on an erased person, and retag the others.

    The champion's run is retained or, if the alias was removed, that of a version to roll back to.
    The caller holds the retraining lock. `delete_copies` deletes the reports and the Prefect
    artifacts, which contain coefficients.
    """
    for run_id, tags in exposure.unaffected_run_tags.items():
        for run in search_runs(project, f"attributes.run_id = '{run_id}'"):
            run_purge.set_run_tags(project, run, tags)
    versions = registry.list_versions(project, get_model_name(project))
    version_by_run = {version.run_id: version.number for version in versions}
    retained_run_ids = exposure.exposed_run_ids & {_find_retained_run_id(project, versions)}
    run_ids = exposure.exposed_run_ids - retained_run_ids
    deleted_versions = (
        _purge_runs(project, run_ids, version_by_run, delete_copies) if run_ids else []
    )
    return PurgeResult(
        deleted_versions,
        len(run_ids),
        [version_by_run[run_id] for run_id in retained_run_ids],
        _delete_replaced_runs(project) if get_remote_uri() else 0,
    )


def _find_retained_run_id(project: Project, versions: list[registry.Version]) -> str | None:
    """Return the id of the one run that a purge must retain, or None.

    That is the champion's run or, if the alias was removed, that of the latest of `versions` that
    was once the champion and was not rolled back.
    """
    if champion := get_champion_version(project):
        return champion[1]
    return next(
        (version.run_id for version in versions if version.has_served and not version.rolled_back),
        None,
    )


def _purge_runs(
    project: Project,
    run_ids: Collection[str],
    version_by_run: dict[str, int],
    delete_copies: Callable[[], None],
) -> list[int]:
    """Purge the runs `run_ids`, and return the sorted numbers of their deleted model versions.

    The `topeka evaluate` runs of those versions are purged too. The stored run summaries are
    redacted, `delete_copies` is called, and the SQLite files are vacuumed.
    """
    for run in search_runs(project):
        if run.info.run_id in run_ids:
            run_purge.start_purge(project, run, version_by_run.get(run.info.run_id))
    runs = [run for run in search_runs(project) if run.info.run_id in run_ids]
    versions = {version for run in runs if (version := run.data.tags.get(PURGED_VERSION_TAG))}
    # An evaluation's exact metrics are equations in the coefficients of the version.
    evaluations = [
        run
        for run in search_runs(project, flow=EVALUATION)
        if run.data.params.get("model_version") in versions
        and run_purge.get_purge_state(run) in (None, run_purge.PENDING)
    ]
    for run in evaluations:
        run_purge.start_purge(project, run, None)
    for run in (*evaluations, *runs):
        run_purge.purge_run(project, run)
    redact_summaries(project, run_ids)
    delete_copies()
    for path in (project.state_directory / LOCAL_FILE, get_database_path(project)):
        vacuum_sqlite_file(path)
    for run in (*evaluations, *runs):
        run_purge.finish_purge(project, run)
    return sorted(map(int, versions))


def _delete_replaced_runs(project: Project) -> int:
    """Soft-delete the runs on a remote MLflow server that a purge replaced with redacted copies.

    Returns their number. The server retains them until its administrator runs `mlflow gc`.
    """
    replaced_filter = f"tags.`{run_purge.STATE_TAG}` = '{run_purge.REPLACED}'"
    runs = search_runs(project, replaced_filter) + search_runs(project, replaced_filter, EVALUATION)
    for run in runs:
        run_purge.delete_replaced_run(project, run)
    return len(runs)
