"""Reading the current consumer source, for commands that cannot wait for a successful scoring run.

Unchanged files are loaded from their score files. Of the other files, only the identity columns are
read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from topeka.config.project import Project
from topeka.consent.records.identity_columns import IdentityReader
from topeka.consent.records.writer import write_records
from topeka.erasure.tombstones import Tombstones
from topeka.errors import SourceError, TopekaError
from topeka.parallel import map_in_threads
from topeka.sources.reading import Input, find_inputs
from topeka.sources.split_groups import SplitGroup, group_splits
from topeka.storage.manifest import ConsumerFile, Manifest
from topeka.storage.scores.parquet import get_score_directory, select_cached_files


@dataclass(frozen=True)
class CurrentSource:
    """The consumer files that could be read, and the errors from those that could not."""

    files: list[ConsumerFile]
    problems: list[TopekaError]  # why files or rows may be missing


@dataclass(frozen=True)
class IdentityWriter:
    """A writer of score files with only the ids, contacts, consent statuses and update times.

    If `is_anonymous` is true, the text of the ids and contacts is omitted, and only their keys are
    written.
    """

    reader: IdentityReader
    tombstones: Tombstones
    directory: Path
    is_anonymous: bool = False

    def read_input(self, input: Input) -> CurrentSource:
        """Write the score files of `input`, and return its ConsumerFile and the first read error.

        After an error, such as a missing column, `input` is read again with only the id column
        required, so that its opt-outs still apply.
        """
        errors = []
        for reader in (self.reader, replace(self.reader, lenient=True)):
            file = ConsumerFile(name=input.name)
            try:
                for partial_file in self._write_split_groups(reader, input):
                    file += partial_file
                break
            except TopekaError as error:
                errors.append(error)
        return CurrentSource([file], errors[:1])

    def _write_split_groups(self, reader: IdentityReader, input: Input) -> Iterator[ConsumerFile]:
        return map_in_threads(
            partial(self._write_split_group, reader), group_splits(reader.split_input(input))
        )

    def _write_split_group(self, reader: IdentityReader, split_group: SplitGroup) -> ConsumerFile:
        identities = reader.read_identities(batch := split_group.read_batch())
        [file] = write_records(
            self.directory, batch, identities, self.tombstones, is_anonymous=self.is_anonymous
        )
        return file.replace_fields(score_files=(str(self.directory / file.score_files[0]),))


def read_current_source(
    project: Project, manifest: Manifest, tombstones: Tombstones, scratch_directory: Path
) -> CurrentSource:
    """Return the current consumer files, reusing the score files of those that are unchanged.

    Changed files are written to `scratch_directory`. Read errors are returned, not raised.
    """
    writer = IdentityWriter(IdentityReader(project.consumers), tombstones, scratch_directory)
    reusable_files = manifest.files if manifest.identity_digest == writer.reader.digest else ()
    cached_files = {
        file.name: file
        for file in select_cached_files(get_score_directory(project), reusable_files)
    }
    errors: list[TopekaError] = []
    try:
        inputs = find_inputs(project.consumers, project.root, errors.append)
    except TopekaError as error:
        inputs = []
        errors.append(error)
    if manifest.files and not inputs and not errors:
        source_name = project.consumers.source
        errors.append(
            SourceError(f"No file matches {source_name}. Add one, or correct [consumers] source.")
        )

    def read_if_changed(input: Input) -> CurrentSource:
        file = cached_files.get(input.name)
        try:
            if file and file.fingerprint and file.fingerprint == input.get_fingerprint():
                return CurrentSource([file], [])
        except TopekaError as error:
            return CurrentSource([], [error])
        return writer.read_input(input)

    files = dict(cached_files) if errors else {}
    for source in map_in_threads(read_if_changed, inputs):
        files |= {file.name: file for file in source.files}
        errors += source.problems
    return CurrentSource(list(files.values()), errors)
