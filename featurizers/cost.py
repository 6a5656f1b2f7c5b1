"""Estimation of the work that featurizing a graph requires, without running a model."""

from typing import NamedTuple

from nodelore.featurizers.bundle import FeaturizerBundle, count_encoded_texts
from nodelore.featurizers.defaults import resolve_defaults
from nodelore.pipeline.graph import TextGraph


class CostEstimate(NamedTuple):
    encode_count: int
    """Node texts that a dense model would encode."""
    cached_count: int
    """Node texts that are cached, or are duplicates. Both counts are 0 without a dense model."""
    request_summaries: list[str]
    """One line per language model or endpoint, with its text and token counts."""


def estimate_cost(bundle: FeaturizerBundle, graph: TextGraph) -> CostEstimate:
    """Estimate the cost of fitting `bundle` to the nodes of `graph`."""
    featurizers = resolve_defaults(bundle.config, {"graph": graph}).list_unique_featurizers("wide", "deep")
    corpus = bundle.build_corpus({"graph": graph})
    uncached_indices = [indices for featurizer in featurizers for indices in featurizer.find_uncached_texts(corpus)]
    summaries = [summary for featurizer in featurizers for summary in featurizer.summarize_requests(corpus)]
    return CostEstimate(*count_encoded_texts(uncached_indices, 0, len(corpus)), summaries)
