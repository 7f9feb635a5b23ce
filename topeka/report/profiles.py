"""Profile an audience: compare its distribution over one column with that of all consumers."""

from collections import Counter
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.numerals import format_exact, round_to_significant_digits
from topeka.regression.columns import Vector, normalise_category
from topeka.schemas.score_file import AUDIT
from topeka.sources.columns.conversions import MATCHED_PREFIX
from topeka.sources.columns.features import CodeLabels

MIN_GROUP_SIZE = 10  # smaller groups are not shown
MAX_GROUP_COUNT = 6

ProfileGroups = list[tuple[str, int, int]]  # (label, member count, population count)


def build_column_profile(
    column: str, members: pa.Table, population: pa.Table, labels: CodeLabels
) -> dict[str, Any]:
    """Return the shares of `members` and of `population` in each group of values of `column`.

    A numeric column is grouped by quartile, and any other by its most frequent values.
    """
    name = column.removeprefix(MATCHED_PREFIX).partition(" ")[2]
    if pa.types.is_floating(population[column].type):
        groups = _group_by_quartile(members[column].to_numpy(), population[column].to_numpy())
    else:
        category_groups = _group_by_category(members[column], population[column])
        groups = [
            (labels.get_label(name, value), member_count, population_count)
            for value, member_count, population_count in category_groups
        ]
    rows = [
        {
            "label": label,
            "audience": member_count / len(members),
            "everyone": population_count / len(population),
        }
        for label, member_count, population_count in groups
        if population_count
    ]
    return {"name": name, "audit": column.startswith(AUDIT), "groups": rows}


def _group_by_quartile(member_values: Vector, population_values: Vector) -> ProfileGroups:
    """Count the members and the population in each population quartile, and those with no value."""
    non_empty_values = population_values[~np.isnan(population_values)]
    quartiles = (
        np.quantile(non_empty_values, [0.25, 0.5, 0.75])
        if len(non_empty_values) >= MIN_GROUP_SIZE
        else non_empty_values[:0]
    )
    edges = sorted({round_to_significant_digits(edge, 4) for edge in quartiles})
    edge_labels = list(map(format_exact, edges))
    labels = [f"over {low}, up to {high}" for low, high in pairwise(edge_labels)]
    labels = [f"up to {edge_labels[0]}", *labels, f"over {edge_labels[-1]}"] if edges else ["any"]

    def count_values_per_band(values: Vector) -> list[int]:
        band_indices = np.where(np.isnan(values), len(labels), np.searchsorted(edges, values))
        return list(map(int, np.bincount(band_indices, minlength=len(labels) + 1)))

    return list(
        zip(
            [*labels, "(empty)"],
            count_values_per_band(member_values),
            count_values_per_band(population_values),
            strict=True,
        )
    )


def _group_by_category(
    member_values: pa.ChunkedArray, population_values: pa.ChunkedArray
) -> ProfileGroups:
    """Count the members and the population in the most frequent categories, and in all others."""
    labels_by_key: dict[str, str] = {"": "(empty)"}

    def count_values_per_category(raw_values: pa.ChunkedArray) -> Counter[str]:
        counts = Counter[str]()
        value_counts = pc.value_counts(raw_values.fill_null("")).to_pylist()
        for level in sorted(value_counts, key=lambda level: -level["counts"]):
            key = normalise_category(level["values"])
            labels_by_key.setdefault(key, level["values"].strip())
            counts[key] += level["counts"]
        return counts

    population_counts = count_values_per_category(population_values)
    member_counts = count_values_per_category(member_values)
    frequent_keys = sorted(
        (key for key, person_count in population_counts.items() if person_count >= MIN_GROUP_SIZE),
        key=lambda key: (
            -member_counts[key] / len(member_values)
            - population_counts[key] / len(population_values)
        ),
    )[:MAX_GROUP_COUNT]
    groups = [
        (labels_by_key[key], member_counts.pop(key, 0), population_counts.pop(key))
        for key in frequent_keys
    ]
    return [*groups, ("(all others)", member_counts.total(), population_counts.total())]
