"""Listing and reading S3 objects through fsspec. Credentials and the endpoint come from the
standard AWS settings.
"""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import Any, BinaryIO

from topeka.errors import SourceError, TransientError
from topeka.sources.files.globbing import DirectoryLister, find_matching_files

SCHEME = "s3://"


def is_s3_url(path: str) -> bool:
    return path.startswith(SCHEME)


def find_objects(url: str, list_entries: DirectoryLister) -> set[str]:
    """Return the URLs of the objects that `url` names. It is an object, a directory or a glob."""
    if "@" in url.removeprefix(SCHEME).partition("/")[0]:
        raise SourceError(
            "An s3:// source must not contain credentials. "
            "Put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    with translate_errors(url):
        filesystem = _get_filesystem()
        if not re.search(r"[*?]", url):
            try:
                if filesystem.info(url)["type"] == "file":
                    return {url}
                return find_matching_files(url.rstrip("/") + "/", "**", list_entries)
            except FileNotFoundError:
                if not re.search(r"\[.+\]", url):
                    raise
    return find_matching_files(SCHEME, url.removeprefix(SCHEME), list_entries)


def list_directory(directory: str) -> dict[str, bool]:
    """Return whether each entry of `directory` is a directory, by name; {} if it is missing."""
    with translate_errors(directory):
        try:
            entries = _get_filesystem().ls(directory, detail=True)
        except FileNotFoundError:
            return {}
    prefix = directory.removeprefix(SCHEME)
    # The S3 console marks a directory with an empty object of the same name.
    return {
        name: entry["type"] == "directory"
        for entry in entries
        if entry["name"].startswith(prefix) and (name := entry["name"].removeprefix(prefix))
    }


def get_fingerprint(url: str) -> str:
    """Return the object's size and ETag, which change whenever its content does."""
    details = _get_filesystem().info(url)
    return f"{details['size']}-{details['ETag']}"


def open_object(url: str) -> BinaryIO:
    return BufferedReader(_get_filesystem().open(url, "rb", block_size=1 << 20))


@contextmanager
def translate_errors(url: str) -> Iterator[None]:
    """Convert an S3 error in the block to a SourceError, or a TransientError if retryable."""
    try:
        import s3fs  # type: ignore[import-untyped,unused-ignore] # noqa: F401
        from aiohttp import ClientError
        from botocore import exceptions  # type: ignore[import-untyped,unused-ignore]
    except ImportError:
        raise SourceError(f"Reading {url} needs the extra `s3`. Install it.") from None
    try:
        yield
    except FileNotFoundError:
        raise SourceError(f"There is no object {url}. Correct the source setting.") from None
    except exceptions.ConnectionError, exceptions.HTTPClientError, ClientError:
        raise TransientError(
            f"The server of {url} did not respond. Check the connection."
        ) from None
    except (OSError, exceptions.BotoCoreError, ValueError) as error:
        is_permanent = isinstance(error, PermissionError) or not isinstance(error, OSError)
        if not is_permanent and getattr(error, "errno", None) != errno.EINVAL:
            raise TransientError(f"{url} changed, or its server is busy. Try again.") from None
        raise SourceError(
            f"{url} cannot be read ({type(error).__name__}). "
            "Check the address, the AWS credentials and their permissions."
        ) from None


def _get_filesystem() -> Any:
    import fsspec

    # A worker runs for weeks, so a cached listing would hide new files.
    return fsspec.filesystem("s3", use_listings_cache=False)
