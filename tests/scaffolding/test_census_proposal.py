from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from public_data import make_census_persons, make_shopify_customers

from topeka.cli.main import main
from topeka.config.project import load_project


@pytest.fixture
def run_init(mirror, tmp_path, capsys):
    def run_init_command(customers, *arguments):
        pd.DataFrame(customers).to_csv(tmp_path / "crm.csv", index=False)
        with chdir(tmp_path):
            status = main(["init", "--consumers", "crm.csv", *arguments])
        output = capsys.readouterr()
        return None if status else load_project(tmp_path).settings, output.out + output.err

    return run_init_command


def test_shopify_export_requires_only_consumers_argument(run_init, tmp_path):
    customers = make_shopify_customers()
    customers.loc[:99, "Default Address Province Code"] = "TX"
    customers["Birth date (customer.metafields.facts.birth_date)"] = ["1980-06-25", ""] * 200
    settings, output = run_init(customers)
    assert (settings.training.dataset, settings.training.target) == ("acs", "PINCP")
    assert settings.training.states == ("KS", "DC", "WV", "MD", "MS")
    assert (settings.consumers.id, settings.consumers.unknown_age) == (("Customer ID",), "exclude")
    assert settings.consumers.phone == ("Default Address Phone",)
    assert settings.features["age"].empty == "unknown" and settings.consumers.birth_date
    assert settings.features["area"].get_address_headers("consumers") == {
        "zip": "Default Address Zip",
        "state": "Default Address Province Code",
        "country": "Default Address Country Code",
    }
    for text in ("Skipped TX", "about 45 MB", "US Census Bureau", "50% of the rows have no age"):
        assert text in output
    assert not (tmp_path / "cache").exists()


def test_state_is_inferred_from_zip_code_without_state_column(run_init):
    settings, _ = run_init({"id": range(20), "Postal Code": ["63101"] * 19 + ["SW1A 1AA"]})
    assert settings.training.states[0] == "MO"


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"State": ["KS", "Bayern", "Bayern"]}, {"state": "State"}),
        ({"Region": ["KS", "KS", "Midwest"]}, {}),
        ({"Billing Country": "US", "Shipping Country": ""}, {"country": "Billing Country"}),
        ({"REGION": "KS", "CC": ["US", "US", "DE"]}, {"state": "REGION", "country": "CC"}),
        ({"CC": "boss@example.com"}, {}),
    ],
)
def test_area_includes_columns_that_identify_foreign_addresses(run_init, columns, expected):
    settings, _ = run_init({"id": range(3), "Zip": "66002", "Email": ""} | columns, "--id", "id")
    assert settings.features["area"].get_address_headers("consumers") == {"zip": "Zip"} | expected


@pytest.mark.parametrize("header", ["Date of Birth (MM/DD/YYYY)", "billing_birthdate", "user_dob"])
def test_birth_date_is_detected_in_longer_header(run_init, header):
    settings, _ = run_init({"id": range(2), header: ["06/25/1980", "03/14/2012"]})
    assert settings.consumers.birth_date == header and "age" in settings.features


def test_home_zip_is_paired_with_state_of_same_address(run_init):
    customers = {"Id": range(4), "Company Zip": "66002", "OtherPostalCode": ["66003", "", "", ""]}
    customers |= {"OtherState": "MO", "MailingPostalCode": "66004", "MailingState": "Kansas"}
    settings, _ = run_init(customers | {"State": "enabled", "Country of birth": "FR"})
    headers = settings.features["area"].get_address_headers("consumers")
    assert headers == {"zip": "MailingPostalCode", "state": "MailingState"}


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"ID": range(4), "Customer ID": [1, 2, 3, 4]}, "Customer ID"),
        ({"Customer ID": [0, 0, 0, 7], "Email": [f"{n}@example.com" for n in range(4)]}, "Email"),
        ({"Owner ID": range(4), "Loyalty ID": list("abcd")}, "Loyalty ID"),
        ({"Order ID": range(4), "Email": [f"{n}@example.com" for n in range(4)]}, "Email"),
    ],
)
def test_id_column_is_detected(run_init, columns, expected):
    assert run_init(columns | {"Zip": "66002"})[0].consumers.id == (expected,)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"Zip": ["66002", "66003"], "Spent": 1}, "Name one with --id"),
        ({"Id": [1, 2], "Email": "a@example.com", "Zip": "66002"}, "the rows may be orders"),
        ({"id": [1, 2], "Postcode": "20121", "Land": "DE"}, "no column that the Census can"),
        ({"id": [1, 2], "Title": ["Mr", "Ms"], "State": "KS"}, "no column that the Census can"),
        ({"id": [1, 2], "Postcode": "10115", "Country": "DE"}, "no column that the Census can"),
    ],
)
def test_unusable_export_is_rejected(run_init, tmp_path, columns, message):
    settings, output = run_init(columns)
    assert settings is None and message in output and not (tmp_path / "topeka.toml").exists()


@pytest.mark.parametrize(("state_header", "has_puma"), [("STATE", True), ("ST", False)])
def test_local_census_file_gets_area_and_occupation_features(
    run_init, tmp_path, state_header, has_puma
):
    census = pd.concat(map(make_census_persons, [20, 29])).rename(columns={"STATE": state_header})
    census.to_csv(tmp_path / "census.csv", index=False)
    customers = make_shopify_customers().assign(Title=np.resize(["Attorney", "Barista"], 400))
    settings, output = run_init(customers, "--training", "census.csv")
    assert settings.training.target == "PINCP" and "Department of Labor" in output
    assert settings.features["occupation"].type == "occupation"
    assert ("puma" in settings.features["area"].get_address_headers("training")) == has_puma


def test_possibly_foreign_postcodes_are_a_category(run_init, tmp_path):
    survey = pd.DataFrame({"postcode": np.resize([75001, 75002], 60), "salary": range(60)})
    survey.to_csv(tmp_path / "survey.csv", index=False)
    customers = {"id": range(60), "postcode": survey.postcode}
    assert run_init(customers, "--training", "survey.csv")[0].feature_types == {"category"}
