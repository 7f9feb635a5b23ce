"""MLflow's tracking server as an ASGI application, because `mlflow server` takes no middleware."""

import os
from uuid import uuid4

from mlflow.environment_variables import _MLFLOW_SERVER_BOOT_ID
from mlflow.server import constants
from mlflow.server.fastapi_app import create_fastapi_app
from mlflow.server.handlers import initialize_backend_stores
from starlette.types import ASGIApp


def create_tracking_app(store_uri: str, artifact_root: str) -> ASGIApp:
    """Configure this process as `mlflow server` configures its workers, and return the app."""
    os.environ[constants.BACKEND_STORE_URI_ENV_VAR] = store_uri
    os.environ[constants.REGISTRY_STORE_URI_ENV_VAR] = store_uri
    os.environ[constants.ARTIFACT_ROOT_ENV_VAR] = artifact_root
    # Marks the process as a server, in which MLflow refuses to execute stored scorer code.
    os.environ[_MLFLOW_SERVER_BOOT_ID.name] = uuid4().hex
    initialize_backend_stores(store_uri, store_uri, artifact_root)
    app: ASGIApp = create_fastapi_app()
    return app
