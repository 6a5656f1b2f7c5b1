"""The validation outputs of an ensemble come from weights that were fitted without their labels."""

import numpy as np
import torch
from torch.nn import functional

from nodelore.gnn.ensemble.weights import cross_fit_logits, fit_ensemble_weights


def test_uninformative_outputs_score_at_chance_only_when_cross_fitted():
    torch.manual_seed(0)
    y_true, initial_weights, accuracies = torch.arange(30) % 5, torch.full((12,), 0.4), []
    for _ in range(12):
        outputs = list(torch.randn(12, 30, 5))
        weights, offsets = fit_ensemble_weights(outputs, initial_weights, y_true, functional.cross_entropy)
        cross_fitted = cross_fit_logits(outputs, initial_weights, y_true, functional.cross_entropy, torch.zeros(30, 5))
        in_sample = torch.stack(outputs, -1) @ weights + offsets
        accuracies.append([(logits.argmax(1) == y_true).float().mean() for logits in (in_sample, cross_fitted)])
    in_sample_accuracy, cross_fitted_accuracy = np.mean(accuracies, axis=0)
    assert in_sample_accuracy > 0.35
    assert 0.13 < cross_fitted_accuracy < 0.27


def test_cross_fitting_keeps_an_informative_output_and_the_mask():
    torch.manual_seed(0)
    y_true, mask = torch.arange(60) % 3, torch.tensor([0, 0, 0, -1e4]).expand(60, 4)
    outputs = [functional.one_hot(y_true, 4).float(), 3 * torch.randn(60, 4)]
    logits = cross_fit_logits(outputs, torch.ones(2), y_true, functional.cross_entropy, mask)
    assert logits.argmax(1).equal(y_true)
    assert logits[:, 3].max() < -1e3


def test_rare_classes_are_not_scored_below_chance():
    torch.manual_seed(0)
    y_true, mask, accuracies = torch.arange(30) % 10, torch.zeros(30, 10), []
    for _ in range(10):
        outputs = list(0.01 * torch.randn(2, 30, 10))
        logits = cross_fit_logits(outputs, torch.ones(2), y_true, functional.cross_entropy, mask)
        accuracies.append((logits.argmax(1) == y_true).float().mean())
    assert 0.06 < np.mean(accuracies) < 0.15
