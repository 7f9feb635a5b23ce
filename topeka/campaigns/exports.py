"""Export an audience's members, or its additions and removals since a given time."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.campaigns.changes import AudienceChanges, has_id_in, read_audience_changes
from topeka.campaigns.google import build_google_lists
from topeka.campaigns.groups import CampaignGroups, append_id_keys, select_campaign
from topeka.campaigns.recipients import fetch_recipients
from topeka.clock import Clock
from topeka.config.project import Project
from topeka.consent.opt_outs import Workspace, open_workspace, resolve_current_opt_outs
from topeka.erasure.recovery import acquire_write_lock
from topeka.identity.customer_match import (
    RANK,
    build_google_hashes,
    deduplicate_hashes,
    has_contact_hash,
    is_duplicate,
    select_reachable_members,
)
from topeka.identity.keys import get_id_keys, is_in
from topeka.schemas.score_file import CARRY, CONSUMER_ID, CONTACTS, KEY
from topeka.scoring.published_records import load_published_records
from topeka.storage.campaigns import Campaign, read_campaigns, write_campaign
from topeka.storage.database import tables
from topeka.storage.database.connection import TARGET, open_transaction
from topeka.storage.outputs import validate_output_path, write_output
from topeka.storage.scores.parquet import require_scores

_SALARY_COLUMNS = "predicted_salary", "salary_low", "salary_high"


@dataclass(frozen=True)
class ExportedFile:
    """The path of an exported file, and the counts that `topeka export` prints for it."""

    path: Path
    person_count: int
    contact_counts: tuple[int, ...] = ()  # the email count and the phone count of a Google file
    unreachable_count: int = 0  # persons omitted from a Google file: no valid email or phone


@dataclass(frozen=True)
class ExportOptions:
    """The arguments of `topeka export`."""

    audience: str
    output: Path
    format: str
    since: datetime | None = None
    campaign: str | None = None

    @property
    def is_google(self) -> bool:
        return self.format == "google"

    @property
    def removals_path(self) -> Path:
        return self.output.with_stem(f"{self.output.stem}-remove")


@dataclass(frozen=True)
class ExportResult:
    """The files that an export wrote, and the campaign that it was recorded in."""

    files: list[ExportedFile]
    campaign: Campaign
    withheld_count: int  # members omitted because they were assigned to a control group earlier


def export_audience(project: Project, options: ExportOptions, clock: Clock) -> ExportResult:
    """Write the export files that `options` describes, and record the export in a campaign.

    The campaign stores who was exported and who is in the control group, for `topeka lift`. The
    current opt-outs are applied first, including those that arrived after the last scoring.
    """
    audience = options.audience
    validate_output_path(project, options.output)
    if options.is_google and options.since:
        validate_output_path(project, options.removals_path)
    with acquire_write_lock(project), open_workspace(project) as workspace:
        manifest, now = workspace.manifest, clock()
        manifest.require_audience(audience)
        campaign = select_campaign(
            project, manifest, audience, options.campaign, bool(options.since), now
        )
        _record_current_opt_outs(workspace, now)
        require_scores(project, manifest)
        relations = load_published_records(workspace)
        groups = CampaignGroups.load_campaign(workspace, campaign)
        members, changes = _read_members_and_changes(project, options, now)

        region = project.consumers.phone_region
        other_columns = [] if options.is_google else [CARRY]
        recipients = fetch_recipients(relations, members, region, *other_columns)
        is_in_control = is_in(get_id_keys(recipients.allowed), groups.control_id_keys)
        advertised = recipients.allowed.filter(~is_in_control)
        control = fetch_recipients(relations, groups.control_members, region).allowed

        if options.is_google:
            hashes = build_google_hashes(advertised, region)
            hash_tables = build_google_lists(advertised, hashes, recipients, changes, region)
            paths = options.output, options.removals_path
            files = list(
                map(partial(_write_google_file, project), hash_tables, paths, strict=False)
            )
            # Persons without a valid email or phone are recorded in neither group.
            advertised = select_reachable_members(advertised, hashes)
            control = select_reachable_members(control, build_google_hashes(control, region))
        else:
            rows = _build_export_table(audience, advertised, recipients.blocked, changes)
            write_output(project, rows, options.output, options.format)
            files = [ExportedFile(options.output, len(rows))]

        campaign = _record_groups(project, campaign, groups, advertised, control, changes, now)
    return ExportResult(files, campaign, int(is_in_control.sum()))


def _record_current_opt_outs(workspace: Workspace, now: datetime) -> None:
    """Read the current opt-outs from the sources, and store them in the ledger.

    It then raises an error if a problem with a source could have hidden an opt-out.
    """
    opt_outs = resolve_current_opt_outs(workspace, now)
    with open_transaction(workspace.project, write=True) as connection:
        opt_outs.store_ledger(connection)
    opt_outs.require_complete()


def _read_members_and_changes(
    project: Project, options: ExportOptions, now: datetime
) -> tuple[pa.Table, AudienceChanges | None]:
    """Return the audience's published members, and its changes since `options.since`.

    The members exclude the control group. The changes are None if `options.since` is not set.
    """
    columns = () if options.is_google else (*tables.SCORE_COLUMNS, "model_version", "entered_at")
    with open_transaction(project) as connection:
        members = append_id_keys(tables.read_members(connection, TARGET, options.audience, columns))
        if not options.since:
            return members, None
        return members, read_audience_changes(connection, options.audience, options.since, now)


def _record_groups(
    project: Project,
    campaign: Campaign,
    groups: CampaignGroups,
    advertised: pa.Table,
    control: pa.Table,
    changes: AudienceChanges | None,
    now: datetime,
) -> Campaign:
    """Add the `advertised` and `control` members to `campaign`, store it, and return it.

    `groups` has the members recorded so far. If `changes` is given, only the ids that joined either
    group are added, unless the campaign is new and has a different control share from the last.
    """
    if changes and not _has_new_control_share(project, campaign):
        advertised = advertised.filter(has_id_in(advertised, changes.entered))
        control = control.filter(has_id_in(control, changes.joined_control))
    return write_campaign(project, campaign, groups.append_members(advertised, control, now))


def _has_new_control_share(project: Project, campaign: Campaign) -> bool:
    """Return whether `campaign` is new, and its control share differs from the last one's.

    The comparison is with the latest stored campaign of the same audience. After such a change, the
    persons who join the advertised and control groups are not comparable, so the export must record
    all members instead of only the new ones.
    """
    earlier_campaigns = [
        other for other in read_campaigns(project) if other.audience == campaign.audience
    ]
    return (
        bool(earlier_campaigns)
        and campaign.file not in (other.file for other in earlier_campaigns)
        and earlier_campaigns[-1].control != campaign.control
    )


def _build_export_table(
    audience: str, members: pa.Table, opted_out: pa.Table, changes: AudienceChanges | None
) -> pa.Table:
    """Build the rows of a CSV or Parquet export, in descending order of predicted salary.

    If `changes` is given, the table has only two kinds of row, labelled in a `change` column: "add"
    for the `members` who entered, followed by "remove" for the other ids that left or are in
    `opted_out`.
    """
    members = members.sort_by([("predicted_salary", "descending"), (CONSUMER_ID, "ascending")])
    for name in _SALARY_COLUMNS:
        members = members.set_column(
            members.column_names.index(name), name, [members[name].to_numpy().round(2)]
        )
    if not changes:
        return _format_output_columns(members, audience)
    former_members = pa.concat_tables([changes.left, opted_out.select([CONSUMER_ID])])
    former_members = (
        former_members.filter(pc.invert(has_id_in(former_members, members)))
        .group_by(CONSUMER_ID)
        .aggregate([])
    )
    additions = _format_output_columns(
        members.filter(has_id_in(members, changes.entered)), audience
    )
    removals = _format_output_columns(former_members.sort_by(CONSUMER_ID), audience)
    labelled_changes = [
        _prepend_constant_column(additions, "change", "add"),
        _prepend_constant_column(removals, "change", "remove"),
    ]
    return pa.concat_tables(labelled_changes, promote_options="default")


def _format_output_columns(rows: pa.Table, audience: str) -> pa.Table:
    """Return `rows` with the columns of an export file, starting with a column of `audience`.

    The id key, email and phone columns are dropped. Columns that were copied from the consumer
    source lose their internal prefix, and get the prefix "consumer " if the name would collide with
    a built-in column.
    """
    output_columns = [name for name in rows.column_names if name not in (KEY, *CONTACTS)]
    reserved_names = {"change", "audience", *output_columns}
    carried_names = [name.removeprefix(CARRY) for name in output_columns if name.startswith(CARRY)]
    new_names = {
        CARRY + name: f"consumer {name}" if name in reserved_names else name
        for name in carried_names
    }
    return _prepend_constant_column(
        rows.select(output_columns).rename_columns(new_names), "audience", audience
    )


def _prepend_constant_column(rows: pa.Table, column: str, value: str) -> pa.Table:
    return rows.add_column(0, column, pa.repeat(value, len(rows)))


def _write_google_file(project: Project, hashes: pa.Table, path: Path) -> ExportedFile:
    """Write `hashes` to `path` as a Google Customer Match file, and return the file's counts.

    Each hashed email or phone is written once.
    """
    rows = deduplicate_hashes(hashes)
    write_output(project, rows, path)
    hashes = hashes.filter(pc.equal(hashes[RANK], 0))
    reachable_hashes = hashes.filter(has_contact_hash(hashes))
    # Count persons by email, and by phone only if they have none: a household may share a phone.
    primary_hashes = pc.coalesce(reachable_hashes["Email"], reachable_hashes["Phone"])
    person_count = int(np.count_nonzero(~is_duplicate(primary_hashes)))
    contact_counts = tuple(len(rows) - column.null_count for column in rows.columns)
    return ExportedFile(path, person_count, contact_counts, len(hashes) - len(reachable_hashes))
