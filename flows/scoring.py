"""The scoring flow: score the consumer records, select the audiences and publish them."""

from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow

from topeka import clock
from topeka.audience.pipeline import run_scoring_steps
from topeka.audience.summary import summarise_scoring
from topeka.storage.files import SCORING
from topeka.tasks import scoring as steps
from topeka.tasks.executors import open_executor
from topeka.tasks.opt_outs import add_opt_out_fallback, open_scoring_workspace
from topeka.tasks.runs import record_run
from topeka.tasks.wrapper import wrap_as_task


@add_opt_out_fallback
@flow(name="topeka-scoring", persist_result=False)
def score(config: Path, force: bool = False) -> dict[str, Any]:
    """Score new or changed consumer records with the champion, and publish the audiences.

    `config` is the path of topeka.toml, and `force` overrides the guards against sudden changes.
    Returns the summary that `topeka score --json` prints.
    """
    with record_run(config, SCORING) as run, open_scoring_workspace(run.project) as workspace:
        log_scoring_metrics = partial(steps.log_scoring_metrics, run.start_tracking())
        context = steps.fetch_champion(workspace, clock.get_current_time())
        scoring = run_scoring_steps(
            context, force, wrap_as_task, open_executor, log_scoring_metrics
        )
        facts = steps.describe_audiences(scoring, clock.get_current_time())
        steps.publish_audiences(scoring, facts, clock.get_current_time())
        run.summary.update(summarise_scoring(scoring))
    return run.summary
