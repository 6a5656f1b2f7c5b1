from nodelore.runs.scores import format_metric_rows


def test_too_few_examples_is_distinguished_from_no_labels():
    auc = {"val": {"mean": 0.5, "std": 0.0, "runs": [0.5]}, "test": None}
    assert format_metric_rows({"metric": "auc", **auc, "others": {"hits@100": {"val": None, "test": None}}}) == [
        {"metric": "auc", "val": "50.0", "test": "no labels"},
        {"metric": "hits@100", "val": "too few", "test": "no labels"},
    ]
