"""Estimate a campaign's effect on conversions and revenue, with 95% confidence intervals."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from topeka.regression.columns import Vector

Z_95 = 1.96  # the half-width of a 95% confidence interval, in standard errors
MIN_GROUP_SIZE, MIN_CONVERSION_COUNT = 30, 10
# The weight of a group's own variance against the pooled variance. A small group usually has none
# of the rare large orders, so its own variance is too low. The pooled variance is too low only for
# a group that does have one. With this weight, `make bench-campaigns` measures a coverage near 95%
# for both light and heavy tails.
GROUP_VARIANCE_WEIGHT = 0.15


@dataclass(frozen=True)
class GroupCounts:
    """A group's size and conversion count. Both may be arrays, to simulate many campaigns."""

    people: Any  # a key in the output of `lift --json`
    conversions: Any

    @property
    def rate(self) -> Any:
        return self.conversions / self.people

    def compute_interval(self) -> tuple[Any, Any]:
        """Return Wilson's 95% score interval for the conversion rate."""
        centre = self.conversions + Z_95**2 / 2
        margin = Z_95 * np.sqrt(self.conversions * (1 - self.rate) + Z_95**2 / 4)
        adjusted_size = self.people + Z_95**2
        return (centre - margin) / adjusted_size, (centre + margin) / adjusted_size


@dataclass(frozen=True)
class Lift:
    """The comparison of the advertised group's conversion rate with the control group's."""

    advertised: GroupCounts
    control: GroupCounts

    @property
    def difference(self) -> Any:
        return self.advertised.rate - self.control.rate

    @property
    def is_too_small(self) -> Any:
        advertised, control = self.advertised, self.control
        has_small_group = np.minimum(advertised.people, control.people) < MIN_GROUP_SIZE
        conversion_count = advertised.conversions + control.conversions
        return has_small_group | (conversion_count < MIN_CONVERSION_COUNT)

    def compute_interval(self) -> tuple[Any, Any]:
        """Return Newcombe's 95% interval for the difference between the conversion rates.

        It remains accurate when there are few conversions.
        """
        advertised, control = self.advertised, self.control
        advertised_low, advertised_high = advertised.compute_interval()
        control_low, control_high = control.compute_interval()
        lower_margin = np.hypot(advertised.rate - advertised_low, control_high - control.rate)
        upper_margin = np.hypot(advertised_high - advertised.rate, control.rate - control_low)
        return self.difference - lower_margin, self.difference + upper_margin


@dataclass(frozen=True)
class RevenueEstimate:
    """The mean revenue in each group, and the added revenue with its 95% confidence interval."""

    advertised: float  # mean revenue per person in the group
    control: float
    added: float  # total over the advertised group
    low: float
    high: float


def estimate_added_revenue(
    lift: Lift, advertised_spend: Vector, control_spend: Vector
) -> RevenueEstimate:
    """Estimate the revenue that advertising added, with its 95% confidence interval.

    `lift` has both groups' sizes and conversion counts. `advertised_spend` and `control_spend` have
    the total spend of each person who converted in that group.

    The difference between the groups has two parts: the lift in conversions at the mean spend, and
    the deviations of the individual spends from that mean. Their margins of error are added in
    quadrature, as those of the two rates are in Newcombe's method.
    """
    all_spend = np.append(advertised_spend, control_spend)
    mean_spend, pooled_variance = (
        (float(all_spend.mean()), float(all_spend.var())) if len(all_spend) else (0.0, 0.0)
    )
    group_means, variance = [], 0.0
    for spend, group in ((advertised_spend, lift.advertised), (control_spend, lift.control)):
        group_squares = np.sum((spend - mean_spend) ** 2)
        pooled_squares = max(len(spend), 1) * pooled_variance
        variance += (
            GROUP_VARIANCE_WEIGHT * group_squares + (1 - GROUP_VARIANCE_WEIGHT) * pooled_squares
        ) / group.people**2
        group_means.append(float(spend.sum() / group.people))
    rate_margins = sorted(
        (bound - lift.difference) * mean_spend for bound in lift.compute_interval()
    )
    lower_margin, upper_margin = np.hypot(rate_margins, Z_95 * np.sqrt(variance)).tolist()
    added_per_person, advertised_count = group_means[0] - group_means[1], lift.advertised.people
    return RevenueEstimate(
        group_means[0],
        group_means[1],
        added_per_person * advertised_count,
        (added_per_person - lower_margin) * advertised_count,
        (added_per_person + upper_margin) * advertised_count,
    )
