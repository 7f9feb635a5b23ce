"""Searching a project's MLflow runs, including the deleted ones, which MLflow only hides."""

from typing import TYPE_CHECKING

from topeka.config.project import Project
from topeka.storage.files import RETRAINING
from topeka.storage.tracking.mlflow_store import ALL_LIFECYCLE_STAGES, has_store, open_mlflow_client

if TYPE_CHECKING:
    from mlflow.entities import Run

EVALUATION = "evaluation"  # the suffix of the experiment name of `topeka evaluate`
# Tags of a purged run. The copy that replaces it on a team's server inherits them.
PURGED_RUN_TAG, PURGED_VERSION_TAG = "purge.run_id", "purge.version"


def search_runs(project: Project, filter_string: str = "", flow: str = RETRAINING) -> list[Run]:
    """Return every run in the experiment of `flow` that matches `filter_string`, latest first."""
    if not has_store(project):
        return []
    with open_mlflow_client(project) as client:
        if not (experiment := client.get_experiment_by_name(f"{project.name}-{flow}")):
            return []
        runs: list[Run] = []
        page_token = None
        while True:
            page = client.search_runs(
                [experiment.experiment_id],
                filter_string,
                ALL_LIFECYCLE_STAGES,
                page_token=page_token,
            )
            runs += page
            if not (page_token := page.token):
                return runs


def is_run_purged(project: Project, run_id: str) -> bool:
    return bool(search_runs(project, f"tags.`{PURGED_RUN_TAG}` = '{run_id}'"))


def is_version_purged(project: Project, version: int) -> bool:
    return bool(search_runs(project, f"tags.`{PURGED_VERSION_TAG}` = '{version}'"))
