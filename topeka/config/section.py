"""The base class of every table in topeka.toml."""

from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    """A frozen settings model that rejects an unknown key and suggests the closest known one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, cls):
            return value
        if not isinstance(value, dict):
            raise ValueError(
                f"expected a table in braces, with keys from: {', '.join(cls.model_fields)}."
            )
        for key in value:
            if key not in cls.model_fields:
                closest_key = get_close_matches(key, cls.model_fields, n=1, cutoff=0)[0]
                raise ValueError(f"unknown key '{key}'. Did you mean '{closest_key}'?")
        return value
