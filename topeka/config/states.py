"""The US states that have an ACS person file, with approximate populations to plan downloads."""

import csv
from collections import Counter
from dataclasses import dataclass
from functools import cache
from importlib.resources import files


@dataclass(frozen=True)
class State:
    fips: int
    abbreviation: str
    name: str
    population: int
    zip_prefixes: tuple[int, ...]  # the first three digits of its ZIP codes


@cache
def load_states() -> dict[str, State]:
    """Return the states by abbreviation."""
    text = (files("topeka.config") / "states.csv").read_text(encoding="utf-8")
    return {
        row["abbreviation"]: State(
            int(row["fips"]),
            row["abbreviation"],
            row["name"],
            round(float(row["population_millions"]) * 1e6),
            tuple(
                prefix
                for span in row["zip_prefixes"].split()
                for prefix in range(int(span[:3]), int(span[4:]) + 1)
            ),
        )
        for row in csv.DictReader(text.splitlines())
    }


@cache
def get_state_codes() -> dict[str, int]:
    """Return the FIPS codes, keyed by each state's lower-case name, abbreviations and FIPS code."""
    codes = {
        key.lower(): state.fips
        for state in load_states().values()
        for key in (state.name, state.abbreviation, str(state.fips))
    }
    # Traditional abbreviations, such as Mass. and Calif., are the start of only one name.
    prefix_counts = Counter(
        prefix for state in load_states().values() for prefix in _list_prefixes(state.name)
    )
    codes |= {
        prefix: state.fips
        for state in load_states().values()
        for prefix in _list_prefixes(state.name)
        if prefix_counts[prefix] == 1
    }
    irregular_names = {"washington dc": "dc", "ala": "al", "fla": "fl", "miss": "ms"}
    return codes | {name: codes[abbreviation] for name, abbreviation in irregular_names.items()}


def _list_prefixes(name: str) -> set[str]:
    return {name[:length].lower().strip() for length in (3, 4, 5)}


def parse_state_list(abbreviations: list[str] | tuple[str, ...]) -> tuple[str, ...]:
    """Return the distinct abbreviations in upper case, or raise ValueError for an unknown one."""
    states = tuple(dict.fromkeys(text.strip().upper() for text in abbreviations))
    if unknown_states := [state for state in states if state not in load_states()]:
        raise ValueError(
            f"'{unknown_states[0]}' is not a state's two-letter abbreviation, such as KS."
        )
    return states
