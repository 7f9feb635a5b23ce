"""Applying opt-outs when a scoring run fails, even if the Prefect server is unreachable."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from prefect import Flow

from topeka import clock
from topeka.audience.opt_out_removal import apply_opt_outs_after_failure, remove_opted_out_members
from topeka.config.project import Project
from topeka.consent.opt_outs import Workspace, open_workspace
from topeka.erasure.recovery import recover_state
from topeka.errors import build_prefect_error, sanitize_error
from topeka.report.outcomes import record_startup_failure
from topeka.storage.files import SCORING
from topeka.storage.scores.parquet import delete_unreferenced_score_files
from topeka.tasks.wrapper import wrap_as_task


@contextmanager
def open_scoring_workspace(project: Project) -> Iterator[Workspace]:
    """Recover the project's stored state, and yield a Workspace for a scoring run.

    If the block succeeds, unreferenced score files are deleted. If it raises, opted-out members are
    removed from the published audiences before the error is raised again.
    """
    try:
        recover_state(project)
        with open_workspace(project) as workspace:
            yield workspace
    except Exception as error:
        remove = partial(wrap_as_task(remove_opted_out_members), project, clock.get_current_time())
        raise apply_opt_outs_after_failure(sanitize_error(error), remove) from None
    delete_unreferenced_score_files(project)


def add_opt_out_fallback(flow: Flow[..., dict[str, Any]]) -> Flow[..., dict[str, Any]]:
    """Return a copy of `flow` that still applies opt-outs if no Prefect server can start it."""
    return _ScoringFlow(flow.fn, name=flow.name, persist_result=False)


class _ScoringFlow(Flow[..., dict[str, Any]]):
    """A flow that records a failure and applies opt-outs if the Prefect server is unusable."""

    def __call__(self, config: Path, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        try:
            return super().__call__(config, *args, **kwargs)
        except (RuntimeError, httpx.HTTPError) as error:  # the flow raises only TopekaError
            cause = build_prefect_error(error)
            raise record_startup_failure(
                Path(config), SCORING, cause, clock.get_current_time
            ) from None
