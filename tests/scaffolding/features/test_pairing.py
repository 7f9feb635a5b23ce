import numpy as np
import pytest
from scaffolding.init_harness import ROW_COUNT, read_features

from topeka.cli.init import run_init_command as init_command


def get_header_pairs(settings):
    return {
        feature.get_header("training", name): feature.get_header("consumers", name)
        for name, feature in settings.features.items()
    }


def test_columns_pair_by_synonym_and_by_values(init_project, respondents, rng):
    plans = rng.choice(["Basic", "Plus", "Gold"], ROW_COUNT)
    jobs = rng.choice(["Nurse", "Cook", "Lawyer"], ROW_COUNT)
    zips, flags = rng.integers(66601, 66620, ROW_COUNT), rng.choice(["yes", "no"], ROW_COUNT)
    survey = respondents.assign(Q7=plans, occupation=jobs, zip=zips, owns_home=flags)
    crm = respondents.assign(
        Tier=plans,
        Title=rng.choice(["Mr", "Ms", "Dr."], ROW_COUNT),
        Position=jobs,
        MailingPostalCode=zips,
        has_dog=flags,
    )
    assert get_header_pairs(init_project(survey, crm)[0]) == {
        "age": "age",
        "hours": "hours",
        "Q7": "Tier",
        "occupation": "Position",
        "zip": "MailingPostalCode",
    }


def test_ambiguous_value_overlap_creates_no_pair(init_project, respondents, rng):
    colours = [rng.choice(["red", "green", "blue"], ROW_COUNT) for _ in range(2)]
    settings, _ = init_project(
        respondents.assign(car=colours[0]), respondents.assign(a=colours[0], b=colours[1])
    )
    assert list(settings.features) == ["age", "hours"]


@pytest.mark.parametrize(
    ("training_header", "consumer_header", "factor"),
    [
        ("WKHP", "Hours per month", 52 / 12),
        ("hours", "Monthly hours", 52 / 12),
        ("hours", "Hours worked per week", 1),
        ("visits_per_year", "Weekly visits", 1 / 52),
        ("tenure_years", "Tenure (months)", 12),
    ],
)
def test_consumer_values_are_scaled_to_time_unit_of_training_column(
    init_project, respondents, tmp_path, training_header, consumer_header, factor
):
    other_columns, amount = respondents.drop(columns="hours"), respondents["hours"]
    settings, _ = init_project(
        other_columns.assign(**{training_header: amount}),
        other_columns.assign(**{consumer_header: amount * factor}),
    )
    converted_values = read_features(tmp_path, "consumers")[list(settings.features)[-1]]
    np.testing.assert_allclose(converted_values, amount, rtol=1e-3)


@pytest.mark.parametrize(
    ("header", "template", "key", "date_format"),
    [
        ("Date of Birth", "25/06/{}", "birth_date", "%d/%m/%Y"),
        ("DOB", "06/25/{}", "birth_date", "%m/%d/%Y"),
        ("birthdate", "{}-06-25", "birth_date", None),
        ("Birthday", "June 25, {}", "birth_date", None),
        ("Birth year", "{}", "birth_year", None),
    ],
)
def test_birth_date_or_year_is_converted_to_age(
    init_project, respondents, tmp_path, header, template, key, date_format
):
    birth_values = [template.format(2026 - age) for age in respondents["age"]]
    crm = respondents.drop(columns="age").assign(**{header: birth_values})
    settings, _ = init_project(respondents.rename(columns={"age": "AGEP"}), crm)
    assert getattr(settings.consumers, key) == header
    assert (settings.consumers.date_format, settings.consumers.as_of) == (date_format, None)
    assert read_features(tmp_path, "consumers")["age"].tolist() == respondents["age"].tolist()


def test_dates_convert_to_years_and_ambiguous_format_is_commented_out(
    init_project, respondents, tmp_path
):
    years = 2026 - respondents["id"] % 20
    survey = respondents.assign(hired=[f"12/31/{year}" for year in years])
    settings, text = init_project(
        survey, respondents.assign(hired=[f"01/02/{year}" for year in years])
    )
    assert (settings.training.date_format, settings.consumers.date_format) == ("%m/%d/%Y", None)
    assert '# date_format = "%m/%d/%Y"\n# date_format = "%d/%m/%Y"' in text
    converted_values = read_features(tmp_path, "training")["hired"]
    np.testing.assert_allclose(converted_values, 2026 - years, atol=0.01)


def test_banded_age_is_used_only_if_it_identifies_adults(init_project, respondents, rng):
    rows_without_age = respondents.drop(columns="age")
    bands = rng.choice(["18-24", "25-34", "65 or over", "Prefer not to say"], ROW_COUNT)
    settings, _ = init_project(respondents, rows_without_age.assign(age_band=bands))
    assert (settings.features["age"].type, settings.consumers.age) == ("number", "age_band")
    for groups in (["under 40", "under 65"], [1, 2, 3]):
        settings, _ = init_project(
            respondents, rows_without_age.assign(age_group=rng.choice(groups, ROW_COUNT))
        )
        assert (list(settings.features), settings.consumers.age) == (["hours"], None)


def test_high_cardinality_words_become_text_feature(init_project, respondents, rng):
    parts = [["Senior", "Junior", "Lead", "Chief"], ["sales", "data", "field", "legal", "plant"]]
    parts.append(["clerk", "analyst", "manager", "engineer", "officer"] * 2)
    titles = [" ".join(map(rng.choice, parts)) for _ in range(ROW_COUNT)]
    survey = respondents.assign(title=titles, team=rng.choice(parts[1], ROW_COUNT))
    survey["branch"] = [f"BR-{n % 60}" for n in range(ROW_COUNT)]
    types = {name: feature.type for name, feature in init_project(survey)[0].features.items()}
    assert [types[name] for name in ("title", "team", "branch")] == ["text", *["category"] * 2]
    settings, _ = init_project(respondents.assign(job=rng.choice(parts[2], ROW_COUNT)), survey)
    assert settings.features["occupation"].type == "text"


def test_init_prints_column_pairs_and_guessed_maps(respondents, rng, tmp_path, monkeypatch, capsys):
    respondents.assign(ST=rng.choice([20, 29], ROW_COUNT)).to_csv(tmp_path / "t.csv", index=False)
    respondents.assign(State=rng.choice(["KS", "MO"], ROW_COUNT)).to_csv(
        tmp_path / "c.csv", index=False
    )
    monkeypatch.chdir(tmp_path)
    init_command(training="t.csv", consumers="c.csv", target="salary", ids=["id"])
    output = capsys.readouterr().out
    assert "state (category): ST and State" in output
    assert "Correct maps/state_consumers.csv" in output
    assert "state_training" not in output
