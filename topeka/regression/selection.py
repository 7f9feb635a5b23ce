"""Fits the linear and the additive model, and selects the more accurate by cross-validation."""

from dataclasses import replace
from functools import partial

import numpy as np

from topeka.config.model import ModelSettings
from topeka.parallel import map_in_threads
from topeka.regression import weighted
from topeka.regression.additive.effects import EffectsDesign
from topeka.regression.additive.stages import build_additive_design, fit_additive_model
from topeka.regression.columns import Vector
from topeka.regression.disclosure_control import disclosure
from topeka.regression.disclosure_control.bridges import exclude_bridge_rows
from topeka.regression.disclosure_control.disclosure import (
    MIN_GROUP_SIZE,
    assess_disclosure_risks,
    suppress_small_groups,
)
from topeka.regression.fit_result import Fit
from topeka.regression.formula import Formula
from topeka.regression.intervals import fit_quantiles
from topeka.regression.least_squares.moments import Design, Moments, compute_fold_moments, sum_folds
from topeka.regression.linear.fit import (
    LinearDesign,
    build_linear_design,
    fit_approximate_linear_model,
    fit_linear_model,
)
from topeka.regression.model import Model
from topeka.regression.target.outliers import winsorise_salaries
from topeka.regression.text.fit import fit_text_models
from topeka.regression.training_data.encoding import TrainingSummary
from topeka.regression.training_data.rows import (
    FOLD_COUNT,
    HELD_OUT_FOLD,
    Passes,
    TrainingRows,
    make_in_memory_passes,
    sum_elementwise,
)

MIN_HELD_OUT_ROWS = 20  # distinct rows, below which there is no hold-out model
MIN_ADDITIVE_ROWS = 30  # distinct rows, below which `auto` fits only the linear model
SUFFICIENT_GAIN = 0.01  # of the linear model's squared error, whatever the standard error


def fit_and_select_model(
    sample: TrainingRows,
    full_passes: Passes | None,  # over all rows, if there are more than the sample's
    summary: TrainingSummary,
    settings: ModelSettings,
    with_hold_out: bool = True,
) -> Fit:
    """Fit the linear model and, if `settings` allow, the additive one, and select one of them.

    `settings.kind` selects the model, or cross-validated error does if it is "auto". If
    `with_hold_out` is true and there are enough rows, the selected kind is also fitted without the
    held-out rows.
    """
    text_fit = fit_text_models(sample)
    held_out = text_fit.rows.select_folds(range(HELD_OUT_FOLD, FOLD_COUNT))
    sample, passes = exclude_bridge_rows(
        text_fit.rows, full_passes or make_in_memory_passes([text_fit.rows])
    )
    training_fold_rows = sample.select_folds(range(HELD_OUT_FOLD))
    smaller_part_size = min(len(training_fold_rows), len(sample) - len(training_fold_rows))
    can_hold_out = with_hold_out and smaller_part_size >= MIN_HELD_OUT_ROWS

    linear_design = build_linear_design(sample, summary.nullable_features, settings.optimizer)
    additive_design = None
    if settings.kind == "curves" or (settings.kind == "auto" and len(sample) >= MIN_ADDITIVE_ROWS):
        design_rows = training_fold_rows if can_hold_out else sample
        additive_design = build_additive_design(
            design_rows,
            summary.nullable_features,
            summary.row_count if full_passes else len(design_rows),
        )
    linear_moments, additive_moments = _sum_moments(passes, linear_design, additive_design, sample)

    descent = fit_linear_model(linear_design, sum_folds(linear_moments), settings)
    risks = assess_disclosure_risks(sample)
    descent = replace(
        descent,
        formulas=[suppress_small_groups(step_formula, risks) for step_formula in descent.formulas],
    )
    predicted = _cross_validate_linear_model(linear_design, linear_moments, sample)
    kind = "plane"
    formula = descent.formulas[-1]
    hold_out_model = None
    if additive_design:
        # The hold-out fit is needed only if the additive model is selected, but it runs in parallel
        # at no extra cost.
        jobs = [(additive_moments, sample)]
        if can_hold_out:
            jobs.append((additive_moments[:HELD_OUT_FOLD], training_fold_rows))
        fit_folds = partial(
            fit_additive_model, additive_design, passes=passes if full_passes else None
        )
        (additive_formula, additive_predicted), *hold_out_fits = map_in_threads(
            lambda job: fit_folds(*job), jobs
        )
        if settings.kind == "curves" or _is_additive_model_better(
            additive_predicted, predicted, sample
        ):
            kind = "curves"
            formula = additive_formula
            predicted = additive_predicted
            if hold_out_fits:
                hold_out_model = build_model(kind, *hold_out_fits[0], training_fold_rows)
    if can_hold_out and kind == "plane":
        moments = linear_moments[:HELD_OUT_FOLD]
        hold_out_formula = suppress_small_groups(
            fit_approximate_linear_model(linear_design, sum_folds(moments)),
            assess_disclosure_risks(training_fold_rows),
        )
        hold_out_model = build_model(
            kind,
            hold_out_formula,
            _cross_validate_linear_model(linear_design, moments, training_fold_rows),
            training_fold_rows,
        )
    if hold_out_model:
        hold_out_model = replace(hold_out_model, text_models=text_fit.hold_out_text_models)
    model = replace(build_model(kind, formula, predicted, sample), text_models=text_fit.text_models)
    return Fit(model, hold_out_model, descent, summary, sample, predicted, held_out)


def _sum_moments(
    passes: Passes,
    linear_design: LinearDesign,
    additive_design: EffectsDesign | None,
    sample: TrainingRows,
) -> tuple[list[Moments], list[Moments]]:
    """Return each fold's cross-products for `linear_design`, and those for `additive_design`.

    `passes` iterates over the training batches once for both, and `sample` supplies the category
    levels. The second list is empty if `additive_design` is None.
    """
    designs: list[Design] = [linear_design, additive_design] if additive_design else [linear_design]
    fold_moments = sum_elementwise(passes(partial(compute_fold_moments, designs, sample.keys)))
    if additive_design is None:
        return fold_moments, []
    return (
        [moments.select_design(1, linear_design.column_count) for moments in fold_moments],
        [
            moments.select_design(1 + linear_design.column_count, additive_design.column_count)
            for moments in fold_moments
        ],
    )


def _cross_validate_linear_model(
    design: LinearDesign, fold_moments: list[Moments], rows: TrainingRows
) -> Vector:
    """Return the linear model's out-of-fold prediction for each of `rows`."""
    risks = assess_disclosure_risks(rows)
    predicted = np.empty(len(rows))
    for fold, span in enumerate(rows.get_fold_slices()[: len(fold_moments)]):
        formula = suppress_small_groups(
            fit_approximate_linear_model(design, sum_folds(fold_moments, excluded_fold=fold)), risks
        )
        predicted[span] = formula.predict(rows.take_rows(span).columns)
    return predicted


def _is_additive_model_better(
    additive_predicted: Vector, linear_predicted: Vector, rows: TrainingRows
) -> bool:
    """Return whether the additive predictions have a clearly lower squared error than the linear.

    The additive model was tuned on `rows`, so the linear model wins a tie.
    """
    salary = winsorise_salaries(rows.target, additive_predicted)
    weight = rows.weights
    error = (linear_predicted - salary) ** 2
    gain = error - (additive_predicted - salary) ** 2
    margin = min(
        weighted.compute_standard_error(gain, weight),
        SUFFICIENT_GAIN * weighted.compute_mean(error, weight),
    )
    return weighted.compute_mean(gain, weight) > margin


def build_model(kind: str, formula: Formula, predicted: Vector, rows: TrainingRows) -> Model:
    """Return a model of `formula`, with its distribution fitted to out-of-fold `predicted`."""
    earner_rows = rows.filter_rows(rows.target != 0)
    median_salary = (
        _compute_salary_quantile(0.5, earner_rows)
        if earner_rows.person_counts.sum() >= MIN_GROUP_SIZE
        else 0.0
    )
    return Model(
        kind,
        formula,
        fit_quantiles(predicted, rows),
        median_salary,
        _compute_salary_quantile(0.9, rows),
    )


def _compute_salary_quantile(share: float, rows: TrainingRows) -> float:
    """Return the rounded and microaggregated salary quantile of `rows` at `share`."""
    salary = disclosure.compute_safe_quantiles(
        rows.target, rows.weights, rows.person_counts, [share]
    )
    return float(disclosure.round_values(salary)[0])
