"""Build Google Customer Match lists, which identify persons by hashed emails and phones."""

import pyarrow as pa
import pyarrow.compute as pc

from topeka.campaigns.changes import AudienceChanges, has_id_in
from topeka.campaigns.recipients import Recipients
from topeka.errors import SettingsError
from topeka.identity.customer_match import HASH_COLUMNS, build_google_hashes, has_contact_hash
from topeka.schemas.score_file import CONSUMER_ID, CONTACTS


def build_google_lists(
    members: pa.Table,
    current_hashes: pa.Table,
    recipients: Recipients,
    changes: AudienceChanges | None,
    region: str,
) -> list[pa.Table]:
    """Return the table of contact hashes to add and, if `changes` is given, the table to remove.

    `current_hashes` has the hashed contacts of `members`, and is returned whole without `changes`.
    With `changes`, the additions are the members who entered or whose contacts changed. The
    removals are the former contacts and the suppressed ones in `recipients`, except those that a
    current member still has and no owner has opted out of. `region` is the default region of
    phones.

    Raises SettingsError if no member has an email or a phone.
    """
    if (
        len(members)
        and not len(recipients.blocked_contacts)
        and all(members[name].null_count == len(members) for name in CONTACTS)
    ):
        raise SettingsError(
            "No member has an email or a phone. Set [consumers] email and phone to the contact "
            "columns, and run `topeka score`."
        )
    if changes is None:
        return [current_hashes]
    former_contacts = changes.former_contacts
    opted_out = pa.concat_tables(
        rows.select(former_contacts.column_names)
        for rows in (recipients.blocked, recipients.blocked_contacts)
    )
    additions = current_hashes.filter(
        pc.or_(
            has_id_in(current_hashes, changes.entered), has_id_in(current_hashes, former_contacts)
        )
    )
    removals = build_google_hashes(pa.concat_tables([former_contacts, opted_out]), region)
    is_opted_out = pc.or_(
        has_id_in(removals, opted_out),
        pc.and_not(has_id_in(removals, changes.opted_out), has_id_in(removals, members)),
    )
    # Keep a contact that a current member still has, unless its other owner opted out.
    had_contact = has_contact_hash(removals)
    for index, name in enumerate(HASH_COLUMNS, start=1):
        is_still_used = pc.and_not(pc.is_in(removals[name], current_hashes[name]), is_opted_out)
        removals = removals.set_column(index, name, pc.if_else(is_still_used, None, removals[name]))
    removals = removals.filter(pc.equal(has_contact_hash(removals), had_contact))
    # Keep one row per contact, and one per person without a contact, so that they can be counted.
    removals = removals.set_column(
        0, CONSUMER_ID, pc.if_else(has_contact_hash(removals), None, removals[0])
    )
    return [additions, removals.group_by(removals.column_names).aggregate([])]
