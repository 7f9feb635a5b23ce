"""Preparing a flow run: loading the settings and the flow's libraries, and starting Prefect."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from topeka import clock
from topeka.config.project import Project, load_project
from topeka.services.credentials import configure_credentials
from topeka.services.orchestrator import ensure_server, find_running_server

# MLflow and pandera would otherwise import these during the run.
_LAZILY_IMPORTED_MODULES = (
    "mlflow.store.tracking.sqlalchemy_store",
    "pandera.backends.pandas.register",
)


@contextmanager
def prepare_flow_run(config: Path, flow: str, is_trial: bool = False) -> Iterator[Project]:
    """Load the project, connect to or start a Prefect server, and yield the project.

    Import the flow only inside the block, because Prefect reads its server's URL on import. Unless
    `is_trial`, a failure to start is recorded as a failed run.
    """

    def load_libraries() -> None:
        for module in (f"topeka.flows.{flow}", *_LAZILY_IMPORTED_MODULES):
            import_module(module)

    with ExitStack() as exit_stack:
        try:
            project = load_project(config)
            configure_credentials(project)
            starts_server = not find_running_server(project)
            exit_stack.enter_context(ensure_server(project, during_startup=load_libraries))
            from topeka.services import schedules

            schedules.require_server()
            if starts_server:
                schedules.delete_old_flow_runs()
        except Exception as error:
            if is_trial:
                raise
            from topeka.report.outcomes import record_startup_failure

            raise record_startup_failure(config, flow, error, clock.get_current_time) from None
        yield project
