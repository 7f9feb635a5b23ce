"""Redacting a run in the project's local MLflow database with SQL, as the client cannot do it."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing

from topeka.config.project import Project
from topeka.storage.tracking.mlflow_store import get_database_path

_RUN_DATASETS = (
    "SELECT source_id FROM inputs WHERE source_type = 'DATASET' AND destination_id = :run_id"
)
_DELETIONS = (
    "DELETE FROM metrics WHERE run_uuid = :run_id",
    "DELETE FROM logged_model_metrics WHERE run_id = :run_id",
    "DELETE FROM params WHERE run_uuid = :run_id AND key = :param",
    # A dataset's digest derives from the fingerprint. Runs on the same rows share the dataset.
    f"DELETE FROM datasets WHERE dataset_uuid IN ({_RUN_DATASETS}) "
    "AND dataset_uuid NOT IN (SELECT source_id FROM inputs WHERE destination_id != :run_id)",
    "DELETE FROM input_tags WHERE input_uuid IN "
    "(SELECT input_uuid FROM inputs WHERE destination_id = :run_id)",
    "DELETE FROM inputs WHERE :run_id IN (source_id, destination_id)",
)
_COLUMNS = "key, value, timestamp, step, is_nan, run_uuid"


def redact_local_run(
    project: Project, run_id: str, metrics: Mapping[str, float], deleted_param: str
) -> None:
    """Replace the run's metrics and their histories with `metrics`, in one transaction.

    Also deletes `deleted_param`, the run's dataset and its link to its logged model.
    """
    with closing(sqlite3.connect(get_database_path(project), timeout=60)) as database, database:
        for statement in _DELETIONS:
            database.execute(statement, {"run_id": run_id, "param": deleted_param})
        latest_rows = database.execute(
            "DELETE FROM latest_metrics WHERE run_uuid = ? RETURNING key, timestamp, step, is_nan",
            [run_id],
        ).fetchall()
        rows = [
            (key, 0 if is_nan else metrics[key], timestamp, step, is_nan, run_id)
            for key, timestamp, step, is_nan in latest_rows
            if key in metrics
        ]
        for table in ("metrics", "latest_metrics"):
            database.executemany(f"INSERT INTO {table} ({_COLUMNS}) VALUES (?,?,?,?,?,?)", rows)
