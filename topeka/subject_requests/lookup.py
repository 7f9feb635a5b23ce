"""Matching the arguments of a command to ids, across all stored data."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from topeka.consent.opt_outs import Workspace
from topeka.erasure.tombstones import Tombstones
from topeka.errors import TopekaError
from topeka.formatting import format_count
from topeka.identity.contacts import PHONE_PATTERN, is_dummy_contact
from topeka.identity.entries import CONTACT, Kind, build_entries
from topeka.identity.identifiers import append_identifiers
from topeka.identity.keys import hash_strings, to_string_array
from topeka.identity.persons import resolve_persons
from topeka.relations import Relations
from topeka.schemas.score_file import CONSUMER_ID, CONTACTS, RecordStatus
from topeka.sources.raw_rows import match_pattern, set_nulls, strip_zero_fraction
from topeka.storage.campaigns import EMPTY_CAMPAIGN_MEMBERS, read_campaign_members, read_campaigns
from topeka.storage.database import tables
from topeka.storage.database.connection import list_stores, open_transaction

EMPTY_CONTACTS = pa.schema(dict.fromkeys([CONSUMER_ID, *CONTACTS], pa.large_string())).empty_table()


@dataclass
class Argument:
    """One id, email or phone from the command line, and what it matches."""

    number: int  # its position, from 1
    text: str
    keys: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))  # by Kind
    is_erased_id: bool = False
    exact_ids: set[int] = field(default_factory=set)
    similar_ids: set[int] = field(default_factory=set)  # if there is no exact one
    holder_ids: set[int] = field(default_factory=set)  # of the email or the phone
    holders_by_email: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))
    is_shared: bool = False  # in the source

    @property
    def is_email(self) -> bool:
        return bool(self.keys[Kind.EMAIL])

    @property
    def contact_keys(self) -> set[int]:
        return self.keys[Kind.EMAIL] | self.keys[Kind.PHONE]

    @property
    def named_ids(self) -> set[int]:
        return self.exact_ids | self.holder_ids

    def has_tombstone(self, tombstones: Tombstones) -> bool:
        """Return whether this is an erased id, or an email or a phone that has a tombstone."""
        contact_keys = np.array(list(self.contact_keys), np.uint64)
        return self.is_erased_id or bool(tombstones.contains_contacts(contact_keys).any())

    def drop_contact(self) -> None:
        """Discard the email and phone matches, so that the argument counts only as an id."""
        self.keys[Kind.EMAIL] = set()
        self.keys[Kind.PHONE] = set()
        self.holder_ids = set()


def parse_arguments(texts: Sequence[str], region: str) -> tuple[list[Argument], pa.Table]:
    """Return an Argument for each of `texts`, and a table of their id and contact keys.

    The table has the columns `entry_key`, which is the index in `texts`, `kind` and `key`. `region`
    applies to phones without a country code. Raises TopekaError if a text is empty.
    """
    values = strip_zero_fraction(to_string_array([text.strip() for text in texts]))
    arguments = [Argument(index + 1, text) for index, text in enumerate(values.to_pylist())]
    if not all(argument.text for argument in arguments):
        raise TopekaError(
            "One of the ids is empty. Write each id as it appears in target_audience."
        )
    entries = build_entries(
        [values], [], [set_nulls(values, ~match_pattern(values, PHONE_PATTERN))], region
    )
    for entry in entries.to_pylist():
        arguments[entry["entry_key"]].keys[entry["kind"] & ~Kind.AS_ID].add(entry["key"])
    return arguments, entries


def load_stored_records(workspace: Workspace) -> Relations:
    """Return a namespace whose `linked_records` and `persons` cover every stored id.

    The column `snapshot` gives each record's origin: 0 for the current source, 1 for published
    files that have since changed, 2 for the SQL tables and 3 for the campaigns.
    `resolve_current_opt_outs` must already have run on `workspace`.
    """
    project, parts = workspace.project, [EMPTY_CONTACTS]
    for store in list_stores(project):
        with open_transaction(store) as connection:
            ids = pa.table({CONSUMER_ID: tables.read_ids(connection)})
            parts += [tables.read_former_contacts(connection), ids]
    members = pa.concat_tables(parts, promote_options="default")
    campaigns = [
        read_campaign_members(project, campaign)
        for campaign in read_campaigns(project, skip_damaged=True)
    ]
    relations = workspace.relations.create_namespace("stored")
    relations.load_table("members", append_identifiers(members, project.consumers.phone_region))
    relations.load_table("campaign_members", pa.concat_tables([EMPTY_CAMPAIGN_MEMBERS, *campaigns]))
    relations.create_view(
        "linked_records",
        f"""
        FROM main.linked_records WHERE status != {RecordStatus.SUSPECT}
        UNION ALL BY NAME SELECT *, 2 AS snapshot FROM members
        UNION ALL BY NAME
        SELECT id_key, loose_key, contact_keys, 3 AS snapshot FROM campaign_members""",
    )
    resolve_persons(relations)
    return relations


def match_arguments(
    workspace: Workspace, relations: Relations, texts: Sequence[str], allows_shared: bool = False
) -> list[Argument]:
    """Return an Argument for each id, email or phone in `texts`, with the ids that it matches.

    `relations` is the namespace from `load_stored_records`. Erased records are ignored. Raises
    TopekaError if a text could be either an id or a phone, or is a dummy contact such as
    none@example.com. Unless `allows_shared` is true, it is also raised for a contact that may
    belong to several persons.
    """
    arguments, entries = parse_arguments(texts, workspace.project.consumers.phone_region)
    values = to_string_array([argument.text for argument in arguments])
    is_erased = workspace.tombstones.contains_keys(hash_strings(values), values)
    live_records = f"(FROM linked_records WHERE status IS DISTINCT FROM {RecordStatus.ERASED})"
    for index, kind, id_key, email, is_shared in relations.fetch_rows(
        f"""
        SELECT entry_key, kind, id_key, NULL, false FROM {live_records}
        JOIN entries ON key = id_key AND kind = {Kind.ID}
        UNION
        SELECT entry_key, kind, id_key, NULL, false FROM {live_records}
        JOIN entries ON key = loose_key AND kind = {Kind.LOOSE_ID}
        UNION
        SELECT entry_key, kind, id_key, lower(email), key IN (FROM main.shared_contacts)
        FROM (SELECT id_key, email, unnest(contact_keys) AS key FROM {live_records})
        JOIN (FROM entries WHERE kind & {CONTACT} > 0) USING (key) WHERE id_key != 0""",
        entries=entries,
    ):
        argument = arguments[index]
        ids_by_kind = {Kind.ID: argument.exact_ids, Kind.LOOSE_ID: argument.similar_ids}
        ids_by_kind.get(kind, argument.holder_ids).add(id_key)
        if email:
            argument.holders_by_email[email].add(id_key)
        argument.is_shared |= is_shared
    named_ids = set[int]().union(*(argument.exact_ids for argument in arguments))
    for argument, is_erased_id in zip(arguments, is_erased.tolist(), strict=True):
        argument.is_erased_id = is_erased_id and not argument.exact_ids
        # An erased id has similar ids only if its tombstone suppresses them.
        loose_keys = np.array(list(argument.keys[Kind.LOOSE_ID]), np.uint64)
        if argument.is_erased_id and not workspace.tombstones.contains_keys(loose_keys).any():
            argument.similar_ids = set()
        _disambiguate_argument(argument)
        _validate_contact(argument, named_ids, allows_shared)
    return arguments


def _disambiguate_argument(argument: Argument) -> None:
    """Decide whether `argument` is an id or a phone, and discard its other matches in place.

    An exact id takes precedence over a phone, and over ids that differ only in formatting. Without
    an exact id, raises TopekaError if `argument` matches one person's phone, and also such a
    variant of another id, or an erased id.
    """
    if argument.exact_ids or argument.is_email:
        argument.similar_ids = set()
    may_be_id = argument.exact_ids or argument.similar_ids or argument.is_erased_id
    if argument.is_email or not may_be_id:
        return
    if not argument.exact_ids and argument.holder_ids - argument.similar_ids:
        raise TopekaError(
            f"Argument {argument.number} is ambiguous: it matches a phone number, but may also be "
            "another person's id, or an id that was erased earlier. Nothing was changed. For the "
            "phone number, write it in another format, such as with + and its country code. For "
            "an id, write it exactly as in the source."
        )
    if argument.exact_ids or not argument.holder_ids:
        if not argument.is_erased_id:
            argument.keys[Kind.PHONE] = set()
        argument.holder_ids = set()


def _validate_contact(argument: Argument, named_ids: set[int], allows_shared: bool) -> None:
    """Raise TopekaError if `argument` is a dummy contact or may belong to several persons.

    A contact of several persons is accepted if `allows_shared` is true, or if all its ids are in
    `named_ids`, the ids that the command lists. If `argument` is also an id, its contact matches
    are discarded instead of raising.
    """
    is_dummy = is_dummy_contact(np.array(list(argument.contact_keys), np.uint64)).any()
    holder_count = len(argument.holder_ids)
    has_common_email = argument.holder_ids in argument.holders_by_email.values()
    is_shared = argument.is_shared or (
        not argument.is_email and holder_count > 1 and not has_common_email
    )
    if not is_dummy and (not is_shared or allows_shared or argument.holder_ids <= named_ids):
        return
    if argument.exact_ids or argument.is_erased_id:
        argument.drop_contact()
    elif is_dummy:
        raise TopekaError(
            f"Argument {argument.number} is a dummy contact, which identifies no person. Nothing "
            "was changed. Remove that argument."
        )
    else:
        raise TopekaError(
            f"Argument {argument.number} is shared by {format_count(holder_count, 'id')}, which "
            "may be different people. Nothing was changed. Give the person's ids or email instead."
        )


def build_key_table(keys: set[int]) -> pa.Table:
    """Return `keys` as a sorted table with the single column `key`."""
    return pa.table({"key": pa.array(sorted(keys), pa.uint64())})


def fetch_id_texts(relations: Relations, id_keys: set[int]) -> dict[int, str]:
    """Map each of `id_keys` that has a stored id text to that text, sorted by text."""
    return dict(
        relations.fetch_rows(
            "SELECT DISTINCT id_key, consumer_id FROM linked_records "
            "SEMI JOIN ids ON id_key = key WHERE consumer_id IS NOT NULL ORDER BY 2",
            ids=build_key_table(id_keys),
        )
    )
