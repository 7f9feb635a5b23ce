import pytest
from sources.read_result import make_columns, read_source

from topeka.errors import SourceError

HEADER = ["id", "salary", "job", "vip"]


def make_records(count):
    return [[f"C{number}", number, "nurse", 0] for number in range(count)]


@pytest.mark.parametrize("row_count", [3, 1000])
@pytest.mark.parametrize("repeated_header", [HEADER, ["ID", " Salary", "JOB", "vip", ""]], ids=str)
def test_identical_header_is_skipped(write_table, small_splits, row_count, repeated_header):
    records = make_records(row_count)
    result = read_source(write_table([HEADER, *records, repeated_header, *records]))
    assert (result.rows, result.validation_errors) == ([tuple(row[:3]) for row in records] * 2, [])
    assert result.row_numbers[row_count] == row_count + 3


@pytest.mark.parametrize("text", ['\ufeff"id","salary"\r\n1,5\r\n', "\ufeffid,salary\n1,5\n"])
def test_concatenated_files_may_each_have_a_byte_order_mark(write_file, text):
    assert read_source(write_file(text * 3), make_columns(id="id")).rows == [("1",)] * 3


def test_repeated_header_is_skipped_in_single_column_file(write_table):
    path = write_table([["Email"], ["a@example.com"], ["email"], ["b@example.com"]])
    assert read_source(path, make_columns(email="text")).row_numbers == [2, 4]


@pytest.mark.parametrize("row_count", [3, 1000])
@pytest.mark.parametrize(
    "second_header",
    [
        ["id", "salary", "vip", "job"],
        ["VIP", "Job", "Salary", "ID"],
        ["name", "id", "salary", "job"],
        ["id", "salary", "job", "address2"],
        ["id", "salary", "job", "vip", "city"],
        ["salary", "id"],
    ],
    ids=str,
)
def test_different_header_is_rejected_with_line_number(
    write_table, small_splits, row_count, second_header
):
    path = write_table([HEADER, *make_records(row_count), second_header, *make_records(2)])
    with pytest.raises(SourceError, match=f"second header in line {row_count + 2:,},"):
        read_source(path)


def test_header_with_other_delimiter_is_rejected_with_line_number(write_file):
    with pytest.raises(SourceError, match="second header in line 4,"):
        read_source(write_file('id,salary,job\n1,5,"a\nb"\nid;salary;job\n2;6;c\n'))


@pytest.mark.parametrize(
    "first_rows", [[["id"], ["C1"]], [["id", "job"], ["C1", "nurse"]]], ids=str
)
def test_records_above_wider_header_are_not_treated_as_title(write_table, first_rows):
    with pytest.raises(SourceError, match="second header in line 3,"):
        read_source(write_table([*first_rows, HEADER, *make_records(2)]))


def test_title_may_equal_column_name(write_table):
    path = write_table([["Salary"], ["2027-01-08"], HEADER, *make_records(2)])
    assert read_source(path).row_numbers == [4, 5]


def test_record_may_contain_column_names(write_table):
    rows = [["python", "java", "id", "state"], ["Python", "Java", "R1", "ID"]]
    for columns in (
        make_columns(id="id", python="text"),
        make_columns(python="text", java="category"),
    ):
        assert read_source(write_table(rows), columns).row_numbers == [2]
