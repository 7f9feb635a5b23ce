"""Measure a command's wall time, disk usage and peak memory, without Prefect's server.

This module also builds the peers' commands and installs earlier releases.
"""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

TOPEKA_COMMAND = (sys.executable, "-m", "topeka")
# The Makefile builds this Python 3.14 environment for the peers that have no wheel for 3.15.
PEERS_PYTHON = Path(__file__).parents[1] / ".venv-peers/bin/python"


def build_peer_command(library: str, job: str, *files: str) -> list[str | Path]:
    """Return the command of the peer script that runs `job`, train or score, with `library`."""
    if library == "polars":
        return [PEERS_PYTHON, Path(__file__).with_name("polars_peer.py"), job, *files]
    python = PEERS_PYTHON if library == "glum" else sys.executable
    return [python, Path(__file__).with_name("peers.py"), job, library, *files]


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int  # resident memory of the process tree, without Prefect's server


def measure_command(
    directory: Path, *command: str | Path, env: Mapping[str, str] = {}
) -> Measurement:
    """Run `command` in `directory`, and return its wall time and peak memory.

    Its standard output is written to output.txt in that directory.
    """
    os.sync()  # flush earlier writes, so that they do not slow this command
    peak_bytes, has_finished = 0, threading.Event()

    def track_peak_memory() -> None:
        nonlocal peak_bytes
        processes, poll_count = [process], 0
        while not has_finished.wait(0.04):
            with suppress(psutil.Error):
                if (poll_count := poll_count + 1) % 25 == 0:  # listing children is slow
                    process_tree = [process, *process.children(recursive=True)]
                    processes = [
                        member for member in process_tree if "uvicorn" not in member.cmdline()
                    ]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in processes))

    with (directory / "output.txt").open("wb") as output:
        start = time.perf_counter()
        process = psutil.Popen(
            command, cwd=directory, stdout=output, stderr=subprocess.PIPE, env={**os.environ, **env}
        )
        threading.Thread(target=track_peak_memory).start()
        _, stderr = process.communicate()
        seconds = time.perf_counter() - start
    has_finished.set()
    if process.returncode:
        raise RuntimeError(f"{command} failed: {stderr.decode()}")
    return Measurement(seconds, peak_bytes)


def install_release(root: Path, commit: str) -> None:
    """Install Topeka as of the Git `commit` in `root`/release, for use as PYTHONPATH."""
    archive = root / "release.tar.gz"
    archive_command = ["git", "archive", "--prefix=source/", "--output", str(archive), commit]
    subprocess.run(archive_command, cwd=Path(__file__).parents[1], check=True)
    install_command = [
        sys.executable,
        "-m",
        "uv",
        "pip",
        "install",
        "--quiet",
        "--compile-bytecode",
    ]
    install_command += ["--python", sys.executable, "--no-deps", "--target", str(root / "release")]
    subprocess.run([*install_command, archive], check=True)


def measure_disk_usage(path: Path) -> int:
    """Return the size in bytes of a file, or of all files under a directory."""
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())
