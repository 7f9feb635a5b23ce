"""Determining which columns to read from a consumer file, and how to validate their values."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from hashlib import sha256

from topeka.config.consumers import MAX_AGE, MIN_ADULT_AGE
from topeka.config.model import Feature
from topeka.config.project import Project
from topeka.consent.records.identity_columns import IdentityReader
from topeka.errors import SettingsError
from topeka.regression.model import Lookup
from topeka.schemas.score_file import AUDIT, CARRY, FEATURE, build_where_label
from topeka.sources.columns.features import FeatureColumns, allow_absent_columns, get_month_start
from topeka.sources.parsing.bands import parse_band
from topeka.sources.reading import Column, Input, InputSplit
from topeka.storage.tracking.champion import Champion, compute_conversion_digests

_OPEN_ENDED_BAND = re.compile(r"(?i)\b(after|since|later|onwards?)\b")  # in a band of birth years
_AGE_COLUMN = "@age"  # the age's name in a batch if it is not a feature; never stored
_ANY_NUMBER = Feature(type="number", optional=True)
_BIRTH_YEAR = Feature(type="number", optional=True, min=1850)  # `min` rejects ages
_NO_AGE_REMEDY = (
    "Nobody under 18 may enter an audience, so name the column with [consumers] age, birth_date or "
    'birth_year. If the source has none, set unknown_age = "adult" to treat everybody as an adult.'
)


@dataclass(frozen=True)
class ScoringColumns:
    """The columns to read from each consumer file, with their validation settings.

    A stored column has the same name in a batch as in a score file. The `repr` of this class is
    hashed by `digest`, so renaming the class or a field invalidates every score file.
    """

    identity: IdentityReader = field(repr=False)
    columns: tuple[Column, ...]
    checks: dict[str, Feature]  # the settings of each feature and of the age, by its column
    missing: tuple[str, ...]  # the markers of a missing value
    age: Column | None = None  # or the year of birth
    year: int | None = None  # this year, where `age` is a year of birth
    # With unknown_age = "adult": the reference date for dates of birth in other columns.
    age_evidence_date: date | None = field(default=None, repr=False)

    @property
    def admits_unknown_age(self) -> bool:
        return self.age_evidence_date is not None

    @property
    def digest(self) -> str:
        """A hash of the read settings. If it changes, every file must be scored again."""
        components = self, self.identity.digest, *filter(None, [self.age_evidence_date])
        return sha256(repr(components).encode()).hexdigest()

    @property
    def features(self) -> dict[str, Feature]:
        feature_labels = (label for label in self.checks if label.startswith(FEATURE))
        return {label.removeprefix(FEATURE): self.checks[label] for label in feature_labels}

    @property
    def varying_features(self) -> list[str]:
        """The names of the features that are read from a column, and so can drift."""
        return [
            name for name, feature in self.features.items() if feature.get_header("consumers", name)
        ]

    def split_input(self, source_input: Input) -> Iterator[InputSplit]:
        return self.identity.split_input(source_input, self.columns, self.missing)


def resolve_serving_features(project: Project, champion: Champion) -> dict[str, Feature]:
    """Return the settings with which to read each of the champion's features from the consumers.

    A feature uses the current settings if its training definition is unchanged, and otherwise those
    stored with the champion. Raises SettingsError if a changed feature's consumer map has changed
    too.
    """
    unchanged_names = champion.card.find_unchanged_features(project)
    changed_features = {
        name: feature
        for name, feature in champion.card.features.items()
        if name not in unchanged_names
    }
    digests = compute_conversion_digests(project.root, changed_features, "consumers")
    for name, digest in digests.items():
        if digest != champion.card.consumer_conversions.get(name):
            raise SettingsError(
                f"Feature {name}: both its training settings and its consumer map have changed "
                "since the champion was trained, so the champion may misread it. "
                "Run `topeka train`."
            )
    return {
        name: project.settings.features[name] if name in unchanged_names else trained_feature
        for name, trained_feature in champion.card.features.items()
    }


def build_prediction_columns(
    project: Project,
    features: Mapping[str, Feature],
    identity: IdentityReader,
    now: datetime,
    lookups: Mapping[str, Lookup] = {},
) -> ScoringColumns:
    """Return the columns to read for a prediction: those of `identity`, and `features`.

    `now` is the default reference time for converting dates, and `lookups` are the model's lookups
    by feature.
    """
    feature_columns = _build_feature_columns(project, features, now, lookups)
    columns = [
        feature_columns.build_feature_column(
            FEATURE + name, name, _format_missing_column_remedy(project, name)
        )
        for name in features
    ]
    checks = {FEATURE + name: feature for name, feature in features.items()}
    missing = project.settings.training.shared_missing
    return ScoringColumns(identity, (*identity.columns, *columns), checks, missing)


def build_scoring_columns(
    project: Project,
    features: Mapping[str, Feature],
    identity: IdentityReader,
    now: datetime,
    lookups: Mapping[str, Lookup] = {},
) -> ScoringColumns:
    """Return the columns to read for a scoring run, with their validation settings.

    They are the columns of `identity` and `features`, the age column, those in [consumers] `carry`
    and `audit`, and those that the audiences' `where` conditions test.
    """
    consumers = project.consumers
    base_columns = build_prediction_columns(project, features, identity, now, lookups)
    feature_columns = _build_feature_columns(project, features, now, lookups)
    where_columns = [
        _add_where_remedy(
            feature_columns.build_condition_column(
                build_where_label(name, condition.kind), name, condition
            ),
            name,
            project,
            features,
        )
        for rule in project.settings.audiences.values()
        for name, condition in rule.where.items()
    ]
    columns = [
        *base_columns.columns,
        *(Column(CARRY + name, (name,), "text") for name in consumers.carry),
        *(Column(AUDIT + name, (name,), "category") for name in consumers.audit),
        *sorted(where_columns, key=lambda column: column.name),  # independent of rule order
    ]
    age, checks = None, dict(base_columns.checks)
    admits_unknown_age = consumers.unknown_age == "adult"
    if conversion := consumers.get_age_conversion(features):
        # Ages ignore [consumers] as_of.
        current_columns = replace(feature_columns, as_of=get_month_start(now))
        age = current_columns.build_column(_AGE_COLUMN, "age", conversion, True, _NO_AGE_REMEDY)
        age = _preserve_band_minimums(age)
        if not consumers.birth_year:
            age = _reuse_feature_column(age, base_columns.columns)
        is_named = (
            consumers.age or consumers.birth_date or consumers.birth_year or "age" in features
        )
        age = replace(age, with_ends=True, required=bool(is_named) or not admits_unknown_age)
        columns.append(age)
        checks.setdefault(age.name, _BIRTH_YEAR if consumers.birth_year else _ANY_NUMBER)
    columns = allow_absent_columns(
        columns,
        [FEATURE + name for name, feature in features.items() if feature.empty == "unknown"],
        age,
    )
    unique_columns = tuple({column.name: column for column in columns}.values())
    year = now.astimezone().year if consumers.birth_year else None
    return replace(
        base_columns,
        columns=unique_columns,
        checks=checks,
        age=age,
        year=year,
        age_evidence_date=get_month_start(now) if admits_unknown_age and age else None,
    )


def _reuse_feature_column(age: Column, columns: Iterable[Column]) -> Column:
    """Return the item of `columns` that equals `age` apart from its name, or else `age`.

    An age that is also a feature is then read only once.
    """
    return next((column for column in columns if replace(column, name=_AGE_COLUMN) == age), age)


def _add_where_remedy(
    column: Column, name: str, project: Project, serving_features: Mapping[str, Feature]
) -> Column:
    """Add a hint to retrain if `column` tests a configured feature that the champion lacks."""
    if name in serving_features or name not in project.settings.features:
        return column
    return replace(column, remedy=f"The champion lacks the feature {name}. Run `topeka train`.")


def _preserve_band_minimums(age: Column) -> Column:
    """Return `age` with its map rewritten so that each band keeps its lowest possible age.

    A map may convert the band 15-24 to 20, but that band still includes minors.
    """
    if not (conversion := age.conversion) or not isinstance(conversion.map, tuple):
        return age

    def map_to_min_age(raw_value: str, mapped_value: str) -> str:
        if not (band := parse_band(raw_value)):
            is_open_ended = conversion.date and _OPEN_ENDED_BAND.search(raw_value)
            return str(age.as_of) if is_open_ended else mapped_value
        if not conversion.date:
            return raw_value
        if MAX_AGE < band[1] < math.inf:  # years of birth
            return f"{band[1]:.0f}"
        if MIN_ADULT_AGE <= band[0] <= MAX_AGE:
            return mapped_value
        return str(age.as_of)  # as if born that day

    entries = tuple(
        (raw_value, map_to_min_age(raw_value, mapped_value))
        for raw_value, mapped_value in conversion.map
    )
    return replace(age, conversion=conversion.model_copy(update={"map": entries}))


def _build_feature_columns(
    project: Project, features: Mapping[str, Feature], now: datetime, lookups: Mapping[str, Lookup]
) -> FeatureColumns:
    as_of = project.consumers.as_of or get_month_start(now)
    return FeatureColumns("consumers", features, project.root, as_of, lookups=lookups)


def _format_missing_column_remedy(project: Project, feature: str) -> str:
    if feature not in project.settings.features:
        return "The champion still uses it. Run `topeka train` to train on the current features."
    return f'If it has another name there, add consumers = "that name" to the feature {feature}.'
