"""Guards against an opt-out that matches no record because a file's encoding was misdetected."""

from collections.abc import Iterable, Iterator

from topeka.config.project import Project
from topeka.config.source import Source
from topeka.config.toml import format_toml_value
from topeka.consent.records.file_order import FileOrder
from topeka.errors import SourceError
from topeka.relations import Relations
from topeka.sources.reading import Input, detect_encoding, find_inputs


def validate_list_encodings(relations: Relations, project: Project) -> None:
    """Raise SourceError if a misdetected encoding may keep a list entry from matching.

    That is so if a suppression list entry with a non-ASCII id or email matches no record, and a
    list file or consumer file without an `encoding` setting was detected as other than UTF.
    """
    if not relations.fetch_value(
        "SELECT count(*) FROM list_entries ANTI JOIN ledger_matches USING (entry_key) "
        "WHERE is_non_ascii"
    ):
        return
    sources = {"suppression": project.settings.suppression, "consumers": project.consumers}
    for section, source in sources.items():
        if not source or source.encoding:
            continue
        inputs = find_inputs(source, project.root)
        for name, encoding in _iterate_non_unicode_inputs(inputs, source):
            raise SourceError(
                "Some ids or emails on the suppression list have non-ASCII characters and match no "
                f"record. The detected encoding of {name}, {encoding}, may be wrong. Save the file "
                f"as UTF-8, or set its encoding under [{section}]. If the detected encoding is "
                "correct, write:\n"
                f"  encoding = {format_toml_value(encoding)}"
            )


def validate_consumer_encodings(project: Project, files: FileOrder) -> None:
    """Raise SourceError if a misdetected encoding may keep an opt-out from matching.

    That is so if `encoding` is not set, an opted-out record has a non-ASCII id or email, and only
    some of the `files` with non-ASCII ids or emails are in a UTF encoding.
    """
    consumers = project.consumers
    names = {file.name for file in files if file.detected_columns.non_ascii}
    has_non_ascii_opt_out = any("refusal" in file.detected_columns.non_ascii for file in files)
    if consumers.encoding or len(names) < 2 or not has_non_ascii_opt_out:
        return
    inputs = [input for input in find_inputs(consumers, project.root) if input.name in names]
    non_unicode_inputs = list(_iterate_non_unicode_inputs(inputs, consumers))
    if 0 < len(non_unicode_inputs) < len(inputs):
        name, encoding = non_unicode_inputs[0]
        raise SourceError(
            f"An opt-out has an id or an email that is not ASCII, and {name} was read as "
            f"{encoding} while other consumer files are in Unicode. If that detected encoding is "
            "wrong, the opt-out may fail to match a record. Save the file as UTF-8."
        )


def _iterate_non_unicode_inputs(
    inputs: Iterable[Input], source: Source
) -> Iterator[tuple[str, str]]:
    """Yield the name and the detected encoding of each input that is not in a UTF encoding."""
    for input in inputs:
        encoding = detect_encoding(input, source)
        if encoding and not encoding.startswith("utf"):
            yield input.name, encoding
