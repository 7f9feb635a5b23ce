"""Detects drift by comparing new records with the training profile.

The effect size of a numeric feature is the Wasserstein distance in standard deviations, and that of
shares is Cohen's h. A p-value would make any difference in a large file significant, so a shift
must instead be both large and larger than the sampling noise.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from topeka.evaluation.feature_statistics import UNSEEN, FeatureStatistics
from topeka.evaluation.profile import PERCENTILES, CategoryProfile, NumberProfile
from topeka.regression import weighted
from topeka.regression.columns import Vector

MIN_ROWS = 30
MIN_SHIFT_EFFECT = 0.2  # Cohen's "small" effect
MAX_COMPARED_LEVELS, MIN_LEVEL_ROWS = 20, 10  # the most frequent in training
MIN_UNIT_CHANGE_FACTOR = 2.5
MIN_OUT_OF_RANGE_SHARE = 0.9  # of the values, relative to the training range
MAX_CODE_COUNT = 25  # distinct values of a numeric feature that may be codes
# A share of empty or unseen values has surged if it is this much larger, and by this much in
# Cohen's h: from none to 20%, from 10% to 41%, or from 40% to 76%.
MIN_SURGE_INCREASE, MIN_SURGE_EFFECT = 0.2, 0.75


@dataclass(frozen=True)
class Drift:
    """The result of the drift check for one feature. The field names are JSON keys."""

    feature: str
    effect_size: float
    verdict: Literal["too few", "quiet", "shifted", "broken"]
    message: str


def compute_unknown_shares(
    profile: Mapping[str, Any], statistics: FeatureStatistics
) -> dict[str, tuple[float, float]]:
    """Return each feature's share of empty or unseen values, as (new records, training).

    `statistics` describes the new records, and `profile` the training rows.
    """
    shares = {}
    for name, feature_profile in statistics.select_comparable_profile(profile).items():
        if name in statistics.sketches:
            shares[name] = statistics.compute_empty_share(name), feature_profile["empty"]
            continue
        (training_counts, training_total) = _count_training_levels(feature_profile)
        current_counts = statistics.level_counts[name]
        current_share = (current_counts[UNSEEN] + current_counts[""]) / statistics.row_count
        training_share = (training_counts[UNSEEN] + training_counts[""]) / training_total
        shares[name] = min(current_share, 1.0), min(training_share, 1.0)
    return shares


def is_surge(current_share: float, expected_share: float, row_count: int) -> bool:
    """Return whether `current_share` of `row_count` rows is far above `expected_share`.

    The increase must exceed 20 percentage points, and be a large effect by Cohen's h beyond
    sampling noise. Examples are 0% to 20%, 10% to 41%, and 40% to 76%.
    """
    effect = _compute_cohens_h([expected_share], [current_share])
    return current_share - expected_share > MIN_SURGE_INCREASE and effect > float(
        np.hypot(MIN_SURGE_EFFECT, _compute_noise_threshold(row_count, np.inf))
    )


def detect_drift(profile: Mapping[str, Any], statistics: FeatureStatistics) -> list[Drift]:
    """Return the drift of each feature that is in both `statistics` and the training `profile`."""

    def check_feature_drift(name: str, feature_profile: Any) -> Drift:
        if (row_count := statistics.count_compared_rows(name)) < MIN_ROWS:
            message = f"{name} has {row_count} new rows, and a drift check requires {MIN_ROWS}."
            return Drift(name, 0.0, "too few", message)
        if name in statistics.sketches:
            return _check_numeric_drift(name, feature_profile, statistics)
        return _check_category_drift(name, feature_profile, statistics)

    return [
        check_feature_drift(name, feature_profile)
        for name, feature_profile in statistics.select_comparable_profile(profile).items()
    ]


def find_broken_numeric_features(
    profile: Mapping[str, Any], statistics: FeatureStatistics
) -> list[Drift]:
    """Return the drifts of the numeric features whose unit or coding appears to have changed."""
    drifts = detect_drift({name: profile[name] for name in statistics.sketches}, statistics)
    return [drift for drift in drifts if drift.verdict == "broken"]


def _check_numeric_drift(
    name: str, feature_profile: NumberProfile, statistics: FeatureStatistics
) -> Drift:
    """Compare a numeric feature's percentiles and share of empty values with those in training.

    The verdict is "broken" if the unit or the coding appears to have changed. Otherwise it is
    "shifted" or "quiet", according to the larger of the two effect sizes.
    """
    sketch = statistics.sketches[name]
    empty_share = statistics.compute_empty_share(name)
    effect_size = _compute_cohens_h([feature_profile["empty"]], [empty_share])
    noise = _compute_noise_threshold(statistics.row_count, feature_profile["rows"])
    description = (
        f"is empty in {empty_share:.0%} of new rows, against "
        f"{feature_profile['empty']:.0%} in training"
    )
    known_count = float(sketch.row_counts.sum())
    if known_count >= MIN_ROWS and feature_profile["percentiles"]:
        training_percentiles = np.array(feature_profile["percentiles"])
        current_percentiles = weighted.compute_quantiles(
            sketch.values, sketch.row_counts, PERCENTILES
        )
        scale = float(
            training_percentiles.std()
            if np.ptp(training_percentiles)
            else abs(training_percentiles[0]) or current_percentiles.std() or 1
        )
        distance = float(np.abs(current_percentiles - training_percentiles).mean() / scale)
        if factor := _detect_unit_change(training_percentiles, current_percentiles):
            factor_text = f"{factor:.3g} times" if factor > 1 else f"1/{1 / factor:.3g} of"
            message = (
                f"{name} is about {factor_text} its training values. Its unit may have changed."
            )
            return Drift(name, distance, "broken", message)
        if _has_different_coding(training_percentiles, current_percentiles):
            message = (
                f"{name} ranges from {current_percentiles[0]:g} to {current_percentiles[-1]:g}, "
                f"against {training_percentiles[0]:g} to {training_percentiles[-1]:g} "
                "in training. It may use a different coding."
            )
            return Drift(name, distance, "broken", message)
        if distance > effect_size:
            effect_size = distance
            description = f"has moved by {distance:.2f} standard deviations since training"
            noise = _compute_noise_threshold(
                known_count, feature_profile["rows"] * (1 - feature_profile["empty"])
            )
    return _classify_drift(name, effect_size, noise, description)


def _has_different_coding(training_percentiles: Vector, current_percentiles: Vector) -> bool:
    """Return whether both percentile arrays are short integer scales that barely overlap, such as
    years of school and degree codes.
    """
    is_short_scale = all(
        2 < len(np.unique(x.round())) <= MAX_CODE_COUNT and x.max() < 100
        for x in (training_percentiles, current_percentiles)
    )
    is_integer_scale = all(
        np.mean(x == x.round()) > MIN_OUT_OF_RANGE_SHARE / 2
        for x in (training_percentiles, current_percentiles)
    )
    low, high = training_percentiles[0], training_percentiles[-1]
    out_of_range_share = np.mean((current_percentiles < low) | (current_percentiles > high))
    return is_short_scale and is_integer_scale and bool(out_of_range_share > 0.5)


def _detect_unit_change(training_percentiles: Vector, current_percentiles: Vector) -> float | None:
    """Return the ratio of current to training values if it indicates a change of unit, or None.

    The ratio must be at least 2.5 in either direction. A change of unit shifts the logarithms, and
    preserves their range and the share of zeros. A subpopulation, such as one age band, instead
    stays within the training range and is narrower.
    """
    training_logs = np.log(np.abs(training_percentiles[training_percentiles != 0]))
    current_logs = np.log(np.abs(current_percentiles[current_percentiles != 0]))
    if min(len(training_logs), len(current_logs)) < 10:  # per cent of the values are not zero
        return None
    log_ratio = float(np.median(current_logs) - np.median(training_logs))
    is_out_of_range = (
        np.mean((current_logs < training_logs.min()) | (current_logs > training_logs.max()))
        >= MIN_OUT_OF_RANGE_SHARE
    )
    training_spread, current_spread = (
        np.ptp(np.quantile(logs, [0.1, 0.9])) for logs in (training_logs, current_logs)
    )
    has_same_zero_share = abs(len(training_logs) - len(current_logs)) <= 15  # percentage points
    has_same_shape = (
        has_same_zero_share
        and training_spread / 1.5 <= current_spread <= training_spread * 2
        and abs(log_ratio) > training_spread / 2
    )
    is_large = abs(log_ratio) >= np.log(MIN_UNIT_CHANGE_FACTOR)
    return float(np.exp(log_ratio)) if is_large and (is_out_of_range or has_same_shape) else None


def _check_category_drift(
    name: str, feature_profile: CategoryProfile, statistics: FeatureStatistics
) -> Drift:
    """Return a categorical feature's drift, from its shares of frequent and unseen levels."""
    (training_counts, training_total) = _count_training_levels(feature_profile)
    current_counts = statistics.level_counts[name]
    current_total = statistics.level_counts[name].total()
    frequent_levels = Counter(feature_profile["levels"]).most_common(MAX_COMPARED_LEVELS)
    keys = [key for key, count in frequent_levels if count >= MIN_LEVEL_ROWS]
    effect_size = _compute_cohens_h(
        [training_counts[key] / training_total for key in keys],
        [current_counts[key] / current_total for key in keys],
    )
    description = "has a different distribution of values than in training"
    expected_unseen_share = training_counts[UNSEEN] / training_total
    unseen_share = current_counts[UNSEEN] / current_total
    if (
        unseen_share > expected_unseen_share
        and (unseen_effect := _compute_cohens_h([expected_unseen_share], [unseen_share]))
        > effect_size
    ):
        effect_size = unseen_effect
        description = f"has a value unseen in training in {unseen_share:.0%} of new rows"
    return _classify_drift(
        name,
        effect_size,
        _compute_noise_threshold(current_total, training_total, len(keys)),
        description,
    )


def _count_training_levels(feature_profile: CategoryProfile) -> tuple[Counter[str], int]:
    """Return the training row count of each level, and the total row count.

    The key UNSEEN has the rows at levels too rare to be named, which estimates how often new
    records will have an unseen level. A profile from an earlier release names every level, so the
    number of levels that occur once is used instead (Good–Turing).
    """
    levels = feature_profile["levels"]
    unseen_count = feature_profile.get("rare", sum(row_count == 1 for row_count in levels.values()))
    total_count = max(sum(levels.values()) + feature_profile.get("rare", 0), 1)
    return Counter({**levels, UNSEEN: unseen_count}), total_count


def _compute_cohens_h(old_shares: ArrayLike, new_shares: ArrayLike) -> float:
    """Return Cohen's h, generalised to two vectors of shares.

    The remainder of each vector up to 1 counts as one more share.
    """
    a, b = (
        np.maximum(np.append(shares, 1 - np.asarray(shares).sum()), 0)
        for shares in (old_shares, new_shares)
    )
    return float(2 * np.arccos(min(np.sqrt(a * b).sum(), 1)))


def _compute_noise_threshold(
    row_count: float, training_row_count: float, share_count: int = 1
) -> float:
    """Return the effect size that two samples of one population exceed with p < 0.001.

    The samples have `row_count` and `training_row_count` rows, and `share_count` shares are
    compared. The factor `1.4·√share_count + 2.1` is above the 99.9th percentile of the χ
    distribution with `share_count` degrees of freedom.
    """
    return float(
        (1.4 * np.sqrt(share_count) + 2.1) * np.sqrt(1 / row_count + 1 / training_row_count)
    )


def _classify_drift(name: str, effect_size: float, noise: float, description: str) -> Drift:
    """Return the drift of the feature `name`, with the verdict "shifted" or "quiet".

    It is "shifted", with `description` in its message, if `effect_size` exceeds MIN_SHIFT_EFFECT
    and `noise` added in quadrature.
    """
    if effect_size > np.hypot(MIN_SHIFT_EFFECT, noise):
        return Drift(name, effect_size, "shifted", f"{name} {description}.")
    return Drift(name, effect_size, "quiet", f"{name} has not drifted since training.")
