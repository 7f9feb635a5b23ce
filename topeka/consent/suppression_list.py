"""Reading the suppression list, and the identifier columns of any list of people."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from topeka.classification.classifier import Role, classify_columns
from topeka.classification.headers import is_contact_header
from topeka.config.consumers import PersonSource
from topeka.config.headers import normalize_header
from topeka.config.project import Project
from topeka.errors import SourceError, TopekaError, TransientError
from topeka.identity.entries import EMPTY_ENTRIES, build_entries, hash_entry_keys
from topeka.identity.identifiers import find_non_ascii_rows
from topeka.identity.keys import to_string_array
from topeka.sources.parsing.values import to_strings, trim_strings
from topeka.sources.reading import (
    Batch,
    Column,
    ColumnMatcher,
    Input,
    InputSplit,
    find_inputs,
    split_input,
)

Columns = list[pa.Array]

# These mark the header row of a list.
CONTACT_COLUMNS = ColumnMatcher("@contact ", is_contact_header)
_LOOKS_LIKE_ID = re.compile(
    r"(^|[ _-]|customer|consumer|user)id$|(customer|member)[ _-]?(number|no)$"
)
# Whether an entry's id or email would be garbled if a file were read in the wrong encoding.
_NON_ASCII = "is_non_ascii"
_EMPTY_LIST = EMPTY_ENTRIES.append_column(_NON_ASCII, pa.array([], pa.bool_()))


@dataclass(frozen=True)
class SuppressionList:
    entries: pa.Table
    problem: TopekaError | None = None  # why the list may be incomplete


def read_suppression_list(project: Project) -> SuppressionList:
    """Return all readable entries of the suppression list, with the first error, if any.

    Reading continues after an error, so that one damaged file does not hide the entries of the
    others. An unusable row or column that might identify a person also counts as an error.
    """
    if not (source := project.settings.suppression):
        return SuppressionList(_EMPTY_LIST)
    columns = list_identifier_columns(project, source)
    parts, errors, inputs = [_EMPTY_LIST], list[TopekaError](), []
    try:
        if not (inputs := find_inputs(source, project.root, errors.append)):
            raise SourceError(f"No file matches {source.source}. Restore it, or correct the path.")
    except (SourceError, TransientError) as error:
        errors.append(error)
    for input in inputs:
        try:
            for input_split in iterate_list_splits(input, source, columns):
                entries, warnings = _read_entries(
                    input_split, project.consumers.phone_region, source
                )
                parts.append(entries)
                errors += [SourceError(f"{input.name} {warning}") for warning in warnings]
        except (SourceError, TransientError) as error:
            errors.append(error)
    if not errors:
        return SuppressionList(pa.concat_tables(parts))
    problem = type(errors[0])(f"Cannot read all of the suppression list. {errors[0]}")
    return SuppressionList(pa.concat_tables(parts), problem)


def list_identifier_columns(project: Project, source: PersonSource) -> list[Column]:
    """Return the identifier columns that `source` configures, or else those of [consumers]."""
    consumers = project.consumers
    ids = [source.id] if source.id else [consumers.id, ("consumer_id",)]  # as exported
    columns = [
        Column(f"@id {index}", headers, "id", required=bool(source.id))
        for index, headers in enumerate(dict.fromkeys(ids))
    ]
    for kind, configured_headers, default_headers in (
        ("email", source.email, consumers.email),
        ("phone", source.phone, consumers.phone),
    ):
        columns += [
            Column(f"@{kind} {header}", (header,), "text", required=bool(configured_headers))
            for header in configured_headers or default_headers
        ]
    return columns


def iterate_list_splits(
    input: Input, source: PersonSource, columns: Sequence[Column]
) -> Iterator[InputSplit]:
    """Yield the input splits of a list, with all columns so that contacts can be detected."""
    input_split = None
    for input_split in split_input(
        input, source, columns, matchers=[CONTACT_COLUMNS], reads_all_columns=True
    ):
        yield input_split
    if input_split is None:  # with no rows, require a known header: the line may be an entry
        yield from split_input(input, source, columns, matchers=[CONTACT_COLUMNS])


def select_identifiers(
    batch: Batch, source: PersonSource, region: str, detects_contacts: bool = True
) -> tuple[Columns, Columns, Columns]:
    """Return three lists with the id columns, email columns and phone columns of `batch`.

    If `detects_contacts` is true, columns that `source` does not name are included if they are
    classified as emails or phones. `region` applies to phones without a country code.
    """
    columns: dict[str, Columns] = {"@id": [], "@email": [], "@phone": []}
    used_headers = [*source.id, *source.not_contact]
    for label, values in batch.frame.items():
        kind, _, header = str(label).partition(" ")
        if kind in columns:
            columns[kind].append(to_string_array(values))
            used_headers.append(header)
    if detects_contacts:
        roles = dict.fromkeys(used_headers, Role.IGNORED)
        classification = classify_columns(batch.raw_columns, region, None, roles, is_list=True)
        for kind, role in (("@email", Role.EMAIL), ("@phone", Role.PHONE)):
            headers = classification.list_headers(role)
            columns[kind] += [
                to_string_array(trim_strings(to_strings(batch.raw_columns[header])))
                for header in headers
            ]
    return columns["@id"], columns["@email"], columns["@phone"]


def _read_entries(
    input_split: InputSplit, region: str, source: PersonSource
) -> tuple[pa.Table, list[str]]:
    """Return the suppression list entries in `input_split`, and a list of warnings.

    The table has one row per id, email or phone. Each warning describes an ignored id column or
    unusable rows, because of which an opt-out may be missed.
    """
    batch, warnings = input_split.read_batch(), []
    ids, emails, phones = select_identifiers(batch, source, region)
    if not (ids or source.email or source.phone):
        warnings += [
            f"has a column '{header}' that would be ignored. Name the columns to use with "
            "[suppression] id, email and phone."
            for header in input_split.headers
            if _LOOKS_LIKE_ID.search(normalize_header(header))
        ]
    entries = build_entries(ids, emails, phones, region)
    entry_rows = entries["entry_key"].to_numpy()
    is_unusable = np.ones(len(batch.row_numbers), bool)
    is_unusable[entry_rows] = False
    is_unusable[batch.validation_errors["position"].to_numpy(np.int64)] = True
    if rows := batch.row_numbers[is_unusable].tolist():
        row_list = ", ".join(map(str, rows[:5])) + (" and others" if len(rows) > 5 else "")
        id_header = "+".join(input_split.options.columns[0].headers)
        warnings.append(
            f"has no usable id, email or phone in row {row_list}. Each row needs one, in a column "
            f"'{id_header}', 'email' or 'phone', or one that [suppression] names. A phone without "
            "a country code must fit [consumers] phone_region."
        )
    is_non_ascii = find_non_ascii_rows([*ids, *emails], len(batch.row_numbers))
    entries = hash_entry_keys(entries).append_column(_NON_ASCII, [is_non_ascii[entry_rows]])
    # Each email in a malformed row is an entry, regardless of its column.
    malformed_entries = hash_entry_keys(build_entries([], [batch.malformed_values], [], region))
    malformed_entries = malformed_entries.append_column(
        _NON_ASCII, pa.repeat(False, len(malformed_entries))
    )
    return pa.concat_tables([entries, malformed_entries]), warnings
