"""The exceptions that fail a run, and the sanitizing of unexpected ones.

Each message states the problem, its location and the remedy, and never contains personal data.
"""

import logging
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("topeka")  # writes to stderr, and to Prefect during a run
log.setLevel(logging.INFO)


class TopekaError(Exception):
    """An error that the user can fix. It is shown as one message, with no traceback."""


class SettingsError(TopekaError):
    """The settings or the command's arguments cannot be used."""


class SourceError(TopekaError):
    """A source is missing, unreadable, ambiguous or too damaged to use."""


class TrainingError(TopekaError):
    """No reliable model could be fitted."""


class GuardError(TopekaError):
    """A guard stopped the scoring run, so a user must review the data before it is published."""


class StoreError(TopekaError):
    """The database or the model registry cannot be read or written."""


class TransientError(TopekaError):
    """A temporary failure. This is the only kind of error that is retried."""


def build_prefect_error(error: Exception) -> TopekaError:
    """Return the error to raise when a request to the Prefect server fails with `error`.

    Only the exception's type is included, because its message has the server's URL, which may
    contain a password.
    """
    return TopekaError(
        f"The Prefect server cannot be used ({type(error.__cause__ or error).__name__}). Start it, "
        "or correct or unset PREFECT_API_URL."
    )


def sanitize_error(error: Exception) -> TopekaError:
    """Return a TopekaError for `error` whose message is safe to log and store.

    A TopekaError is returned unchanged. An operating system error keeps its description and file
    name. Any other exception's message is dropped, because it may contain personal data, and its
    stack trace is logged.
    """
    if isinstance(error, TopekaError):
        return error
    if os.environ.get("TOPEKA_DEBUG"):
        traceback.print_exception(error)  # to stderr only, since Prefect stores its logs
    if isinstance(error, OSError) and error.errno:
        location = f" ({error.filename})" if error.filename else ""
        cause = os.strerror(error.errno)
        return TopekaError(f"{cause}{location}. Nothing was lost. Fix the cause and run again.")
    log.error("Unexpected %s", _format_stack_trace(error))
    frames = traceback.extract_tb(error.__traceback__)
    location = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
    return TopekaError(
        f"Unexpected {type(error).__name__}{location}. The stack trace is in the log. Set "
        "TOPEKA_DEBUG=1 to print the exception's message too."
    )


@contextmanager
def sanitize_errors() -> Iterator[None]:
    """Convert any exception raised in the block to a TopekaError that is safe to log."""
    try:
        yield
    except TopekaError:
        raise
    except Exception as error:
        raise sanitize_error(error) from None


def _format_stack_trace(error: BaseException) -> str:
    """Format the types and stack frames of `error` and its causes, without their messages."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return "Caused by ".join(
        f"{type(exception).__name__}, raised at:\n"
        + "".join(traceback.format_tb(exception.__traceback__))
        for exception in chain
    ).rstrip()
