"""Writing output files with personal data, and deleting a killed command's temporary files."""

import glob
import os
from fnmatch import fnmatchcase
from pathlib import Path
from uuid import uuid4

import pyarrow as pa

from topeka.config.project import Project
from topeka.errors import SettingsError
from topeka.storage.csv_writer import write_csv
from topeka.storage.files import sync_to_disk, write_atomically

REMOVALS_DIRECTORY = "removals"
# These are written only while holding the scoring lock.
_LOCKED_DIRECTORIES = ("erased", "opt_outs", "results")


def validate_output_path(project: Project, output: Path) -> None:
    """Raise SettingsError if `output` is unsupported, or is a source, settings or state path."""
    if output.is_dir() or output.suffix.lower() in (".xlsx", ".xls", ".gz", ".zip"):
        raise SettingsError(f"Cannot write {output}. Specify a .csv or a .parquet file.")
    settings, target = project.settings, output.resolve()
    sources = (settings.training, settings.consumers, settings.suppression)
    patterns = [source.source for source in sources if source and source.source]
    for pattern in (project.config.name, "prefect.yaml", ".topeka/**", *patterns):
        protected_path = (project.root / Path(pattern).expanduser()).resolve()
        # The root's name may contain brackets, and `**` matches any number of directories.
        glob_pattern = str(protected_path).replace(
            str(project.root), glob.escape(str(project.root))
        )
        is_depth_compatible = "**" in pattern or len(protected_path.parts) == len(target.parts)
        is_match = is_depth_compatible and fnmatchcase(
            str(target), glob_pattern.replace("**/", "*")
        )
        if is_match or target.is_relative_to(protected_path):
            raise SettingsError(
                f"{output} matches one of the project's source, settings or state paths. "
                "Choose another --output."
            )


def write_output(project: Project, table: pa.Table, path: Path, format: str = "csv") -> None:
    """Write `table` to `path` atomically, as CSV or Parquet. The caller holds the scoring lock.

    A marker file records `path` during the write, so that a later command can delete a leftover
    temporary file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    recorded_path = path.parent.resolve() / path.name
    if recorded_path.is_relative_to(project.root):  # it moves with the project
        recorded_path = recorded_path.relative_to(project.root)
    marker_path = project.ensure_directory("drafts") / uuid4().hex
    marker_path.write_bytes(os.fsencode(recorded_path))
    sync_to_disk(marker_path)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as sink:
        if format == "parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(table, sink)
        else:
            write_csv(table, sink)
    sync_to_disk(path.parent)
    delete_temporary_files(project)


def delete_temporary_files(project: Project) -> None:
    """Delete the temporary files that interrupted atomic writes have left.

    They are sought next to each output path that `write_output` recorded, and in the project's own
    directories. The caller holds the scoring lock.
    """
    for marker_path in project.ensure_directory("drafts").iterdir():
        path = project.root / os.fsdecode(marker_path.read_bytes())
        _delete_matching_temporary_files(path.parent, glob.escape(path.name))
        marker_path.unlink()
    for directory in (
        project.root,
        project.root / REMOVALS_DIRECTORY,
        *(project.state_directory / name for name in _LOCKED_DIRECTORIES),
    ):
        _delete_matching_temporary_files(directory, "*")


def _delete_matching_temporary_files(directory: Path, name_pattern: str) -> None:
    for temporary_path in directory.glob(f".{name_pattern}.{'[0-9a-f]' * 8}.draft"):
        temporary_path.unlink(missing_ok=True)
