import bz2
import gzip
import io
import lzma
import zipfile

import pandas as pd
import pytest
import xxhash
from sources.read_result import read_source

from topeka.config.source import Source
from topeka.errors import SourceError
from topeka.sources.files.inputs import find_inputs

FRAME = pd.DataFrame({"id": ["007", "8"], "salary": [5.5, 6], "job": ["Café", "b"]})
EXPECTED_ROWS = list(FRAME.itertuples(index=False, name=None))
CSV = FRAME.to_csv(index=False).encode()
WRITERS = {
    "txt": lambda file: file.write(CSV),
    "json": lambda file: FRAME.to_json(file, orient="records"),
    "parquet": FRAME.to_parquet,
    "xlsx": lambda file: FRAME.to_excel(file, index=False),
    "dta": lambda file: FRAME.to_stata(file, version=118),
}


def build_zip_archive(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize("suffix", WRITERS)
def test_single_table_in_archive_is_read_in_its_format(write_file, suffix):
    WRITERS[suffix](table := io.BytesIO())
    other_names = ["data/", "README.txt", "ACS_2023.pdf", "__MACOSX/data/._people.csv", "Thumbs.db"]
    members = {**dict.fromkeys(other_names, ""), f"data/people.{suffix}": table.getvalue()}
    assert read_source(write_file(build_zip_archive(members), "people.ZIP")).rows == EXPECTED_ROWS
    assert (
        read_source(write_file(gzip.compress(table.getvalue()), f"people.{suffix}.gz")).rows
        == EXPECTED_ROWS
    )


@pytest.mark.parametrize("names", [["README.txt"], ["a.csv", "b.txt"], ["a.csv", "a.dta"]])
def test_archive_without_table_or_with_mixed_formats_is_rejected(write_file, names):
    with pytest.raises(SourceError, match="must contain one"):
        read_source(write_file(build_zip_archive(dict.fromkeys(names, CSV)), "people.zip"))


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        ("gz", gzip.compress(CSV)),
        ("bz2", bz2.compress(CSV)),
        ("xz", lzma.compress(CSV)),
        ("zip", build_zip_archive({"people.csv": CSV})),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_compressed_file_is_read_only_if_intact(write_file, suffix, content):
    assert read_source(write_file(content, f"people.csv.{suffix}")).rows == EXPECTED_ROWS
    for corrupt_content in (content[:-9], content[:42] + bytes(9) + content[51:]):
        with pytest.raises(SourceError, match="damaged, incomplete"):
            read_source(write_file(corrupt_content, f"people.csv.{suffix}"))


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "sav", "dta", "sas7bdat", "xpt", "zip"])
@pytest.mark.parametrize("content", ["", "id,salary,job\n1,2,secret\n"])
def test_content_that_does_not_match_extension_is_rejected(write_file, suffix, content):
    with pytest.raises(SourceError, match="damaged"):
        read_source(write_file(content, f"people.{suffix}"))


def list_digests(path):
    return {
        file.name: file.compute_digest()
        for file in find_inputs(Source(source=path.name), path.parent)
    }


def test_each_archive_table_has_separate_digest(write_file):
    members = {"part10.csv": "job,id,salary,reason\nc,9,7,x\n", "part9.csv": CSV, "notes.pdf": ""}
    path = write_file(build_zip_archive(members), "export.zip")
    assert read_source(path).rows == [*EXPECTED_ROWS, ("9", 7, "c")]
    before = list_digests(path)
    assert list(before) == ["export.zip/part9.csv", "export.zip/part10.csv"]
    after = list_digests(
        write_file(build_zip_archive(members | {"part9.csv": CSV + b"1,2,d\n"}), "export.zip")
    )
    assert [name for name in before if before[name] != after[name]] == ["export.zip/part9.csv"]


def test_single_table_archive_uses_file_name_and_digest(write_file):
    content = build_zip_archive({"people.csv": CSV, "README.txt": ""})
    expected = {"export.zip": xxhash.xxh3_128_hexdigest(content)}
    assert list_digests(write_file(content, "export.zip")) == expected


@pytest.mark.parametrize(
    ("other_table", "message"),
    [
        ("id,salary,job,rooms,rent,tenure\n1,2,3,4,5,6\n", "homes.csv shares too few columns"),
        ("variable,label\nid,Person\n", "export.zip/homes.csv has no column"),
    ],
)
def test_unrelated_tables_in_archive_are_rejected(write_file, other_table, message):
    main_table = FRAME.assign(age=30, hours=40, degree="BA").to_csv(index=False)
    with pytest.raises(SourceError, match=message):
        read_source(
            write_file(
                build_zip_archive({"people.csv": main_table, "homes.csv": other_table}),
                "export.zip",
            )
        )


def test_corrupt_archive_member_is_reported(write_file):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", CSV)
        archive.writestr("b.csv", CSV.replace(b"007", b"123"))
    path = write_file(file.getvalue().replace(b"123", b"124"), "export.zip")
    for action in (read_source, list_digests):
        with pytest.raises(SourceError, match=r"export\.zip/b\.csv is damaged"):
            action(path)
