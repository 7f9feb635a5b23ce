"""Converting the Arrow score files of formats 1 to 5, and the manifest that names them."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from topeka.config.headers import normalize_header
from topeka.config.project import Project
from topeka.errors import log
from topeka.identity.identifiers import compute_identifiers
from topeka.identity.keys import hash_strings
from topeka.parallel import map_in_threads
from topeka.schemas.score_file import (
    CONSENT_STATUS,
    CONSUMER_ID,
    CONTACT_KEYS,
    CONTACTS,
    FALLBACK,
    IS_MALFORMED,
    KEY,
    ROW_NUMBER,
    SOURCE_KEY,
    STATUS,
    ConsentStatus,
    RecordStatus,
)
from topeka.storage.files import read_arrow, sync_to_disk
from topeka.storage.scores.parquet import add_fixed_columns, get_score_directory, write_parquet

ManifestJson = dict[str, Any]

_RENAMED_COLUMNS = {"key": KEY, "standing": STATUS}
_ROWS_PER_PART = 1 << 24  # old files have no row numbers, so rows are numbered by part and index


def read_old_file(path: Path) -> pa.Table | None:
    """Read an Arrow file of an older format, or return None if it is missing or damaged."""
    try:
        return read_arrow(path)
    except OSError, pa.ArrowInvalid:
        log.info("%s is missing or damaged, so it is not migrated.", path)
        return None


def convert_manifest(project: Project, old_manifest: ManifestJson) -> ManifestJson:
    """Convert the Arrow files in `old_manifest` to Parquet, and return the updated manifest.

    A file that cannot be read keeps its name, so it counts as missing until the next scoring.
    """
    directory = get_score_directory(project)
    files = old_manifest.get("files", [])
    slices = defaultdict[str, list[tuple[str, int, slice]]](list)
    for file in files:
        for index, name in enumerate(file.get("parts", ())):
            rows = (
                slice(*file["first_rows"]) if not index and file.get("first_rows") else slice(None)
            )
            slices[name].append((file["name"], index, rows))
    status_columns = _list_consent_status_columns(directory, list(slices))

    def convert_file(name: str) -> str:
        if (records := read_old_file(directory / name)) is None:
            return name
        region = project.consumers.phone_region if project.settings.consumers else "US"
        parts = [
            _convert_records(records[rows], source, index, status_columns, region)
            for source, index, rows in slices[name]
        ]
        sources = [source for source, _, _ in slices[name]]
        return write_parquet(directory, pa.concat_tables(parts), sources)

    names = dict(zip(slices, map_in_threads(convert_file, slices), strict=True))
    converted_files = [
        {key: value for key, value in file.items() if key not in ("first_rows", "forgotten")}
        | {"parts": [names[name] for name in file.get("parts", ())]}
        | _estimate_empty_consent(project, old_manifest)
        for file in files
    ]
    new_manifest = {
        key: value for key, value in old_manifest.items() if key not in ("opted_out", "snapshots")
    }
    new_manifest |= {
        "files": converted_files,
        "blocklist": _convert_blocklist(directory, old_manifest),
    }
    sync_to_disk(directory)
    return new_manifest


def _list_consent_status_columns(directory: Path, names: list[str]) -> set[str]:
    tables = (table for name in names if (table := read_old_file(directory / name)) is not None)
    return {
        name for table in tables for name in table.column_names if name.startswith(CONSENT_STATUS)
    }


def _convert_records(
    records: pa.Table, source: str, part_index: int, status_columns: set[str], region: str
) -> pa.Table:
    """Convert one consumer file's `records` from an Arrow score file to the current columns."""
    row_count = len(records)
    columns: dict[str, Any] = {
        name: np.full(row_count, ConsentStatus.UNREAD, np.uint8) for name in sorted(status_columns)
    }
    columns[FALLBACK] = np.zeros(row_count, np.int16)
    for name, column in zip(records.column_names, records.columns, strict=True):
        # A dictionary may hold the values of rows that belong to another consumer file.
        plain_type = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        columns[_RENAMED_COLUMNS.get(name, name)] = column.cast(plain_type)
    if CONTACT_KEYS not in columns:
        emails, phones = ([columns[name]] if name in columns else [] for name in CONTACTS)
        columns = compute_identifiers(columns[CONSUMER_ID], emails, phones, region) | columns
    columns[SOURCE_KEY] = hash_strings([source]).repeat(row_count)
    columns[ROW_NUMBER] = part_index * _ROWS_PER_PART + np.arange(row_count)
    columns[IS_MALFORMED] = np.equal(columns[STATUS], RecordStatus.SUSPECT)
    return add_fixed_columns(columns)


def _convert_blocklist(directory: Path, old_manifest: ManifestJson) -> str:
    """Convert the old file of opted-out ids to a blocklist file, and return its name or ""."""
    name = old_manifest.get("opted_out")
    if not name or (ids := read_old_file(directory / name)) is None:
        return ""
    reasons = np.full(len(ids), RecordStatus.OPTED_OUT, np.int8)
    return write_parquet(directory, pa.table({KEY: ids["key"], "reason": reasons}))


def _estimate_empty_consent(project: Project, old_manifest: ManifestJson) -> ManifestJson:
    """Return the manifest field `unknown`, with an estimated share of empty consent values.

    A guard compares later files with that share. Format 1 did not distinguish an empty consent from
    an opt-out, so their combined share is used. Returns an empty dictionary for a later format, or
    if there is no consent column.
    """
    consent = project.settings.consumers and project.consumers.consent
    if "reading" in old_manifest or not consent or not (counts := old_manifest.get("counts")):
        return {}
    header = consent if isinstance(consent, str) else consent.column
    share = counts[RecordStatus.NO_CONSENT] / max(sum(counts), 1)
    return {"unknown": {CONSENT_STATUS + normalize_header(header): round(share, 2)}}
