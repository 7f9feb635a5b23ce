"""Deciding whether a column may be a feature, and giving the reason if it may not."""

import numpy as np

from topeka.classification import names
from topeka.classification.headers import Topic, find_topic, is_explicit_consent_header
from topeka.config.headers import normalize_header
from topeka.scaffolding.census import pums
from topeka.scaffolding.detection import roles
from topeka.scaffolding.preview import ColumnValues, Preview
from topeka.sources.columns.selection import split_words

_ADDRESS = (
    r"\d+[a-z]? .*\b(?:st|street|ave?|avenue|rd|road|dr|drive|ln|lane|blvd|way|ct|court)\b.*"
    r"|(?:https?://|www\.).*"
)
# About a fifth of Americans have one of these names, and few job titles or towns contain one.
_GIVEN_NAME = (
    r"(?:.*, ?)?(?:james|john|robert|michael|william|david|richard|joseph|thomas|charles|daniel"
    r"|christopher|matthew|mark|paul|andrew|kevin|brian|jose|mary|patricia|jennifer|linda|maria"
    r"|elizabeth|barbara|susan|jessica|sarah|karen|lisa|nancy|emily|anna|michelle|laura)(?: .*)?"
)
_AMOUNT = r".*(?:[$€£] ?\d|\d ?k\b|\d\d,?000).*"
_SENTENCE = r"(?:\S+ +){12}.*"
_SENSITIVE_ANSWER = (
    r"(?:fe)?male|(?:wo)?man|non-?binary|(?:caucasian|hispanic|latin[oax]|asian|african.american"
    r"|black or|catholic|protestant|christian|jewish|muslim|hindu|heterosexual|straight|gay)\b.*"
)
_MIN_EVIDENCE_SHARE = 0.1  # of the values, to identify the content of a text column
_MAX_CATEGORY_IDS = 100  # an `…_id` column with more values identifies entities
_MAX_ANSWER_CHOICES = 30  # a column with more distinct values is not a multiple-choice answer


def find_prohibition_reason(column: ColumnValues, target: str) -> str | None:
    """Return why `column` must not be a feature in either source, or None if it may be one."""
    name = column.name
    if is_sensitive(column):
        return "looks like sex, race, ethnicity, origin, religion, health or disability"
    resembles_target = set(split_words(target) or [target]) <= set(split_words(name))
    if resembles_target or names.contains_keyword(name, names.TARGET_LEAKAGE_WORDS):
        return "leaks the target, judging by its name"
    if is_explicit_consent_header(name) or find_topic(name) in (Topic.OPT_OUT, Topic.DELETION):
        return "a consent, opt-out or deletion column"
    if _is_contact(column):
        return "a contact detail"
    if names.is_update_time_header(name):
        return "the record's timestamp, which does not describe the person"
    return None


def find_exclusion_reason(column: ColumnValues, preview: Preview, target: str) -> str | None:
    """Return why the training column `column` is unsuitable as a feature, or else None."""
    name = column.name
    if reason := find_prohibition_reason(column, target):
        return reason
    if names.is_replicate_weight_header(name):
        return "a replicate weight"
    if names.is_weight_header(name):
        return "a survey weight, which describes the sample and not the person"
    if normalize_header(name) in ("adjinc", "adjhsg"):
        return "the Census's factor for inflation"
    if "pwgtp" in preview.columns and pums.is_allocation_flag(column):
        return "a Census allocation flag"
    if np.count_nonzero(column.counts) < 2:
        return "the same in every row"
    if roles.is_date_column(column):
        return None
    has_high_cardinality = column.distinct_count > max(
        roles.MAX_CODE_COUNT, column.filled_count / 2
    )
    if _is_id(column, has_high_cardinality):
        return "an id"
    if roles.is_text_column(column):
        is_free_text = _is_free_text(column, has_high_cardinality)
        return "free text, which may leak the target" if is_free_text else None
    if (
        has_high_cardinality
        and not roles.is_quantity_column(column)
        and not names.is_code_header(name)
    ):
        return "a code that few rows share"
    return None


def is_sensitive(column: ColumnValues) -> bool:
    """Return whether the header or the values of `column` indicate a sensitive attribute."""
    has_sensitive_values = (
        column.distinct_count <= _MAX_ANSWER_CHOICES
        and column.compute_match_share(_SENSITIVE_ANSWER) > 2 * _MIN_EVIDENCE_SHARE
    )
    has_sex_codes = column.distinct_count <= roles.MAX_CODE_COUNT and set(
        "mf"
    ) <= column.counts_by_key.keys() <= set("mfuxo")
    return names.is_sensitive_header(column.name) or has_sensitive_values or has_sex_codes


def _is_contact(column: ColumnValues) -> bool:
    # `Address: State` is only a part of an address, and as useful as any other state.
    has_contact_word = names.contains_keyword(column.name, names.CONTACT_WORDS)
    has_contact_header = has_contact_word and not names.is_code_header(column.name)
    if has_contact_header or names.is_personal_name_header(column.name) or column.is_contact:
        return True
    has_many_values = column.distinct_count > _MAX_ANSWER_CHOICES
    return has_many_values and (
        column.compute_match_share(_ADDRESS) > roles.MAJORITY_SHARE
        or column.compute_match_share(_GIVEN_NAME) > _MIN_EVIDENCE_SHARE
    )


def _is_free_text(column: ColumnValues, has_high_cardinality: bool) -> bool:
    if column.distinct_count <= roles.MAX_CODE_COUNT:
        return False
    has_long_sentences = (
        has_high_cardinality and column.compute_match_share(_SENTENCE) > 2 * _MIN_EVIDENCE_SHARE
    )
    return (
        names.contains_keyword(column.name, names.REMARK_WORDS)
        or has_long_sentences
        or column.compute_match_share(_AMOUNT) > _MIN_EVIDENCE_SHARE
    )


def _is_id(column: ColumnValues, has_high_cardinality: bool) -> bool:
    if names.contains_keyword(column.name, names.ID_WORDS):
        # `region_id` is a code, while `household_id` is not.
        other_words = " ".join(
            word for word in split_words(column.name) if word not in names.ID_WORDS
        )
        return not names.is_code_header(other_words) and (
            has_high_cardinality or column.distinct_count > _MAX_CATEGORY_IDS or not other_words
        )
    # Nine digits are too many for an amount.
    if has_high_cardinality and column.compute_match_share(r"\d{9,}") > roles.MAJORITY_SHARE:
        return not names.is_code_header(column.name)
    is_row_number = has_high_cardinality and bool((np.diff(column.parsed_numbers) == 1).all())
    return is_row_number and not names.contains_keyword(column.name, names.QUANTITY_WORDS)
