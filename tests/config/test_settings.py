import pytest
from harness import SETTINGS, ProjectFixture


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("min_salary", "min_salery", "Did you mean 'min_salary'?"),
        ("[model]", "[modle]", "Did you mean 'model'?"),
        ('top = "10%"', "top = 0.1", 'such as "10%"'),
        ('top = "10%"', 'top = "110%"', "up to 100%"),
        ('top = "10%"', "min_chance = 0.4", "set `min_salary`"),
        ('top = "10%"', "top = 5\nwhere = { age = { mim = 3 } }", "Did you mean 'min'?"),
        ('id = "consumer_id"', 'id = "consumer_id"\nphone_region = "UK"', "GB"),
        ("min = 0", "min = 200", "min is above max"),
        ("hours =", "Salary =", "cannot also be a feature"),
        ('id = "consumer_id"', 'id = "consumer_id"\naudit = ["age"]', "audit column"),
        ("hours = {", '"\\uff33alary " = {', "cannot also be a feature"),
        ('kind = "plane"', "learning_rate = 0.1", '"plain" only'),
        ('kind = "plane"', "kind = plane", "line 16"),
    ],
)
def test_invalid_setting_is_reported(tmp_path, old, new, message):
    project = ProjectFixture(tmp_path)
    project.write_file("topeka.toml", SETTINGS.replace(old, new))
    assert message in project.run_expecting_error("check")


@pytest.mark.parametrize("command", ["check", "score"])
@pytest.mark.parametrize(
    "text",
    [
        "a = " + "[" * 5000 + "]" * 5000,
        "a = " + "{b = " * 5000 + "1" + "}" * 5000,
        "a." * 5000 + "b = 1",
    ],
    ids=["arrays", "tables", "dotted keys"],
)
def test_deeply_nested_toml_is_rejected(tmp_path, text, command):
    project = ProjectFixture(tmp_path)
    project.write_file("topeka.toml", f"{text}\n{SETTINGS}")
    assert "nested too deeply" in project.run_expecting_error(command)
