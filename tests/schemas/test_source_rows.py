import numpy as np
import pandas as pd
import pytest

from topeka.config.model import Feature
from topeka.schemas.source_rows import build_source_schema
from topeka.schemas.validation import find_failed_checks
from topeka.sources.reading import Column

SCHEMA = build_source_schema(
    [Column("id", ("id",), "id")],
    {
        "age": Feature(type="number", min=0, max=120),
        "hours": Feature(type="number", optional=True, min=0),
    },
    "consumers",
)


@pytest.mark.parametrize(
    ("override", "reasons"),
    [
        ({}, []),
        ({"age": 0.0}, []),
        ({"age": 120.0}, []),
        ({"hours": np.nan}, []),
        ({"id": "é" * 200}, []),
        ({"age": np.nan}, ["empty"]),
        ({"age": -0.5}, ["below the minimum of 0"]),
        ({"age": 120.5}, ["above the maximum of 120"]),
        ({"hours": np.inf}, ["infinite"]),
        ({"id": None}, ["empty"]),
        ({"id": "x" * 201}, ["too long for an id"]),
    ],
)
def test_each_rule_rejects_only_its_invalid_values(override, reasons):
    valid_row = {"id": "a", "age": 40.0, "hours": 160.0}
    frame = pd.DataFrame([valid_row, valid_row | override]).astype({"id": "str"})
    failures = find_failed_checks(SCHEMA, frame)
    assert failures.values.tolist() == [[1, *override, reason] for reason in reasons]
