"""Formatting the feature sections of `topeka check`: typical values and effect on accuracy."""

from collections.abc import Iterator, Mapping

import pandas as pd

from topeka.checking.consumer_sample import compute_unknown_masks
from topeka.checking.feature_comparison import (
    MAX_VALUE_LENGTH,
    format_share,
    list_common_titles,
    summarise_feature,
)
from topeka.checking.feature_value import compute_audience_shares, estimate_precisions
from topeka.checking.training import ProvisionalFit
from topeka.config.consumers import Consumers
from topeka.config.project import Project
from topeka.formatting import format_count
from topeka.schemas.score_file import AgeGroup

MAX_LISTED_FEATURES = 5  # per line
MAX_IMPROVEMENTS = 3


def format_unknown_ages(consumers: Consumers, age_groups: Mapping[int, int]) -> str | None:
    """Return a line with the number of records of unknown age, or None if there are none."""
    if not (count := age_groups.get(AgeGroup.UNKNOWN)):
        return None
    line = f"Unknown age  {count:,} of {format_count(sum(age_groups.values()), 'record')}"
    if consumers.unknown_age == "adult":
        return f'{line}, counted as adults by unknown_age = "adult"'
    return f'{line}, suppressed. To include them, set unknown_age = "adult" under [consumers].'


def format_feature_table(
    project: Project, training: pd.DataFrame, consumers: pd.DataFrame, provisional: ProvisionalFit
) -> Iterator[str]:
    """Yield a table that compares each feature's values in the training and consumer samples."""
    yield "Feature      Empty  Matched  Typical values"
    for name in provisional.model.features:
        feature_type = project.settings.features[name].type
        yield f"{name} ({feature_type})"
        for source, rows in {"training": training, "consumers": consumers}.items():
            summary = summarise_feature(name, rows, training, provisional)
            matched_text = (
                "" if summary.matched_share is None else format_share(summary.matched_share)
            )
            line = (
                f"  {source:<10} {format_share(summary.empty_share):>5} {matched_text:>8}  "
                f"{summary.typical_values}"
            )
            yield line.rstrip()
            if summary.unmatched_values:
                yield f"{'Unmatched:':>39} {', '.join(summary.unmatched_values)}"
        if feature_type == "occupation" and (titles := list_common_titles(name, consumers)):
            yield f"  {'Most common titles':<{MAX_VALUE_LENGTH}} Share  Index  Occupation"
            for title, title_share, occupation, index in titles:
                yield f"  {title:<{MAX_VALUE_LENGTH}} {title_share:>5} {index:>6}  {occupation}"


def format_feature_accuracy(
    project: Project, training: pd.DataFrame, consumers: pd.DataFrame, provisional: ProvisionalFit
) -> Iterator[str]:
    """Yield lines on which features determine the audience, and on the estimated precision."""
    features = project.settings.features

    def format_feature_label(name: str) -> str:
        headers = features[name].list_headers("consumers", name) if name in features else []
        return f"{name} ('{headers[0]}')" if headers and headers[0] != name else name

    shares = compute_audience_shares(provisional.model, consumers)[:MAX_LISTED_FEATURES]
    share_summary = ", ".join(
        f"{format_feature_label(name)} {format_share(feature_share)}"
        for name, feature_share in shares
    )
    yield f"Importance   {share_summary or 'nothing: every consumer gets the same prediction'}"
    patterns = compute_unknown_masks(consumers, features)
    if not (estimates := estimate_precisions(project, training, patterns)):
        return
    yield (
        f"Accuracy     precision@10% is about {estimates.as_filled:.0%} with the values that the "
        "consumers have. Random selection gives 10%."
    )
    if round(estimates.all_known, 2) > round(estimates.as_filled, 2):
        yield f"             With every feature filled in, it would be {estimates.all_known:.0%}."
    for index, (name, precision) in enumerate(estimates.improvements[:MAX_IMPROVEMENTS]):
        label = "" if index else "Potential"
        yield f"{label:<12} {precision:.0%} if every consumer had {format_feature_label(name)}"
