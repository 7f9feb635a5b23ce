import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from topeka.regression.lookups.job_titles import parse_title


@pytest.mark.parametrize(
    ("status", "titles"),
    [
        ("Retired", ["Retired", "retired teacher", "Attorney (Retired)", "Professor Emerita"]),
        ("Student", ["Student", "PhD student", "Ph.D. Candidate", "Student at KU"]),
        ("Intern", ["Intern", "Software Engineering Intern", "Marketing internship"]),
        ("Not working", ["Unemployed", "Stay at home dad", "stay-at-home mom", "Homemaker", "Mom"]),
        (None, ["Retirement Planner", "Internal Auditor", "Dean of Students", "Parent Educator"]),
        (None, ["Student Success Coach", "Unemployment Claims Examiner", "Volunteer Coordinator"]),
    ],
)
def test_employment_status_is_distinguished_from_job_title_with_similar_word(status, titles):
    parsed_titles = list(map(parse_title, titles))
    assert [(title.status, bool(title.role)) for title in parsed_titles] == [
        (status, not status)
    ] * len(titles)


@pytest.mark.parametrize(
    "title", ["", "n/a", "Mr.", "Prefer not to say", "Former CEO", "Aspiring CEO", "---"]
)
def test_a_non_answer_has_no_role(title):
    assert (parse_title(title).role, parse_title(title).status) == ((), None)


@pytest.mark.parametrize(
    ("title", "equivalent_title"),
    [
        ("Sr. Software Engr", "senior software engineer"),
        ("V.P., Sales", "Vice President of Sales"),
        ("Co-Founder & CEO at Example Inc", "Chief Executive Officer"),
        ("Executive Assistant to the CEO", "EA to the President"),
        ("Head of HR", "Director, Human Resources"),
    ],
)
def test_title_variants_parse_identically(title, equivalent_title):
    assert parse_title(title) == parse_title(equivalent_title)


@pytest.mark.parametrize(
    ("role", "titles"),
    [
        ("chief executive", ["Founder of Acme", "President, Acme", "Chairman of the Board"]),
        ("chief executive", ["Partner - Litigation", "Chief Revenue Officer", "Cofounder"]),
        ("general manager", ["Owner/Operator", "Restaurant Owner"]),
        ("executive assistant", ["EA to CEO", "CEO Assistant", "Asst. to VP", "Secretary - CEO"]),
    ],
)
def test_executive_owner_and_assistant_titles_parse_to_standard_roles(role, titles):
    assert [" ".join(parse_title(title).role) for title in titles] == [role] * len(titles)


@pytest.mark.parametrize(
    "title",
    ["Product Owner", "HR Business Partner", "Chief Petty Officer", "Assistant Vice President"],
)
def test_title_that_only_resembles_executive_or_owner_keeps_its_role(title):
    assert not parse_title(title).is_replaced


def test_income_factor_increases_with_seniority():
    titles = ["Part-time {}", "Trainee {}", "Junior {}", "{} I", "{}", "{} III", "Senior {}"]
    parsed_titles = [parse_title(title.format("Engineer")) for title in [*titles, "Principal {}"]]
    factors = [title.income_factor for title in parsed_titles]
    assert factors == sorted(set(factors)) and {title.role for title in parsed_titles} == {
        ("engineer",)
    }


def test_assistant_lowers_income_factor_only_as_prefix():
    assert parse_title("Assistant Manager").income_factor < 1
    assert parse_title("Physician Assistant").income_factor == 1


@settings(derandomize=True, database=None)
@given(
    st.text()
    | st.lists(st.sampled_from(["sr", "vp", "lead", "of", ",", "owner", "v"])).map(" ".join)
)
def test_any_text_has_a_bounded_income_factor(title):
    assert 0.5 <= parse_title(title).income_factor < 2
