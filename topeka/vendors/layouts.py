"""Loading the column layouts of known vendors' exports, and recognising one by its headers."""

import re
import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import PurePosixPath

from pydantic import Field

from topeka.config.headers import normalize_header
from topeka.config.section import Section

FILE_STATUS_HEADER = "Status in file name"  # a column that is derived from the file's name
# A name such as `without_unsubscribed.csv` states no status.
_DEFAULT_FILE_STATUS = (
    r"^(?!.*(?:with|incl|excl|minus|remov|(?<![a-z])(?:and|no|ex|sans)(?![a-z])))(?:.*[^a-z])?"
    r"(unsubscribed?|opt(?:ed)?[ _-]?out|do[ _-]?not[ _-]?(?:contact|e?mail))"
)

type Headers = tuple[str, ...]  # in which * matches any text


class VendorLayout(Section):
    """The meaning of the columns in one vendor's export, such as Shopify's.

    A column that is not listed is classified by its header and values.
    """

    name: str
    references: tuple[str, ...] = Field(min_length=1)  # the vendor's documentation
    # An export is recognised if it has every header of one of these lists.
    signatures: tuple[Headers, ...] = Field(min_length=1)
    # A regular expression. Its first group is the value of FILE_STATUS_HEADER.
    file_status: str = _DEFAULT_FILE_STATUS
    id: Headers = ()
    updated: Headers = ()
    email: Headers = ()
    phone: Headers = ()
    not_contact: Headers = ()
    consent: Headers = ()
    opt_out: Headers = ()
    deleted: Headers = ()
    # Opt-out columns that count only in a file without a `consent` column.
    fallback_opt_out: Headers = ()
    ignored: Headers = ()
    yes: dict[str, tuple[str, ...]] = {}  # by header: any non-standard values that mean true

    def get_yes_values(self, header: str) -> tuple[str, ...]:
        """Return the vendor's non-standard values that mean true in the column `header`, if any."""
        return next(
            (values for name, values in self.yes.items() if matches_any_pattern(header, [name])), ()
        )


def matches_any_pattern(header: str, patterns: Iterable[str]) -> bool:
    """Return whether `header` matches one of the wildcard `patterns`, after both are normalized."""
    key = normalize_header(header)
    return any(fnmatchcase(key, normalize_header(pattern)) for pattern in patterns)


@cache
def load_layouts() -> tuple[VendorLayout, ...]:
    """Load the layout of every vendor from this package's TOML files."""
    paths = sorted(files(__package__).iterdir(), key=lambda path: path.name)
    return tuple(
        VendorLayout(**tomllib.loads(path.read_text(encoding="utf-8")))
        for path in paths
        if path.name.endswith(".toml")
    )


@lru_cache(maxsize=64)
def recognise_vendor(headers: tuple[str, ...]) -> VendorLayout | None:
    """Return the layout of the vendor whose export has `headers`, or None if there is none.

    Each layout has `signatures`: lists of headers that identify its exports. The layout with the
    most lists that are entirely in `headers` is returned.
    """
    keys = set(map(normalize_header, headers))

    def count_signatures(layout: VendorLayout) -> int:
        return sum(keys.issuperset(map(normalize_header, names)) for names in layout.signatures)

    return max(filter(count_signatures, load_layouts()), key=count_signatures, default=None)


def derive_status_column(file_name: str, headers: Iterable[str]) -> dict[str, str]:
    """Return `{FILE_STATUS_HEADER: status}` if `file_name` states its rows' status, or else {}.

    For example, `unsubscribed.csv` states "unsubscribed". `headers` identify the vendor, whose
    layout may have its own pattern for file names.
    """
    vendor = recognise_vendor(tuple(headers))
    pattern = vendor.file_status if vendor else _DEFAULT_FILE_STATUS
    match = re.search(pattern, PurePosixPath(file_name).name.casefold())
    return {FILE_STATUS_HEADER: match[1]} if match else {}
