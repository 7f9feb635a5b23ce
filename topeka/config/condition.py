"""The column conditions of a `where` setting."""

import re
from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PlainSerializer, PlainValidator, model_validator

from topeka.config.model import Bounds
from topeka.config.section import Section

EPOCH = date(1970, 1, 1)  # a date in a condition is stored as days since EPOCH
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class DateRange(Section):
    """A range of dates: either fixed bounds, or the last `within_days` days."""

    min: date | None = None
    max: date | None = None
    within_days: NonNegativeInt | None = Field(default=None, le=100_000)

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.within_days is not None and (self.min or self.max):
            raise ValueError("set either `within_days`, or `min` and `max`, not both.")
        if self.min and self.max and self.min > self.max:
            raise ValueError("min is after max.")
        return self

    def to_day_bounds(self, today: date) -> Bounds:
        """Return the range as numeric bounds, in days since 1970-01-01.

        With `within_days`, the range runs from that many days before `today` until the day after
        `today`.
        """
        dates = self.min, self.max
        if self.within_days is not None:  # it is already tomorrow in some time zones
            dates = today - timedelta(self.within_days), today + timedelta(1)
        low, high = (None if day is None else (day - EPOCH).days for day in dates)
        return Bounds(min=low, max=high)


class Condition(Section):
    """A test on one column: a list of values, numeric bounds or a date range. May be negated."""

    test: tuple[str, ...] | Bounds | DateRange
    negated: bool = False

    @property
    def kind(self) -> Literal["category", "number", "date"]:
        """The type to which the column's values are converted before they are tested."""
        if isinstance(self.test, tuple):
            return "category"
        return "date" if isinstance(self.test, DateRange) else "number"


def _parse_condition(value: Any) -> Condition:
    """Parse one value of a `where` table: a scalar, a list, a range or `{ not = ... }`."""
    if isinstance(value, Condition):
        return value
    if isinstance(value, date):
        return Condition(test=DateRange(min=value, max=value))
    if not isinstance(value, dict):
        values = value if isinstance(value, list | tuple) else [value]
        if not values:
            raise ValueError("an empty list matches no rows. Add at least one value.")
        return Condition(test=tuple(map(str, values)))
    if "not" in value:
        if len(value) > 1:
            raise ValueError(
                "`not` must be the only key in its table, as in { not = { min = 65 } }."
            )
        inner_condition = _parse_condition(value["not"])
        return Condition(test=inner_condition.test, negated=not inner_condition.negated)
    has_dates = any(_ISO_DATE.match(str(bound)) for bound in value.values())
    is_bounds = not has_dates and value.keys() <= Bounds.model_fields.keys()
    return Condition(test=Bounds(**value) if is_bounds else DateRange(**value))


def serialize_condition(condition: Condition) -> Any:
    """Convert `condition` to the plain value that the settings and the stored state use."""
    test = condition.test
    value = list(test) if isinstance(test, tuple) else test.model_dump(exclude_none=True)
    return {"not": value} if condition.negated else value


# The conditions, by column or feature name.
Where = dict[
    str,
    Annotated[Condition, PlainValidator(_parse_condition), PlainSerializer(serialize_condition)],
]
