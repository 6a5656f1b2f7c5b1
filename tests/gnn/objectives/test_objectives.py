import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score

from nodelore.gnn.config import LinkTaskConfig, TrainConfig
from nodelore.gnn.objectives.base import MASKED_LOGIT
from nodelore.gnn.objectives.label_encoder import LabelEncoder
from nodelore.gnn.objectives.link_ranking import LinkRankingObjective
from nodelore.gnn.objectives.multiclass import MulticlassObjective
from nodelore.gnn.objectives.registry import OBJECTIVES

CLASSES = pa.array(["a", "b", "c", "d"])


def create_objective(name):
    classes = CLASSES[:2] if "binary" in name else CLASSES
    labels = LabelEncoder(classes, positive_index=1, target_scaling=[5.0, 2.0])
    return OBJECTIVES[name].from_config(labels, LinkTaskConfig(), TrainConfig())


def generate_examples(name):
    """Return random outputs and targets for the objective `name`."""
    return {
        "multiclass": (torch.randn(40, 4), torch.randint(3, (40,))),
        "multilabel": (torch.randn(40, 4), torch.rand(40, 4).round()),
        "multitask": (torch.randn(40, 4), torch.rand(40, 4).round().where(torch.rand(40, 4) < 0.8, torch.nan)),
        "binary": (torch.randn(40, 2), torch.arange(40) % 2),
        "imbalanced_binary": (torch.randn(40, 2), (torch.arange(40) < 5).long()),
        "regression": (torch.randn(40, 1), torch.randn(40, 1)),
        "link_ranking": (torch.randn(40), torch.arange(40.0) % 2),
    }[name]


@pytest.mark.parametrize("name", OBJECTIVES)
def test_every_objective_implements_the_interface(name):
    objective, (outputs, y_true) = create_objective(name), generate_examples(name)
    metric_name = objective.primary_metric.name
    assert objective.output_size == outputs[0].numel()
    assert next(iter(objective.compute_metrics(outputs, y_true))) == metric_name
    assert objective.compute_influences(outputs.numpy(), y_true.numpy())[metric_name].shape == (40,)
    loss = float(objective.compute_loss(outputs, y_true))
    assert objective.compute_calibrated_loss(outputs.numpy(), y_true.numpy()) <= loss + 1e-6
    assert len(pa.table(objective.decode_outputs([outputs, outputs], top_k=0 if name == "regression" else 2))) == 40


@given(seed=st.integers(0, 1000), name=st.sampled_from(["multiclass", "multilabel"]))
def test_f1_scores_agree_with_scikit_learn(seed, name):
    torch.manual_seed(seed)
    logits, y_true = generate_examples(name)
    y_pred = logits > 0 if name == "multilabel" else logits.argmax(1)
    expected = [f1_score(y_true, y_pred, average=average) for average in ("micro", "macro")]
    assert list(map(float, create_objective(name).compute_metrics(logits, y_true).values())) == pytest.approx(expected)


@given(seed=st.integers(0, 1000))
def test_ranking_metrics_agree_with_scikit_learn_on_ties(seed):
    torch.manual_seed(seed)
    logits, y_true = (3 * torch.randn(60)).round(), torch.arange(60.0) % 2
    auc, precision, hits = map(float, LinkRankingObjective().compute_metrics(logits, y_true).values())
    assert (auc, precision) == pytest.approx((roc_auc_score(y_true, logits), average_precision_score(y_true, logits)))
    assert np.isnan(hits)  # There are fewer negatives than K.


def test_top_classes_exclude_masked_and_unselected_outputs():
    objective = MulticlassObjective(CLASSES).select_outputs([3, 0, 1])
    columns = objective.decode_outputs([torch.tensor([[1.0, MASKED_LOGIT, 2.0]])], top_k=9)
    assert columns["top_classes"].to_pylist() == [["b", "d"]]
