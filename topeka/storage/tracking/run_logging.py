"""Logging runs to MLflow: metrics, charts and models, but never personal data."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from topeka.config.project import Project
from topeka.storage.files import RETRAINING, sync_to_disk
from topeka.storage.tracking import mlflow_store
from topeka.storage.tracking.champion import get_champion_version
from topeka.storage.tracking.mlflow_store import open_mlflow_client

MetricHistory = Iterable[tuple[int, float]]  # a value for each step

_RUNNING_NAME, _CHAMPION_PREFIX, _SERVING_TAG = "running", "★ serving ", "serving"
# With this tag, the UI opens the experiment on its runs instead of its traces.
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}


@dataclass(frozen=True)
class RunLog:
    """The parameters, metrics, tags and tables to log for one run."""

    params: Mapping[str, Any]
    metrics: Mapping[str, float | None]
    tags: Mapping[str, str]
    histories: Mapping[str, MetricHistory] = field(default_factory=dict)
    tables: Mapping[str, dict[str, list[Any]]] = field(default_factory=dict)  # by file name


def open_run(project: Project, flow: str, is_exclusive: bool = True) -> str:
    """Create an MLflow run in the experiment of `flow`, and return its id.

    If `is_exclusive`, the caller holds a lock, so any run that is still open is marked as killed.
    """
    with open_mlflow_client(project) as client:
        mlflow_store.require_recent_server()
        experiment = _get_or_create_experiment(client, project, f"{project.name}-{flow}")
        running_filter = "attributes.status = 'RUNNING'"
        running_runs = client.search_runs([experiment], running_filter)
        for killed_run in (run.info for run in running_runs if is_exclusive):
            client.update_run(
                killed_run.run_id, name=killed_run.run_name.replace(_RUNNING_NAME, "killed")
            )
            client.set_terminated(killed_run.run_id, "KILLED")
        return str(client.create_run(experiment, run_name=_RUNNING_NAME).info.run_id)


def close_run(project: Project, run_id: str, name: str, error: str | None = None) -> None:
    """Rename the run to `name` and end it, as FAILED if there is an `error`."""
    with open_mlflow_client(project) as client:
        if error:
            client.set_tag(run_id, "error", error[:5000])
        is_champion = client.get_run(run_id).data.tags.get(_SERVING_TAG) == "true"
        client.update_run(run_id, name=_format_run_name(name, is_champion))
        client.set_terminated(run_id, "FAILED" if error else "FINISHED")


def mark_champion_run(project: Project) -> None:
    """Mark the champion's MLflow run with the tag `serving` and a name prefix.

    Both are removed from any other run. The champion is read from the `champion` alias, which a
    user may have moved in MLflow.
    """
    champion_run_id = (get_champion_version(project) or (None, None))[1]
    with open_mlflow_client(project) as client:
        if not (experiment := client.get_experiment_by_name(f"{project.name}-{RETRAINING}")):
            return
        search = partial(client.search_runs, [experiment.experiment_id])
        marked_runs = search(f"tags.{_SERVING_TAG} = 'true'")
        if [run.info.run_id for run in marked_runs] == [champion_run_id]:
            return
        champion_runs = (
            search(f"attributes.run_id = '{champion_run_id}'") if champion_run_id else []
        )
        for run in [*marked_runs, *champion_runs]:
            is_champion = run.info.run_id == champion_run_id
            client.update_run(
                run.info.run_id, name=_format_run_name(run.info.run_name, is_champion)
            )
            client.set_tag(run.info.run_id, _SERVING_TAG, str(is_champion).lower())


def _format_run_name(name: str, is_champion: bool) -> str:
    return (_CHAMPION_PREFIX if is_champion else "") + name.removeprefix(_CHAMPION_PREFIX)


def prepare_runs_page(project: Project) -> str:
    """Return the URL path of the page in MLflow's UI that lists the retraining runs.

    The UI's default page shows LLM traces instead. Also creates the experiment if necessary, and
    marks the champion's run.
    """
    with open_mlflow_client(project) as client:
        experiment = _get_or_create_experiment(client, project, f"{project.name}-{RETRAINING}")
    mark_champion_run(project)
    return f"/#/experiments/{experiment}/runs?workflowType=machine_learning"


def log_run(
    project: Project, run_id: str, run_log: RunLog, artifact_directory: Path | None = None
) -> None:
    """Log `run_log` to the run `run_id`, with the files in `artifact_directory` as artifacts."""
    scalar_metrics = {
        name: [(0, value)] for name, value in run_log.metrics.items() if value is not None
    }
    histories = scalar_metrics | {
        name: list(history) for name, history in run_log.histories.items()
    }
    timestamp = int(time.time() * 1000)
    metrics = [
        Metric(slug, float(value), timestamp, int(step))
        for slug, history in zip(sanitize_names(histories), histories.values(), strict=True)
        for step, value in history
    ]
    values = zip(sanitize_names(run_log.params), run_log.params.values(), strict=True)
    params = [Param(slug, str(value)[:6000]) for slug, value in values]
    tags = [RunTag(name, text[:5000]) for name, text in run_log.tags.items()]
    with open_mlflow_client(project) as client:
        client.log_batch(run_id, metrics, params, tags)
        for name, table in run_log.tables.items():
            client.log_table(run_id, table, name)
        if artifact_directory:
            client.log_artifacts(run_id, str(artifact_directory))
    # The model's files must be as durable after a power failure as the alias that points to them.
    for path in (mlflow_store.get_artifact_root(project) / run_id).rglob("*.json"):
        sync_to_disk(path)


def sanitize_names(names: Iterable[str]) -> list[str]:
    """Convert `names` to names that MLflow accepts, unique even in a case-insensitive database."""
    slugs_by_key: dict[str, str] = {}
    for name in names:
        slug = base = re.sub(r"[^\w.-]+|\.{2,}", "_", name)[:200].strip(".") or "_"
        suffix_number = 1
        while slug.casefold() in slugs_by_key:
            suffix_number += 1
            slug = f"{base}_{suffix_number}"
        slugs_by_key[slug.casefold()] = slug
    return list(slugs_by_key.values())


def _get_or_create_experiment(client: MlflowClient, project: Project, name: str) -> str:
    """Return the id of the experiment `name`, creating or restoring it if necessary."""
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        has_server = (mlflow_store.get_remote_uri() or "").startswith("http")
        # Without a server, MLflow would put the files in the working directory.
        location = None if has_server else mlflow_store.get_artifact_root(project).as_uri()
        return client.create_experiment(name, location, _EXPERIMENT_TAGS)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)
