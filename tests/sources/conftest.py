import csv

import openpyxl
import pytest

from topeka.sources import raw_rows
from topeka.sources.files import inputs
from topeka.sources.formats import encoding


@pytest.fixture(autouse=True)
def zero_settle_delay(monkeypatch):
    monkeypatch.setattr(inputs, "SETTLE_SECONDS", 0)


@pytest.fixture
def small_splits(monkeypatch):
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(raw_rows, "MAX_SPLIT_ROWS", 100)


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="people.csv", encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return write_content


@pytest.fixture(params=["csv", "xlsx"])
def write_table(request, tmp_path):
    def write_rows(rows):
        path = tmp_path / f"report.{request.param}"
        if request.param == "csv":
            with path.open("w", newline="") as file:
                csv.writer(file).writerows(rows)
        else:
            workbook = openpyxl.Workbook()
            for row in rows:
                workbook.active.append(row)
            workbook.save(path)
        return path

    return write_rows
