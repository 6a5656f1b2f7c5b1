import numpy as np
import pytest
import torch

from nodelore.gnn.ensemble.boosted_trees import BoostedTrees, TreeExamples


def generate_examples(objective, seed, row_count=300):
    """Column 0 is a category that determines the label. The others are noise with missing values."""
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((row_count, 3), np.float32)
    features[features > 1.5] = np.nan
    features[:, 0] = rng.integers(6, size=row_count)
    group_sizes = np.full(row_count // 10, 10) if objective == "lambdarank" else None
    return TreeExamples(features, features[:, 0] % (3 if objective == "multiclass" else 2), group_sizes)


@pytest.mark.parametrize("objective", ["regression", "binary", "multiclass", "lambdarank"])
def test_restored_model_predicts_and_attributes_the_label(objective):
    train, validation, test = (generate_examples(objective, seed) for seed in range(3))
    options = {"class_count": 3, "is_category": np.array([True, False, False]), "max_rounds": 30}
    fitted = BoostedTrees.fit(objective, train, validation, **options, parameters={"feature_fraction": 1})
    assert fitted.to_tensor().dtype == torch.uint8
    trees = BoostedTrees.from_tensor(fitted.to_tensor())

    outputs = trees.predict_outputs(test.features)
    np.testing.assert_array_equal(outputs, fitted.predict_outputs(test.features))
    y_pred = outputs.argmax(1) if objective == "multiclass" else outputs[:, 0] > outputs.mean()
    np.testing.assert_array_equal(y_pred, test.y_true)
    assert np.ptp(outputs - trees.compute_contributions(test.features).sum(2), axis=0).max() < 1e-4
    assert trees.compute_gains().argmax() == 0
    assert trees.predict_outputs(test.features[:0]).shape == (0, trees.output_size)


@pytest.mark.parametrize("row_count", [1, 2, 5])
def test_tiny_training_set_without_validation_gives_finite_outputs(row_count):
    train = generate_examples("binary", 0, row_count)
    assert np.isfinite(BoostedTrees.fit("binary", train).predict_outputs(train.features)).all()
