import pandas as pd
import pandera.pandas as pa
import pytest
from pandera.config import ValidationDepth, config_context

from topeka.schemas.validation import find_failed_checks

ADULT_SCHEMA = pa.DataFrameSchema({"age": pa.Column(float, pa.Check.ge(18, error="too young"))})


def test_failure_has_position_and_reason_but_no_value():
    failures = find_failed_checks(ADULT_SCHEMA, pd.DataFrame({"age": [40, 17.5, None]}))
    assert sorted(failures.values.tolist()) == [[1, "age", "too young"], [2, "age", "empty"]]


@pytest.mark.parametrize(
    "configuration",
    [{"validation_enabled": False}, {"validation_depth": ValidationDepth.SCHEMA_ONLY}],
)
def test_pandera_configuration_cannot_disable_checks(configuration):
    invalid_frame = pd.DataFrame({"age": [17.0]})
    with config_context(**configuration):
        ADULT_SCHEMA.validate(invalid_frame)
        assert len(find_failed_checks(ADULT_SCHEMA, invalid_frame)) == 1
