"""Checking a workbook's size, and rewriting its XML, before the calamine library loads it.

The rewrite preserves leading zeros and marks formulas without a saved value, neither of which
calamine reports.
"""

import re
from functools import partial
from io import BytesIO
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

from topeka.sources.columns.selection import ReadOptions
from topeka.sources.raw_rows import LONG_CELL_MESSAGE, MAX_CELL_BYTES

MAX_UNPACKED_BYTES = 512 << 20
MAX_CELLS = 30_000_000
UNCALCULATED = "#UNCALCULATED!"  # stands for a formula that was saved without its value

_SHORT_TEXT_BYTES = 100  # copying this much to every cell costs about what the cell's XML does

# Regular expressions scan a sheet about twelve times as fast as openpyxl's read-only mode.
_NON_EMPTY_TAG_END = rb'"[^>]*+(?<!/)>'  # the rest of the tag of a cell that is not empty
# A formula with no value, or an empty one. Only a formula of type "str" can really be empty.
_UNCALCULATED_FORMULA = (
    rb'(<c r="\w+")(?![^>]*t="str")[^>]*+><f\b[^>]*+(?:(?<=/)>|>[^<]*+</f>)(?:<v ?/>|<v></v>)?</c>'
)


def prepare_workbook(file: IO[bytes], options: ReadOptions) -> IO[bytes]:
    """Return the workbook `file`, rewritten if necessary to keep leading zeros and to mark
    uncalculated formulas.

    Raises SourceError if loading it would exceed the size limits.
    """
    with ZipFile(file) as archive:
        _validate_byte_count(sum(member.file_size for member in archive.infolist()), options)
        names = archive.namelist()
        styles, strings = (
            b"".join(archive.read(name) for name in names if name.lower().endswith(part))
            for part in ("/styles.xml", "/sharedstrings.xml")
        )
        string_lengths = [len(text) for text in re.split(rb"<(?:\w+:)?si\b", strings)[1:]]
        if max(string_lengths, default=0) > MAX_CELL_BYTES:
            raise options.build_error(f"{LONG_CELL_MESSAGE}. Shorten it, or save the sheet as CSV.")
        rewritten_sheets = {}
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, names):
            xml = archive.read(name)
            _validate_sheet_size(xml, string_lengths, options)
            if (rewritten_xml := _rewrite_sheet(xml, styles)) != xml:
                rewritten_sheets[name] = rewritten_xml
        if rewritten_sheets:
            file = BytesIO()
            with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as rewritten_archive:
                for name in names:
                    content = rewritten_sheets.get(name) or archive.read(name)
                    rewritten_archive.writestr(name, content)
    file.seek(0)
    return file


def _validate_sheet_size(xml: bytes, string_lengths: list[int], options: ReadOptions) -> None:
    """Raise SourceError if the sheet `xml` spans more than MAX_CELLS cells, or its shared strings
    expand beyond MAX_UNPACKED_BYTES.

    Calamine allocates every cell up to the furthest one, and copies a shared string into each cell
    that uses it.
    """
    column_names = set(re.findall(rb' r="([A-Z]{1,3})\d++' + _NON_EMPTY_TAG_END, xml))
    width = max(map(_parse_column_name, column_names), default=0)
    last_cell = re.match(rb'(?s).* r="[A-Z]{1,3}(\d{1,7})' + _NON_EMPTY_TAG_END, xml)
    if last_cell and width * int(last_cell[1]) > MAX_CELLS:
        raise options.build_error(
            f"has a sheet that spans over {MAX_CELLS:,} cells. "
            "Delete the stray cells far from the table, or save it as CSV."
        )
    if max(string_lengths, default=0) > _SHORT_TEXT_BYTES:
        string_indexes = (
            int(match[1]) for match in re.finditer(rb't="s"[^>]*+>\s*<[\w:]+>(\d+)', xml)
        )
        _validate_byte_count(
            sum(string_lengths[index] for index in string_indexes if index < len(string_lengths)),
            options,
        )


def _parse_column_name(name: bytes) -> int:
    """Return the number of the sheet column `name`: 1 for A, and 27 for AA."""
    number = 0
    for letter in name:
        number = 26 * number + letter - ord("A") + 1
    return number


def _validate_byte_count(byte_count: int, options: ReadOptions) -> None:
    if byte_count > MAX_UNPACKED_BYTES:
        raise options.build_error(
            f"decompresses to over {MAX_UNPACKED_BYTES >> 20} MB. Save it as CSV."
        )


def _rewrite_sheet(xml: bytes, styles: bytes) -> bytes:
    """Return the sheet `xml` with two kinds of cell replaced by text.

    A number that `styles` pads with zeros becomes its displayed text, such as `007`. A formula
    without a saved value becomes the marker UNCALCULATED.
    """
    formats = re.findall(rb'<xf\b[^>]*?numFmtId="(\d+)"', styles.partition(b"<cellXfs")[2])
    for format_id, zeros in re.findall(rb'numFmtId="(\d+)" formatCode="(00+)(?:;@)?"', styles):
        for style, style_format_id in enumerate(formats):
            if style_format_id != format_id:
                continue
            cell_pattern = (
                rb' s="%d"(?: t="n")?>(?:<f\b[^<]*+(?:</f>)?)?<v>(\d+)(?:\.0)?</v>' % style
            )
            xml = re.sub(cell_pattern, partial(_pad_with_zeros, len(zeros)), xml)
    if b"<f>" in xml or b"<f " in xml:
        xml = re.sub(
            _UNCALCULATED_FORMULA, rb'\1 t="str"><v>%s</v></c>' % UNCALCULATED.encode(), xml
        )
    return xml


def _pad_with_zeros(width: int, cell_match: re.Match[bytes]) -> bytes:
    return b' t="str"><v>%s</v>' % cell_match[1].zfill(width)
