import numpy as np
import pytest
from scipy.stats import binomtest

from topeka.campaigns.effects import GroupCounts, Lift, estimate_added_revenue


def test_lift_interval_matches_newcombe_example():
    # Statistics in Medicine 17 (1998), 873-890: 56/70 against 48/80 by method 10.
    lift = Lift(GroupCounts(70, 56), GroupCounts(80, 48))
    assert lift.compute_interval() == pytest.approx((0.0524, 0.3339), abs=1e-4)


@pytest.mark.parametrize("conversions", [0, 7, 50])
def test_rate_interval_matches_wilson_interval(conversions):
    wilson = binomtest(conversions, 50).proportion_ci(method="wilson")
    assert GroupCounts(50, conversions).compute_interval() == pytest.approx(wilson, abs=1e-4)


@pytest.mark.parametrize("sigma", [0, 1, 1.5])
@pytest.mark.parametrize("rate", [0.05, 0.1])
def test_revenue_interval_has_nominal_coverage_with_heavy_tails(sigma, rate):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1500):
        groups = (
            GroupCounts(4000, rng.binomial(4000, rate)),
            GroupCounts(500, rng.binomial(500, 0.05)),
        )
        spends = (rng.lognormal(-(sigma**2) / 2, sigma, group.conversions) for group in groups)
        estimate = estimate_added_revenue(Lift(*groups), *spends)
        covered.append(estimate.low <= 4000 * (rate - 0.05) <= estimate.high)
    assert 0.92 < np.mean(covered) < 0.98
