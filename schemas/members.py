"""The rules that an audience's members must meet before they are published."""

import numpy as np
import pandas as pd
import pandera.pandas as pa
from pandera.typing import Series

from topeka.errors import StoreError
from topeka.schemas.validation import find_failed_checks


class Members(pa.DataFrameModel):
    """The rows of `target_audience` and `control_group`."""

    id_key: Series[np.uint64] = pa.Field(unique=True)
    consumer_id: Series[str]
    predicted_salary: Series[float]
    salary_low: Series[float]
    salary_high: Series[float]
    chance: Series[float] = pa.Field(ge=0, le=1, nullable=True)  # empty without a min_salary

    @pa.check("predicted_salary", "salary_low", "salary_high")
    @classmethod
    def is_finite(cls, salaries: pd.Series) -> pd.Series:
        return salaries.abs() < np.inf

    @pa.dataframe_check
    @classmethod
    def is_interval_ordered(cls, rows: pd.DataFrame) -> pd.Series:
        return rows["salary_low"] <= rows["salary_high"]


_SCHEMA = Members.to_schema()


def validate_members(audience: str, members: pd.DataFrame) -> None:
    """Raise StoreError if the `members` of `audience` violate the Members schema."""
    if len(failures := find_failed_checks(_SCHEMA, members)):
        raise StoreError(
            f"The scores for '{audience}' failed validation "
            f"({', '.join(sorted(set(failures['reason'])))}), so nothing was published. Choose "
            "another model with `topeka rollback`."
        )
