"""Access to the project's MLflow store: a remote server, or a local database in `.topeka`.

All access uses MLflow's client, except `mlflow_redaction.py` and one repair: MLflow stores absolute
locations, which must be rewritten when a project is moved or copied.
"""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from topeka.config.credentials import redact_url_credentials
from topeka.config.project import Project
from topeka.errors import StoreError, TransientError, log
from topeka.storage.files import create_lock, delete_unreferenced_files, sync_to_disk

if TYPE_CHECKING:
    from mlflow import MlflowClient

_DATABASE, _ARTIFACTS = "mlflow.db", "mlartifacts"
_ANY_ARTIFACT_ROOT = re.compile(rf"^file://.*/\.topeka/{_ARTIFACTS}(?=/|$)")
# The client's messages for a server that is down, restarting or busy, and for a locked store.
_TRANSIENT_ERROR_PATTERN = re.compile(
    r"Max retries|error code (429|50[234])|TEMPORARILY_UNAVAILABLE|locked"
)
MIN_SERVER_VERSION = 3  # the first with logged models
ALL_LIFECYCLE_STAGES = 3  # MLflow's `ViewType.ALL`, which includes deleted entities
_LOCATION_COLUMNS = ("artifact_location", "artifact_uri", "source", "storage_location")


def get_remote_uri() -> str | None:
    """Return MLFLOW_TRACKING_URI, or None if unset. Raises StoreError for a Databricks URI."""
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        if os.environ.get(name, "").startswith("databricks"):
            raise StoreError(
                f"{name} points to Databricks, which Topeka does not support. Unset it, or set it "
                "to the URL of an MLflow server."
            )
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def get_artifact_root(project: Project) -> Path:
    return project.state_directory / _ARTIFACTS


def get_database_path(project: Project) -> Path:
    return project.state_directory / _DATABASE


def has_store(project: Project) -> bool:
    """Return whether a remote store is configured or the local store exists."""
    return bool(get_remote_uri()) or get_database_path(project).exists()


@contextmanager
def open_mlflow_client(project: Project) -> Iterator[MlflowClient]:
    """Yield an MLflow client, and convert its errors to StoreError or TransientError.

    MLflow is imported here, because importing it takes a second.
    """
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import DBAPIError

    try:
        yield _create_client(prepare_store_uri(project))
    except (MlflowException, DBAPIError, sqlite3.Error) as error:
        cause = redact_url_credentials(str(error).partition("\n")[0])
        error_type = TransientError if _TRANSIENT_ERROR_PATTERN.search(cause) else StoreError
        raise error_type(
            f"Cannot use MLflow: {cause.rstrip('.')}. Fix the cause and run the command again."
        ) from None


def require_recent_server() -> None:
    """Raise StoreError if the remote MLflow server is older than version 3.

    A server that does not report its version, as some hosted ones do not, is accepted.
    """
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    if (uri := get_remote_uri() or "").startswith("http"):
        version = http_request(get_default_host_creds(uri), "/version", "GET").text.strip()
        if (
            re.fullmatch(r"\d+\.\d+\S{0,20}", version)
            and int(version.partition(".")[0]) < MIN_SERVER_VERSION
        ):
            raise StoreError(
                f"The MLflow server at MLFLOW_TRACKING_URI is version {version}, and Topeka needs "
                f"{MIN_SERVER_VERSION}.0 or later. Upgrade it, or unset that variable."
            )


def prepare_store_uri(project: Project) -> str:
    """Return the URI of the remote MLflow server, or else of the project's local database.

    The local database is created if it is missing. If the project has moved, the artifact locations
    in it are rewritten.
    """
    if remote_uri := get_remote_uri():
        return remote_uri
    path = get_database_path(project)
    root = get_artifact_root(project).as_uri()
    with create_lock(project, "mlflow"):
        if not path.exists():
            _create_store(path, project.ensure_directory("mlflow-draft"))
        client = _create_client(_build_sqlite_uri(path))
        experiments = client.search_experiments(view_type=ALL_LIFECYCLE_STAGES)
        locations = [experiment.artifact_location for experiment in experiments]
        if any(_rebase_location(location, root) != location for location in locations):
            _rewrite_locations(path, root)
    return _build_sqlite_uri(path)


def _create_client(uri: str) -> MlflowClient:
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    registry = get_remote_uri() and os.environ.get("MLFLOW_REGISTRY_URI")
    return MlflowClient(uri, registry or uri)


def _build_sqlite_uri(path: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(path)).render_as_string()


def _create_store(path: Path, temporary_directory: Path) -> None:
    """Create an MLflow database in `temporary_directory`, and then move it to `path`.

    MLflow cannot open a store whose creation was interrupted.
    """
    delete_unreferenced_files(temporary_directory)
    temporary_path = temporary_directory / f"{os.urandom(4).hex()}.db"
    _create_client(_build_sqlite_uri(temporary_path)).search_experiments()
    sync_to_disk(temporary_path)
    temporary_path.replace(path)
    temporary_directory.rmdir()


def _rebase_location(location: str | None, root: str) -> str | None:
    """Return `location` with any project's artifact root replaced by `root`."""
    return location and _ANY_ARTIFACT_ROOT.sub(lambda _: root, location)


def _rewrite_locations(path: Path, root: str) -> None:
    """Rewrite the artifact locations in the MLflow database at `path` to start with `root`.

    The columns are found by name, so that this still works if MLflow's tables change.
    """
    log.info("The project has moved, so MLflow's artifact locations now start with %s.", root)
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        database.create_function("rebase", 1, lambda location: _rebase_location(location, root))
        columns = database.execute(
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
            f"WHERE t.type = 'table' AND c.name IN {_LOCATION_COLUMNS}"
        )
        for table, column in columns.fetchall():
            database.execute(
                f"UPDATE {table} SET {column} = rebase({column}) WHERE {column} LIKE 'file://%'"
            )
