"""The retraining flow: fit, evaluate, log, register and possibly promote a model."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from prefect import flow

from topeka.storage.files import RETRAINING
from topeka.tasks import training as steps
from topeka.tasks.executors import open_executor
from topeka.tasks.runs import record_run


@flow(name="topeka-retraining", persist_result=False)
def retrain(config: Path, force: bool = False, promote: bool = True) -> dict[str, Any]:
    """Fit a salary model to the training source, and promote it if it passes the gate.

    `config` is the path of topeka.toml, and `force` promotes the model without the gate. Stored
    models that may have been trained on an erased person are then deleted, except the one that is
    still needed as the champion. Returns the summary that `topeka train --json` prints.

    If `promote` is false, the run is a trial: the model is logged and registered, but it does not
    become the champion, and nothing is deleted.
    """
    with (
        record_run(config, RETRAINING, is_trial=not promote) as run,
        steps.create_work_directory(project := run.project) as work_directory,
        open_executor(project) as executor,
    ):
        run_id = run.start_tracking()
        public_data = steps.fetch_public_data(project)
        data = steps.ingest_training_data(
            project, public_data, work_directory, executor, run.is_trial
        )
        fit = steps.run_gradient_descent(project, public_data, data, executor)
        evaluation = steps.evaluate_model(project, public_data, data, fit)
        exposure = steps.find_exposed_runs(project, data)
        promotion = steps.compare_with_champion(project, fit, exposure, force, run.is_trial)
        logged_run = steps.log_to_mlflow(
            project, run_id, fit, evaluation, promotion, work_directory
        )
        version = steps.register_model(project, logged_run)
        purge_result = steps.purge_exposed_models(project, exposure, run.is_trial)
        run.summary.update(
            run_id=run_id,
            model_version=version,
            promoted=promotion.should_promote,
            broken=promotion.decision.broken,
            reason=promotion.format_reason(version),
            champion=version if promotion.should_promote else promotion.champion_version,
            kind=fit.model.kind,
            converged=True,  # a fit that has not converged raises
            steps=fit.descent.steps[-1],
            rows=data.row_counts,
            equation=evaluation.coefficients.equation,
            theta=evaluation.coefficients.theta,
            metrics=evaluation.metrics,
            consumer_accuracy=evaluation.consumer_accuracy,
            erasure=asdict(purge_result),
        )
        if run.is_trial:
            run.summary["would_promote"] = promotion.decision.promoted
    return run.summary
