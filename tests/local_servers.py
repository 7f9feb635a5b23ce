"""Run `topeka up` or an MLflow server for the duration of a test."""

import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
from harness import (
    ProjectFixture,
    build_env_without_prefect,
    find_free_port,
    run_in_background,
    wait_until,
)


@dataclass(frozen=True)
class RunningServers:
    """The process, addresses and credentials of a running `topeka up`."""

    project: ProjectFixture
    process: psutil.Popen
    prefect: str  # an origin: scheme, host and port
    mlflow: str  # an origin: scheme, host and port
    mlflow_runs_url: str
    secret: str
    client: httpx.Client  # authenticated


@contextmanager
def run_local_servers(project):
    """Run `topeka up` on free ports, and yield RunningServers once it has started."""
    port_arguments = ["--prefect-port", find_free_port(), "--mlflow-port", find_free_port()]
    env = build_env_without_prefect() | {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with run_in_background(
        project.build_command("up", *port_arguments), env=env, **pipes
    ) as process:
        lines = [process.stdout.readline() for _ in range(3)]
        assert "schedules" in lines[2], process.stderr.read()
        prefect_origin, runs_url = lines[0].split()[1], lines[1].split()[1]
        secret = (project.config.state_directory / "secret").read_text().strip()
        with httpx.Client(auth=("topeka", secret), timeout=60) as client:
            mlflow_origin = runs_url.partition("/#")[0]
            yield RunningServers(
                project, process, prefect_origin, mlflow_origin, runs_url, secret, client
            )


@contextmanager
def run_mlflow_server(directory, *arguments, env=os.environ):
    """Run the `mlflow` command with `arguments` on a free port, and yield the server's URL."""
    port = find_free_port()
    command = [sys.executable, "-m", "mlflow", *arguments, "--port", str(port), "--workers", "1"]
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = env | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "PATH": path}
    with (
        (directory / "log").open("w") as log,
        run_in_background(command, cwd=directory, env=env, stderr=log),
    ):
        wait_until(lambda: "Uvicorn running" in (directory / "log").read_text())
        yield f"http://127.0.0.1:{port}"
