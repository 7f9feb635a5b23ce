"""Reading the identity columns of consumer records: id, contacts, consent and update time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from topeka.classification.classifier import Classification, Role, classify_columns
from topeka.classification.vocabulary import NULL_TEXTS
from topeka.config.consumers import Consumers
from topeka.config.headers import normalize_header
from topeka.consent.columns import ConsentColumn, list_consent_columns
from topeka.consent.missing_settings import collect_detected_columns
from topeka.identity.identifiers import compute_identifiers, find_non_ascii_rows
from topeka.identity.keys import Mask, to_string_array
from topeka.schemas.score_file import (
    CONSUMER_ID,
    CONTACTS,
    EMAIL,
    FORMAT,
    PHONE,
    UPDATED,
    UPDATED_DAY_FIRST,
    ConsentStatus,
)
from topeka.sources.parsing.dates import DAY_FIRST, MONTH_FIRST, parse_timestamps
from topeka.sources.parsing.values import to_strings, trim_strings
from topeka.sources.raw_rows import to_mask
from topeka.sources.reading import Batch, Column, Input, InputSplit, split_input
from topeka.storage.manifest import DetectedColumns

# The labels of these columns in a batch.
_ID, TIME = "@id", "@updated"

_MISSING_CONSENT_HINT = (
    'If only some files have it, move it to opt_out = { column = "…", yes = ["no"] }.'
)


@dataclass(frozen=True)
class Identities:
    """The ids, contacts, consent statuses and update times of one batch of records."""

    records: pa.Table  # the ids and keys, and any contacts, consent statuses and times
    detected_columns: list[DetectedColumns]  # for each of the batch's spans
    has_invalid_time: Mask  # where `updated` holds something other than a time
    is_malformed: Mask
    phone_region: str


@dataclass(frozen=True)
class IdentityReader:
    """A reader of the id, contact, consent and `updated` columns that [consumers] names."""

    consumers: Consumers
    hashes_contacts: bool = True  # hashing takes longer than the prediction
    lenient: bool = False  # whether a file may lack any column but the id

    @cached_property
    def consent_columns(self) -> list[ConsentColumn]:
        return list_consent_columns(self.consumers)

    @property
    def digest(self) -> str:
        """A hash of the settings with which the id, contact, consent and time columns are read."""
        excluded_settings = {"source", "carry", "audit", "not_opt_out", "opt_out"}
        excluded_settings |= {"age", "birth_year", "birth_date", "unknown_age", "as_of"}
        digest_inputs = (
            FORMAT,
            self.consumers.model_dump(exclude=excluded_settings),
            self.consent_columns,
        )
        return sha256(repr(digest_inputs).encode()).hexdigest()

    @cached_property
    def contact_headers(self) -> dict[str, tuple[str, ...]]:
        """The headers of the exported contact columns, by default `email` and `phone`."""
        consumers = self.consumers
        excluded_keys = set(map(normalize_header, consumers.not_contact))
        configured_headers = {EMAIL: consumers.email, PHONE: consumers.phone}
        return {
            kind: headers or tuple({kind} - excluded_keys)
            for kind, headers in configured_headers.items()
        }

    @property
    def columns(self) -> list[Column]:
        """The columns to request from the source."""
        consumers = self.consumers
        columns = [Column(_ID, consumers.id, "id", "Correct [consumers] id.")]
        configured_headers = {*consumers.email, *consumers.phone}
        columns += [
            Column(f"@{kind} {header}", (header,), "text", required=header in configured_headers)
            for kind, headers in self.contact_headers.items()
            for header in headers
        ]
        # Read as text, so that `missing` cannot turn a consent value into an empty one.
        columns += [
            Column(
                column.status_column_name,
                (column.header,),
                "text",
                _MISSING_CONSENT_HINT,
                column.is_consent,
            )
            for column in self.consent_columns
        ]
        if consumers.updated:
            columns.append(Column(TIME, (consumers.updated,), "text"))
        if self.lenient:
            return [replace(column, required=column.name == _ID) for column in columns]
        return columns

    def split_input(
        self, input: Input, columns: Sequence[Column] = (), missing: Sequence[str] = ()
    ) -> Iterator[InputSplit]:
        """Yield the input splits of `input`, to be read with the [consumers] settings.

        `columns` are the columns to request. They default to `self.columns`, and must include
        those. `missing` lists the texts that stand for a missing value.
        """
        return split_input(
            input,
            self.consumers,
            columns or self.columns,
            missing,
            reads_all_columns=True,
            reads_file_status=True,
        )

    def read_identities(self, batch: Batch) -> Identities:
        """Return the identifiers, consent statuses, times and detected columns of `batch`."""
        frame = batch.frame
        ids = to_string_array(batch.frame[_ID])
        region = self.consumers.phone_region
        classification = classify_columns(batch.raw_columns, region, ids, self._configured_roles)
        exported_contacts = {
            kind: [
                to_string_array(frame[f"@{kind} {header}"])
                for header in headers
                if f"@{kind} {header}" in frame
            ]
            for kind, headers in self.contact_headers.items()
        }
        other_contacts = {
            kind: self._find_other_contacts(batch, classification, kind) for kind in CONTACTS
        }
        emails, phones = (
            [*exported_contacts[kind], *other_contacts[kind].values()] for kind in CONTACTS
        )
        hashed_emails, hashed_phones = (emails, phones) if self.hashes_contacts else ([], [])
        records = compute_identifiers(ids, hashed_emails, hashed_phones, region)
        records[CONSUMER_ID] = ids
        records |= {
            kind: _join_contacts(columns) for kind, columns in exported_contacts.items() if columns
        }
        is_malformed = batch.is_malformed
        for consent_column in self.consent_columns:
            statuses = np.full(len(frame), ConsentStatus.UNREAD, np.uint8)
            if consent_column.status_column_name in frame:
                parsed_statuses = consent_column.interpret_column(
                    frame[consent_column.status_column_name]
                )
                statuses[~is_malformed] = parsed_statuses[~is_malformed]
            records[consent_column.status_column_name] = statuses
        has_invalid_time = np.zeros(len(frame), bool)
        date_orders = dict[str, Mask]()
        if self.consumers.updated:
            records[UPDATED], records[UPDATED_DAY_FIRST], has_invalid_time, date_orders = (
                self._parse_updated_column(frame)
            )
            # The time of a malformed row is unknown, so it counts as the latest.
            records[UPDATED][is_malformed] = records[UPDATED_DAY_FIRST][is_malformed] = np.inf
        non_ascii = _find_non_ascii_records(
            [ids, *emails], [records[column.status_column_name] for column in self.consent_columns]
        )
        has_email = bool(emails) or pc.any(pc.match_substring(ids[:100], "@")).as_py()
        batch_columns = DetectedColumns(
            contacts={
                kind for kind, is_present in (("email", has_email), ("phone", phones)) if is_present
            },
            personal_contacts={
                header
                for columns in other_contacts.values()
                for header, values in columns.items()
                if values.null_count < len(values)
            },
            shared_contacts=set(classification.list_headers(Role.REPEATING_CONTACT)),
            configured_keys={
                normalize_header(column.header)
                for column in self.consent_columns
                if column.status_column_name in frame
            },
        )
        detected_columns = [
            batch_columns
            | collect_detected_columns(classification, span)
            | DetectedColumns(
                date_orders={
                    order for order, row_mask in date_orders.items() if row_mask[span].any()
                },
                non_ascii={kind for kind, row_mask in non_ascii.items() if row_mask[span].any()},
            )
            for _, span in batch.spans
        ]
        return Identities(
            pa.table(records), detected_columns, has_invalid_time, is_malformed, region
        )

    @cached_property
    def _configured_roles(self) -> dict[str, Role]:
        consumers = self.consumers
        ignored_headers = [
            *consumers.id,
            *consumers.not_contact,
            *filter(None, [consumers.updated]),
        ]
        return (
            dict.fromkeys(consumers.email, Role.EMAIL)
            | dict.fromkeys(consumers.phone, Role.PHONE)
            | dict.fromkeys(
                [*ignored_headers, *(column.header for column in self.consent_columns)],
                Role.IGNORED,
            )
        )

    def _find_other_contacts(
        self, batch: Batch, classification: Classification, kind: str
    ) -> dict[str, pa.Array]:
        """Return the detected columns of `kind` ("email" or "phone") in `batch`, by header.

        Columns that are exported are omitted. The rest are used only to link ids and match
        opt-outs.
        """
        exported_keys = set(map(normalize_header, self.contact_headers[kind]))
        return {
            header: trim_strings(to_strings(batch.raw_columns[header]))
            for header in classification.list_headers(Role[kind.upper()])
            if normalize_header(header) not in exported_keys
        }

    def _parse_updated_column(
        self, frame: pd.DataFrame
    ) -> tuple[np.ndarray, np.ndarray, Mask, dict[str, Mask]]:
        """Parse the `updated` column of `frame` in month-first and in day-first order.

        Returns four items. The first two are the Unix timestamps in each order, using the other
        order where one fails. The third is a mask of the non-empty values that neither order
        parses. The fourth maps each order to a mask of the values that only it parses, and "either"
        to a mask of those that the two parse differently.
        """
        text = (
            to_string_array(frame[TIME])
            if TIME in frame
            else pa.nulls(len(frame), pa.large_string())
        )
        date_order = self.consumers.date_order
        month_first, day_first = parse_timestamps(
            text, (date_order or MONTH_FIRST, date_order or DAY_FIRST)
        )
        month_first_failed = np.isnan(month_first)
        day_first_failed = np.isnan(day_first)
        is_blank = to_mask(pc.is_in(pc.utf8_lower(text.fill_null("")), pa.array(NULL_TEXTS)))
        masks_by_order = {
            MONTH_FIRST: day_first_failed & ~month_first_failed,
            DAY_FIRST: month_first_failed & ~day_first_failed,
            "either": ~month_first_failed & ~day_first_failed & (month_first != day_first),
        }
        times = (
            np.where(month_first_failed, day_first, month_first),
            np.where(day_first_failed, month_first, day_first),
        )
        return *times, month_first_failed & day_first_failed & ~is_blank, masks_by_order


def _find_non_ascii_records(
    identifiers: Sequence[pa.Array], statuses: Sequence[np.ndarray]
) -> dict[str, Mask]:
    """Return two masks of the records with a non-ASCII value in any of `identifiers`.

    The key "record" has all such records. The key "refusal" has those that are also an opt-out in
    one of the consent `statuses` columns.
    """
    is_non_ascii = find_non_ascii_rows(identifiers, len(identifiers[0]))
    is_opt_out = np.any([status & ConsentStatus.OPT_OUT.value for status in statuses], axis=0)
    return {"record": is_non_ascii, "refusal": is_non_ascii & is_opt_out}


def _join_contacts(columns: Sequence[pa.Array]) -> pa.Array:
    """Join the non-null values of `columns` in each row with semicolons."""
    combined, separator = columns[0], pa.scalar("; ", pa.large_string())
    for column in columns[1:]:
        combined = pc.coalesce(
            pc.binary_join_element_wise(combined, column, separator), combined, column
        )
    return combined
