"""The GCNIII paper's tables: nodelore's score and number of runs, next to the paper's score.

python -m benchmarks.gcniii_tables [TABLE ...] [--rows ROW ...] [--graphs GRAPH ...] [--runs N] [--show]

Each finished run is cached in benchmarks/results, so an interrupted command resumes.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ruamel.yaml import YAML

from benchmarks.experiments import Experiment, parse_options, summarize_runs
from benchmarks.measurement import print_row

CITATION_GRAPHS = ("cora", "citeseer", "pubmed")
WEB_GRAPHS = ("chameleon", "cornell-2022", "texas", "wisconsin")
_ABLATIONS = {"-memo": "intersect_memory", "-res": "initial_residual", "-map": "identity_mapping"}


def _build_appendix_run(graph: str, model: str, **settings: object) -> Experiment:
    """Use the setup of appendix C: 200 epochs, no dropout, no early stopping."""
    base = replace(Experiment.from_preset(graph, "appnp-cora"), model={"type": model, "dropout": 0, **settings})
    return base.override_settings(train={"epochs": 200, "patience": None})


def _build_semi_supervised_runs(graph: str, model: str, _: str) -> list[Experiment]:
    return Experiment.from_preset(graph, f"{model}-{graph}").expand_seeds(10)


def _build_full_supervised_runs(graph: str, model: str, _: str) -> list[Experiment]:
    preset = Experiment.from_preset(graph, f"{model}-full-{graph.removesuffix('-2022')}")
    return [preset.override_settings(reading={"split": f"split_{split}"}) for split in range(10)]


def _build_wide_runs(graph: str, model: str, variant: str) -> list[Experiment]:
    """The paper states only the depths and gamma. The other settings are APPNP's row of Table 7."""
    wide = {"gamma": 0.1, "batch_norm": False, "intersect_memory": False} if variant else {}
    return replace(
        Experiment.from_preset(graph, "appnp-cora"), model={"type": model, "dropout": 0.5, **wide}
    ).expand_seeds(10)


def _build_ablation_runs(graph: str, _: str, variant: str) -> list[Experiment]:
    model = {"gamma": 0.1, "dropout": 0.5} | ({_ABLATIONS[variant]: False} if variant else {})
    return [Experiment.from_preset(graph, "gcniii-cora").override_settings(model=model, train={"seeds": [42]})]


def _build_linear_runs(graph: str, model: str, variant: str) -> list[Experiment]:
    norm = {"batch_norm": True, "batch_norm_affine": True} if model.endswith("linear") else {"hidden_norm": True}
    return [_build_appendix_run(graph, model, **(norm if variant else {}))]


def _build_all_label_runs(graph: str, model: str, variant: str) -> list[Experiment]:
    return [run.override_settings(reading={"split": "train"}) for run in _build_linear_runs(graph, model, variant)]


def _build_depth_runs(graph: str, model: str, layers: str) -> list[Experiment]:
    return [_build_appendix_run(graph, model, layers=int(layers))]


def _build_feature_control_runs(graph: str, features: str, variant: str) -> list[Experiment]:
    run = _build_appendix_run(graph, "gcn", input_dropout=0.5 if variant else 0)
    return [run if features == "words" else replace(run, features={"wide": "none", "deep": features})]


TABLES: dict[int, Callable[[str, str, str], list[Experiment]]] = {
    2: _build_semi_supervised_runs,
    4: _build_full_supervised_runs,
    5: _build_wide_runs,
    6: _build_ablation_runs,
    10: _build_linear_runs,
    11: _build_all_label_runs,
    12: _build_depth_runs,
    13: _build_feature_control_runs,
}


def main() -> None:
    options = parse_options(__doc__, [str(table) for table in TABLES])
    paper = YAML(typ="safe").load(Path(__file__).with_name("gcniii-paper.yaml"))
    for table in map(int, options.parts):
        graphs = CITATION_GRAPHS + WEB_GRAPHS if table == 4 else CITATION_GRAPHS
        print_row(f"Table {table}: ours (runs) / paper", *graphs, header=True)
        for row, paper_scores in paper[table].items():
            name, _, variant = row.partition(" ")
            cells = []
            for graph, paper_score in zip(graphs, paper_scores, strict=True):
                runs = TABLES[table](graph, name, variant)[: options.runs]
                scores = summarize_runs(runs, options.should_run(graph, row), "train_score" if table == 11 else "test")
                cells.append(f"{scores} / {paper_score}")
            print_row(row, *cells)


if __name__ == "__main__":
    main()
