"""Parsing table B19013 of the ACS summary file: median household income by geography."""

from pathlib import Path

import numpy as np
import pandas as pd

from topeka.config.states import get_state_codes
from topeka.errors import SourceError
from topeka.regression.columns import Vector
from topeka.regression.lookups.areas import AreaLookup

# A GEO_ID is one of these prefixes and then the geography's own code.
_NATION, _STATE, _PUMA, _ZIP_AREA = "0100000US", "0400000US", "795P200US", "860Z200US"
_ID, _INCOME = "GEO_ID", "B19013_E001"


def read_area_lookup(path: Path) -> AreaLookup:
    """Read the Census income table at `path`, and return it as an area lookup.

    The lookup has the median household income of each state, ZIP area and Public Use Microdata Area
    (PUMA), divided by the national median.
    """
    table = pd.read_csv(path, sep="|", usecols=[_ID, _INCOME], dtype="str", engine="pyarrow")
    table = table[table[_ID].str.startswith((_NATION, _STATE, _PUMA, _ZIP_AREA))]
    incomes = pd.to_numeric(table[_INCOME], errors="coerce").set_axis(table[_ID])
    incomes = incomes[incomes > 0]  # a negative value means that there is no estimate

    def select_geography(prefix: str) -> pd.Series[float]:
        if not len(geography_incomes := incomes[incomes.index.str.startswith(prefix)]):
            raise SourceError(
                f"{path} has no income for a GEO_ID that starts with {prefix}. Delete the file, "
                "so that it is downloaded again."
            )
        return geography_incomes

    national_income = select_geography(_NATION).iloc[0]

    def compute_indices(prefix: str) -> tuple[Vector, Vector]:
        geography_incomes = select_geography(prefix)
        codes = geography_incomes.index.str.removeprefix(prefix).astype("float64").to_numpy()
        return codes, np.asarray((geography_incomes / national_income).round(4), np.float64)

    states, zip_areas, pumas = map(compute_indices, (_STATE, _ZIP_AREA, _PUMA))
    return AreaLookup(get_state_codes(), *states, *zip_areas, *pumas)
