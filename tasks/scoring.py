"""The steps of a scoring that only the flow runs. `audience/pipeline.py` lists the others."""

from topeka.audience import publishing
from topeka.report import aggregates
from topeka.scoring import context
from topeka.scoring.context import ScoringContext
from topeka.scoring.incremental import ScoredSource
from topeka.scoring.population import Population, summarise_status_counts
from topeka.storage.tracking.run_logging import RunLog, log_run
from topeka.tasks.wrapper import wrap_as_task

fetch_champion = wrap_as_task(context.fetch_champion)
describe_audiences = wrap_as_task(aggregates.compute_report_aggregates)
publish_audiences = wrap_as_task(publishing.publish_audiences)


@wrap_as_task
def log_scoring_metrics(
    run_id: str, context: ScoringContext, source: ScoredSource, population: Population
) -> None:
    """Log a scoring's row counts and drift measurements to the MLflow run `run_id`.

    The status counts come from `population`. `source` supplies the scored row count, and each
    feature's drift effect size and count of values unseen in training. The drift messages become a
    tag, and the champion's version a parameter.
    """
    row_counts = summarise_status_counts(population.status_counts)
    measured_drifts = [drift for drift in source.drifts if drift.verdict != "too few"]
    metrics: dict[str, float | None] = {
        **{f"rows_{name}": count for name, count in row_counts.items()},
        "scored": source.scored_count,
        **{f"drift.{drift.feature}": drift.effect_size for drift in measured_drifts},
        **{f"unseen.{name}": count for name, count in source.unseen_counts.items()},
    }
    messages = " ".join(drift.message for drift in source.drifts if drift.verdict != "quiet")
    params = {"model_version": context.champion.version}
    log_run(context.project, run_id, RunLog(params, metrics, tags={"drift": messages or "quiet"}))
