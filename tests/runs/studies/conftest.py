import pytest

from nodelore.runs import steps
from nodelore.runs.studies.training import stop_after_first_epoch
from tests.runs.studies.helpers import write_noisy_project


@pytest.fixture
def noisy_project(tmp_path, monkeypatch):
    """The working directory, with a project whose scores depend on the settings."""
    monkeypatch.chdir(write_noisy_project(tmp_path))
    return tmp_path


@pytest.fixture
def trainings(monkeypatch):
    """The config and the graphs of each training that is started, except warm-ups."""
    started, fit_model = [], steps.fit_model

    def record_training(config, features, **keywords):
        if keywords.get("epoch_callback") is not stop_after_first_epoch:
            started.append((config, {name: graph_features.graph for name, graph_features in features.items()}))
        return fit_model(config, features, **keywords)

    monkeypatch.setattr(steps, "fit_model", record_training)
    return started
