"""The `predict` and `embed` jobs: apply a saved run to files, and write one table."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import model_validator

from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.execution import run_step
from nodelore.pipeline.paths import reject_url_credentials, to_path
from nodelore.pipeline.settings import Settings
from nodelore.pipeline.writing import check_writable, write_table
from nodelore.runs.cluster import ClusterSetting, use_cluster
from nodelore.runs.config_file import load_saved_config, parse_graph_overrides
from nodelore.runs.run import Run
from nodelore.runs.yaml_files import parse_yaml_value


class PredictOptions(Settings):
    """The options of `nodelore predict`, under the same names. Paths are strings, since they may be URLs."""

    run: str
    output: str
    nodes: str | None = None
    edges: str | None = None
    path: str | None = None
    graph_table: str | None = None
    graph: str | None = None
    overrides: tuple[str, ...] = ()
    top_k: int = 0
    classes: str | None = None
    explain: bool = False
    pairs: str | None = None
    recommend: int | None = None
    edge_type: str | None = None
    ids: list[str] | None = None
    device: str = "auto"
    cache: str | None = None
    cluster: ClusterSetting | None = None
    allow: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        for path in filter(
            None, (self.run, self.output, self.nodes, self.edges, self.path, self.graph_table, self.pairs, self.cache)
        ):
            reject_url_credentials(path)
        parse_graph_overrides(self.overrides)  # Rejects a password before a flow stores these options.
        predicts_links = self.pairs or self.recommend is not None
        if self.pairs and self.recommend is not None:
            raise ValueError("Pass --pairs or --recommend, not both.")
        if self.edge_type is not None and self.recommend is None:
            raise ValueError("--edge-type applies to --recommend K. With --pairs, give the table a type column.")
        if self.explain and (self.classes or predicts_links):
            raise ValueError("--explain is for trained node classes. Omit --classes, --pairs and --recommend.")
        if self.ids and self.recommend is None and not self.explain:
            raise ValueError(
                "--ids selects nodes to explain or to recommend links for. Pass --explain or --recommend K."
            )
        if (self.top_k or self.classes) and predicts_links:
            raise ValueError("--top-k and --classes are for classification. Omit them with --pairs or --recommend.")
        return self

    def build_read_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of `Run.open_session`."""
        sources = {"graph": self.path, "nodes": self.nodes, "edges": self.edges, "name": self.graph}
        sources["graph_table"] = self.graph_table
        classes = {} if self.classes is None else {"classes": _parse_classes(self.classes)}
        return {key: value for key, value in sources.items() if value} | parse_graph_overrides(self.overrides) | classes


def write_predictions(options: PredictOptions) -> int:
    """Write the table that `options` request, and return its row count."""
    data = options.build_read_arguments()
    with _open_run(options) as run:
        if options.pairs:
            table = run_step("score pairs", run.score_pairs, options.pairs, **data)
        elif options.recommend is not None:
            table = run_step(
                "recommend", run.recommend, options.ids, options.recommend, edge_type=options.edge_type, **data
            )
        elif options.explain:
            table = run_step("explain", run.explanations, options.ids, top_k=options.top_k, **data)
        else:
            table = run_step("predict", run.predict, top_k=options.top_k, **data)
    run_step("save", write_table, table, options.output)
    return table.num_rows


def write_embeddings(options: PredictOptions, of: Literal["nodes", "edges", "graphs"] | None) -> int:
    """Write the embeddings `of` the nodes, edges or graphs in `options`, and return the row count."""
    if not options.output.lower().endswith(".parquet"):
        raise ConfigError(f"{options.output}: embeddings are written as Parquet. Give a name that ends in .parquet.")
    with _open_run(options) as run:
        table = run.embeddings(of=of, **options.build_read_arguments())
    write_table(table, options.output)
    return table.num_rows


def check_output(options: PredictOptions) -> None:
    """Check that the output overwrites neither this job's inputs, the run's training data, nor the run itself."""
    check_writable(options.output)
    run_directory, output = (to_path(path, Path.cwd()) for path in (options.run, options.output))
    inputs = [value for value in (options.pairs, *options.build_read_arguments().values()) if isinstance(value, str)]
    for graph in load_saved_config(run_directory).graphs.values():
        graph.map_paths(inputs.append)
    for path in (to_path(location, Path.cwd()) for location in inputs):
        # An input directory or pattern would read the output as a shard. A parent of the run is not a sharded table.
        is_inside = path in output.parents and path not in run_directory.parents
        if path == output or is_inside or ("*" in str(path) and fnmatch(str(output), str(path))):
            raise ConfigError(f"{options.output} is also an input, or would be read as one. Choose another --output.")
    run_tables = run_directory / "predictions.parquet", run_directory / "history.parquet"
    if output in run_tables or output.parent == run_directory / "model":
        raise ConfigError(f"{options.output} is also an input, as part of the run. Choose another --output.")


@contextmanager
def _open_run(options: PredictOptions) -> Iterator[Run]:
    """A saved run is untrusted, so the cluster in its config is ignored."""
    run_step("check", check_output, options)
    with use_cluster(options.cluster, options.device):
        yield run_step("load", Run.load, options.run, device=options.device, cache=options.cache, allow=options.allow)


def _parse_classes(text: str) -> Any:
    """Parse a YAML list or mapping, or comma-separated names. Any other `text` is a file's path."""
    if isinstance(value := parse_yaml_value(text), list | dict):
        return value
    if "," in text and not os.path.isfile(text):  # noqa: PTH113 (Path.is_file raises on a long name)
        return [name.strip() for name in text.split(",") if name.strip()]
    return text
