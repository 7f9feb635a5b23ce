import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
from sources.read_result import COLUMNS, read_source

from topeka.config.source import Source
from topeka.errors import SourceError, TransientError
from topeka.sources.files import inputs
from topeka.sources.reading import find_inputs, split_input


def list_input_names(pattern, root):
    return [file.name for file in find_inputs(Source(source=pattern), root)]


def test_glob_returns_visible_files_in_natural_order(write_file, tmp_path):
    for name in ["day10.csv", "day9.csv", "~$day9.csv", ".day1.csv", "old/a.csv", ".git/b.csv"]:
        write_file("", f"[x]/in/{name}")
    root = tmp_path / "[x]"
    assert list_input_names("in/*", root) == ["in/day9.csv", "in/day10.csv"]
    assert list_input_names("**/*.csv", root) == ["in/day9.csv", "in/day10.csv", "in/old/a.csv"]
    assert list_input_names("in/*.tsv", root) == []


@pytest.mark.parametrize("pattern", ["in/*/*.csv", "in/**/*.csv", "in/*/list.csv"])
def test_unlistable_directory_raises_error(pattern):
    script = f"""
import os, pathlib
from topeka.config.source import Source
from topeka.sources.reading import find_inputs
source = Source(source={pattern!r})
if os.geteuid() == 0:  # root can list any directory
    os.seteuid(65534)
errors = []
print([file.name for file in find_inputs(source, pathlib.Path(), errors.append)], errors)
find_inputs(source, pathlib.Path())
"""
    with tempfile.TemporaryDirectory() as name:
        (root := Path(name)).chmod(0o755)
        for directory in ("in/a", "in/b"):
            (root / directory).mkdir(parents=True)
            (root / directory / "list.csv").touch()
        (root / "in/b").chmod(0)
        process = subprocess.run(
            [sys.executable, "-c", script], cwd=root, capture_output=True, text=True
        )
    assert process.returncode and "in/b/ cannot be listed (Permission denied)" in process.stderr
    assert "in/a/list.csv" in process.stdout


def test_broken_symlink_raises_error(tmp_path):
    (tmp_path / "share.csv").symlink_to(tmp_path / "unmounted")
    with pytest.raises(SourceError, match="broken symbolic link"):
        read_source("*.csv", root=tmp_path)


def test_literal_path_must_exist(write_file, tmp_path):
    write_file("", "in/list [1].csv")
    assert list_input_names("in/list [1].csv", tmp_path) == ["in/list [1].csv"]
    for pattern, message in [("in/no.csv", "no file"), ("ftp://a/b", "s3://")]:
        with pytest.raises(SourceError, match=message):
            list_input_names(pattern, tmp_path)


def test_spark_directory_skips_metadata_and_adds_partition_columns(write_file, tmp_path):
    for name in ["_SUCCESS", "_temporary/0/salary=1/job=x/part-0.csv", "salary=5/._SUCCESS.crc"]:
        write_file("id\n9\n", f"out/{name}")
    write_file("id\n1\n2\n", "out/salary=1.125/job=R%26D/part-0.csv")
    write_file("id\n3\n", "out/salary=6/job=__HIVE_DEFAULT_PARTITION__/part-0.csv")
    write_file("id,job\n4,own\n", "out/salary=7/job=other/part-0.csv")
    expected = [("1", 1.125, "R&D"), ("2", 1.125, "R&D"), ("3", 6, None), ("4", 7, "own")]
    for pattern in ["out", "out/", "out/**", "out/**/*.csv"]:
        assert read_source(pattern, root=tmp_path).rows == expected


def test_digest_depends_on_partition(write_file, tmp_path):
    for state in ("KS", "MO"):
        write_file("id\n1\n", f"out/state={state}/part-0.csv")
    assert len({file.compute_digest() for file in find_inputs(Source(source="out"), tmp_path)}) == 2


def test_table_with_underscore_prefix_is_read(write_file, tmp_path):
    write_file("", "out/_extra.csv")
    assert list_input_names("out/*", tmp_path) == ["out/_extra.csv"]


def test_underscore_directory_outside_spark_output_is_read(write_file, tmp_path):
    files = ["opt_outs/_manual/calls.csv", "opt_outs/form=web/part1.csv"]
    for name in files:
        write_file("", name)
    assert (
        list_input_names("opt_outs/*/*.csv", tmp_path)
        == list_input_names("opt_outs", tmp_path)
        == files
    )


def test_delta_table_is_rejected(write_file, tmp_path):
    write_file("", "out/_delta_log/0.json")
    with pytest.raises(SourceError, match="Delta table"):
        list_input_names("out/*.parquet", tmp_path)


def test_fingerprint_detects_change_with_same_size_and_mtime(write_file, tmp_path):
    path = write_file("one")
    (file,) = find_inputs(Source(source="people.csv"), tmp_path)
    status, fingerprint, digest = path.stat(), file.get_fingerprint(), file.compute_digest()
    time.sleep(0.02)  # a tick of the file system's clock
    os.utime(write_file("two"), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.get_fingerprint() != fingerprint
    assert file.compute_digest() != digest
    write_file("one")
    assert file.compute_digest() == digest


@pytest.mark.parametrize("change", [lambda path: path.write_text("id"), os.remove])
def test_file_changed_during_read_raises_transient_error(
    write_file, tmp_path, small_splits, change
):
    path = write_file("id,salary,job\n" + "1,5,a\n" * 5000)
    source = Source(source=str(path))
    splits = split_input(find_inputs(source, tmp_path)[0], source, COLUMNS)
    next(splits)
    change(path)
    with pytest.raises(TransientError, match="while it was being read"):
        list(splits)


def test_unterminated_last_line_waits_for_writer(write_file, monkeypatch):
    monkeypatch.setattr(inputs, "SETTLE_SECONDS", 1)
    path = write_file("id,job,salary\n1,a,52")
    writer = threading.Timer(0.3, write_file, ["id,job,salary\n1,a,52000"])
    writer.start()
    with pytest.raises(TransientError):
        read_source(path)
    writer.join()
    assert read_source(path).rows == [("1", 52000, "a")]
