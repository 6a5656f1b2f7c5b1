import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodelore.pipeline.errors import ConfigError
from nodelore.runs.config_file import load_config, write_config
from nodelore.runs.yaml_files import parse_yaml_value


def test_paths_are_relative_to_file(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    config = load_config("project/run.yaml", ["cache=kept"])
    assert config.graphs["nature"].nodes == str(project / "nodes.csv")
    assert (config.run_directory, config.cache) == (project / "run", project / "kept")


def test_override_changes_one_key(project):
    config = load_config("run.yaml", ["model.layers=5", "train.lr=1e-3", "train.seeds=[1,2]"])
    assert (config.model.layers, config.model.hidden, config.train.lr, config.train.seeds) == (5, 16, 0.001, (1, 2))


def test_override_sets_keys_of_shorthand_and_list_items(project):
    overrides = ["model=gcn", "model.layers=3", "features.wide=[bow,tfidf]", "features.wide.1=hashing"]
    config = load_config("run.yaml", overrides)
    assert (config.model.type, config.model.layers) == ("gcn", 3)
    assert [featurizer.type for featurizer in config.features.wide] == ["bow", "hashing"]


def test_override_sets_keys_of_default_and_named_encoders(project):
    for model_overrides in ([], ["features.deep=intfloat/e5-small-v2"]):
        [deep] = load_config(None, ["nodes=n.csv", *model_overrides, "features.deep.precision=int8"]).features.deep
        assert (deep.type, deep.precision, "e5" in deep.model) == ("sentence", "int8", bool(model_overrides))


def test_graphs_key_needs_no_prefix_and_keeps_its_siblings(project):
    graph = load_config("run.yaml", ["graphs.nature.split.seed=4", "split.train=0.5", "label=kind"]).graphs["nature"]
    assert (graph.label, graph.split.seed, graph.split.train) == ("kind", 4, 0.5)


@pytest.mark.parametrize(
    ("source", "name"),
    [("nodes=papers.csv.gz", "papers"), ("nodes=cora/nodes.parquet", "cora"), ("dataset=texas", "texas")],
)
def test_graph_name_is_inferred_from_source_without_config_file(project, source, name):
    config = load_config(None, [source])
    assert (list(config.graphs), config.run_directory) == ([name], project / "runs" / name)


@pytest.mark.parametrize(
    "text", ["{title}", "Paper: {title}. {abstract}", "{title}: {abstract}", "[{year}] {title}", "C# #1", "no", "- x"]
)
def test_template_on_command_line_stays_text(text):
    assert parse_yaml_value(text) == text


@given(st.text(st.characters(exclude_categories=["C", "Zl", "Zp"])))
def test_any_text_can_be_quoted_and_saved(tmp_path, text):
    config = load_config(None, ["dataset=cora", f"text={json.dumps(text, ensure_ascii=False)}"])
    write_config(config, tmp_path / "saved.yaml")
    assert config.graphs["cora"].text == text
    assert load_config(tmp_path / "saved.yaml") == config


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"graphs:\n  a:\n    text: Paper: {title}\n", "line 3: .* put quotes"),
        (b"model: gcn\nmodel: gat\n", 'line 2: found duplicate key "model"'),
        (b"id,title\n1,x\n", "is not a config"),
        (b"", "is not a config"),
        (b"PAR1\xff\x00", "not a YAML config file"),
        (b"graphs: !!python/name:os.getcwd\n", "line 1"),
    ],
)
def test_invalid_file_error_names_location(tmp_path, content, message):
    (tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(ConfigError, match=f"bad.yaml.*{message}"):
        load_config(tmp_path / "bad.yaml")


def test_bom_and_crlf_do_not_change_config(project):
    (project / "windows.yaml").write_text((project / "run.yaml").read_text(), "utf-8-sig", newline="\r\n")
    assert load_config("windows.yaml") == load_config("run.yaml")


def test_key_may_omit_section(project):
    full_overrides = ["train.epochs=3", "model.lambda=0.7", "features.wide.min_df=1"]
    assert load_config("run.yaml", [key.partition(".")[2] for key in full_overrides]) == load_config(
        "run.yaml", full_overrides
    )


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("epoch=3", 'Unknown key "epoch". Did you mean "epochs"'),
        ("heads=3", 'model: unknown key "heads"'),
        ("gcn", "Write key=value"),
        ("train.lr=fast", "train.lr: "),
    ],
)
def test_invalid_override_error_names_key(project, override, message):
    with pytest.raises(ConfigError, match=message):
        load_config("run.yaml", [override])
