"""Running an application of `topeka.services.apps` on a loopback port."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from topeka.config.project import Project
from topeka.services.credentials import register_port
from topeka.services.processes import LOOPBACK, ChildProcess, run_child_process


@contextmanager
def run_server(
    project: Project, name: str, factory_name: str, port: int, environment: Mapping[str, str]
) -> Iterator[ChildProcess]:
    """Run Uvicorn on the loopback `port` during the block, and yield its process.

    `factory_name` is the function in `topeka.services.apps` that creates the application, and
    `name` identifies the process in messages and its log file. The server may not be listening yet
    when the block starts.
    """
    command = ["uvicorn", "--factory", f"topeka.services.apps:{factory_name}", "--no-access-log"]
    command += ["--host", LOOPBACK, "--port", str(port), "--workers", "1"]
    command += ["--timeout-graceful-shutdown", "3"]
    with (
        run_child_process(project, name, command, environment) as server,
        register_port(project, port),
    ):
        yield server
