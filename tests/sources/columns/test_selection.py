import pytest
from sources.read_result import make_columns, read_source

from topeka.errors import SourceError
from topeka.sources.reading import Column


def test_headers_match_in_any_unicode_form(write_file):
    content = (
        'id;年齡;hours (monthly, %);a\u0302ge;"two\nlines"\n1;30;2,5;4;x\n2;31\n3;32;3,5;5;y\n'
    )
    names = ["年齡", "hours (monthly, %)", "Âge"]
    columns = make_columns(**dict.fromkeys(names, "number"), **{"two lines": "text"})
    result = read_source(write_file(content), columns)
    assert result.rows == [(30, 2.5, 4, "x"), (None,) * 4, (32, 3.5, 5, "y")]
    assert result.row_numbers == [3, 4, 5]


def test_dissimilar_header_is_not_suggested(write_file):
    with pytest.raises(SourceError, match=r"no column 'age'\. Add it"):
        read_source(
            write_file("id,Race,Language,Stage\n1,a,b,c\n"), make_columns(id="id", age="number")
        )


def test_single_column_file_may_have_title_or_no_rows(write_file):
    columns = make_columns(email="text")
    assert read_source(write_file("Email opt-outs\nEmail\na@example.com\n"), columns).rows == [
        ("a@example.com",)
    ]
    assert read_source(write_file("email\n\n"), columns).split_count == 0


def test_headerless_list_is_rejected_without_quoting_values(write_file):
    with pytest.raises(SourceError, match="no column 'email'") as raised:
        read_source(
            write_file("email@a.bc\n"), [Column("email", ("email",), "text", required=False)]
        )
    assert "@" not in str(raised.value)


@pytest.mark.parametrize("row", ["7,Sage,52000", "Sage,email,40", "Sage,ID,40", "Sage,Jones"])
def test_values_of_headerless_file_are_not_suggested(write_file, row):
    columns = [
        *make_columns(age="number", id="id"),
        Column("email", ("email",), "text", required=False),
    ]
    with pytest.raises(SourceError, match="no column 'age'") as raised:
        read_source(write_file(f"{row}\n{row}\n"), columns)
    assert "Sage" not in str(raised.value)


def test_records_above_header_are_rejected(write_file):
    with pytest.raises(SourceError, match="above its header, which is in row 5"):
        read_source(write_file("1\n2\n3\n4\nid\n"), make_columns(id="id"))


def test_missing_column_error_includes_suggestion_and_remedy(write_file):
    columns = [*make_columns(id="id"), Column("pay", ("salery",), "number", "Correct the target.")]
    with pytest.raises(SourceError, match=r"people.csv .* 'salery'.* 'salary'. Correct the target"):
        read_source(write_file("id,salary,job\n1,52000,a\n"), columns)


def test_duplicate_headers_require_repeated_columns_setting(write_file):
    path = write_file("id,salary,job,Salary \n1,5,a,6\n")
    with pytest.raises(SourceError, match=r"columns 2 and 4.*repeated_columns"):
        read_source(path)
    assert read_source(path, repeated_columns="first").get_column(1) == [5]
    assert read_source(path, repeated_columns="last").get_column(1) == [6]
