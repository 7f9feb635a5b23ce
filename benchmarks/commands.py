"""Run Topeka's commands in this process, which avoids their start-up time."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from io import BytesIO, StringIO, TextIOWrapper
from pathlib import Path

from topeka.cli.main import main
from topeka.config.project import load_project
from topeka.services.orchestrator import ensure_server


@contextmanager
def run_prefect_server() -> Iterator[None]:
    """Change to a temporary directory, and run one Prefect server for all the projects in it."""
    os.environ.update(PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        settings = 'training = { source = "-", target = "y" }\nfeatures.x.type = "number"'
        Path("topeka.toml").write_text(settings)
        with ensure_server(load_project(Path(directory)), during_startup=lambda: None):
            yield


def run_command(*arguments: str) -> bytes:
    """Run `topeka` with `arguments` in this process, and return its standard output.

    Raises SystemExit with its standard error if the exit status is not 0.
    """
    stdout = TextIOWrapper(buffer := BytesIO(), "utf-8", write_through=True)
    with redirect_stdout(stdout), redirect_stderr(StringIO()) as stderr:
        if main(arguments):
            raise SystemExit(stderr.getvalue())
    return buffer.getvalue()
