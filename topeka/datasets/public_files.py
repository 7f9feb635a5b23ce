"""The public files that Topeka downloads, with their URLs, publishers and content checks."""

import zipfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

from topeka.config.states import load_states

_CENSUS_ROOT = "www2.census.gov/programs-surveys"
_ONET_ROOT = "www.onetcenter.org/dl_files/database/db_30_2_text"
BYTES_PER_RESIDENT = 1.8  # of a state's zipped person file


@dataclass(frozen=True)
class Publisher:
    name: str
    credit: str


CENSUS_BUREAU = Publisher(
    "the US Census Bureau",
    "Uses public-domain data from the US Census Bureau, which does not endorse this product.",
)
DEPARTMENT_OF_LABOR = Publisher(
    "the US Department of Labor",
    "Includes information from the O*NET 30.2 Database by the U.S. Department of Labor, Employment "
    "and Training Administration (USDOL/ETA), used under the CC BY 4.0 license. O*NET® is a "
    "trademark of USDOL/ETA. Topeka has modified this information, and USDOL/ETA has not "
    "approved, endorsed or tested the modifications.",
)


@dataclass(frozen=True)
class PublicFile:
    location: str  # HOST/PATH, which is also its path in a mirror and in the cache
    publisher: Publisher
    description: str
    estimated_bytes: int
    has_expected_content: Callable[[Path], bool]

    @property
    def name(self) -> str:
        return self.location.rpartition("/")[2]

    @property
    def url(self) -> str:
        return f"https://{quote(self.location)}"


def _is_table(expected_header: bytes, path: Path) -> bool:
    """Return whether the file's first line contains `expected_header`, and more data follows."""
    with path.open("rb") as file:
        return expected_header in file.readline(4096) and bool(file.read(1))


def _is_archive(member_suffix: str, expected_start: bytes, path: Path) -> bool:
    """Return whether the ZIP archive is intact, and its first member ending in `member_suffix` has
    `expected_start` near its beginning.
    """
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.lower().endswith(member_suffix)]
        if not members or archive.testzip() is not None:
            return False
        with archive.open(members[0]) as member:
            return expected_start in member.read(8192)


def _make_onet_file(name: str, header: bytes, estimated_bytes: int) -> PublicFile:
    has_expected_content = partial(_is_table, b"O*NET-SOC Code\t" + header)
    location = f"{_ONET_ROOT}/{name}.txt"
    return PublicFile(
        location, DEPARTMENT_OF_LABOR, "O*NET job titles", estimated_bytes, has_expected_content
    )


AREA_INCOMES = PublicFile(
    f"{_CENSUS_ROOT}/acs/summary_file/2024/table-based-SF/data/5YRData/acsdt5y2024-b19013.dat",
    CENSUS_BUREAU,
    "median household income by area",
    19_000_000,
    partial(_is_table, b"GEO_ID|B19013_E001"),
)
OCCUPATION_CODES = PublicFile(
    f"{_CENSUS_ROOT}/demo/guidance/industry-occupation/2018-occupation-code-list-and-crosswalk.xlsx",
    CENSUS_BUREAU,
    "occupation codes",
    170_000,
    partial(_is_archive, "xl/workbook.xml", b"2018 Census Occ Code List"),
)
# Later releases have no `Alternate Titles.txt`.
ONET_OCCUPATIONS = _make_onet_file("Occupation Data", b"Title", 270_000)
ONET_ALTERNATE_TITLES = _make_onet_file("Alternate Titles", b"Alternate Title", 2_700_000)
ONET_REPORTED_TITLES = _make_onet_file("Sample of Reported Titles", b"Reported Job Title", 330_000)

_FILES_BY_FEATURE_TYPE = {
    "area": [AREA_INCOMES],
    "occupation": [OCCUPATION_CODES, ONET_OCCUPATIONS, ONET_ALTERNATE_TITLES, ONET_REPORTED_TITLES],
}


def get_person_file(year: int, state: str) -> PublicFile:
    """Return the URL and metadata of the American Community Survey's person file for `year`.

    `state` is a two-letter abbreviation. Nothing is downloaded.
    """
    return PublicFile(
        f"{_CENSUS_ROOT}/acs/data/pums/{year}/1-Year/csv_p{state.lower()}.zip",
        CENSUS_BUREAU,
        f"American Community Survey {year} person files",
        round(load_states()[state].population * BYTES_PER_RESIDENT),
        partial(_is_archive, ".csv", b"PWGTP"),
    )


def list_lookup_files(feature_types: Collection[str]) -> list[PublicFile]:
    """Return the public files needed to build the lookups of `feature_types`."""
    return [
        file
        for feature_type, files in _FILES_BY_FEATURE_TYPE.items()
        if feature_type in feature_types
        for file in files
    ]
