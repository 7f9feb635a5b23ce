"""Campaign storage: one Arrow file per campaign, with its advertised and control ids' keys.

The latest results of `topeka lift` and `topeka plan` are stored too, for the report.
"""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from topeka.config.project import Project
from topeka.errors import StoreError, log
from topeka.schemas.score_file import CONTACT_KEYS, KEY, LOOSE_KEY
from topeka.storage.files import (
    delete_unreferenced_files,
    read_arrow,
    sync_to_disk,
    write_atomically,
)

# The columns after an id's identifiers, which are equal for all ids of one person: the person's
# number, whether they are in the control group, and a Unix time.
PERSON, IS_CONTROL, SENT_AT = "person", "held_back", "sent_at"
EMPTY_CAMPAIGN_MEMBERS = pa.schema(
    {
        KEY: pa.uint64(),
        LOOSE_KEY: pa.uint64(),
        CONTACT_KEYS: pa.list_(pa.uint64()),
        PERSON: pa.int32(),
        IS_CONTROL: pa.bool_(),
        SENT_AT: pa.float64(),
    }
).empty_table()

_DIRECTORY, _RESULTS_DIRECTORY, _METADATA_KEY = "campaigns", "results", b"campaign"
_STORED_KEY = "key"  # the name of KEY in the files


class Campaign(BaseModel, frozen=True):
    """The metadata of one campaign, stored in the schema of its Arrow file."""

    name: str
    audience: str
    control: str | None  # the rule's share
    started_at: datetime
    file: str
    order: int = 0  # increases with each export, independently of the clock
    sent: int = 0  # number of persons
    held_back: int = 0


def read_campaigns(project: Project, skip_damaged: bool = False) -> list[Campaign]:
    """Return the campaigns in the order of their latest export.

    A damaged file raises StoreError, or only logs a warning if `skip_damaged` is true.
    """
    campaigns = []
    for path in _list_campaign_paths(project):
        try:
            campaigns.append(
                Campaign.model_validate_json(read_arrow(path).schema.metadata[_METADATA_KEY])
            )
        except OSError, pa.ArrowInvalid:
            message = (
                f"{path} is damaged. Restore it from a backup, or delete it to discard that "
                "campaign."
            )
            if not skip_damaged:
                raise StoreError(message) from None
            log.warning("%s", message)
    return sorted(campaigns, key=lambda campaign: campaign.order)


def read_campaign_members(project: Project, campaign: Campaign) -> pa.Table:
    """Return the members of `campaign`, or an empty table if its file has not been written yet."""
    path = project.state_directory / _DIRECTORY / campaign.file
    return (
        read_arrow(path).rename_columns({_STORED_KEY: KEY})
        if path.exists()
        else EMPTY_CAMPAIGN_MEMBERS
    )


def write_campaign(project: Project, campaign: Campaign, members: pa.Table) -> Campaign:
    """Write `campaign` and its `members`, and return it with updated group sizes.

    The caller holds the scoring lock.
    """
    groups = (
        members[PERSON].filter(np.equal(members[IS_CONTROL], is_control))
        for is_control in (False, True)
    )
    sent_count, control_count = (len(group.unique()) for group in groups)
    campaign = campaign.model_copy(update={"sent": sent_count, "held_back": control_count})
    members = members.rename_columns({KEY: _STORED_KEY}).combine_chunks()
    members = members.replace_schema_metadata({_METADATA_KEY: campaign.model_dump_json()})
    directory = project.ensure_directory(_DIRECTORY)
    with (
        write_atomically(directory / campaign.file) as temporary_path,
        pa.OSFile(str(temporary_path), "wb") as sink,
        pa.ipc.new_file(sink, members.schema) as writer,
    ):
        writer.write_table(members)
    sync_to_disk(directory)
    return campaign


def delete_temporary_campaign_files(project: Project) -> None:
    """Delete the temporary files that a killed command left. The caller holds the scoring lock."""
    if (project.state_directory / _DIRECTORY).exists():
        delete_unreferenced_files(
            project.ensure_directory(_DIRECTORY),
            retained_names={path.name for path in _list_campaign_paths(project)},
        )


def write_result(project: Project, kind: str, name: str, result: dict[str, Any]) -> None:
    """Store `result` under `name` in the JSON file of the command `kind`, such as "lift".

    Any earlier result of that name is replaced. The caller holds the scoring lock.
    """
    results = read_results(project, kind) | {name: result}
    with write_atomically(
        project.ensure_directory(_RESULTS_DIRECTORY) / f"{kind}.json"
    ) as temporary_path:
        temporary_path.write_text(json.dumps(results))


def read_results(project: Project, kind: str) -> dict[str, dict[str, Any]]:
    """Return the stored results of the command `kind`, such as "lift", by name.

    Returns an empty dictionary if their file is missing or damaged.
    """
    path = project.state_directory / _RESULTS_DIRECTORY / f"{kind}.json"
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        log.warning("%s is damaged. Run `topeka %s` to replace it.", path, kind)
        return {}


def _list_campaign_paths(project: Project) -> Iterator[Path]:
    return (project.state_directory / _DIRECTORY).glob("*.arrow")
