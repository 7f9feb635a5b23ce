import json

from regression.synthetic_survey import make_survey, train_model


def test_charts_list_frequent_levels_and_omit_small_groups():
    frame, salary, _ = make_survey(1000)
    frame["education"] = frame.education.cat.add_categories("Mayor")
    frame.loc[:6, "education"] = "Mayor"
    charts = train_model(frame, salary).charts
    assert "Mayor" not in json.dumps(charts)
    effects = {effect["feature"]: effect for effect in charts["effects"]}
    assert effects["education"]["levels"] == ["PhD", "Masters", "School", "None"]
    assert (len(effects["job"]["levels"]), effects["job"]["hidden_levels"]) == (15, 5)
