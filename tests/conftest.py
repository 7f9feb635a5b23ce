"""Shared fixtures: a Prefect server, synthetic projects, databases and earlier releases."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest
import sqlalchemy as sa
from harness import CHECKOUT, RELEASES, SETTINGS, ProjectFixture, find_free_port
from public_data import write_mirror

from topeka.services.orchestrator import flush_prefect_queues, run_embedded_server
from topeka.services.secret import format_auth_string
from topeka.storage.tracking import mlflow_store

# Prefect reads its address and credentials on import, so they are set before any test is imported.
PREFECT_PORT = find_free_port()
PREFECT_SECRET = secrets.token_hex(16)
PREFECT_HOME = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.update(
    PREFECT_API_URL=f"http://127.0.0.1:{PREFECT_PORT}/api",
    PREFECT_API_AUTH_STRING=format_auth_string(PREFECT_SECRET),
    PREFECT_HOME=PREFECT_HOME.name,
    PREFECT_PROFILES_PATH=f"{PREFECT_HOME.name}/profiles.toml",
    PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL",
    # Tests must not download public data or use the user's own cache.
    TOPEKA_MIRROR=f"{PREFECT_HOME.name}/empty mirror",
    TOPEKA_CACHE_DIR=f"{PREFECT_HOME.name}/cache",
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skipped test as failed if TOPEKA_NO_SKIPS is set, as it is in CI."""
    report = yield
    if report.skipped and os.environ.get("TOPEKA_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"TOPEKA_NO_SKIPS is set. {report.longrepr[2]}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark each test that uses the `prefect_server` fixture as slow, unless it is a smoke test."""
    for item in items:
        if "prefect_server" in item.fixturenames and not item.get_closest_marker("smoke"):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def empty_mlflow_store(tmp_path_factory):
    """An empty MLflow database, which projects in this process copy instead of creating their own.

    Creating one runs all of MLflow's migrations, which takes longer than most tests.
    """
    template_path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    mlflow_store._create_store(template_path, tmp_path_factory.mktemp("mlflow-temporary"))

    def copy_store(path, temporary_directory):
        shutil.copy(template_path, path)
        shutil.rmtree(temporary_directory)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mlflow_store, "_create_store", copy_store)
        yield template_path


@pytest.fixture(scope="session")
def prefect_server(empty_mlflow_store, tmp_path_factory):
    """The project that hosts the one Prefect server that all tests in this process share."""
    host_project = ProjectFixture(tmp_path_factory.mktemp("prefect"))
    host_project.write_file("topeka.toml", SETTINGS)
    host_project.write_file(".topeka/secret", PREFECT_SECRET)
    with run_embedded_server(host_project.config, PREFECT_PORT, lambda: None, is_temporary=True):
        yield host_project
        flush_prefect_queues()


@pytest.fixture
def untrained_project(prefect_server, tmp_path):
    """A synthetic project that has no model yet."""
    return ProjectFixture.create_default(tmp_path / "project")


@pytest.fixture(scope="session")
def trained_template(prefect_server, tmp_path_factory):
    """A trained project that the whole session shares. Tests must copy it before changing it."""
    project = ProjectFixture.create_default(tmp_path_factory.mktemp("trained") / "project")
    project.train_model()
    return project


@pytest.fixture
def project(trained_template, tmp_path):
    """A project that has a champion and has not scored yet."""
    return trained_template.copy_to(tmp_path / "project")


@pytest.fixture
def postgres_settings(monkeypatch):
    """A `[store]` section that puts a project's tables in a new PostgreSQL database."""
    if not (server_url := os.environ.get("TOPEKA_TEST_POSTGRES")):
        pytest.skip("no PostgreSQL: TOPEKA_TEST_POSTGRES is not set")
    url, database_name = sa.make_url(server_url), f"test_{uuid4().hex}"
    engine = sa.create_engine(
        url.set(drivername="postgresql+psycopg"), isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as admin_connection:
        admin_connection.exec_driver_sql(f"CREATE DATABASE {database_name}")
        monkeypatch.setenv("AUDIENCE_URL", url.set(database=database_name).render_as_string(False))
        yield '\n[store]\nurl_env = "AUDIENCE_URL"\n'
        admin_connection.exec_driver_sql(f"DROP DATABASE {database_name} WITH (FORCE)")
    engine.dispose()


@pytest.fixture(params=["sqlite", "postgresql"])
def project_per_database(request, project):
    """The `project` fixture, once with SQLite and once with PostgreSQL."""
    if request.param == "postgresql":
        project.append_settings(request.getfixturevalue("postgres_settings"))
    return project


@pytest.fixture
def webhook(monkeypatch):
    """A local webhook server: `texts` has the posted messages, and `settings` enables it."""
    texts = []

    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), WebhookHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/token")
        yield SimpleNamespace(texts=texts, settings='\n[monitor]\nwebhook_env = "HOOK"\n')
        server.shutdown()


@pytest.fixture
def real_data_directory():
    directory = Path(os.environ.get("TOPEKA_DATA", CHECKOUT.parent / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("no real data: set TOPEKA_DATA")
    return directory


@pytest.fixture(scope="session")
def mirror_directory(tmp_path_factory):
    return write_mirror(tmp_path_factory.mktemp("mirror"))


@pytest.fixture
def mirror(mirror_directory, tmp_path, monkeypatch):
    """A directory of synthetic Census and O*NET files, set as TOPEKA_MIRROR with an empty cache."""
    monkeypatch.setenv("TOPEKA_MIRROR", str(mirror_directory))
    monkeypatch.setenv("TOPEKA_CACHE_DIR", str(tmp_path / "cache"))
    return mirror_directory


@pytest.fixture(scope="session", params=RELEASES.values(), ids=RELEASES)
def run_in_release(request, empty_mlflow_store, tmp_path_factory):
    """A function that runs a Python script in a project under an earlier release.

    It returns the script's standard output. In the script, `topeka(...)` runs a command of that
    release.
    """
    directory = tmp_path_factory.mktemp("release")
    archive, install_directory = directory / "source.tar.gz", directory / "installed"
    archive_command = ["git", "archive", "--prefix=source/", "--output", archive, request.param]
    subprocess.run(archive_command, cwd=CHECKOUT, check=True)
    install_command = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    install_command += ["--quiet", "--no-cache", "--offline", "--no-deps", "--no-build-isolation"]
    subprocess.run([*install_command, "--target", install_directory, archive], check=True)

    def run_script(project, script):
        if not (store_path := project.root / ".topeka" / "mlflow.db").exists():
            store_path.parent.mkdir(exist_ok=True)
            shutil.copy(empty_mlflow_store, store_path)
        prelude = f"""
import shutil, topeka.cli.main as cli
assert cli.__file__.startswith({str(install_directory)!r})
def topeka(*arguments, status=0):
    assert cli.main(arguments) == status, arguments
"""
        env = os.environ | {"PYTHONPATH": str(install_directory)}
        command = [sys.executable, "-c", prelude + script]
        process = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    run_script.commit = request.param
    return run_script
