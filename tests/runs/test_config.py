import json
from pathlib import Path

import jsonschema
import pytest

from nodelore.gnn.presets import list_preset_names, load_preset
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.settings import parse_settings
from nodelore.runs.config import RunConfig

GRAPHS = {"papers": {"nodes": "n.csv", "edges": "e.csv"}}
SCHEMA = Path(__file__).parents[2] / "docs" / "config.schema.json"


def build_config(**sections):
    return parse_settings(RunConfig, {"graphs": GRAPHS, **sections})


def test_empty_section_uses_defaults():
    assert build_config(train=None, model=None) == build_config()


def test_edge_task_takes_its_labels_from_edges():
    assert build_config(task="edge").graphs["papers"].labels_on == "edges"
    assert build_config(task="link").graphs["papers"].labels_on is None


def test_preset_is_overridden_key_by_key():
    config = build_config(preset="gcniii-cora", model={"layers": 4}, features={"deep": {"normalize": "none"}})
    assert (config.model.layers, config.model.dropout) == (4, load_preset("gcniii-cora")["model"]["dropout"])
    [wide], [deep] = config.features.wide, config.features.deep
    assert (wide.name, wide.normalize, deep.name, deep.normalize) == ("features", "l1", "features", "none")


def test_different_featurizer_type_inherits_no_preset_settings():
    config = build_config(preset="gcniii-cora", features={"wide": "tfidf", "deep": {"type": "bow"}})
    assert config.features == build_config(features={"wide": "tfidf", "deep": "bow"}).features


@pytest.mark.parametrize("model", ["gcnii", {"type": "GCNII"}])
def test_different_model_type_inherits_shared_preset_settings(model):
    config = build_config(preset="gcniii-cora", model=model)
    assert (config.model.type, config.model.layers) == ("gcnii", 64)


def test_graph_split_overrides_preset_split():
    graphs = {"plain": {"dataset": "texas"}, "explicit": {"dataset": "texas", "split": "mine"}}
    config = build_config(preset="gcniii-full-texas", graphs=graphs)
    assert (len(config.graphs["plain"].split), config.graphs["explicit"].split) == (10, "mine")


@pytest.mark.parametrize("preset", list_preset_names())
def test_config_with_preset_round_trips(preset):
    config = build_config(preset=preset)
    assert parse_settings(RunConfig, config.model_dump(mode="json", by_alias=True)) == config


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"modle": "gcn"}, 'unknown key "modle". Did you mean "model"'),
        ({"train": {"epoch": 3}}, 'train: unknown key "epoch". Did you mean "epochs"'),
        ({"task": "links"}, 'Did you mean "link"'),
        ({"preset": "gcniii-kora"}, 'Did you mean "gcniii-cora"'),
        ({"graphs": {}}, "graphs: "),
        ({"graphs": {"../up": {}}}, "cannot name a file"),
        ({"graphs": {"nodes": "n.csv"}}, "goes under a name"),
    ],
)
def test_invalid_setting_error_names_key(sections, message):
    with pytest.raises(ConfigError, match=message):
        build_config(**sections)


def test_published_schema_is_current():
    assert json.loads(SCHEMA.read_text()) == RunConfig.model_json_schema(), "Run `make schema`."


@pytest.mark.parametrize(
    ("sections", "valid"),
    [
        ({"model": "gcn", "task": "link", "features": {"wide": "tfidf", "deep": ["bow", {"type": "tfidf"}]}}, True),
        ({"model": {"layers": 8}, "task": {"type": "link", "val": 0.1}, "train": {"seeds": [0, 1]}}, True),
        ({"model": {"type": "gcnii", "lambda": 0.4}, "features": {"wide": "none"}}, True),
        ({"model": {"type": "gcn", "lyers": 2}}, False),
        ({"trian": {}}, False),
    ],
)
def test_schema_validation_matches_config_validation(sections, valid):
    validator = jsonschema.Draft202012Validator(RunConfig.model_json_schema())
    assert validator.is_valid({"graphs": GRAPHS, **sections}) is valid
