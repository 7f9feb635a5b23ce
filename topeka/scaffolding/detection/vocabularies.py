"""Normalising attributes such as education, whose values vary by source, to standard labels."""

import re
from collections.abc import Callable
from functools import cache, partial

from topeka.regression.columns import normalise_category
from topeka.scaffolding.census import pums

Vocabulary = Callable[[str], str]  # from a raw value to its label, or "" if unrecognised

# In each table, the first matching pattern applies. The labels are those of the Census lists.
_EDUCATION = {
    "Less than high school": r"(less than|below|no|some|not (finish|complete)\w*) (a )?"
    r"(high|hs|secondary|school\w*|formal)|no diploma|^none$|primary|elementary|middle school"
    r"|\d+th( \d+th)?( grade)?$|grade \d+|dropout",
    "Some college": r"some (college|univ\w*)|college credit|(^|college )no degree",
    "Doctorate": r"ph ?d|doctora\w+|dphil|edd|psyd",
    "Professional degree": r"prof(essional)? (degree|school)|^professional$|jd|md|dds|dvm|pharmd"
    r"|juris|law (degree|school)|medical (degree|school)",
    "Bachelor's degree": r"bachelor\w*|b(a|s|sc|ba|fa|eng|sn)|undergrad\w*|(4|four) year",
    "Master's degree": r"master\w*|m(a|s|sc|ba|fa|ed|eng|ph|sw|ls|lis)|post ?grad\w*"
    r"|^grad(uate)?( degree| school|$)|advanced degree",
    "Associate's degree": r"assoc\w*|a(a|s|as)$|(2|two) year|community college",
    "High school": r"high ?school|hs|ged|secondary|a levels?",
}
_UNSPECIFIED_DEGREE = r"college|university"  # with no level, this means a first degree
# With one of these words, the person may not have the degree that is named.
_DEGREE_QUALIFIERS = (
    r"no|not|non|without|less|below|some|student|attending|incomplete|unfinished|in progress"
    r"|technical|trade|vocational"
)
_NON_DEGREE_LEVELS = "Less than high school", "High school", "Some college"
EDUCATION_LEVELS = tuple(dict.fromkeys(row["label"] for row in pums.load_code_list("schl")))
_MIN_YEARS_BY_LEVEL = (0, 12, 13, 14, 16, 17, 19, 20)  # in the United States

_MARITAL_STATUS = {
    "Never married": r"never|single|unmarried|not married|^s$",
    "Divorced": r"divorced?|^d$",
    "Separated": r"separated",
    "Widowed": r"widow\w*|^w$",
    "Married": r"married|^m$",
}
_EMPLOYER_TYPE = {
    "Non-profit": r"non ?profit|not for profit|charity|ngo",
    "Federal government": r"federal",
    "State government": r"state",
    "Local government": r"local|city|county|municipal|government|public sector",
    "Self-employed, incorporated": r"(?<!not )incorporated",
    "Self-employed, not incorporated": r"self|freelance\w*|contractor",
    "Private company": r"private|for profit|company|corporate",
}
_YES_NO = {"Yes": r"^(y|yes|t|true|1)$", "No": r"^(n|no|f|false|0)$"}


def _match_first_label(patterns: dict[str, str], text: str) -> str:
    """Return the label of the first of `patterns` that matches whole words in `text`, or ""."""
    normalised_text = " ".join(re.findall(r"\w+", re.sub(r"[.']", "", normalise_category(text))))
    return next(
        (
            label
            for label, pattern in patterns.items()
            if re.search(rf"\b(?:{pattern})\b", normalised_text)
        ),
        "",
    )


def normalise_education(text: str) -> str:
    """Return the standard education level of `text`, or "" if it is unrecognised or uncertain."""
    if text.isdigit():
        return ""
    label = _match_first_label(_EDUCATION, text) or _match_first_label(
        {"Bachelor's degree": _UNSPECIFIED_DEGREE}, text
    )
    if label in _NON_DEGREE_LEVELS:
        return label
    is_qualified = _match_first_label({"qualified": _DEGREE_QUALIFIERS}, text)
    return "" if is_qualified else label


def convert_years_to_level(years: float) -> str:
    """Return the education level that corresponds to `years` of schooling."""
    reached_count = sum(years >= min_years for min_years in _MIN_YEARS_BY_LEVEL)
    return EDUCATION_LEVELS[max(0, reached_count - 1)]


@cache
def load_state_variants() -> dict[str, str]:
    """Return a map from each state's abbreviation and name to its name."""
    rows = pums.load_code_list("st")
    return {
        row[field_name]: row["label"] for field_name in ("abbreviation", "label") for row in rows
    }


def normalise_state(text: str) -> str:
    """Return the name of the state in `text`, or "" unless it names exactly one.

    `KS`, `Kansas`, `US-KS` and `Kansas/KS` all become `Kansas`.
    """
    parts = re.split(r"\s*[-/,()]\s*", normalise_category(text).replace(".", ""))
    state_names = {_index_states_by_key()[part] for part in parts if part in _index_states_by_key()}
    return state_names.pop() if len(state_names) == 1 else ""


@cache
def _index_states_by_key() -> dict[str, str]:
    names_by_key = {normalise_category(text): name for text, name in load_state_variants().items()}
    return names_by_key | {"washington dc": names_by_key["dc"]}


normalise_yes_no: Vocabulary = partial(_match_first_label, _YES_NO)
VOCABULARIES_BY_TOPIC: dict[str | None, Vocabulary] = {
    "education": normalise_education,
    "state": normalise_state,
    "marital_status": partial(_match_first_label, _MARITAL_STATUS),
    "employer_type": partial(_match_first_label, _EMPLOYER_TYPE),
}
