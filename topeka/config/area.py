"""The address columns of a feature of type "area"."""

from typing import Self

from pydantic import model_validator

from topeka.config.section import Section


class AreaColumns(Section):
    """The header of each part of an address in one source."""

    zip: str | None = None
    puma: str | None = None  # the Census's Public Use Microdata Area
    state: str | None = None
    country: str | None = None

    @property
    def headers_by_part(self) -> dict[str, str]:
        """The configured headers by address part, the most precise part first."""
        return {part: header for part, header in self if header}

    @model_validator(mode="after")
    def _require_location(self) -> Self:
        if not (self.zip or self.state):
            raise ValueError('set `zip` or `state`, as in { zip = "ZIP", state = "State" }.')
        if self.puma and not self.state:
            raise ValueError("`puma` needs `state`, because each state numbers its own PUMAs.")
        return self
