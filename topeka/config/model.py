"""The [features] and [model] settings."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, model_validator

from topeka.config.area import AreaColumns
from topeka.config.conversion import Conversion
from topeka.config.section import Section


class Bounds(Section):
    """An inclusive numeric range. A bound of None is unlimited."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max.")
        return self

    def contains_values(self, values: Any) -> Any:
        """Return a mask of the `values` that lie within the bounds. NaN is never within them."""
        low = -math.inf if self.min is None else self.min
        return (values >= low) & (values <= (math.inf if self.max is None else self.max))


Side = Literal["training", "consumers"]
SIDES: tuple[Side, Side] = "training", "consumers"


LOOKUP_TYPES = "area", "occupation"  # of the features whose values become an income index


def _parse_location(value: Any) -> Any:
    if value is None or isinstance(value, str | AreaColumns):
        return value
    is_address = isinstance(value, dict) and value.keys() & AreaColumns.model_fields.keys()
    return (AreaColumns if is_address else Conversion).model_validate(value)


Location = Annotated[str | Conversion | AreaColumns | None, BeforeValidator(_parse_location)]


class Feature(Bounds):
    """One entry of [features]: its type, its valid range, and its columns in each source."""

    type: Literal["number", "category", "text", "area", "occupation"]
    optional: bool = False
    empty: Literal["unknown", "same"] | None = None  # what a consumer's empty value means
    training: Location = None
    consumers: Location = None

    @model_validator(mode="before")
    @classmethod
    def _apply_lookup_defaults(cls, value: Any) -> Any:
        is_lookup = isinstance(value, dict) and value.get("type") in LOOKUP_TYPES
        return {"empty": "unknown", **value} if is_lookup else value

    def get_conversion(self, side: Side) -> Conversion:
        """Return the feature's column and conversion steps in the source `side`.

        For an area, the result names only the most precise of its columns.
        """
        location: str | Conversion | AreaColumns | None = getattr(self, side)
        if self.type == "area":
            return Conversion(column=next(iter(self.get_address_headers(side).values())))
        if self.type == "occupation" and side == "training" and location is None:
            location = "OCCP"
        if isinstance(location, Conversion):
            return location
        return Conversion.model_validate({"column": location})

    def get_address_headers(self, side: Side) -> dict[str, str]:
        """Return an area feature's header for each address part, such as "zip", in the source
        `side`.

        The most precise part is first.
        """
        location = getattr(self, side)
        if location is None and side == "training":
            # A model of PUMAs would overrate what a state alone says about a consumer.
            has_zip = "zip" in self.get_address_headers("consumers")
            location = AreaColumns(puma="PUMA" if has_zip else None, state="STATE")
        columns = (
            location if isinstance(location, AreaColumns) else AreaColumns(zip=location or "zip")
        )
        return columns.headers_by_part

    def list_headers(self, side: Side, name: str) -> list[str]:
        """Return all the headers that the feature `name` is read from in the source `side`."""
        if self.type == "area":
            return list(self.get_address_headers(side).values())
        return list(filter(None, [self.get_header(side, name)]))

    def get_header(self, side: Side, name: str) -> str | None:
        """Return the header of the feature `name` in the source `side`; None for a fixed value."""
        conversion = self.get_conversion(side)
        return None if conversion.value is not None else conversion.column or name

    def allows_empty_values(self, side: Side) -> bool:
        """Return whether the feature may be empty in the source `side`.

        It may if it sets `optional` or `empty`. It may also if it has a map, because a number that
        the map lacks becomes empty.
        """
        return bool(self.optional or self.empty or self.get_conversion(side).map)

    @model_validator(mode="after")
    def _validate_lookup_settings(self) -> Self:
        locations = self.training, self.consumers
        if self.type == "area" and any(isinstance(location, Conversion) for location in locations):
            raise ValueError('an area takes a column of ZIP codes, or { zip = "…", state = "…" }.')
        if self.type != "area" and any(isinstance(location, AreaColumns) for location in locations):
            raise ValueError('zip, puma, state and country apply to type = "area" only.')
        if self.type in LOOKUP_TYPES and self.empty != "unknown":
            raise ValueError(f'with type = "{self.type}", `empty` is always "unknown". Remove it.')
        return self

    @model_validator(mode="after")
    def _validate_numeric_settings(self) -> Self:
        if self.type == "number":
            return self
        if self.min is not None or self.max is not None:
            raise ValueError("min and max apply to numbers only.")
        conversions = self.get_conversion("training"), self.get_conversion("consumers")
        if any(conversion.date or conversion.scale for conversion in conversions):
            raise ValueError('date and scale apply to type = "number" only.')
        return self


class ModelSettings(Section):
    """The [model] section."""

    kind: Literal["auto", "plane", "curves"] = "auto"
    optimizer: Literal["accelerated", "plain"] = "accelerated"
    learning_rate: PositiveFloat | None = None
    seed: int = Field(default=0, ge=0)

    @model_validator(mode="after")
    def _validate_learning_rate(self) -> Self:
        if self.learning_rate is not None and self.optimizer != "plain":
            raise ValueError('learning_rate applies to optimizer = "plain" only.')
        return self
