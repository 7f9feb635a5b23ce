"""Redacting the summaries in `topeka_runs` of the models that were deleted after an erasure."""

import json
from collections.abc import Collection
from typing import Any

from topeka.config.project import Project
from topeka.evaluation.coarsening import coarsen_metrics
from topeka.storage.database.connection import execute_sql, list_stores, open_transaction
from topeka.storage.files import RETRAINING

_SELECT = "SELECT id, summary FROM topeka_runs WHERE flow = :flow AND summary IS NOT NULL"
_UPDATE = "UPDATE topeka_runs SET summary = :summary WHERE id = :id"


def redact_summaries(project: Project, run_ids: Collection[str]) -> None:
    """Redact the summaries in `topeka_runs` of the retrainings with the MLflow `run_ids`.

    The equation and the consumer accuracy are removed, the reason is replaced, and the metrics are
    rounded.
    """
    for store in list_stores(project):
        with open_transaction(store, write=True) as connection:
            for row_id, text in execute_sql(connection, _SELECT, flow=RETRAINING).all():
                if (summary := json.loads(text)).get("run_id") in run_ids:
                    redacted_json = json.dumps(_redact_summary(summary))
                    execute_sql(connection, _UPDATE, summary=redacted_json, id=row_id)


def _redact_summary(summary: dict[str, Any]) -> dict[str, Any]:
    return summary | {
        "equation": None,
        "reason": "Its model was deleted after an erasure.",
        "metrics": coarsen_metrics(summary["metrics"], summary["rows"]["valid"]),
        "consumer_accuracy": None,
    }
