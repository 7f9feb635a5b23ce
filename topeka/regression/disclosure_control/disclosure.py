"""Ensures that every statistic that is stored with a model is based on at least five persons.

Coefficients and table cells that are based on fewer are suppressed. Quantiles are computed after
microaggregation, and they and all knots are rounded. A training row counts as one person.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from topeka.regression import weighted
from topeka.regression.columns import Index, Vector
from topeka.regression.formula import Formula, LinearTerm, PiecewiseLinear
from topeka.regression.training_data.rows import TrainingRows

MIN_GROUP_SIZE = 5  # persons
SIGNIFICANT_DIGITS = 3


def round_values(values: ArrayLike) -> Vector:
    """Round to three significant digits of each value or, if that is finer, of the values' range.

    The second rule keeps values with a narrow range, such as years, distinct.
    """
    x = np.asarray(values, np.float64)
    magnitudes = np.minimum(np.abs(x), (np.ptp(x) if x.size else 0) or np.inf)
    decimal_places = (
        SIGNIFICANT_DIGITS
        - 1
        - np.floor(np.log10(np.where(magnitudes > 0, magnitudes, 1))).astype(int)
    )
    return np.array(list(map(round, x.tolist(), decimal_places.tolist(), strict=True)), np.float64)


def compute_safe_quantiles(
    values: Vector, weight: Vector, person_counts: Vector, shares: ArrayLike
) -> Vector:
    """Return the weighted quantiles at `shares` after microaggregation, which replaces each value
    with the mean of its group of at least five persons.
    """
    order = np.argsort(values)
    values, weight, person_counts = values[order], weight[order], person_counts[order]
    groups = assign_microaggregation_groups(person_counts)
    # The minimums are subtracted so that the mean of equal values is exact.
    group_minimums = values[np.searchsorted(groups, groups)]
    excess_sums = np.bincount(groups, (values - group_minimums) * person_counts)
    excess = excess_sums / np.bincount(groups, person_counts)
    return weighted.compute_quantiles(group_minimums + excess[groups], weight, shares)


def assign_microaggregation_groups(person_counts: Vector) -> Index:
    """Return a group index for each item of `person_counts`, from 0 upwards.

    A group is a run of consecutive items with at least five persons in total. If all items together
    have fewer, they form one group.
    """
    if (person_counts == 1).all():  # the common case needs no loop
        return np.minimum(
            np.arange(len(person_counts)) // MIN_GROUP_SIZE,
            max(len(person_counts) // MIN_GROUP_SIZE - 1, 0),
        )
    cumulative_counts = np.append(0, np.cumsum(person_counts))
    ends = np.searchsorted(cumulative_counts, cumulative_counts[:-1] + MIN_GROUP_SIZE).tolist()
    index = ends[0]
    starts = np.zeros(len(person_counts), np.intp)
    # A short last group is merged into the one before it.
    while index < len(person_counts) and ends[index] <= len(person_counts):
        starts[index], index = 1, ends[index]
    return np.cumsum(starts)


def prune_knots(knots: Vector, x: Vector, person_counts: Vector) -> Vector:
    """Remove the least supported of `knots` until each has five persons' support, or one remains.

    A value of `x` between two knots supports both with its `person_counts`, in proportion to its
    interpolation weights.
    """
    is_known = ~np.isnan(x)
    values, value_indices = np.unique(x[is_known], return_inverse=True)
    person_counts = np.bincount(value_indices, person_counts[is_known]).astype(np.float64)
    while len(knots) > 1:
        fractions, left_knots = np.modf(np.interp(values, knots, np.arange(len(knots))))
        knot_indices = left_knots.astype(np.intp)
        size = len(knots) + 1
        support = np.bincount(knot_indices, person_counts * (1 - fractions), size)
        support += np.bincount(knot_indices + 1, person_counts * fractions, size)
        if support[:-1].min() >= MIN_GROUP_SIZE:
            break
        knots = np.delete(knots, support[:-1].argmin())
    return knots


@dataclass(frozen=True)
class NumericDisclosureRisk:
    """The facts that show whether a numeric feature's coefficients depend on under five persons."""

    dominant_value: float | None  # that of all but a few persons; NaN means empty
    is_rarely_empty: bool
    deviation: float  # mean absolute; it sets the rounding of a linear term's centre


def assess_disclosure_risks(rows: TrainingRows) -> dict[str, NumericDisclosureRisk]:
    """Return, for each numeric feature of `rows`, whether under five persons determine its effect.

    That is so if all but a few persons have the same value, or if only a few have an empty one.
    """
    return {
        name: _assess_disclosure_risk(x, rows.person_counts)
        for name, x in rows.numeric_columns.items()
    }


def _assess_disclosure_risk(x: Vector, person_counts: Vector) -> NumericDisclosureRisk:
    is_known = ~np.isnan(x)
    is_rarely_empty = bool(person_counts[~is_known].sum() < MIN_GROUP_SIZE)
    x, person_counts = x[is_known], person_counts[is_known]
    if person_counts.sum() < MIN_GROUP_SIZE:
        return NumericDisclosureRisk(np.nan, is_rarely_empty, 0.0)
    values = np.unique(x[:MIN_GROUP_SIZE]).tolist()  # any five rows include the dominant value
    dominant_values = (
        value
        for value in values
        if person_counts[x != value].sum() < MIN_GROUP_SIZE <= person_counts[x == value].sum()
    )
    return NumericDisclosureRisk(
        next(dominant_values, None), is_rarely_empty, float(np.abs(x - np.median(x)).mean())
    )


def suppress_small_groups(formula: Formula, risks: Mapping[str, NumericDisclosureRisk]) -> Formula:
    """Return `formula` without the numeric effects that, by `risks`, under five persons determine.

    Those persons are predicted like the majority, whose predictions do not change. The centres of
    linear terms are also rounded.
    """
    intercept = formula.intercept
    terms = dict(formula.terms)
    for name, risk in risks.items():
        term = cast(LinearTerm | PiecewiseLinear, terms[name])
        intercept_shift = 0.0  # moved from the term to the intercept
        if risk.dominant_value is not None:
            intercept_shift = float(term.compute_effect(np.array([risk.dominant_value]))[0])
            if isinstance(term, LinearTerm):
                term = replace(term, slope=0.0, centre=0.0)
            else:
                term = replace(term, values=term.values * 0)
        elif isinstance(term, LinearTerm) and risk.deviation:
            # At the exact means, the intercept would be the exact mean salary.
            centre = round(term.centre, 2 - math.ceil(math.log10(risk.deviation)))
            intercept_shift = term.slope * (centre - term.centre)
            term = replace(term, centre=centre)
        intercept += intercept_shift
        terms[name] = replace(
            term,
            missing_effect=0.0 if risk.is_rarely_empty else term.missing_effect - intercept_shift,
        )
    return replace(formula, intercept=intercept, terms=terms)
