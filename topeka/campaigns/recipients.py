"""Apply the current blocklist to published members and their contacts before an export."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.audience.member_contacts import append_contacts, drop_members_without_contacts
from topeka.consent.blocklist import fetch_block_reasons
from topeka.erasure.redaction import clear_contacts
from topeka.identity.identifiers import find_email_ids
from topeka.identity.keys import get_id_keys, is_in, to_string_array
from topeka.relations import Relations
from topeka.schemas.score_file import CONSUMER_ID, CONTACT_KEYS, CONTACTS


@dataclass(frozen=True)
class Recipients:
    """Members divided into those who may be exported and those who are suppressed."""

    allowed: pa.Table  # with null in place of each blocked email or phone
    blocked: pa.Table
    blocked_contacts: pa.Table  # the contacts that were removed from `allowed`, with their ids


def fetch_recipients(
    relations: Relations, members: pa.Table, region: str, *other_columns: str
) -> Recipients:
    """Divide `members` into those who may be exported and those on the blocklist.

    Their emails, phones and `other_columns` are added from the records in `relations`. A blocked
    email or phone of an allowed member is replaced with null. `region` is the default region of
    phones.
    """
    members = append_contacts(members, relations, CONTACT_KEYS, *other_columns)
    blocked_keys = relations.fetch_table(
        """SELECT id_key, key FROM (SELECT id_key, unnest(contact_keys) AS key FROM members)
        SEMI JOIN blocked_contacts USING (key)""",
        members=members,
    )
    members = members.drop_columns(CONTACT_KEYS)
    is_blocked_contact = partial(is_in, others=blocked_keys["key"].to_numpy())
    is_blocked = fetch_block_reasons(relations, get_id_keys(members)) > 0
    has_blocked_contact = is_in(get_id_keys(members), get_id_keys(blocked_keys))
    # An id that is itself a blocked email would reveal that email, so the member is blocked.
    row_indices = np.flatnonzero(has_blocked_contact)
    indices, email_keys = find_email_ids(to_string_array(members[CONSUMER_ID].take(row_indices)))
    is_blocked[row_indices[indices[is_blocked_contact(email_keys)]]] = True

    allowed = members.filter(~is_blocked)
    is_affected = has_blocked_contact[~is_blocked]
    cleared = clear_contacts(allowed, is_affected, is_blocked_contact, region)
    before = allowed.filter(is_affected)
    after = cleared.filter(is_affected)
    removed = {name: pc.if_else(after[name].is_null(), before[name], None) for name in CONTACTS}
    blocked_contacts = drop_members_without_contacts(
        pa.table({CONSUMER_ID: before[CONSUMER_ID], **removed})
    )
    return Recipients(cleared, members.filter(is_blocked), blocked_contacts)
