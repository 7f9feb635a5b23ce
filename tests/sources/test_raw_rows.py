import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.sources.raw_rows import build_array, iterate_value_bytes, strip_zero_fraction


@pytest.mark.parametrize("data_type", [pa.string(), pa.large_string()])
def test_strip_zero_fraction_changes_only_integers(data_type):
    text = pa.array(["123.0", "007.0", "7.00", "1.05", "1.10", "v1.0", "10", "", None], data_type)
    expected = ["123", "007", "7.00", "1.05", "1.10", "v1.0", "10", "", None]
    assert strip_zero_fraction(text).to_pylist() == expected


VALUE_LISTS = st.lists(st.sampled_from([None, "", "a", "b", "ab", "1", 1, 2, 0.5, 1.0]), max_size=4)


@settings(derandomize=True, deadline=None)
@given(VALUE_LISTS, VALUE_LISTS)
def test_value_bytes_are_equal_only_for_equal_arrays(first_values, second_values):
    arrays = build_array(first_values), build_array(second_values)
    first_bytes, second_bytes = (b"".join(iterate_value_bytes(array)) for array in arrays)
    assert (first_bytes == second_bytes) == arrays[0].equals(arrays[1])


def test_value_bytes_ignore_null_slots_and_data_outside_slice():
    def make_array(padding):
        validity = pa.py_buffer(bytes([0b1011 | padding << 4]))
        floats = pa.py_buffer(np.array([padding, 0.5, padding, 1.5]))
        offsets = pa.py_buffer(np.array([0, 1, 2, 3, 4], np.int32))
        parts = [
            pa.Array.from_buffers(pa.float64(), 4, [validity, floats]),
            pa.Array.from_buffers(
                pa.string(), 4, [validity, offsets, pa.py_buffer(b"%da%db" % (padding, padding))]
            ),
        ]
        return pa.StructArray.from_arrays(parts, ["float", "text"])[1:]

    assert make_array(3).flatten()[1].to_pylist() == ["a", None, "b"]
    assert list(iterate_value_bytes(make_array(3))) == list(iterate_value_bytes(make_array(7)))
