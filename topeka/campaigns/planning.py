"""Choose the most profitable audience size: everyone whose expected margin covers the cost."""

import math
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import numpy as np

from topeka.audience.replay import load_published_population
from topeka.audience.selection import apply_rules, iterate_qualified_records
from topeka.campaigns.effects import GroupCounts, Lift
from topeka.config.condition import serialize_condition
from topeka.config.project import Project
from topeka.config.rule import Rule
from topeka.config.toml import format_toml_key, format_toml_setting
from topeka.consent.opt_outs import Workspace, open_workspace, resolve_current_opt_outs
from topeka.erasure.recovery import acquire_read_lock
from topeka.identity.keys import get_id_keys, is_in
from topeka.regression.columns import Vector
from topeka.schemas.score_file import SALARY, get_fallback_indices
from topeka.storage.campaigns import write_result
from topeka.storage.scores.parquet import require_scores
from topeka.storage.tracking.champion import read_model

TARGET_POWER = 0.8  # the probability of detecting the lift
SIMULATION_COUNT = 4000  # campaigns simulated to estimate the power
CURVE_POINT_COUNT = 40


@dataclass(frozen=True)
class CampaignEconomics:
    """The costs and response rates that `topeka plan` takes as arguments."""

    cost: float  # the cost of contacting one person
    margin: float  # the margin on one sale
    response: float  # the share of true high earners who buy because they were reached
    baseline: float = 0.0  # the share of the audience who would buy anyway

    @property
    def break_even_probability(self) -> float:
        """The lowest probability of being a high earner at which advertising covers its cost.

        It is `cost / (response * margin)`, rounded up to a positive multiple of 0.0001.
        """
        return max(math.ceil(round(1e4 * self.cost / (self.response * self.margin), 6)), 1) / 1e4


def plan_audience(
    project: Project, audience: str, economics: CampaignEconomics, now: datetime
) -> dict[str, Any]:
    """Find the most profitable audience size, and return what `topeka plan --json` prints.

    The result is also stored for the report, with a curve of profit against size.
    """
    with acquire_read_lock(project), open_workspace(project) as workspace:
        rule, threshold, probabilities = _compute_probabilities(workspace, audience, now)
        size = int(np.count_nonzero(probabilities >= economics.break_even_probability))
        expected_gains = probabilities * economics.response * economics.margin - economics.cost
        profits = np.append(0, np.cumsum(expected_gains))
        sales = float(probabilities[:size].sum() * economics.response)
        control_share = find_min_control_share(size, sales / max(size, 1), economics.baseline)
        min_probability = economics.break_even_probability
        rule_toml = _format_rule_toml(audience, rule, threshold, min_probability, control_share)
        result = {
            "size": size,
            "min_chance": min_probability if size else None,
            "profit": float(profits[size]),
            "control": control_share,
            "min_salary": threshold,
            "sales": sales,
            "rule": rule_toml if size else None,
        }
        # End the curve at three times the best size, because larger losses would flatten it.
        max_size = min(3 * size, len(probabilities)) if size else len(probabilities)
        sizes = np.unique(np.linspace(0, max_size, CURVE_POINT_COUNT).astype(int))
        curve = {"sizes": sizes.tolist(), "profits": profits[sizes].tolist(), "at": now.isoformat()}
        write_result(project, "plan", audience, result | asdict(economics) | curve)
    return result


def find_min_control_share(size: int, effect: float, baseline: float) -> float | None:
    """Return the smallest control share of an audience of `size` that can detect `effect`.

    `baseline` is the conversion rate without advertising, and `effect` is added to it. Whole
    percentages up to 50% are tried, until 80% of the simulated campaigns show a significant lift.
    Returns None if no share is sufficient.
    """
    rng = np.random.default_rng(0)
    for percent in range(1, 51):
        if control_size := size * percent // 100:
            groups = (size - control_size, min(baseline + effect, 1)), (control_size, baseline)
            advertised, control = (
                GroupCounts(group_size, rng.binomial(group_size, rate, SIMULATION_COUNT))
                for group_size, rate in groups
            )
            lift = Lift(advertised, control)
            if np.mean((lift.compute_interval()[0] > 0) & ~lift.is_too_small) >= TARGET_POWER:
                return percent / 100
    return None


def _compute_probabilities(
    workspace: Workspace, audience: str, now: datetime
) -> tuple[Rule, float, Vector]:
    """Return the rule of `audience`, its salary threshold, and the chances of earning that much.

    The threshold comes from the rule, or else is the model's top-decile salary. The probabilities
    are in descending order. There is one for each unsuppressed consumer who meets the rule's
    conditions and `max_salary`, and is not in another audience's control group.
    """
    project, manifest = workspace.project, workspace.manifest
    manifest.require_audience(audience)
    require_scores(project, manifest)
    rule = manifest.rules[audience]
    model = read_model(project, manifest.model_run or "", "model.json")
    threshold = rule.get_salary_threshold(model.top_decile_salary)
    relations = load_published_population(resolve_current_opt_outs(workspace, now)).relations
    selection = apply_rules(relations, manifest.rules, model, manifest.today)[audience]
    unrestricted_rule = Rule(top="100%", max_salary=rule.max_salary)
    batch_probabilities = []
    for batch in iterate_qualified_records(
        relations, selection.eligible_view, unrestricted_rule, model
    ):
        available = batch.filter(~is_in(get_id_keys(batch), selection.other_control_keys))
        batch_probabilities.append(
            model.compute_probability(
                available[SALARY].to_numpy(), threshold, get_fallback_indices(available)
            )
        )
    probabilities = np.concatenate(batch_probabilities)
    probabilities.sort()
    return rule, threshold, probabilities[::-1]


def _format_rule_toml(
    name: str, rule: Rule, threshold: float, min_probability: float, control_share: float | None
) -> str:
    """Format the planned rule as an `[audiences.NAME]` table for topeka.toml."""
    conditions = {column: serialize_condition(test) for column, test in rule.where.items()}
    values = {
        "min_salary": threshold,
        "min_chance": min_probability,
        "max_salary": rule.max_salary,
        "where": conditions or None,
        "exclude": rule.exclude or None,
        "control": f"{control_share:.0%}" if control_share else rule.control,
    }
    lines = [format_toml_setting(key, value) for key, value in values.items() if value is not None]
    return "\n".join([f"[audiences.{format_toml_key(name)}]", *lines])
