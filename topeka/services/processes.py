"""Child processes, each in its own process group, that terminate when the command does."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from types import FrameType
from typing import NoReturn

from topeka.config.project import Project
from topeka.errors import TopekaError, log

LOOPBACK = "127.0.0.1"
_START_TIMEOUT, _STOP_TIMEOUT = 180, 10


@dataclass(frozen=True)
class ChildProcess:
    """A running server or worker process, with its log file."""

    name: str
    process: subprocess.Popen[bytes]
    log_file: Path

    def require_running(self) -> None:
        """Raise TopekaError if the process has exited."""
        if (status := self.process.poll()) is not None:
            raise TopekaError(f"The {self.name} stopped with status {status}. See {self.log_file}.")

    def wait_until_healthy(self, port: int, path: str) -> None:
        """Poll `path` on `port` until HTTP 200. Raises TopekaError on exit or timeout."""
        deadline = time.monotonic() + _START_TIMEOUT
        while time.monotonic() < deadline:
            self.require_running()
            connection = HTTPConnection(LOOPBACK, port, timeout=5)
            with suppress(OSError, HTTPException), closing(connection):
                connection.request("GET", path)
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.05)
        raise TopekaError(
            f"The {self.name} did not start in {_START_TIMEOUT} s. See {self.log_file}."
        )


@contextmanager
def run_child_process(
    project: Project, name: str, command: Sequence[str], environment: Mapping[str, str]
) -> Iterator[ChildProcess]:
    """Run `python -m` with `command` during the block, and yield the process.

    `environment` is added to its variables, and its output goes to a file in `.topeka/logs` that is
    named after `name`. Its process group is terminated when the block or this process ends.
    """
    log_file = project.ensure_directory("logs") / f"{name.lower().replace(' ', '-')}.log"
    if log_file.exists():
        log_file.replace(log_file.with_suffix(".previous.log"))
    with log_file.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "topeka.services.watchdog", *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=log_file.parent,
            env={**os.environ, **environment},
            start_new_session=True,
        )
    with process:
        try:
            yield ChildProcess(name, process, log_file)
        finally:
            _signal_group(process, signal.SIGTERM)
            try:
                process.wait(_STOP_TIMEOUT)
            except subprocess.TimeoutExpired:
                log.warning("The %s did not stop in %d s, so it was killed.", name, _STOP_TIMEOUT)
            _signal_group(process, signal.SIGKILL)


def _signal_group(process: subprocess.Popen[bytes], signal_number: int) -> None:
    with suppress(ProcessLookupError):  # the group has already exited
        os.killpg(process.pid, signal_number)


def monitor_processes(children: Sequence[ChildProcess]) -> NoReturn:
    """Poll `children` until interrupted, and raise TopekaError if one exits.

    The command then fails, so that a supervisor such as systemd can restart it.
    """
    while True:
        for process in children:
            process.require_running()
        time.sleep(0.5)


@contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Exit the block without an error on SIGINT or SIGTERM."""

    def raise_interrupt(signal_number: int, frame: FrameType | None) -> None:
        raise KeyboardInterrupt

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, raise_interrupt)
    with suppress(KeyboardInterrupt):
        yield


def find_free_port(requested_port: int = 0, option: str = "") -> int:
    """Return `requested_port` if it is free, or any free port if it is 0.

    Otherwise raises TopekaError, which suggests the command-line `option`.
    """
    try:
        with socket.create_server((LOOPBACK, requested_port)) as probe:
            return int(probe.getsockname()[1])
    except OSError, OverflowError:
        raise TopekaError(
            f"Port {requested_port} is in use or not allowed. Stop the process that uses it, or "
            f"choose another port with {option}."
        ) from None
