"""The flows that featurize, train, predict and refresh. Prefect's UI shows their docstrings."""

from pathlib import Path

from prefect import flow

from nodelore.flows.artifacts import ArtifactPublisher
from nodelore.flows.parameters import format_run_name, resolve_config
from nodelore.flows.tasks import run_steps_as_tasks
from nodelore.pipeline.settings import parse_settings
from nodelore.runs import jobs, predicting, refreshing
from nodelore.runs.config import RunConfig
from nodelore.runs.featurizing import Features
from nodelore.runs.run import Run
from nodelore.runs.scores import format_score_rows


@flow(name="nodelore-featurize", flow_run_name=format_run_name, persist_result=False)
def featurize(config: Path | RunConfig, overrides: list[str] | None = None) -> dict[str, Features]:
    """Describe and encode a config's graphs, and export their features.

    Args:
        config: The absolute path of a config file, or the config itself.
        overrides: key=value changes to the file, such as cluster=4.
    """
    with run_steps_as_tasks():
        return jobs.featurize(resolve_config(config, overrides))


@flow(name="nodelore-train", flow_run_name=format_run_name, persist_result=False)
def train(config: Path | RunConfig, overrides: list[str] | None = None) -> Run:
    """Featurize a config's graphs, train a model, and save it with its predictions.

    Args:
        config: The absolute path of a config file, or the config itself.
        overrides: key=value changes to the file, such as model.layers=8.
    """
    with run_steps_as_tasks() as artifacts:
        run = jobs.train(resolve_config(config, overrides))
        publish_scores(artifacts, run)
    return run


@flow(name="nodelore-refresh", flow_run_name=format_run_name, persist_result=False)
def refresh(
    config: Path | RunConfig,
    overrides: list[str] | None = None,
    retrain: bool = False,
    recommend: int = refreshing.DEFAULT_LINK_COUNT,
) -> refreshing.RefreshResult:
    """Encode the texts that have changed, and predict with the run in the config's output.

    Args:
        config: The absolute path of a config file, or the config itself.
        overrides: key=value changes to the file, such as nodes=today.csv.
        retrain: Train first, and publish the new model only if it is not worse.
        recommend: How many new links a link run lists for each node.
    """
    with run_steps_as_tasks() as artifacts:
        result = refreshing.refresh_predictions(resolve_config(config, overrides), retrain, recommend)
        if result.trained:
            publish_scores(artifacts, result.run)
        if result.objections:
            rows = [{"reason": objection} for objection in result.objections]
            artifacts.set_table("retraining", rows, "Kept the current model: the retrained one is worse")
        _publish_row_counts(artifacts, {str(path): row_count for path, row_count in result.row_counts.items()})
    return result


@flow(name="nodelore-predict", flow_run_name=format_run_name, persist_result=False)
def predict(
    run: str,
    output: str,
    nodes: str | None = None,
    edges: str | None = None,
    path: str | None = None,
    graph: str | None = None,
    overrides: list[str] | None = None,
    top_k: int = 0,
    classes: str | None = None,
    explain: bool = False,
    pairs: str | None = None,
    recommend: int | None = None,
    ids: list[str] | None = None,
    device: str = "auto",
    cache: str | None = None,
    cluster: int | str | None = None,
    allow: list[str] | None = None,
    graph_table: str | None = None,
    edge_type: str | None = None,
) -> int:
    """Classify, score pairs or recommend links with a saved run, and write the table.

    Args:
        run: The run directory: an absolute path, or a URL.
        output: The .parquet or .csv file to write.
        nodes: The node table. With no table or path, the trained graph's files are read again.
        edges: The edge table.
        path: A graph file or directory, instead of the two tables.
        graph: The run's graph whose settings apply to the data, if it has several.
        overrides: key=value changes to how the data is read, such as encoding=cp1252.
        top_k: How many of the most probable classes to list as well.
        classes: New classes for zero-shot classification: a file, or a,b,c.
        explain: Add the words and neighbours that contribute to each node's class.
        pairs: A table of source and target ids to score.
        recommend: How many new links to recommend for each node.
        ids: The nodes to explain, or to recommend links for.
        device: auto, cpu, cuda or cuda:N.
        cache: The feature cache.
        cluster: Dask workers for encoding: local, a number of local ones, or a scheduler's address.
        allow: The plug-ins that the run may import, and the endpoints that it may call.
        graph_table: For a graph run, the table with one row per graph, or a table of SMILES.
        edge_type: For a run on typed edges, the type of the links to recommend.
    """
    arguments = {name: value for name, value in locals().items() if value is not None}
    with run_steps_as_tasks() as artifacts:
        row_count = predicting.write_predictions(parse_settings(predicting.PredictOptions, arguments))
        _publish_row_counts(artifacts, {output: row_count})
    return row_count


def publish_scores(artifacts: ArtifactPublisher, run: Run) -> None:
    """Add the validation and test scores of `run` to `artifacts`."""
    artifacts.set_table(
        "scores",
        format_score_rows(run.metrics),
        f"In percent, except errors in the label's unit. Saved in {run.config.run_directory}",
    )


def _publish_row_counts(artifacts: ArtifactPublisher, row_counts: dict[str, int]) -> None:
    artifacts.set_table(
        "predictions", [{"file": path, "rows": f"{count:,}"} for path, count in row_counts.items()], "Written"
    )
