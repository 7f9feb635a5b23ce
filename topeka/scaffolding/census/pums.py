"""The codes in the American Community Survey's Public Use Microdata Sample (PUMS) person files.

`code_lists/` holds lists from the Census Bureau's PUMS data dictionaries, which are in the public
domain. An edition is the year of the dictionary. docs/init.md says how the labels were shortened.
"""

import csv
import re
from collections.abc import Collection
from functools import cache
from importlib.resources import files
from operator import itemgetter

from topeka.config.area import AreaColumns
from topeka.config.headers import normalize_header
from topeka.regression.columns import normalise_category
from topeka.scaffolding.preview import ColumnValues, Preview

# The Census variable of each topic that has a code list.
VARIABLES_BY_TOPIC = {
    "occupation": "occp",
    "industry": "indp",
    "education": "schl",
    "employer_type": "cow",
    "marital_status": "mar",
    "state": "st",
    "field_of_degree": "fod1p",
}
# Variables that duplicate another, or are filled only for some of its values, and would absorb its
# effect.
_NESTED_VARIABLES = {
    "schl": "fod1p fod2p sciengp sciengrlp schg",
    "occp": "socp",
    "indp": "naicsp",
    "mar": "msp marhd marhm marht marhw marhyp",
    "wkhp": "wkl wrk esr nwab nwav nwla nwlk nwre jwap jwdp jwtr jwtrns jwrip drivesp "
    "powsp powpuma",
    "st": "puma migpuma region division",
    "mil": "vps mlpa mlpb mlpc mlpcd mlpd mlpe mlpf mlpfg mlpg mlph mlpi mlpik mlpj mlpk",
}
# The files of 2010 and 2011 have a few occupations and industries that were later merged.
_MIN_LISTED_SHARES = {"occp": 0.9, "indp": 0.9}
_DEFAULT_MIN_LISTED_SHARE = 0.98


@cache
def load_code_list(variable: str) -> list[dict[str, str]]:
    """Return the rows of the bundled code list for the Census variable `variable`."""
    path = files("topeka.scaffolding") / "census" / "code_lists" / f"{variable}.csv"
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def is_census_file(preview: Preview) -> bool:
    return "pwgtp" in preview.columns or "agep" in preview.columns


def get_variable(header: str) -> str:
    """Return the variable name of a Census header. The `STATE` of 2023 and later becomes `st`."""
    return "st" if header == "STATE" else normalize_header(header)


def find_state_alias(preview: Preview) -> dict[str, str]:
    """Return the `aliases` setting that maps the Census's other state header to that of `preview`.

    The Census renamed `ST` to `STATE` in 2023, and the alias lets files of either period be read.
    Returns {} unless `preview` is a Census file with exactly one of the two.
    """
    headers = [
        column.name for column in preview.columns.values() if get_variable(column.name) == "st"
    ]
    if not is_census_file(preview) or len(headers) != 1:
        return {}
    return {"ST" if headers[0] == "STATE" else "STATE": headers[0]}


def find_code_labels(column: ColumnValues, variable: str) -> dict[str, str] | None:
    """Return the label of each code of the Census `variable`, or None if `column` has other values.

    Where the data dictionaries of different years disagree, the label comes from the one that
    covers the most rows of `column`.
    """
    editions: dict[str, dict[str, str]] = {}
    for row in load_code_list(variable):
        editions.setdefault(row["edition"], {})[normalise_category(row["code"])] = row["label"]
    code_counts = {key: count for key, count in column.counts_by_key.items() if key.isdigit()}

    def count_listed_rows(edition: dict[str, str]) -> int:
        return sum(count for key, count in code_counts.items() if key in edition)

    best_edition, *other_editions = sorted(editions.values(), key=count_listed_rows, reverse=True)
    labels_by_code = {
        key: label for edition in (*other_editions, best_edition) for key, label in edition.items()
    }
    min_share = _MIN_LISTED_SHARES.get(variable, _DEFAULT_MIN_LISTED_SHARE)
    if not code_counts or count_listed_rows(labels_by_code) < min_share * sum(code_counts.values()):
        return None
    return dict(sorted(labels_by_code.items(), key=lambda entry: int(entry[0])))


def find_occupation_codes(column: ColumnValues) -> dict[str, str] | None:
    """Return the code of each value if `column` holds Census occupation labels, or else None."""

    def normalise_label(label: str) -> str:  # which may have a prefix such as "MGR-"
        return re.sub("^[a-z]{3}-|[^a-z]", "", label.lower())

    rows = sorted(load_code_list("occp"), key=itemgetter("edition"))
    codes_by_label = {normalise_label(row["label"]): row["code"] for row in rows}
    codes = {
        text: codes_by_label.get(normalise_label(text), "") for text in column.list_categories()
    }
    listed_count = sum(
        column.counts_by_key[normalise_category(text)] for text, code in codes.items() if code
    )
    if listed_count < _MIN_LISTED_SHARES["occp"] * column.filled_count:
        return None
    return {text: code or text for text, code in codes.items()}


def find_area_columns(preview: Preview) -> AreaColumns | None:
    """Return the address columns of the Census file `preview`, or None if it has no usable ones.

    They are the state and, if it has the 2020 boundaries, the Public Use Microdata Area (PUMA). A
    state column alone is usable only if it has several values.
    """
    columns = preview.columns
    if not is_census_file(preview) or not (state := columns.get("state") or columns.get("st")):
        return None
    # The column became STATE in 2023, and from 2018 a serial number starts with its year.
    serial = columns.get("serialno")
    is_current = "state" in columns or bool(
        serial and serial.compute_match_share(r"2022(?:HU|GQ)\d+") == 1
    )
    if is_current and "puma" in columns:
        return AreaColumns(puma=columns["puma"].name, state=state.name)
    return AreaColumns(state=state.name) if state.distinct_count > 1 else None


def find_parent_variable(name: str, other_names: Collection[str]) -> str | None:
    """Return the one of `other_names` on which the Census column `name` depends, or None.

    A column depends on another if it duplicates it, or is filled only for some of its values. For
    example, the field of degree (FOD1P) depends on the level of education (SCHL).
    """
    key = normalize_header(name)
    return next(
        (
            other_name
            for other_name in other_names
            if key in _NESTED_VARIABLES.get(get_variable(other_name), "").split()
        ),
        None,
    )


def is_allocation_flag(column: ColumnValues) -> bool:
    """Return whether `column` looks like a Census flag that marks imputed values."""
    key = normalize_header(column.name)
    return key.startswith("f") and key.endswith(("p", "c")) and set(column.variants) <= {*"01", ""}
