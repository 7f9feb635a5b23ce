"""`topeka up`: run Prefect, a worker and MLflow with the schedules active."""

from topeka.cli.login import format_login_instructions
from topeka.cli.output import print_lines
from topeka.config.project import Project
from topeka.services.processes import handle_stop_signals, monitor_processes
from topeka.services.up import run_services


def run_up_command(project: Project, prefect_port: int, mlflow_port: int) -> None:
    """Start the services, print their URLs and credentials, and block until interrupted."""
    with (
        handle_stop_signals(),
        run_services(project, prefect_port, mlflow_port) as running_services,
    ):
        print_lines(
            f"Prefect  {running_services.prefect}",
            f"MLflow   {running_services.mlflow}",
            "The schedules in prefect.yaml are active. Press Ctrl-C to stop.",
            *format_login_instructions(
                project, running_services.prefect_origin, running_services.mlflow_origin
            ),
        )
        monitor_processes(running_services.children)
