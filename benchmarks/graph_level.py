"""Graph-level accuracy beside a random forest, epoch time beside PyG's GIN, and memory on 100,000 molecules.

python -m benchmarks.graph_level [accuracy [DATASET...] | epoch | memory]
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import nodelore
from benchmarks.datasets import get_table_paths
from benchmarks.measurement import NODELORE_COMMAND, measure_command, print_row, time_functions
from nodelore.pipeline.graph import SplitRole
from nodelore.pipeline.substructures import iter_occurrences

SEEDS = [0, 1, 2]
DATASETS = {
    "ogbg-molbace": ("Class", "auc"),
    "ogbg-molesol": ("measured log solubility in mols per litre", "rmse"),
    "proteins": ("label", "accuracy"),
    "mutag": ("label", "accuracy"),
}
"""The label column and the metric of each data set."""
FOLD_COUNT, FOREST_COLUMNS, MOLECULE_COUNT = 10, 4096, 100_000
LAYER_COUNT, HIDDEN_SIZE, BATCH_SIZE = 3, 64, 64


def read_tables(name: str) -> dict[str, pa.Table]:
    """Return the tables of the data set `name`. Without a split, each stratified fold is validated on the next."""
    from sklearn.model_selection import StratifiedKFold

    paths = get_table_paths(name)
    table = pq.read_table(paths["nodes"].with_name("graphs.parquet"))
    table = table.drop_columns([column for column in ("smiles", "mol_id") if column in table.column_names])
    if not any(column.startswith("split") for column in table.column_names):
        folds, splitter = np.empty(len(table), int), StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=0)
        for fold, (_, rows) in enumerate(splitter.split(folds, table[DATASETS[name][0]].to_numpy())):
            folds[rows] = fold
        for fold in range(FOLD_COUNT):
            roles = np.where(folds == fold, "test", np.where(folds == (fold + 1) % FOLD_COUNT, "val", "train"))
            table = table.append_column(f"split_{fold}", pa.array(roles))
    return {key: pq.read_table(path) for key, path in paths.items()} | {"graph_table": table}


def read_collection(name: str) -> nodelore.TextGraph:
    return nodelore.read(**read_tables(name), label=DATASETS[name][0])


def score_forest(graph: nodelore.TextGraph, metric: str) -> np.ndarray:
    """Return the mean test `metric` per seed of a random forest on the hashed subtree counts of `graph`."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
    from sklearn.metrics import roc_auc_score

    labels, counts = graph.labels, np.zeros((len(graph.graph_ids), FOREST_COLUMNS), np.float32)
    for occurrences in iter_occurrences(graph, {"nodes": graph.nodes.column_names, "edges": graph.edges.column_names}):
        is_subtree = occurrences.column_name is None and not occurrences.is_coarse
        if is_subtree or graph.nodes.column_names == [occurrences.column_name]:
            np.add.at(counts, (graph.parts, occurrences.keys % FOREST_COLUMNS), 1)
    y_true = labels.values if labels.is_numeric else labels.codes
    scores = np.empty((len(labels.splits), len(SEEDS)))
    for split_index, seed in np.ndindex(scores.shape):
        train, test = (labels.select_rows(split_index, role) for role in (SplitRole.TRAIN, SplitRole.TEST))
        forest_type = RandomForestRegressor if labels.is_numeric else RandomForestClassifier
        forest = forest_type(300, max_features="sqrt", random_state=SEEDS[seed]).fit(counts[train], y_true[train])
        if metric == "auc":
            scores[split_index, seed] = roc_auc_score(y_true[test], forest.predict_proba(counts[test])[:, 1])
        else:
            errors = forest.predict(counts[test]) - y_true[test]
            scores[split_index, seed] = np.sqrt(np.mean(errors**2)) if metric == "rmse" else np.mean(errors == 0)
    return scores.mean(axis=0)


def measure_accuracy(*names: str) -> None:
    print_row("Data", "Metric", "nodelore", "Random forest", header=True)
    for name in names or DATASETS:
        graph, metric = read_collection(name), DATASETS[name][1]
        metrics = nodelore.train(graph, seeds=SEEDS).metrics
        runs = ({metrics["metric"]: metrics} | metrics["others"])[metric]["test"]["runs"]
        columns = np.reshape(runs, (-1, len(SEEDS))).mean(axis=0), score_forest(graph, metric)
        print_row(name, metric, *(f"{scores.mean():.3f} ± {scores.std():.3f}" for scores in columns))


def build_gin_epoch(graph: nodelore.TextGraph) -> Callable[[], object]:
    """Return a function that trains PyG's GIN for an epoch on one-hot atoms of `graph`, and then validates."""
    import pandas as pd
    import torch
    from torch_geometric.data import Data
    from torch_geometric.loader import DataLoader
    from torch_geometric.nn import GIN, global_add_pool
    from torch_geometric.utils import to_undirected

    x = torch.tensor(pd.get_dummies(graph.nodes.to_pandas().astype(str)).to_numpy(np.float32))
    union = Data(x=x, edge_index=to_undirected(torch.tensor(np.stack([graph.sources, graph.targets])).long()))
    loaders = []
    for role, batch_size in ((SplitRole.TRAIN, BATCH_SIZE), (SplitRole.VAL, 1024)):
        rows = graph.labels.select_rows(0, role)
        molecules = [union.subgraph(torch.tensor(graph.parts == row)) for row in rows]
        for molecule, row in zip(molecules, rows, strict=True):
            molecule.y = torch.tensor([graph.labels.codes[row]])
        loaders.append(DataLoader(molecules, batch_size, shuffle=role is SplitRole.TRAIN))
    encoder, head = GIN(x.shape[1], HIDDEN_SIZE, LAYER_COUNT), torch.nn.Linear(HIDDEN_SIZE, 2)
    optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], 1e-3)

    def compute_loss(batch: Data) -> torch.Tensor:
        logits = head(global_add_pool(encoder(batch.x, batch.edge_index), batch.batch))
        return torch.nn.functional.cross_entropy(logits, batch.y)

    def run_epoch() -> list[float]:
        for batch in loaders[0]:
            optimizer.zero_grad()
            compute_loss(batch).backward()
            optimizer.step()
        with torch.no_grad():
            return [float(compute_loss(batch)) for batch in loaders[1]]

    return run_epoch


def measure_epoch() -> None:
    from nodelore.gnn.config import GraphTaskConfig, TrainConfig
    from nodelore.gnn.models.config import GcniiiConfig
    from nodelore.gnn.training.job import prepare_trainer
    from nodelore.gnn.training.plan import plan_training

    print_row("Data", "nodelore (ms)", "PyG GIN (ms)", "Ratio", header=True)
    for name in ("ogbg-molbace", "proteins"):
        graph = read_collection(name)
        graph = replace(graph, labels=replace(graph.labels, splits=graph.labels.splits[:1]))
        settings = GcniiiConfig(layers=LAYER_COUNT, hidden=HIDDEN_SIZE), GraphTaskConfig(batch_size=BATCH_SIZE)
        plan = plan_training({"graph": graph}, {"graph": nodelore.featurize(graph)}, *settings, TrainConfig())
        results = time_functions({"own": prepare_trainer(plan).train_epoch, "gin": build_gin_epoch(graph)}, 15)
        own, gin = (seconds for seconds, _ in results.values())
        print_row(name, f"{1000 * own:.0f}", f"{1000 * gin:.0f}", f"{gin / own:.1f}")


def measure_memory() -> None:
    """Train for two epochs on copies of ogbg-molbace, each with a random tenth of its bonds removed."""
    tables, rng = read_tables("ogbg-molbace"), np.random.default_rng(0)
    node_count, graph_count = len(tables["nodes"]), len(tables["graph_table"])
    offsets = {
        "nodes": {"id": node_count, "graph": graph_count},
        "edges": {"source": node_count, "target": node_count},
        "graph_table": {"id": graph_count},
    }
    with TemporaryDirectory() as directory:
        for key, table in tables.items():
            with pq.ParquetWriter(Path(directory, f"{key}.parquet"), table.schema) as writer:
                for index in range(-(-MOLECULE_COUNT // graph_count)):
                    copy = table.filter(rng.random(len(table)) > 0.1) if key == "edges" else table
                    for name, offset in offsets[key].items():
                        values = pc.add(copy[name], index * offset).cast(copy[name].type)
                        copy = copy.set_column(copy.column_names.index(name), name, values)
                    writer.write_table(copy)
        sources = ", ".join(f"{key}: {key}.parquet" for key in tables)
        Path(directory, "run.yaml").write_text(f"graphs: {{molecules: {{{sources}, label: Class}}}}")
        start = perf_counter()
        cost = measure_command([*NODELORE_COMMAND, "train", "run.yaml", "epochs=2"], Path(directory))
    print(f"{cost['megabytes'] / 1000:.1f} GB, {perf_counter() - start:.0f} s")


if __name__ == "__main__":
    command, *arguments = sys.argv[1:] or ["accuracy"]
    {"accuracy": measure_accuracy, "epoch": measure_epoch, "memory": measure_memory}[command](*arguments)
