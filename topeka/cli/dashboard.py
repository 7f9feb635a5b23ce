"""`topeka dashboard`: open the MLflow dashboard."""

from topeka.cli.login import format_login_instructions
from topeka.cli.output import open_in_browser, print_lines
from topeka.config.project import Project
from topeka.progress import show_progress
from topeka.services import dashboard as mlflow
from topeka.services.processes import (
    LOOPBACK,
    find_free_port,
    handle_stop_signals,
    monitor_processes,
)
from topeka.storage.tracking.run_logging import prepare_runs_page


def run_dashboard_command(project: Project, port: int) -> None:
    """Open the remote MLflow dashboard, or else serve a local one until interrupted."""
    if remote_url := mlflow.get_remote_dashboard_url():
        _open_dashboard(remote_url + prepare_runs_page(project))
        return
    port = find_free_port(port, "--port")
    with handle_stop_signals(), mlflow.run_dashboard(project, port) as server:
        with show_progress("Starting MLflow"):
            server.wait_until_healthy(port, "/health")
        origin = f"http://{LOOPBACK}:{port}"
        instructions = format_login_instructions(project, None, origin)
        _open_dashboard(origin + prepare_runs_page(project), "Press Ctrl-C to stop.", *instructions)
        monitor_processes([server])


def _open_dashboard(url: str, *notes: str) -> None:
    print_lines(f"MLflow   {url}", *notes)
    open_in_browser(url)
