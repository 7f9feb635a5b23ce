"""Starting the Prefect server, a worker and the MLflow dashboard, and deploying the schedules."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module

import yaml
from filelock import Timeout

from topeka.config.project import Project
from topeka.errors import SettingsError, TopekaError, log
from topeka.progress import show_progress
from topeka.services.dashboard import get_remote_dashboard_url, run_dashboard
from topeka.services.orchestrator import find_running_server, run_embedded_server
from topeka.services.processes import LOOPBACK, ChildProcess, find_free_port, run_child_process
from topeka.storage.files import create_lock, write_atomically
from topeka.storage.tracking.run_logging import prepare_runs_page

MAX_CONCURRENT_RUNS = 2  # so that a backlog of missed runs does not all wait in memory


@dataclass(frozen=True)
class Services:
    """The addresses and child processes of the running services."""

    prefect: str
    mlflow: str
    children: list[ChildProcess]
    prefect_origin: str | None  # None for a team's server
    mlflow_origin: str | None


@contextmanager
def run_services(project: Project, prefect_port: int, mlflow_port: int) -> Iterator[Services]:
    """Start Prefect, MLflow and a worker, deploy the schedules, and yield their Services.

    A server is not started if a remote one is configured. The processes are stopped after the
    block. Raises TopekaError if `topeka up` is already running for `project`.
    """
    pool = _read_pool_name(project)
    remote_url = find_running_server(project)
    with ExitStack() as stack:
        address_path = project.ensure_directory("prefect") / "address"
        try:
            stack.enter_context(create_lock(project, "up").acquire(timeout=1))
        except Timeout:
            raise TopekaError("`topeka up` is already running for this project.") from None
        address_path.unlink(missing_ok=True)
        children, prefect_origin, mlflow_origin = [], None, None
        if not remote_url:
            prefect_port = find_free_port(prefect_port, "--prefect-port")
            prefect_origin = f"http://{LOOPBACK}:{prefect_port}"
        if not (mlflow_url := get_remote_dashboard_url()):
            mlflow_port = find_free_port(mlflow_port, "--mlflow-port")
            mlflow_url = mlflow_origin = f"http://{LOOPBACK}:{mlflow_port}"
            children.append(stack.enter_context(run_dashboard(project, mlflow_port)))
            with show_progress("Starting MLflow"):
                children[0].wait_until_healthy(mlflow_port, "/health")
        if not remote_url:
            stack.enter_context(create_lock(project, "prefect"))
            server = run_embedded_server(
                project, prefect_port, lambda: import_module("prefect"), False
            )
            children.append(stack.enter_context(server))
        from topeka.services import schedules  # import after PREFECT_API_URL is set

        schedules.require_server()
        if not remote_url:
            schedules.mark_crashed_runs()
            with write_atomically(address_path) as temporary_path:
                temporary_path.write_text(f"{prefect_origin}/api")
            stack.callback(address_path.unlink, missing_ok=True)
        with show_progress("Deploying the schedules"):
            schedules.create_work_pool(pool)
            _deploy_flows(project)
        children.append(stack.enter_context(_run_worker(project, pool)))
        prefect_location = prefect_origin or "the server at PREFECT_API_URL"
        try:
            mlflow_url += prepare_runs_page(project)
        except TopekaError as error:  # a team's server may be back before the first run
            log.warning("%s", error)
        yield Services(prefect_location, mlflow_url, children, prefect_origin, mlflow_origin)


def _read_pool_name(project: Project) -> str:
    """Return the work pool name of the first deployment in prefect.yaml."""
    path = project.root / "prefect.yaml"
    try:
        return str(yaml.safe_load(path.read_bytes())["deployments"][0]["work_pool"]["name"])
    except OSError, yaml.YAMLError, LookupError, TypeError:
        raise SettingsError(
            f"{path} is missing, is not valid YAML or names no work pool. Correct it, or copy it "
            "from a project created by `topeka demo`."
        ) from None


def _deploy_flows(project: Project) -> None:
    """Run `prefect deploy --all` in the project directory. Raises SettingsError if it fails."""
    command = [sys.executable, "-P", "-m", "prefect", "--no-prompt", "deploy", "--all"]
    result = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    if result.returncode or "successfully created" not in " ".join(result.stdout.split()):
        cause = " ".join((result.stdout + result.stderr).strip().splitlines()[-6:])
        raise SettingsError(f"Prefect rejected prefect.yaml: {cause}")


@contextmanager
def _run_worker(project: Project, pool: str) -> Iterator[ChildProcess]:
    command = ["prefect", "worker", "start", "--pool", pool, "--work-queue", project.name]
    command += ["--type", "process", "--install-policy", "never"]
    command += ["--limit", str(MAX_CONCURRENT_RUNS)]
    with run_child_process(project, "Prefect worker", command, {}) as worker:
        yield worker
