import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from topeka.config.states import load_states
from topeka.datasets.public_files import get_person_file, list_lookup_files
from topeka.datasets.state_selection import select_states
from topeka.errors import SourceError

FEATURE_TYPES = {"area", "occupation"}


@settings(derandomize=True, database=None, suppress_health_check=list(HealthCheck))
@given(counts=st.dictionaries(st.sampled_from(list(load_states())), st.integers(1, 1000)))
def test_selection_starts_with_most_common_state_and_fits_download_limit(monkeypatch, counts):
    monkeypatch.delenv("TOPEKA_MIRROR", raising=False)  # the selection then makes no request
    states = select_states(counts, 2024, FEATURE_TYPES).states
    files = [get_person_file(2024, state) for state in states] + list_lookup_files(FEATURE_TYPES)
    assert 40e6 < sum(file.estimated_bytes for file in files) < 100e6
    assert {"DC", "WV"} <= set(states)
    assert counts.get(states[0], 0) == max(counts.values(), default=0)


def test_empty_mirror_error_shows_expected_path():
    with pytest.raises(SourceError, match=r"HOST/PATH, as in www2\.census\.gov/"):
        select_states({"KS": 1}, 2024, FEATURE_TYPES)


def test_zip_prefixes_are_unique_across_states():
    prefixes = [prefix for state in load_states().values() for prefix in state.zip_prefixes]
    assert len(prefixes) == len(set(prefixes))
