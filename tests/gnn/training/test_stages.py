import torch

from nodelore.gnn.scale.memory_plan import HOST, MemoryPlan
from nodelore.gnn.training.batches import build_batches, load_graphs
from nodelore.gnn.training.early_stopping import EarlyStopping
from nodelore.gnn.training.ensemble import fit_ensemble
from nodelore.gnn.training.job import execute_plan, prepare_trainer
from nodelore.gnn.training.loop import train_networks
from tests.gnn.graphs import build_community_graph, build_plan, fit_model

GRAPH, FEATURES = build_community_graph(split={"repeats": 2})


def test_stages_compose_to_the_result_of_fit():
    plan = build_plan(GRAPH, FEATURES, epochs=3)
    loaded = load_graphs(plan)
    first, second = (fit_ensemble(plan, train_networks(plan, build_batches(plan, loaded, index))) for index in (0, 1))
    assert first.predictions.equals(fit_model(GRAPH, FEATURES, epochs=3).predictions)
    assert (second.predictions, second.networks, len(second.history)) == (None, [], 3)


def test_replacing_the_memory_plan_leaves_the_original_plan_unchanged():
    plan = build_plan(GRAPH, FEATURES, epochs=2)
    batched = plan.replace_memory_plan(MemoryPlan(HOST, HOST, 80))
    assert (execute_plan(batched).train.batch_nodes, batched.config.patience) == (80, 34)
    assert (plan.config.batch_nodes, plan.config.patience, plan.task.state) == ("all", 100, {})


def test_prepared_trainer_runs_single_epochs():
    trainer = prepare_trainer(build_plan(GRAPH, FEATURES))
    losses = [float(trainer.train_epoch()[0, 0]) for _ in range(10)]
    assert trainer.completed_epochs == 10
    assert losses[-1] < losses[0]


def test_improvements_below_min_delta_update_the_weights_but_not_the_wait():
    network = torch.nn.Linear(1, 1).requires_grad_(False)
    stopping = EarlyStopping(network, patience=2, min_delta=0.1, prototype=torch.zeros(()))
    for epoch, value in enumerate([1.0, 0.99, 0.98, 0.5]):
        network.bias.fill_(epoch)
        stopped = stopping.update_best(torch.tensor(value), torch.tensor(value))
    assert stopped and stopping.should_stop
    assert (stopping.restore_best_weights(), float(network.bias)) == (0, 2)
