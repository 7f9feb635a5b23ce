"""Choosing the states whose Census files a project learns from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from topeka.config.states import load_states
from topeka.datasets.download import is_missing_from_mirror
from topeka.datasets.public_files import get_person_file, list_lookup_files
from topeka.errors import SourceError

MAX_DOWNLOAD_BYTES = 99_000_000
CONSUMER_COVERAGE = 0.8  # the share of the consumers after which no home state is added
MIN_CONSUMER_SHARE = 0.01  # states with a smaller share are ignored
MIN_POPULATION = 25_000_000  # a 1% sample of these has the 200,000 adults that a fit uses
# The smallest states with very high-income and very low-income areas. They are selected first.
EXTREME_INCOME_STATES = "DC", "WV"
# Further states, alternating between high and low incomes.
ADDITIONAL_STATES = "MD", "MS", "NJ", "AR", "MA", "NM", "CT", "KY", "VA", "LA"


@dataclass(frozen=True)
class StateSelection:
    states: list[str]
    skipped: list[str]  # states that were not chosen because the mirror lacks them


def select_states(
    consumer_counts: Mapping[str, int], year: int, feature_types: Collection[str]
) -> StateSelection:
    """Choose the states whose Census person files of `year` are downloaded for training.

    `consumer_counts` has the number of consumers by state abbreviation. The states with the most
    consumers are chosen, with some high-income and low-income states. Their files and the lookup
    files of `feature_types` must fit in MAX_DOWNLOAD_BYTES. States that the configured mirror lacks
    are skipped, and SourceError is raised if none remains.
    """
    lookup_bytes = sum(file.estimated_bytes for file in list_lookup_files(feature_types))
    states, skipped_states = list[str](), list[str]()

    def add_state(state: str) -> None:
        if state in states or state in skipped_states:
            return
        files = [get_person_file(year, candidate) for candidate in (*states, state)]
        if lookup_bytes + sum(file.estimated_bytes for file in files) > MAX_DOWNLOAD_BYTES:
            return
        if is_missing_from_mirror(files[-1]):
            skipped_states.append(state)
        else:
            states.append(state)

    def has_enough_rows() -> bool:
        return sum(load_states()[state].population for state in states) >= MIN_POPULATION

    for state in EXTREME_INCOME_STATES:
        add_state(state)
    consumer_count = sum(consumer_counts.values())
    for state in sorted(consumer_counts, key=lambda state: (-consumer_counts[state], state)):
        covered_count = sum(consumer_counts.get(selected_state, 0) for selected_state in states)
        if (
            covered_count >= CONSUMER_COVERAGE * consumer_count
            or consumer_counts[state] < MIN_CONSUMER_SHARE * consumer_count
        ):
            break
        add_state(state)
    for index, state in enumerate(ADDITIONAL_STATES):
        if index < len(EXTREME_INCOME_STATES) or not has_enough_rows():
            add_state(state)
    if not states:
        example_path = get_person_file(year, skipped_states[0]).location
        raise SourceError(
            f"TOPEKA_MIRROR has no {year} person file for any of {', '.join(skipped_states)}. "
            f"Expected paths of the form HOST/PATH, as in {example_path}. "
            "Correct the mirror, or list the states that it has."
        )
    return StateSelection(
        sorted(states, key=lambda state: -consumer_counts.get(state, 0)), skipped_states
    )
