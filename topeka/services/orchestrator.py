"""Selecting a command's Prefect server: the user's, that of `topeka up`, or a temporary one."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from topeka.config.project import Project
from topeka.progress import show_progress
from topeka.services.credentials import build_prefect_credentials
from topeka.services.processes import LOOPBACK, ChildProcess, find_free_port
from topeka.services.secret import ensure_secret, format_auth_string, read_secret
from topeka.services.server import run_server
from topeka.storage.files import create_lock, delete_unreferenced_files, is_locked


def find_running_server(project: Project) -> str | None:
    """Return the API URL in PREFECT_API_URL or of a running `topeka up`, or else None."""
    if url := os.environ.get("PREFECT_API_URL"):
        return url
    if is_locked(project, "up"):
        with suppress(FileNotFoundError):
            return (project.ensure_directory("prefect") / "address").read_text() or None
    return None


def find_profile_server() -> str | None:
    """Return the API URL of the active Prefect profile, or None if there is none.

    `prefect cloud login` and `prefect config set` write that URL, and a user may have deployed the
    flows to its server.
    """
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    if not Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml")).exists():
        return None  # avoids importing Prefect
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def configure_client(project: Project, url: str) -> None:
    """Set the environment so that this process and its children use the Prefect server at `url`.

    Nothing changes if `url` is already PREFECT_API_URL. Otherwise it is the project's own server,
    so Prefect's home directory, the password and a proxy exemption are set too. Prefect reads these
    variables when it is imported.
    """
    if url != os.environ.get("PREFECT_API_URL"):  # so it is the project's own server
        home = project.ensure_directory("prefect")
        os.environ["PREFECT_API_URL"] = url
        os.environ["PREFECT_HOME"] = str(home)
        os.environ["PREFECT_PROFILES_PATH"] = str(home / "profiles.toml")
        if secret := read_secret(project):
            os.environ.update(build_prefect_credentials(secret))
        for name in ("no_proxy", "NO_PROXY"):
            os.environ[name] = ",".join(filter(None, [os.environ.get(name), LOOPBACK]))


@contextmanager
def ensure_server(project: Project, during_startup: Callable[[], object]) -> Iterator[None]:
    """Use a running Prefect server for the block, or start a temporary one.

    `during_startup` is called before the block, while any new server is starting.
    """
    server_lock = create_lock(project, "prefect")
    with show_progress("Waiting for Prefect"):
        while not (url := find_running_server(project)):
            with suppress(Timeout):
                server_lock.acquire(timeout=0.5)
                break
    if url:
        configure_client(project, url)
        during_startup()
        yield
        return
    try:
        with run_embedded_server(project, find_free_port(), during_startup, is_temporary=True):
            try:
                yield
            finally:
                flush_prefect_queues()
    finally:
        server_lock.release()


@contextmanager
def run_embedded_server(
    project: Project, port: int, during_startup: Callable[[], object], is_temporary: bool
) -> Iterator[ChildProcess]:
    """Run a Prefect server on `port` with the project's own database, and yield its process.

    This process is configured to use it, and `during_startup` is called while it starts. If
    `is_temporary`, it runs in Prefect's ephemeral mode, without a UI. The caller holds the
    `prefect` lock.
    """
    home = project.ensure_directory("prefect")
    if not (home / "created").exists():
        delete_unreferenced_files(home)  # a partially created database cannot be opened
    origin, secret = f"http://{LOOPBACK}:{port}", ensure_secret(project)
    configure_client(project, f"{origin}/api")
    environment = {
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home / 'prefect.db'}",
        # Write access to the API allows code execution through the worker.
        "PREFECT_SERVER_API_AUTH_STRING": format_auth_string(secret),
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
            "prefect.server.concurrency.lease_storage.filesystem"
        ),
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",  # after 90 days
        "PREFECT_SERVER_UI_ENABLED": str(not is_temporary),
        "PREFECT_SERVER_UI_API_URL": "/api",  # same-origin, under either host name
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT__SERVER_EPHEMERAL": "1" if is_temporary else "",
        "PREFECT__SERVER_FINAL": "1",
    }
    with run_server(project, "Prefect server", "create_prefect_app", port, environment) as server:
        with show_progress("Starting Prefect"):
            during_startup()
            server.wait_until_healthy(port, "/api/health")
        (home / "created").touch()
        yield server


def flush_prefect_queues() -> None:
    """Send the events and logs that Prefect has queued, before the server stops."""
    if "prefect" in sys.modules:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        EventsWorker.drain_all(timeout=10)
        APILogWorker.drain_all(timeout=10)
