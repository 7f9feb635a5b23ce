import codecs
import os
import re

from harness import SUPPRESSION_SETTINGS, ProjectFixture, make_consumers, make_residents


def test_check_creates_no_state_directory(tmp_path):
    project = ProjectFixture.create_default(tmp_path)
    assert "300 rows: 300 valid" in project.run_successfully("check")
    assert not project.config.state_directory.exists()


def test_check_row_counts_match_scoring_and_continue_after_invalid_file(project):
    records = make_consumers(100, first_index=300).astype(object).assign(ok="yes")
    records.loc[:2, "hours"], records.loc[3:4, "age"], records.loc[5, "ok"] = "many", 15, "no"
    records.loc[6, "email"] = records.email[5]
    project.write_file("consumers/day1.csv", records)
    project.write_file("out.csv", records.loc[[0, 9], ["email"]])
    project.add_consumer_setting('consent = "ok"')
    project.append_settings('\n[suppression]\nsource = "out.csv"\n')
    project.run_successfully("forget", records.consumer_id[20])
    expected_line = "day1.csv, 100 rows: 91 valid, 7 suppressed, 2 quarantined"

    assert expected_line in re.sub(r" \([^)]*\)", "", project.run_successfully("check"))
    assert list(project.score_consumers()["rows"].values()) == [100, 91, 0, 7, 2]
    project.write_file("consumers/day2.csv", records[30:33].drop(columns="hours").assign(ok="no"))
    result = project.run_command("check")
    assert result.exit_code == 1 and "day2.csv has no column 'hours'" in result.stderr
    assert "88 valid, 10 suppressed" in result.stdout


def test_check_shows_the_encoding_of_each_text_file(project):
    names = ["García", "Müller", "O’Brien", "Peña", "Sørensen"] * 60
    records = make_consumers().assign(name=names).to_csv(index=False)
    (project.root / "consumers/day1.csv").write_bytes(records.encode("cp1252"))
    (project.root / "opt_outs.csv").write_text("consumer_id\nperson-00001\n", encoding="utf-16")
    project.append_settings(SUPPRESSION_SETTINGS)

    matches = re.findall(r"(?m)^(\w+) .*\(read as (.*)\)", project.run_successfully("check"))

    assert [(file, codecs.lookup(name).name[:6]) for file, name in matches] == [
        ("Training", "utf-8"),
        ("Consumers", "cp1252"),
        ("Suppression", "utf-16"),
    ]


def test_unencodable_characters_are_escaped(project):
    project.write_file("residents.csv", make_residents().replace("School", "École"))
    project.write_file("consumers/day1.csv", make_consumers().replace("School", "École"))
    project.train_model("--force")
    result = project.run_in_subprocess("check", env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert result.exit_code == 0 and "\\xc9cole" in result.stdout
