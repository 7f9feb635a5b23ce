"""Estimates each Census occupation's income index from the sample, and fits the job title lookup.

An occupation's *level* is the square root of its income index. It is estimated as the occupation's
mean √income divided by that of all rows with an occupation, shrunk towards the level of its major
group. Each training row gets its index from the other folds, as target encoding requires.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.linalg import lsqr

from topeka.errors import TrainingError
from topeka.regression import weighted
from topeka.regression.columns import Index, Mask, Vector
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE
from topeka.regression.lookups.job_titles import INTERN, NOT_WORKING, RETIRED, STUDENT
from topeka.regression.lookups.occupations import OccupationLookup
from topeka.regression.lookups.title_index import TitleIndex
from topeka.regression.target.outliers import compute_clip_bounds
from topeka.regression.training_data.rows import FOLD_COUNT, RARE, TrainingRows

PRIOR_PERSON_COUNT = 10  # the weight of a group's level in that of each of its occupations
MIN_CODED_SHARE = 0.5  # of the non-empty values, which must be occupations of the catalog
UNLISTED_GROUP, JOBLESS_GROUP = 98, 99  # beside the major groups, which run from 11 to 55
RIDGE_PENALTY = 1.0
MIN_TERM_EFFECT = 0.002  # smaller ones are not stored
# The indices of people without a job, unless the sample's rows with no occupation have less.
MAX_STATUS_INDICES = {RETIRED: 0.5, STUDENT: 0.15, NOT_WORKING: 0.15}
INTERN_INDEX = 0.4  # whatever the role


@dataclass(frozen=True)
class ReferenceTitle:
    """A job title from the reference data, linked to one occupation."""

    role: str  # parsed, with a space between words
    occupation: int  # an index in the catalog
    weight: float  # how typical the title is of the occupation


@dataclass(frozen=True, eq=False)
class OccupationCatalog:
    """The Census's current occupations, and the titles that people in them have."""

    names: list[str]
    soc_codes: list[str]  # in the Standard Occupational Classification, such as "23-1011"
    # The occupations that each Census code stands for. A code of 2010 may stand for several.
    occupations_by_key: dict[str, list[int]]
    titles: list[ReferenceTitle]


def encode_occupations(
    rows: TrainingRows, name: str, catalog: OccupationCatalog
) -> tuple[TrainingRows, OccupationLookup]:
    """Replace the occupation codes in the feature `name` with out-of-fold income indices.

    Returns the new rows, and a lookup from job titles to income indices that is fitted to all
    `rows`. Raises TrainingError if under half of the values are codes in `catalog`.
    """
    keys, codes = rows.keys[name], rows.columns[name]
    links = [catalog.occupations_by_key.get(key, []) for key in keys]
    _validate_codes(name, keys, links, np.bincount(codes, rows.person_counts, len(keys)))
    groups = np.array(
        [int(catalog.soc_codes[link[0]][:2]) if link else UNLISTED_GROUP for link in links]
    )
    groups[is_empty := np.equal(keys, "")] = JOBLESS_GROUP
    root_income = np.sqrt(np.clip(rows.target, *compute_clip_bounds(rows.target)).clip(0))
    has_job = ~is_empty[codes]
    relative_income = root_income / (
        weighted.compute_mean(root_income[has_job], rows.weights[has_job]) or 1
    )

    def estimate_levels(is_selected: Mask) -> tuple[Vector, Vector]:
        """Return the relative mean √income of each occupation code, and of each major group.

        Only the rows in `is_selected` are used.
        """
        weight = rows.weights * is_selected * (rows.person_counts.sum() / rows.weights.sum())
        row_values = relative_income, weight, rows.person_counts * is_selected
        group_levels = _shrink_means(groups[codes], *row_values, np.ones(JOBLESS_GROUP + 1))
        return _shrink_means(codes, *row_values, group_levels[groups]), group_levels

    folds = rows.folds
    fold_levels = np.array([estimate_levels(folds != fold)[0] for fold in range(FOLD_COUNT)])
    encoded_rows = replace(
        rows,
        columns={**rows.columns, name: fold_levels[folds, codes] ** 2},
        keys={other: levels for other, levels in rows.keys.items() if other != name},
    )
    key_levels, group_levels = estimate_levels(np.ones(len(rows), bool))
    key_shares = np.bincount(codes, rows.weights, len(keys)) / rows.weights[has_job].sum()
    levels, shares = _map_levels_to_catalog(catalog, links, key_levels, key_shares)
    jobless_index = round(float(group_levels[JOBLESS_GROUP]) ** 2, 2)
    statuses = {status: min(limit, jobless_index) for status, limit in MAX_STATUS_INDICES.items()}
    return encoded_rows, fit_title_lookup(
        catalog, levels, shares, statuses | {INTERN: INTERN_INDEX}
    )


def _validate_codes(
    name: str, keys: list[str], links: list[list[int]], person_counts: Vector
) -> None:
    """Raise TrainingError if under half of the persons with a value have a Census occupation code.

    `keys` are the distinct values of the feature `name`. For each, `links` has its occupations in
    the catalog, and `person_counts` its number of persons.
    """
    is_named = ~np.isin(keys, ["", RARE])
    coded_count = person_counts[list(map(bool, links))].sum()
    total = person_counts[is_named].sum()
    if not coded_count or coded_count < MIN_CODED_SHARE * total:
        raise TrainingError(
            f'The feature {name} has type = "occupation", which needs Census occupation codes '
            f"(OCCP) in training, each with at least {MIN_GROUP_SIZE} rows. Of "
            f"{total:,.0f} non-empty "
            f'values, {coded_count:,.0f} are such codes. For job titles, set type = "text".'
        )


def _shrink_means(
    codes: Index, values: Vector, weight: Vector, person_counts: Vector, priors: Vector
) -> Vector:
    """Return the weighted mean of `values` for each of `codes`, shrunk towards its value in
    `priors`.

    The prior has the weight of ten persons. A code with under five persons gets the prior itself.
    """
    sums, weights, counts = (
        np.bincount(codes, amounts, len(priors))
        for amounts in (values * weight, weight, person_counts)
    )
    means = (sums + PRIOR_PERSON_COUNT * priors) / (weights + PRIOR_PERSON_COUNT)
    return np.where(counts >= MIN_GROUP_SIZE, means, priors)


def _map_levels_to_catalog(
    catalog: OccupationCatalog, links: list[list[int]], key_levels: Vector, key_shares: Vector
) -> tuple[Vector, Vector]:
    """Return each `catalog` occupation's relative mean √income, and its share of the workers.

    `key_levels` and `key_shares` have those values for each Census code in training, and `links`
    has each code's occupations. An occupation that training lacks gets the mean of the occupations
    with the most similar SOC code, and the smallest share.
    """
    shares, sums = np.zeros((2, len(catalog.names)))
    for link, level, share in zip(links, key_levels.tolist(), key_shares.tolist(), strict=True):
        shares[link] += share / max(len(link), 1)
        sums[link] += level * share / max(len(link), 1)
    # The microdata merges small occupations into others. Those get the mean level of the
    # occupations with the longest common SOC prefix.
    levels = np.full(len(shares), np.nan)
    for prefix_length in (7, 6, 5, 4, 2, 0):
        prefixes = [code[:prefix_length] for code in catalog.soc_codes]
        group = np.unique(prefixes, return_inverse=True)[1]
        group_shares = np.bincount(group, shares)[group]
        is_filled = np.isnan(levels) & (group_shares > 0)
        levels[is_filled] = np.bincount(group, sums)[group][is_filled] / group_shares[is_filled]
    return levels, np.maximum(shares, shares[shares > 0].min())


def fit_title_lookup(
    catalog: OccupationCatalog, levels: Vector, shares: Vector, status_indices: Mapping[str, float]
) -> OccupationLookup:
    """Fit the lookup from job titles to income indices.

    `levels` has the square root of each `catalog` occupation's income index, and `shares` its share
    of the workers. Each reference title gets the mean level of its occupations, weighted by the
    square root of their shares. A ridge regression then fits those levels to the titles' terms.
    `status_indices` has the income index of each status, such as retired.
    """
    votes = defaultdict[str, dict[int, float]](dict)
    sizes = np.sqrt(shares / shares.mean()).tolist()
    for title in catalog.titles:
        weight = title.weight * sizes[title.occupation]
        title_votes = votes[title.role]
        title_votes[title.occupation] = max(weight, title_votes.get(title.occupation, 0))
    weights = np.array([sum(vote.values()) for vote in votes.values()])
    title_levels = np.array(
        [
            sum(levels[occupation] * vote_weight for occupation, vote_weight in vote.items())
            for vote in votes.values()
        ]
    )
    title_levels /= weights
    index = TitleIndex([role.split() for role in votes])
    intercept = weighted.compute_mean(title_levels, weights)
    root_weights = np.sqrt(weights)
    effects = lsqr(
        index.vectors * root_weights[:, None],
        (title_levels - intercept) * root_weights,
        damp=RIDGE_PENALTY**0.5,
        atol=1e-4,
    )[0]
    return OccupationLookup(
        titles=list(votes),
        levels=title_levels.round(3),
        weights=np.maximum(weights.round(2), 0.01),
        occupations=np.array([max(vote, key=vote.__getitem__) for vote in votes.values()], float),
        occupation_names=catalog.names,
        term_effects={
            term: effect
            for term, effect in zip(index.terms, effects.round(3).tolist(), strict=True)
            if abs(effect) >= MIN_TERM_EFFECT
        },
        intercept=round(intercept, 3),
        status_indices=dict(status_indices),
    )
