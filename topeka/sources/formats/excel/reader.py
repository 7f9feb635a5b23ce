"""Reading Excel workbooks through calamine, which loads a whole sheet into memory."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, chain, islice, pairwise
from typing import Any
from zipfile import BadZipFile

import numpy as np
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from topeka.errors import SourceError, log
from topeka.sources import raw_rows
from topeka.sources.columns.selection import (
    MAX_TITLE_ROWS,
    ReadOptions,
    find_header_row,
    locate_columns,
)
from topeka.sources.files.decompression import open_table
from topeka.sources.formats.excel.workbook_xml import UNCALCULATED, prepare_workbook
from topeka.sources.raw_rows import RawRows, build_array, format_raw_value
from topeka.sources.table_layout.footer import TAIL_ROWS, find_footer_start, log_footer
from topeka.sources.table_layout.repeated_header import build_header_matcher, validate_title_rows
from topeka.sources.table_layout.totals import may_be_totals_label

type _NumberedRow = tuple[int, Sequence[object]]

_MIN_ROUNDED_VALUE = 1e15  # Excel keeps 15 digits


def read_rows(options: ReadOptions) -> Iterator[RawRows]:
    """Yield the raw rows of the one sheet that has the requested columns, in splits.

    Raises SourceError if several sheets match, or if a requested column has a formula without a
    saved value.
    """
    with _open_workbook(options) as workbook:
        sheet, *other_sheets = _select_sheets(workbook, options)
        if other_sheets:
            raise options.build_error(
                "has the required columns in the sheets "
                f"{_format_sheet_names([sheet, *other_sheets])}. "
                f'Choose one, as in sheet = "{sheet.name}".'
            )
        header_index, headers = _find_sheet_header(sheet, options)
        title_rows = list(map(_format_row, islice(_iterate_rows(sheet), header_index)))
        validate_title_rows(title_rows, headers, header_index + 1, options)
        positions = locate_columns(headers, options)
        matcher = build_header_matcher(headers, positions, options)
        body = islice(enumerate(_iterate_rows(sheet), 1), header_index + 1, None)
        rows = (
            (row_number, row)
            for row_number, row in _remove_footer(body, headers, options)
            if any(cell is not None and (type(cell) is not str or cell.strip()) for cell in row)
            and not (
                matcher.is_candidate_row(row)
                and matcher.is_identical_header(_format_row(row), row_number)
            )
        )
        rows_per_split = raw_rows.compute_rows_per_split(len(headers))
        for split_rows, next_rows in pairwise(
            chain(batched(rows, rows_per_split, strict=False), [()])
        ):
            row_numbers = np.array([row_number for row_number, _ in split_rows], np.int64)
            label = "" if next_rows else str(split_rows[-1][1][0])
            arrays = {
                key: [_normalize_cell(row[position]) for _, row in split_rows]
                for key, position in positions.items()
            }
            # A row of totals has formulas, and is not used.
            record_count = len(split_rows) - 1 if may_be_totals_label(label) else len(split_rows)
            for key, values in arrays.items():
                if options.uses_header(key) and UNCALCULATED in values[:record_count]:
                    row_number = row_numbers[values.index(UNCALCULATED)]
                    raise options.build_error(
                        f"has a formula with no saved value in '{headers[positions[key]]}', row "
                        f"{row_number}. Open it in Excel or LibreOffice, and save it."
                    )
                arrays[key] = build_array(values)
            yield RawRows(
                headers, arrays, row_numbers, defaults_to_decimal_point=False, last_label=label
            )


def list_sheet_names(options: ReadOptions) -> list[str]:
    """Return the names of the sheets that have the requested columns."""
    with _open_workbook(options) as workbook:
        return [sheet.name for sheet in _select_sheets(workbook, options)]


@contextmanager
def _open_workbook(options: ReadOptions) -> Iterator[CalamineWorkbook]:
    with open_table(options.input) as file:
        try:
            with CalamineWorkbook.from_filelike(prepare_workbook(file, options)) as workbook:
                yield workbook
        except CalamineError, BadZipFile:
            raise options.input.build_corruption_error(
                "an .xlsx workbook without a password"
            ) from None


def _select_sheets(workbook: CalamineWorkbook, options: ReadOptions) -> list[CalamineSheet]:
    """Return the configured sheet, or else the visible sheets with the requested columns.

    Raises SourceError if there is none.
    """
    tabs = [tab for tab in workbook.sheets_metadata if tab.typ == SheetTypeEnum.WorkSheet]
    if sheet_name := options.source.sheet:
        for tab in tabs:
            if tab.name.strip().casefold() == sheet_name.strip().casefold():
                return [workbook.get_sheet_by_name(tab.name, load_merged_cells=False)]
        raise options.build_error(
            f"has no sheet '{sheet_name}'. Set sheet to one of {_format_sheet_names(tabs)}."
        )
    matching_sheets, errors = [], []
    for tab in tabs:
        if tab.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(tab.name, load_merged_cells=False)
            try:
                if sheet.start is not None:
                    locate_columns(_find_sheet_header(sheet, options)[1], options)
                    matching_sheets.append(sheet)
            except SourceError as error:
                log.debug("Skipped a sheet of %s whose header does not match.", options.input.name)
                errors.append((sheet.height, str(error)))
    if matching_sheets:
        return matching_sheets
    # The longest sheet is most likely the intended one.
    raise SourceError(max(errors)[1]) if errors else options.build_error("is empty.")


def _format_sheet_names(sheets: Sequence[Any]) -> str:
    return ", ".join(f"'{sheet.name}'" for sheet in sheets)


def _iterate_rows(sheet: CalamineSheet) -> Iterator[Sequence[object]]:
    if sheet.start is None:
        return iter([[]])
    return sheet.iter_rows(preserve_errors=True, empty_as_none=True)


def _find_sheet_header(sheet: CalamineSheet, options: ReadOptions) -> tuple[int, tuple[str, ...]]:
    """Return the index and values of the sheet's header row."""
    max_rows = (sheet.start or (0, 0))[0] + MAX_TITLE_ROWS + 1
    index, headers = find_header_row(
        map(_format_row, islice(_iterate_rows(sheet), max_rows)), options
    )
    return index, tuple(headers)


def _remove_footer(
    rows: Iterator[_NumberedRow], headers: Sequence[str], options: ReadOptions
) -> Iterator[_NumberedRow]:
    """Yield `rows` up to the start of the footer, if there is one."""
    tail = deque(islice(rows, TAIL_ROWS))
    for row in rows:
        yield tail.popleft()
        tail.append(row)
    footer_start = find_footer_start([_format_row(values) for _, values in tail], headers, options)
    if footer_start is not None:
        log_footer(options.input.name, options.version, tail[footer_start][0])
    yield from islice(tail, footer_start)


def _format_row(row: Sequence[object]) -> list[str]:
    return [format_raw_value(_normalize_cell(cell)) or "" for cell in row]


def _normalize_cell(cell: object) -> object:
    """Return the value of `cell`. An error, or a number beyond Excel's precision, becomes text."""
    if type(cell) is float and abs(cell) >= _MIN_ROUNDED_VALUE:
        return f"{cell:.16E}"  # the same number, and the form that marks a rounded id
    return cell.value if isinstance(cell, CellError) else cell
