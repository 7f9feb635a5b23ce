import pytest
from sources.read_result import COLUMNS, make_columns, read_source

from topeka.config.source import Source
from topeka.sources.reading import Column, find_inputs, split_input


def test_frame_has_expected_dtypes(write_file, tmp_path):
    source = Source(source=str(write_file("id,salary,job\n1,52000,a\n")))
    (split,) = split_input(find_inputs(source, tmp_path)[0], source, COLUMNS)
    assert split.read_batch().frame.dtypes.astype(str).tolist() == ["str", "float64", "category"]
    assert "52000" not in repr(split)


def test_final_totals_row_is_not_a_record(write_file):
    result = read_source(write_file("id,salary,job\n1,5,Total\n2,6,b\nTotal,11,\n,,\n"))
    assert (result.get_column(1), result.validation_errors) == (
        [5, 6, None],
        [(4, "", "a row of totals")],
    )


@pytest.mark.parametrize(
    ("last_row", "is_totals"), [("Sum,3,40", False), ("Sum,3,70", False), ("Sum,,55", True)]
)
def test_row_labelled_sum_is_totals_row_only_if_values_equal_column_sums(
    write_file, last_row, is_totals
):
    path = write_file(f"name,id,age\nLee,1,25\nKim,2,30\n{last_row}\n")
    assert (
        len(read_source(path, make_columns(id="id", age="number")).validation_errors) == is_totals
    )


def test_totals_row_is_detected_across_splits(write_file, small_splits):
    result = read_source(write_file("id,salary,job\n" + "1,5,a\n" * 1000 + "Sum,5000,\n"))
    assert result.validation_errors == [(1002, "", "a row of totals")]


def test_ids_are_text_and_rounded_ids_are_invalid(write_file):
    result = read_source(
        write_file("id\n 007 \n1.23457E+15\n12.0\n1e5\n1.10\nNA\n"), make_columns(id="id")
    )
    assert result.get_column(0) == ["007", None, "12", "1e5", "1.10", "NA"]
    assert [error[:2] for error in result.validation_errors] == [(3, "id")]


def test_composite_ids_never_collide(write_file):
    content = "a,b\n19,1\nx_y,z\nx,y_z\nx\\,_z\n19,\n"
    ids = read_source(write_file(content), [Column("id", ("a", "b"), "id")]).get_column(0)
    assert (ids[0], len(set(ids)), ids[-1]) == ("19_1", 5, None)


def test_column_is_read_as_number_and_category_and_optional_column_may_be_absent(write_file):
    columns = [
        Column("number", ("salary",), "number"),
        Column("code", ("salary",), "category"),
        Column("email", ("email",), "text", required=False),
    ]
    result = read_source(
        write_file("id,salary\n1,016\n2,N\n3, \n4,-1.0\n"), columns, missing=["N", "-1"]
    )
    assert result.rows == [(16, "016"), (None, None), (None, None), (None, "-1.0")]
    assert result.validation_errors == []
