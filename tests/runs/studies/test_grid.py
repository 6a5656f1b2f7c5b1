import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodelore import NodeloreError
from nodelore.runs.studies.api import resolve_study_inputs
from nodelore.runs.studies.comparison import plan_cells
from nodelore.runs.studies.grid import parse_grid, split_fixed_and_varied


def build_cell_configs(*arguments):
    return [config for *_, config in plan_cells(*resolve_study_inputs("run.yaml", parse_grid(arguments), {}))]


@pytest.mark.parametrize(
    ("argument", "values"),
    [
        ("model=gcn,sage", ["gcn", "sage"]),
        ("model=gcn, sage", ["gcn", "sage"]),
        ("train.lr=1e-3,0.01", [0.001, 0.01]),
        (
            "features.deep=none,[tfidf,bow],{type: bow, min_df: 1}",
            ["none", ["tfidf", "bow"], {"type": "bow", "min_df": 1}],
        ),
        ("text={title},{title}, it's {abstract}", ["{title}", "{title}, it's {abstract}"]),
        ("edges='a,b.csv',c.csv", ["a,b.csv", "c.csv"]),
        ("model.layers=2..5", [2, 3, 4, 5]),
        ("train.lr=1e-4..1.0", [1e-4, 3.16e-4, 1e-3, 3.16e-3, 0.01, 0.0316, 0.1, 0.316, 1.0]),
        ("edges=../a.csv,../b.csv", ["../a.csv", "../b.csv"]),
    ],
)
def test_values_are_split_at_top_level_commas(argument, values):
    assert list(split_fixed_and_varied(parse_grid([argument]))[1].values()) == [values]


@given(st.lists(st.text("ab ,[]{}'\":\\=é", min_size=1), min_size=1, max_size=4))
def test_quoted_values_round_trip(texts):
    assert parse_grid(["text=" + ",".join(map(json.dumps, texts))]) == {"text": texts}


@pytest.mark.parametrize("seeds", ["train.seeds=0,1,2", "seeds=[0,1,2]", "seeds=0..2"])
def test_seeds_are_one_list_for_every_cell(project, seeds):
    assert [config.train.seeds for config in build_cell_configs("model=gcn,mlp", seeds)] == [(0, 1, 2)] * 2


def test_setting_applies_to_the_models_that_have_it_in_any_order(project):
    models = [config.model for config in build_cell_configs("alpha=0.2,0.3", "hidden=8", "model=gcn,appnp")]
    assert [(model.type, getattr(model, "alpha", None), model.hidden) for model in models] == [
        ("gcn", None, 8),
        ("appnp", 0.2, 8),
        ("appnp", 0.3, 8),
    ]


def test_configured_model_keeps_its_settings_and_model_type_inherits_them(project):
    assert [config.model.hidden == 16 for config in build_cell_configs("model=gcniii,gcn")] == [True, False]
    assert [config.model.hidden for config in build_cell_configs("model.type=linear,gcn")] == [16, 16]


def test_presets_can_be_compared(project):
    (project / "run.yaml").write_text("graphs: {g: {nodes: nodes.csv}}")
    configs = build_cell_configs("preset=gcniii-cora,gcniii-citeseer")
    assert [config.model.layers for config in configs] == [64, 16]
    assert {config.run_directory for config in configs} == {project / "runs" / "g"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["model=gcn,gcniiii"], 'unknown model "gcniiii". Did you mean "gcniii"'),
        (["modle=gcn,sage"], 'Unknown key "modle". Did you mean "model"'),
        (["model=gcn,sage", "model.layer=2,3"], 'Did you mean "layers"'),
        (["model=gcn,sage", "model.alpha=0.1,0.2"], "None of the models in the grid has the setting model.alpha"),
        (["model=gcn,"], "empty value"),
        (["model=gcn", "sage"], '"sage" is not a setting'),
        (["output=a,b"], "output has 2 values"),
        (["graphs=nature,natur"], 'no graph "natur"'),
        ([f"{key}=0.1..0.9" for key in ("lr", "dropout", "alpha", "gamma")], "6,561 cells"),
    ],
)
def test_invalid_grid_is_rejected_before_training(project, arguments, message):
    with pytest.raises(NodeloreError, match=message):
        build_cell_configs(*arguments)
