"""Finding the files, or the SQL table, that a source names."""

import lzma
import os
import re
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from gzip import BadGzipFile
from pathlib import Path
from stat import S_ISREG
from typing import IO
from urllib.parse import unquote
from zipfile import BadZipFile, ZipFile

import xxhash

from topeka.config.credentials import is_variable_name
from topeka.config.source import Source
from topeka.errors import SourceError, TopekaError, TransientError, log
from topeka.sources.files import s3
from topeka.sources.files.archives import are_table_parts, list_tables
from topeka.sources.files.globbing import DirectoryLister, find_matching_files

MAX_SAMPLE_FILES = 10
SETTLE_SECONDS = 2.0  # how long a file that looks incomplete must stay unchanged

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_DECOMPRESSION_ERRORS = (EOFError, BadZipFile, zlib.error, lzma.LZMAError, NotImplementedError)
_BAD_STREAM_ERRORS = (BadGzipFile, OSError)  # bzip2 has no error of its own


@dataclass(frozen=True)
class Input:
    """One file, one of several tables in a ZIP archive, or one SQL table or query."""

    name: str
    path: str = ""  # absolute, or s3://…; empty for SQL
    base_directory: str = ""  # for SQL: the base of a relative SQLite path
    member: str = ""  # the table's name in the archive at `path`, if that holds several
    largest_member: str = ""  # of those tables, whose columns the others must share

    @property
    def is_archive(self) -> bool:
        return self.path.lower().endswith(".zip")

    def select_member(self, member: str) -> Input:
        """Return the input for the table `member` of the same archive."""
        archive_name = self.name.removesuffix(f"/{self.member}")
        return replace(self, name=f"{archive_name}/{member}", member=member)

    @property
    def partitions(self) -> dict[str, str]:
        """The partition columns and values in the path, which Spark and Hive write as directories
        such as `state=KS`.
        """
        pairs = re.findall(r"([^/=]+)=([^/]*)/", self.name) if self.path else []
        return {unquote(name): unquote(value).replace(_HIVE_NULL, "") for name, value in pairs}

    def get_fingerprint(self) -> str | None:
        """Return a string that changes whenever the file does, or None for a SQL input.

        It consists of a local file's size, timestamps and inode, or an S3 object's size and ETag.
        Raises SourceError if the path is not a regular file.
        """
        if not self.path:
            return None
        with self._translate_errors():
            if s3.is_s3_url(self.path):
                return s3.get_fingerprint(self.path)
            status = Path(self.path).stat()
        if not S_ISREG(status.st_mode):
            raise SourceError(
                f"{self.name} is not a regular file. Write its contents to a file first."
            )
        return f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}-{status.st_ino}"

    def compute_digest(self) -> str | None:
        """Return a hash of the file's content, or None for a SQL input.

        The hash includes any partition directories in the path, such as `state=KS`.
        """
        if not self.path:
            return None
        hasher = xxhash.xxh3_128("".join(map(repr, self.partitions.items())).encode())
        with self.open_member() if self.member else self.open_file() as file:
            while block := file.read(1 << 20):
                hasher.update(block)
        return hasher.hexdigest()

    @contextmanager
    def open_file(self) -> Iterator[IO[bytes]]:
        """Open the file at `path`. A decompression error in the block becomes a SourceError."""
        with (
            self._translate_errors(),
            s3.open_object(self.path)
            if s3.is_s3_url(self.path)
            else Path(self.path).open("rb") as file,
        ):
            try:
                yield file
            except (*_DECOMPRESSION_ERRORS, OSError) as error:
                if isinstance(error, OSError) and (
                    error.errno or type(error) not in _BAD_STREAM_ERRORS
                ):
                    raise  # the disk or the network, not the content
                raise self.build_corruption_error(
                    "compressed with gzip, bzip2, xz or ordinary ZIP"
                ) from None

    @contextmanager
    def open_member(self) -> Iterator[IO[bytes]]:
        """Open this input's table in the archive. The stream's `name` is the member's."""
        with self.open_file() as file, ZipFile(file) as archive:
            name = self.member or self._get_only_table(archive)
            if name not in archive.NameToInfo:
                raise TransientError(f"{self.name} was removed while it was being read.")
            if archive.getinfo(name).flag_bits & 1:
                raise SourceError(f"{self.name} is password-protected. Extract it first.")
            yield archive.open(name)

    def _get_only_table(self, archive: ZipFile) -> str:
        """Return the name of the only table in `archive`, or raise SourceError."""
        if len(tables := list_tables(archive)) != 1:
            raise SourceError(
                f"{self.name} contains {len(tables)} tables. An archive must contain one table, or "
                "parts of one table with the same extension. Extract it, and specify the files to "
                "read."
            )
        if len(archive.namelist()) > 1:
            log.debug("Skipped the files in %s that are not tables.", self.name)
        return tables[0]

    def wait_for_writer(self, clock: Callable[[], float] = time.time) -> None:
        """Sleep until SETTLE_SECONDS have passed since a local file's last modification.

        A writer that has only paused then changes the file's fingerprint, and the read is retried.
        """
        if self.path and not s3.is_s3_url(self.path):  # S3 writes are atomic
            with self._translate_errors():
                age_seconds = clock() - Path(self.path).stat().st_mtime
            time.sleep(min(SETTLE_SECONDS, max(0, SETTLE_SECONDS - age_seconds)))

    def build_corruption_error(self, expected_format: str) -> SourceError:
        """Return the SourceError that says that this file is not valid `expected_format`.

        If the file was modified in the last SETTLE_SECONDS, sleep first, so that the caller can
        detect that it is still being written.
        """
        self.wait_for_writer()
        return SourceError(
            f"{self.name} is damaged, incomplete or not {expected_format}. Export it again."
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Convert an I/O error in the block to a SourceError, or a TransientError if it is
        retryable.
        """
        if s3.is_s3_url(self.path):
            with s3.translate_errors(self.path):
                yield
            return
        try:
            yield
        except FileNotFoundError:
            if Path(self.path).is_symlink():
                raise SourceError(
                    f"{self.name} is a broken symbolic link. Fix or remove it."
                ) from None
            raise TransientError(f"{self.name} was removed while it was being read.") from None
        except OSError as error:
            raise SourceError(
                f"{self.name} cannot be read ({error.strerror}). Check the file's permissions."
            ) from None


def _raise_error(error: TopekaError) -> None:
    raise error


def find_inputs(
    source: Source, root: Path, on_error: Callable[[TopekaError], None] = _raise_error
) -> list[Input]:
    """Return the files of `source` in natural name order, or its one SQL table or query.

    An archive with several tables gives one input for each, named `archive.zip/member.csv`. The
    error for a directory that cannot be listed is passed to `on_error`. If that returns, the search
    continues.
    """
    if not source.source:
        description = f"table {source.table}" if source.table else "the query"
        if source.url_env and is_variable_name(source.url_env):
            description += f" at ${source.url_env}"
        return [Input(description, base_directory=str(root))]

    def list_entries(directory: str) -> dict[str, bool]:
        try:
            if s3.is_s3_url(directory):
                return s3.list_directory(directory)
            return _list_local_directory(directory)
        except TopekaError as error:
            on_error(error)
            return {}

    if s3.is_s3_url(source.source):
        inputs = [Input(url, url) for url in s3.find_objects(source.source, list_entries)]
    elif "://" in source.source:
        raise SourceError("`source` must be a path or an s3:// URL. For a database, use url_env.")
    else:
        paths = _find_local_files(source.source, root, list_entries)
        inputs = [Input(_format_display_path(path, root), str(path)) for path in paths]
    tables = [table for file in inputs for table in _expand_archive(file)]
    return sorted(tables, key=lambda table: build_natural_sort_key(table.name))


def _expand_archive(input: Input) -> list[Input]:
    """Return an input for each table in `input`, if it is a ZIP archive of parts of one table.

    Otherwise, or if the archive cannot be read, return `[input]`.
    """
    if not input.is_archive:
        return [input]
    try:
        input.get_fingerprint()  # which rejects a pipe, on which `open` would block
        with input.open_file() as file, ZipFile(file) as archive:
            tables = list_tables(archive)
    except TopekaError as error:
        # Reading the input raises it again, without hiding the source's other files.
        log.debug("Could not list the archive: %s", error)
        return [input]
    if not are_table_parts(tables):
        return [input]
    return [replace(input, largest_member=tables[0]).select_member(name) for name in tables]


def select_sample_files(inputs: Sequence[Input]) -> list[Input]:
    """Return up to MAX_SAMPLE_FILES evenly spaced inputs, including the first and the last."""
    step_count = MAX_SAMPLE_FILES - 1
    indices = {step * (len(inputs) - 1) // step_count for step in range(MAX_SAMPLE_FILES) if inputs}
    return [inputs[index] for index in sorted(indices)]


def build_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that compares digit runs numerically, so that `day9` precedes `day10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def _find_local_files(pattern: str, root: Path, list_entries: DirectoryLister) -> set[Path]:
    """Return the files that `pattern` names: a file, directory or glob, relative to `root`."""
    if pattern.startswith("~/"):
        pattern = str(Path(pattern).expanduser())
    literal_path = (root / pattern).absolute()
    try:
        if literal_path.is_dir():
            return set(map(Path, find_matching_files(f"{literal_path}/", "**", list_entries)))
        if literal_path.exists():
            return {literal_path}
    except OSError as error:
        raise SourceError(f"{pattern} cannot be read ({error.strerror}).") from None
    if not re.search(r"[*?]|\[.+\]", pattern):
        raise SourceError(f"There is no file {literal_path}. Correct the path.")
    base_directory = "" if pattern.startswith("/") else f"{root.absolute()}/"
    return set(map(Path, find_matching_files(base_directory, pattern, list_entries)))


def _list_local_directory(directory: str) -> dict[str, bool]:
    """Return whether each entry of `directory` is a directory, by name; {} if it is missing."""
    try:
        with os.scandir(directory) as entries:
            # A broken link, such as one to an unmounted share, fails when it is read.
            return {
                entry.name: entry.is_dir()
                for entry in entries
                if entry.is_dir() or entry.is_file() or entry.is_symlink()
            }
    except FileNotFoundError, NotADirectoryError:
        return {}
    except OSError as error:
        raise SourceError(
            f"The directory {directory} cannot be listed ({error.strerror}), so some files may be "
            "missing. Check its permissions, or change the source pattern to exclude it."
        ) from None


def _format_display_path(path: Path, root: Path) -> str:
    """Format `path` for messages: with forward slashes, and relative to `root` if inside it."""
    name = os.path.normpath(path).removeprefix(os.path.normpath(root.absolute()) + os.sep)
    return os.fsencode(name).decode(errors="backslashreplace").replace(os.sep, "/")
