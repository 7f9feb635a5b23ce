"""Topeka trains a salary model on a sample, and maintains audiences of predicted high earners.

Importing this package sets environment variables that disable the telemetry of Prefect and MLflow,
unless they are already set.
"""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from topeka.estimator import SalaryRegressor

__all__ = ["SalaryRegressor"]

# Prefect and MLflow read these when first imported, and child processes inherit them.
_TELEMETRY_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}
_MLFLOW_ENVIRONMENT = {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # the URL may contain a password
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # the tasks retry too
}
os.environ.update(_TELEMETRY_ENVIRONMENT | _MLFLOW_ENVIRONMENT | os.environ)


def __getattr__(name: str) -> Any:
    """Import `SalaryRegressor` on first access, so that commands do not load scikit-learn."""
    if name != "SalaryRegressor":
        raise AttributeError(f"module 'topeka' has no attribute {name!r}")
    from topeka.estimator import SalaryRegressor

    return SalaryRegressor
