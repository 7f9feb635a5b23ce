import csv
import gzip
import io
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sources.read_result import COLUMNS, read_source

from topeka.config.source import Source
from topeka.errors import SourceError
from topeka.sources.formats import encoding as decoding
from topeka.sources.reading import find_inputs, split_input

CLEAN_CSV = "id,salary,job\n007,52000,Café\n7,1234.5,NA\n8,,None\n"
EXPECTED_ROWS = [("007", 52000, "Café"), ("7", 1234.5, "NA"), ("8", None, "None")]

CSV_VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons": CLEAN_CSV.replace(",", ";"),
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "byte-order mark": "\ufeff" + CLEAN_CSV,
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "CRCRLF": CLEAN_CSV.replace("\n", "\r\r\n"),
    "no last line end": CLEAN_CSV.rstrip(),
    "NUL padding": CLEAN_CSV.replace("NA", "NA\0\0") + "\0" * 9,
    "UTF-16": CLEAN_CSV.encode("utf-16"),
    "UTF-16 without a mark": CLEAN_CSV.encode("utf-16-be"),
    "Windows-1252": CLEAN_CSV.encode("cp1252"),
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "sep line": "sep=;\n" + CLEAN_CSV.replace(",", ";"),
    "sep line of a rare delimiter": "sep=^\n" + CLEAN_CSV.replace(",", "^"),
    "title": 'Salary, by "job\nMade in May,,\n\n' + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("\n", '\n\n,,\n  \n"","",""\n'),
    "rows of separators": CLEAN_CSV + ",,\n",
    "trailing separator": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separator in rows": CLEAN_CSV.replace("\n", ",\n").replace("job,", "job"),
    "trailing separator in header": CLEAN_CSV.replace("job", "job,"),
    "reordered and extra": "job,x,salary,id,x\nCafé,a,52000,007,\nNA,b,1234.5,7,\nNone,,,8,\n",
    "headers respelled": CLEAN_CSV.replace("id,salary,job", " ID ,Ｓalary\u00a0,JOB"),
    "spaced quotes": '"id", "salary", "job"\n"007", "52,000", "Café"\n7, 1234.5,NA\n8,,None\n',
    "decimal commas": "id;salary;job\n007;52.000;Café\n7;1.234,5;NA\n8;#N/A;None\n",
}


@pytest.mark.parametrize("content", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variant_yields_same_rows_as_clean_file(write_file, content):
    result = read_source(write_file(content))
    assert (result.rows, result.validation_errors) == (EXPECTED_ROWS, [])


def test_row_numbers_are_file_line_numbers(write_file):
    result = read_source(write_file('Staff\n\nid,salary,job\n1,5,"a\n\nb"\n\n2,x,c\n'))
    assert result.rows == [("1", 5, "a\n\nb"), ("2", None, "c")]
    assert (result.row_numbers, result.validation_errors) == (
        [4, 8],
        [(8, "salary", "not a number")],
    )


def test_malformed_rows_keep_only_a_leading_id(write_file):
    lines = [
        "id,salary,job",
        "1,52,000,a",
        "2,5",
        '3,5,"open',
        "4,6,b",
        '"5,6,c',
        "6,7,d",
        '7,8,"e',
    ]
    result = read_source(write_file("\n".join(lines)))
    assert result.get_column(0) == ["1", "2", "3", "4", None, "6", "7"]
    assert result.get_column(1) == [None, None, None, 6, None, 7, None]
    assert result.validation_errors == [
        (2, "", "too many cells"),
        (3, "", "too few cells"),
        *((line, "", "an unclosed quote") for line in (4, 6, 8)),
    ]
    assert read_source(write_file("salary,id,job\n5,1\n6,2,a\n")).rows == [
        (None, None, None),
        ("2", 6, "a"),
    ]


@pytest.mark.parametrize("ending", ['3,7,c"\n', "3,7,c\n"])
def test_unclosed_quote_does_not_affect_later_rows(write_file, ending):
    result = read_source(write_file('id,salary,job\n1,5,"a\n2,6,b\n' + ending))
    assert result.get_column(1) == [None, 6, 7]


@pytest.mark.parametrize("line", ['2,6,"b', '2",6,"b'])
def test_unclosed_quote_on_last_line_is_validation_error(write_file, line):
    assert read_source(write_file(f"id,salary,job\n1,5,a\n{line}\n")).validation_errors == [
        (3, "", "an unclosed quote")
    ]


def test_shifted_row_is_detected_despite_trailing_delimiter(write_file):
    result = read_source(write_file("id,salary,job\n1,5,a,\n2,6,b,\n3,52,000,c\n"))
    assert result.validation_errors == [(4, "", "too many cells")]


def test_possible_ids_of_malformed_row_are_located_from_both_ends(write_file, tmp_path):
    source = Source(source=str(write_file('salary,id,job\n5,1,a\n52,000,2,b\n6,"3,c\n')))
    (split,) = split_input(find_inputs(source, tmp_path)[0], source, COLUMNS)
    assert set(split.read_batch().candidate_ids.items()) == {(1, "000"), (1, "2"), (2, "3")}


def test_stray_carriage_return_invalidates_only_its_row(write_file):
    result = read_source(write_file("id,salary,job\n1,5,a\rb\n2,6\n3,7,c\n"))
    assert (result.get_column(1), result.row_numbers) == ([None, None, 7], [2, 3, 4])


def test_format_delimiter_and_encoding_settings_override_detection(write_file):
    path = write_file("id:salary:job\n1:5:Врач\n", "people.parquet", "cp1251")
    assert read_source(path, format="csv", delimiter=":", encoding="cp1251").rows == [
        ("1", 5, "Врач")
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_after_first_split(write_file, small_splits, encoding):
    content = "id,salary,job\n" + "1,5,a\n" * 5000 + "2,6,Señor €\n"
    assert read_source(write_file(content, encoding=encoding)).rows[-1] == ("2", 6, "Señor €")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04\x00\x00\xff\xfe\x00\x81" * 50, "encoding"),
        (CLEAN_CSV.encode() * 6000 + b"9,1,\xe9\n", "encoding"),
        (gzip.compress(CLEAN_CSV.encode())[:-9], "gzip"),
        (b"x" * (2 << 20), "1 MB on line 1"),
        (CLEAN_CSV.encode() + b"x" * (2 << 20) + b"\n", "1 MB on line 5"),
        (b"id,salary,job" + b",x" * 10_000 + b"\n", "10,000 columns"),
    ],
    ids=["empty", "binary", "two encodings", "cut short", "no lines", "long line", "wide"],
)
def test_unreadable_file_is_rejected_with_cause(write_file, content, message):
    with pytest.raises(SourceError, match=message):
        read_source(write_file(content))


def test_short_row_is_detected_in_wide_file(write_file):
    extra_columns = "".join(f",c{number}" for number in range(9000))
    result = read_source(
        write_file(
            f"id,salary,job{extra_columns}\n1,5,a{extra_columns}\n2,6,b\n3,7,c{extra_columns}\n"
        )
    )
    assert (result.get_column(1), result.validation_errors) == (
        [5, None, 7],
        [(3, "", "too few cells")],
    )


def test_split_size_is_bounded_when_values_end_in_newline(write_file, small_splits, monkeypatch):
    monkeypatch.setattr(decoding, "MAX_LINE_BYTES", 2048)
    result = read_source(write_file("id,salary,job\n" + '1,5,"a\n"\n' * 5000))
    assert result.rows == [("1", 5, "a\n")] * 5000
    assert result.split_count > 5


NUMBER_STYLES = {
    "plain": lambda value: f"{value:.2f}",
    "dollars": lambda value: f"${value:,.2f}",
    "european": lambda value: f"{value:,.2f}".translate({44: 46, 46: 44}),
    "spaced": lambda value: f"{value:,.2f} €".translate({44: 0xA0, 46: 44}),
}
RECORDS = st.tuples(
    st.text("0123456789AB", min_size=1, max_size=6),
    st.none() | st.integers(-(10**9), 10**9).map(lambda cents: cents / 100),
    st.text("ab é€'\",;|\t\n", max_size=8).map(lambda job: f"j{job}"),
    st.sampled_from(["sound"] * 6 + ["short", "long", "after a gap"]),
)


@pytest.mark.slow
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    records=st.lists(RECORDS, min_size=1, max_size=12),
    copy_count=st.sampled_from([1, 40]),
    order=st.permutations(range(3)),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    style=st.sampled_from(list(NUMBER_STYLES)),
    title=st.sampled_from(["", "Staff list, May\n\n"]),
    split_bytes=st.sampled_from([300, 1001, 1 << 20]),
)
def test_table_round_trips_in_any_dialect(
    tmp_path_factory,
    records,
    copy_count,
    order,
    delimiter,
    quoting,
    line_end,
    encoding,
    style,
    title,
    split_bytes,
):
    buffer = io.StringIO(newline="")
    buffer.write(title)
    writer = csv.writer(buffer, delimiter=delimiter, quoting=quoting, lineterminator=line_end)
    writer.writerow([COLUMNS[index].name.upper() for index in order])
    rows, lines = [], []
    for id, salary, job, state in records * copy_count:
        values = [id, "" if salary is None else NUMBER_STYLES[style](salary), job]
        if state == "after a gap":
            buffer.write(line_end)
        lines.append(buffer.getvalue().count("\n") + 1)
        if state in ("short", "long"):
            writer.writerow([id] * (2 if state == "short" else 4))
            rows.append((id if order[0] == 0 else None, None, None))
        else:
            writer.writerow([values[index] for index in order])
            rows.append((id, salary, job))
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_bytes(buffer.getvalue().encode(encoding))
    with patch.object(decoding, "CHUNK_BYTES", split_bytes):
        result = read_source(path)
    assert (result.rows, result.row_numbers) == (rows, lines)
    assert len(result.validation_errors) == sum(job is None for _, _, job in rows)


def test_empty_spark_partition_yields_no_rows(write_file, tmp_path):
    write_file("id,salary,job\n1,5,a\n", "out/part-00000-c000.csv")
    write_file("", "out/part-00001-c000.csv")
    assert read_source(tmp_path / "out").rows == [("1", 5, "a")]
