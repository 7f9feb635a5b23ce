"""Proposing a feature for a training column and a consumer column that hold the same attribute.

The proposal, a `FeatureCandidate`, has the feature's type and the conversion of each column.
"""

from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from topeka.classification import names
from topeka.config.headers import normalize_header
from topeka.regression.columns import Vector
from topeka.scaffolding.census import pums
from topeka.scaffolding.detection import roles, vocabularies
from topeka.scaffolding.detection.topics import infer_period_scale
from topeka.scaffolding.features import category_maps
from topeka.scaffolding.features.category_maps import CategoryMap, CategoryMapPair
from topeka.scaffolding.features.missing_codes import find_pair_codes, remove_pair_codes
from topeka.scaffolding.features.pairing import ColumnPair, compute_value_overlap
from topeka.scaffolding.preview import ColumnValues

# More invalid values in one column, with a few in other columns, would fail a run.
_MAX_INVALID_COUNT, _MAX_INVALID_SHARE = 10, 0.03
_MIN_MATCHED_SHARE = 0.5
_SHORT_CODES = r"\d{1,2}(\.0)?"


@dataclass(frozen=True, eq=False)
class FeatureSide:
    """One source's column for a feature, with its conversion steps and category map."""

    column: ColumnValues
    steps: dict[str, Any] = field(default_factory=dict)  # `missing`, `date` or `scale`
    category_map: CategoryMap | None = None
    numbers: Vector | None = None  # after the steps, if the feature is a number

    @property
    def empty_mask(self) -> NDArray[np.bool_]:
        """A mask of the rows whose value is empty or a missing-value marker."""
        column = self.column
        is_empty = column.variants.isin(["", *roles.find_missing_markers(column)])
        if self.numbers is not None and "date" not in self.steps:
            is_empty |= np.isnan(column.parsed_variants[0]) & ~column.parsed_variants[1]
        elif self.numbers is not None:
            return np.isnan(self.numbers)
        return np.asarray(is_empty[column.codes])


@dataclass(frozen=True, eq=False)
class FeatureCandidate:
    """A proposed feature: its type, and how each source's column is converted."""

    pair: ColumnPair
    type: Literal["number", "category", "text", "occupation"]
    training: FeatureSide
    consumers: FeatureSide
    is_ready: bool = True  # False until the user fills in a map

    @property
    def sides(self) -> tuple[FeatureSide, FeatureSide]:
        return self.training, self.consumers


def infer_feature_candidate(pair: ColumnPair, today: date) -> FeatureCandidate | str:
    """Return the proposed feature for the columns in `pair`, or the reason why there is none.

    Dates are converted to years elapsed until `today`. Missing-value codes in a numeric column,
    such as 99, are added to its conversion steps.
    """
    candidate = _infer_typed_candidate(pair, today)
    codes = find_pair_codes(pair)
    # In a category, a code is one more level. Education is often a number of years.
    is_category = isinstance(candidate, FeatureCandidate) and candidate.type != "number"
    if not any(codes) or (is_category and pair.topic != "education"):
        return candidate
    if isinstance(candidate := _infer_typed_candidate(remove_pair_codes(pair, codes), today), str):
        return candidate
    training, consumers = (
        replace(side, steps={"missing": missing_codes} | side.steps) if missing_codes else side
        for side, missing_codes in zip(candidate.sides, codes, strict=True)
    )
    return replace(candidate, training=training, consumers=consumers)


def _infer_typed_candidate(pair: ColumnPair, today: date) -> FeatureCandidate | str:
    """Choose the feature type for `pair`, and return the proposed feature or an
    exclusion reason.
    """
    if not pair.consumers.filled_count:
        return "empty in the consumer files"
    if any(map(roles.is_date_column, pair.columns)) or (
        pair.topic == "age" and _has_exactly_one_birth_year(pair)
    ):
        return _build_date_candidate(pair, today)
    if occupation := _build_occupation_candidate(pair):
        return occupation
    census_maps = category_maps.build_census_maps(pair)
    is_text_education = pair.topic == "education" and not all(
        map(roles.is_numeric_column, pair.columns)
    )
    is_categorical = (
        any(census_maps) or is_text_education or category_maps.has_different_education_scales(pair)
    )
    if is_categorical or not roles.is_quantity_column(pair.training):
        return _build_categorical_candidate(pair, census_maps)
    return _build_number_candidate(pair)


def _build_occupation_candidate(pair: ColumnPair) -> FeatureCandidate | None:
    """Propose an occupation feature if `pair` has Census occupations and consumer job titles.

    Returns None otherwise, or if both columns already have the same labels.
    """
    training, consumers = pair.columns
    if normalize_header(training.name) != "occp" or not roles.is_text_column(consumers):
        return None
    if roles.is_numeric_column(training) and pums.find_code_labels(training, "occp"):
        return FeatureCandidate(pair, "occupation", FeatureSide(training), FeatureSide(consumers))
    # Consumers with the very same labels need no matching.
    if compute_value_overlap(consumers, training) < _MIN_MATCHED_SHARE and (
        codes := pums.find_occupation_codes(training)
    ):
        side = FeatureSide(training, category_map=CategoryMap(codes, is_guess=False))
        return FeatureCandidate(pair, "occupation", side, FeatureSide(consumers))
    return None


def has_too_many_invalid_values(invalid_count: int, column: ColumnValues) -> bool:
    return invalid_count > max(_MAX_INVALID_COUNT, _MAX_INVALID_SHARE * len(column.codes))


def _has_exactly_one_birth_year(pair: ColumnPair) -> bool:
    return roles.is_birth_year_column(pair.training) != roles.is_birth_year_column(pair.consumers)


def _build_date_candidate(pair: ColumnPair, today: date) -> FeatureCandidate | str:
    """Propose a numeric feature that converts the dates in `pair` to ages or years until `today`.

    Returns an exclusion reason instead if too many values are not dates.
    """
    unit: Literal["age", "years"] = "age" if pair.topic == "age" else "years"
    sides = []
    for column in pair.columns:
        if roles.is_age_column(column):
            sides.append(FeatureSide(column, numbers=column.parsed_numbers))
            continue
        values, is_invalid = column.compute_elapsed_years(today, unit)
        if (
            has_too_many_invalid_values(int(column.counts[is_invalid].sum()), column)
            or np.isnan(values).all()
        ):
            return "too many of its values are not dates"
        sides.append(FeatureSide(column, {"date": unit}, numbers=values[column.codes]))
    return FeatureCandidate(pair, "number", sides[0], sides[1])


def _build_number_candidate(pair: ColumnPair) -> FeatureCandidate | str:
    """Propose a numeric feature for `pair`, or return the reason why it cannot be one.

    If the columns have different periods, such as weekly and monthly hours, the consumer column is
    scaled to that of training.
    """
    training_column, consumer_column = pair.columns
    if any(
        has_too_many_invalid_values(roles.count_unparseable_values(column), column)
        or not roles.is_numeric_column(column)
        for column in pair.columns
    ):
        return "too many of its values are not numbers"
    if (
        names.is_age_header(consumer_column.name)
        and roles.is_age_column(training_column)
        and not roles.is_age_column(consumer_column)
    ):
        return "an age in training, but a code in the consumer files"
    medians = [
        np.median(np.abs(values[np.isfinite(values) & (values != 0)]).tolist() or 1)
        for values in (training_column.parsed_numbers, consumer_column.parsed_numbers)
    ]
    scale = infer_period_scale(
        training_column.name, consumer_column.name, float(medians[0] / medians[1])
    )
    consumer_side = FeatureSide(
        consumer_column,
        {"scale": scale} if scale else {},
        numbers=consumer_column.parsed_numbers * (scale or 1),
    )
    return FeatureCandidate(
        pair,
        "number",
        FeatureSide(training_column, numbers=training_column.parsed_numbers),
        consumer_side,
    )


def _build_categorical_candidate(
    pair: ColumnPair, census_maps: CategoryMapPair
) -> FeatureCandidate | str:
    """Propose a category or text feature for `pair`, or return the reason why it cannot be one.

    `census_maps` has each column's map from Census codes to labels, or None. Further maps are
    guessed so that the two columns' values match. If too few match, the feature has `is_ready`
    false, and maps for the user to complete.
    """

    def build_candidate(
        feature_type: Literal["category", "text"], maps: CategoryMapPair, is_ready: bool = True
    ) -> FeatureCandidate:
        training_side = FeatureSide(pair.training, category_map=maps[0])
        consumer_side = FeatureSide(pair.consumers, category_map=maps[1])
        return FeatureCandidate(pair, feature_type, training_side, consumer_side, is_ready)

    if all(census_maps):
        return build_candidate("category", census_maps)
    training_column, consumer_column = (
        category_maps.apply_category_map(*column_and_map)
        for column_and_map in zip(pair.columns, census_maps, strict=True)
    )
    are_both_text = roles.is_text_column(training_column) and roles.is_text_column(consumer_column)
    has_many_values = (
        max(training_column.distinct_count, consumer_column.distinct_count)
        > category_maps.MAX_MAPPED_VALUES
    )
    has_vocabulary = pair.topic in vocabularies.VOCABULARIES_BY_TOPIC
    maps = (
        category_maps.guess_category_maps(pair, census_maps)
        if has_vocabulary or not has_many_values
        else census_maps
    )
    has_enough_matches = category_maps.compute_matched_share(pair, maps) >= _MIN_MATCHED_SHARE
    is_standardised = has_vocabulary and has_enough_matches and (any(maps) or pair.topic == "state")
    if are_both_text and has_many_values and not is_standardised:
        return build_candidate("text", census_maps)
    # Two systems rarely use the same numeric codes, so such a match is probably coincidental.
    is_coincidental = not pair.has_same_name and all(
        column.compute_match_share(_SHORT_CODES) > 0.9
        for column in (training_column, consumer_column)
    )
    all_keys = training_column.counts_by_key.keys() | consumer_column.counts_by_key.keys()
    is_boolean = all_keys <= {"0", "1"}
    is_coincidental &= not any(maps) and not is_boolean
    has_unmapped_scale = category_maps.has_different_education_scales(pair) and not (
        maps[0] and has_enough_matches
    )
    if (
        (has_enough_matches or pair.topic == "zip")
        and not is_coincidental
        and not has_unmapped_scale
    ):
        return build_candidate("category", maps)
    if not has_many_values or has_vocabulary:
        return build_candidate(
            "category",
            _build_map_templates(pair, maps, roles.is_text_column(training_column)),
            is_ready=False,
        )
    if pair.has_same_name and roles.is_text_column(training_column) == roles.is_text_column(
        consumer_column
    ):
        return build_candidate("category", maps)
    return "the two sources share few of its values, and it has too many to draft a map"


def _build_map_templates(
    pair: ColumnPair, maps: CategoryMapPair, is_training_text: bool
) -> CategoryMapPair:
    """Return the training map and the consumer map that the user must complete.

    If `is_training_text`, `maps` is kept, and a missing consumer map is replaced by one with empty
    labels. Otherwise each column of `pair` that is not text gets a map with empty labels.
    """
    if is_training_text:
        return maps[0], maps[1] or category_maps.build_empty_map(pair.consumers)
    training_map = category_maps.build_empty_map(pair.training)
    if roles.is_text_column(pair.consumers):
        return training_map, None
    return training_map, category_maps.build_empty_map(pair.consumers)
