from topeka.storage.tracking.run_logging import sanitize_names


def test_metric_names_are_sanitized_and_remain_unique():
    assert sanitize_names(["a=b", "a%b", "A b", "आयु", "../x"]) == [
        "a_b",
        "a_b_2",
        "A_b_3",
        "आय_",
        "__x",
    ]
