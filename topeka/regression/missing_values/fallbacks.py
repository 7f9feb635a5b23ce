"""Fallback models (pattern submodels), which omit the features that are unknown for a row.

Each is a complete fit with its own intervals, so the remaining features compensate for the omitted
ones. Not every combination has a fallback. If a weak feature is unknown together with a strong one,
a typical value is imputed for the weak one, and `unknown_values.py` widens the interval.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

from topeka.regression.disclosure_control import disclosure
from topeka.regression.missing_values.unknown_values import (
    CrossValidatedModel,
    add_wider_distributions,
    link_submodels,
)
from topeka.regression.model import Model
from topeka.regression.training_data.rows import TrainingRows

# These limits bound the training time and the model size.
MAX_COMBINED_FEATURES, MAX_SINGLE_FEATURES = 4, 10  # the most important that can be unknown
MAX_FALLBACK_ROWS = 50_000
IMPORTANCE_ROWS = 5000


def fit_fallbacks(
    main: CrossValidatedModel,
    sample: TrainingRows,
    unknown_features: Sequence[str],
    refit: Callable[[TrainingRows], CrossValidatedModel],
) -> list[CrossValidatedModel]:
    """Fit models that omit combinations of `unknown_features`, and return them after `main`.

    `refit` fits one such fallback to rows of `sample` that lack the omitted features. The returned
    copy of `main` lists the others as its `fallbacks`. Each model also gets the values to impute
    for its remaining features that may be unknown.
    """
    if not unknown_features:
        return [main]
    model = main.model
    _, contributions = model.compute_contributions(
        sample.subsample_rows(IMPORTANCE_ROWS).to_frame()
    )
    importances = {name: float(contributions[name].std(ddof=0)) + 1e-9 for name in unknown_features}
    ranked_features = sorted(unknown_features, key=lambda name: -importances[name])
    top_features = ranked_features[:MAX_COMBINED_FEATURES]
    patterns = [
        *(
            combination
            for size in range(2, len(top_features) + 1)
            for combination in combinations(top_features, size)
        ),
        *combinations(ranked_features[:MAX_SINGLE_FEATURES], 1),
        tuple(ranked_features),
    ]
    patterns = sorted(
        dict.fromkeys(patterns), key=lambda names: sum(importances[name] for name in names)
    )
    rows = sample.subsample_rows(MAX_FALLBACK_ROWS)
    imputed_values = {name: compute_imputed_value(model, sample, name) for name in unknown_features}

    def fit_without_features(names: Sequence[str]) -> CrossValidatedModel:
        remaining_values = {
            name: value for name, value in imputed_values.items() if name not in names
        }
        return refit(rows.drop_features(names)).update_model(imputed_values=remaining_values)

    submodels = [
        main.update_model(imputed_values=imputed_values),
        *map(fit_without_features, patterns),
    ]
    if len(patterns) < 2 ** len(unknown_features) - 1:
        submodels = add_wider_distributions(submodels)
    return link_submodels(submodels)


def compute_imputed_value(model: Model, rows: TrainingRows, name: str) -> float:
    """Return the value to impute when the feature `name` is unknown: the rounded median of a
    numeric feature, and otherwise 0.

    An unknown category gets the average effect, and an unknown text gets a score of zero.
    """
    if model.features[name] != "number":
        return 0.0
    known_rows = rows.filter_rows(~rows.get_empty_mask(name))
    if known_rows.person_counts.sum() < disclosure.MIN_GROUP_SIZE:
        return 0.0
    median = disclosure.compute_safe_quantiles(
        known_rows.columns[name], known_rows.weights, known_rows.person_counts, [0.5]
    )
    return float(disclosure.round_values(median)[0])
