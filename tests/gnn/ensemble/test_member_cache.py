from benchmarks.gpu import graphs
from nodelore.gnn.ensemble.member_cache import get_split_members, member_cache_enabled
from nodelore.gnn.ensemble.multi_hop_linear import MultiHopLinearMember
from nodelore.gnn.training.job import fit
from nodelore.pipeline.execution import set_context


def test_members_are_refitted_only_if_their_inputs_change(monkeypatch):
    def train_model(shape=graphs.SMALL, hidden=8, **train):
        model = {"layers": 1, "layer_type": "paper", "hidden": hidden, "boosted_trees": True}
        return fit(*graphs.build_job(shape, model, kernels="torch", epochs=1, **train))

    expected = train_model(hidden=4, lr=0.1)
    original_fit, fitted = MultiHopLinearMember.fit, []
    monkeypatch.setattr(MultiHopLinearMember, "fit", lambda *arguments: fitted.append(original_fit(*arguments)))
    get_split_members.cache_clear()
    with set_context(member_cache_enabled, True):
        train_model()
        assert train_model(hidden=4, lr=0.1).predictions == expected.predictions
        assert len(fitted) == 1
        train_model(class_weights="balanced")
        train_model(graphs.GraphShape(150, 500, 3, 21, train_fraction=0.5))
        assert len(fitted) == 3
