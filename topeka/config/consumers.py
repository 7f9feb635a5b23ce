"""The settings of the sources that identify people: [consumers], [suppression], [conversions]."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from topeka.config.conversion import Conversion
from topeka.config.model import Feature
from topeka.config.section import Section
from topeka.config.source import Source

DEFAULT_PHONE_REGION = "US"
MIN_ADULT_AGE, MAX_AGE = 18, 120


class PersonSource(Source):
    """A source whose rows identify people, by an id of one or more columns or by their contacts."""

    id: tuple[str, ...] = ()
    email: tuple[str, ...] = ()
    phone: tuple[str, ...] = ()
    not_contact: tuple[str, ...] = ()  # columns with a third party's email or phone

    @field_validator("id", "email", "phone", "not_contact", mode="before")
    @classmethod
    def _coerce_columns_to_list(cls, value: Any) -> Any:
        return _coerce_to_list(value)


class ConsentColumnSettings(Section):
    """A consent, opt-out or deletion column. `yes` lists any non-standard values that mean true."""

    column: str
    yes: tuple[str, ...] = ()

    @field_validator("yes", mode="before")
    @classmethod
    def _coerce_values_to_strings(cls, value: Any) -> Any:
        return tuple(map(str, _coerce_to_list(value)))


def _coerce_to_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


def _parse_consent_column(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    return ConsentColumnSettings.model_validate(value)


def _parse_consent_columns(value: Any) -> Any:
    return tuple(map(_parse_consent_column, _coerce_to_list(value)))


def _parse_opt_out_columns(value: Any) -> Any:
    if value is True:
        raise ValueError("expected a column name, a list of names, or false if there is none.")
    return value if value is False else _parse_consent_columns(value)


def _validate_age_column(value: Any) -> Any:
    if value is not False and not isinstance(value, str):
        raise ValueError("expected a column name, or false if every consumer is an adult.")
    return value


class Consumers(PersonSource):
    """The [consumers] section: the records to score, and their identity and consent columns."""

    id: tuple[str, ...] = Field(min_length=1)
    age: Annotated[str | Literal[False] | None, BeforeValidator(_validate_age_column)] = None
    birth_year: str | None = None
    birth_date: str | None = None
    unknown_age: Literal["exclude", "adult"] = "exclude"
    phone_region: str = DEFAULT_PHONE_REGION
    consent: Annotated[
        str | ConsentColumnSettings | None, BeforeValidator(_parse_consent_column)
    ] = None
    opt_out: Annotated[
        tuple[str | ConsentColumnSettings, ...] | Literal[False],
        BeforeValidator(_parse_opt_out_columns),
    ] = ()
    deleted: Annotated[
        tuple[str | ConsentColumnSettings, ...], BeforeValidator(_parse_consent_columns)
    ] = ()
    not_opt_out: Annotated[tuple[str, ...], BeforeValidator(_coerce_to_list)] = ()
    updated: str | None = None
    as_of: date | None = None  # the reference date of date conversions
    carry: tuple[str, ...] = ()
    audit: tuple[str, ...] = ()

    @field_validator("phone_region")
    @classmethod
    def _validate_phone_region(cls, region: str) -> str:
        from phonenumbers import SUPPORTED_REGIONS

        if region.upper() not in SUPPORTED_REGIONS:
            raise ValueError("expected a two-letter country code, such as US, GB or DE.")
        return region.upper()

    def get_age_conversion(self, features: Mapping[str, Feature]) -> Conversion | None:
        """Return the column and conversion that give a consumer's age or year of birth.

        The column is the one that `birth_date`, `birth_year` or `age` names. Otherwise it is that
        of the feature "age" in `features`, or else the column "age". Returns None if the setting
        `age` is false.
        """
        if self.age is False:
            return None
        if self.birth_date:
            return Conversion(column=self.birth_date, date="age")
        if header := self.birth_year or self.age:
            return Conversion(column=header)
        conversion = (
            features["age"].get_conversion("consumers") if "age" in features else Conversion()
        )
        if conversion.value is not None:  # a fixed age cannot identify minors
            conversion = Conversion()
        age_steps = {"date": "age", "scale": None} if conversion.date else {}
        return conversion.model_copy(update={"column": conversion.column or "age", **age_steps})

    @model_validator(mode="after")
    def _validate_age_settings(self) -> Self:
        if sum(setting is not None for setting in (self.age, self.birth_year, self.birth_date)) > 1:
            raise ValueError("set only one of `age`, `birth_year` and `birth_date`.")
        return self
