"""Record a campaign's advertised group and control group at each export.

A person's first assignment is permanent within a campaign, even if they later get another id.
"""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import count, islice
from typing import Self
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.config.project import Project
from topeka.consent.opt_outs import Workspace
from topeka.errors import TopekaError
from topeka.identity.identifiers import compute_identifiers, flatten_contact_keys, group_keys_by_row
from topeka.identity.keys import Keys, concatenate_keys, get_id_keys, hash_strings, is_in
from topeka.identity.persons import (
    build_shared_contact_condition,
    find_linked_ids,
    find_person_keys,
    resolve_persons,
)
from topeka.relations import Relations
from topeka.schemas.score_file import CONSUMER_ID, CONTACT_KEYS, KEY, LOOSE_KEY
from topeka.storage.campaigns import (
    EMPTY_CAMPAIGN_MEMBERS,
    IS_CONTROL,
    PERSON,
    SENT_AT,
    Campaign,
    read_campaign_members,
    read_campaigns,
)
from topeka.storage.database import tables
from topeka.storage.database.connection import CONTROL, open_transaction
from topeka.storage.manifest import Manifest
from topeka.storage.scores.parquet import require_scores
from topeka.storage.scores.records import fetch_latest_records, load_records


def select_campaign(
    project: Project,
    manifest: Manifest,
    audience: str,
    name: str | None,
    is_incremental: bool,
    now: datetime,
) -> Campaign:
    """Return the existing or new campaign that an export of `audience` belongs to.

    Without a `name`, an export that `is_incremental` joins the audience's latest campaign if it has
    the same control share. Otherwise the name is the audience and the date of `now`, numbered if
    necessary. All exports of a campaign have the same audience and control share, so a `name` that
    is in use with different ones raises TopekaError. Nothing is stored.
    """
    campaigns = read_campaigns(project)
    control = manifest.rules[audience].control
    campaigns_by_name = {campaign.name: campaign for campaign in campaigns}

    def is_compatible(name: str) -> bool:
        existing = campaigns_by_name.get(name)
        return not existing or (existing.audience, existing.control) == (audience, control)

    if name is None:
        dated_name = f"{audience}-{now.astimezone():%Y-%m-%d}"
        latest_names = [
            campaign.name
            for campaign in campaigns
            if campaign.audience == audience and is_incremental
        ][-1:]
        numbered_names = (f"{dated_name}-{number}" for number in islice(count(2), len(campaigns)))
        name = next(filter(is_compatible, [*latest_names, dated_name, *numbered_names]))
    elif not is_compatible(name):
        raise TopekaError(
            f"The campaign '{name}' already exists with a different audience or `control` share. "
            "Pass a different name to --campaign."
        )
    file_name = f"{uuid4().hex}.arrow"
    new_campaign = Campaign(
        name=name, audience=audience, control=control, started_at=now, file=file_name
    )
    order = campaigns[-1].order + 1 if campaigns else 0
    return campaigns_by_name.get(name, new_campaign).model_copy(update={"order": order})


@dataclass(frozen=True)
class CampaignGroups:
    """The persons recorded in a campaign so far, and the published control groups."""

    audience: str
    recorded: pa.Table
    relations: Relations  # its `persons` relation covers the recorded and the published ids
    control_groups: dict[str, pa.Table]  # by audience name
    needs_contacts: bool  # true only if there is a control group, and thus a lift to measure

    @classmethod
    def load_campaign(cls, workspace: Workspace, campaign: Campaign) -> Self:
        """Read the members recorded in `campaign`, and every audience's published control group.

        If there is any control group, ids that share a contact are also linked into persons.
        """
        project, manifest = workspace.project, workspace.manifest
        with open_transaction(project) as connection:
            control_groups = {
                name: append_id_keys(tables.read_members(connection, CONTROL, name))
                for name in manifest.rules
            }
        recorded = read_campaign_members(project, campaign)
        if needs_contacts := bool(campaign.control) or any(map(len, control_groups.values())):
            require_scores(project, manifest)
        relations = workspace.relations.create_namespace("campaign")
        load_records(relations, workspace.score_directory, manifest.files if needs_contacts else ())
        relations.load_table(
            "campaign_members", recorded if needs_contacts else EMPTY_CAMPAIGN_MEMBERS
        )
        # Recorded ids have no source file, so one of them is always a recorded person's first id.
        relations.create_view(
            "linked_records",
            """
            SELECT source_key, id_key, loose_key, contact_keys, consumer_id, 0 AS snapshot
            FROM records
            UNION ALL SELECT NULL, id_key, loose_key, contact_keys, '', 1 FROM campaign_members""",
        )
        resolve_persons(relations)
        return cls(campaign.audience, recorded, relations, control_groups, needs_contacts)

    @cached_property
    def control_id_keys(self) -> Keys:
        """The id keys that must not be exported because their person is in a control group.

        That is any audience's published control group, or the one recorded in this campaign.
        """
        recorded_control = self.recorded.filter(self.recorded[IS_CONTROL])
        return find_linked_ids(
            self.relations,
            concatenate_keys(map(get_id_keys, [recorded_control, *self.control_groups.values()])),
        )

    @cached_property
    def control_members(self) -> pa.Table:
        """The audience's control group, without the persons who are also in another audience's."""
        other_groups = (rows for name, rows in self.control_groups.items() if name != self.audience)
        audience_group = self.control_groups[self.audience]
        other_keys = concatenate_keys(map(get_id_keys, other_groups))
        linked_keys = find_linked_ids(self.relations, other_keys)
        return audience_group.filter(~is_in(get_id_keys(audience_group), linked_keys))

    def find_recorded_rows(self, id_keys: Keys) -> np.ndarray:
        """Return the row index in `recorded` of each of `id_keys`.

        An id that is not recorded gets the row of a recorded id of the same person, or −1 if there
        is none.
        """
        recorded_keys = self.recorded[KEY].combine_chunks()
        id_indices, person_indices = (
            pc.index_in(keys, recorded_keys)
            for keys in (id_keys, find_person_keys(self.relations, id_keys))
        )
        return np.asarray(pc.coalesce(id_indices, person_indices).fill_null(-1))

    def append_members(self, advertised: pa.Table, control: pa.Table, now: datetime) -> pa.Table:
        """Return `recorded` with the new ids of `advertised` and `control` appended.

        A new id of a recorded person inherits that person's group and export time.
        """
        ids = pa.concat_tables(group.select([KEY, CONSUMER_ID]) for group in (advertised, control))
        is_new = ~is_in(get_id_keys(ids), get_id_keys(self.recorded))
        ids, is_control = ids.filter(is_new), (np.arange(len(ids)) >= len(advertised))[is_new]
        id_keys = get_id_keys(ids)
        next_person_index = np.max(self.recorded[PERSON].to_numpy(), initial=-1) + 1
        person_keys = find_person_keys(self.relations, id_keys)
        columns = {
            PERSON: next_person_index + np.unique(person_keys, return_inverse=True)[1],
            IS_CONTROL: is_control,
            SENT_AT: np.full(len(id_keys), now.timestamp()),
        }
        recorded_indices = self.find_recorded_rows(id_keys)
        is_recorded = recorded_indices >= 0
        for name, values in columns.items():
            values[is_recorded] = self.recorded[name].to_numpy()[recorded_indices[is_recorded]]
        new_rows = pa.table(
            self._fetch_identifiers(ids) | columns, schema=EMPTY_CAMPAIGN_MEMBERS.schema
        )
        return pa.concat_tables([self.recorded, new_rows])

    def _fetch_identifiers(self, ids: pa.Table) -> dict[str, pa.Array]:
        """Return the hashes by which `ids` are later matched to conversions, by column name.

        They are each id's key, its loose key, which also matches variant spellings of the id, and
        its contact keys. Contacts that many ids share are omitted, as are all unless
        `needs_contacts` is true.
        """
        if not self.needs_contacts:
            return compute_identifiers(ids[CONSUMER_ID], [], [], "")
        records = fetch_latest_records(self.relations, get_id_keys(ids), (LOOSE_KEY, CONTACT_KEYS))
        # Drop shared contacts. Once the source no longer has one, the few recorded ids that share
        # it would be linked as one person.
        row_indices, contact_keys = flatten_contact_keys(records)
        shared_keys = self.relations.fetch_array(
            "SELECT DISTINCT key FROM member_contacts "
            f"WHERE {build_shared_contact_condition('key')}",
            member_contacts=pa.table({"key": contact_keys}),
        )
        is_unshared = ~is_in(contact_keys, shared_keys)
        contact_lists = group_keys_by_row(
            row_indices[is_unshared], contact_keys[is_unshared], len(ids)
        )
        return {
            KEY: ids[KEY],
            LOOSE_KEY: records[LOOSE_KEY].fill_null(0),
            CONTACT_KEYS: contact_lists,
        }


def append_id_keys(members: pa.Table) -> pa.Table:
    """Return `members` with a column of the keys of their consumer ids."""
    return members.append_column(KEY, [hash_strings(members[CONSUMER_ID])])
