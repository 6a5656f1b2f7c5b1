"""The rows of the table. Each takes a project and returns what to measure: command-line arguments or a function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

import nodelore
from benchmarks.everything.project import EPOCH_COUNT, Project
from nodelore.featurizers.registry import BUILT_IN_FEATURIZERS
from nodelore.gnn.config import describe_models
from tests.featurizers.server import serve_endpoint

type Prepare = Callable[[Project], Any]
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_GRID = {"model": ["gcn", "sage"]}
_TRIAL_COUNT = 2


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Prepare
    size_divisor: int | None = 1
    """Divides both sizes, for inherently slow operations. None if the operation takes no graph."""


def _iter_command_cases() -> Iterator[Case]:
    def prepare_prediction(task: str, *options: str) -> Prepare:
        return lambda project: [
            "predict",
            project.ensure_run(task),
            *options,
            "-o",
            project.create_scratch_directory() / "out.parquet",
        ]

    def prepare_pruning(project: Project) -> list[Any]:
        nodelore.featurize(project.read_graph(), deep="none", cache=(cache := project.create_scratch_directory()))
        return ["cache", "prune", "--all", "--cache", cache]

    def prepare_rollback(project: Project) -> list[Any]:
        run = project.load_run()
        return ["rollback", run.save(run.save(project.create_scratch_directory()))]

    preparers: dict[str, Prepare] = {
        "init": lambda project: [
            "init",
            "nodes.csv",
            "edges.csv",
            "-o",
            project.create_scratch_directory() / "run.yaml",
        ],
        "inspect": lambda project: ["inspect", project.warm_config_path],
        "featurize": lambda project: ["featurize", project.warm_config_path],
        "train": lambda project: ["train", project.warm_config_path],
        "compare": lambda project: [
            "compare",
            project.warm_config_path,
            f"model={','.join(_GRID['model'])}",
            "-o",
            project.create_scratch_directory(),
        ],
        "tune": lambda project: [
            "tune",
            project.warm_config_path,
            "model=gcn",
            "--trials",
            _TRIAL_COUNT,
            "-o",
            project.create_scratch_directory(),
        ],
        "predict": prepare_prediction("node"),
        "predict --explain": prepare_prediction("node", "--explain"),
        "predict --pairs": prepare_prediction("link", "--pairs", "pairs.csv"),
        "predict --recommend, one node": prepare_prediction("link", "--recommend", "10", "--ids", "N-0"),
        "refresh": lambda project: ["refresh", project.config_path, "-o", project.ensure_run()],
        "rollback": prepare_rollback,
        "embed": lambda project: [
            "embed",
            project.ensure_run(),
            "-o",
            project.create_scratch_directory() / "out.parquet",
        ],
        "report": lambda project: ["report", project.ensure_run()],
        "cache info": lambda project: ["cache", "info", "--cache", project.warm_config_path.with_name("cache")],
        "cache prune": prepare_pruning,
    }
    yield from (Case(f"nodelore {name}", prepare) for name, prepare in preparers.items())
    yield Case("nodelore list", lambda project: ["list", "models"], None)
    yield Case("nodelore schema", lambda project: ["schema"], None)
    yield Case("nodelore deployments", lambda project: ["deployments"], None)
    demo = ["demo", f"train.epochs={EPOCH_COUNT}", "cache=cache", "--folder"]
    yield Case("nodelore demo", lambda project: [*demo, project.create_scratch_directory()], None)


def _prepare_training(
    project: Project, read_settings: dict[str, Any] | None = None, **settings: Any
) -> Callable[[], nodelore.Run]:
    graph = project.read_graph(**read_settings or {})
    return partial(nodelore.train, graph, project.compute_features(graph), **{"epochs": EPOCH_COUNT, **settings})


def _iter_api_cases() -> Iterator[Case]:
    def prepare_method(name: str, task: str = "node", **arguments: Any) -> Prepare:
        return lambda project: partial(getattr(project.load_run(task), name), **arguments)

    def prepare_study(function: Callable[..., Any], **arguments: Any) -> Prepare:
        return lambda project: partial(
            function, project.warm_config_path, output=project.create_scratch_directory(), **arguments
        )

    def prepare_export(name: str) -> Prepare:
        return lambda project: partial(getattr(graph := project.read_graph(), name), project.compute_features(graph))

    preparers: dict[str, Prepare] = {
        "read": lambda project: project.read_graph,
        "featurize": lambda project: partial(project.compute_features, project.compute_features().graph),
        "train, start_from": lambda project: partial(
            nodelore.train,
            project.read_graph(),
            start_from=project.load_run(),
            epochs=EPOCH_COUNT,
            cache=project.cache_directory,
        ),
        "compare": prepare_study(nodelore.compare, grid=_GRID),
        "tune": prepare_study(nodelore.tune, trials=_TRIAL_COUNT, model="gcn"),
        "load": lambda project: partial(nodelore.load, project.ensure_run()),
        "Run.save": lambda project: partial(
            _prepare_training(project, epochs=1)().save, project.create_scratch_directory()
        ),
        "Run.predict": prepare_method("predict"),
        "Run.predict, new classes": prepare_method("predict", classes=["loops", "exceptions", "strings"]),
        "Run.explain": prepare_method("explain", id="N-0"),
        "Run.explanations, all nodes": prepare_method("explanations"),
        "Run.score_pairs": lambda project: partial(
            project.load_run("link").score_pairs, project.directory / "pairs.csv"
        ),
        "Run.recommend, one node": prepare_method("recommend", "link", ids="N-0"),
        "Run.recommend, all nodes": prepare_method("recommend", "link"),
        "Run.embeddings": prepare_method("embeddings"),
        "Run.embeddings, edges": prepare_method("embeddings", of="edges"),
        **({"TextGraph.to_pyg": prepare_export("to_pyg")} if find_spec("torch_geometric") else {}),
        "TextGraph.to_dgl": prepare_export("to_dgl"),
    }
    yield from (Case(f"python {name}", prepare) for name, prepare in preparers.items())
    yield Case("python check_featurizer", lambda project: partial(nodelore.check_featurizer, _compute_lengths), None)


def _compute_lengths(texts: list[str]) -> np.ndarray:
    return np.array([[len(text), text.count(" ")] for text in texts])


def _iter_featurizer_cases() -> Iterator[Case]:
    def prepare_featurizing(setting: Any, remote: bool = False) -> Prepare:
        def prepare_call(project: Project) -> Callable[[], object]:
            graph = project.read_graph(nodes=project.directory / "nodes.parquet", label=None)
            featurize = _featurize_remotely if remote else nodelore.featurize
            return partial(featurize, graph, wide="none", deep=setting, cache=project.create_scratch_directory())

        return prepare_call

    settings: dict[str, dict[str, Any]] = {
        "categorical": {"columns": ["venue", "year"]},
        "cross": {"columns": ["venue", "year"]},
        "numeric": {"columns": ["year", "score"]},
        "transformers": {"model": _MINILM},
        "endpoint": {"model": "mock", "dimensions": 64},
        "llm-keywords": {"model": "mock"},
        "llm-explain": {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "max_reply_tokens": 8},
    }
    size_divisors = {"sentence": 4, "transformers": 10, "llm-keywords": 20, "llm-explain": 500}
    for name in BUILT_IN_FEATURIZERS:
        setting = {"type": name, **settings.get(name, {})}
        yield Case(
            f"featurizer {name}",
            prepare_featurizing(setting, setting.get("model") == "mock"),
            size_divisors.get(name, 1),
        )
    yield Case(
        "featurizer sentence, int8",
        prepare_featurizing({"type": "sentence", "precision": "int8"}),
        size_divisors["sentence"],
    )
    yield Case("featurizer plug-in", prepare_featurizing(_compute_lengths))


def _featurize_remotely(graph: nodelore.TextGraph, deep: dict[str, Any], **settings: Any) -> None:
    with serve_endpoint() as server:
        nodelore.featurize(graph, deep={**deep, "base_url": server.url}, **settings)


def _iter_training_cases() -> Iterator[Case]:
    for model in describe_models():
        yield Case(f"train {model}", partial(_prepare_training, model=model))
    edge_labels = {"label": "relation", "labels_on": "edges"}
    for model in ("gcniii", "cen-dgcnn"):
        yield Case(f"train {model}, link task", partial(_prepare_training, model=model, task="link"))
        yield Case(
            f"train {model}, edge task", partial(_prepare_training, read_settings=edge_labels, model=model, task="edge")
        )
    yield Case("train gcniii, mini-batches", partial(_prepare_training, batch_nodes=500))
    yield Case("train gcniii, nearest edges", partial(_prepare_training, read_settings={"edges": None, "nearest": 5}))
    yield Case("train gcniii, few labels", partial(_prepare_training, read_settings={"split": {"shots": 2}}))
    yield Case("train zero-shot", partial(_prepare_training, read_settings={"holdout": True}))


def _iter_flow_cases() -> Iterator[Case]:
    """Prefect is imported lazily, after the worker has set PREFECT_API_URL."""

    def build_flow_case(path: str, arguments: Callable[[Project], dict[str, Any]]) -> Case:
        module, name = path.split(".")
        return Case(
            f"flow {name}",
            lambda project: partial(getattr(import_module(f"nodelore.flows.{module}"), name), **arguments(project)),
        )

    def build_arguments(project: Project, *overrides: str, **arguments: Any) -> dict[str, Any]:
        return {
            "config": project.warm_config_path,
            "overrides": [f"output={project.create_scratch_directory()}", *overrides],
            **arguments,
        }

    yield build_flow_case("jobs.featurize", build_arguments)
    yield build_flow_case("jobs.train", build_arguments)
    yield build_flow_case(
        "jobs.predict",
        lambda project: {
            "run": str(project.ensure_run()),
            "output": str(project.create_scratch_directory() / "out.parquet"),
        },
    )
    yield build_flow_case(
        "jobs.refresh", lambda project: {"config": project.config_path, "overrides": [f"output={project.ensure_run()}"]}
    )
    yield build_flow_case("studies.compare", partial(build_arguments, grid=_GRID))
    yield build_flow_case("studies.tune", lambda project: build_arguments(project, "model=gcn", trials=_TRIAL_COUNT))


CASES = {
    case.name: case
    for iter_cases in (
        _iter_command_cases,
        _iter_api_cases,
        _iter_flow_cases,
        _iter_featurizer_cases,
        _iter_training_cases,
    )
    for case in iter_cases()
}
