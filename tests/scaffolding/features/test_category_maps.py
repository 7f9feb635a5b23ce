import numpy as np
import pytest
from scaffolding.init_harness import ROW_COUNT, read_features

from topeka.scaffolding.detection import vocabularies

BACHELOR, MASTER = "Bachelor's degree", "Master's degree"


def repeat_values(values):
    return np.resize(np.array(values, object), ROW_COUNT)


@pytest.mark.parametrize(
    ("training_column", "consumer_column", "expected_labels"),
    [
        (("SCHL", [16, 21, 22, 24]), ("Degree", ["GED", "B.S.", "MBA", "Ph.D."]),
         ["High school", BACHELOR, MASTER, "Doctorate"]),
        (("SCHL", [16, 21, 22, 12]), ("SCHL", [12, 16, 18, 9]),
         ["High school", BACHELOR, MASTER, "Less than high school"]),
        (("Years of education", [12, 16]), ("education", ["HS diploma", "College degree"]),
         ["High school", BACHELOR]),
        (("education", ["Some college", "Graduate degree"]), ("edu", ["some College", "PhD"]),
         ["Some college", MASTER]),
        (("ST", ["01", "20"]), ("Mailing State", ["AL", "kansas"]), ["Alabama", "Kansas"]),
        (("state", ["Ohio", "Iowa", "Utah"]), ("Region", ["OH", "IA", "UT"]),
         ["Ohio", "Iowa", "Utah"]),
        (("MAR", [1, 5]), ("Marital Status", ["M", "Single"]), ["Married", "Never married"]),
        (("OCCP", ["0010", 3255]), ("OCCP", [10, 3255]),
         ["Chief executives and legislators", "Registered nurses"]),
        (("contract", ["Full time", "Part time"]), ("contract", ["FT", "part-time"]),
         ["Full time", "Part time"]),
        (("union", ["Yes", "No"]), ("union", [1, 0]), ["Yes", "No"]),
    ],
)  # fmt: skip
def test_both_sources_map_to_same_labels(
    init_project, respondents, tmp_path, training_column, consumer_column, expected_labels
):
    settings, _ = init_project(
        *(
            respondents.assign(**{name: repeat_values(values)})
            for name, values in (training_column, consumer_column)
        )
    )
    *_, (name, feature) = settings.features.items()
    assert (feature.type, len(settings.features)) == ("category", 3)
    for side in ("training", "consumers"):
        assert (
            read_features(tmp_path, side)[name].tolist() == repeat_values(expected_labels).tolist()
        )


@pytest.mark.parametrize(
    ("values", "first_code"),
    [
        ([1020, 4700], "1020"),
        ([1021, 4700], "1021"),
        (["SAL-CASHIERS", "EDU-SECONDARY SCHOOL TEACHERS"], "4720"),
    ],
)
def test_census_occupations_pair_with_free_text_titles(
    init_project, respondents, tmp_path, values, first_code
):
    titles = [f"{'abcdefghij'[n % 10]}-team {'klmnopq'[n % 7]} developer" for n in range(ROW_COUNT)]
    settings, _ = init_project(
        respondents.assign(OCCP=repeat_values(values)), respondents.assign(Title=titles)
    )
    assert settings.features["occupation"].type == "occupation"
    assert read_features(tmp_path, "training")["occupation"][0] == first_code


@pytest.mark.parametrize(
    ("training_column", "consumer_column"),
    [
        (("education", [12, 16, 18]), ("education", [1, 2, 3])),
        (("education", [1, 2, 3]), ("education", [12, 16, 18])),
        (("MAR", [1, 2, 3]), ("marital", [1, 2, 3])),
        (("marital_status", [1, 2, 3]), ("marital", [1, 2, 3])),
        (("plan", ["Basic", "Gold"]), ("plan", [1, 2])),
    ],
)
def test_feature_with_unknown_codes_is_disabled_until_mapped(
    init_project, respondents, tmp_path, training_column, consumer_column
):
    settings, text = init_project(
        *(
            respondents.assign(**{name: repeat_values(values)})
            for name, values in (training_column, consumer_column)
        )
    )
    assert list(settings.features) == ["age", "hours"]
    assert "Fill in the map" in text
    assert any("\n1,\n2,\n" in file.read_text() for file in (tmp_path / "maps").iterdir())


def test_unmatched_value_gets_empty_label_and_existing_map_is_preserved(
    init_project, respondents, tmp_path
):
    existing_path = tmp_path / "maps" / "status_consumers.csv"
    existing_path.parent.mkdir()
    existing_path.write_text("mine")
    crm = respondents.assign(status=repeat_values(["Activ", "Activ", "Retired", "Inactive"]))
    settings, _ = init_project(respondents.assign(status=repeat_values(["Active", "Retired"])), crm)
    map_path = tmp_path / settings.features["status"].consumers.map
    assert map_path.read_text() == "from,to\nActiv,Active\nRetired,Retired\nInactive,\n"
    assert existing_path.read_text() == "mine"


def test_census_degree_field_is_excluded_as_nested_in_education(init_project, respondents):
    census = respondents.rename(columns={"age": "AGEP"})
    settings, text = init_project(
        census.assign(SCHL=repeat_values([16, 21]), FOD1P=repeat_values(["", 1100]))
    )
    assert list(settings.features) == ["AGEP", "hours", "SCHL"]
    assert "nested in SCHL" in text


def test_standard_labels_normalise_to_themselves():
    assert [*map(vocabularies.normalise_education, vocabularies.EDUCATION_LEVELS)] == [
        *vocabularies.EDUCATION_LEVELS
    ]
    states = vocabularies.load_state_variants()
    assert [*map(vocabularies.normalise_state, states)] == [*states.values()]


def test_samples_with_same_education_scale_need_no_map(init_project, respondents):
    # The share of values that look like years is just under 25% in one sample and just over in the
    # other.
    training_column, consumer_column = (
        repeat_values([12] * count + [*range(1, 12)] * 7) for count in (23, 28)
    )
    settings, _ = init_project(
        respondents.assign(education=training_column), respondents.assign(education=consumer_column)
    )
    assert settings.features["education"].consumers is None


@pytest.mark.parametrize(
    "text", ["No college", "Not a college graduate", "College student", "Some master's"]
)
def test_negated_or_incomplete_degree_has_no_label(text):
    assert vocabularies.normalise_education(text) == ""
