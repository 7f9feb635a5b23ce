"""Running a Pandera schema without including the validated values in any error."""

import pandas as pd
from pandera.config import ValidationDepth, config_context
from pandera.errors import SchemaErrors
from pandera.pandas import DataFrameSchema

_NO_FAILURES = pd.DataFrame(columns=["position", "column", "reason"])


def find_failed_checks(schema: DataFrameSchema, frame: pd.DataFrame) -> pd.DataFrame:
    """Validate `frame` against `schema`, and return each failure's position, column and reason.

    Every check runs, regardless of Pandera's environment variables. Pandera's exception quotes the
    values, so it is not propagated.
    """
    try:
        with config_context(True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            schema.validate(frame, lazy=True, inplace=True)
    except SchemaErrors as errors:
        failures: pd.DataFrame = errors.failure_cases[["index", "column", "check"]]
        return failures.set_axis(_NO_FAILURES.columns, axis=1).replace(
            {"reason": {"not_nullable": "empty"}}
        )
    return _NO_FAILURES
