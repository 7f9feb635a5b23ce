"""The scoring steps that precede publishing, shared by the flow, a dry run and `check`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from topeka.audience.diff import MembershipDiff, compute_membership_diffs
from topeka.audience.guards.outcomes import guard_audiences
from topeka.audience.monitoring.trends import update_trends
from topeka.audience.selection import Audience, select_audiences
from topeka.consent.opt_outs import OptOuts
from topeka.consent.records.file_order import FileOrder
from topeka.scoring.context import ScoringContext
from topeka.scoring.guards.column_guards import guard_columns
from topeka.scoring.incremental import ExecutorFactory, ScoredSource, validate_and_predict
from topeka.scoring.population import Population
from topeka.scoring.resolution import apply_opt_outs, resolve_population
from topeka.storage.manifest import Trends


class StepWrapper(Protocol):
    def __call__[**P, R](self, function: Callable[P, R]) -> Callable[P, R]: ...


@dataclass(frozen=True)
class ScoringResult:
    """The outputs of the scoring steps: everything that a run would publish."""

    context: ScoringContext
    source: ScoredSource
    opt_outs: OptOuts
    population: Population
    files: FileOrder
    audiences: dict[str, Audience]
    diffs: list[MembershipDiff]
    trends: Trends


def run_scoring_steps(
    context: ScoringContext,
    force: bool,
    step: StepWrapper,
    open_executor: ExecutorFactory,
    log_scoring_metrics: Callable[[ScoringContext, ScoredSource, Population], None] = lambda *_: (
        None
    ),
) -> ScoringResult:
    """Run each scoring step in order, and return the results without publishing them.

    `step` wraps each step function, for example as a Prefect task. `force` overrides the guards,
    which receive it as a keyword argument so that `step` can replace it. `open_executor` opens the
    executor that scores the files. `log_scoring_metrics` is a callback that runs before the column
    guards, to log the run's statistics.
    """
    source = step(validate_and_predict)(context, open_executor)
    opt_outs = step(apply_opt_outs)(context, source)
    population = step(resolve_population)(context, opt_outs, force)
    log_scoring_metrics(context, source, population)
    files = step(guard_columns)(context, source, opt_outs, population, force=force)
    audiences = step(select_audiences)(context, population)
    diffs = step(compute_membership_diffs)(context, audiences)
    step(guard_audiences)(context, files, population, diffs, force=force)
    trends = update_trends(context, source, audiences, force)
    return ScoringResult(context, source, opt_outs, population, files, audiences, diffs, trends)
