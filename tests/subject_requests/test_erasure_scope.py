"""An erasure deletes only the requested ids, and suppresses linked ids while the link exists."""

import pandas as pd
import pytest
from harness import hash_sha256, make_high_earners

SHARED_PHONE = "785-232-0100"


def read_history_ids(project):
    return {id for (id,) in project.execute_sql("SELECT consumer_id FROM audience_history")}


@pytest.mark.parametrize("argument", ["id-11", "her@example.com"])
def test_email_with_many_former_ids_is_erased_and_suppresses_a_new_id(
    project_per_database, argument
):
    project = project_per_database
    for ids in ([f"id-{n}" for n in range(11)], ["id-11"]):
        emails = ["her@example.com"] * len(ids)
        project.write_file(
            "consumers/day1.csv", make_high_earners([*ids, "other"], email=[*emails, None])
        )
        project.score_consumers("--force")

    project.run_successfully("forget", argument)

    assert b"her@example" not in project.read_state_bytes()
    assert not project.execute_sql("SELECT 1 FROM topeka_former_contacts WHERE email IS NOT NULL")
    assert ("id-0" in read_history_ids(project)) == (argument == "id-11")
    project.write_file(
        "consumers/day1.csv", make_high_earners(["next", "other"], email=["Her@example.com", None])
    )
    project.score_consumers()
    assert (
        project.read_member_ids() == {"other"}
        and b"her@example" not in project.read_state_bytes().lower()
    )


def make_linked_records(link):
    record_count = {"switchboard": 9, "test address": 5, "chain": 300}[link]
    own_emails = [f"own{n}@example.com" for n in range(record_count)]
    columns = {
        "switchboard": {"email": own_emails, "phone": SHARED_PHONE},
        "test address": {"email": "test@test.com", "phone": None},
        "chain": {
            "email": [f"pair{n // 2}@example.com" for n in range(record_count)],
            "phone": [f"785-555-{(n + 1) // 2:04d}" for n in range(record_count)],
        },
    }
    return make_high_earners([f"id-{n}" for n in range(record_count)], **columns[link]), own_emails


@pytest.mark.parametrize("link", ["switchboard", "test address", "chain"])
def test_linked_ids_are_reported_and_suppressed_until_unlinked(project, link):
    records, own_emails = make_linked_records(link)
    project.write_file("consumers/day1.csv", pd.concat([records, make_high_earners(["other"])]))
    project.score_consumers()

    output = project.run_successfully("forget", "id-0")

    linked_ids = set(records.consumer_id[1:])
    assert "Erased 1 person: id-0\n" in output
    assert set(output.partition("spelling: ")[2].splitlines()[0].split(", ")) == linked_ids
    assert project.read_member_ids() == {"other"} and read_history_ids(project) == {
        "other",
        *linked_ids,
    }
    project.score_consumers()
    assert project.read_member_ids() == {"other"}
    unlinked_records = records.assign(email=own_emails, phone=None)
    project.write_file(
        "consumers/day1.csv", pd.concat([unlinked_records, make_high_earners(["other"])])
    )
    project.score_consumers()
    assert project.read_member_ids() == {"other", *linked_ids}


@pytest.mark.parametrize("is_repeat", [False, True])
def test_linked_flag_erases_linked_ids(project, is_repeat):
    records, own_emails = make_linked_records("switchboard")
    project.write_file("consumers/day1.csv", pd.concat([records, make_high_earners(["other"])]))
    project.score_consumers()
    assert "shared by 9 ids" in project.run_expecting_error("forget", SHARED_PHONE)

    if is_repeat:
        project.run_successfully("forget", "id-0")
    assert "id-1, id-2" in project.run_successfully("forget", "id-0", "--linked").splitlines()[0]

    assert b"own8@" not in project.read_state_bytes() and read_history_ids(project) == {"other"}
    project.write_file("consumers/day2.csv", records.assign(email=own_emails, phone=None))
    project.score_consumers()
    assert project.read_member_ids() == {"other"}


def test_id_variant_is_suppressed_and_erased_only_with_linked_flag(project):
    project.write_file(
        "consumers/day1.csv",
        make_high_earners(["0035g00000AbCdE", "other"], email=["a@x.com", None]),
    )
    project.score_consumers()

    output = project.run_successfully("forget", "0035g00000AbCde")
    assert "Nobody was erased" in output and "spelling: 0035g00000AbCdE" in output
    assert project.read_member_ids() == {"other"} and "0035g00000AbCdE" in read_history_ids(project)

    assert "Erased 1 person" in project.run_successfully("forget", "0035g00000AbCde", "--linked")
    assert read_history_ids(project) == {"other"}


@pytest.mark.parametrize(
    ("erased_email", "new_email", "is_still_in_source", "is_different_person"),
    [
        ("ann@x.com", "bob@x.com", False, True),
        (None, None, True, True),
        ("ann@x.com", "ann@x.com", False, False),
        ("ann@x.com", None, True, False),
        (None, None, False, False),
    ],
)
def test_new_id_is_suppressed_only_if_it_may_be_a_variant_of_an_erased_id(
    project, erased_email, new_email, is_still_in_source, is_different_person
):
    records = make_high_earners(["007", "other"], email=[erased_email, None])
    project.write_file("consumers/day1.csv", records)
    project.score_consumers()
    project.run_successfully("forget", "007")
    project.write_file("consumers/day1.csv", records if is_still_in_source else records[1:])
    project.write_file("consumers/day2.csv", make_high_earners(["7"], email=new_email))
    project.score_consumers()
    assert project.read_member_ids() == ({"other", "7"} if is_different_person else {"other"})


def test_digits_only_argument_matches_a_phone_or_is_reported_unmatched(project):
    project.write_file("consumers/day1.csv", make_high_earners("ab", phone=["7852960111", None]))
    project.score_consumers()

    output = project.run_successfully("forget", "7852960112")
    assert "Nobody was erased" in output and "Argument 1 matches nobody" in output
    assert "from every table" not in output and project.read_member_ids() == {"a", "b"}

    assert "Erased 1 person: a" in project.run_successfully("forget", "7852960111")
    assert project.read_member_ids() == {"b"} and b"7852960111" not in project.read_state_bytes()
    assert "earlier" in project.run_successfully("forget", "7852960111")


def test_erased_shared_contact_is_removed_from_carried_columns_and_exports(project):
    project.add_consumer_setting('carry = ["phone"]')
    ids = [f"id-{n}" for n in range(12)]
    project.write_file(
        "consumers/day1.csv",
        make_high_earners(ids, phone=SHARED_PHONE, email=[f"{id}@x.com" for id in ids]),
    )
    project.score_consumers()
    project.run_successfully("forget", "id-0")

    assert SHARED_PHONE.encode() not in project.read_state_bytes()
    assert [row["phone"] for row in project.export_rows()] == [""] * 11
    project.export_rows("--format", "google")
    assert hash_sha256("+17852320100") not in (project.root / "out.csv").read_text()


def test_resubscribe_never_undoes_an_erasure(project):
    project.add_consumer_setting('opt_out = "dnc"')
    project.write_file(
        "consumers/day1.csv", make_high_earners("ab", email=["a@x.com", None], dnc=["yes", ""])
    )
    project.score_consumers()
    project.write_file(
        "consumers/day1.csv", make_high_earners(["twin", "b"], email=["a@x.com", None], dnc="")
    )
    project.score_consumers()
    project.run_successfully("forget", "a")  # only its recorded opt-out remains

    assert "cannot be undone" in project.run_successfully("resubscribe", "a")
    project.run_successfully("resubscribe", "--missing")
    assert project.score_consumers()["opt_outs"]["missing"] == 0
    assert project.read_member_ids() == {"b"} and b"a@x.com" not in project.read_state_bytes()


def test_erased_email_is_removed_from_rows_without_an_id_and_from_other_records(
    project, monkeypatch
):
    project.add_consumer_setting('carry = ["Referrer Email"]')
    records = make_high_earners(["her", "", "b", "c"], email=["her@x.com", "her@x.com", None, None])
    records["phone"] = [None, "785-555-0199", SHARED_PHONE, SHARED_PHONE]
    project.write_file(
        "consumers/day1.csv", records.assign(**{"Referrer Email": ["", "", "her@x.com", ""]})
    )
    project.score_consumers()
    assert "shared by 2 ids" in project.run_expecting_error("forget", SHARED_PHONE)

    with monkeypatch.context() as patch:  # as if it were killed before the compaction
        patch.setattr("topeka.erasure.purge.compact_database", None)
        assert project.run_command("forget", "her").exit_code == 1
    project.score_consumers()

    assert project.read_member_ids() == {"b", "c"}
    assert not (project.config.state_directory / "compaction-pending").exists()
    assert (
        b"her@x.com" not in project.read_state_bytes()
        and b"555-0199" not in project.read_state_bytes()
    )
