"""Writing a batch of consumer records to a score file, with the tombstones applied."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from topeka.consent.records.identity_columns import Identities
from topeka.erasure.redaction import redact_erased_records
from topeka.erasure.tombstones import Tombstones
from topeka.identity.contacts import find_contact_keys
from topeka.identity.identifiers import group_keys_by_row
from topeka.identity.keys import EMPTY_ID_KEY, get_id_keys, hash_strings, to_string_array
from topeka.schemas.score_file import (
    CONSUMER_ID,
    CONTACTS,
    IS_MALFORMED,
    KEY,
    LOOSE_KEY,
    ROW_NUMBER,
    SOURCE_KEY,
    STATUS,
    SUSPECT_CONTACT_KEYS,
    RecordStatus,
)
from topeka.sources.reading import Batch
from topeka.storage.manifest import ConsumerFile
from topeka.storage.scores.parquet import add_fixed_columns, write_parquet

# Outside the id column, such a value is more likely an age, an amount or a ZIP code than an id.
_SHORT_NUMBER = r"\d{0,5}"


def write_records(
    directory: Path,
    batch: Batch,
    identities: Identities,
    tombstones: Tombstones,
    columns: Mapping[str, Any] = {},
    is_anonymous: bool = False,
) -> list[ConsumerFile]:
    """Write `batch` to a new score file in `directory`, with erased persons' values removed.

    The file has the columns of `identities` and the extra `columns`. If `is_anonymous` is true, the
    text of the ids and contacts is omitted. Returns a ConsumerFile that references the new file for
    each input in `batch`.
    """
    sources, is_malformed = [source for source, _ in batch.spans], identities.is_malformed
    base_columns = {
        SOURCE_KEY: hash_strings(sources).repeat(
            [span.stop - span.start for _, span in batch.spans]
        ),
        ROW_NUMBER: batch.row_numbers,
        STATUS: np.where(is_malformed, RecordStatus.INVALID, RecordStatus.VALID),
        IS_MALFORMED: is_malformed,
        **dict(zip(identities.records.column_names, identities.records.columns, strict=True)),
    }
    if len(values := batch.malformed_values):
        indices, keys = find_contact_keys(to_string_array(values), identities.phone_region)
        rows = values.index.to_numpy()[indices]
        base_columns[SUSPECT_CONTACT_KEYS] = group_keys_by_row(rows, keys, len(is_malformed))
    records = add_fixed_columns(base_columns | dict(columns))
    if len(values):
        records = pa.concat_tables([records, _build_suspect_records(records, batch)])
    records = redact_erased_records(records, tombstones, identities.phone_region)
    if is_anonymous:
        records = _replace_columns(records, dict.fromkeys((CONSUMER_ID, *CONTACTS)))
    name = write_parquet(directory, records, sources)
    return [
        ConsumerFile(name=source, score_files=(name,), detected_columns=detected_columns)
        for source, detected_columns in zip(sources, identities.detected_columns, strict=True)
    ]


def _build_suspect_records(records: pa.Table, batch: Batch) -> pa.Table:
    """Return a copy of each malformed record for each other id that it may belong to.

    The id of a malformed row may be in any of its cells. Each copy has the key of one such value
    and the status SUSPECT, so that a possible opt-out in the row blocks that id.
    """
    values = batch.malformed_values
    ids = pd.concat([batch.candidate_ids, values[~values.str.fullmatch(_SHORT_NUMBER)]])
    pairs = pd.DataFrame({"row": ids.index, "key": hash_strings(ids)}).drop_duplicates()
    rows, keys = pairs["row"].to_numpy(), pairs["key"].to_numpy()
    is_new = (keys != get_id_keys(records)[rows]) & (keys != EMPTY_ID_KEY)
    suspect_count = int(is_new.sum())
    updates = {
        KEY: keys[is_new],
        LOOSE_KEY: np.zeros(suspect_count, np.uint64),
        STATUS: np.full(suspect_count, RecordStatus.SUSPECT, np.int8),
        CONSUMER_ID: None,
        SUSPECT_CONTACT_KEYS: None,
    }
    return _replace_columns(records.take(rows[is_new]), updates)


def _replace_columns(records: pa.Table, updates: Mapping[str, Any]) -> pa.Table:
    """Return `records` with the columns in `updates` replaced. None gives a column of nulls."""
    for name, values in updates.items():
        field = records.schema.field(name)
        column = pa.nulls(len(records), field.type) if values is None else pa.array(values)
        records = records.set_column(records.column_names.index(name), field, column)
    return records
