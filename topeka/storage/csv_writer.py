"""Writing CSV with formulas escaped, so that a spreadsheet does not evaluate text values."""

from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"^(?:[\t\r]|\s*[=+\-@＝＋－＠])"
_NUMBER = r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$"


def write_csv(table: pa.Table, sink: IO[bytes], header: bool = True) -> None:
    """Write `table` to `sink` as CSV, escaping text that a spreadsheet would run as a formula."""
    if header:
        names = _escape_formulas(pa.array(table.column_names)).to_pylist()
        sink.write(",".join(map(_quote_header, names)).encode() + b"\n")
    columns = [_escape_formulas(column) if _is_text(column) else column for column in table.columns]
    # Arrow quotes either all text or none, and most tables need none.
    needs_quoting = any(
        _contains_pattern(column, r'[",\r\n]') for column in columns if _is_text(column)
    )
    quoting = "needed" if needs_quoting else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    write_rows(pa.table(columns, names=table.column_names), sink, options)


def write_rows(table: pa.Table, sink: Any, options: pyarrow.csv.WriteOptions) -> None:
    """Write the rows of `table` to `sink` with PyArrow's CSV writer.

    Chunks are combined first, because PyArrow writes uninitialized memory for an empty first chunk.
    """
    if len(table):
        pyarrow.csv.write_csv(table.combine_chunks(), sink, options)


def _is_text(column: pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(column.type) or pa.types.is_large_string(column.type))


def _contains_pattern(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def _escape_formulas(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Prefix an apostrophe to each value that a spreadsheet would evaluate as a formula."""
    if not _contains_pattern(text, _FORMULA):
        return text
    is_formula = pc.and_not(
        *(pc.match_substring_regex(text, pattern) for pattern in (_FORMULA, _NUMBER))
    )
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def _quote_header(name: str) -> str:
    return '"' + name.replace('"', '""') + '"' if set(name) & set('",\r\n') else name
