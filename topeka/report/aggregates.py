"""Compute the aggregates that the report shows for a scoring run.

They are each audience's precision at other sizes, its members' distribution over the main columns,
and the most frequent validation errors.
"""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.audience.pipeline import ScoringResult
from topeka.audience.rules import assign_control_group
from topeka.audience.selection import Audience, estimate_high_earner_count
from topeka.config.model import Bounds
from topeka.identity.keys import concatenate_keys, get_id_keys, is_in
from topeka.identity.persons import find_person_keys
from topeka.numerals import round_to_significant_digits
from topeka.relations import Relations
from topeka.report.profiles import MIN_GROUP_SIZE, build_column_profile
from topeka.schemas.score_file import (
    AUDIT,
    FALLBACK,
    FEATURE,
    KEY,
    MATCH,
    SALARY,
    RecordStatus,
    get_fallback_indices,
)
from topeka.scoring.context import ScoringContext
from topeka.scoring.population import Population
from topeka.sources.columns.features import load_code_labels
from topeka.spans import compute_spans
from topeka.storage.scores.records import fetch_latest_records

SAMPLE_SIZE = 20_000  # the approximate maximum person count of a profile or a cut-off curve
MAX_PROFILE_FEATURES = 6
CUT_OFF_PERCENTAGES = (1, 2, 3, 5, 7, 10, 15, 20, 30, 40, 50)


def compute_report_aggregates(scoring: ScoringResult, now: datetime) -> dict[str, Any]:
    """Return the aggregates that the report shows for `scoring`, for storage in the manifest.

    Each audience gets its expected precision, a table of alternative cut-offs, and a profile of its
    members against all valid records. Large populations are sampled.
    """
    context, population, audiences = scoring.context, scoring.population, scoring.audiences
    model, project = context.champion.model, context.project
    valid_count = population.status_counts[RecordStatus.VALID]
    effects = context.champion.card.charts["effects"][:MAX_PROFILE_FEATURES]
    profile_columns = [AUDIT + name for name in project.consumers.audit]
    feature_names = [
        effect["feature"]
        for effect in effects
        if effect["feature"] in context.columns.varying_features
    ]
    features = context.columns.features
    profile_columns += [
        (MATCH if features[name].type == "occupation" else FEATURE) + name for name in feature_names
    ]
    labels = load_code_labels(project)

    relations = population.relations
    sampled_keys = [get_id_keys(_fetch_sample(relations, "valid_records", valid_count))]
    sampled_keys += [
        get_id_keys(
            _fetch_sample(
                relations, "members", len(audience.advertised), members=audience.advertised
            )
        )
        for audience in audiences.values()
    ]
    records = fetch_latest_records(
        relations, concatenate_keys(sampled_keys), (SALARY, FALLBACK, *profile_columns)
    )
    population_sample, *member_samples = (
        records[span] for span in compute_spans(map(len, sampled_keys))
    )
    audience_aggregates = {}
    for (name, audience), members in zip(audiences.items(), member_samples, strict=True):
        rule = project.settings.audiences[name]
        advertised = audience.advertised
        threshold = rule.get_salary_threshold(model.top_decile_salary)
        if rule.min_salary is None and len(members):
            salary = members[SALARY].to_numpy()
            precision = float(
                model.compute_probability(salary, threshold, get_fallback_indices(members)).mean()
            )
        else:
            precision = estimate_high_earner_count(advertised) / max(len(advertised), 1)
        has_enough_samples = min(len(members), len(population_sample)) >= MIN_GROUP_SIZE
        current_cut_off = {
            "top": None,
            "size": len(advertised),
            "salary": round_to_significant_digits(
                pc.min(advertised["predicted_salary"]).as_py() or 0
            ),
            "precision": precision,
        }
        audience_aggregates[name] = {
            "threshold": threshold,
            "precision": precision,
            "cut_offs": _estimate_cutoff_metrics(context, population, name, audience, threshold),
            "size": len(advertised),
            "today": [current_cut_off] if has_enough_samples else [],
            "profile": [
                build_column_profile(column, members, population_sample, labels)
                for column in profile_columns
                if has_enough_samples
            ],
        }
    return {
        "scored": f"{now.astimezone(UTC):%d %B %Y at %H:%M} UTC",
        "audiences": audience_aggregates,
        "sampled": valid_count > SAMPLE_SIZE,
        "quarantine": _count_quarantine_causes(population),
    }


def _fetch_sample(
    relations: Relations, relation: str, row_count: int, **inputs: pa.Table
) -> pa.Table:
    """Fetch about SAMPLE_SIZE of the `row_count` rows of `relation`.

    Rows are sampled by the low 32 bits of their id keys, which do not affect tie-breaking.
    """
    key_limit = 2**32 * SAMPLE_SIZE // max(row_count, SAMPLE_SIZE)
    query = f"FROM {relation} WHERE id_key & {2**32 - 1} < {key_limit} ORDER BY id_key"
    return relations.fetch_table(query, **inputs)


def _estimate_cutoff_metrics(
    context: ScoringContext, population: Population, name: str, audience: Audience, threshold: float
) -> list[dict[str, float]]:
    """Estimate the audience's size, lowest salary and precision for each alternative `top` share.

    The rest of the rule is unchanged. The precision is the expected share of the advertised members
    who earn at least `threshold`. A share with fewer than ten sampled members is omitted.
    """
    rule = context.project.settings.audiences[name]
    model = context.champion.model
    relations = population.relations
    if not (
        eligible_count := relations.fetch_value(f"SELECT count(*) FROM {audience.eligible_view}")
    ):
        return []
    sample = _fetch_sample(relations, audience.eligible_view, eligible_count)
    ranked = sample.sort_by([(SALARY, "descending"), (KEY, "ascending")])
    ranked = ranked.filter(Bounds(max=rule.max_salary).contains_values(ranked[SALARY].to_numpy()))
    salary = ranked[SALARY].to_numpy()
    id_keys = get_id_keys(ranked)
    is_advertised = ~assign_control_group(name, rule, find_person_keys(relations, id_keys))
    is_advertised &= ~is_in(id_keys, audience.other_control_keys)
    advertised_counts = np.cumsum(is_advertised)
    expected_high_earners = np.cumsum(
        is_advertised * model.compute_probability(salary, threshold, get_fallback_indices(ranked))
    )
    counts_by_percentage = {
        top: math.ceil(len(sample) * top / 100) for top in CUT_OFF_PERCENTAGES
    } | {100: len(salary)}
    return [
        {
            "top": top,
            "size": round(advertised_counts[count - 1] * eligible_count / len(sample)),
            "salary": round_to_significant_digits(salary[count - 1]),
            "precision": float(expected_high_earners[count - 1] / advertised_counts[count - 1]),
        }
        for top, count in counts_by_percentage.items()
        if 0 < count <= len(salary) and advertised_counts[count - 1] >= MIN_GROUP_SIZE
    ]


def _count_quarantine_causes(population: Population) -> list[tuple[str, str, int]]:
    """Return the ten most frequent validation errors, as (column, reason, count)."""
    return population.relations.fetch_rows(
        "SELECT column_name, reason, count(*) FROM errors GROUP BY ALL "
        "ORDER BY 3 DESC, 1, 2 LIMIT 10",
        errors=population.validation_errors,
    )
