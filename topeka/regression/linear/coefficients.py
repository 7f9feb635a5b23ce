"""The linear model's coefficients θ, by feature name and in the units of the data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from topeka.numerals import format_amount, round_to_significant_digits
from topeka.regression.columns import Vector
from topeka.regression.fit_result import Fit
from topeka.regression.formula import CategoryTerm, Formula, LinearTerm
from topeka.regression.training_data.encoding import TrainingSummary

MAX_PATH_COEFFICIENTS = 20
MAX_EQUATION_FEATURES = 4


@dataclass(frozen=True)
class Coefficients:
    """The linear model's coefficients, in the forms that are logged and reported."""

    theta: dict[str, float]
    ranked_numeric_features: list[str]  # by descending effect on the predictions
    # Each coefficient's root mean square effect on the predictions, in descending order.
    effect_sizes: dict[str, float]
    paths: dict[str, list[float]]  # the largest coefficients, at each recorded descent step
    equation: str  # such as 'salary = −812.5 + 44.1 × age + effect of education'


def compute_coefficients(fit: Fit) -> Coefficients:
    """Return the linear model's named coefficients, effect sizes, descent paths and equation."""
    *earlier_formulas, linear_formula = fit.descent.formulas
    theta = _build_theta(linear_formula, fit.summary)
    effects = linear_formula.compute_effects(fit.sample.subsample_rows(20_000).columns)
    texts = fit.sample.texts
    numeric_features = [name for name in fit.sample.numeric_columns if name not in texts]
    categorical_features = [*fit.sample.keys, *texts]
    ranked_features = sorted(numeric_features, key=lambda name: -float(effects[name].std()))
    effect_sizes = dict(
        zip(theta, _compute_effect_sizes(linear_formula, effects, fit.summary), strict=True)
    )
    effect_sizes = dict(sorted(effect_sizes.items(), key=lambda item: -item[1]))
    ordered_names = dict.fromkeys(["intercept", *ranked_features[:2], *effect_sizes])
    path_names = list(ordered_names)[:MAX_PATH_COEFFICIENTS]
    path_values = [
        [*map(_build_theta(formula, fit.summary).get, path_names)] for formula in earlier_formulas
    ]
    # The descent starts at the exact mean salary, so all steps but the last are rounded.
    paths = {
        name: [
            *(round_to_significant_digits(step_values[index] or 0) for step_values in path_values),
            theta[name],
        ]
        for index, name in enumerate(path_names)
    }
    return Coefficients(
        theta,
        ranked_features,
        effect_sizes,
        paths,
        _format_equation(theta, ranked_features, categorical_features),
    )


def _build_theta(linear_formula: Formula, summary: TrainingSummary) -> dict[str, float]:
    """Return the coefficients of `linear_formula` by name.

    A duplicate name gets a prime (′) appended.
    """
    theta: dict[str, float] = {}
    for name, value in _iterate_named_coefficients(linear_formula, summary):
        while name in theta:  # a feature may itself be called "intercept"
            name += "′"
        theta[name] = value
    return theta


def _compute_effect_sizes(
    linear_formula: Formula, effects: dict[str, Vector], summary: TrainingSummary
) -> Iterator[float]:
    """Yield each coefficient's root mean square effect on the predictions, in the order of θ."""
    yield 0.0
    for name, term in linear_formula.terms.items():
        if isinstance(term, CategoryTerm):
            person_counts = np.array(
                [level.person_count for level in summary.levels[name].values()]
            )
            yield from (np.abs(term.values) * np.sqrt(person_counts / summary.row_count)).tolist()
        else:
            coefficient_count = 2 if name in summary.nullable_features else 1
            yield from [float(effects[name].std())] * coefficient_count


def _iterate_named_coefficients(
    linear_formula: Formula, summary: TrainingSummary
) -> Iterator[tuple[str, float]]:
    """Yield the name and the uncentred value of each coefficient, starting with the intercept."""
    linear_terms = [term for term in linear_formula.terms.values() if isinstance(term, LinearTerm)]
    centring_offset = sum(term.slope * term.centre for term in linear_terms)
    yield "intercept", linear_formula.intercept - centring_offset
    for name, term in linear_formula.terms.items():
        if isinstance(term, CategoryTerm):
            for level, value in zip(summary.levels[name].values(), term.values, strict=True):
                yield f"{name}={level.label}", float(value)
        elif isinstance(term, LinearTerm):
            yield name, term.slope
            if name in summary.nullable_features:  # the amount that replaces slope × value
                yield f"{name}=(empty)", term.missing_effect + term.slope * term.centre


def _format_equation(
    theta: dict[str, float], numeric_features: list[str], categorical_features: list[str]
) -> str:
    """Return the model as a one-line equation that names at most MAX_EQUATION_FEATURES features."""
    parts = [f"salary = {format_amount(theta['intercept'], digits=4)}"]
    for name in numeric_features[:MAX_EQUATION_FEATURES]:
        slope = format_amount(theta[name], signed=True, digits=4)
        parts.append(f"{slope[0]} {slope[1:]} × {name}")
    remaining_count = max(MAX_EQUATION_FEATURES - len(numeric_features), 0)
    if listed_features := categorical_features[:remaining_count]:
        noun = "effects" if len(listed_features) > 1 else "effect"
        parts.append(f"+ {noun} of {', '.join(listed_features)}")
    omitted_count = len(numeric_features) + len(categorical_features) - MAX_EQUATION_FEATURES
    if omitted_count > 0:
        parts.append(f"+ {omitted_count} more")
    return " ".join(parts)
