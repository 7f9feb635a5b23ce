"""Read a conversions file, such as a list of orders, and match its rows to a campaign's persons."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa

from topeka.campaigns.groups import CampaignGroups
from topeka.config.consumers import PersonSource
from topeka.config.project import Project
from topeka.consent.suppression_list import (
    iterate_list_splits,
    list_identifier_columns,
    select_identifiers,
)
from topeka.errors import SourceError
from topeka.identity.entries import CONTACT, EMPTY_ENTRIES, build_entries
from topeka.identity.keys import Mask, to_string_array
from topeka.identity.matching import match_entries
from topeka.identity.persons import build_shared_contact_condition, find_person_keys
from topeka.regression.columns import Vector
from topeka.sources.parsing.dates import DAY_FIRST, MONTH_FIRST, SECONDS_PER_DAY, parse_timestamps
from topeka.sources.reading import Batch, Column, find_inputs, split_input
from topeka.sources.table_layout.totals import TOTALS_REASON

_DATE_COLUMN, _VALUE_COLUMN = "@date", "@value"
_TOLERATED_MISMATCH_COUNT, _TOLERATED_MISMATCH_SHARE = 2, 0.2
# The year 1950. Earlier dates are amounts misread as Excel serial dates.
_MIN_TIMESTAMP = -20 * 365 * SECONDS_PER_DAY
_SETTINGS_HINT = "Settings for the conversions file go under [conversions] in topeka.toml."


@dataclass(frozen=True)
class Conversions:
    """The row counts of a conversions file, and its rows that match a person in the campaign."""

    row_count: int
    matched_count: int  # rows that match a person in the campaign or in the consumer source
    # The arrays have one element for each row that matches a person in the campaign.
    recorded_indices: np.ndarray  # the person's row index in `CampaignGroups.recorded`
    timestamps: Vector | None
    values: Vector | None


def read_conversions(
    project: Project,
    source: PersonSource,
    groups: CampaignGroups,
    date_column: str | None,
    value_column: str | None,
) -> Conversions:
    """Read the conversions in `source` and match them to the persons in `groups`.

    `date_column` and `value_column` are the headers of each conversion's time and amount, or None
    to read none.

    Raises SourceError if no row matches a consumer, if a row is malformed, or if a row of a person
    in the campaign has an invalid date or amount. Skipping such a row would change the measured
    lift.
    """
    region = project.consumers.phone_region
    entry_tables = [EMPTY_ENTRIES]
    frames = list[pd.DataFrame]()
    detects_contacts = not _has_identifier_settings(source)
    row_count = entry_count = 0
    for file_name, batch in _read_batches(project, source, date_column, value_column):
        ids, emails, phones = select_identifiers(batch, source, region, detects_contacts)
        entries = build_entries(ids, emails, phones, region)
        row_indices, entry_indices = np.unique(entries["entry_key"].to_numpy(), return_inverse=True)
        entry_tables.append(
            entries.set_column(0, "entry_key", [(entry_count + entry_indices).astype(np.uint64)])
        )
        entry_count += len(row_indices)
        validation_errors = batch.validation_errors[
            batch.validation_errors["column"].isin(["", _VALUE_COLUMN])
        ]
        rows = batch.frame.filter([_DATE_COLUMN, _VALUE_COLUMN]).assign(
            file=file_name, row=batch.row_numbers
        )
        is_totals_row = validation_errors["reason"] == TOTALS_REASON
        malformed = validation_errors[(validation_errors["column"] == "") & ~is_totals_row]
        if len(malformed):
            _reject_rows(rows.iloc[malformed["position"]], malformed["reason"].iloc[0])
        rows = rows.assign(has_error=rows.index.isin(validation_errors["position"]))
        frames.append(rows.take(row_indices.astype(np.intp)))
        row_count += len(rows) - int(is_totals_row.sum())
    recorded_indices, is_matched = _match_to_campaign(
        pa.concat_tables(entry_tables), entry_count, groups
    )
    if not is_matched.any():
        raise SourceError(
            f"None of the {row_count:,} rows of {source.source} matches a consumer by id, email or "
            "phone. If its identifier columns have other names, set them, for example "
            f'id = "Customer". {_SETTINGS_HINT}'
        )
    rows = pd.concat(frames, ignore_index=True)
    is_in_campaign = recorded_indices >= 0
    timestamps = _parse_timestamps(rows[_DATE_COLUMN], source, date_column) if date_column else None
    values = (
        np.nan_to_num(rows[_VALUE_COLUMN].to_numpy(), posinf=0, neginf=0) if value_column else None
    )
    if timestamps is not None:
        _reject_rows(
            rows[is_in_campaign & ~(timestamps > _MIN_TIMESTAMP)],
            f"no valid date in '{date_column}'",
        )
    if value_column:
        is_unparsed = (
            rows["has_error"] | np.isinf(rows[_VALUE_COLUMN]) | rows[_VALUE_COLUMN].isna().all()
        )
        _reject_rows(rows[is_in_campaign & is_unparsed], f"no valid amount in '{value_column}'")
    campaign_arrays = (
        None if array is None else array[is_in_campaign] for array in (timestamps, values)
    )
    return Conversions(
        row_count, int(is_matched.sum()), recorded_indices[is_in_campaign], *campaign_arrays
    )


def is_in_window(timestamps: Vector, sent_at: Vector, days: int | None) -> Mask:
    """Return a mask of the `timestamps` that lie from `sent_at` to `days` days after it.

    Both arrays have one Unix time per conversion: that of the conversion, and that of its person's
    export. If `days` is None, the window has no end. A timestamp at midnight is taken as a date
    without a time of day, and its window starts on the local date of `sent_at`.
    """
    unique_sent_at, inverse = np.unique(sent_at, return_inverse=True)
    offsets = [
        datetime.fromtimestamp(timestamp).astimezone().utcoffset()
        for timestamp in unique_sent_at.tolist()
    ]
    local_sent_at = unique_sent_at + [offset.total_seconds() if offset else 0 for offset in offsets]
    window_start = np.where(
        timestamps % SECONDS_PER_DAY == 0,
        (local_sent_at // SECONDS_PER_DAY * SECONDS_PER_DAY)[inverse],
        np.floor(sent_at),
    )
    window_end = window_start + (np.inf if days is None else days * SECONDS_PER_DAY)
    return (timestamps >= window_start) & (timestamps <= window_end)


def _has_identifier_settings(source: PersonSource) -> bool:
    """Return whether `source` sets an id, email or phone column, which disables detection."""
    return bool(source.id or source.email or source.phone)


def _read_batches(
    project: Project, source: PersonSource, date_column: str | None, value_column: str | None
) -> Iterator[tuple[str, Batch]]:
    """Yield each batch of the conversions source with the name of its input."""
    columns = list_identifier_columns(project, source)
    if _has_identifier_settings(source):
        columns = [column for column in columns if column.required]
    columns += [Column(_DATE_COLUMN, (date_column,), "text")] if date_column else []
    columns += [Column(_VALUE_COLUMN, (value_column,), "number")] if value_column else []
    if not (inputs := find_inputs(source, project.root)):
        raise SourceError(f"No file matches {source.source}. Correct --conversions.")
    iterate_splits = split_input if _has_identifier_settings(source) else iterate_list_splits
    try:
        for source_input in inputs:
            for input_split in iterate_splits(source_input, source, columns):
                yield source_input.name, input_split.read_batch()
    except SourceError as error:
        raise SourceError(f"{error} {_SETTINGS_HINT}") from None


def _match_to_campaign(
    entries: pa.Table, entry_count: int, groups: CampaignGroups
) -> tuple[np.ndarray, Mask]:
    """Match the conversion `entries` to persons, and return two arrays of `entry_count` items.

    The first has each entry's row index in `groups.recorded`, or −1 if its person is not in the
    campaign. The second is true if the entry matches any consumer, even outside the campaign.

    A match by id takes precedence over one by email or phone. A contact that many ids share, such
    as none@none.com, matches nobody. Raises SourceError if ids and contacts often disagree.
    """
    relations = groups.relations
    relations.load_table("conversion_entries", entries)
    match_entries(relations, "conversion_entries", "conversion_matches")
    matches = relations.fetch_table(f"""
        SELECT entry_key::BIGINT AS entry, kind, id_key FROM conversion_matches
        WHERE kind & {CONTACT} = 0 OR NOT {build_shared_contact_condition("key")}""").to_pandas()
    id_keys = matches["id_key"].to_numpy()
    matches["person"] = find_person_keys(relations, id_keys)
    matches["row"] = groups.find_recorded_rows(id_keys)
    _validate_id_agreement(matches)
    best_matches = (
        matches[matches["row"] >= 0].sort_values(["kind", "row"]).drop_duplicates("entry")
    )
    recorded_indices = np.full(entry_count, -1)
    recorded_indices[best_matches["entry"]] = best_matches["row"]
    return recorded_indices, np.bincount(matches["entry"], minlength=entry_count) > 0


def _validate_id_agreement(matches: pd.DataFrame) -> None:
    """Raise SourceError if too many conversions match one person by id and another by contact.

    The limit is 20% of the entries in `matches` that match both ways, and at least two. A shop's
    own order or customer numbers can collide with consumer ids.
    """
    is_contact = (matches["kind"] & CONTACT).astype(bool)
    pairs = matches[is_contact].merge(matches[~is_contact], on="entry")
    is_consistent = (pairs["person_x"] == pairs["person_y"]).groupby(pairs["entry"]).any()
    mismatch_count = int((~is_consistent).sum())
    limit = max(_TOLERATED_MISMATCH_COUNT, _TOLERATED_MISMATCH_SHARE * len(is_consistent))
    if mismatch_count > limit:
        raise SourceError(
            f"In {mismatch_count:,} of the {len(is_consistent):,} conversion rows that match "
            "by both id and "
            "contact, the id and the email or phone belong to different people. Set the one "
            f'column to match on, for example email = "Email". {_SETTINGS_HINT}'
        )


def _parse_timestamps(raw_values: pd.Series, source: PersonSource, header: str) -> Vector:
    """Parse the dates in `raw_values`, and return Unix timestamps, with NaN for invalid ones.

    Unless `source` sets a date order, month-first and day-first are both tried, and the order that
    parses more values is used. Raises SourceError, naming the column `header`, if both parse
    equally many but give different results.
    """
    text = to_string_array(raw_values).cast(pa.string())
    candidates = parse_timestamps(
        text, (source.date_order or MONTH_FIRST, source.date_order or DAY_FIRST)
    )
    unparsed_counts = [int(np.isnan(timestamps).sum()) for timestamps in candidates]
    if unparsed_counts[0] == unparsed_counts[1] and not np.array_equal(
        candidates[0], candidates[1], equal_nan=True
    ):
        raise SourceError(
            f"The dates in '{header}' are ambiguous: the day or the month could come first. Add "
            f'date_format = "%m/%d/%Y" or date_format = "%d/%m/%Y". {_SETTINGS_HINT}'
        )
    return candidates[int(np.argmin(unparsed_counts))]


def _reject_rows(rows: pd.DataFrame, description: str) -> None:
    """Raise SourceError that names the first of the invalid `rows`, if there are any.

    `description` says what is wrong with that row, as in "no valid date".
    """
    if len(rows):
        suffix = f", and {len(rows) - 1:,} more rows are invalid" if len(rows) > 1 else ""
        raise SourceError(
            f"Row {rows['row'].iloc[0]} of {rows['file'].iloc[0]} has {description}{suffix}. "
            "Correct the file."
        )
