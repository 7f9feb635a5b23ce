"""Building the summary of a scoring run, which `score --json` prints."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from topeka.audience.diff import MembershipDiff
from topeka.audience.monitoring.alerts import find_alerts
from topeka.audience.pipeline import ScoringResult
from topeka.audience.selection import estimate_high_earner_count
from topeka.config.rule import Rule
from topeka.scoring.guards.absent_columns import count_absent_headers
from topeka.scoring.population import count_suppressed_by_reason, summarise_status_counts


def summarise_scoring(scoring: ScoringResult) -> dict[str, Any]:
    """Return the run's row counts, audience sizes, drift and warnings as JSON-compatible values."""
    context, source, opt_outs = scoring.context, scoring.source, scoring.opt_outs
    rules = context.project.settings.audiences
    status_counts = scoring.population.status_counts
    diffs = scoring.diffs
    return {
        "model_version": context.champion.version,
        "scored": source.scored_count,
        "rows": summarise_status_counts(status_counts),
        "suppressed_by": count_suppressed_by_reason(status_counts),
        "opt_outs": {
            "listed": opt_outs.listed_count,
            "matched": opt_outs.matched_count,
            "missing": opt_outs.missing_count,
        },
        "unclear_answers": opt_outs.unclear_counts,
        "audiences": {
            name: _count_audience_members(name, rule, diffs) for name, rule in rules.items()
        },
        "unseen_categories": dict(+source.unseen_counts),
        "drift": list(map(asdict, source.drifts)),
        "absent_columns": dict(count_absent_headers(context.columns, source.headers)),
        "warnings": [
            {"kind": alert.kind, "message": f"{alert.headline} {alert.detail}"}
            for alert in find_alerts(scoring.trends, context.project.settings.monitor)
        ],
    }


def _count_audience_members(
    name: str, rule: Rule, diffs: Sequence[MembershipDiff]
) -> dict[str, int]:
    target_diff, control_diff = (diff for diff in diffs if diff.audience == name)
    members = target_diff.members
    counts = {
        "size": len(members),
        "entered": len(target_diff.entered),
        "left": len(target_diff.left),
    }
    if rule.min_salary is not None:
        counts["expected"] = estimate_high_earner_count(members)
    if rule.control:
        counts["control"] = len(control_diff.members)
    selected_count = target_diff.selection.selected_count
    if other_control_count := selected_count - len(members) - len(control_diff.members):
        counts["held_by_others"] = other_control_count
    return counts
