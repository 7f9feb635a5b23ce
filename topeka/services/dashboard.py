"""Run the project's MLflow dashboard, or get the URL of a remote one."""

from collections.abc import Iterator
from contextlib import contextmanager

from topeka.config.credentials import redact_url_credentials
from topeka.config.project import Project
from topeka.services.processes import ChildProcess
from topeka.services.secret import ensure_secret, format_auth_string
from topeka.services.server import run_server
from topeka.storage.tracking import mlflow_store


def get_remote_dashboard_url() -> str | None:
    """Return the URL of the remote MLflow server without its password, or None if there is none."""
    uri = mlflow_store.get_remote_uri() or ""
    return redact_url_credentials(uri).rstrip("/") if uri.startswith("http") else None


@contextmanager
def run_dashboard(project: Project, port: int) -> Iterator[ChildProcess]:
    """Run the MLflow server for the project's store on `port` for the duration of the block."""
    environment = {
        "MLFLOW_BACKEND_STORE_URI": mlflow_store.prepare_store_uri(project),
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": mlflow_store.get_artifact_root(project).as_uri(),
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # a dozen processes that nothing here uses
        "TOPEKA_SERVER_AUTH_STRING": format_auth_string(ensure_secret(project)),
    }
    with run_server(project, "MLflow dashboard", "create_mlflow_app", port, environment) as server:
        yield server
