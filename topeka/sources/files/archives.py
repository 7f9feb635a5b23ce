"""Listing the tables in a ZIP archive, and checking that several are parts of one table."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from zipfile import ZipFile

from topeka.config.headers import normalize_header

# Directories, hidden files and documentation.
_NON_TABLE_NAME = re.compile(
    r"(?i)/$|(^|/)(\.|__MACOSX/|_SUCCESS$|Thumbs\.db$)|\.(pdf|docx?|rtf|html?|md|png|jpe?g)$"
    r"|(^|/)(read_?me|licen[cs]e|codebook|data_?dictionary)(\.\w+)?$|read_?me\.txt$"
)
# A part may have additional columns, as Mailchimp's file of unsubscribed contacts has.
_MIN_SHARE_OF_NARROWER, _MIN_SHARE_OF_WIDER = 0.75, 0.25


def list_tables(archive: ZipFile) -> list[str]:
    """Return the names of the members that may be tables, the largest first."""
    members = sorted(archive.infolist(), key=lambda member: (-member.file_size, member.filename))
    return [member.filename for member in members if not _NON_TABLE_NAME.search(member.filename)]


def are_table_parts(member_names: Sequence[str]) -> bool:
    """Return whether the archive members `member_names` may be parts of one table.

    They must be several distinct names with the same extension. Files such as `survey.csv` and
    `survey.dta` hold the same rows, which must not be read twice.
    """
    extensions = {PurePosixPath(name).suffix.lower() for name in member_names}
    return len(extensions) == 1 and 1 < len(member_names) == len(set(member_names))


def have_related_headers(first_headers: Sequence[str], second_headers: Sequence[str]) -> bool:
    """Return whether two header rows share enough columns to be parts of one table."""
    narrower_keys, wider_keys = sorted(
        ({*map(normalize_header, row)} - {""} for row in (first_headers, second_headers)), key=len
    )
    min_count = max(
        _MIN_SHARE_OF_NARROWER * len(narrower_keys), _MIN_SHARE_OF_WIDER * len(wider_keys)
    )
    return len(narrower_keys & wider_keys) >= min_count
