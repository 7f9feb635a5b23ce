"""The [training] settings."""

import re
from datetime import date
from typing import Any, Literal

from pydantic import (
    Field,
    PositiveFloat,
    field_validator,
    model_validator,
)

from topeka.config.condition import Where
from topeka.config.source import Source
from topeka.config.states import parse_state_list

ACS_YEAR, ACS_TARGET = 2024, "PINCP"  # the defaults with dataset = "acs"


class Training(Source):
    """The [training] section: the source of known salaries."""

    dataset: Literal["acs"] | None = None  # in place of `source`: the Census's person files
    year: int = Field(default=ACS_YEAR, ge=2022, le=2100)  # earlier files have other PUMAs
    states: tuple[str, ...] = ()
    target: str
    weight: str | None = None
    missing: tuple[str, ...] = ()
    codes_in_target_only: bool = False  # whether numeric `missing` codes apply to the target only
    where: Where = {}
    as_of: date | str | None = None  # when the salaries were observed, or the column that says so
    top_code: PositiveFloat | None = None  # a target of this or more means "at least this"
    bands: dict[str, tuple[float, ...]] = {}  # each code's lowest salary, and any highest

    @property
    def shared_missing(self) -> tuple[str, ...]:
        """The `missing` markers that apply to every column of the training and consumer sources.

        With `codes_in_target_only`, numeric markers are omitted.
        """
        if not self.codes_in_target_only:
            return self.missing
        return tuple(text for text in self.missing if not re.fullmatch(r"\s*[-+]?[\d.]+\s*", text))

    @model_validator(mode="before")
    @classmethod
    def _apply_dataset_defaults(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not value.get("dataset"):
            return value
        # Setting the notation skips its detection. The STATE column was named ST before 2023.
        notation = {"encoding": "utf-8", "decimal": ".", "aliases": {"ST": "STATE"}}
        return {"target": ACS_TARGET, "weight": "PWGTP", **notation, **value}

    @field_validator("states")
    @classmethod
    def _validate_states(cls, states: tuple[str, ...]) -> tuple[str, ...]:
        return parse_state_list(states)

    def _validate_location(self) -> None:
        if not self.dataset:
            if self.states or self.year != ACS_YEAR:
                raise ValueError('`year` and `states` apply only with dataset = "acs".')
            super()._validate_location()
        elif keys := [key for key in ("source", "url_env", "table", "query") if getattr(self, key)]:
            raise ValueError(f"set either `dataset` or `{keys[0]}`, not both.")

    @field_validator("as_of", mode="before")
    @classmethod
    def _parse_quoted_date(cls, value: Any) -> Any:
        is_date = isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value)
        return date.fromisoformat(value) if is_date else value

    @field_validator("bands")
    @classmethod
    def _validate_bands(cls, bands: dict[str, tuple[float, ...]]) -> dict[str, tuple[float, ...]]:
        for code, bounds in bands.items():
            if len(bounds) not in (1, 2) or not 0 <= bounds[0] <= bounds[-1]:
                raise ValueError(
                    f"write '{code}' as [25000, 50000], or as [150000] for the top band."
                )
        return bands
