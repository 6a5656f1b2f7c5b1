"""Featurization of a run's graphs, without leaking the edges that its task holds out."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from nodelore.featurizers.bundle import FeaturizerBundle
from nodelore.gnn.config import TaskConfig
from nodelore.pipeline.describe import uses_edge_fields
from nodelore.pipeline.execution import current_observer
from nodelore.pipeline.features import FeatureSet
from nodelore.pipeline.graph import TextGraph
from nodelore.runs.cluster import use_cluster
from nodelore.runs.config import RunConfig

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Features(FeatureSet):
    """One graph's features, with their provenance."""

    graph: TextGraph
    featurizers: FeaturizerBundle
    config: RunConfig
    """The settings that produced them. The descriptions mention no edge that its task holds out."""

    def is_valid_for(self, graph: TextGraph, task: TaskConfig) -> bool:
        """Whether these are the features of `graph`, and mention no edge that `task` holds out."""
        if graph is not self.graph:
            return False
        return task == self.config.task or (
            not uses_edge_fields(graph.config) and task.spec.exclude_leaking_columns(graph) is graph
        )

    def __repr__(self) -> str:
        wide, deep = (sum(block.matrix.shape[1] for block in blocks) for blocks in (self.wide, self.deep))
        return f"Features({len(self.texts):,} nodes, {wide:,} wide, {deep:,} deep)"


def build_featurizers(config: RunConfig) -> FeaturizerBundle:
    """Create the config's unfitted featurizers, after checking that its device exists."""
    if config.train.device not in ("auto", "cpu"):  # These two always exist, so torch is not imported.
        from nodelore.gnn.devices import choose_device

        choose_device(config.train.device)
    return FeaturizerBundle(config.features, cache=config.cache_directory, device=config.train.device)


def compute_features(
    config: RunConfig, graphs: Mapping[str, TextGraph], fitted_featurizers: FeaturizerBundle | None = None
) -> dict[str, Features]:
    """Apply `fitted_featurizers` to `graphs`, or else fit the featurizers of `config` on all of them."""
    graphs = {name: config.task.spec.exclude_leaking_columns(graph) for name, graph in graphs.items()}
    visible_graphs = build_visible_graphs(graphs, config.task)
    featurizers = fitted_featurizers or build_featurizers(config)
    with use_cluster(config.cluster, config.train.device):
        feature_sets = (
            {name: featurizers.transform(graph, visible_graphs.get(name)) for name, graph in graphs.items()}
            if fitted_featurizers
            else featurizers.fit_transform(graphs, visible_graphs)
        )
    log_text_counts(feature_sets)
    return {
        name: Features(**vars(feature_sets[name]), graph=graph, featurizers=featurizers, config=config)
        for name, graph in graphs.items()
    }


def count_texts(features: Mapping[str, FeatureSet]) -> dict[str, int]:
    """Count the node texts that a dense model encoded, and those that were cached or repeated."""
    return {
        "encoded": sum(feature_set.encoded_count for feature_set in features.values()),
        "cached": sum(feature_set.cached_count for feature_set in features.values()),
    }


def log_text_counts(features: Mapping[str, FeatureSet]) -> None:
    if any((counts := count_texts(features)).values()):
        logger.info("Encoded %s texts; %s needed no encoding", f"{counts['encoded']:,}", f"{counts['cached']:,}")
    rows = [_format_cache_row(name, feature_set) for name, feature_set in features.items()]
    current_observer.get().add_table_rows("cache", "Node texts, encoded or cached", rows)


def _format_cache_row(name: str, features: FeatureSet) -> dict[str, str]:
    text_count, encoded_count, cached_count = len(features.texts), features.encoded_count, features.cached_count
    return {
        "graph": name,
        "texts": f"{text_count:,}",
        "encoded": f"{encoded_count:,}",
        "cached": f"{cached_count:,}",
        "cache hits": f"{cached_count / text_count:.1%}" if cached_count or encoded_count else "no dense model",
    }


def build_visible_graphs(graphs: Mapping[str, TextGraph], task: TaskConfig) -> dict[str, TextGraph]:
    """Remove the edges that `task` holds out from those `graphs` whose templates mention edges. Omit the others."""
    return {
        name: task.spec.remove_held_out_edges(graph) for name, graph in graphs.items() if uses_edge_fields(graph.config)
    }
