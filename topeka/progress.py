"""Progress bars on standard error, when that is a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress


@cache
def _get_progress_display() -> Progress:
    from rich import console, progress

    columns = ("{task.description}", progress.BarColumn(), progress.TimeElapsedColumn())
    stderr_console = console.Console(stderr=True)
    return progress.Progress(
        *columns, console=stderr_console, transient=True, redirect_stdout=False
    )


@contextmanager
def show_progress(description: str) -> Iterator[None]:
    """Show a progress bar labelled `description` while the block runs."""
    if not sys.stderr.isatty():
        yield
        return
    display = _get_progress_display()
    task = display.add_task(description, total=None)
    display.start()
    try:
        yield
    finally:
        display.remove_task(task)
        if not display.tasks:
            display.stop()


@contextmanager
def show_download(name: str, total_bytes: int | None) -> Iterator[Callable[[int], None]]:
    """Show a download's progress bar, and yield a callback that takes the bytes received so far."""
    with show_progress(f"Downloading {name}"):
        task = _get_progress_display().tasks[-1] if sys.stderr.isatty() else None

        def report_bytes(received_bytes: int) -> None:
            if task:
                text = f"Downloading {name}: {received_bytes / 1e6:.1f} MB"
                _get_progress_display().update(
                    task.id, description=text, completed=received_bytes, total=total_bytes
                )

        yield report_bytes


def track_progress[T](results: Iterable[T], total: int | None = None) -> Iterator[T]:
    """Yield `results` unchanged, and advance the innermost progress bar for each one."""
    active_tasks = _get_progress_display().tasks if sys.stderr.isatty() else []
    task = active_tasks[-1] if active_tasks else None
    name = task.description.partition(":")[0] if task else ""
    for completed_count, result in enumerate(results, start=1):
        if task:
            # Never complete the bar: that would stop its timer, and a stage may make several
            # passes.
            step_count = total + 1 if total else None
            _get_progress_display().update(
                task.id,
                description=f"{name}: batch {completed_count}",
                completed=completed_count,
                total=step_count,
            )
        yield result
