"""The decorator that turns a plain function into a Prefect task."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.logging.handlers import APILogHandler
from prefect.utilities.annotations import opaque

from topeka.errors import TransientError, log, sanitize_errors
from topeka.parallel import release_memory
from topeka.progress import show_progress

RETRY_DELAYS = [2.0, 5.0, 15.0]  # seconds

_prefect_log_handler = APILogHandler()
_prefect_log_handler.addFilter(lambda _: FlowRunContext.get() is not None)
log.addHandler(_prefect_log_handler)


def wrap_as_task[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Wrap `function` in a Prefect task that retries only on TransientError and stores no data.

    An argument that is an earlier task's result becomes an edge of the run's graph. Each argument
    is wrapped in Prefect's `opaque` annotation, because Prefect would otherwise traverse its
    contents, which takes seconds on consumer records.
    """

    @task(
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS),
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=_is_transient,
    )
    @wraps(function)
    def run_task(*args: Any, **kwargs: Any) -> R:
        with show_progress(function.__name__.replace("_", " ").capitalize()), sanitize_errors():
            result = function(*args, **kwargs)
        release_memory()
        return result

    @wraps(function)
    def call_task(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = run_task(*map(opaque, args), **{name: opaque(kwargs[name]) for name in kwargs})
        return result

    return call_task


def _is_transient(task: Any, run: Any, state: State[Any]) -> bool:
    return isinstance(state.data, TransientError)
