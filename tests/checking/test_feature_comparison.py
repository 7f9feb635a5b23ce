from harness import ProjectFixture, make_consumers, make_residents


def test_check_reports_empty_typical_and_unmatched_values_of_both_sources(tmp_path):
    project = ProjectFixture.create_default(tmp_path)
    project.write_file(
        "residents.csv", make_residents(900).assign(education=["School", "School", "Masters"] * 300)
    )
    degrees = ["hs"] * 12 + ["MSc"] * 3 + ["Trade"] * 2 + ["PhD", "", ""]
    records = make_consumers(20).assign(education=degrees, age=[30] * 19 + [99])
    project.write_file("consumers/day1.csv", records)
    map_setting = 'consumers = { map = { HS = "School", MSc = "Masters", PhD = "Doctor" } }'
    project.replace_in_file('type = "category"', f'type = "category", {map_setting}')

    output = " ".join(project.run_successfully("check").split())

    assert "consumers 0% 95% 30 Unmatched: 99 (5%)" in output
    assert (
        "education (category) training 0% 100% School (67%), Masters (33%) "
        "consumers 10% 83% School (75%), Masters (19%), Doctor (6%) "
        "Unmatched: Trade (11%), Doctor (6%)"
    ) in output
