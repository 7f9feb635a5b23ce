"""Joining the Census's occupation codes to the job titles of the O*NET database.

Both refer to Standard Occupational Classification (SOC) codes, which are the join key.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

import pandas as pd

from topeka.datasets.public_files import (
    OCCUPATION_CODES,
    ONET_ALTERNATE_TITLES,
    ONET_OCCUPATIONS,
    ONET_REPORTED_TITLES,
    PublicFile,
)
from topeka.regression.columns import normalise_category
from topeka.regression.lookups.job_titles import parse_title
from topeka.regression.lookups.occupation_fit import OccupationCatalog, ReferenceTitle

# Each file's title column, and how typical its titles are of their occupations.
_TITLE_COLUMNS = {
    ONET_OCCUPATIONS: ("Title", 4.0),
    ONET_REPORTED_TITLES: ("Reported Job Title", 4.0),
    ONET_ALTERNATE_TITLES: ("Alternate Title", 1.0),
}
_SOC_COLUMN = "O*NET-SOC Code"
_SOC_CODE = r"\d\d-[\dXY]{4}"
_WITH_SHORT_FORM = re.compile(r"(.+) \((.+)\)")  # as in "Licensed Practical Nurse (LPN)"


def read_occupation_catalog(paths: Mapping[PublicFile, Path]) -> OccupationCatalog:
    """Read the Census's code list and the O*NET job titles at `paths` into a catalog."""
    sheets = pd.read_excel(paths[OCCUPATION_CODES], None, header=None, dtype=str, engine="calamine")
    names, codes, soc_codes = _read_code_list(_find_sheet(sheets, "Code List"))
    occupations_by_key = _link_2010_codes(_find_sheet(sheets, "Crosswalk"), codes)
    occupations_by_key |= {code: [index] for index, code in enumerate(codes)}
    # An X, a Y or trailing zeros make a SOC code stand for every code that starts like it.
    index_by_prefix = {code.rstrip("XY").rstrip("0"): index for index, code in enumerate(soc_codes)}
    index_by_prefix |= {code.rstrip("XY"): index for index, code in enumerate(soc_codes)}

    @cache
    def find_occupation(onet_code: str) -> int | None:
        """Return the index of the occupation whose SOC code is `onet_code`'s longest prefix."""
        prefixes = (onet_code[:length] for length in range(7, 3, -1))
        return next(
            (index_by_prefix[prefix] for prefix in prefixes if prefix in index_by_prefix), None
        )

    titles = [
        ReferenceTitle(role, occupation, weight)
        for file, (column, weight) in _TITLE_COLUMNS.items()
        for onet_code, title in _read_titles(paths[file], column)
        if (occupation := find_occupation(onet_code)) is not None
        for role in _parse_roles(title)
    ]
    return OccupationCatalog(names, soc_codes, occupations_by_key, titles)


def _find_sheet(sheets: Mapping[str, pd.DataFrame], name_part: str) -> pd.DataFrame:
    sheet = next(sheet for name, sheet in sheets.items() if name_part in name)
    return sheet.fillna("").map(str.strip)


def _read_code_list(sheet: pd.DataFrame) -> tuple[list[str], list[str], list[str]]:
    """Return three parallel lists: the names, Census codes and SOC codes of the occupations.

    Rows of `sheet` that are section headings are skipped.
    """
    name, code, soc_code = (sheet[column] for column in sheet.columns[1:4])
    is_occupation = code.str.fullmatch(r"\d+") & soc_code.str.fullmatch(_SOC_CODE)
    codes = list(map(normalise_category, code[is_occupation]))
    return name[is_occupation].tolist(), codes, soc_code[is_occupation].tolist()


def _link_2010_codes(sheet: pd.DataFrame, codes: list[str]) -> dict[str, list[int]]:
    """Return, for each 2010 occupation code, the indexes in `codes` of the codes that replaced it.

    `sheet` is the Census's crosswalk. If a code was split, its replacements are in the rows below
    it.
    """
    index_by_code = {code: index for index, code in enumerate(codes)}
    links = defaultdict[str, list[int]](list)
    old_code = ""
    code_pairs = sheet.iloc[:, [1, 4]].map(normalise_category)
    for row_old_code, new_code in code_pairs.itertuples(index=False):
        old_code = row_old_code if row_old_code.isdigit() else old_code
        if old_code and new_code in index_by_code:
            links[old_code].append(index_by_code[new_code])
    return dict(links)


def _read_titles(path: Path, column: str) -> Iterator[tuple[str, str]]:
    table = pd.read_csv(
        path, sep="\t", dtype="str", quoting=csv.QUOTE_NONE, encoding_errors="replace"
    )
    return table[[_SOC_COLUMN, column]].dropna().itertuples(index=False, name=None)


def _parse_roles(title: str) -> Iterator[str]:
    """Yield the normalized words of the job title `title`, and of any short form in parentheses.

    A title with a seniority word, or one that `parse_title` replaces with another, is skipped. The
    occupation of "Assistant Manager" says little about that of "Manager".
    """
    match = _WITH_SHORT_FORM.fullmatch(title)
    for parsed_title in map(parse_title, match.groups() if match else [title]):
        if (
            parsed_title.role
            and parsed_title.seniority_factor == 1
            and not parsed_title.is_replaced
        ):
            yield " ".join(parsed_title.role)
