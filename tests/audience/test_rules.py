from datetime import date

import numpy as np
import pyarrow as pa
import pytest

from topeka.audience.rules import assign_control_group, evaluate_where_conditions
from topeka.config.rule import Rule
from topeka.identity.keys import hash_strings

RECORDS = pa.table(
    {
        "@where category state": pa.array(["KS", " ks", "MO", None]).dictionary_encode(),
        "@where number age": [30.0, 65.0, np.nan, 40.0],
        "@where date seen": [9.0, 10.0, np.nan, 500.0],  # days from 1 January 1970
    }
)


@pytest.mark.parametrize(
    ("where", "expected_rows"),
    [
        ({"State": "Ks"}, [0, 1]),
        ({"state": ["MO", ""]}, [2, 3]),
        ({"age": {"min": 40, "max": 65}}, [1, 3]),
        ({"age": {}}, [0, 1, 3]),
        ({"state": "KS", "age": {"max": 64}}, [0]),
        ({"state": {"not": ["KS"]}}, [2, 3]),
        ({"state": {"not": ["KS", ""]}}, [2]),
        ({"age": {"not": {"min": 65}}}, [0, 2, 3]),
        ({"seen": {"max": date(1970, 1, 10)}}, [0]),
        ({"seen": {"min": "1970-01-11"}}, [1, 3]),
        ({"seen": date(1970, 1, 11)}, [1]),
        ({"seen": {"within_days": 90}}, [1]),
        ({"seen": {"not": {"within_days": 90}}}, [0, 2, 3]),
    ],
)
def test_where_conditions_select_expected_rows(where, expected_rows):
    rule = Rule(top=1, where=where)
    assert (
        np.flatnonzero(evaluate_where_conditions(RECORDS, rule.where, date(1970, 4, 11))).tolist()
        == expected_rows
    )
    assert Rule.model_validate_json(rule.model_dump_json(exclude_defaults=True)) == rule


def test_control_groups_are_nested_by_share_and_independent_across_audiences():
    keys = hash_strings([f"person-{number}" for number in range(40_000)])
    small_mask, large_mask, other_audience_mask = (
        assign_control_group(audience, Rule(top=1, control=share), keys)
        for audience, share in (("a", "10%"), ("a", "20%"), ("b", "20%"))
    )
    assert small_mask.mean() == pytest.approx(0.1, abs=0.005) and large_mask[small_mask].all()
    assert other_audience_mask[large_mask].mean() == pytest.approx(0.2, abs=0.015)
