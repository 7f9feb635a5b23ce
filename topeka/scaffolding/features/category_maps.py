"""Proposing maps that convert both sources' categories to the same readable labels."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from topeka.config.headers import normalize_header
from topeka.regression.columns import normalise_category
from topeka.scaffolding.census import pums
from topeka.scaffolding.detection import roles, vocabularies
from topeka.scaffolding.features.pairing import ColumnPair
from topeka.scaffolding.preview import ColumnValues
from topeka.sources.columns.selection import split_words

MAX_MAPPED_VALUES = 40  # a longer map is impractical to review manually
_MIN_MATCH_GAIN = 0.02  # the increase in the matched share that justifies a guessed map
_MIN_SIMILARITY = 0.8  # difflib's ratio: about one wrong letter in five
# A fifth or more of American adults have a Census code from 21 up, and few have so many years.
_MIN_DEGREE_CODE, _MIN_DEGREE_SHARE = 21, 0.05
_MODAL_YEARS, _MIN_MODAL_SHARE = (12, 16), 0.25
_MIN_SAME_SCALE_OVERLAP = 0.7  # of two distributions, for them to share a scale


@dataclass(frozen=True)
class CategoryMap:
    """A proposed map from a column's values to category labels."""

    entries: dict[str, str]  # value to label; the label is empty if there is no good guess
    is_guess: bool = True  # False for a Census code list


CategoryMapPair = tuple[CategoryMap | None, CategoryMap | None]  # for training and the consumers


def apply_category_map(column: ColumnValues, category_map: CategoryMap | None) -> ColumnValues:
    """Return `column` with its values mapped to labels. An unmapped value becomes empty."""
    if category_map is None:
        return column
    labels_by_key = {
        normalise_category(value): label for value, label in category_map.entries.items()
    }
    return column.replace_variants(
        [labels_by_key.get(normalise_category(text), "") for text in column.variants]
    )


def compute_matched_share(pair: ColumnPair, maps: CategoryMapPair) -> float:
    """Return the share of non-empty consumer values that occur in training, after `maps`."""
    training_counts, consumer_counts = (
        apply_category_map(*column_and_map).counts_by_key
        for column_and_map in zip(pair.columns, maps, strict=True)
    )
    return (
        sum(count for key, count in consumer_counts.items() if key in training_counts)
        / pair.consumers.filled_count
    )


def build_census_maps(pair: ColumnPair) -> CategoryMapPair:
    """Return the Census code map of each column of `pair`, or None for one without such codes."""
    return _build_census_map(pair.training, pair), _build_census_map(pair.consumers, pair)


def guess_category_maps(pair: ColumnPair, census_maps: CategoryMapPair) -> CategoryMapPair:
    """Return a training map and a consumer map that give the columns of `pair` the same labels.

    A map in `census_maps` is kept, and a missing one is guessed. The guesses are used if either
    column has Census codes, if the education scales differ, or if they make over 2% more of the
    consumer values match a training value. Otherwise `census_maps` is returned.
    """
    training_map = census_maps[0] or _build_standard_map(pair.training, pair)
    training_labels = apply_category_map(pair.training, training_map).list_categories()
    consumer_map = census_maps[1] or _build_consumer_map(
        training_labels, pair.consumers, _build_standard_map(pair.consumers, pair)
    )
    if (
        training_map
        and training_map.is_guess
        and all(value == label for value, label in training_map.entries.items())
    ):
        training_map = None
    guessed_maps = training_map, consumer_map
    gain = compute_matched_share(pair, guessed_maps) - compute_matched_share(pair, census_maps)
    is_map_required = any(census_maps) or has_different_education_scales(pair)
    return guessed_maps if is_map_required or gain > _MIN_MATCH_GAIN else census_maps


def has_different_education_scales(pair: ColumnPair) -> bool:
    """Return whether both columns hold education as numbers, but on different scales.

    For example, 16 is a high school diploma as a Census code, but a degree as a number of years.
    """
    if pair.topic != "education" or not all(map(roles.is_numeric_column, pair.columns)):
        return False
    training_scale = _infer_education_scale(pair.training, pair)
    return training_scale != _infer_education_scale(pair.consumers, pair)


def build_empty_map(column: ColumnValues) -> CategoryMap:
    """Return a map with an empty label for each value of `column`, for the user to fill in."""
    return CategoryMap(dict.fromkeys(column.list_categories(), ""))


def _build_census_map(column: ColumnValues, pair: ColumnPair) -> CategoryMap | None:
    """Return a map from Census codes to labels if `column` holds such codes, or else None."""
    variable = pums.VARIABLES_BY_TOPIC.get(pair.topic or "")
    if not variable or not roles.is_numeric_column(column):
        return None
    if variable == "schl":
        is_census_coded = _infer_education_scale(column, pair) == "census"
    elif variable in ("cow", "mar"):  # these lists are so short that any codes would match
        is_census_coded = normalize_header(column.name) == variable
    else:
        has_census_name = any(
            pums.get_variable(pair_column.name) in (variable, "statefip")
            for pair_column in pair.columns
        )
        is_census_coded = has_census_name or (
            variable == "st" and not all(map(roles.is_numeric_column, pair.columns))
        )
    if not is_census_coded or not (labels := pums.find_code_labels(column, variable)):
        return None
    unlisted_labels = {
        key: f"Code {key}" for key in column.counts_by_key if key.isdigit() and key not in labels
    }
    return CategoryMap(labels | unlisted_labels, is_guess=False)


def _infer_education_scale(column: ColumnValues, pair: ColumnPair) -> str:
    """Return how the numeric education `column` is coded: "years", "census" or other "codes".

    If both columns of `pair` have similar distributions, the training column determines the result
    for both.
    """
    training_column, consumer_column = pair.columns
    shares = (
        min(
            count / training_column.filled_count,
            consumer_column.counts_by_key.get(key, 0) / consumer_column.filled_count,
        )
        for key, count in training_column.counts_by_key.items()
    )
    if sum(shares) > _MIN_SAME_SCALE_OVERLAP:  # classify both alike, despite sampling noise
        column = training_column
    values = column.parsed_numbers[np.isfinite(column.parsed_numbers)]
    if {"years", "yrs"} & set(split_words(column.name)):
        return "years"
    if (values >= _MIN_DEGREE_CODE).mean() > _MIN_DEGREE_SHARE:
        return "census" if pums.find_code_labels(column, "schl") else "codes"
    return "years" if np.isin(values, _MODAL_YEARS).mean() > _MIN_MODAL_SHARE else "codes"


def _build_standard_map(column: ColumnValues, pair: ColumnPair) -> CategoryMap | None:
    """Return a map from the values of `column` to standard labels, or None if none apply.

    There are standard labels for education, state, marital status, employer type and yes/no values.
    The topic of `pair` determines which are used.
    """
    if pair.topic == "education" and roles.is_numeric_column(column):
        if _infer_education_scale(column, pair) != "years":
            return None
        years = zip(column.variants, column.parsed_variants[0].tolist(), strict=True)
        return CategoryMap(
            {
                text: vocabularies.convert_years_to_level(year_count)
                for text, year_count in years
                if year_count >= 0
            }
        )
    is_flag = all(pair_column.distinct_count <= 4 for pair_column in pair.columns)
    vocabulary = vocabularies.VOCABULARIES_BY_TOPIC.get(
        pair.topic, vocabularies.normalise_yes_no if is_flag else None
    )
    if vocabulary is None:
        return None
    entries = {text: vocabulary(text) for text in column.list_categories()}
    if not any(entries.values()):
        return None
    if column is pair.training:  # an unrecognised training value stays a level of its own
        return CategoryMap({text: label or text for text, label in entries.items()})
    return CategoryMap(
        entries | (vocabularies.load_state_variants() if pair.topic == "state" else {})
    )


def _build_consumer_map(
    training_labels: Collection[str], column: ColumnValues, standard_map: CategoryMap | None
) -> CategoryMap:
    """Return a map from each value of the consumer `column` to a training label, or to "".

    If `standard_map` is given, its labels are used, with each education level replaced by the
    nearest in `training_labels`. Otherwise each value gets the equal or most similar of
    `training_labels`.
    """
    labels_by_key = {normalise_category(label): label for label in training_labels}
    if standard_map:
        entries = standard_map.entries.items()
        return CategoryMap(
            {
                value: _find_nearest_education_level(standard_label, training_labels)
                or labels_by_key.get(normalise_category(value), "")
                for value, standard_label in entries
            }
        )
    can_guess = roles.is_text_column(column) and column.distinct_count <= MAX_MAPPED_VALUES
    keyed_values = ((text, normalise_category(text)) for text in column.list_categories())
    return CategoryMap(
        {
            text: labels_by_key.get(key)
            or (_find_similar_label(key, labels_by_key) if can_guess else "")
            for text, key in keyed_values
        }
    )


def _find_nearest_education_level(label: str, training_labels: Collection[str]) -> str:
    """Return the education level in `training_labels` that is nearest to `label`.

    A survey may have fewer levels than the consumers. Any other label is returned unchanged.
    """
    levels = vocabularies.EDUCATION_LEVELS
    if label not in levels:
        return label
    training_levels = [level for level in reversed(levels) if level in training_labels]
    return min(
        training_levels,
        key=lambda level: abs(levels.index(level) - levels.index(label)),
        default=label,
    )


def _find_similar_label(key: str, labels_by_key: dict[str, str]) -> str:
    """Return the label in `labels_by_key` that best matches the normalised value `key`, or "".

    If exactly one label abbreviates `key` or is abbreviated by it, that label is returned.
    Otherwise it is the label with the same first letter and the closest spelling, if that is close
    enough.
    """
    key_words = re.findall(r"\w+", key)

    def is_abbreviation_match(other_words: list[str]) -> bool:
        short_words, long_words = sorted(
            (key_words, other_words), key=lambda parts: len("".join(parts))
        )
        is_acronym = "".join(short_words) == "".join(word[0] for word in long_words)
        is_negated = bool({"no", "non", "not"} & (set(short_words) ^ set(long_words)))
        is_prefix_match = all(
            any(word.startswith(part) for word in long_words) for part in short_words
        )
        return bool(short_words) and not is_negated and (is_acronym or is_prefix_match)

    matching_keys = [
        other_key
        for other_key in labels_by_key
        if is_abbreviation_match(re.findall(r"\w+", other_key))
    ]
    # `Inactive` is close to `Active` in spelling, but a typo is rarely in the first letter.
    same_initial_keys = [other_key for other_key in labels_by_key if other_key[0] == key[0]]
    nearest_keys = (
        matching_keys
        if len(matching_keys) == 1
        else get_close_matches(key, same_initial_keys, 1, _MIN_SIMILARITY)
    )
    return labels_by_key[nearest_keys[0]] if nearest_keys else ""
