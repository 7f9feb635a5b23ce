"""Evaluates a model on a file of the user's own records with known salaries."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from topeka.audience.rules import evaluate_salary_conditions
from topeka.config.conversion import Conversion
from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.errors import SourceError
from topeka.evaluation.drift import MIN_UNIT_CHANGE_FACTOR
from topeka.evaluation.metrics import compute_metrics
from topeka.formatting import format_unseen_values
from topeka.identity.keys import get_id_keys
from topeka.parallel import map_in_threads
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.model import Model
from topeka.regression.target.missing_codes import validate_no_missing_codes
from topeka.schemas.row_errors import (
    EMPTY_VALIDATION_ERRORS,
    summarize_validation_errors,
    validate_invalid_row_count,
)
from topeka.schemas.score_file import FALLBACK, KEY, SALARY, RecordStatus
from topeka.scoring.file_prediction import open_consumer_file
from topeka.scoring.prediction import predict_valid_records
from topeka.scoring.validation import ConsumerValidator
from topeka.sources.reading import Column
from topeka.sources.split_groups import SplitGroup
from topeka.storage.tracking.champion import require_version
from topeka.storage.tracking.run_logging import RunLog, close_run, log_run, open_run
from topeka.storage.tracking.run_search import EVALUATION
from topeka.training.validation import ROW_COUNT_KEYS, TARGET

_OUTCOME = "outcome"
_OPTIONAL_NUMBER = Feature(type="number", optional=True)


class _ScoredRows(NamedTuple):
    rows: pd.DataFrame
    validation_errors: pa.Table
    unseen_counts: Counter[str]


def evaluate_file(
    project: Project, file: str, version_number: int | None, now: datetime
) -> dict[str, Any]:
    """Compare a model's predictions for `file` with its salaries, and log the result to MLflow.

    `version_number` is None for the champion. Returns the object that `evaluate --json` prints.
    """
    version = require_version(project, version_number)
    model, target = version.model, version.card.target
    conversion = Conversion(missing=project.settings.training.missing)
    target_columns = {
        Column(TARGET, (target,), "number", conversion=conversion, with_ends=True): _OPTIONAL_NUMBER
    }
    validator, split_groups = open_consumer_file(project, version, file, now, target_columns)
    batches = list(map_in_threads(partial(_score_split_group, validator, model), split_groups))
    rows = pd.concat([batch.rows for batch in batches] or [pd.DataFrame(columns=[KEY, _OUTCOME])])
    # Only each person's last row is counted. Otherwise the standard errors would be too small.
    is_superseded = rows[KEY].duplicated(keep="last") & (rows[_OUTCOME] != "quarantined")
    outcomes = rows[_OUTCOME].mask(is_superseded, "superseded")
    row_counts = (
        dict.fromkeys(ROW_COUNT_KEYS, 0) | {"total": len(rows)} | outcomes.value_counts().to_dict()
    )
    validation_errors = pa.concat_tables(
        [EMPTY_VALIDATION_ERRORS, *(batch.validation_errors for batch in batches)]
    )
    validate_invalid_row_count(
        file, row_counts["total"], row_counts["quarantined"], validation_errors
    )
    if len(valid_rows := rows[outcomes == "valid"]) < MIN_GROUP_SIZE:
        raise SourceError(
            f"{file} has {len(valid_rows)} valid rows with a value in '{target}', and at least "
            f"{MIN_GROUP_SIZE} are required."
        )
    salary, predicted, distribution_indices = (
        valid_rows[name].to_numpy() for name in (TARGET, SALARY, FALLBACK)
    )
    validate_no_missing_codes(salary, np.ones(len(salary)))
    unseen_counts = sum((batch.unseen_counts for batch in batches), Counter[str]())
    notes = [
        *summarize_validation_errors(validation_errors),
        *(format_unseen_values(*item) for item in unseen_counts.items()),
    ]
    ratio = salary.mean() / (predicted.mean() or 1)
    if not 1 / MIN_UNIT_CHANGE_FACTOR < ratio < MIN_UNIT_CHANGE_FACTOR:
        notes.append(f"The salaries are {ratio:.3g} times the predictions. Check their unit.")
    result = {
        "model_version": version.version,
        "rows": row_counts,
        "notes": notes,
        "metrics": compute_metrics(
            model, salary, predicted, np.ones(len(salary)), distribution_indices
        ),
        "high_earners": list(_compare_high_earner_counts(project, model, valid_rows)),
    }
    return result | {"run_id": _log_evaluation(project, Path(file).name, result)}


def _score_split_group(
    validator: ConsumerValidator, model: Model, split_group: SplitGroup
) -> _ScoredRows:
    """Score `split_group`, and return its rows, validation errors and unseen-value counts.

    Each row has its id key, true salary, prediction, the index of its salary distribution, and its
    outcome: "valid", "quarantined", "erased" or "unlabelled".
    """
    validated_batch = validator.validate_batch(split_group.read_batch())
    is_scored, is_invalid = map(
        validated_batch.has_status, (RecordStatus.VALID, RecordStatus.INVALID)
    )
    scores = predict_valid_records(validator.columns, model, validated_batch)[1]
    salary = validated_batch.batch.frame[TARGET].to_numpy()
    predicted = np.zeros(len(salary))
    distribution_indices = np.zeros(len(salary), scores.distribution_indices.dtype)
    predicted[is_scored] = scores.salary
    distribution_indices[is_scored] = scores.distribution_indices
    exclusion_masks = {
        "quarantined": is_invalid,
        "erased": ~is_scored,
        "unlabelled": np.isnan(salary),
    }
    columns = {
        KEY: get_id_keys(validated_batch.identities.records),
        TARGET: salary,
        SALARY: predicted,
    }
    columns |= {
        FALLBACK: distribution_indices,
        _OUTCOME: np.select([*exclusion_masks.values()], [*exclusion_masks], "valid"),
    }
    validation_errors = validated_batch.validation_errors.select_rows(
        is_invalid, slice(0, len(salary))
    )
    return _ScoredRows(pd.DataFrame(columns), validation_errors, scores.unseen_counts)


def _compare_high_earner_counts(
    project: Project, model: Model, rows: pd.DataFrame
) -> Iterator[dict[str, Any]]:
    """Yield the expected and the actual number of persons at or above each salary threshold.

    The counts are for all rows, and for the rows that meet each audience's salary rule. A group
    with fewer than five rows is omitted.
    """
    records = pa.Table.from_pandas(rows[[SALARY, FALLBACK]])
    all_rows_mask = np.ones(len(rows), bool)
    rules = project.settings.audiences
    salary_rules = {
        name: (rule, rule.min_salary) for name, rule in rules.items() if rule.min_salary is not None
    }
    thresholds = sorted({min_salary for _, min_salary in salary_rules.values()}) or [
        model.top_decile_salary
    ]
    groups: list[tuple[str | None, float, Any]] = [
        (None, min_salary, all_rows_mask) for min_salary in thresholds
    ]
    groups += [
        (name, min_salary, evaluate_salary_conditions(records, all_rows_mask, rule, model))
        for name, (rule, min_salary) in salary_rules.items()
    ]
    for audience, min_salary, is_selected in groups:
        if is_selected.sum() < MIN_GROUP_SIZE:
            continue
        probability = model.compute_probability(
            rows[SALARY].to_numpy()[is_selected], min_salary, rows[FALLBACK].to_numpy()[is_selected]
        )
        yield {
            "audience": audience,
            "min_salary": min_salary,
            "people": len(probability),
            "expected": float(probability.sum()),
            "expected_se": float(np.sqrt(np.sum(probability * (1 - probability)))),
            "true": int((rows[TARGET].to_numpy()[is_selected] >= min_salary).sum()),
        }


def _log_evaluation(project: Project, file: str, result: dict[str, Any]) -> str:
    """Log `result` as an MLflow evaluation run, and return the run's id."""
    metrics = result["metrics"] | {f"rows_{name}": count for name, count in result["rows"].items()}
    for comparison in result["high_earners"]:
        group = comparison["audience"] or f"all.{comparison['min_salary']:.12g}"
        metrics |= {
            f"{name}.{group}": comparison[name] for name in ("expected", "expected_se", "true")
        }
    r2_text = "" if metrics["r2"] is None else f", R² {metrics['r2']:.3f}"
    params = {"model_version": result["model_version"], "file": file}
    run_id = open_run(project, EVALUATION, is_exclusive=False)
    log_run(project, run_id, RunLog(params, metrics, {}))
    close_run(project, run_id, f"v{result['model_version']} on {file}{r2_text}")
    return run_id
