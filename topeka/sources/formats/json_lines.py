"""Reading JSON Lines, and JSON arrays of objects, which are converted to lines as they are read."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from io import BytesIO
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from topeka.config.headers import normalize_header
from topeka.sources.columns.selection import (
    MAX_COLUMNS,
    RAW,
    ReadOptions,
    find_column_positions,
    locate_columns,
)
from topeka.sources.formats import encoding, text
from topeka.sources.raw_rows import (
    Array,
    RawRows,
    UnparsedRows,
    build_array,
    join_lists,
    match_pattern,
    to_mask,
)

KeyValuePairs = tuple[tuple[str, Any], ...]  # an object's keys and values

_SAMPLE_LINES = 100
_DECODER = json.JSONDecoder(object_pairs_hook=tuple)  # a dict would hide a repeated key
_STRING = rb'"(?:[^"\\]|\\.)*+"'
_COMPLETE_PAIR = re.compile(rb"%s\s*:\s*(?:%s|\d+(?=\s*[,}]))" % (_STRING, _STRING))
_BEFORE_ELEMENT = re.compile(r"\s*[\[,]\s*")
_NOT_RECORDS_MESSAGE = (
    "is not a list of records. Save it as a JSON array of objects, or one on each line."
)
_ARROW_TYPES = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}
_RAW_TYPES = {int: pa.float64(), float: pa.float64(), list: pa.list_(pa.string())}


def read_rows(options: ReadOptions) -> Iterator[UnparsedRows]:
    """Yield the file's records in unparsed blocks. A file without records yields nothing."""
    headers = _find_headers(options)
    if headers is not None:
        names = {
            key: headers[position] for key, position in locate_columns(headers, options).items()
        }
        for block in _read_blocks(options):
            parse_rows = partial(_parse_block, block, headers, names, options)
            yield UnparsedRows(headers, len(block.data), parse_rows)


def _read_blocks(options: ReadOptions) -> Iterator[text.Block]:
    """Return the file as blocks with one JSON value on each line."""
    chunks = text.read_text(options)
    first_chunk = next(chunks, b"")
    chunks = chain([first_chunk], chunks)
    if re.match(rb"\s*\{\s*\n", first_chunk):
        raise options.build_error(_NOT_RECORDS_MESSAGE)
    return text.iterate_blocks(
        _convert_array_to_lines(chunks, options) if re.match(rb"\s*\[", first_chunk) else chunks,
        options,
    )


def _convert_array_to_lines(chunks: Iterator[bytes], options: ReadOptions) -> Iterator[bytes]:
    """Yield the elements of the JSON array in `chunks`, one on each line."""
    buffer = ""
    for chunk in codecs.iterdecode(chunks, "utf-8", "surrogateescape"):
        buffer += chunk.replace("\n", " ")
        lines, end = [], 0
        with suppress(ValueError, RecursionError):  # the element continues in the next chunk
            while separator := _BEFORE_ELEMENT.match(buffer, end):
                _, end = _DECODER.raw_decode(buffer, start := separator.end())
                lines.append(f"{buffer[start]}{buffer[start + 1 : end].lstrip()}\n")
        yield "".join(lines).encode(errors="surrogateescape")
        if len(buffer := buffer[end:]) > encoding.MAX_LINE_BYTES:
            break
    if "".join(buffer.split()) not in ("]", "[]"):
        raise options.input.build_corruption_error("one JSON array of objects under 1 MB each")


def _find_headers(options: ReadOptions) -> tuple[str, ...] | None:
    """Return the keys of the file's JSON objects, or None if it has no records.

    The first 100 lines are always scanned, and later ones while a requested key may still be
    missing. Raises SourceError if the file is a single object that wraps the records.
    """
    names: dict[str, str] = {}
    sampled_count = 0

    def collect_keys(lines: Iterable[bytes]) -> None:
        for line in lines:
            for name, _ in _decode_object(line, options) or ():
                names.setdefault(normalize_header(options.resolve_alias(name)), name)

    for block in _read_blocks(options):
        sample = list(
            islice(filter(bytes.strip, BytesIO(block.data)), _SAMPLE_LINES - sampled_count)
        )
        sampled_count += len(sample)
        if (
            sampled_count == 1
            and block.is_last
            and sample
            and _is_wrapper_object(_decode_object(sample[0], options))
        ):
            raise options.build_error(_NOT_RECORDS_MESSAGE)
        collect_keys(sample)
        needs_more_keys = (
            options.reads_all_columns
            or options.matchers
            or options.kinds_by_key.keys() - names.keys()
        )
        if needs_more_keys:
            collect_keys(_find_lines_with_new_keys(names.values(), block.data))
        if (not needs_more_keys and sampled_count == _SAMPLE_LINES) or len(names) > MAX_COLUMNS:
            break
    return tuple(names.values()) if sampled_count else None


def _is_wrapper_object(pairs: KeyValuePairs | None) -> bool:
    """Return whether the JSON object `pairs` contains a whole table rather than one record.

    It does if a value is a list of objects, as in `{"data": [{…}]}`, or if every value is a list or
    an object, as in a table stored by column.
    """
    values = [value for _, value in pairs or ()]
    has_rows = any(
        isinstance(value, list) and value and isinstance(value[0], tuple) for value in values
    )
    return has_rows or (bool(values) and all(isinstance(value, list | tuple) for value in values))


def _find_lines_with_new_keys(known_keys: Iterable[str], data: bytes) -> list[bytes]:
    """Return the lines of `data` that may have a key outside `known_keys`.

    A regular expression filters them, because decoding every line is slow.
    """
    lines = text.slice_bytes(data, text.find_line_bounds(data))
    variants = {
        json.dumps(name, ensure_ascii=ascii) for name in known_keys for ascii in (True, False)
    }
    key_pattern = "|".join(rf"\Q{variant}\E" for variant in variants if r"\E" not in variant)
    string_pattern = _STRING.decode().replace("*+", "*")
    value_pattern = (
        rf'{string_pattern}|[^"{{\[,]*'  # a string or another scalar
        rf'|\{{(?:{string_pattern}|[^"{{}}])*\}}'  # a flat object
        rf'|\[(?:{string_pattern}|[^"\[\]])*\]'  # a flat array
    )
    known_line_pattern = rf"^\s*\{{(?:\s*(?:{key_pattern})\s*:\s*(?:{value_pattern})\s*[,}}])*\s*$"
    candidate_lines: list[bytes] = lines.filter(
        ~match_pattern(lines, known_line_pattern)
    ).to_pylist()
    return candidate_lines


def _decode_object(line: bytes, options: ReadOptions) -> KeyValuePairs | None:
    """Return the key-value pairs of the JSON object in `line`, or None if it is not one."""
    try:
        value = _DECODER.decode(line.decode())
    except UnicodeDecodeError:
        raise encoding.build_encoding_error(options) from None
    except ValueError, RecursionError:
        return None
    return value if isinstance(value, tuple) else None


def _parse_block(
    block: text.Block, headers: tuple[str, ...], names: dict[str, str], options: ReadOptions
) -> RawRows:
    """Parse the JSON lines in `block` into raw rows.

    `names` maps each requested column's normalized header to its first spelling in the file. A line
    that is not a JSON object, or whose id is a list or an object, is marked as malformed.
    """
    with suppress(pa.ArrowException):  # a broken line, or types that differ between lines
        if arrays := _try_parse_uniform_block(block.data, names, options):
            return RawRows(headers, arrays, np.arange(block.line_count) + block.first_line)
    columns: dict[str, list[object]] = {key: [] for key in names}
    layouts: dict[tuple[str, ...], dict[str, int]] = {}
    line_numbers, is_broken, lines = [], [], []
    for line_number, line in enumerate(BytesIO(block.data), block.first_line):
        pairs = _decode_object(line, options) if line.strip() else ()
        if pairs == ():
            continue
        line_numbers.append(line_number)
        is_broken.append(pairs is None)
        lines.append(line)
        keys, values = zip(*(pairs or _recover_complete_pairs(line, options)), strict=True)
        if keys not in layouts:
            layouts[keys] = find_column_positions(keys, options)
        layout = layouts[keys]
        for key, column in columns.items():
            column.append(values[layout[key]] if key in layout else None)
    has_nested_id = np.zeros(len(line_numbers), bool)
    for key in (key for key in columns if "id" in options.get_kinds(key)):
        has_nested_id |= np.array([isinstance(id, list | tuple) for id in columns[key]], bool)
    for key in (key for key in columns if options.get_kinds(key) & {RAW, "text"}):
        columns[key] = list(map(_flatten_json_value, columns[key]))
    arrays = {key: build_array(column) for key, column in columns.items()}
    malformed_masks = {
        "not a JSON object": np.array(is_broken, bool),
        "not a single id": has_nested_id,
    }
    malformed_values = {
        index: re.findall(r'[^":,{}\[\]]+', lines[index].decode())
        for index in np.flatnonzero(has_nested_id | np.array(is_broken, bool)).tolist()
    }
    row_numbers = np.array(line_numbers, np.int64)
    return RawRows(headers, arrays, row_numbers, malformed_masks, malformed_values=malformed_values)


def _flatten_json_value(value: object) -> object:
    """Flatten a JSON array or object to comma-separated text, with the key in place of each true
    value. A scalar is returned unchanged.
    """
    if isinstance(value, tuple):
        value = [key if item is True else item for key, item in value]
    if isinstance(value, list):
        return ",".join(
            str(_flatten_json_value(item)) for item in value if item not in (None, False)
        )
    return value


def _recover_complete_pairs(line: bytes, options: ReadOptions) -> KeyValuePairs:
    """Return the complete key-value pairs in a malformed `line`, since its id may be among them."""
    repaired_line = b"{%s}" % b",".join(_COMPLETE_PAIR.findall(line))
    pairs = _decode_object(repaired_line, options) or (("", None),)
    return tuple({normalize_header(name): value for name, value in pairs[::-1]}.items())


def _try_parse_uniform_block(
    data: bytes, names: dict[str, str], options: ReadOptions
) -> dict[str, Array]:
    """Parse the JSON lines `data` with PyArrow, and return the arrays by normalized header.

    `names` maps each normalized header to its JSON key. This fast path returns {}, or raises
    ArrowException, unless all lines have that spelling of the keys and the same types as the first
    lines.
    """
    lines = text.slice_bytes(data, text.find_line_bounds(data))
    if not to_mask(pc.starts_with(lines, '{"')).all():
        return {}
    sample_objects = (
        _decode_object(line, options) or () for line in islice(BytesIO(data), _SAMPLE_LINES)
    )
    types_by_name = {
        name: type(value) for pairs in sample_objects for name, value in pairs if value is not None
    }
    types = {
        name: _choose_arrow_type(types_by_name.get(name, str), options.get_kinds(key))
        for key, name in names.items()
    }
    table = arrow_json.read_json(
        pa.BufferReader(data),
        arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        arrow_json.ParseOptions(pa.schema(types), unexpected_field_behavior="ignore"),
    )
    table.validate(full=True)
    if len(table) != len(lines):
        return {}
    arrays = {key: table[name].combine_chunks() for key, name in names.items()}
    arrays |= {
        key: join_lists(array) for key, array in arrays.items() if pa.types.is_list(array.type)
    }
    # A line without the key may have a variant of it.
    for key in filter(options.uses_header, arrays):
        null_lines = lines.filter(arrays[key].is_null())
        has_key = to_mask(pc.match_substring(null_lines, f'"{names[key]}"'))
        for line in null_lines.filter(~has_key).to_pylist():
            pairs = _decode_object(line, options) or ()
            if any(normalize_header(options.resolve_alias(name)) == key for name, _ in pairs):
                return {}
    return arrays


def _choose_arrow_type(python_type: type, kinds: set[str]) -> Any:
    """Return the Arrow type with which to parse a JSON key whose sampled values are `python_type`.

    `kinds` are the types, such as "id" or "number", as which the column is requested. An id is
    never parsed as a float, which could round it.
    """
    if kinds == {RAW} and python_type in _RAW_TYPES:
        return _RAW_TYPES[python_type]
    is_number = python_type in (int, float) and "number" in kinds and "id" not in kinds
    return pa.float64() if is_number else _ARROW_TYPES.get(python_type, pa.string())
