import gzip
import sys
from datetime import date

import pandas as pd
import pyreadstat
import pytest
from sources.read_result import make_columns, read_source

from topeka.errors import SourceError

WRITERS = {"sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta, "xpt": pyreadstat.write_xport}


@pytest.mark.parametrize("row_count", [200, 250])
@pytest.mark.parametrize("suffix", WRITERS)
def test_file_is_read_in_splits(tmp_path, small_splits, suffix, row_count):
    rows = [(n, n + 0.125 if n else None, f"job {n % 3}") for n in range(row_count)]
    path = tmp_path / f"people.{suffix}"
    WRITERS[suffix](pd.DataFrame(rows, columns=["ID", "SALARY", "JOB"]), path)
    result = read_source(path)
    assert result.rows == [(str(id), salary, job) for id, salary, job in rows]
    assert (result.row_numbers, result.validation_errors) == (list(range(1, row_count + 1)), [])


def test_value_labels_and_declared_missing_values_are_applied(tmp_path):
    frame = pd.DataFrame({"salary": [5, 999], "job": [1, 2], "seen": [date(2020, 1, 15), None]})
    pyreadstat.write_sav(
        frame,
        tmp_path / "people.sav",
        variable_value_labels={"job": {1: "Nurse"}},
        missing_ranges={"salary": [999]},
    )
    result = read_source(
        tmp_path / "people.sav", make_columns(salary="number", job="category", seen="text")
    )
    assert result.rows == [(5, "Nurse", "2020-01-15"), (None, "2", None)]


def test_missing_stats_extra_is_reported(write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(SourceError, match="extra `stats`"):
        read_source(write_file("", "people.sav"))


def test_stata_label_overrides_numeric_code(tmp_path):
    frame = pd.DataFrame({"id": ["b", "a"], "ok": pd.Categorical(["yes", "no"], ["yes", "no"])})
    frame.astype({"id": "category"}).to_stata(tmp_path / "people.dta")
    result = read_source(tmp_path / "people.dta", make_columns(id="id", ok="text"))
    assert result.rows == [("b", "yes"), ("a", "no")]


def test_id_rounded_by_stata_float_is_validation_error(tmp_path):
    pd.DataFrame({"id": [7, 123456789]}, dtype="float32").to_stata(tmp_path / "people.dta")
    result = read_source(tmp_path / "people.dta", make_columns(id="id"))
    assert result.rows == [("7",), (None,)] and "rounded" in result.validation_errors[0][2]


def test_truncated_transport_file_is_rejected(tmp_path):
    pyreadstat.write_xport(pd.DataFrame({"ID": range(40)}), path := tmp_path / "people.xpt")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(SourceError, match="incomplete"):
        read_source(path, make_columns(id="id"))


@pytest.mark.parametrize("name", ["people.ssp", "people", "people.csv", "people.sas7bdat"])
@pytest.mark.parametrize("suffix", WRITERS)
def test_format_is_detected_regardless_of_extension(tmp_path, write_file, suffix, name):
    frame = pd.DataFrame({"id": ["a"], "salary": [5.5], "job": ["Nurse"]})
    WRITERS[suffix](frame, path := tmp_path / name)
    assert read_source(path).rows == [("a", 5.5, "Nurse")]
    assert read_source(write_file(gzip.compress(path.read_bytes()), "data.gz")).rows == [
        ("a", 5.5, "Nurse")
    ]


def test_stata_file_before_version_13_is_detected(tmp_path):
    pd.DataFrame({"salary": [5.5]}).to_stata(tmp_path / "people.dat", version=114)
    assert read_source(tmp_path / "people.dat", make_columns(salary="number")).rows == [(5.5,)]


def test_cport_file_is_rejected(write_file):
    with pytest.raises(SourceError, match="SAS CPORT"):
        read_source(write_file("**COMPRESSED** " * 5, "h209.ssp"))


@pytest.mark.parametrize("suffix", ["sav", "dta"])
@pytest.mark.parametrize(
    ("value", "label", "expected"),
    [
        (0, "0 L", 0),
        (0, "None", 0),
        (90, "90 (90+ in 1980 and 1990)", 90),
        (89, "89 or older", 89),
        (999, "Top-coded", 999),
        (99, "Refused", None),
        (98, "98. Don't know", None),
        (0, "N/A", None),
        (-4, "Valid skip", None),
        (9999, "Keine Angabe", None),
    ],
)
def test_labelled_number_is_kept_unless_label_means_missing(
    tmp_path, small_splits, suffix, value, label, expected
):
    ages = [*range(20, 70)] * 2 + [value] * 100  # the second split has no other value
    path = tmp_path / f"people.{suffix}"
    WRITERS[suffix](
        pd.DataFrame({"age": ages}), path, variable_value_labels={"age": {value: label}}
    )
    result = read_source(path, make_columns(age="number"))
    assert (result.get_column(0), result.validation_errors) == (ages[:100] + [expected] * 100, [])
    category_value = read_source(path, make_columns(age="category")).get_column(0)[-1]
    assert category_value == (None if expected is None else str(expected))


def test_labelled_category_keeps_every_label(tmp_path):
    labels = {1: "Under $25k", 2: "$25k - $75k", 9: "Refused"}
    path = tmp_path / "people.dta"
    pyreadstat.write_dta(
        pd.DataFrame({"pay": [1, 2, 9]}), path, variable_value_labels={"pay": labels}
    )
    assert read_source(path, make_columns(pay="category")).get_column(0) == list(labels.values())
    assert read_source(path, make_columns(pay="number")).get_column(0) == [12_500, 50_000, None]
