import gzip
import json

import pytest
from sources.read_result import read_source

from topeka.errors import SourceError
from topeka.sources.formats import encoding


def test_mixed_types_are_parsed_and_malformed_lines_are_reported(write_file):
    lines = [
        '{"id": "007", "salary": 1.234, "job": 16.0}',
        "",
        '{"JOB": true, "Salary": "$52,000", "id": 12345678901234567890}',
        '{"id": "3", "salary": 5, "jo',
        "null",
        '{"id": 5.0, "salary": [1]}',
    ]
    result = read_source(write_file("\n".join(lines), "people.jsonl"))
    assert result.rows == [
        ("007", 1.234, "16"),
        ("12345678901234567890", 52000, "true"),
        ("3", None, None),
        (None, None, None),
        ("5", None, None),
    ]
    assert [error[:2] for error in result.validation_errors] == [(4, ""), (5, ""), (6, "salary")]


def test_nul_padding_does_not_create_category(write_file):
    lines = [json.dumps({"id": 1, "salary": 5, "job": job}) for job in ("a", "a\0\0")]
    assert read_source(write_file("\n".join(lines), "people.jsonl")).get_column(2) == ["a", "a"]


def test_json_keys_may_appear_late_or_change_case(write_file, small_splits):
    records = [{"id": n, "salary": n / 2} for n in range(600)]
    records[400]["job"], records[599]["Job"] = "2020-01-15", "b"
    content = "".join(json.dumps(record) + "\n" for record in records)
    result = read_source(write_file(gzip.compress(content.encode()), "people.ndjson.gz"))
    jobs = {400: "2020-01-15", 599: "b"}
    assert result.rows == [(str(n), n / 2, jobs.get(n)) for n in range(600)]
    assert result.row_numbers == list(range(1, 601))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"id": 1, "salary": 2, "job": "a"}, {"id": 2', "incomplete or not one JSON array"),
        ('[{"id": 1, "salary": 2, "job": "a"}]\n[{"id": 2}]', "not one JSON array"),
        ('{"id": 1, "salary": 2, "job": "a", "salary": 3}', "repeated_columns"),
        ('{"id": {"0": 1}, "salary": {"0": 2}, "job": {"0": "a"}}', "not a list of records"),
        ('{"id": "list-9", "data": [{"id": 1}]}', "not a list of records"),
        ('{\n  "data": []\n}', "not a list of records"),
        ('{"id": 1, "salary": 2, "jobs": "a"}', "nearest is 'jobs'"),
    ],
)
def test_unsupported_json_is_rejected(write_file, content, message):
    with pytest.raises(SourceError, match=message):
        read_source(write_file(content, "people.json"))


@pytest.mark.parametrize("indent", [None, 2])
def test_json_array_yields_same_rows_as_json_lines(write_file, small_splits, monkeypatch, indent):
    monkeypatch.setattr(encoding, "MAX_LINE_BYTES", 501)  # so that chunks end within characters
    records = [{"id": n, "salary": n / 2, "job": f"é],\n{{山{n}"} for n in range(600)]
    records[7]["salary"] = float("nan")
    result = read_source(
        write_file(json.dumps(records, indent=indent, ensure_ascii=False), "people.json")
    )
    assert result.rows == [
        (str(n), None if n == 7 else n / 2, records[n]["job"]) for n in range(600)
    ]
    assert (result.row_numbers, result.validation_errors) == (list(range(1, 601)), [])
    assert result.split_count > 1
    assert read_source(write_file("[ ]", "people.json")).rows == []


def test_list_or_object_id_is_validation_error(write_file):
    rows = [{"id": id, "salary": 1, "job": "a"} for id in ("a", {"$oid": "b"}, ["c"])]
    result = read_source(write_file(json.dumps(rows), "people.json"))
    assert result.validation_errors == [(2, "", "not a single id"), (3, "", "not a single id")]
