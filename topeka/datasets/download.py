"""Downloading public files into the user's cache, from their publishers or from a mirror.

Requests contain no project or customer data. A file enters the cache only after its content has
been checked. Its SHA-256 is stored beside it, so that a file that is later corrupted is downloaded
again.
"""

import hashlib
import os
import shutil
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import httpx
import platformdirs
import tenacity
from filelock import FileLock

from topeka.datasets.public_files import PublicFile
from topeka.errors import SourceError, log
from topeka.progress import show_download

MIRROR_VARIABLE, CACHE_VARIABLE = "TOPEKA_MIRROR", "TOPEKA_CACHE_DIR"
MAX_ATTEMPTS = 4
RETRY_DELAY_SECONDS = 1.0  # before the second attempt; it doubles after each
TIMEOUT_SECONDS = 30.0  # for connecting, and for each read
MAX_FILE_BYTES = 1_000_000_000
_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


@dataclass(frozen=True)
class CachedFile:
    file: PublicFile
    path: Path
    sha256: str


class _DownloadError(Exception):
    """A failed download. The message omits the URL, which may contain a mirror's password."""

    def __init__(self, cause: str, is_transient: bool = False) -> None:
        super().__init__(cause)
        self.is_transient = is_transient


def get_cache_directory() -> Path:
    """Return TOPEKA_CACHE_DIR, or else the user's cache directory for Topeka."""
    directory = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("topeka")
    return Path(directory).expanduser().absolute()


def is_cached(file: PublicFile) -> bool:
    """Return whether a download of `file` has completed. Its checksum is not verified."""
    return _get_checksum_path(get_cache_directory() / file.location).exists()


def is_missing_from_mirror(file: PublicFile) -> bool:
    """Return whether `file` is not cached and the configured mirror reports it missing."""
    if not (mirror := get_mirror()) or is_cached(file):
        return False
    if isinstance(mirror, Path):
        return not (mirror / file.location).is_file()
    try:
        with _open_client() as client:
            # S3 answers 403 for a missing object unless the bucket may be listed.
            return client.head(_get_url(file)).status_code in (403, 404, 410)
    except httpx.HTTPError, httpx.InvalidURL:
        return False  # the download reports it


def fetch_files(files: Sequence[PublicFile]) -> list[CachedFile]:
    """Return the cache entry of each of `files`, downloading any that is missing or corrupt."""
    cached_files = []
    for index, file in enumerate(files):
        try:
            cached_files.append(_fetch_file(file))
        except _DownloadError as error:
            remaining_files = [
                later_file for later_file in files[index + 1 :] if not is_cached(later_file)
            ]
            raise _build_download_error(str(error), [file, *remaining_files]) from None
    return cached_files


def _fetch_file(file: PublicFile) -> CachedFile:
    """Return the cache entry of `file`, downloading it under a lock if there is no valid one."""
    path = get_cache_directory() / file.location
    if cached_file := _read_cached_file(file, path):
        return cached_file
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f"{path.name}.lock")):
        if cached_file := _read_cached_file(file, path):  # another process held the lock for it
            return cached_file
        # The name is fixed, so the next download overwrites what a killed one left.
        partial_path = path.with_name(f"{path.name}.partial")
        try:
            _download_with_retries(file, partial_path)
            sha256 = _hash_file(partial_path)
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)
        _get_checksum_path(path).write_text(sha256)
    log.info("Downloaded %s (%d bytes).", file.name, path.stat().st_size)
    return CachedFile(file, path, sha256)


def _read_cached_file(file: PublicFile, path: Path) -> CachedFile | None:
    """Return the cache entry at `path`, or None if it is missing or its checksum does not match."""
    try:
        expected_sha256, actual_sha256 = _get_checksum_path(path).read_bytes(), _hash_file(path)
    except FileNotFoundError:
        return None
    if expected_sha256 != actual_sha256.encode():
        return None
    return CachedFile(file, path, actual_sha256)


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _download_with_retries(file: PublicFile, destination: Path) -> None:
    """Download or copy `file` to `destination`, retrying transient failures, and validate it."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: getattr(error, "is_transient", False)),
        stop=tenacity.stop_after_attempt(MAX_ATTEMPTS),
        wait=tenacity.wait_exponential(RETRY_DELAY_SECONDS),
        reraise=True,
    )
    if not isinstance(mirror := get_mirror(), Path):
        retrying(_stream_to_file, file, destination)
    elif (mirror / file.location).is_file():
        shutil.copyfile(mirror / file.location, destination)
    else:
        raise _DownloadError(f"there is no file {mirror / file.location}")
    try:
        is_valid = file.has_expected_content(destination)
    except zipfile.BadZipFile, zlib.error, EOFError:
        is_valid = False
    if not is_valid:
        size = destination.stat().st_size
        raise _DownloadError(f"the {size:,} bytes received are damaged, or are another file")


def _stream_to_file(file: PublicFile, destination: Path) -> None:
    try:
        with _open_client() as client, client.stream("GET", _get_url(file)) as response:
            if (status := response.status_code) != httpx.codes.OK:
                raise _DownloadError(f"HTTP status {status}", status in _TRANSIENT_STATUSES)
            total_bytes = int(response.headers.get("Content-Length", 0)) or None
            with (
                destination.open("wb") as sink,
                show_download(file.name, total_bytes) as report_bytes,
            ):
                for chunk in response.iter_bytes():
                    sink.write(chunk)
                    report_bytes(response.num_bytes_downloaded)
                    if sink.tell() > MAX_FILE_BYTES:
                        raise _DownloadError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        is_transient = isinstance(error, httpx.TransportError)
        raise _DownloadError(
            f"no complete response ({type(error).__name__})", is_transient
        ) from None


def _open_client() -> httpx.Client:
    return httpx.Client(timeout=TIMEOUT_SECONDS, follow_redirects=True)


def get_mirror() -> Path | str | None:
    """Return the directory or base URL in TOPEKA_MIRROR, or None if it is not set."""
    mirror = os.environ.get(MIRROR_VARIABLE)
    if not mirror or mirror.lower().startswith(("http://", "https://")):
        return mirror or None
    return Path(mirror.removeprefix("file://")).expanduser().absolute()


def _get_url(file: PublicFile) -> str:
    mirror = get_mirror()
    return f"{mirror.rstrip('/')}/{quote(file.location)}" if isinstance(mirror, str) else file.url


def _build_download_error(cause: str, files: Sequence[PublicFile]) -> SourceError:
    """Return the error for the download of `files[0]`, which failed because of `cause`.

    The message lists the URLs of all `files`, so that the user can download them manually.
    """
    origin = MIRROR_VARIABLE if get_mirror() else files[0].publisher.name
    return SourceError(
        f"Cannot download {files[0].name} from {origin}: {cause}. Try again later, or save the "
        f"files below in a directory as HOST/PATH, and set {MIRROR_VARIABLE} to that directory or "
        "to a URL that serves it." + "".join(f"\n  {file.url}" for file in files)
    )
