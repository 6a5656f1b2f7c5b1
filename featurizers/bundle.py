"""Fitting and applying all of a run's featurizers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from nodelore.featurizers.base import Corpus, Featurizer, Matrix, State
from nodelore.featurizers.config import FeaturesConfig
from nodelore.featurizers.defaults import resolve_defaults
from nodelore.featurizers.typed_inputs import compute_typed_inputs, fit_edge_columns, list_node_encodings
from nodelore.pipeline.cache.store import compute_digest
from nodelore.pipeline.describe import describe_classes, describe_edges, describe_nodes
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.execution import run_step
from nodelore.pipeline.features import FeatureBlock, FeatureSet
from nodelore.pipeline.graph import TextGraph


class FeaturizerBundle:
    """A run's featurizers with their fitted states. Produces one `FeatureSet` per graph.

    Attributes:
        config: The settings. `validate_graphs` and `fit_transform` replace each `auto`.
        cache: The cache directory, or None to disable caching.
        device: The device of local models, or "auto".
        states: For "nodes" and "edges", the fitted state of each unique featurizer in config order. For
            "edge_columns", the result of `fit_edge_columns`.
    """

    def __init__(
        self,
        config: FeaturesConfig,
        *,
        cache: Path | None,
        device: str = "auto",
        states: dict[str, list[State]] | None = None,
    ) -> None:
        self.config, self.cache, self.device = config.resolve_paths(Path.cwd()), cache, device
        self.states = states or {}

    def build_corpus(self, graphs: Mapping[str, TextGraph]) -> Corpus:
        """Return the corpus of the node descriptions of `graphs`."""
        texts = _concatenate_texts([describe_nodes(graph) for graph in graphs.values()])
        return Corpus(texts, graphs, self.cache, self.device)

    def validate_graphs(self, graphs: Mapping[str, TextGraph]) -> Corpus:
        """Resolve `auto` for `graphs`, raise foreseeable errors before any expensive work, and return their corpus."""
        self.config = resolve_defaults(self.config, graphs)
        if not self.config.list_unique_featurizers("wide", "deep"):
            raise ConfigError("features: `wide` and `deep` are both none. Set a featurizer for at least one of them.")
        corpus = self.build_corpus(graphs)
        for featurizer in self.config.list_unique_featurizers("wide", "deep", "edge"):
            featurizer.validate_corpus(corpus)
        return corpus

    def fit_transform(
        self, graphs: Mapping[str, TextGraph], visible_graphs: Mapping[str, TextGraph] | None = None
    ) -> dict[str, FeatureSet]:
        """Fit on all graphs jointly, so that their features share one space, and featurize them.

        Args:
            graphs: The graphs by name.
            visible_graphs: Copies without held-out edges, by name. Descriptions that refer to edges use these.
        """
        corpus = self.validate_graphs({**graphs, **(visible_graphs or {})})
        self.states = {}
        return self._build_feature_sets(corpus, graphs)

    def transform(self, graph: TextGraph, visible_graph: TextGraph | None = None) -> FeatureSet:
        """Featurize `graph` in the fitted space. Descriptions that refer to edges use `visible_graph`, if it is set."""
        if not self.states:
            raise ConfigError("The featurizers are not fitted. Call fit_transform first.")
        return self._build_feature_sets(self.build_corpus({"graph": visible_graph or graph}), {"graph": graph})["graph"]

    def get_feature_names(self, part: str) -> list[list[str] | None]:
        """Return the column names of each block of `part` ("wide" or "deep"), or None for a block without names."""
        featurizers = self.config.list_unique_featurizers("wide", "deep")
        return [
            featurizer.get_feature_names(self.states["nodes"][featurizers.index(featurizer)])
            for featurizer in self.config.get_featurizers(part)
        ]

    def _compute_blocks(self, target: str, featurizers: Sequence[Featurizer], corpus: Corpus) -> list[FeatureBlock]:
        """Apply `featurizers` to `corpus`, and fit them first if `target` ("nodes" or "edges") has no states."""
        states: Sequence[State | None] = self.states[target] if target in self.states else [None] * len(featurizers)
        results = [
            run_step(f"{target}: {featurizer.display_name}", apply_featurizer, featurizer, corpus, state)
            for featurizer, state in zip(featurizers, states, strict=True)
        ]
        self.states[target] = [state for state, _ in results]
        return [
            FeatureBlock(matrix, compute_digest(featurizer.get_identity(state)), featurizer.trainable)
            for featurizer, (state, matrix) in zip(featurizers, results, strict=True)
        ]

    def _build_feature_sets(self, corpus: Corpus, graphs: Mapping[str, TextGraph]) -> dict[str, FeatureSet]:
        is_fitted = bool(self.states)
        edge_features = self._compute_edge_features(graphs, corpus) if self.config.get_featurizers("edge") else {}
        featurizers = self.config.list_unique_featurizers("wide", "deep")
        blocks = self._compute_blocks("nodes", featurizers, corpus)
        if not is_fitted and (
            states := fit_edge_columns(graphs, bool(list_node_encodings(featurizers, self.states["nodes"])))
        ):
            self.states["edge_columns"] = states
        feature_sets, stop = {}, 0
        for name, graph in corpus.graphs.items():
            start, stop = stop, stop + graph.num_nodes
            graph_blocks = [_slice_block(block, start, stop) for block in blocks]
            wide, deep = (
                tuple(graph_blocks[featurizers.index(featurizer)] for featurizer in self.config.get_featurizers(part))
                for part in ("wide", "deep")
            )
            edge, edge_row_indices = edge_features.get(name, (None, None))
            feature_sets[name] = FeatureSet(
                corpus.texts[start:stop],
                wide,
                deep,
                edge,
                edge_row_indices,
                *count_encoded_texts(corpus.encoded_indices, start, stop),
                *self._compute_class_features(graph, blocks, corpus),
                **compute_typed_inputs(graphs[name], featurizers, self.states),
            )
        return feature_sets

    def _compute_class_features(
        self, graph: TextGraph, node_blocks: list[FeatureBlock], node_corpus: Corpus
    ) -> tuple[pa.Array | None, tuple[FeatureBlock, ...]]:
        """Return the class values, and their descriptions in the space of each Deep, then Wide, text featurizer."""
        if (descriptions := describe_classes(graph)) is None or not len(descriptions[0]):
            return None, ()
        corpus, blocks = node_corpus.derive_corpus(descriptions[1]), []
        for featurizer in self.config.list_unique_featurizers("deep", "wide"):
            if featurizer.supports_any_text:
                index = self.config.list_unique_featurizers("wide", "deep").index(featurizer)
                _, matrix = run_step(
                    f"classes: {featurizer.display_name}",
                    apply_featurizer,
                    featurizer,
                    corpus,
                    self.states["nodes"][index],
                )
                blocks.append(replace(node_blocks[index], matrix=matrix))
        return descriptions[0], tuple(blocks)

    def _compute_edge_features(
        self, graphs: Mapping[str, TextGraph], node_corpus: Corpus
    ) -> dict[str, tuple[FeatureBlock, np.ndarray]]:
        """Return, per graph, a block with a row per distinct edge description, and each edge's row index."""
        descriptions = {name: _describe_unique_edges(graph, node_corpus.graphs[name]) for name, graph in graphs.items()}
        corpus = node_corpus.derive_corpus(_concatenate_texts([texts for texts, _ in descriptions.values()]))
        [block] = self._compute_blocks("edges", self.config.get_featurizers("edge"), corpus)
        if not isinstance(block.matrix, np.ndarray):
            raise ConfigError(
                "Edges need dense features, but the plug-in returned a sparse matrix. Set `features.edge`."
            )
        features, stop = {}, 0
        for name, (texts, row_indices) in descriptions.items():
            start, stop = stop, stop + len(texts)
            features[name] = _slice_block(block, start, stop), row_indices
        return features


def apply_featurizer(featurizer: Featurizer, corpus: Corpus, state: State | None) -> tuple[State, Matrix]:
    """Apply `featurizer` to `corpus`, fitting it first if `state` is None. Cached rows are not recomputed."""
    return featurizer.fit_transform(corpus) if state is None else (state, featurizer.transform(corpus, state))


def count_encoded_texts(encoded_indices: list[np.ndarray], start: int, stop: int) -> tuple[int, int]:
    """Count the texts from `start` to `stop` that are in `encoded_indices`, and those that are not.

    Both counts are 0 if no dense model ran.
    """
    if not encoded_indices:
        return 0, 0
    indices = np.unique(np.concatenate(encoded_indices))
    encoded_count = int(np.count_nonzero((indices >= start) & (indices < stop)))
    return encoded_count, stop - start - encoded_count


def _describe_unique_edges(graph: TextGraph, visible_graph: TextGraph) -> tuple[pa.Array, np.ndarray]:
    """Return the distinct edge descriptions and each edge's index into them. The default description is empty."""
    descriptions = describe_edges(graph, visible_graph)
    if descriptions is None or not len(descriptions):
        return pa.array([""]), np.zeros(graph.num_edges, np.int32)
    return descriptions.dictionary, descriptions.indices.to_numpy().astype(np.int32)


def _concatenate_texts(arrays: list[pa.Array]) -> pa.Array:
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays([array.cast(pa.large_string()) for array in arrays])


def _slice_block(block: FeatureBlock, start: int, stop: int) -> FeatureBlock:
    return block if stop - start == block.matrix.shape[0] else replace(block, matrix=block.matrix[start:stop])
