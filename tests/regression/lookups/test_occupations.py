import numpy as np
import pandas as pd
import pytest
from public_data import CODES_OF_2010, STATES, make_census_persons
from regression.synthetic_survey import DATA_DIRECTORY, needs_data

from topeka.config.model import Feature, ModelSettings
from topeka.datasets.occupation_catalog import read_occupation_catalog
from topeka.datasets.public_files import get_person_file, list_lookup_files
from topeka.errors import TrainingError
from topeka.regression.fit import fit_model
from topeka.regression.model_json import from_json, to_json
from topeka.regression.training_data.encoding import encode_batch
from topeka.regression.training_data.rows import make_in_memory_passes

CENSUS = pd.concat(map(make_census_persons, STATES.values()), ignore_index=True).query("AGEP >= 18")


def fit_occupations(census, mirror):
    paths = {file: mirror / file.location for file in list_lookup_files({"occupation"})}
    features = {"OCCP": Feature(type="occupation")}
    rows, summary = encode_batch(census, census.PINCP.to_numpy(float), None, features)
    references = {"OCCP": read_occupation_catalog(paths)}
    return fit_model(
        make_in_memory_passes([rows]), summary, features, ModelSettings(), references=references
    )


def match_titles(fit, titles):
    lookup = from_json(to_json(fit.model)).lookups["OCCP"]
    matches = lookup.match_rows({"title": pd.Series(titles)})
    return pd.DataFrame({"level": matches.indices, "occupation": matches.labels}, titles)


@pytest.mark.parametrize("codes", [{}, CODES_OF_2010], ids=["2018", "2010"])
def test_titles_are_ranked_like_their_occupations(mirror_directory, codes):
    fit = fit_occupations(CENSUS.replace({"OCCP": codes}), mirror_directory)
    titles = ["Barista", "teacher", "Coder", "Attourney", "Physicians", "xyzzy"]
    matches = match_titles(fit, titles)
    assert matches.level[:-1].is_monotonic_increasing and np.isnan(matches.level["xyzzy"])
    assert matches.occupation[["Coder", "Attourney"]].tolist() == ["Software developers", "Lawyers"]


def test_training_income_index_is_out_of_fold(mirror_directory):
    sample = fit_occupations(CENSUS[CENSUS.OCCP.isin(["2100", "4720"])], mirror_directory).sample
    is_lawyer, root_income = sample.columns["OCCP"] > 1, np.sqrt(sample.target)
    for fold in range(5):
        mean = np.average(
            root_income, weights=sample.person_counts * (is_lawyer & (sample.folds != fold))
        )
        expected = (mean / np.average(root_income, weights=sample.person_counts)) ** 2
        actual = sample.columns["OCCP"][is_lawyer & (sample.folds == fold)]
        assert np.ptp(actual) == 0 and actual[0] == pytest.approx(expected, rel=0.003)


def test_occupation_with_four_persons_does_not_disclose_salary(mirror_directory):
    census = pd.concat([CENSUS[CENSUS.OCCP != "2100"], CENSUS[CENSUS.OCCP == "2100"][:4]])
    levels = []
    for salary in (20_000, 400_000):
        fit = fit_occupations(
            census.assign(PINCP=census.PINCP.mask(census.OCCP == "2100", salary)), mirror_directory
        )
        levels.append(match_titles(fit, ["Attorney"]).level.item())
    assert levels[0] == pytest.approx(levels[1], rel=0.01)


def test_free_text_titles_in_training_are_rejected(mirror_directory):
    with pytest.raises(TrainingError, match='set type = "text"'):
        fit_occupations(CENSUS.assign(OCCP="Job " + CENSUS.OCCP), mirror_directory)


@needs_data
def test_real_titles_are_ranked_by_income_independently_of_batch():
    path = DATA_DIRECTORY / "mirror" / get_person_file(2024, "KS").location
    fit = fit_occupations(
        pd.read_csv(path, dtype={"OCCP": str}).query("AGEP >= 18"), DATA_DIRECTORY / "mirror"
    )
    high_income_titles = [
        "Attorney",
        "VP of Sales",
        "Founder",
        "Partner",
        "Physician",
        "Senior Software Engineer",
    ]
    middle_income_titles = ["Teacher", "Registered Nurse", "Electrician"]
    low_income_titles = [
        "Barista",
        "Cashier",
        "Engineering Intern",
        "Student",
        "Retired CEO",
        "Unemployed",
    ]
    matches = match_titles(
        fit, [*high_income_titles, *middle_income_titles, *low_income_titles, "asdf", "12345"]
    )
    assert matches.level[high_income_titles].min() > matches.level[middle_income_titles].max()
    assert matches.level[middle_income_titles].min() > matches.level[low_income_titles].max()
    assert matches.level[-2:].isna().all() and matches.occupation["Attorney"] == "Lawyers"
    assert match_titles(fit, ["Teacher"]).level.item() == matches.level["Teacher"]
