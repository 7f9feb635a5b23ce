from datetime import date
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from pyarrow import parquet
from sources.read_result import make_columns, read_source

from topeka.config.source import Source
from topeka.errors import SourceError
from topeka.sources.reading import find_inputs, split_input


@pytest.fixture
def write_parquet(tmp_path):
    def write_columns(options=None, **columns):
        parquet.write_table(pa.table(columns), tmp_path / "people.parquet", **options or {})
        return tmp_path / "people.parquet"

    return write_columns


def test_float_ids_and_codes_have_no_zero_fraction(write_parquet):
    result = read_source(
        write_parquet(ID=[12.0, 1e15, 1e17, None], salary=[1, 2, 3, None], job=[16.0, 1.5] * 2)
    )
    ids = ["12", "1000000000000000", None, None]
    assert result.rows == list(zip(ids, [1, 2, 3, None], ["16", "1.5"] * 2, strict=True))
    assert [error[:2] for error in result.validation_errors] == [(3, "id")]


@pytest.mark.parametrize(
    ("array", "kind", "expected"),
    [
        (pa.array([2**63 - 1, None]), "id", "9223372036854775807"),
        (pa.array([Decimal(10**20), None]), "id", "100000000000000000000"),
        (pa.array([10**17 + 1, None], pa.decimal128(38, 10)), "id", "100000000000000001"),
        (pa.array([52000, None], pa.decimal128(10, 2)), "number", 52000),
        (pa.array([UUID(int=7).bytes, None], pa.uuid()), "id", str(UUID(int=7))),
        (pa.array([Decimal("1.234"), None]), "number", 1.234),
        (pa.array(["$52,000", "NA"], pa.large_string()), "number", 52000),
        (pa.array(["5", None]).dictionary_encode(), "number", 5),
        (pa.array(["NA", " "]).dictionary_encode(), "category", "NA"),
        (pa.array([True, None]), "category", "true"),
        (pa.array([16, float("nan")], pa.float32()), "category", "16"),
        (pa.array([date(2020, 1, 15), None]), "text", "2020-01-15"),
        (pa.array([[1, 2], None]), "text", "[1, 2]"),
        (pa.nulls(2), "category", None),
    ],
)  # fmt: skip
def test_parquet_type_is_converted(write_parquet, array, kind, expected):
    result = read_source(write_parquet(**{"a.b": array}), make_columns(**{"a.b": kind}))
    assert (result.get_column(0), result.validation_errors) == ([expected, None], [])


def test_large_row_group_is_read_in_splits(write_parquet, small_splits):
    result = read_source(write_parquet(id=range(250), salary=range(250), job=["a"] * 250))
    assert (result.split_count, result.row_numbers) == (3, list(range(1, 251)))
    assert result.get_column(1) == list(range(250))


@pytest.mark.parametrize("text_encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("number_encoding", ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"])
def test_every_encoding_yields_same_rows(write_parquet, text_encoding, number_encoding):
    encodings = {"id": text_encoding, "salary": number_encoding, "job": text_encoding}
    options = {"use_dictionary": False, "column_encoding": encodings, "row_group_size": 2}
    path = write_parquet(options, id=["1", "2", "3"], salary=[5, 6, 7], job=["02138", None, "b"])
    assert read_source(path).rows == [("1", 5, "02138"), ("2", 6, None), ("3", 7, "b")]


def test_struct_fields_are_read_as_columns(write_parquet):
    path = write_parquet(id=["1", "2"], home=[{"zip": "02138", "size": {"rooms": 3}}, None])
    columns = make_columns(id="id", **{"home.zip": "category", "home.size.rooms": "number"})
    assert read_source(path, columns).rows == [("1", "02138", 3), ("2", None, None)]
    with pytest.raises(SourceError, match="no column 'home'"):
        read_source(path, make_columns(id="id", home="category"))


def make_repeated_text(length, row_count):
    """Return a dictionary array of `row_count` rows, in which all but the first share one string of
    `length` characters.
    """
    return pa.DictionaryArray.from_arrays([0] + [1] * (row_count - 1), ["a", "x" * length])


def test_oversized_dictionary_value_is_rejected_before_decoding(write_parquet):
    path = write_parquet({"store_schema": False}, id=make_repeated_text(1 << 20, 200_000))
    with pytest.raises(SourceError, match="over 64 KB in 'id'"):
        read_source(path, make_columns(id="id"))


def test_long_values_reduce_rows_per_split(write_parquet):
    path = write_parquet({"store_schema": False}, id=make_repeated_text(60_000, 200_000))
    source = Source(source=str(path))
    split = next(split_input(find_inputs(source, path.parent)[0], source, make_columns(id="id")))
    assert split.stored_rows.byte_count < 100 << 20


def test_nested_extension_column_does_not_affect_other_columns(write_parquet):
    uuids = pa.array([UUID(int=1).bytes], pa.uuid())
    struct_array = pa.StructArray.from_arrays([uuids], ["uuid"])
    assert read_source(write_parquet(id=[1], salary=[5], job=["a"], extra=struct_array)).rows == [
        ("1", 5, "a")
    ]
