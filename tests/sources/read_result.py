"""Reading a whole source into plain lists that a test can compare."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from topeka.config.source import Source
from topeka.sources.reading import Column, find_inputs, split_input


def make_columns(**kinds):
    """Return a `Column` for each keyword argument, which maps a header to its kind."""
    return [Column(name, (name,), kind) for name, kind in kinds.items()]


COLUMNS = make_columns(id="id", salary="number", job="category")


@dataclass
class ReadResult:
    rows: list = field(default_factory=list)
    row_numbers: list = field(default_factory=list)
    validation_errors: list = field(default_factory=list)  # row number, column, reason
    split_count: int = 0

    def get_column(self, position):
        return [row[position] for row in self.rows]


def read_source(path=None, columns=COLUMNS, missing=(), root=Path("/"), **settings):
    """Read `columns` from the source at `path`, and return its rows and validation errors.

    `missing` lists the values to read as empty, and `settings` are further fields of Source. Each
    input split is pickled first, as it is for a worker.
    """
    source = Source(source=path and str(path), **settings)
    result = ReadResult()
    for input in find_inputs(source, root):
        for split in split_input(input, source, columns, missing):
            batch = pickle.loads(pickle.dumps(split)).read_batch()
            for row in batch.frame.itertuples(index=False):
                result.rows.append(tuple(None if pd.isna(value) else value for value in row))
            result.row_numbers += batch.row_numbers.tolist()
            for position, column, reason in batch.validation_errors.itertuples(index=False):
                result.validation_errors.append((batch.row_numbers[position], column, reason))
            result.split_count += 1
    return result
