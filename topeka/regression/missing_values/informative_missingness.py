"""Tests whether the rows in which a feature is empty have different salaries from the others.

In the Census, for example, an empty occupation means that the person does not work.
"""

import math

import numpy as np

from topeka.regression import weighted
from topeka.regression.columns import Mask, Vector
from topeka.regression.disclosure_control.disclosure import MIN_GROUP_SIZE

# The limit is in standard deviations of the salary ranks, and is widened by this many standard
# errors.
MIN_RANK_DIFFERENCE, STANDARD_ERROR_MULTIPLE = 0.3, 3.5


def is_missingness_informative(
    is_empty: Mask,
    salary: Vector,
    row_person_counts: Vector,
    limit_factor: float = 1.0,
) -> bool:
    """Return whether the rows with an empty value have clearly different salaries from the others.

    `salary` must be as reported, with a band as its midpoint, because a value drawn from within a
    band depends on the features, including `is_empty`. A `limit_factor` below 1 accepts a smaller
    difference.
    """
    group_sizes = row_person_counts[is_empty].sum(), row_person_counts[~is_empty].sum()
    if min(group_sizes) < MIN_GROUP_SIZE:
        return False
    salary_indices = np.unique(salary, return_inverse=True)[1]
    person_counts = np.bincount(salary_indices, row_person_counts)
    ranks = (person_counts.cumsum() - person_counts / 2)[salary_indices]
    empty_rank = weighted.compute_mean(ranks[is_empty], row_person_counts[is_empty])
    filled_rank = weighted.compute_mean(ranks[~is_empty], row_person_counts[~is_empty])
    rank_difference = empty_rank - filled_rank
    limit = limit_factor * math.hypot(
        MIN_RANK_DIFFERENCE,
        STANDARD_ERROR_MULTIPLE * math.sqrt(1 / group_sizes[0] + 1 / group_sizes[1]),
    )
    return bool(
        abs(rank_difference) > limit * weighted.compute_variance(ranks, row_person_counts) ** 0.5
    )
