"""The settings that locate a feature's values in one source and convert them."""

from collections.abc import Iterator
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from topeka.config.section import Section

MapEntries = tuple[tuple[str, str], ...]  # (source value, target value) pairs


class Conversion(Section):
    """A feature's source column and conversion steps, which apply in the order of the fields."""

    column: str | None = None  # by default, the feature's name
    value: str | None = None  # the same for every row, in place of a column
    # Additional markers of a missing value, for this column only.
    missing: tuple[str, ...] = Field(default=(), exclude_if=lambda variants: not variants)
    map: str | MapEntries | None = None  # a file's path, or the entries themselves
    date: Literal["age", "years", "days"] | None = None
    scale: float | None = None

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        # Stored digests are hashes of the repr, so an unused `missing` must not appear in it.
        return (item for item in super().__repr_args__() if item != ("missing", ()))

    @field_validator("value", mode="before")
    @classmethod
    def _coerce_value_to_string(cls, value: Any) -> Any:
        if isinstance(value, list | dict):
            raise ValueError("expected a single number, string or date.")
        return None if value is None else str(value)

    @field_validator("map", mode="before")
    @classmethod
    def _parse_map_entries(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if not value or any(isinstance(target, list | dict) for target in value.values()):
            raise ValueError('expected a path, or a table such as { "BA" = "21" }.')
        return tuple((key, str(target)) for key, target in value.items())

    @model_validator(mode="after")
    def _validate_steps(self) -> Self:
        if self.value is not None and self.column:
            raise ValueError("set either `column` or `value`, not both.")
        if self.scale == 0:
            raise ValueError("scale cannot be 0.")
        return self
