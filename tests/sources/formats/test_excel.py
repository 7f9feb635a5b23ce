import zipfile

import openpyxl
import pytest
from sources.read_result import read_source

from topeka.errors import SourceError
from topeka.sources.formats.excel import workbook_xml

HEADER = ["id", "salary", "job"]


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(**sheets):
        workbook = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "people.xlsx")
        return tmp_path / "people.xlsx"

    return write_sheets


def test_sheet_with_title_mixed_types_and_totals_is_read(write_workbook):
    rows = [
        [],
        [],
        ["Staff"],
        ["Job ", "ID", "Salary"],
        [16, 1001, 1.234],
        [" "],
        [True, "007", "$52,000"],
        ["NA", 1234567890123456, "#N/A"],
        [None, 9, "#DIV/0!"],
        ["Total", None, 52001.234],
    ]
    result = read_source(write_workbook(notes=[["Read me"]], staff=[[None, *row] for row in rows]))
    assert result.rows == [
        ("1001", 1.234, "16"),
        ("007", 52000, "true"),
        (None, None, "NA"),
        ("9", None, None),
        (None, None, None),
    ]
    assert result.row_numbers == [5, 7, 8, 9, 10]
    assert [error[:2] for error in result.validation_errors] == [(8, "id"), (9, "salary"), (10, "")]


def test_multiple_matching_sheets_require_sheet_setting(write_workbook):
    path = write_workbook(may=[HEADER, [1, 5, "a"]], june=[HEADER, [2, 6, "b"]])
    with pytest.raises(SourceError, match=r"'may', 'june'.*sheet ="):
        read_source(path)
    with pytest.raises(SourceError, match="no sheet 'july'"):
        read_source(path, sheet="july")
    with pytest.raises(SourceError, match="no column 'id'"):
        read_source(path, sheet="Sheet")
    assert read_source(path, sheet="June").rows == [("2", 6, "b")]


def test_oversized_workbook_is_rejected_before_loading(write_workbook, monkeypatch):
    path = write_workbook(staff=[HEADER, [1, 5, "a"], *[[]] * 5000, {"XFD": "stray"}])
    with pytest.raises(SourceError, match="stray cells"):
        read_source(path)
    monkeypatch.setattr(workbook_xml, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(SourceError, match="decompresses to over"):
        read_source(path)


def rewrite_workbook_xml(path, replacements, added_members=()):
    """Apply `replacements` to the XML of the workbook at `path` and add `added_members`, to produce
    what openpyxl cannot write.
    """
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()} | dict(added_members)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, xml in members.items():
            for old, new in replacements.items():
                xml = xml.replace(old, new)
            archive.writestr(name, xml)
    return path


@pytest.mark.parametrize(
    ("length", "message"), [(100_000, "over 64 KB"), (30_000, "decompresses to")]
)
def test_oversized_shared_string_is_rejected(write_workbook, monkeypatch, length, message):
    monkeypatch.setattr(workbook_xml, "MAX_UNPACKED_BYTES", 1 << 20)
    path = write_workbook(staff=[HEADER, *([n, 5, "shared"] for n in range(100))])
    replacements = {b't="inlineStr"><is><t>shared</t></is>': b't="s"><v>0</v>'}
    strings = {"xl/sharedStrings.xml": b"<sst><si><t>%s</t></si></sst>" % (b"x" * length)}
    with pytest.raises(SourceError, match=message):
        read_source(rewrite_workbook_xml(path, replacements, strings))


def test_zero_padded_number_keeps_leading_zeros(write_workbook):
    path = write_workbook(staff=[HEADER, [7, 52, 2138], [7, 6, 66603], [1234, 7, 1.5]])
    workbook = openpyxl.load_workbook(path)
    for cell, zeros in {"A2": 3, "A4": 3, "B2": 5, "C2": 5, "C3": 5, "C4": 5}.items():
        workbook["staff"][cell].number_format = "0" * zeros
    workbook.save(path)
    assert read_source(path).rows == [("007", 52, "02138"), ("7", 6, "66603"), ("1234", 7, "1.5")]


def test_formula_requires_saved_value_only_in_requested_column(write_workbook):
    assert read_source(write_workbook(staff=[[*HEADER, "x"], [1, 5, "a", "=B2*2"]])).rows == [
        ("1", 5, "a")
    ]
    path = write_workbook(staff=[HEADER, [1, 5, "a"], [2, "=B2*2", '=""']])
    with pytest.raises(SourceError, match="no saved value in 'salary', row 3"):
        read_source(path)
    replacements = {
        b"B2*2</f>": b"B2*2</f><v>10</v>",
        b"</v><v />": b"</v>",
        b"</v><v></v>": b"</v>",
    }
    replacements |= {b"</v><v/>": b"</v>", b'<c r="C3"': b'<c r="C3" t="str" cm="1"'}
    assert read_source(rewrite_workbook_xml(path, replacements)).rows == [
        ("1", 5, "a"),
        ("2", 10, None),
    ]


def test_totals_row_requires_no_saved_values(write_workbook):
    result = read_source(write_workbook(staff=[HEADER, [1, 5, "a"], ["Total", "=SUM(B2:B2)"]]))
    assert (result.rows[0], result.validation_errors) == (
        ("1", 5, "a"),
        [(3, "", "a row of totals")],
    )
