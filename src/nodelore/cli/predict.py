"""`nodelore predict` and `nodelore embed`: apply a saved run."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from nodelore.cli.prefect import open_flow_module

if TYPE_CHECKING:
    from nodelore.runs.predicting import PredictOptions

Output = Annotated[str, Parameter(alias="-o")]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class RunOptions:
    nodes: str | None = None
    """The node table. With no table or path, the trained graph's files are read again."""
    edges: str | None = None
    """The edge table."""
    path: str | None = None
    """A graph file or directory, in place of the two tables."""
    graph_table: str | None = None
    """For a graph run: the table with one row per graph, or a table of SMILES."""
    graph: Annotated[str | None, Parameter(alias="--name")] = None
    """Which of the run's graphs the data is like, if it has several."""
    device: str = "auto"
    """auto, cpu, cuda or cuda:N."""
    cache: str | None = None
    """The feature cache."""
    cluster: str | None = None
    """Dask workers for encoding: local, a number of local ones, or a scheduler's address."""
    allow: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    """A plug-in that the run may import, or an endpoint that it may call. Repeat for more."""

    def build_request(self, **arguments: Any) -> PredictOptions:
        from nodelore.pipeline.settings import parse_settings
        from nodelore.runs.predicting import PredictOptions

        return parse_settings(PredictOptions, asdict(self) | arguments)


def predict(
    run: str,
    /,
    *overrides: str,
    output: Output,
    top_k: int = 0,
    classes: str | None = None,
    explain: Annotated[bool, Parameter(negative=())] = False,
    pairs: str | None = None,
    recommend: int | None = None,
    edge_type: str | None = None,
    ids: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    options: RunOptions = RunOptions(),
    prefect: bool = False,
) -> None:
    """Classify nodes, edges or graphs, score pairs, or recommend links.

    Args:
        run: A run directory, or its URL.
        overrides: key=value changes to how the data is read, such as text={title} or encoding=cp1252.
        output: The .parquet or .csv file to write.
        top_k: Also list this many of the most probable classes, with their confidences.
        classes: New classes to sort the nodes into, zero-shot: a file, a,b,c or {a: description, b: description}.
        explain: Add the words and neighbours behind each node's class, and the shares of Wide and Deep.
        pairs: A table of source and target ids to score, for a link or edge run. It may have times and types.
        recommend: How many new links to recommend for each node, for a link run.
        edge_type: The type of the edges to recommend, in a knowledge graph.
        ids: The nodes to explain, or to recommend links for. By default, all.
        options: The data to predict, and where to compute.
        prefect: Run as a Prefect flow, on your server or an embedded one.
    """
    from nodelore.runs import predicting

    arguments = {
        "top_k": top_k,
        "classes": classes,
        "explain": explain,
        "pairs": pairs,
        "recommend": recommend,
        "edge_type": edge_type,
        "ids": ids,
    }
    request = options.build_request(run=run, output=output, overrides=overrides, **arguments)
    if prefect:
        with open_flow_module("jobs", lambda: predicting.check_output(request)) as flows:
            row_count = flows.predict(**request.model_dump(mode="json"))
    else:
        row_count = predicting.write_predictions(request)
    print(f"Saved {row_count:,} rows in {output}")


def export_embeddings(
    run: str,
    /,
    *overrides: str,
    output: Output,
    of: Literal["nodes", "edges", "graphs"] | None = None,
    options: RunOptions = RunOptions(),
) -> None:
    """Export the model's vector for each node, edge or graph, under your ids.

    Args:
        run: A run directory, or its URL.
        overrides: key=value changes to how the data is read, such as encoding=cp1252.
        output: The .parquet file to write.
        of: What to embed. By default graphs for a graph run, and else nodes.
        options: The data to embed, and where to compute.
    """
    from nodelore.runs import predicting

    row_count = predicting.write_embeddings(options.build_request(run=run, output=output, overrides=overrides), of)
    print(f"Saved {row_count:,} rows in {output}")
