"""Run: the public interface to a trained model and its results."""

import pickle
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, Self

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from nodelore.featurizers.serialization import load_bundle, save_bundle
from nodelore.featurizers.trust import Allowlist
from nodelore.gnn.specs import Operation
from nodelore.pipeline.cache.store import get_default_cache
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.paths import format_path, is_remote, to_path
from nodelore.runs.class_files import read_class_descriptions
from nodelore.runs.config import RunConfig
from nodelore.runs.config_file import load_saved_config, write_config
from nodelore.runs.default_output import check_default_output
from nodelore.runs.explanation import NodeExplanation
from nodelore.runs.graph_explanation import GraphExplanation
from nodelore.runs.lineage import Lineage
from nodelore.runs.new_data import read_new_data
from nodelore.runs.result import RunResult
from nodelore.runs.scores import format_metric_rows
from nodelore.runs.session import InferenceSession
from nodelore.runs.store import ConcurrentSaveError, open_store, read_json, translate_parse_errors, write_json
from nodelore.runs.versions import verify_checksums, write_checksums

_FILES = ("config.yaml", "metrics.json", "features.json", "report.json", "history.parquet", "predictions.parquet")


@dataclass(frozen=True, eq=False, repr=False)
class Run(RunResult):
    """What `train` returns and `load` reads.

    The methods that apply the model select their input with the arguments of `open_session`. Each call reads the
    input again, and reuses the previous call's features and networks if its contents are unchanged.
    """

    allowed_urls: tuple[str, ...] | None = None
    """The database servers that a loaded run, which is untrusted, may query again. None if it was not loaded."""
    _sessions: dict[str, tuple[bytes, InferenceSession]] = field(default_factory=dict, init=False)
    """The latest session for each graph name, with the digest of its graph."""

    def open_session(
        self, graph: Any = None, *, name: str | None = None, classes: Any = None, **data: Any
    ) -> InferenceSession:
        """Read a graph for any number of requests. It is described and encoded as the training graph was.

        Args:
            graph: A TextGraph, or any other source that `nodelore.read` accepts. By default the training graph.
            name: The training graph that the input corresponds to. Required if the run has several.
            classes: New node classes for zero-shot prediction: their names, a mapping from names to descriptions,
                or a file of either. The graph may then have other columns than the training graph.
            data: `nodes` and `edges` for two tables, and any key of a graph's config, such as `text` or `encoding`.
        """
        if classes is not None:
            self.config.task.spec.check_operation("zero_shot")
            data["classes"] = read_class_descriptions(classes, data.get("encoding", "utf-8"))
        if graph is None and all(data.get(key) is None for key in ("nodes", "edges", "path", "dataset", "graph_table")):
            self._check_databases_allowed(name)
        name, graph = read_new_data(self, name, graph, data)
        digest = _hash_graph(graph)
        if name not in self._sessions or self._sessions[name][0] != digest:
            # The copy has no sessions, so no reference cycle delays the release of device memory.
            self._sessions[name] = digest, InferenceSession(replace(self), name, graph)
        return self._sessions[name][1]

    def predict(
        self, graph: Any = None, *, name: str | None = None, top_k: int = 0, classes: Any = None, **data: Any
    ) -> pa.Table:
        """Predict the class of each node or, in an edge task, of each edge.

        `top_k` also lists that many of the most probable classes, with their confidences.
        `graph`, `name`, `classes` and `data` are as in `open_session`.
        """
        return self._open_session_for("predict", graph, name=name, classes=classes, **data).predict(top_k)

    def explain(
        self, id: Any, graph: Any = None, *, name: str | None = None, top: int = 5, **data: Any
    ) -> NodeExplanation | GraphExplanation:
        """Explain the class of the node `id` by its `top` words and neighbours, and the shares of Wide and Deep.

        `graph`, `name` and `data` are as in `open_session`.
        """
        return self._open_session_for("explain", graph, name=name, **data).explain_node(id, top)

    def explanations(
        self, ids: Any = None, graph: Any = None, *, name: str | None = None, top: int = 5, top_k: int = 0, **data: Any
    ) -> pa.Table:
        """Predict the nodes `ids`, or all nodes, with their explanations as additional columns.

        `top` is as in `explain`, `top_k` as in `predict`, and `graph`, `name` and `data` as in `open_session`.
        """
        return self._open_session_for("explain", graph, name=name, **data).explain_nodes(ids, top, top_k)

    def score_pairs(self, pairs: Any, graph: Any = None, *, name: str | None = None, **data: Any) -> pa.Table:
        """Score `pairs`: a file or table with `source` and `target` columns, or a list of pairs of ids.

        A `time` column scores each pair from the edges before it. A `type` column selects the edge type to score.
        `graph`, `name` and `data` are as in `open_session`.
        """
        return self._open_session_for("score_pairs", graph, name=name, **data).score_pairs(pairs)

    def recommend(
        self,
        ids: Any = None,
        k: int = 10,
        graph: Any = None,
        *,
        name: str | None = None,
        edge_type: str | None = None,
        **data: Any,
    ) -> pa.Table:
        """List the `k` highest-scoring new links of each node in `ids`: one id, several, or None for all nodes.

        With `edge_type`, they are the edges of that type from each node. `graph`, `name` and `data` are as in
        `open_session`.
        """
        return self._open_session_for("recommend", graph, name=name, **data).recommend_links(ids, k, edge_type)

    def embeddings(
        self,
        graph: Any = None,
        *,
        of: Literal["nodes", "edges", "graphs"] | None = None,
        name: str | None = None,
        **data: Any,
    ) -> pa.Table:
        """Return the model's vector for each node, edge or graph, as selected by `of`.

        The default is graphs for a graph run, and else nodes.

        `graph`, `name` and `data` are as in `open_session`.
        """
        return self.open_session(graph, name=name, **data).compute_embeddings(of)

    def save(self, folder: Path | str | None = None) -> Path:
        """Write the run to the path or URL `folder`, by default its `output`, as a new version of any run there."""
        from nodelore.runs.report.builder import save_report

        if not folder:
            check_default_output(self.config, self.config.graphs)
        run_directory = to_path(folder or self.config.run_directory)
        with open_store(run_directory).stage_save() as staging_directory:
            # An output of "." remains valid when the directory is moved.
            write_config(self.config.model_copy(update={"output": Path()}), staging_directory / "config.yaml")
            write_json(self.metrics, staging_directory / "metrics.json")
            write_json(self.text_counts, staging_directory / "features.json")
            pq.write_table(self.history, staging_directory / "history.parquet")
            pq.write_table(self.predictions, staging_directory / "predictions.parquet")
            save_bundle(self.featurizers, staging_directory / "model")
            self.predictor.save(staging_directory / "model")
            if self.lineage:
                self.lineage.save(staging_directory / "model")
            write_checksums(staging_directory / "model")
            save_report(self, staging_directory)
        return run_directory

    @classmethod
    def load(
        cls, folder: Path | str, *, device: str = "auto", cache: Path | str | None = None, allow: Collection[Any] = ()
    ) -> Self:
        """Read a saved run.

        Args:
            folder: The path or URL of a run directory, which may have been moved since training.
            device: The device for encoding and prediction, independent of the training device.
            cache: The feature cache. By default the run's cache if that is still available, or else the default one.
            allow: The plug-ins that the run may import, and the endpoints that it may call.
        """
        while True:
            with suppress(ConcurrentSaveError):  # Each iteration follows a completed save.
                return cls._read_snapshot(to_path(folder), device, cache, allow)

    @classmethod
    def _read_snapshot(cls, run_directory: Path, device: str, cache: Path | str | None, allow: Collection[Any]) -> Self:
        with open_store(run_directory).open_snapshot("model", *_FILES) as snapshot:
            verify_checksums(snapshot / "model")
            config = load_saved_config(snapshot).model_copy(update={"output": run_directory.resolve()})
            cache = to_path(cache) if cache else _select_cache(config)
            with translate_parse_errors(snapshot / "model" / "featurizers.json", RecursionError):
                featurizers = load_bundle(snapshot / "model", cache=cache, device=device, allow=allow)
            read_json(snapshot / "model" / "network.json")  # Validates its keys, for a run without checksums.

            from nodelore.gnn.predictor import Predictor  # After the checks above, since importing torch is slow.

            with translate_parse_errors(snapshot, OSError, RecursionError):
                return cls(
                    config=config,
                    metrics=read_json(snapshot / "metrics.json"),
                    history=pq.ParquetFile(snapshot / "history.parquet").read(),
                    predictions=pq.ParquetFile(snapshot / "predictions.parquet").read(),
                    text_counts=read_json(snapshot / "features.json"),
                    featurizers=featurizers,
                    predictor=Predictor.load(snapshot / "model", device),
                    report_data=read_json(snapshot / "report.json"),
                    allowed_urls=_select_names(allow),
                    lineage=Lineage.load(snapshot / "model"),
                )

    def __repr__(self) -> str:
        scores = "; ".join("{metric}: val {val}, test {test}".format_map(r) for r in format_metric_rows(self.metrics))
        return f"Run({self.config.model.type}, {self.config.task.type} task, {scores})"

    def __getstate__(self) -> dict[str, Any]:
        """Omit the sessions: a study sends its `start_from` run to every worker."""
        return vars(self) | {"_sessions": {}}

    def _check_databases_allowed(self, name: str | None) -> None:
        """The client offers PGPASSWORD to any host, so the servers of the graph `name` must be allowed."""
        for key, graph in self.config.graphs.items():
            if self.allowed_urls is not None and name in (None, key):
                for url in graph.list_database_urls():
                    Allowlist(self.allowed_urls).require_name(url, f"connect to {url} with your PostgreSQL password")

    def _open_session_for(self, operation: Operation, graph: Any, /, **arguments: Any) -> InferenceSession:
        """Reject an `operation` that the task does not support before any input is read."""
        self.config.task.spec.check_operation(operation)
        return self.open_session(graph, **arguments)


def _select_names(allow: Any) -> tuple[str, ...]:
    items = [allow] if isinstance(allow, str) or callable(allow) else allow
    return tuple(item for item in items if isinstance(item, str))


def _hash_graph(graph: TextGraph) -> bytes:
    """Hash every field of `graph`. The digest is comparable only within one process.

    Unlike modification times or object identity, the contents also reveal changes to remote files, to the matches
    of a pattern and to tables that were modified in place.
    """
    hasher = xxhash.xxh3_128()
    pickler = pickle.Pickler(SimpleNamespace(write=hasher.update), protocol=5)
    pickler.fast = True  # Without the memo, the bytes do not depend on which equal objects are shared.
    pickler.dump(graph)
    return hasher.digest()


def _select_cache(config: RunConfig) -> Path:
    """Select a loaded run's cache. A saved run is untrusted, so a remote cache must be in the run's bucket or host."""
    if (cache := config.cache) is None:
        return get_default_cache()
    is_same_storage = format_path(cache).split("/")[:3] == format_path(config.run_directory).split("/")[:3]
    return cache if (is_same_storage if is_remote(cache) else cache.is_dir()) else get_default_cache()
