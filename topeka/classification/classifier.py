"""Assigning a role, such as email, consent or opt-out, to each column of a source.

`init`, `check` and `score` use this classifier, as do the readers of suppression lists and
conversion files.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.classification import headers
from topeka.classification.contacts import (
    ContactKind,
    find_contact_kind,
    is_shared_by_many_customers,
    sample_values,
)
from topeka.classification.headers import Topic
from topeka.classification.vocabulary import (
    AFFIRMATIVE,
    EXCLUSION_STEMS,
    NEGATIVE,
    Meaning,
    interpret_value,
    split_items,
)
from topeka.config.headers import normalize_header
from topeka.regression.columns import normalise_category
from topeka.sources.parsing.values import to_strings
from topeka.sources.raw_rows import Array, Mask, get_text_bytes, match_pattern, to_mask
from topeka.vendors.layouts import VendorLayout, matches_any_pattern, recognise_vendor

MAX_CONSENT_VALUES = 100  # consent detection uses this many most frequent values


class Role(Enum):
    """The purpose of a column. Each value is the description that is shown to the user."""

    EMAIL = "an email"
    PHONE = "a phone"
    THIRD_PARTY_CONTACT = "a third party's email or phone"
    REPEATING_CONTACT = "a third party's email or phone, since many customers share each value"
    CONSENT = "consent to marketing"
    OPT_OUT = "an opt-out or a death"
    DELETION = "marks deleted records"
    OTHER_CHANNEL = "consent to a channel other than email"
    DETAIL = "a detail of an opt-out that another column records"
    IGNORED = "does not affect who may be contacted"
    FLAG = "a yes/no column of unknown meaning"
    NONE = "not about contacts or consent"


CONTACT_ROLES = (Role.EMAIL, Role.PHONE)
CONSENT_ROLES = (Role.CONSENT, Role.OPT_OUT, Role.DELETION, Role.OTHER_CHANNEL, Role.DETAIL)


@dataclass(frozen=True)
class ClassifiedColumn:
    """A column's role, and the values and rows in it that would exclude a record from audiences."""

    role: Role
    # The values that mean an opt-out or a deletion, unless the whole column has that role.
    opt_out_values: frozenset[str] = frozenset()
    deletion_values: frozenset[str] = frozenset()
    excluded_rows: Mask | None = None  # the rows that the column would suppress
    is_ambiguous: bool = False  # whether its header may mean something else, or the opposite


@dataclass(frozen=True)
class Classification:
    """The recognised vendor, if any, and the classification of each column."""

    vendor: VendorLayout | None
    columns: dict[str, ClassifiedColumn]  # by header

    def list_headers(self, *roles: Role) -> list[str]:
        """Return the headers of the columns that have one of `roles`."""
        return [header for header, column in self.columns.items() if column.role in roles]


def classify_columns(
    columns: Mapping[str, Array],
    region: str,
    ids: Array | None = None,
    configured_roles: Mapping[str, Role] = {},
    is_list: bool = False,
) -> Classification:
    """Assign a role, such as email or consent, to each of `columns`, and recognise their vendor.

    `columns` and `configured_roles` are keyed by header, and a configured role overrides detection.
    `region` is the country code with which phone numbers are parsed.

    `ids` identifies each row's customer, in order to detect a contact that many customers share. It
    defaults to the contact column with the most distinct values. Set `is_list` for a list of
    people, such as a suppression list: a header such as `From` or `Company Email` is then not
    assumed to be a third party's, because it may identify the listed person.
    """
    vendor = recognise_vendor(tuple(columns))
    known_roles = dict.fromkeys(headers.find_redundant_details(columns), Role.DETAIL)
    known_roles |= _find_vendor_roles(vendor, columns) if vendor else {}
    roles_by_key = {normalize_header(header): role for header, role in configured_roles.items()}
    known_roles |= {
        header: roles_by_key[normalize_header(header)]
        for header in columns
        if normalize_header(header) in roles_by_key
    }
    classified_columns = {
        header: _classify_column(header, values, region, known_roles.get(header), vendor)
        for header, values in columns.items()
    }
    contact_headers = Classification(vendor, classified_columns).list_headers(*CONTACT_ROLES)
    if ids is None and contact_headers:
        ids = _find_customer_column(columns, contact_headers)
    for header in (header for header in contact_headers if header not in known_roles):
        kind: ContactKind = "email" if classified_columns[header].role is Role.EMAIL else "phone"
        if headers.is_third_party_header(header) and not is_list:
            classified_columns[header] = ClassifiedColumn(Role.THIRD_PARTY_CONTACT)
        elif normalize_header(header) != kind and is_shared_by_many_customers(
            columns[header], ids, kind, region
        ):
            classified_columns[header] = ClassifiedColumn(Role.REPEATING_CONTACT)
    return Classification(vendor, classified_columns)


def _find_customer_column(columns: Mapping[str, Array], contact_headers: list[str]) -> Array:
    """Return an array that identifies each row's customer, for a source without ids.

    Among the `contact_headers` that plainly name an email or a phone, it is the column with the
    most distinct values. If there is none, it is the row indices.
    """
    candidate_columns = [
        to_strings(columns[header])
        for header in contact_headers
        if headers.is_contact_header(header)
    ]
    row_indices = pa.array(np.arange(len(columns[contact_headers[0]])))
    return max(candidate_columns, key=lambda values: len(pc.unique(values)), default=row_indices)


def _find_vendor_roles(vendor: VendorLayout, names: Collection[str]) -> dict[str, Role]:
    """Return the role that `vendor` defines for each header in `names`, omitting unlisted ones."""
    has_consent = any(matches_any_pattern(name, vendor.consent) for name in names)
    # Where several patterns match a header, the last wins.
    patterns = [
        (vendor.ignored, Role.IGNORED),
        (vendor.not_contact, Role.THIRD_PARTY_CONTACT),
        (vendor.email, Role.EMAIL),
        (vendor.phone, Role.PHONE),
        (vendor.fallback_opt_out, Role.DETAIL if has_consent else Role.OPT_OUT),
        (vendor.deleted, Role.DELETION),
        (vendor.opt_out, Role.OPT_OUT),
        (vendor.consent, Role.CONSENT),
    ]
    return {
        name: role
        for header_patterns, role in patterns
        for name in names
        if matches_any_pattern(name, header_patterns)
    }


def _classify_column(
    header: str, values: Array, region: str, known_role: Role | None, vendor: VendorLayout | None
) -> ClassifiedColumn:
    """Return the role of one column, and the values and rows in it that would suppress a record.

    `known_role` is the role that the settings, the vendor's layout or the other headers imply. If
    it is None, the role is inferred from `header` and `values`. `region` is the country code for
    phone numbers.
    """
    if known_role in (Role.THIRD_PARTY_CONTACT, Role.DETAIL, Role.IGNORED):
        return ClassifiedColumn(known_role)
    sample, topic = sample_values(values), headers.find_topic(header)
    if not known_role and (kind := find_contact_kind(header, values, sample, region)):
        known_role = Role[kind.upper()]
    if known_role in CONTACT_ROLES:  # an opt-out is sometimes typed in place of the address
        return _find_exclusions(values, known_role)
    true_values = vendor.get_yes_values(header) if vendor else ()
    if known_role is Role.CONSENT:
        return _classify_consent(values, true_values)
    if known_role and true_values:
        return _classify_status_column(values, known_role, true_values)
    if known_role or topic in (Topic.OPT_OUT, Topic.DELETION):
        allowed_meanings = {Meaning.EMPTY, Meaning.FALSE, Meaning.SUBSCRIBED, Meaning.GRANTED}
        excluded_rows = _select_rows(
            values, lambda text: interpret_value(text) not in allowed_meanings
        )[1]
        is_ambiguous = not known_role and not headers.is_unambiguous_header(header)
        role = known_role or Role[topic.name]
        return ClassifiedColumn(role, excluded_rows=excluded_rows, is_ambiguous=is_ambiguous)
    return _classify_by_values(header, values, sample, topic)


def _classify_by_values(
    header: str, values: Array, sample: list[str], topic: Topic
) -> ClassifiedColumn:
    """Classify a column whose header names neither an opt-out nor a deletion, by its `values`.

    `sample` has some of the distinct values. `topic` is what the header suggests, such as consent.
    """
    meanings = set(map(interpret_value, sample)) - {Meaning.EMPTY}
    is_flag = bool(meanings) and meanings <= {Meaning.TRUE, Meaning.FALSE}
    default_role = Role.FLAG if is_flag else Role.NONE
    has_consent_header = headers.is_explicit_consent_header(header)
    if topic is Topic.UNRELATED:
        return ClassifiedColumn(default_role)
    if topic is Topic.OTHER_CHANNEL:
        # Most people never consent to text messages or calls, which is not an opt-out from other
        # channels.
        is_consent = has_consent_header or is_flag or Meaning.SUBSCRIBED in meanings
        return _find_exclusions(values, Role.OTHER_CHANNEL if is_consent else Role.NONE)
    is_count = any(text.isdecimal() and int(text[:9]) > 1 for text in sample)
    if topic is Topic.CONSENT and (has_consent_header or not is_count):
        decisive_meanings = {*AFFIRMATIVE, *NEGATIVE}
        if has_consent_header:
            decisive_meanings.add(Meaning.NOT_GRANTED)
        if _has_mostly_consent_values(values, decisive_meanings):
            column = _classify_consent(values, ())
        else:  # its affirmative value is unrecognised, but its negative ones count
            role = Role.FLAG if has_consent_header and meanings else Role.NONE
            column = _find_exclusions(values, role, NEGATIVE)
        return replace(column, is_ambiguous=not headers.is_unambiguous_header(header))
    if Meaning.SUBSCRIBED in meanings and _has_mostly_consent_values(values, {Meaning.SUBSCRIBED}):
        return replace(_classify_consent(values, ()), is_ambiguous=Meaning.OTHER in meanings)
    return _find_exclusions(values, default_role)


def _has_mostly_consent_values(values: Array, decisive_meanings: set[Meaning]) -> bool:
    """Return whether most non-empty `values` state consent or its absence.

    A value counts if it has one of `decisive_meanings`, or means an opt-out or that consent was not
    granted. At least one value must have one of `decisive_meanings`.
    """
    counts = pc.value_counts(to_strings(values).drop_null())
    order = pc.array_sort_indices(counts.field("counts"), "descending")[:MAX_CONSENT_VALUES]
    totals = dict.fromkeys(Meaning, 0)
    for entry in counts.take(order).to_pylist():
        totals[interpret_value(entry["values"])] += entry["counts"]
    consent_count = sum(
        totals[meaning] for meaning in {*decisive_meanings, Meaning.OPT_OUT, Meaning.NOT_GRANTED}
    )
    filled_count = len(values) - values.null_count - totals[Meaning.EMPTY]
    return (
        any(totals[meaning] for meaning in decisive_meanings) and 2 * consent_count > filled_count
    )


def _classify_consent(values: Array, true_values: tuple[str, ...]) -> ClassifiedColumn:
    """Classify a consent column, in which every row without an affirmative value is excluded.

    `true_values`, if not empty, replaces the standard affirmative values. An entirely empty column
    gets Role.NONE.
    """
    true_keys = set(map(normalise_category, true_values))

    def is_affirmative(text: str) -> bool:
        if true_keys:
            return normalise_category(text) in true_keys
        return interpret_value(text) in AFFIRMATIVE

    texts, excluded_rows = _select_rows(values, lambda text: not is_affirmative(text))
    non_empty_texts = {text for text in texts if interpret_value(text) is not Meaning.EMPTY}
    if excluded_rows.all() and not non_empty_texts:
        return ClassifiedColumn(Role.NONE)
    column = _find_exclusions(values, Role.CONSENT, NEGATIVE)
    opt_out_values = frozenset(non_empty_texts) if true_keys else column.opt_out_values
    return replace(column, opt_out_values=opt_out_values, excluded_rows=excluded_rows)


def _classify_status_column(
    values: Array, role: Role, listed_values: tuple[str, ...]
) -> ClassifiedColumn:
    """Classify a vendor's status column, whose `listed_values` mean an opt-out or a deletion."""
    keys = set(map(normalise_category, listed_values))
    excluded_rows = _select_rows(values, lambda text: normalise_category(text) in keys)[1]
    if role is Role.OPT_OUT:
        return ClassifiedColumn(Role.NONE, frozenset(listed_values), frozenset(), excluded_rows)
    return ClassifiedColumn(Role.NONE, frozenset(), frozenset(listed_values), excluded_rows)


def _find_exclusions(
    values: Array, role: Role, other_opt_out_meanings: Collection[Meaning] = ()
) -> ClassifiedColumn:
    """Return a ClassifiedColumn with `role`, which lists the opt-outs and deletions in `values`.

    A death counts as an opt-out, and so does a value with one of `other_opt_out_meanings`.
    """
    if not other_opt_out_meanings and (
        pa.types.is_integer(values.type) or pa.types.is_floating(values.type)
    ):
        return ClassifiedColumn(role)
    opt_out_meanings = {Meaning.OPT_OUT, *other_opt_out_meanings}
    texts, excluded_rows = _select_rows(
        values,
        lambda text: interpret_value(text) in {*opt_out_meanings, Meaning.DELETION},
        None if other_opt_out_meanings else EXCLUSION_STEMS,
    )
    # Only the matching items are kept, since the rest of a value may be personal data.
    items = {item: interpret_value(item) for text in texts for item in split_items(text)}
    return ClassifiedColumn(
        role,
        frozenset(item for item, meaning in items.items() if meaning in opt_out_meanings),
        frozenset(item for item, meaning in items.items() if meaning is Meaning.DELETION),
        excluded_rows,
    )


def _select_rows(
    values: Array, predicate: Callable[[str], bool], prefilter: str | None = None
) -> tuple[list[str], Mask]:
    """Return the distinct texts in `values` that satisfy `predicate`, and a mask of their rows.

    A null is tested as "". If the regular expression `prefilter` is given, only texts that contain
    a match are tested.
    """
    is_encoded = pa.types.is_dictionary(values.type)
    candidates = values.dictionary if is_encoded and prefilter else to_strings(values).fill_null("")
    if prefilter:
        # One search of all the bytes is far quicker than one of each value, and rarely matches.
        concatenated_text = pa.array([get_text_bytes(candidates)], pa.binary()).view(pa.string())
        has_match = match_pattern(concatenated_text, prefilter).any()
        candidates = (
            candidates.filter(match_pattern(candidates, prefilter)) if has_match else candidates[:0]
        )
    if not (texts := list(filter(predicate, pc.unique(candidates).to_pylist()))):
        return [], np.zeros(len(values), bool)
    return texts, to_mask(pc.is_in(to_strings(values).fill_null(""), pa.array(texts, pa.string())))
