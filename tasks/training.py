"""The steps of a retraining."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from prefect.events import emit_event

from topeka import clock
from topeka.checking.consumer_sample import estimate_consumer_accuracy
from topeka.config.project import Project
from topeka.errors import log
from topeka.evaluation.charts import build_charts
from topeka.evaluation.metrics import compute_fit_metrics
from topeka.evaluation.profile import attach_profile
from topeka.parallel import Executor
from topeka.regression.fit import fit_model
from topeka.regression.fit_result import Fit
from topeka.regression.linear.coefficients import compute_coefficients
from topeka.report.page import delete_reports
from topeka.report.training_charts import render_training_charts
from topeka.services.artifacts import delete_equation_artifacts
from topeka.sources.columns.features import load_code_labels
from topeka.storage.database import tables
from topeka.storage.database.connection import open_transaction
from topeka.storage.files import RETRAINING, delete_unreferenced_files
from topeka.tasks.wrapper import wrap_as_task
from topeka.training.exposure import Exposure, find_exposure
from topeka.training.ingest import TrainingData, ingest_training_source
from topeka.training.promotion import Promotion, evaluate_promotion, register_and_promote
from topeka.training.public_data import PublicData, load_public_data
from topeka.training.purge import PurgeResult, preview_purge, purge_exposed_runs
from topeka.training.run_log import Evaluation, log_training_run


@dataclass(frozen=True)
class LoggedRun:
    """The id of the MLflow run that holds a new model, and the decision on promoting it."""

    run_id: str
    promotion: Promotion


@contextmanager
def create_work_directory(project: Project) -> Iterator[Path]:
    """Yield the emptied directory `.topeka/work`, and delete it after the block."""
    directory = project.ensure_directory("work")
    delete_unreferenced_files(directory)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        if directory.exists():
            log.warning("Could not remove %s, which holds training rows. Delete it.", directory)


@wrap_as_task
def fetch_public_data(project: Project) -> PublicData:
    """Download the Census and O*NET files that the settings need, unless they are cached.

    Returns those files with the reference tables from which address and job title lookups are
    built.
    """
    return load_public_data(project.settings)


@wrap_as_task
def ingest_training_data(
    project: Project,
    public_data: PublicData,
    work_directory: Path,
    executor: Executor,
    is_trial: bool,
) -> TrainingData:
    """Read and validate the training source, and return its batches and row counts.

    The batches are stored in `work_directory`. Unless `is_trial`, the invalid rows replace the
    previous retraining's in the quarantine table.
    """
    data = ingest_training_source(
        project, public_data, work_directory, executor, clock.get_current_time()
    )
    if not is_trial:
        with open_transaction(project, write=True) as connection:
            tables.clear_quarantine(connection, RETRAINING)
            for source, validation_errors in data.validation_errors.items():
                tables.write_quarantine(connection, RETRAINING, source, validation_errors)
    log.info("Training rows: %s", data.row_counts)
    return data


@wrap_as_task
def run_gradient_descent(
    project: Project, public_data: PublicData, data: TrainingData, executor: Executor
) -> Fit:
    """Fit the salary model to `data`, and a second model without the held-out rows.

    The second serves to measure accuracy. The returned Fit also has the credits for the public
    data, and the training rows' feature distributions, against which scoring detects drift.
    """
    settings = project.settings
    passes = partial(data.map_batches, executor)
    fit = fit_model(
        passes,
        data.summary,
        settings.features,
        settings.model,
        settings.training.top_code,
        public_data.references,
    )
    fit = replace(fit, model=replace(fit.model, credits=public_data.credits))
    step_count, kind = fit.descent.steps[-1], fit.model.kind
    log.info("Converged in %d steps; serving the %s", step_count, kind)
    return attach_profile(fit, settings.get_adult_bounds(clock.get_current_time().year))


@wrap_as_task
def evaluate_model(
    project: Project, public_data: PublicData, data: TrainingData, fit: Fit
) -> Evaluation:
    """Measure the model on held-out rows, and compute its coefficients and charts."""
    charts = build_charts(fit, load_code_labels(project).get_label)
    accuracy = estimate_consumer_accuracy(project, fit, clock.get_current_time())
    return Evaluation(
        data.row_counts,
        compute_fit_metrics(fit),
        compute_coefficients(fit),
        charts,
        accuracy,
        public_data.checksums,
        data.provenance,
    )


@wrap_as_task
def find_exposed_runs(project: Project, data: TrainingData) -> Exposure:
    """Find the stored runs whose training data may include a person who has since been erased."""
    return find_exposure(project, data.provenance, data.summary.fingerprint)


@wrap_as_task
def compare_with_champion(
    project: Project, fit: Fit, exposure: Exposure, force: bool, is_trial: bool
) -> Promotion:
    """Decide whether the model in `fit` should replace the champion, and log the decision.

    `exposure` lists the runs that may have been trained on an erased person, which relaxes the gate
    if the champion's run is one. `force` bypasses the gate. If `is_trial`, the returned Promotion
    has the decision but is marked not to be applied.
    """
    promotion = evaluate_promotion(
        project, fit, force, clock.get_current_time(), exposure.exposed_run_ids
    )
    promotion = replace(promotion, is_trial=is_trial)
    outcome = "Promoted" if promotion.should_promote else "Not promoted"
    log.info("%s: %s", outcome, promotion.decision.reason)
    return promotion


@wrap_as_task
def log_to_mlflow(
    project: Project,
    run_id: str,
    fit: Fit,
    evaluation: Evaluation,
    promotion: Promotion,
    work_directory: Path,
) -> LoggedRun:
    """Log the settings, metrics, charts and model to the MLflow run `run_id`."""
    artifact_directory = work_directory / "artifacts"
    artifact_directory.mkdir(exist_ok=True)
    delete_unreferenced_files(artifact_directory)
    images = render_training_charts(fit, evaluation.coefficients, evaluation.charts)
    for name, image_bytes in images.items():
        (artifact_directory / name).write_bytes(image_bytes)
    log_training_run(project, run_id, fit, evaluation, promotion, artifact_directory)
    return LoggedRun(run_id, promotion)


@wrap_as_task
def register_model(project: Project, logged_run: LoggedRun) -> int:
    """Register the model of `logged_run`, and return its version number.

    A duplicate of a registered model gets no new version. If `logged_run.promotion` says so, the
    version becomes the champion, and the Prefect event `topeka.champion.promoted` is emitted.
    """
    version = register_and_promote(project, logged_run.run_id, logged_run.promotion)
    if logged_run.promotion.should_promote:
        resource = {"prefect.resource.id": f"topeka.{project.name}", "version": str(version)}
        emit_event("topeka.champion.promoted", resource)
    return version


@wrap_as_task
def purge_exposed_models(project: Project, exposure: Exposure, is_trial: bool) -> PurgeResult:
    """Delete the models that `exposure` lists as possibly trained on an erased person.

    The champion is retained. The reports and Prefect artifacts that contain coefficients are
    deleted too. If `is_trial`, nothing is deleted, and the result lists those versions as retained.
    """

    def delete_copies() -> None:
        delete_reports(project)
        delete_equation_artifacts(project)

    if is_trial:
        return preview_purge(project, exposure)
    return purge_exposed_runs(project, exposure, delete_copies)
