import os
import re
from pathlib import Path

import pandas as pd
import pytest
from scaffolding.init_harness import ROW_COUNT, TODAY, write_proposed_project

from topeka.cli.init import run_init_command as init_command
from topeka.errors import SettingsError, SourceError
from topeka.scaffolding import preview
from topeka.sources.columns.features import FeatureColumns
from topeka.sources.formats import encoding
from topeka.sources.reading import Column, find_inputs, split_input

CHECKOUT = Path(__file__).parents[2]
RAW_DATA_DIRECTORY = (
    Path(os.environ.get("TOPEKA_DATA", CHECKOUT.parent / "shared" / "data")) / "raw"
)


def parse_exclusion_reason(text, name):
    return re.search(rf'# Left out \((.*?)\):[^(]*"{name}"', text)[1]


def test_codes_are_distinguished_from_quantities(init_project, respondents, rng):
    respondents["zip5"] = rng.integers(66601, 66650, ROW_COUNT)
    respondents["occupation_id"] = rng.integers(1000, 1040, ROW_COUNT)
    respondents["branch"] = [f"{code:04}" for code in rng.integers(1, 40, ROW_COUNT)]
    respondents["tier"] = rng.integers(1, 4, ROW_COUNT)
    respondents["children"] = rng.integers(0, 4, ROW_COUNT)
    respondents["years in state"] = rng.integers(0, 30, ROW_COUNT)
    respondents["YearsWithThisTypeOfJob"] = rng.integers(0, 9, ROW_COUNT)
    respondents["spent"] = [f"${value:,}" for value in rng.integers(0, 9000, ROW_COUNT)]
    settings, _ = init_project(respondents)
    numbers = {name for name, feature in settings.features.items() if feature.type == "number"}
    assert numbers == {
        "age",
        "hours",
        "children",
        "years in state",
        "YearsWithThisTypeOfJob",
        "spent",
    }
    assert settings.features.keys() - numbers == {"area", "occupation_id", "branch", "tier"}
    assert {name: rule.top for name, rule in settings.audiences.items()} == {"luxury": "10%"}


def test_each_unsuitable_column_is_excluded_with_reason(init_project, respondents, rng):
    unsuitable_columns = {
        "Gender": (rng.choice(["f", "m"], ROW_COUNT), "sex"),
        "hasDisability": (rng.integers(0, 2, ROW_COUNT), "disability"),
        "other_income": (rng.integers(0, 999, ROW_COUNT), "by its name"),
        "figure": (respondents["salary"] * 12, "nearly a copy"),
        "band": (pd.qcut(respondents["salary"], 10, labels=list("qwertyuiop")), "nearly a copy"),
        "weight": (rng.integers(1, 99, ROW_COUNT), "survey weight"),
        "country": ("US", "same in every row"),
        "household_id": (rng.integers(0, 200, ROW_COUNT), "an id"),
        "row": (range(5, ROW_COUNT + 5), "an id"),
        "contact": ([f"p{index}@example.com" for index in range(ROW_COUNT)], "contact"),
        "Mobile": ([f"(202) 555-{index:04}" for index in range(ROW_COUNT)], "contact"),
        "email_opt_in": (rng.choice(["Yes", "No"], ROW_COUNT), "consent, opt-out"),
        "Last Modified": (rng.choice(["2020-01-15", "2021-02-16"], ROW_COUNT), "timestamp"),
        "Q3": (rng.choice(["Male", "Female"], ROW_COUNT), "sex"),
        "RELSHIPP": (rng.integers(20, 38, ROW_COUNT), "sex"),
        "HINS4": (rng.integers(1, 3, ROW_COUNT), "health"),
        "ADJINC": (rng.choice([1018237, 1042311], ROW_COUNT), "inflation"),
        "ASECWTH": (rng.random(ROW_COUNT) * 999, "survey weight"),
        "person": (rng.integers(10**13, 10**14, ROW_COUNT), "an id"),
        "Advisor": (
            [f"{rng.choice(['Mary', 'Ola'])} Test{index}" for index in range(ROW_COUNT)],
            "contact",
        ),
        "where": ([f"{index} Example Street" for index in range(ROW_COUNT)], "contact"),
        "extra": ([f"about ${index}k with overtime" for index in range(ROW_COUNT)], "free text"),
        "notes": ([f"call {index} went well" for index in range(ROW_COUNT)], "free text"),
    }
    respondents = respondents.assign(
        **{name: values for name, (values, _) in unsuitable_columns.items()}
    )
    settings, text = init_project(
        respondents.assign(tenure=respondents["age"] % 7), respondents.drop(columns="salary")
    )
    assert list(settings.features) == ["age", "hours"]
    assert "not in the consumer" in parse_exclusion_reason(text, "tenure")
    for name, (_, expected_reason) in unsuitable_columns.items():
        assert expected_reason in parse_exclusion_reason(text, name)
    consumer_settings = settings.consumers
    assert (consumer_settings.age, consumer_settings.email, consumer_settings.phone) == (
        "age",
        ("contact",),
        ("Mobile",),
    )
    assert consumer_settings.consent == "email_opt_in"
    assert '# weight = "weight"' in text
    assert '# audit = ["Gender", "hasDisability", "Q3", "RELSHIPP", "HINS4"]' in text


def test_consent_opt_out_and_updated_columns_are_detected(init_project, respondents, rng):
    crm = respondents.assign(
        **{
            "Unsubscribed from all email": ["true", *[""] * (ROW_COUNT - 1)],
            "Do Not Call": "",
            "Accepts SMS Marketing": "no",
            "Accepts Email Marketing": rng.choice(["yes", "no"], ROW_COUNT),
            "Lead Status": rng.choice(["New", "Working", "Do Not Contact"], ROW_COUNT),
            "Last Modified": "12/31/2026 3:04 PM",
        }
    )
    consumer_settings = init_project(respondents, crm)[0].consumers.model_dump()
    assert (consumer_settings["consent"], consumer_settings["updated"]) == (
        "Accepts Email Marketing",
        "Last Modified",
    )
    status = {"column": "Lead Status", "yes": ("Do Not Contact",)}
    assert consumer_settings["opt_out"] == ("Do Not Call", "Unsubscribed from all email", status)


def test_non_response_code_is_proposed_as_missing(init_project, respondents):
    settings, _ = init_project(
        respondents.assign(salary=respondents.salary.abs().mask(respondents.age > 60, 999_999))
    )
    assert settings.training.missing == ("999999",)
    assert list(settings.features) == ["age", "hours"]


def test_empty_values_in_either_source_make_number_optional(init_project, respondents):
    settings, _ = init_project(
        respondents,
        respondents.assign(hours=respondents["hours"].where(respondents["id"] > 9, "N")),
    )
    assert [feature.allows_empty_values("consumers") for feature in settings.features.values()] == [
        False,
        True,
    ]
    assert settings.training.missing == ("N",)


def test_numbers_are_optional_if_source_is_partially_read(init_project, respondents, monkeypatch):
    monkeypatch.setattr(encoding, "CHUNK_BYTES", 512)
    monkeypatch.setattr(preview, "MAX_ROWS", 50)
    settings, _ = init_project(
        respondents.assign(hours=respondents["hours"].where(respondents["id"] < 260))
    )
    assert settings.features["hours"].optional


def test_special_characters_in_headers_round_trip_through_settings(init_project, respondents, rng):
    unusual_headers = [
        "年齡",
        "hours (monthly, %)",
        'a "b" \\ #c',
        "x.y",
        "bell\x07",
        "intercept",
        "two\nlines",
    ]
    respondents = respondents.assign(
        **{name: rng.random(ROW_COUNT) for name in unusual_headers}, **{"sex\n[x]\x7f": 1}
    )
    consumers = respondents.rename(columns={"age": " AGE", "hours": "Ho_urs"})
    settings, _ = init_project(respondents, consumers)
    headers = [feature.training or name for name, feature in settings.features.items()]
    assert headers == ["age", "hours", *unusual_headers[:-1], "two lines"]
    assert settings.features["hours"].consumers == "Ho_urs"


def test_missing_age_falls_back_to_birth_year_or_warning(init_project, respondents):
    rows_without_age = respondents.drop(columns="age")
    settings, _ = init_project(rows_without_age.assign(YearOfBirth=2020 - respondents["age"]))
    assert settings.consumers.birth_year == "YearOfBirth"
    settings, text = init_project(rows_without_age)
    assert settings.consumers.age is settings.consumers.birth_year is None
    assert "Scoring fails until you name one" in text


def test_household_id_is_accepted_only_with_person_number(init_project, respondents):
    respondents = respondents.assign(home=respondents["id"] // 2, member=respondents["id"] % 2)
    with pytest.raises(SettingsError, match="repeats in 50%"):
        init_project(respondents, ids=["home"])
    settings, _ = init_project(respondents, ids=["home", "member"])
    assert (settings.consumers.id, list(settings.features)) == (
        ("home", "member"),
        ["age", "hours"],
    )


def test_wide_file_retains_predictive_columns(init_project, respondents, rng):
    noise = {f"q{index}": rng.random(ROW_COUNT) for index in range(60)}
    settings, _ = init_project(pd.DataFrame(noise).join(respondents))
    assert {"age", "hours"} <= settings.features.keys()
    assert len(settings.features) <= 25


def test_sheet_is_set_when_several_sheets_match(tmp_path, respondents):
    with pd.ExcelWriter(tmp_path / "p.xlsx") as workbook:
        respondents.to_excel(workbook, sheet_name="May")
        respondents.to_excel(workbook, sheet_name="June")
    settings, _ = write_proposed_project(tmp_path, "p.xlsx", "p.xlsx", "salary", ["id"])
    assert (settings.training.sheet, list(settings.features)) == ("May", ["age", "hours"])


def test_unusable_sources_are_rejected(init_project, respondents):
    with pytest.raises(SettingsError, match="does not contain numbers"):
        init_project(respondents.assign(salary="high"))
    with pytest.raises(SettingsError, match="No column"):
        init_project(respondents, respondents[["id"]])
    with pytest.raises(SourceError, match="no rows"):
        init_project(respondents, respondents[:0])
    with pytest.raises(SourceError, match="--id"):
        init_project(respondents, ids=["customer"])


def test_init_reports_encoding_of_each_text_source(tmp_path, respondents, monkeypatch, capsys):
    respondents.to_parquet(tmp_path / "t.parquet")
    respondents.assign(name="José García").to_csv(
        tmp_path / "c.csv", index=False, encoding="cp1252"
    )
    monkeypatch.chdir(tmp_path)
    init_command(training="t.parquet", consumers="c.csv", target="salary", ids=["id"])
    assert capsys.readouterr().out.startswith("Read c.csv as windows-1252 text.\nWrote")


@pytest.mark.skipif(
    not RAW_DATA_DIRECTORY.is_dir(), reason="the real data is absent; set TOPEKA_DATA"
)
@pytest.mark.parametrize(
    ("name", "target", "ids", "expected_features", "excluded_pattern"),
    [
        ("acs2011_pums.csv", "WAGP", ["SERIALNO", "SPORDER"], {"AGEP", "WKHP", "SCHL"},
         r"PERNP|PINCP|POVPIP|SEMP|SEX|RAC.*|PWGTP.*|FWAGP"),
        ("acs2019_nist.csv", "PINCP", ["id"], {"AGEP", "EDU"}, r"PINCP.*|POVPIP|SEX|P?WGTP"),
        ("marketing_campaign.csv", "Income", ["ID"], {"Education", "MntWines"}, r"Z_.*|ID"),
    ],
)  # fmt: skip
def test_proposed_settings_read_real_files_without_errors(
    tmp_path, name, target, ids, expected_features, excluded_pattern
):
    path = RAW_DATA_DIRECTORY / name
    if ids == ["id"]:
        path = tmp_path / name
        pd.read_csv(RAW_DATA_DIRECTORY / name, dtype=str).to_csv(path, index_label="id")
    settings, _ = write_proposed_project(tmp_path, str(path), str(path), target, ids)
    features = settings.features
    assert expected_features <= features.keys()
    assert not [name for name in features if re.fullmatch(excluded_pattern, name)]
    source = FeatureColumns("training", features, tmp_path, TODAY)
    columns = [source.build_feature_column(name, name) for name in features]
    columns.append(Column(target, (target,), "number"))
    (input,) = find_inputs(settings.training, tmp_path)
    (input_split,) = split_input(input, settings.training, columns, settings.training.missing)
    batch = input_split.read_batch()
    required_features = [
        name
        for name, feature in features.items()
        if feature.type == "number" and not feature.allows_empty_values("training")
    ]
    assert batch.validation_errors.empty
    assert batch.frame[required_features].notna().all(axis=None)


def test_duplicate_opt_out_headers_are_both_used(init_project, respondents):
    flags = pd.DataFrame(
        {"a": ["true"] + [""] * (ROW_COUNT - 1), "b": [""] * (ROW_COUNT - 1) + ["true"]}
    )
    crm = pd.concat([respondents, flags.set_axis(["Opted out"] * 2, axis=1)], axis=1)
    consumers = init_project(respondents, crm)[0].consumers
    assert (consumers.opt_out, consumers.repeated_columns) == (
        ("Opted out", "Opted out #2"),
        "first",
    )
