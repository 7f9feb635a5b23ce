"""Measure a campaign's lift: the advertised group's conversions against the control group's."""

from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from topeka.campaigns.conversions import Conversions, is_in_window, read_conversions
from topeka.campaigns.effects import GroupCounts, Lift, estimate_added_revenue
from topeka.campaigns.groups import CampaignGroups, append_id_keys
from topeka.config.consumers import PersonSource
from topeka.config.project import Project
from topeka.consent.opt_outs import Workspace, open_workspace
from topeka.erasure.recovery import acquire_read_lock
from topeka.errors import TopekaError
from topeka.identity.keys import Mask, get_id_keys, is_in
from topeka.schemas.score_file import KEY
from topeka.sources.parsing.dates import SECONDS_PER_DAY
from topeka.storage.campaigns import (
    IS_CONTROL,
    PERSON,
    SENT_AT,
    Campaign,
    read_campaign_members,
    read_campaigns,
    write_result,
)
from topeka.storage.database import tables
from topeka.storage.database.connection import TARGET, open_transaction
from topeka.storage.database.history import find_unchanged_since_time

_CONTROL_GROUP_HINT = (
    'Set control = "10%" in the audience\'s rule and run `topeka score` before exporting.'
)


@dataclass(frozen=True)
class LiftOptions:
    """The arguments of `topeka lift`."""

    audience: str
    conversions: str  # a path or a glob pattern
    campaign: str | None = None  # by default, the audience's latest
    date: str | None = None  # `date` and `value` are column names in the conversions file
    value: str | None = None
    days: int | None = None


def measure_lift(project: Project, options: LiftOptions, now: datetime) -> dict[str, Any]:
    """Measure a campaign's lift, and return the result that `topeka lift --json` prints.

    The result for a recorded campaign is also stored for the report.
    """
    if options.days is not None and not options.date:
        raise TopekaError("--days needs --date, the column with the time of each conversion.")
    source = project.settings.conversions or PersonSource(source=options.conversions)
    source = source.model_copy(update={"source": options.conversions})
    with acquire_read_lock(project), open_workspace(project) as workspace:
        if campaign := _find_campaign(project, options):
            groups = CampaignGroups.load_campaign(workspace, campaign)
        else:
            groups = _build_groups_from_tables(workspace, options.audience)
        if len(np.unique(groups.recorded[IS_CONTROL])) < 2:
            name = campaign.name if campaign else options.audience
            remedy = "" if not campaign or campaign.control else f" {_CONTROL_GROUP_HINT}"
            raise TopekaError(
                f"Cannot measure lift for '{name}': its advertised group or its control group is "
                f"empty.{remedy}"
            )
        conversions = read_conversions(project, source, groups, options.date, options.value)
        result: dict[str, Any] = {"campaign": campaign and campaign.name}
        result |= _compare_groups(groups.recorded, conversions, options.days)
        result["control_reached"] = _count_reached_control_members(
            project, groups.recorded, options.days
        )
        if campaign:
            write_result(project, "lift", campaign.file, result | {"at": now.isoformat()})
    return result


def _find_campaign(project: Project, options: LiftOptions) -> Campaign | None:
    """Return the campaign that `options` names, or by default the audience's latest.

    Returns None if no name is given and the audience has no campaign. Raises TopekaError for an
    unknown name.
    """
    campaigns_by_name = {
        campaign.name: campaign
        for campaign in read_campaigns(project)
        if campaign.audience == options.audience
    }
    if options.campaign is None:
        return next(reversed(campaigns_by_name.values()), None)
    if options.campaign not in campaigns_by_name:
        latest_names = ", ".join(list(campaigns_by_name)[-5:])
        hint = f" Its latest campaigns are {latest_names}." if campaigns_by_name else ""
        raise TopekaError(f"'{options.audience}' has no campaign '{options.campaign}'.{hint}")
    return campaigns_by_name[options.campaign]


def _build_groups_from_tables(workspace: Workspace, audience: str) -> CampaignGroups:
    """Build the groups of an `audience` that was never exported, from its published members.

    Raises TopekaError if the audience has no control group, or if its members have changed since
    they were first published, because the database then no longer shows who was advertised to.
    """
    project, manifest = workspace.project, workspace.manifest
    manifest.require_audience(audience)
    if not (control := manifest.rules[audience].control):
        raise TopekaError(
            f"'{audience}' has no control group to compare with. {_CONTROL_GROUP_HINT}"
        )
    with open_transaction(project) as connection:
        published_at = find_unchanged_since_time(connection, audience)
        members = append_id_keys(tables.read_members(connection, TARGET, audience))
    if published_at is None:
        raise TopekaError(
            f"No export of '{audience}' is recorded, and its members have changed since they were "
            "first published, so the advertised group is unknown. Start a campaign with "
            "`topeka export`."
        )
    unrecorded_campaign = Campaign(
        name="", audience=audience, control=control, started_at=published_at, file="none"
    )
    groups = CampaignGroups.load_campaign(workspace, unrecorded_campaign)
    advertised = members.filter(~is_in(get_id_keys(members), groups.control_id_keys))
    return replace(
        groups, recorded=groups.append_members(advertised, groups.control_members, published_at)
    )


def _count_reached_control_members(project: Project, recorded: pa.Table, days: int | None) -> int:
    """Count the persons in the control group of `recorded` whom a later campaign exported.

    Only exports within `days` days of a person's assignment count, or all later ones if `days` is
    None. Such an export is possible once the person has left the `control_group` table.
    """
    control = recorded.filter(recorded[IS_CONTROL])
    assigned_at = control[SENT_AT].to_numpy()
    reached_persons = set[int]()
    max_delay = np.inf if days is None else days * SECONDS_PER_DAY
    for campaign in read_campaigns(project):
        other_members = read_campaign_members(project, campaign)
        indices = pc.index_in(other_members[KEY], control[KEY].combine_chunks())
        other_indices = np.flatnonzero(indices.is_valid())
        control_indices = indices.drop_null().to_numpy()
        delay = other_members[SENT_AT].to_numpy()[other_indices] - assigned_at[control_indices]
        was_advertised = ~np.asarray(other_members[IS_CONTROL].take(other_indices), bool)
        is_reached = was_advertised & (delay >= 0) & (delay <= max_delay)
        reached_persons.update(control[PERSON].take(control_indices[is_reached]).to_pylist())
    return len(reached_persons)


def _compare_groups(
    recorded: pa.Table, conversions: Conversions, days: int | None
) -> dict[str, Any]:
    """Compare the conversions of the advertised and control groups in `recorded`.

    The result has each group's counts, the difference in rates with its 95% interval, a verdict,
    row counts and, if `conversions` has amounts, the added revenue. Dated conversions count only
    within `days` days of the export. Each person counts once, however many ids and orders they
    have.
    """
    _, first_indices, person_indices = np.unique(
        recorded[PERSON], return_index=True, return_inverse=True
    )
    is_control = recorded[IS_CONTROL].to_numpy()[first_indices]
    is_counted = _find_counted_conversions(recorded, conversions, days)
    buyer_indices = person_indices[conversions.recorded_indices[is_counted]]
    has_converted = np.bincount(buyer_indices, minlength=len(is_control)) > 0
    advertised, control = (
        GroupCounts(int(group_mask.sum()), int(has_converted[group_mask].sum()))
        for group_mask in (~is_control, is_control)
    )
    lift = Lift(advertised, control)
    low, high = map(float, lift.compute_interval())
    revenue = None
    if conversions.values is not None:
        amounts = conversions.values[is_counted]
        spend = np.bincount(buyer_indices, amounts, len(is_control)).astype(float)
        advertised_spend = spend[has_converted & ~is_control]
        control_spend = spend[has_converted & is_control]
        revenue = asdict(estimate_added_revenue(lift, advertised_spend, control_spend))
    row_counts = {
        "total": conversions.row_count,
        "matched": conversions.matched_count,
        "in_campaign": len(is_counted),
        "counted": len(buyer_indices),
    }
    return asdict(lift) | {
        "difference": lift.difference,
        "low": low,
        "high": high,
        "too_small": bool(lift.is_too_small),
        "verdict": _format_verdict(lift),
        "rows": row_counts,
        "revenue": revenue,
    }


def _find_counted_conversions(
    recorded: pa.Table, conversions: Conversions, days: int | None
) -> Mask:
    """Return a mask of the `conversions` within `days` days after their person's export.

    If `days` is None, every conversion since the export counts. If the conversions have no dates,
    all count.
    """
    if conversions.timestamps is None:
        return np.ones(len(conversions.recorded_indices), bool)
    sent_at = recorded[SENT_AT].to_numpy()[conversions.recorded_indices]
    return is_in_window(conversions.timestamps, sent_at, days)


def _format_verdict(lift: Lift) -> str:
    """Return a sentence that says whether `lift` is significant, and in which direction."""
    if lift.is_too_small:
        return (
            "The groups are too small to tell. Wait for more conversions, or use a larger control "
            "group."
        )
    low, high = lift.compute_interval()
    if low <= 0 <= high:
        return "The difference is not significant: the groups are too small to tell it from zero."
    direction = "more" if low > 0 else "less"
    return f"The advertised group converted significantly {direction} than the control group."
