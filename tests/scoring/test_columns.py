import pytest
from harness import SETTINGS, ProjectFixture, make_high_earners
from regression.synthetic_survey import NOW

from topeka.consent.records.identity_columns import IdentityReader
from topeka.scoring import columns


@pytest.fixture
def compute_digest(tmp_path):
    def compute_edited_digest(old_text="", new_text=""):
        project_fixture = ProjectFixture(tmp_path)
        assert old_text in SETTINGS
        project_fixture.write_file("topeka.toml", SETTINGS.replace(old_text, new_text))
        project = project_fixture.config
        identity = IdentityReader(project.consumers)
        return columns.build_scoring_columns(
            project, project.settings.features, identity, NOW
        ).digest

    return compute_edited_digest


@pytest.mark.parametrize(
    ("old_text", "new_text", "is_rescored"),
    [
        ("min_salary = 9000", "min_salary = 5000", False),
        ('top = "10%"', 'top = "10%"\ncontrol = "5%"', False),
        ("consumers/*.csv", "elsewhere/*.csv", False),
        ("max = 120", "max = 99", True),
        ('top = "10%"', 'top = "10%"\nwhere = { state = "KS" }', True),
        ('target = "salary"', 'target = "salary"\nmissing = ["-1"]', True),
        ('id = "consumer_id"', 'id = "consumer_id"\ncarry = ["name"]', True),
        ('id = "consumer_id"', 'id = "consumer_id"\ndecimal = ","', True),
        ('id = "consumer_id"', 'id = "consumer_id"\nage = false', True),
    ],
)
def test_digest_changes_only_with_settings_that_affect_score_files(
    compute_digest, old_text, new_text, is_rescored
):
    assert (compute_digest(old_text, new_text) != compute_digest()) == is_rescored


def test_settings_digest_is_independent_of_error_message_text(compute_digest, monkeypatch):
    original_digest = compute_digest()
    monkeypatch.setattr(columns, "_format_missing_column_remedy", lambda *_: "Other words.")
    assert compute_digest() == original_digest


def test_bands_mapped_to_birth_dates_admit_only_adults(project):
    steps = 'consumers = { column = "born", date = "age", map = "born.csv" }'
    project.replace_in_file("max = 120", f"max = 120, {steps}")
    bands = ["1950-1955", "70+", "1950-2099", "15-80", "Under 25", "2000+", "2000 or later"]
    ids = ["years", "ages", "late", "young", "younger", "open", "later"]
    project.write_file("born.csv", "from,to\n" + "".join(f"{band},1952-06-01\n" for band in bands))
    project.write_file("consumers/day1.csv", make_high_earners(ids, born=bands))
    assert [
        project.score_consumers()["rows"][count] for count in ("suppressed", "quarantined")
    ] == [5, 0]
    assert project.read_member_ids() == {"years", "ages"}
