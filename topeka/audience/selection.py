"""Choosing the members of each audience.

The input is the view `valid_records`: the latest record of each id, if it passed validation and is
not suppressed (for an opt-out, missing consent, age or erasure). Each has a predicted salary and a
fallback index, which selects one of the model's salary distributions. A record with unknown
features is predicted by a fallback model without them, which has its own distribution. A
distribution stores quantiles of the true salary at each predicted salary. The probability of
earning a given salary is the interpolated share of those quantiles that reach it.

`apply_rules` processes each audience after those that it excludes, in these steps:

1. Eligibility. A record is eligible if it meets all the rule's `where` conditions, and no id of the
   same person was selected by an audience named in `exclude`. A condition tests one source column
   for a list of values, a numeric range or a date range, and may be negated.

2. Qualification. An eligible record qualifies if its predicted salary is within `min_salary` and
   `max_salary`. With `min_chance`, the probability of earning at least `min_salary` must reach that
   value instead of the prediction reaching `min_salary`.

3. Ranking. Without `top`, every qualified record is selected. With it, only the highest predicted
   salaries are: a fixed count, or a percentage of the eligible records, rounded up. Ids are ranked
   and counted, not persons, so two ids of one person can both be selected, and count as two. Ties
   go to the lower id key, so the result does not depend on the order of the rows.

4. Control group. The person's key is XORed with the 64-bit hash of the audience's name, and mixed
   with the SplitMix64 finalizer. The person is in the control group if the result is below the
   `control` share of 2**64, and is otherwise advertised to. The assignment is the same for all ids
   of one person, and in every run in which the person's key is unchanged (see
   `identity/persons.py`).

5. Overlap. Once all audiences are selected, a person in one audience's control group is removed
   from both groups of every other audience, and is not replaced.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.audience.rules import (
    assign_control_group,
    define_eligible_records,
    evaluate_salary_conditions,
)
from topeka.config.rule import Rule, parse_percentage, sort_audiences_by_exclusion
from topeka.identity.keys import NO_KEYS, Keys, Mask, concatenate_keys, get_id_keys, is_in
from topeka.identity.persons import find_linked_ids, find_person_keys
from topeka.regression.model import Model
from topeka.relations import Relations, concatenate_stream
from topeka.schemas.score_file import FALLBACK, KEY, SALARY, get_fallback_indices
from topeka.scoring.context import ScoringContext
from topeka.scoring.population import Population

_NO_SCORES = pa.schema({KEY: pa.uint64(), SALARY: pa.float64(), FALLBACK: pa.int16()}).empty_table()


EMPTY_SELECTION = _NO_SCORES.rename_columns({SALARY: "predicted_salary"}).append_column(
    "chance", pa.nulls(0, pa.float64())
)


@dataclass(frozen=True)
class Audience:
    """The current run's members of one audience, as an advertised and a control group.

    Each of the two tables has `id_key`, `predicted_salary`, `fallback` (the index of the record's
    salary distribution in the model) and `chance` (the probability of earning the rule's
    `min_salary`).
    """

    advertised: pa.Table
    control: pa.Table
    selected_count: int = 0  # by the rule, including those in other control groups
    eligible_view: str = ""  # the valid records that meet `where` and `exclude`
    # All ids of the persons that `exclude` removes, and of those in other control groups.
    excluded_keys: Keys = field(default_factory=lambda: NO_KEYS)
    other_control_keys: Keys = field(default_factory=lambda: NO_KEYS)


def estimate_high_earner_count(members: pa.Table) -> int:
    """Return the expected number of `members` who earn at least the rule's `min_salary`."""
    return round(float(pc.sum(members["chance"], min_count=0).as_py()))


def select_audiences(context: ScoringContext, population: Population) -> dict[str, Audience]:
    """Select the members and the control group of each configured audience from `population`."""
    rules = context.project.settings.audiences
    return apply_rules(population.relations, rules, context.champion.model, context.today)


def apply_rules(
    relations: Relations, rules: Mapping[str, Rule], model: Model, today: date
) -> dict[str, Audience]:
    """Apply each rule to the view `valid_records`, and return the audiences by name.

    The module docstring lists the steps. A person in one audience's control group is in neither
    group of any other audience.
    """
    selections: dict[str, pa.Table] = {}
    excluded_keys: dict[str, Keys] = {}
    control_masks: dict[str, Mask] = {}
    views = {name: f"eligible_{index}" for index, name in enumerate(rules)}
    for name in sort_audiences_by_exclusion(rules):
        rule = rules[name]
        keys_to_exclude = concatenate_keys(get_id_keys(selections[other]) for other in rule.exclude)
        excluded_keys[name] = find_linked_ids(relations, keys_to_exclude)
        define_eligible_records(relations, views[name], rule, today, excluded_keys[name])
        selections[name] = choose_members(relations, views[name], rule, model)
        keys = get_id_keys(selections[name])
        control_masks[name] = assign_control_group(
            name, rule, find_person_keys(relations, keys) if rule.control else keys
        )

    def split_groups(name: str) -> Audience:
        """Split the ids selected for the audience `name` into its advertised and control group.

        Persons in another audience's control group are left out of both.
        """
        members = _append_probability(selections[name], rules[name], model)
        other_control_keys = concatenate_keys(
            get_id_keys(selections[other_name])[control_masks[other_name]]
            for other_name in rules
            if other_name != name
        )
        other_control_keys = find_linked_ids(relations, other_control_keys)
        is_available = ~is_in(get_id_keys(members), other_control_keys)
        advertised, control = (
            members.filter(is_available & group_mask)
            for group_mask in (~control_masks[name], control_masks[name])
        )
        return Audience(
            advertised, control, len(members), views[name], excluded_keys[name], other_control_keys
        )

    return {name: split_groups(name) for name in rules}


def choose_members(relations: Relations, eligible_view: str, rule: Rule, model: Model) -> pa.Table:
    """Return the keys and scores of the records that `rule` selects from `eligible_view`.

    Applies the salary conditions and then `top`. Among equal salaries, the lower key is selected.
    """
    eligible_count = relations.fetch_value(f"SELECT count(*) FROM {eligible_view}")
    max_size, cutoff = eligible_count, -math.inf
    if rule.top is not None:
        # ORDER BY with a LIMIT in the millions is slow, so find the cutoff by partitioning, and
        # sort only the rows at or above it.
        batches = iterate_qualified_records(relations, eligible_view, rule, model)
        salaries = concatenate_stream((batch[SALARY].to_numpy() for batch in batches), "float64")
        if isinstance(rule.top, int):
            max_size = rule.top
        else:
            max_size = math.ceil(parse_percentage(rule.top) * eligible_count)
        if len(salaries) > max_size:
            salaries.partition(-max_size)
            cutoff = float(salaries[-max_size])
        del salaries
    subquery = f"(FROM {eligible_view} WHERE salary >= '{cutoff!r}'::DOUBLE)"
    qualified_records = pa.concat_tables(
        [_NO_SCORES, *iterate_qualified_records(relations, subquery, rule, model)]
    )
    if len(qualified_records) > max_size:
        sort_keys = [(SALARY, "descending"), (KEY, "ascending")]
        qualified_records = qualified_records.take(
            pc.sort_indices(qualified_records, sort_keys)[:max_size]
        )
    return qualified_records.rename_columns({SALARY: "predicted_salary"}).combine_chunks()


def iterate_qualified_records(
    relations: Relations, eligible_view: str, rule: Rule, model: Model
) -> Iterator[pa.Table]:
    """Yield batches of the records in `eligible_view` that meet the salary conditions of `rule`."""
    for batch in relations.iterate_batches(f"SELECT id_key, salary, fallback FROM {eligible_view}"):
        is_qualified = evaluate_salary_conditions(batch, np.ones(len(batch), bool), rule, model)
        yield batch if is_qualified.all() else batch.filter(is_qualified)


def _append_probability(members: pa.Table, rule: Rule, model: Model) -> pa.Table:
    """Append the column `chance`: the probability of earning `min_salary`, or null if unset."""
    if rule.min_salary is None:
        return members.append_column("chance", pa.nulls(len(members), pa.float64()))
    salary = members["predicted_salary"].to_numpy()
    probability = model.compute_probability(salary, rule.min_salary, get_fallback_indices(members))
    return members.append_column("chance", [probability])
