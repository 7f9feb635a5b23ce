"""Evaluating the conditions of an audience's rule, and assigning its control group."""

from datetime import date

import numpy as np
import pyarrow as pa

from topeka.config.condition import Where
from topeka.config.rule import Rule, parse_percentage
from topeka.identity.keys import Keys, Mask, hash_strings, mix_bits
from topeka.regression.model import Model
from topeka.relations import Relations, quote_name
from topeka.schemas.score_file import KEY, SALARY, build_where_label, get_fallback_indices
from topeka.sources.columns.features import evaluate_condition


def define_eligible_records(
    relations: Relations, name: str, rule: Rule, today: date, excluded_keys: Keys
) -> None:
    """Define the view `name` with the valid records that meet the `where` conditions of `rule`.

    Ids in `excluded_keys` are omitted, and `today` is the reference date of date conditions. A
    percentage `top` is a share of the records in this view.
    """
    query = "FROM valid_records"
    if len(excluded_keys):
        relations.load_table(f"{name}_excluded", pa.table({KEY: excluded_keys}))
        query += f" ANTI JOIN {name}_excluded USING (id_key)"
    has_records = relations.fetch_value("SELECT count(*) FROM valid_records")
    conditions = rule.where.items() if has_records else ()
    for index, (header, condition) in enumerate(conditions):
        column = quote_name(build_where_label(header, condition.kind))
        accepted_table = f"{name}_where_{index}"
        distinct_values = relations.fetch_table(f"SELECT DISTINCT {column} FROM valid_records")
        is_accepted = evaluate_where_conditions(distinct_values, {header: condition}, today)
        relations.load_table(accepted_table, distinct_values.filter(is_accepted))
        query += f"""
            SEMI JOIN {accepted_table} ON valid_records.{column} IS NOT DISTINCT FROM
                {accepted_table}.{column}"""
    relations.create_view(name, query)


def evaluate_where_conditions(records: pa.Table, where: Where, today: date) -> Mask:
    """Return a mask of the `records` that meet every condition in `where`."""
    mask = np.ones(len(records), bool)
    for name, condition in where.items():
        mask &= evaluate_condition(
            records[build_where_label(name, condition.kind)].to_pandas(), condition, today
        )
    return mask


def evaluate_salary_conditions(
    records: pa.Table, candidate_mask: Mask, rule: Rule, model: Model
) -> Mask:
    """Return a mask of the `records` in `candidate_mask` that meet the salary limits of `rule`.

    The predicted salary must be within `min_salary` and `max_salary`. If `min_chance` is set, the
    lower limit is replaced: the probability of earning `min_salary`, according to `model`, must
    reach `min_chance`.
    """
    salary, mask = records[SALARY].to_numpy(), candidate_mask.copy()
    if rule.max_salary is not None:
        mask &= salary <= rule.max_salary
    if rule.min_salary is not None and rule.min_chance is not None:
        probability = model.compute_probability(
            salary[mask], rule.min_salary, get_fallback_indices(records)[mask]
        )
        mask[mask] = probability >= rule.min_chance
    elif rule.min_salary is not None:
        mask &= salary >= rule.min_salary
    return mask


def assign_control_group(audience: str, rule: Rule, person_keys: Keys) -> Mask:
    """Return a mask of the `person_keys` that are in the control group of `audience`.

    A hash of the audience's name and each person's key is compared with the `control` share of
    `rule`. The result is therefore the same in every run, as long as the person's key is unchanged.
    """
    if not rule.control:
        return np.zeros(len(person_keys), bool)
    threshold = np.uint64(int(parse_percentage(rule.control) * 2**64))
    return mix_bits(person_keys ^ hash_strings([audience])) < threshold
