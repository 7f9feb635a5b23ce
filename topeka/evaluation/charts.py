"""Builds the chart data that is stored in a model's card, and that the report draws.

The data is plain JSON, and contains only aggregates.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from topeka.evaluation.effects import compute_marginal_effects
from topeka.evaluation.metrics import assign_deciles
from topeka.numerals import round_to_significant_digits
from topeka.regression import weighted
from topeka.regression.columns import Index
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.fit_result import Fit
from topeka.regression.model import Model


def build_charts(
    fit: Fit, get_label: Callable[[str, str], str] = lambda _, level: level
) -> dict[str, Any]:
    """Return the chart data of `fit`: descent costs, feature effects and held-out deciles.

    `get_label(feature, level)` returns the text to display for a level.
    """
    base = round_to_significant_digits(weighted.compute_mean(fit.predicted, fit.sample.weights))
    return {
        "kind": fit.model.kind,
        "cost": {"steps": fit.descent.steps, "costs": fit.descent.costs},
        "base": base,  # the mean prediction, from which the effects are measured
        "effects": compute_marginal_effects(fit, base, get_label),
        "held_out": fit.hold_out_model and _summarise_held_out_deciles(fit, fit.hold_out_model),
    }


def _summarise_held_out_deciles(fit: Fit, model: Model) -> dict[str, Any]:
    """Return predicted and actual statistics for each held-out decile, highest prediction first.

    Tied predictions merge deciles, and a decile with fewer than five rows is omitted.
    """
    salary, weight, predicted = fit.held_out.target, fit.held_out.weights, fit.held_out_predicted
    probability = model.compute_probability(predicted, model.top_decile_salary)
    is_high_earner = salary >= model.top_decile_salary
    overall_share = weighted.compute_mean(is_high_earner, weight) or 1

    def summarise_decile(rows: Index) -> dict[str, float]:
        share = weighted.compute_mean(is_high_earner[rows], weight[rows])
        return {
            "people": len(rows),
            "predicted": weighted.compute_mean(predicted[rows], weight[rows]),
            "actual": weighted.compute_mean(salary[rows], weight[rows]),
            "actual_se": weighted.compute_standard_error(salary[rows], weight[rows]),
            "chance": weighted.compute_mean(probability[rows], weight[rows]),
            "reached": share,
            "reached_se": weighted.compute_standard_error(is_high_earner[rows], weight[rows]),
            "lift": share / overall_share,
        }

    deciles = assign_deciles(predicted, weight)
    groups = (np.flatnonzero(deciles == decile) for decile in reversed(range(10)))
    summaries = [summarise_decile(rows) for rows in groups if len(rows) >= MIN_GROUP_SIZE]
    return {"people": len(salary), "threshold": model.top_decile_salary, "tenths": summaries}
