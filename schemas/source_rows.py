"""The rules that a row of the training or the consumer source must meet.

They apply to values that could be parsed. The reader itself reports malformed rows, unparsable
numbers and dates, and ids that a spreadsheet has rounded. Any text, even an empty one, is a valid
category, so category and text columns have no rules.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandera.pandas as pa

from topeka.config.model import Feature, Side
from topeka.sources.reading import Column

MAX_ID_LENGTH = 200  # characters


def build_source_schema(
    columns: Sequence[Column], features: Mapping[str, Feature], side: Side
) -> pa.DataFrameSchema:
    """Build the Pandera schema for the id columns and numeric features of a source.

    `features` maps a column's name in a batch to its settings. `side` is "training" or "consumers",
    and selects the setting that allows empty values.
    """
    id_columns = {column.name: _build_id_column() for column in columns if column.kind == "id"}
    optional_names = {column.name for column in columns if not column.required}
    number_columns = {
        name: _build_number_column(feature, side, name not in optional_names)
        for name, feature in features.items()
        if feature.type == "number"
    }
    return pa.DataFrameSchema(number_columns | id_columns)


def _build_id_column() -> pa.Column:
    length_check = pa.Check.str_length(max_value=MAX_ID_LENGTH, error="too long for an id")
    return pa.Column(checks=length_check, nullable=False)


def _build_number_column(feature: Feature, side: Side, is_required: bool) -> pa.Column:
    checks = [pa.Check(np.isfinite, error="infinite")]
    if feature.min is not None:
        checks.append(pa.Check.ge(feature.min, error=f"below the minimum of {feature.min:.12g}"))
    if feature.max is not None:
        checks.append(pa.Check.le(feature.max, error=f"above the maximum of {feature.max:.12g}"))
    return pa.Column(
        "float64", checks, nullable=feature.allows_empty_values(side), required=is_required
    )
