"""Reading a feature's map: a table with a column of source values and one of target values."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from topeka.config.conversion import MapEntries
from topeka.config.source import Source
from topeka.errors import SettingsError
from topeka.regression.columns import normalise_category
from topeka.sources.parsing import numbers
from topeka.sources.reading import ColumnMatcher, Input, find_inputs, split_input

MAX_ENTRIES = 200_000

_Entry = tuple[str, str, str]  # source value, target value and location


def read_map(
    map_setting: str | MapEntries, root: Path, feature: str, to_numbers: bool
) -> MapEntries:
    """Return the (source value, target value) pairs of the map of `feature`.

    `map_setting` is a path relative to `root`, or the pairs themselves. Pairs with an empty target
    are omitted. With `to_numbers`, the targets are parsed and normalized as numbers. Raises
    SettingsError if the map is malformed, or a value has conflicting targets.
    """
    if isinstance(map_setting, tuple):
        entries = [
            (value, target, f"entry {entry_number}")
            for entry_number, (value, target) in enumerate(map_setting, 1)
        ]
    elif inputs := find_inputs(Source(source=map_setting), root):
        entries = [entry for file in inputs for entry in _read_entries(file, to_numbers)]
    else:
        raise SettingsError(
            f"No file matches {map_setting}, the map of {feature}. Correct the path."
        )
    entries = [entry for entry in entries if entry[1]]  # a generated map leaves some targets blank
    if to_numbers:
        entries = _normalize_numeric_targets(entries, feature)
    entries_by_key: dict[str, _Entry] = {}
    for entry in entries:
        _, target, location = entries_by_key.setdefault(normalise_category(entry[0]), entry)
        if normalise_category(target) != normalise_category(entry[1]):
            raise SettingsError(
                f"The map of {feature} has conflicting entries for one value, in {location} and "
                f"{entry[2]}. Remove one."
            )
    return tuple((value, target) for value, target, _ in entries_by_key.values())


def _read_entries(file: Input, to_numbers: bool) -> list[_Entry]:
    """Return the source value, target value and location of each row of the map `file`.

    The values are in the first two columns. `to_numbers` says whether the targets are numbers,
    which helps to detect a missing header row. Raises SettingsError if the file is malformed or too
    long.
    """
    entries: list[_Entry] = []
    for split in split_input(
        file, Source(source=file.name), (), matchers=[ColumnMatcher("", bool)]
    ):
        batch = split.read_batch()
        if len(batch.frame.columns) < 2:
            raise SettingsError(f"The map {file.name} needs a header row and two columns.")
        if len(batch.validation_errors):
            position, _, reason = batch.validation_errors.iloc[0]
            raise SettingsError(
                f"Row {batch.row_numbers[position]} of the map {file.name} has "
                f"{reason}. Correct it."
            )
        table = batch.frame.iloc[:, :2].fillna("")
        value, target = map(str, table.columns)
        if split.is_first and value[:1].isdigit() and (target[:1].isdigit() or not to_numbers):
            raise SettingsError(f"The map {file.name} needs a header row, such as from,to.")
        locations = (f"row {row} of {file.name}" for row in batch.row_numbers)
        entries += zip(table[value], table[target], locations, strict=True)
        if len(entries) > MAX_ENTRIES:
            raise SettingsError(f"The map {file.name} has over {MAX_ENTRIES:,} rows. Shorten it.")
    return entries


def _normalize_numeric_targets(entries: list[_Entry], feature: str) -> list[_Entry]:
    """Return the map `entries` with each target value rewritten as a float literal, such as "12.0".

    An entry whose target is a missing-value marker is omitted. Raises SettingsError, which names
    `feature`, if a target is not a number or its decimal mark is ambiguous.
    """
    text = pa.array([target for _, target, _ in entries], pa.string())

    def detect_decimal_mark() -> str:
        evidence = numbers.count_decimal_evidence(text)
        if not evidence.decimal_mark and evidence.ambiguous_comma_count:
            raise SettingsError(
                f"The map of {feature} has numbers such as 1,234, in which the comma may be a "
                "thousands separator or a decimal mark. Write them as 1234 or 1.234."
            )
        return evidence.decimal_mark or "."

    values, is_invalid = numbers.parse_numbers(text, (), detect_decimal_mark)
    if is_invalid.any():
        raise SettingsError(
            f"{feature} is a number, but its map has a non-numeric value in "
            f"{entries[is_invalid.argmax()][2]}. Correct it."
        )
    return [
        (value, repr(number), location)
        for (value, _, location), number in zip(entries, values.tolist(), strict=True)
        if not np.isnan(number)
    ]
