"""Synchronising the quarantine table with the source's invalid rows, one changed file at a time."""

from collections.abc import Mapping

import pyarrow as pa
import sqlalchemy as sa
import xxhash

from topeka.storage.database import tables
from topeka.storage.files import SCORING


def compute_error_digests(errors_by_source: Mapping[str, pa.Table]) -> dict[str, str]:
    """Return a digest of the validation errors of each consumer file that has any."""
    return {
        source: xxhash.xxh3_64_hexdigest(repr(rows.to_pydict()).encode())
        for source, rows in errors_by_source.items()
    }


def update_quarantine(
    connection: sa.Connection,
    errors_by_source: Mapping[str, pa.Table],
    previous_digests: Mapping[str, str],
    current_digests: Mapping[str, str],
) -> None:
    """Rewrite the quarantine rows of the files whose previous and current digests differ."""
    outdated_sources = [
        source
        for source in previous_digests
        if previous_digests[source] != current_digests.get(source)
    ]
    tables.clear_quarantine(connection, SCORING, outdated_sources)
    for source, digest in current_digests.items():
        if digest != previous_digests.get(source):
            tables.write_quarantine(connection, SCORING, source, errors_by_source[source])
