"""The settings that locate a source and say how to read it."""

import re
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from topeka.config.section import Section

Format = Literal["csv", "jsonl", "parquet", "xlsx", "sav", "dta", "sas7bdat", "xpt"]


class Source(Section):
    """A path, glob or S3 URL, or a SQL table or query, with any overrides of its format."""

    source: str | None = None
    url_env: str | None = None
    table: str | None = None
    query: str | None = None
    format: Format | None = None
    sheet: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    repeated_columns: Literal["first", "last"] | None = None
    date_format: str | None = None
    aliases: tuple[tuple[str, str], ...] = ()  # (alias, canonical header) pairs

    @property
    def date_order(self) -> str | None:
        """The field order of `date_format`, such as "dmy", or None if it is not set."""
        return self.date_format and _parse_date_order(self.date_format)

    @field_validator("date_format")
    @classmethod
    def _validate_date_format(cls, value: str | None) -> str | None:
        if value is not None and _parse_date_order(value) not in ("mdy", "dmy", "ymd"):
            raise ValueError('expected a format such as "%m/%d/%Y", "%d/%m/%Y" or "%y-%m-%d".')
        return value

    @field_validator("aliases", mode="before")
    @classmethod
    def _parse_aliases(cls, value: Any) -> Any:
        if not isinstance(value, dict | tuple):
            raise ValueError('expected a table such as { "Contact ID" = "consumer_id" }.')
        return tuple(dict(value).items())

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode(value or "utf-8")
        except LookupError:
            raise ValueError('expected an encoding such as "utf-8" or "windows-1252".') from None
        return value

    @field_validator("delimiter")
    @classmethod
    def _validate_delimiter(cls, value: str | None) -> str | None:
        if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n\0'):
            raise ValueError('expected one ASCII character, such as ";" or "\\t".')
        return value

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        self._validate_location()
        return self

    def _validate_location(self) -> None:
        """Require either `source`, or `url_env` and exactly one of `table` and `query`."""
        locations = [location for location in (self.source, self.table, self.query) if location]
        if len(locations) != 1 or bool(self.url_env) == bool(self.source):
            keys = [key for key in ("source", "url_env", "table", "query") if getattr(self, key)]
            raise ValueError(
                "set either `source`, or `url_env` and exactly one of `table` and `query`. "
                f"Keys set: {', '.join(keys) or 'none'}."
            )


def _parse_date_order(date_format: str) -> str:
    """Return the order of day, month and year in `date_format`: "dmy" for %d/%m/%Y."""
    return "".join(re.findall("%-?([dmbByY])", date_format)).lower().replace("b", "m")
