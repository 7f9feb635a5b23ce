"""The environment variables that pass the secret to the project's servers, and to no others."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from filelock import Timeout

from topeka.config.project import Project
from topeka.errors import TopekaError
from topeka.services.processes import LOOPBACK
from topeka.services.secret import USERNAME, format_auth_string, read_secret
from topeka.storage.files import create_lock, is_locked


def build_prefect_credentials(secret: str) -> dict[str, str]:
    return {"PREFECT_API_AUTH_STRING": format_auth_string(secret)}


def build_mlflow_credentials(secret: str) -> dict[str, str]:
    return {"MLFLOW_TRACKING_USERNAME": USERNAME, "MLFLOW_TRACKING_PASSWORD": secret}


@contextmanager
def register_port(project: Project, port: int) -> Iterator[None]:
    """Record that a server of `project` listens on `port`, until the block or the process ends.

    The record is a file lock, which `is_project_server` tests. Raises TopekaError if it is already
    held.
    """
    port_lock = create_lock(project, f"port-{port}")
    try:
        port_lock.acquire(timeout=1)
    except Timeout:
        raise TopekaError(f"Port {port} is in use by another server of this project.") from None
    try:
        yield
    finally:
        Path(port_lock.lock_file).unlink(missing_ok=True)
        port_lock.release()


def is_project_server(project: Project, url: str) -> bool:
    """Return whether `url` addresses a running server of `project`."""
    try:
        parts = urlsplit(url)
        name = f"port-{parts.port or 80}"
    except ValueError:
        return False
    return (
        parts.scheme == "http"
        and parts.hostname in (LOOPBACK, "localhost")
        and (project.state_directory / "locks" / name).exists()
        and is_locked(project, name)
    )


def configure_credentials(project: Project) -> None:
    """Set or remove the project's password in the Prefect and MLflow environment variables.

    A client's credentials are set if its URL variables all address the project's running servers.
    Otherwise they are removed if they contain that password, because a shell can still export it
    after the URL has changed to a team's server. Other credentials are left as they are. Call this
    before Prefect is imported.
    """
    if not (secret := read_secret(project)):
        return
    clients = {
        ("PREFECT_API_URL",): build_prefect_credentials(secret),
        ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"): build_mlflow_credentials(secret),
    }
    for url_variables, credentials in clients.items():
        urls = [url for name in url_variables if (url := os.environ.get(name))]
        if urls and all(is_project_server(project, url) for url in urls):
            os.environ.update(credentials)
        elif any(secret in os.environ.get(name, "") for name in credentials):
            for name in credentials:
                os.environ.pop(name, None)
