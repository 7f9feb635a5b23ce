"""Building the columns to read for the features and for a `where`, and evaluating conditions."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from topeka.config.condition import EPOCH, Condition, DateRange
from topeka.config.conversion import Conversion
from topeka.config.headers import normalize_header
from topeka.config.model import Feature, Side
from topeka.config.project import Project
from topeka.regression.columns import factorize_column, normalise_category
from topeka.regression.model import Lookup
from topeka.sources.columns.maps import read_map
from topeka.sources.columns.selection import Column, LookupStep
from topeka.sources.raw_rows import Mask


def get_month_start(now: datetime) -> date:
    """Return the first day of the local month of `now`.

    This is the default reference date of date conversions, so that records do not change every day.
    """
    return now.astimezone().date().replace(day=1)


@dataclass(frozen=True)
class FeatureColumns:
    """Builds the `Column` for each feature or condition in the training or the consumer source."""

    side: Side
    features: Mapping[str, Feature]
    root: Path  # to which the maps' paths are relative
    as_of: date  # the reference date of date conversions
    as_of_column: str | None = None  # a column of per-row reference dates, used instead
    lookups: Mapping[str, Lookup] = field(default_factory=dict)  # by feature

    def build_feature_column(self, label: str, name: str, remedy: str = "") -> Column:
        """Return the `Column` that reads the feature `name` into the data frame column `label`.

        `remedy` is appended to the error if the source lacks the column.
        """
        feature = self.features[name]
        conversion = feature.get_conversion(self.side)
        column = self.build_column(label, name, conversion, feature.type == "number", remedy)
        if feature.type == "area":
            headers = feature.get_address_headers(self.side)
            column = replace(column, headers=tuple(headers.values()))
        if lookup := self.lookups.get(name):
            parts = tuple(headers) if feature.type == "area" else ("title",)
            return replace(column, lookup_step=LookupStep(lookup, parts))
        return replace(column, is_free_text=feature.type == "text")

    def build_condition_column(self, label: str, name: str, condition: Condition) -> Column:
        """Return the column that `condition` tests: the converted values of the feature `name`, or
        else the source column of that name.
        """
        if name in self.lookups:
            column = self.build_feature_column(label, name)
            if column.lookup_step:
                step = replace(column.lookup_step, returns_label=condition.kind == "category")
                return replace(column, lookup_step=step)
        conversion = (
            self.features[name].get_conversion(self.side) if name in self.features else Conversion()
        )
        if condition.kind == "date":
            conversion = conversion.model_copy(update={"date": "days", "scale": -1})
            epoch_columns = replace(self, as_of=EPOCH, as_of_column=None)
            return epoch_columns.build_column(label, name, conversion, is_number=True)
        is_number = condition.kind == "number" or bool(conversion.date or conversion.scale)
        return self.build_column(label, name, conversion, is_number)

    def build_column(
        self, label: str, name: str, conversion: Conversion, is_number: bool, remedy: str = ""
    ) -> Column:
        """Return the `Column` that applies `conversion` and is named `label` in the data frame.

        It reads the header that `conversion` names, or else `name`, as a number if `is_number` and
        otherwise as a category. Any map file is loaded now. `remedy` is appended to the error if
        the source lacks the column.
        """
        headers = () if conversion.value is not None else (conversion.column or name,)
        column = Column(label, headers, "number" if is_number else "category", remedy)
        entries = conversion.map and read_map(
            conversion.map, self.root, name, is_number and not conversion.date
        )
        conversion = conversion.model_copy(update={"column": None, "map": entries})
        if conversion.date:
            reference_headers = (self.as_of_column,) if self.as_of_column else ()
            column = replace(column, headers=(*headers, *reference_headers), as_of=self.as_of)
        return replace(column, conversion=conversion) if conversion != Conversion() else column


def allow_absent_columns(
    columns: Sequence[Column], labels: Collection[str], age_column: Column | None
) -> list[Column]:
    """Return copies of `columns` in which those named in `labels` may be absent from an input.

    `age_column` may be absent too, if all its headers are also read by those columns.
    """
    keys = {
        normalize_header(header)
        for column in columns
        if column.name in labels
        for header in column.headers
    }
    if age_column and keys.issuperset(map(normalize_header, age_column.headers)):
        labels = {*labels, age_column.name}
    return [replace(column, may_be_absent=column.name in labels) for column in columns]


@dataclass(frozen=True)
class CodeLabels:
    """The consumer source's labels for the numeric codes of categorical features."""

    by_feature: Mapping[str, Mapping[str, str]]

    def get_label(self, feature: str, value: str) -> str:
        """Return the label of the code `value` of `feature`, or `value` itself if it has none."""
        return self.by_feature.get(feature, {}).get(normalise_category(value), value)


def load_code_labels(project: Project) -> CodeLabels:
    """Return the labels of the numeric category codes, by inverting each feature's consumer map."""
    labels: dict[str, dict[str, str]] = defaultdict(dict)
    for name, feature in project.settings.features.items():
        if feature.type == "category" and (map_setting := feature.get_conversion("consumers").map):
            for value, target in read_map(map_setting, project.root, name, to_numbers=False):
                if (code := normalise_category(target)).isdigit() and not value.isdigit():
                    labels[name].setdefault(code, value)
    return CodeLabels(dict(labels))


def evaluate_condition(values: pd.Series[Any], condition: Condition, today: date) -> Mask:
    """Return a mask of the `values` that satisfy `condition`.

    Categories are normalized before they are compared. Dates must be given as days since
    1970-01-01, and `within_days` counts back from `today`.
    """
    test = condition.test
    if isinstance(test, tuple):
        accepted_keys = set(map(normalise_category, test))  # "" matches an empty value
        codes, texts = factorize_column(values)
        is_match = np.array([normalise_category(text) in accepted_keys for text in texts])[codes]
    else:
        bounds = test.to_day_bounds(today) if isinstance(test, DateRange) else test
        is_match = bounds.contains_values(values.to_numpy())
    return np.asarray(is_match != condition.negated)
