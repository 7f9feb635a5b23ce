"""Inferring a column's topic, such as education, and the time period that its header names."""

import re

from topeka.classification import names
from topeka.classification.headers import split_header
from topeka.scaffolding.detection import roles, vocabularies
from topeka.scaffolding.preview import ColumnValues
from topeka.sources.columns.selection import split_words

# Each pattern is matched against a header's stem, written as one word.
_SYNONYMS = {
    "hours": r"wkhp|uhrsworkt?|(work(ing)?)?(hours|hrs)(work)?",
    "education": r"schl|edu?c?|education(al)?(attainment|num)?|degree|schooling|qualifications?",
    "occupation": r"occp?|occupation(al)?(title)?|(job|position|work)?(title|role)|job|position"
    r"|profession|designation",
    "industry": r"indp?|(company|employer)?(industry|sector)",
    "state": r"st|state(fips?|province|region|abbr)?|provincestate",
    "marital_status": r"mar|marst|(marital|civil|relationship)status|marital",
    "employer_type": r"cow|classworker|workclass|employertype|typeemployer",
    "field_of_degree": r"fod1p|major|field(degree|study)|degreefield",
    "zip": r"zip5?|zipcode|postal|post(al)?code|zippostal|zcta5?|plz",
    "city": r"city|town",
    "department": r"dept|department",
    "experience": r"(work|professional)?(experience|exp)|yoe",
    "tenure": r"(date)?(first)?(hired?|start(ed)?|join(ed|ing)?)(date|on)?",
    "children": r"noc|children|kids",
    "commute": r"jwmnp|(commute|traveltime)(minutes|mins)",
}
_STOP_WORDS = re.compile(
    r"a|c|in|is|of|or|the|what|your|per|each|code|name|level|number|num|located|worked|completed"
    r"|home|mailing|billing|residence|current|highest|usual|average|avg|customer|contact|person"
)
_PERIODS_PER_YEAR = {"day|daily": 365.25, "week|wk": 52, "month|mo": 12, "year|yr|annual": 1}
_PERIOD = "|".join(_PERIODS_PER_YEAR)
_RATE = re.compile(
    rf"(?:(?<=\bper )|(?<=\ba )|(?<=\beach )|(?<=\bhours )|(?<=\bhrs ))({_PERIOD})\b"
    r"|\b(daily|annual|(?:week|month|year)ly)\b"
)
_DURATION = re.compile(rf"\b({_PERIOD})s\b")
_SALUTATION = r"(mrs?|ms|miss|mx|dr|prof|sir|rev)\.?"
_VALUE_DETECTED_TOPICS = ("state", "education", "marital_status")
_MIN_RECOGNISED_SHARE, _MIN_LABELS, _MAX_VARIANTS = 0.8, 3, 200


def extract_header_stem(header: str) -> str:
    """Return the words of `header` concatenated, without time periods and stop words.

    For example, `Mailing ZIP code` becomes `zip`.
    """
    stripped_header = _DURATION.sub("", _RATE.sub("", " ".join(split_header(header))))
    return "".join(word for word in stripped_header.split() if not _STOP_WORDS.fullmatch(word))


def infer_topic(column: ColumnValues) -> str | None:
    """Return the attribute that `column` holds, such as "age" or "education", or None if unknown.

    The header is tested first, and then the values.
    """
    name = column.name
    if (
        names.is_age_header(name)
        or names.is_birth_year_header(name)
        or names.is_birth_date_header(name)
        or roles.is_birth_date_column(column)
    ):
        return "age"
    header_stem = extract_header_stem(name)
    header_topic = next(
        (topic for topic, pattern in _SYNONYMS.items() if re.fullmatch(pattern, header_stem)), None
    )
    if (
        header_topic == "occupation"
        and column.compute_match_share(_SALUTATION) > _MIN_RECOGNISED_SHARE
    ):
        return None
    return header_topic or next(
        (topic for topic in _VALUE_DETECTED_TOPICS if _has_topic_values(column, topic)), None
    )


def _has_topic_values(column: ColumnValues, topic: str) -> bool:
    """Return whether most values of `column` are recognised values of `topic`, such as
    US states.
    """
    if column.distinct_count > _MAX_VARIANTS:
        return False
    labels = {
        key: vocabularies.VOCABULARIES_BY_TOPIC[topic](key)
        for key in column.counts_by_key
        if len(key) > 1
    }
    recognised_count = sum(column.counts_by_key[key] for key, label in labels.items() if label)
    return recognised_count > _MIN_RECOGNISED_SHARE * column.filled_count and (
        len(set(labels.values()) - {""}) >= _MIN_LABELS
    )


def _parse_time_unit(header: str) -> tuple[list[float], bool]:
    """Return the factor that converts the column `header` to years, and whether it is a duration.

    The factor converts a rate, such as hours per week, to an amount per year, and a duration, such
    as months employed, to years. It is returned in a list, which is empty if `header` names no
    period.
    """
    normalised_header = (
        "per week" if extract_header_stem(header) == "wkhp" else " ".join(split_words(header))
    )
    rate_match = _RATE.search(normalised_header)
    duration_match = _DURATION.search(normalised_header)
    if not (match := rate_match or duration_match):
        return [], False
    periods_per_year = next(
        period_count
        for pattern, period_count in _PERIODS_PER_YEAR.items()
        if re.match(pattern, match[0])
    )
    return [periods_per_year if rate_match else 1 / periods_per_year], not rate_match


def infer_period_scale(training_header: str, consumer_header: str, ratio: float) -> float | None:
    """Return the factor that converts the consumer column to the training column's time period.

    For example, it converts hours per week to hours per month. `ratio` is the typical training
    value divided by the typical consumer value, and determines the period if only one header names
    one. Returns None if no conversion is needed, or if one column is a rate and the other a
    duration.
    """
    training_factors, training_is_duration = _parse_time_unit(training_header)
    consumer_factors, consumer_is_duration = _parse_time_unit(consumer_header)
    if not (training_factors or consumer_factors):
        return None
    if training_factors and consumer_factors and training_is_duration != consumer_is_duration:
        return None
    all_factors = [
        1 / period_count if training_is_duration or consumer_is_duration else period_count
        for period_count in _PERIODS_PER_YEAR.values()
    ]
    scales = [
        consumer_factor / training_factor
        for training_factor in training_factors or all_factors
        for consumer_factor in consumer_factors or all_factors
    ]
    scale = min(
        scales, key=lambda candidate_scale: max(candidate_scale / ratio, ratio / candidate_scale)
    )
    return None if scale == 1 else float(f"{scale:.4g}")
