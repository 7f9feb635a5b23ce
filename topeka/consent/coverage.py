"""Guards against undetected opt-outs. Each error message gives the setting that fixes it."""

from collections.abc import Collection, Iterable
from functools import reduce
from operator import or_

from topeka.config.consumers import Consumers
from topeka.config.headers import normalize_header
from topeka.config.project import Project
from topeka.config.toml import format_toml_value
from topeka.consent.columns import list_consent_columns
from topeka.consent.encodings import validate_consumer_encodings, validate_list_encodings
from topeka.consent.missing_settings import find_missing_settings
from topeka.consent.records.file_order import FileOrder, FileOrders
from topeka.consent.statuses import count_order_dependent_opt_outs
from topeka.errors import SourceError
from topeka.formatting import format_person_count
from topeka.identity.entries import Kind
from topeka.relations import Relations
from topeka.sources.parsing.dates import strip_dates
from topeka.storage.manifest import ConsumerFile, DetectedColumns


def validate_coverage(relations: Relations, project: Project, orders: FileOrders) -> None:
    """Raise SourceError if the settings or the files could cause an opt-out to be missed.

    Requires the relations of `resolve_opt_outs`.
    """
    consumers, files = project.consumers, orders.chosen
    _require_settings(consumers, files)
    _require_no_dropped_columns(consumers, files)
    _require_consistent_contacts(consumers, files)
    _require_list_contact_columns(relations, files)
    validate_list_encodings(relations, project)
    validate_consumer_encodings(project, files)
    for index, count in count_order_dependent_opt_outs(relations).items():
        raise build_ambiguous_order_error(consumers, files, orders.possible_orders[index], count)


def _require_settings(consumers: Consumers, files: Collection[ConsumerFile]) -> None:
    """Raise SourceError if a consent or opt-out column is not configured, or is in no file."""
    detected_columns = reduce(or_, {file.detected_columns for file in files}, DetectedColumns())
    missing_settings = find_missing_settings(consumers, detected_columns)
    if headers := missing_settings.headers:
        first_file = next(
            file
            for file in files
            if find_missing_settings(consumers, file.detected_columns).headers
        )
        not_opt_out_value = format_toml_value([*consumers.not_opt_out, *headers])
        raise SourceError(
            f"{first_file.name} seems to have consent or opt-out data in "
            f"{' and '.join(map(repr, headers))}, which the settings do not list. "
            f"Under [consumers], write:\n"
            + "".join(f"  {line}\n" for line in missing_settings.lines)
            + "".join(
                f"The name '{header}' is ambiguous. Use consent if a yes in it allows advertising, "
                "and opt_out if a yes forbids it.\n"
                for header in headers
                if header in detected_columns.ambiguous
            )
            + f"Or, if it does not affect advertising:\n  not_opt_out = {not_opt_out_value}"
        )
    has_records = any(file.score_files for file in files)
    for column in list_consent_columns(consumers):
        if has_records and normalize_header(column.header) not in detected_columns.configured_keys:
            raise SourceError(
                f"The consumer source has no column '{column.header}'. Add it, or correct "
                f"[consumers] {column.setting}."
            )


def _require_no_dropped_columns(consumers: Consumers, files: FileOrder) -> None:
    """Raise SourceError if a file lacks a consent or opt-out column that its predecessor has.

    Its predecessor is the previous file whose name differs only in dates and numbers. If the file
    has another configured column instead, the error gives the `aliases` setting for a rename.
    """
    headers_by_key = {
        normalize_header(column.header): column.header for column in list_consent_columns(consumers)
    }
    latest_by_series: dict[str, ConsumerFile] = {}
    for file in (file for file in files if file.score_files):
        series = strip_dates(file.name)
        previous = latest_by_series.get(series, file)
        latest_by_series[series] = file
        previous_keys = previous.detected_columns.configured_keys
        current_keys = file.detected_columns.configured_keys
        if dropped_keys := previous_keys - current_keys:
            header = headers_by_key[min(dropped_keys)]
            message = (
                f"{file.name} has no column '{header}', but the earlier file {previous.name} has "
                "it, so opt-outs may be missing. Export the file again with that column."
            )
            if added_keys := current_keys - previous_keys:
                new_header = headers_by_key[min(added_keys)]
                aliases = dict(consumers.aliases) | {new_header: header}
                message += (
                    f" If '{new_header}' is its new name, remove that name from opt_out or "
                    f"deleted, and write under [consumers]:\n"
                    f"  aliases = {format_toml_value(aliases)}"
                )
            raise SourceError(message)


def _require_consistent_contacts(consumers: Consumers, files: FileOrder) -> None:
    """Raise SourceError if a detected email or phone column is classified inconsistently.

    That is so if many customers share each of its values in some of `files`, while in others its
    values seem to be the customers' own.
    """
    file_by_shared_header = {
        normalize_header(header): file.name
        for file in files
        for header in file.detected_columns.shared_contacts
    }
    for file in files:
        for header in sorted(file.detected_columns.personal_contacts):
            if other_name := file_by_shared_header.get(normalize_header(header)):
                raise SourceError(
                    f"Many customers share each value of '{header}' in {other_name}, but not in "
                    f"{file.name}. If it holds somebody else's contacts, write under [consumers]:\n"
                    f"  not_contact = {format_toml_value([*consumers.not_contact, header])}\n"
                    "If it holds the customers' own, add it to [consumers] email or phone."
                )


def _require_list_contact_columns(relations: Relations, files: Iterable[ConsumerFile]) -> None:
    """Raise SourceError if a file has no column with which to match a suppression list entry.

    An example is an entry with only an email, and a consumer file without an email column.
    """
    # Each combination of kinds that some entry has.
    query = "SELECT DISTINCT bit_or(kind) FROM list_entries GROUP BY entry_key ORDER BY 1"
    kind_combinations = relations.fetch_array(query).tolist()
    for file in (file for file in files if file.score_files):
        detected_columns = file.detected_columns
        available_kinds = Kind.ID | sum(
            Kind[contact.upper()] for contact in detected_columns.contacts
        )
        for kinds in (kinds for kinds in kind_combinations if not kinds & available_kinds):
            contact = "email" if kinds & Kind.EMAIL else "phone"
            raise SourceError(
                f"The suppression list identifies people by {contact}, but {file.name} has no "
                f"column '{contact}' to match against. Set [consumers] {contact} to the header of "
                "that column, or list the people by id."
            )


def build_ambiguous_order_error(
    consumers: Consumers, chosen_order: FileOrder, other_order: FileOrder, person_count: int
) -> SourceError:
    """Return the error for consumer records whose chronological order is ambiguous.

    `chosen_order` and `other_order` are both possible, and give different latest records for
    `person_count` ids. The message names the settings that remove the ambiguity.
    """
    first_file, second_file = next(
        pair for pair in zip(chosen_order, other_order, strict=True) if pair[0] != pair[1]
    )
    format_hint = 'date_format = "%m/%d/%Y" if the month comes first, or "%d/%m/%Y" if the day does'
    if first_file.name == second_file.name:
        cause = (
            f"The day and month order is ambiguous in '{consumers.updated}' of {first_file.name}"
        )
        remedy = f"Under [consumers], add {format_hint}."
    else:
        cause = (
            f"The file names do not show whether {first_file.name} or {second_file.name} is newer"
        )
        remedy = (
            'Under [consumers], add updated = "the column with the time of each record". Or put a '
            f"date such as 2027-01-31 in every file name. If the day and month order is "
            f"ambiguous, add {format_hint}."
        )
    return SourceError(
        f"{cause}, and this determines the latest record of "
        f"{format_person_count(person_count)}. {remedy}"
    )
