"""Computes each feature's marginal effect: the mean prediction at each of its values.

These are not the model's coefficients. If features are correlated, as a degree and its field are,
the model may attribute the effect to either, so a coefficient alone would be misleading.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypedDict

import numpy as np

from topeka.numerals import round_to_significant_digits
from topeka.regression import weighted
from topeka.regression.columns import NOT_IN_MAP, Index, Matrix, Vector
from topeka.regression.disclosure_control.disclosure import round_values

if TYPE_CHECKING:  # scoring imports this module, and need not load SciPy
    from topeka.regression.fit_result import Fit

MIN_PERSON_COUNT = 10  # for any value that is displayed
MAX_LEVELS = 15
MAX_WORDS = 7  # with a positive effect, and as many with a negative one
MIN_WORD_SHARE = 0.002  # of the persons
CURVE_POINTS, ROWS_PER_POINT = 20, 100
IMPORTANCE_ROWS, MAX_TEXTS = 5000, 20_000


class Effect(TypedDict):
    """One feature's marginal effect, as stored in a model's card."""

    feature: str
    type: Literal["number", "category", "text"]
    importance: float  # its share of the total contribution of all features
    values: list[float]  # of a numeric feature; empty otherwise
    levels: list[str]  # frequent levels or influential words, by descending salary
    amounts: list[float]  # salary minus the overall mean, for each value or level
    hidden_levels: int


def compute_marginal_effects(
    fit: Fit, base: float, get_label: Callable[[str, str], str]
) -> list[Effect]:
    """Return each feature's mean prediction by value, minus `base`, most important feature first.

    `get_label(feature, level)` returns the text to display for a level of a categorical feature.
    """
    rows = fit.sample.subsample_rows(IMPORTANCE_ROWS)
    contributions = fit.model.formula.compute_contributions(rows.columns)[1]
    importances = {
        name: weighted.compute_mean(np.abs(contribution), rows.weights)
        for name, contribution in contributions.items()
    }
    effects = []
    for name in sorted(importances, key=lambda name: -importances[name]):
        effect = Effect(
            feature=name,
            type="number",
            importance=importances[name] / (sum(importances.values()) or 1),
            values=[],
            levels=[],
            amounts=[],
            hidden_levels=0,
        )
        if name in fit.sample.texts:
            effect["type"] = "text"
            (effect["levels"], means) = _compute_word_means(fit, name, base)
        elif name in fit.sample.keys:
            effect["type"] = "category"
            (levels, means) = _compute_level_means(fit, name)
            effect["levels"] = [get_label(name, level) for level in levels]
            effect["hidden_levels"] = len(fit.summary.levels[name]) - len(levels)
        else:
            effect["values"], means = _compute_bin_means(fit, name)
        effect["amounts"] = [round_to_significant_digits(mean - base) for mean in means.tolist()]
        effects.append(effect)
    return effects


def _sum_by_group(fit: Fit, groups: Index, group_count: int, *extra_values: Vector) -> Matrix:
    """Sum the sample of `fit` by `groups`, which has each row's group index.

    The result has one column for each group. Its rows are the person count, the total weight, the
    weighted sum of predictions, and the weighted sum of each of `extra_values`.
    """
    weight = fit.sample.weights
    row_values = (
        fit.sample.person_counts,
        weight,
        *(weight * x for x in (fit.predicted, *extra_values)),
    )
    return np.array([np.bincount(groups, x, group_count) for x in row_values], float)


def _compute_level_means(fit: Fit, name: str) -> tuple[list[str], Vector]:
    """Return the labels and mean predictions of a categorical feature's most frequent levels, in
    descending order of prediction.
    """
    levels = list(fit.summary.levels[name].values())
    totals = _sum_by_group(fit, fit.sample.columns[name], len(levels))[:, : len(levels)]
    frequent_indices = np.argsort(-totals[0], kind="stable")[:MAX_LEVELS]
    selected_indices = frequent_indices[totals[0, frequent_indices] >= MIN_PERSON_COUNT]
    means = totals[2, selected_indices] / totals[1, selected_indices]
    order = np.argsort(-means, kind="stable")
    return [levels[index].label for index in selected_indices[order]], means[order]


def _compute_bin_means(fit: Fit, name: str) -> tuple[list[float], Vector]:
    """Return the mean value and the mean prediction in each quantile bin of a numeric feature."""
    x = fit.sample.columns[name]
    if not len(known_values := x[~np.isnan(x)]):
        return [], known_values
    bin_count = int(np.clip(len(known_values) // ROWS_PER_POINT, 2, CURVE_POINTS))
    edges = np.unique(
        np.quantile(known_values, np.arange(1, bin_count) / bin_count, method="lower")
    )
    groups = np.where(np.isnan(x), len(edges) + 1, np.searchsorted(edges, x))
    totals = _sum_by_group(fit, groups, len(edges) + 2, np.nan_to_num(x))[:, :-1]
    _, weight, predictions, values = totals[:, totals[0] >= MIN_PERSON_COUNT]
    return round_values(values / weight).tolist(), predictions / weight


def _compute_word_means(fit: Fit, name: str, base: float) -> tuple[list[str], Vector]:
    """Return a text feature's most influential words, and the mean prediction for each word.

    The mean is over the rows whose text contains the word. A word is included only if its
    contribution to the text's score has the same sign as that mean minus the overall mean `base`.
    """
    raw_values = fit.sample.texts[name]
    totals = _sum_by_group(
        fit, raw_values.codes.astype(np.intp) + 1, len(raw_values.categories) + 1
    )[:, 1:]
    texts = raw_values.categories.tolist()
    contributions = defaultdict[str, float](float)
    totals_by_word: dict[str, Vector] = defaultdict(lambda: np.zeros(len(totals)))
    for index in np.argsort(-totals[0], kind="stable")[:MAX_TEXTS].tolist():
        if texts[index] != NOT_IN_MAP:
            for word, contribution in (
                fit.model.text_models[name].compute_word_contributions(texts[index]).items()
            ):
                totals_by_word[word] += totals[:, index]
                contributions[word] += contribution * totals[0, index]
    min_count = max(MIN_PERSON_COUNT, MIN_WORD_SHARE * totals[0].sum())
    means = {
        word: sums[2] / sums[1] for word, sums in totals_by_word.items() if sums[0] >= min_count
    }
    ranked_words = sorted(
        means, key=lambda word: -abs(contributions[word]) / totals_by_word[word][0]
    )
    positive_words = [
        word for word in ranked_words if contributions[word] > 0 and means[word] > base
    ]
    negative_words = [
        word for word in ranked_words if contributions[word] < 0 and means[word] < base
    ]
    selected_words = sorted(
        [*positive_words[:MAX_WORDS], *negative_words[:MAX_WORDS]], key=lambda word: -means[word]
    )
    return selected_words, np.array([means[word] for word in selected_words])
