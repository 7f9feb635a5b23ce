"""Looking up members' emails and phones, which are stored in the score files and not in SQL."""

import pyarrow as pa
import pyarrow.compute as pc

from topeka.audience.diff import MembershipDiff
from topeka.consent.records.file_order import FileOrder
from topeka.identity.keys import get_id_keys
from topeka.relations import Relations
from topeka.schemas.score_file import CONSUMER_ID, CONTACTS, EMAIL, KEY, PHONE
from topeka.scoring.context import ScoringContext
from topeka.storage.scores.records import fetch_latest_records, load_records


def append_contacts(members: pa.Table, relations: Relations, *other_columns: str) -> pa.Table:
    """Return `members` with the email, phone and `other_columns` of each member's latest record."""
    records = fetch_latest_records(relations, get_id_keys(members), (*CONTACTS, *other_columns))
    for name in (name for name in records.column_names if name != KEY):
        members = members.append_column(name, records[name])
    return members


def drop_members_without_contacts(members: pa.Table) -> pa.Table:
    return members.filter(pc.or_(members[EMAIL].is_valid(), members[PHONE].is_valid()))


def find_retired_contacts(
    context: ScoringContext, files: FileOrder, diff: MembershipDiff
) -> pa.Table:
    """Return the previous id, email and phone of members who left or whose contact changed.

    The members are those of `diff`, and `files` are the current consumer files. Members who had
    neither an email nor a phone are omitted.
    """
    workspace = context.workspace
    previous_names = context.manifest.score_files
    new_files = [file for file in files if not previous_names.issuperset(file.score_files)]
    load_records(
        workspace.relations.create_namespace("added"), workspace.score_directory, new_files
    )
    rescored_members = workspace.relations.fetch_table(
        """
        SELECT id_key, consumer_id FROM previous_members ANTI JOIN left_ids USING (id_key)
        WHERE id_key IN (
            SELECT id_key FROM added.records UNION ALL SELECT id_key FROM replaced.records)""",
        previous_members=diff.previous_members,
        left_ids=diff.left,
    )
    members = pa.concat_tables([diff.left.select([KEY, CONSUMER_ID]), rescored_members])
    previous_contacts = append_contacts(members, context.previous_relations)
    retained_contacts = drop_members_without_contacts(previous_contacts[len(diff.left) :])
    current_contacts = append_contacts(retained_contacts.select([KEY]), workspace.relations)
    change_masks = (
        pc.not_equal(
            retained_contacts[column].fill_null(""), current_contacts[column].fill_null("")
        )
        for column in CONTACTS
    )
    departed_contacts = drop_members_without_contacts(previous_contacts[: len(diff.left)])
    return pa.concat_tables([departed_contacts, retained_contacts.filter(pc.or_(*change_masks))])
