"""Terminal output: results go to standard output, and all other messages to standard error."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

# Names and ids come from users' files, and a terminal would interpret these control characters.
_CONTROL_CHARACTERS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@contextmanager
def suppress_broken_pipe() -> Iterator[None]:
    """Discard further standard output if its reader, such as `head`, closes the pipe."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_lines(*lines: str) -> None:
    """Print `lines` to standard output, with control characters escaped."""
    with suppress_broken_pipe():
        print(_escape_control_characters("\n".join(lines)))


def print_warning(text: str) -> None:
    """Print `text` to standard error, with control characters escaped."""
    print(_escape_control_characters(text), file=sys.stderr, flush=True)


class _TerminalHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_warning(record.getMessage())


TERMINAL_LOG_HANDLER = _TerminalHandler(
    logging.INFO if os.environ.get("TOPEKA_DEBUG") else logging.WARNING
)


def print_json(result: Mapping[str, Any]) -> None:
    print_lines(json.dumps(result, default=lambda timestamp: timestamp.isoformat()))


def open_in_browser(url: str) -> None:
    """Open `url` in the default browser, if standard output is a terminal."""
    if sys.stdout.isatty():
        import webbrowser

        webbrowser.open(url)


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return `rows` as indented lines, with every column but the first right-aligned."""
    widths = [max(map(len, column_values)) for column_values in zip(*rows, strict=True)]
    lines = []
    for first_value, *other_values in rows:
        aligned_values = map(str.rjust, other_values, widths[1:], strict=True)
        lines.append("  " + "  ".join([first_value.ljust(widths[0]), *aligned_values]))
    return lines


def _escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)
