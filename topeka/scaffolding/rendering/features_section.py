"""Formatting the [features] tables of a proposed topeka.toml, and the map files that they name."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from itertools import chain, count
from pathlib import Path

from topeka.config.area import AreaColumns
from topeka.config.consumers import MAX_AGE
from topeka.config.headers import normalize_header
from topeka.config.model import SIDES, Feature
from topeka.config.toml import format_toml_key, format_toml_setting
from topeka.scaffolding.features.candidates import (
    FeatureCandidate,
    FeatureSide,
    has_too_many_invalid_values,
)
from topeka.scaffolding.features.category_maps import CategoryMap
from topeka.scaffolding.features.empty_values import EmptyMeaning
from topeka.scaffolding.features.selection import FeatureSelection
from topeka.sources.columns.selection import split_words

_EMPTY_SETTING_LINES = {
    "unknown": 'empty = "unknown"  # an empty consumer value carries no information',
    "same": 'empty = "same"  # an empty consumer value has the same meaning as in training',
}


@dataclass(frozen=True)
class MapFile:
    """A category map and the project-relative path of its CSV file."""

    path: str
    category_map: CategoryMap

    @property
    def text(self) -> str:
        buffer = io.StringIO()
        csv.writer(buffer, lineterminator="\n").writerows(
            [("from", "to"), *self.category_map.entries.items()]
        )
        return buffer.getvalue()


def plan_map_files(selection: FeatureSelection, root: Path) -> dict[FeatureSide, MapFile]:
    """Return a map file with an unused path in `root` for each column that has a category map.

    If a feature's training and consumer maps are equal, they share one file. Nothing is written.
    """
    files: dict[FeatureSide, MapFile] = {}
    for name, candidate in selection.candidates.items():
        is_shared = candidate.training.category_map == candidate.consumers.category_map
        for side_name, side in zip(SIDES, candidate.sides, strict=True):
            if side.category_map and is_shared and side_name == "consumers":
                files[side] = files[candidate.training]
            elif side.category_map:
                words = split_words(candidate.pair.topic or name)
                stem = "_".join(words if is_shared else [*words, side_name])
                used_paths = {file.path for file in files.values()}
                files[side] = MapFile(_find_unused_path(stem, used_paths, root), side.category_map)
    return files


def _find_unused_path(stem: str, used_paths: set[str], root: Path) -> str:
    """Return `maps/STEM.csv`, with a number added if that is in `used_paths` or exists."""
    paths = chain([f"maps/{stem}.csv"], (f"maps/{stem}_{number}.csv" for number in count(2)))
    return next(path for path in paths if path not in used_paths and not (root / path).exists())


def format_feature_tables(
    selection: FeatureSelection, files: dict[FeatureSide, MapFile], is_fully_read: bool
) -> Iterator[str]:
    """Yield the TOML lines of each selected feature, commented out if its map is incomplete."""
    if selection.area:
        yield from _format_area(selection.area, selection.area_name)
    if any(candidate.type == "number" for candidate in selection.candidates.values()):
        yield "# A number feature may be empty only if it is optional, or has `empty` or a map."
        if not is_fully_read:
            yield "# Only the first rows were read, so every number is optional."
    for name, candidate in selection.candidates.items():
        lines = [_format_table_header(name), *_format_feature_settings(name, candidate, files)]
        lines += _format_empty_settings(candidate, selection.empty_meanings[name], is_fully_read)
        if not candidate.is_ready:
            yield "# Too few values match in the two sources. Fill in the map, then uncomment this."
        yield from (line if candidate.is_ready else f"# {line}" for line in lines)
        yield ""
    for name, latest_time in selection.latest_observation_times.items():
        yield from (_format_table_header(name), 'type = "number"', "optional = true")
        steps = {"date": "years"} if isinstance(latest_time, date) else {}
        if steps:
            yield format_toml_setting("training", steps)
        setting = format_toml_setting("consumers", {"value": latest_time} | steps)
        yield f"{setting}  # predict pay as of this time"
        yield ""


def _format_area(area: Feature, name: str) -> Iterator[str]:
    yield _format_table_header(name)
    yield 'type = "area"  # local median household income divided by the national median'
    for side in SIDES:
        if isinstance(columns := getattr(area, side), AreaColumns):
            yield format_toml_setting(side, columns.headers_by_part)
    yield ""


def _format_table_header(name: str) -> str:
    return f"[features.{format_toml_key(name)}]"


def _format_feature_settings(
    name: str, candidate: FeatureCandidate, files: dict[FeatureSide, MapFile]
) -> Iterator[str]:
    yield format_toml_setting("type", candidate.type)
    for side_name, side in zip(SIDES, candidate.sides, strict=True):
        steps = dict(side.steps)
        if side.category_map:
            steps["map"] = files[side].path
        if steps:
            yield format_toml_setting(side_name, {"column": side.column.name} | steps)
        elif normalize_header(side.column.name) != normalize_header(name):
            yield format_toml_setting(side_name, side.column.name)
    if candidate.pair.topic == "age" and all(map(_has_plausible_ages, candidate.sides)):
        yield from ("min = 0", f"max = {MAX_AGE}")


def _has_plausible_ages(side: FeatureSide) -> bool:
    if side.numbers is None:
        return False
    is_out_of_range = (side.numbers < 0) | (side.numbers > MAX_AGE)
    return not is_out_of_range.all() and not has_too_many_invalid_values(
        int(is_out_of_range.sum()), side.column
    )


def _format_empty_settings(
    candidate: FeatureCandidate, meaning: EmptyMeaning | None, is_fully_read: bool
) -> Iterator[str]:
    """Yield the `empty` and `optional` lines of a feature."""
    if candidate.type == "occupation":  # for which an empty cell is always unknown
        return
    if meaning in ("unknown", "same"):
        yield _EMPTY_SETTING_LINES[meaning]
        return
    # Rows that were not read may have empty values too.
    if candidate.type == "number" and (
        not is_fully_read or any(side.empty_mask.any() for side in candidate.sides)
    ):
        yield "optional = true"
    if meaning:
        yield "# In training, salaries differ where this value is empty. Uncomment one:"
        yield from (f"# {line}" for line in _EMPTY_SETTING_LINES.values())
