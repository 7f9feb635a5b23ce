"""Estimating when the content of each consumer file was exported."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

from topeka.scoring.context import ScoringContext
from topeka.sources.files import s3
from topeka.storage.manifest import ConsumerFile


def assign_modification_times(
    context: ScoringContext, files: Mapping[str, ConsumerFile]
) -> dict[str, ConsumerFile]:
    """Return `files` with `modified_at` set to the earliest time each content is known to exist.

    That is the minimum of the current time, a local file's mtime, and the published `modified_at`
    of the same digest under any name. Copying an old export again therefore does not make it look
    recent.
    """
    published_times = {
        file.digest: file.modified_at for file in context.manifest.files if file.digest
    }
    location = context.project.consumers.source
    is_local = bool(location and not s3.is_s3_url(location))

    def assign_time(file: ConsumerFile) -> ConsumerFile:
        timestamps = [context.now, published_times.get(file.digest or "") or context.now]
        if is_local:
            with suppress(OSError):  # `name` is escaped if the path is not valid UTF-8
                mtime = (context.project.root / file.name).stat().st_mtime
                timestamps.append(datetime.fromtimestamp(mtime, UTC))
        return file.replace_fields(modified_at=min(timestamps))

    return {name: assign_time(file) for name, file in files.items()}
