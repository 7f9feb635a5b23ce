from harness import CHECKOUT


def test_packaged_prefect_yaml_matches_the_checkout():
    packaged_path = CHECKOUT / "topeka/scaffolding/prefect.yaml"
    assert packaged_path.read_text() == (CHECKOUT / "prefect.yaml").read_text()
