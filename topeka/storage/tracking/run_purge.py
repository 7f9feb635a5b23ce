"""Purging MLflow runs: models, artifacts and coefficients are deleted, and rounded metrics remain.

A run's state is in the tag `purge.state`. It is `pending` from before the first deletion until
after the last, and every step is idempotent, so the next retraining resumes a purge that was
killed.

MLflow's API cannot delete a metric or a parameter. In the local store they are changed with SQL. On
a remote server a redacted copy replaces the run, and `mlflow gc` removes the original.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from topeka.config.project import Project
from topeka.errors import StoreError
from topeka.evaluation.coarsening import coarsen_metrics
from topeka.storage.tracking.champion import get_model_name
from topeka.storage.tracking.mlflow_redaction import redact_local_run
from topeka.storage.tracking.mlflow_store import get_remote_uri, open_mlflow_client
from topeka.storage.tracking.run_search import PURGED_RUN_TAG, PURGED_VERSION_TAG

STATE_TAG, PENDING, COMPLETE, REPLACED = "purge.state", "pending", "complete", "replaced"
# A sum of row hashes: the difference of two is one row's hash, which a search can invert.
FINGERPRINT_PARAM = "data_fingerprint"
_DELETED_TAGS = ("equation", "reason", "mlflow.loggedArtifacts")
_NAME_PREFIX = "purged: "


def get_purge_state(run: Run) -> str | None:
    state: str | None = run.data.tags.get(STATE_TAG)
    return state


def set_run_tags(project: Project, run: Run, tags: Mapping[str, str]) -> None:
    """Set `tags` in the order given, even on a run that the user has deleted."""
    with open_mlflow_client(project) as client, _restore_temporarily(client, run):
        for name, value in tags.items():
            client.set_tag(run.info.run_id, name, value)


def start_purge(project: Project, run: Run, version: int | None) -> None:
    """Tag `run` as having a pending purge, so that an interrupted purge is resumed.

    `version` is the number under which its model is registered, if any.
    """
    tags = {PURGED_VERSION_TAG: str(version)} if version else {}
    set_run_tags(project, run, tags | {PURGED_RUN_TAG: run.info.run_id, STATE_TAG: PENDING})


def purge_run(project: Project, run: Run) -> None:
    """Delete the model versions, logged models, artifacts and coefficients of `run`.

    Its other metrics are rounded, and its data fingerprint is removed. On a remote server, where
    metrics cannot be changed, a redacted copy of the run is created instead. `start_purge` must
    have been called.
    """
    run_id, metrics = run.info.run_id, run.data.metrics
    quality_metrics = {name: metrics[name] for name in metrics if not name.startswith("theta.")}
    retained_metrics = coarsen_metrics(quality_metrics, metrics.get("rows_valid", 0))
    name = re.sub(r", R² [^,]+", "", run.info.run_name or "").removeprefix(_NAME_PREFIX)
    with open_mlflow_client(project) as client, _restore_temporarily(client, run):
        # Delete the version first, so that `promote` cannot choose one without files.
        _delete_versions(client, get_model_name(project), run_id)
        _delete_logged_models(client, client.get_run(run_id))
        _delete_artifacts(client, run.info.artifact_uri)
        for tag_name in run.data.tags.keys() & _DELETED_TAGS:
            client.delete_tag(run_id, tag_name)
        client.update_run(run_id, name=_NAME_PREFIX + name)
        if get_remote_uri():
            _copy_run(client, client.get_run(run_id), retained_metrics)
        else:
            redact_local_run(project, run_id, retained_metrics, FINGERPRINT_PARAM)


def finish_purge(project: Project, run: Run) -> None:
    """Mark `run` as completely purged or, on a remote server, as replaced by its redacted copy."""
    set_run_tags(project, run, {STATE_TAG: REPLACED if get_remote_uri() else COMPLETE})


def delete_replaced_run(project: Project, run: Run) -> None:
    """Delete `run`, which a redacted copy has replaced, unless it is already deleted."""
    if run.info.lifecycle_stage != "deleted":
        with open_mlflow_client(project) as client:
            client.delete_run(run.info.run_id)


@contextmanager
def _restore_temporarily(client: MlflowClient, run: Run) -> Iterator[None]:
    """Restore a deleted `run` for the block, because MLflow changes only active runs."""
    if is_deleted := run.info.lifecycle_stage == "deleted":
        client.restore_run(run.info.run_id)
    yield
    if is_deleted:
        client.delete_run(run.info.run_id)


def _delete_versions(client: MlflowClient, model: str, run_id: str) -> None:
    for version in client.search_model_versions(f"name = '{model}' AND run_id = '{run_id}'"):
        for tag_name in version.tags:  # deleting a version keeps its tags in the database
            client.delete_model_version_tag(model, version.version, tag_name)
        client.delete_model_version(model, version.version)


def _delete_logged_models(client: MlflowClient, run: Run) -> None:
    experiment = client.get_experiment(run.info.experiment_id)
    models = client.search_logged_models(
        [experiment.experiment_id], f"source_run_id = '{run.info.run_id}'"
    )
    for model in models:
        _delete_artifacts(client, model.artifact_location)
        client.delete_logged_model(model.model_id)
    # The search omits a model that the user has deleted, whose files MLflow keeps.
    output_ids = {output.model_id for output in run.outputs.model_outputs} if run.outputs else set()
    for model_id in output_ids - {model.model_id for model in models}:
        _delete_artifacts(client, f"{experiment.artifact_location}/models/{model_id}/artifacts")


def _delete_artifacts(client: MlflowClient, artifact_uri: str) -> None:
    repository = get_artifact_repository(artifact_uri, client.tracking_uri)
    try:
        for artifact in repository.list_artifacts(None):
            repository.delete_artifacts(artifact.path)
    except OSError as error:  # the text of an HTTP error holds the URL, and so maybe a password
        raise StoreError(
            "Cannot delete the MLflow artifacts of a model whose training data may have included "
            f"an erased person ({type(error).__name__}). Grant permission to delete artifacts, and "
            "run `topeka train` again."
        ) from None


def _copy_run(client: MlflowClient, run: Run, metrics: Mapping[str, float]) -> None:
    """Create a copy of `run` that has only `metrics`, and no `data_fingerprint` parameter.

    If an interrupted purge already created the copy, that copy is completed.
    """
    info = run.info
    copies = client.search_runs(
        [info.experiment_id],
        f"tags.`{PURGED_RUN_TAG}` = '{info.run_id}' AND tags.`{STATE_TAG}` = '{COMPLETE}'",
    )
    purge_tags = {PURGED_RUN_TAG: info.run_id, STATE_TAG: COMPLETE}
    copy = (
        copies[0] if copies else client.create_run(info.experiment_id, info.start_time, purge_tags)
    )
    timestamp = int(time.time() * 1000)
    client.log_batch(
        copy.info.run_id,
        [Metric(name, value, timestamp, 0) for name, value in metrics.items()],
        [Param(*param) for param in run.data.params.items() if param[0] != FINGERPRINT_PARAM],
        [RunTag(*tag) for tag in (run.data.tags | purge_tags).items()],
    )
    client.set_terminated(copy.info.run_id, info.status, info.end_time)
