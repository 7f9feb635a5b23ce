import pandas as pd
from harness import make_consumers, make_residents

CONSUMERS = make_consumers(2000)


NEW_CONSUMERS = make_consumers(2000, seed=2, first_index=2000)


def test_important_feature_without_values_fails_scoring_until_forced(untrained_project):
    untrained_project.write_file(
        "residents.csv", make_residents().assign(colour=["red", "blue"] * 500)
    )
    untrained_project.replace_in_file("[model]", 'colour = { type = "category" }\n[model]')
    untrained_project.train_model()
    untrained_project.write_file("consumers/day1.csv", CONSUMERS.assign(colour="", education=""))
    message = untrained_project.run_expecting_error("score")
    assert "education is empty" in message and "colour" not in message
    untrained_project.score_consumers("--force")
    untrained_project.write_file(
        "consumers/day2.csv", NEW_CONSUMERS.assign(colour="", education="")
    )
    untrained_project.score_consumers()


def test_surge_in_empty_consent_suppresses_members_and_fails_run(project):
    project.add_consumer_setting('consent = "ok"')
    project.write_file("consumers/day1.csv", CONSUMERS.assign(ok="yes"))
    project.score_consumers()
    members = project.read_member_ids()
    project.write_file("consumers/day1.csv", CONSUMERS.assign(ok=["yes", ""] * 1000))
    for _ in range(2):
        assert "'ok' is empty in 50%" in project.run_expecting_error("score")
        assert project.read_member_ids() == members & set(CONSUMERS.consumer_id[::2])
    project.write_file("consumers/day1.csv", CONSUMERS.assign(ok="yes"))
    project.score_consumers()
    assert project.read_member_ids() == members


def test_minors_in_training_source_cause_no_drift(untrained_project):
    children = make_residents(600, seed=4).assign(age=12, hours=0, education="None", salary=0)
    all_records = pd.concat([make_residents(), children], ignore_index=True)
    untrained_project.write_file("residents.csv", all_records)
    untrained_project.write_file(
        "consumers/day1.csv", all_records.rename_axis("consumer_id").reset_index()
    )
    untrained_project.train_model()
    assert {drift["verdict"] for drift in untrained_project.score_consumers()["drift"]} == {"quiet"}
