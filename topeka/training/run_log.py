"""Logs a retraining's parameters, metrics, artifacts and model to MLflow."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topeka.config.project import Project
from topeka.evaluation.baseline import BASELINE_ADAPTER
from topeka.evaluation.consumer_accuracy import ConsumerAccuracy
from topeka.numerals import round_to_significant_digits
from topeka.regression.fit_result import Fit
from topeka.regression.linear.coefficients import Coefficients
from topeka.regression.model_json import to_json
from topeka.storage.tracking.champion import ModelCard, compute_conversion_digests
from topeka.storage.tracking.logged_model import log_dataset, log_model
from topeka.storage.tracking.run_logging import RunLog, log_run
from topeka.storage.tracking.run_purge import FINGERPRINT_PARAM
from topeka.training.exposure import Provenance
from topeka.training.promotion import Promotion
from topeka.training.settings_digest import compute_settings_digest


@dataclass(frozen=True)
class Evaluation:
    """The metrics, coefficients and other results that are reported for a fit."""

    row_counts: dict[str, int]  # of the source, by outcome
    metrics: dict[str, float | None]
    coefficients: Coefficients
    charts: dict[str, Any]
    consumer_accuracy: ConsumerAccuracy | None
    public_checksums: dict[str, str]  # the SHA-256 of each downloaded file, by its name
    provenance: Provenance


def log_training_run(
    project: Project,
    run_id: str,
    fit: Fit,
    evaluation: Evaluation,
    promotion: Promotion,
    directory: Path,
) -> None:
    """Log the fit, its evaluation and the promotion decision to the MLflow run `run_id`.

    The model files are written to `directory`, and all its contents are logged as artifacts. An
    MLflow model is logged unless the fit duplicates a registered version.
    """
    settings, decision, coefficients = project.settings, promotion.decision, evaluation.coefficients
    card = ModelCard(
        target=settings.training.target,
        features=settings.features,
        settings_digest=compute_settings_digest(settings),
        rows=evaluation.row_counts,
        equation=coefficients.equation,
        metrics=evaluation.metrics,
        consumer_accuracy=evaluation.consumer_accuracy,
        credits=fit.model.credits,
        charts=evaluation.charts,
        promoted=promotion.should_promote,
        reason=decision.reason,
        baseline=BASELINE_ADAPTER.dump_python(decision.baseline, mode="json", by_alias=True),
        conversions=compute_conversion_digests(project.root, project.settings.features, "training"),
        consumer_conversions=compute_conversion_digests(
            project.root, project.settings.features, "consumers"
        ),
    )
    artifact_texts = {
        "theta.json": json.dumps(coefficients.theta, ensure_ascii=False, indent=1),
        "card.json": card.model_dump_json(by_alias=True),
        "model.json": to_json(fit.model),
        "measured.json": to_json(fit.hold_out_model or fit.model),
    }
    for name, text in artifact_texts.items():
        (directory / name).write_text(text, encoding="utf-8")
    # The source's location is omitted, because a URL or a query can contain a password or personal
    # data.
    params = {
        "target": settings.training.target,
        "weight": settings.training.weight,
        "top_code": settings.training.top_code,
        "missing": list(settings.training.missing),
        **settings.model.model_dump(),
        FINGERPRINT_PARAM: fit.summary.fingerprint,
    }
    if settings.training.dataset:
        params |= settings.training.model_dump(include={"dataset", "year", "states"})
    params |= {f"sha256.{name}": digest for name, digest in evaluation.public_checksums.items()}
    for name, feature in settings.features.items():
        params[f"feature.{name}"] = feature.model_dump_json(exclude_defaults=True)
    extra_metrics: dict[str, float | None] = {
        f"rows_{name}": count for name, count in evaluation.row_counts.items()
    }
    consumer_metrics = (
        evaluation.consumer_accuracy["metrics"] if evaluation.consumer_accuracy else {}
    )
    extra_metrics |= {f"consumers.{name}": value for name, value in consumer_metrics.items()}
    paths = {"cost": fit.descent.costs} | {
        f"theta.{name}": path for name, path in coefficients.paths.items()
    }
    is_new = promotion.duplicate_version is None  # then the metrics are logged with the model
    run_log = RunLog(
        params=params,
        tables={
            "coefficients.json": {
                "coefficient": list(coefficients.effect_sizes),
                "theta": [coefficients.theta[name] for name in coefficients.effect_sizes],
                "size of effect": list(
                    map(round_to_significant_digits, coefficients.effect_sizes.values())
                ),
            }
        },
        metrics={
            **({} if is_new else evaluation.metrics),
            **extra_metrics,
            "steps": fit.descent.steps[-1],
        },
        histories={name: zip(fit.descent.steps, path, strict=True) for name, path in paths.items()},
        tags={
            "served_kind": fit.model.kind,
            "equation": coefficients.equation,
            "promoted": str(promotion.should_promote).lower(),
            "serving": "false",
            "trial": str(promotion.is_trial).lower(),
            "broken": str(decision.broken).lower(),
            "reason": decision.reason,
            **evaluation.provenance.to_tags(),
            **({"credits": " ".join(fit.model.credits)} if fit.model.credits else {}),
        },
    )
    log_run(project, run_id, run_log, directory)
    log_dataset(project, run_id, fit.summary.fingerprint, evaluation.row_counts)
    if is_new:
        log_model(project, run_id, fit.model.kind, evaluation.metrics, directory / "model.json")
