"""The stages after training stay on the simulated GPU, and the benchmark's whole jobs run."""

import numpy as np
import pytest
import torch
from scipy.sparse import random_array

from benchmarks.gpu.harness import BenchmarkContext
from benchmarks.gpu.jobs import measure_job
from nodelore.gnn.ensemble.label_propagation import OutOfFoldPropagator
from nodelore.gnn.ensemble.training_labels import FOLD_COUNT, NodeLabels
from nodelore.pipeline.neighbours import NeighbourIndex, normalize_rows
from tests.gnn.simulated import CPU, DEVICE, simulate_gpu


@pytest.mark.parametrize(("centroid_count", "expected_count"), [(0, 0), (20, 2)])
def test_neighbour_search_copies_nothing_per_batch(monkeypatch, centroid_count, expected_count):
    vectors = normalize_rows(np.random.default_rng(0).standard_normal((300, 8), np.float32))
    expected = NeighbourIndex(vectors).search(vectors, 3)
    with simulate_gpu(monkeypatch) as gpu:
        tensor = torch.from_numpy(vectors).to(DEVICE)
        index = NeighbourIndex(tensor, tensor[:centroid_count] if centroid_count else None)
        gpu.synchronisations.clear()
        similarities, indices = index.search_on_device(tensor, 3)
        assert (len(gpu.synchronisations), indices.device) == (expected_count, DEVICE)
        np.testing.assert_allclose(similarities.numpy(force=True), expected[0], atol=1e-5)
        assert indices.tolist() == expected[1].tolist()


def test_propagation_on_the_device_matches_the_host(monkeypatch):
    arcs, nodes = random_array((60, 60), density=0.05, rng=0, format="csr"), np.arange(60)
    values = np.random.default_rng(0).standard_normal((30, 2))
    labels = NodeLabels(nodes[:30], values, np.where(nodes < 30, nodes % FOLD_COUNT, FOLD_COUNT))

    def propagate_values(device):
        propagator = OutOfFoldPropagator(labels, values, device)
        return [propagator.diffuse_values(arcs + arcs.T), propagator.sum_neighbours(arcs, 2)]

    expected = propagate_values(CPU)
    with simulate_gpu(monkeypatch) as gpu:
        np.testing.assert_allclose(propagate_values(DEVICE), expected, atol=1e-6)
        assert 0 < len(gpu.synchronisations) < 30


@pytest.mark.parametrize("workload", ["recommendation", "graph"])
def test_whole_job_times_each_stage(monkeypatch, workload):
    monkeypatch.setattr(torch.cuda, "synchronize", lambda _: None)
    monkeypatch.setattr("benchmarks.gpu.jobs.find_spec", lambda _: None)
    with simulate_gpu(monkeypatch):
        seconds = measure_job(BenchmarkContext("cuda", toy=True), "Cora", workload)["seconds"]
    assert {"read", "featurize", "epochs", "save"} < seconds.keys()
    assert seconds.pop("total") == pytest.approx(sum(seconds.values()), abs=0.05)
