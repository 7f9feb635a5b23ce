"""The ASGI applications of both servers. Uvicorn calls these factories in child processes."""

import os

from starlette.types import ASGIApp

from topeka.services.middleware import AccessMiddleware


def create_prefect_app() -> ASGIApp:
    """Return Prefect's server application, wrapped in the Host and Origin checks."""
    from prefect.server.api.server import create_app

    # Prefect checks PREFECT_SERVER_API_AUTH_STRING itself, and its UI has a login page.
    return AccessMiddleware(create_app(), auth_string=None)


def create_mlflow_app() -> ASGIApp:
    """Return MLflow's server application, wrapped in the Host, Origin and password checks."""
    from topeka.storage.tracking.mlflow_server import create_tracking_app

    app = create_tracking_app(
        os.environ["MLFLOW_BACKEND_STORE_URI"], os.environ["MLFLOW_DEFAULT_ARTIFACT_ROOT"]
    )
    return AccessMiddleware(app, os.environ.pop("TOPEKA_SERVER_AUTH_STRING"))
