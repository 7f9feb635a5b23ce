"""The root of topeka.toml, its smaller sections, and the validation across sections."""

from typing import Any, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    field_validator,
    model_validator,
)

from topeka.config.consumers import MIN_ADULT_AGE, Consumers, PersonSource
from topeka.config.headers import normalize_header
from topeka.config.model import Bounds, Feature, ModelSettings
from topeka.config.rule import Rule, sort_audiences_by_exclusion
from topeka.config.section import Section
from topeka.config.training import Training

DEFAULT_NAME = "topeka"


class ProjectSection(Section):
    """The [project] section."""

    name: str = Field(default=DEFAULT_NAME, pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")


class StoreSettings(Section):
    """The [store] section: the database that holds the output tables."""

    url_env: str | None = None
    project_id: str | None = None  # for tables that outlive the state directory


class Compute(Section):
    """The [compute] section."""

    dask: str | None = None  # "local", or a scheduler's address


class Monitor(Section):
    """The [monitor] section: the webhook and the staleness limits."""

    webhook_env: str | None = None
    stale_after_hours: PositiveFloat = 26
    # 70 hours allows two scoring runs without a new export (a weekend), but not three.
    source_stale_after_hours: PositiveFloat | Literal[False] = 70.0

    @field_validator("source_stale_after_hours", mode="before")
    @classmethod
    def _validate_hours_or_false(cls, value: Any) -> Any:
        if value is not False and not (type(value) in (int, float) and value > 0):
            raise ValueError("expected a positive number of hours, or false for no limit.")
        return value


class Settings(Section):
    """The validated contents of topeka.toml."""

    project: ProjectSection = Field(default_factory=ProjectSection)
    training: Training
    consumers: Consumers | None = None
    features: dict[str, Feature] = Field(min_length=1)
    model: ModelSettings = Field(default_factory=ModelSettings)
    audiences: dict[str, Rule] = {}
    suppression: PersonSource | None = None
    conversions: PersonSource | None = None  # how to read the files given to `lift`
    store: StoreSettings = Field(default_factory=StoreSettings)
    compute: Compute = Field(default_factory=Compute)
    monitor: Monitor = Field(default_factory=Monitor)

    @field_validator("conversions", mode="before")
    @classmethod
    def _add_default_conversions_source(cls, value: Any) -> Any:
        """Give [conversions] a dummy `source`. The real path is the --conversions argument."""
        return {"source": "--conversions"} | value if isinstance(value, dict) else value

    @field_validator("audiences")
    @classmethod
    def _validate_exclusions(cls, rules: dict[str, Rule]) -> dict[str, Rule]:
        sort_audiences_by_exclusion(rules)
        return rules

    @property
    def feature_types(self) -> set[str]:
        return {feature.type for feature in self.features.values()}

    def get_adult_bounds(self, year: int) -> dict[str, Bounds]:
        """Return the range of values that adults have in `year`, by feature name.

        Only numeric features that read the consumers' age or birth column, with the same
        conversion, are included.
        """
        if not self.consumers or not (
            age_conversion := self.consumers.get_age_conversion(self.features)
        ):
            return {}
        bounds = (
            Bounds(max=year - MIN_ADULT_AGE - 1)
            if self.consumers.birth_year
            else Bounds(min=MIN_ADULT_AGE)
        )
        return {
            name: bounds
            for name, feature in self.features.items()
            if feature.type == "number"
            and normalize_header(feature.get_header("consumers", name) or "")
            == normalize_header(age_conversion.column or "")
            and feature.get_conversion("consumers").date == age_conversion.date
            and feature.get_conversion("consumers").scale == age_conversion.scale
        }

    @model_validator(mode="after")
    def _validate_feature_columns(self) -> Self:
        """Reject a feature named `intercept`, or one that reads the target or an audit column."""
        audit_keys = set(map(normalize_header, self.consumers.audit)) if self.consumers else ()
        target_key = normalize_header(self.training.target)
        for name, feature in self.features.items():
            if name == "intercept":
                raise ValueError(
                    "'intercept' is reserved for the model's constant term. Rename the feature, "
                    'with training = "intercept" and consumers = "intercept".'
                )
            if normalize_header(feature.get_header("training", name) or "") == target_key:
                raise ValueError(f"the target '{name}' cannot also be a feature.")
            if any(
                normalize_header(header) in audit_keys
                for header in feature.list_headers("consumers", name)
            ):
                raise ValueError(f"'{name}' is an audit column, so it cannot be a feature.")
        return self
