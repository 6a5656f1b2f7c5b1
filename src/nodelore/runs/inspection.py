"""The `inspect` command's summary of a graph, computed without featurizing it."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.featurizers.cost import CostEstimate
from nodelore.gnn.config import AnyTask
from nodelore.pipeline.columns import is_vector
from nodelore.pipeline.describe import describe_classes, describe_edges, describe_nodes
from nodelore.pipeline.graph import Labels, SplitRole, TextGraph, compute_pair_keys, deduplicate_keys
from nodelore.pipeline.graph_config import RandomSplit
from nodelore.pipeline.leaks import find_leaking_columns
from nodelore.pipeline.templates import find_feature_columns
from nodelore.runs.column_inspection import format_value_summary, inspect_column_types
from nodelore.runs.report.formatting import format_count
from nodelore.runs.split_inspection import inspect_split_constraints

type Finding = tuple[str, str]
"""A topic and its description."""

_MAX_LISTED_VALUES = 12
_SAMPLE_COUNT = 3
_MAX_SAMPLE_LENGTH = 240


def inspect_graph(graph: TextGraph, task: AnyTask | None = None) -> Iterator[Finding]:
    """Describe the structure, labels, numeric columns and texts of `graph`, with the split that `task` would use."""
    graph = task.spec.exclude_leaking_columns(graph) if task else graph
    yield from _inspect_structure(graph)
    yield from inspect_split_constraints(graph)
    if task and (split_description := task.spec.describe_split(graph)):
        yield "split", split_description
        if graph.labels:
            yield "label", f'"{graph.config.label}" is excluded from the descriptions. The {task.type} task ignores it'
    elif graph.labels:
        yield from _inspect_labels(graph, graph.labels)
    else:
        yield "label", "none"
    if graph.config.holdout and (classes := describe_classes(graph)):
        yield "holdout", f"predicted from these class texts: {_truncate_text('; '.join(classes[1].to_pylist()))}"
    yield from (
        ("left out", f'"{name}" {reason}')
        for columns in graph.excluded_columns.values()
        for name, reason in columns.items()
        if reason.startswith(("copies", "lists"))
    )
    yield from inspect_column_types(graph)
    yield from _inspect_numeric_columns(graph.nodes)
    yield from _inspect_texts(graph)


def summarize_pending_encoding(estimate: CostEstimate) -> Finding:
    """Describe how many node texts a dense model would have to encode."""
    if not estimate.encode_count and not estimate.cached_count:
        return "encoding", "no dense text model is used"
    return (
        "encoding",
        f"{format_count(estimate.encode_count, 'text')} to encode; {estimate.cached_count:,} cached or repeated",
    )


def _inspect_structure(graph: TextGraph) -> Iterator[Finding]:
    node_count, sources, targets, edge_types = graph.num_nodes, graph.sources, graph.targets, graph.edge_types
    if graph.config.nearest:
        yield "nodes", f"{node_count:,}"
        yield "edges", f"{graph.config.nearest} nearest neighbours of each node, found after encoding"
        return
    is_loop = sources == targets
    degrees = np.bincount(np.concatenate([sources[~is_loop], targets[~is_loop]]), minlength=node_count)
    yield "nodes", f"{node_count:,}, of which {np.count_nonzero(degrees == 0):,} isolated"
    keys = sources.astype(np.int64) * node_count + targets
    distinct_count = pair_count = len(deduplicate_keys(keys))
    if edge_types is not None:
        distinct_count = len(deduplicate_keys(keys * len(edge_types.dictionary) + edge_types.indices.to_numpy()))
    reciprocal_count = pair_count - len(deduplicate_keys(compute_pair_keys(sources, targets, node_count)))
    yield (
        "edges",
        f"{format_count(graph.num_edges, 'row')}: {format_count(graph.num_edges - distinct_count, 'duplicate')}, "
        f"{format_count(np.count_nonzero(is_loop), 'self-loop')}, {format_count(reciprocal_count, 'pair')} listed "
        f"both ways, {graph.dropped_edge_count:,} dropped",
    )
    if graph.num_edges:
        yield "directed", str(graph.config.directed).lower()
    if graph.weights is not None:
        yield "weights", f'"{graph.config.weight}", from {graph.weights.min():g} to {graph.weights.max():g}'
    if edge_types is not None:
        yield "edge types", _format_distribution(edge_types.dictionary, np.bincount(edge_types.indices.to_numpy()))
    if graph.parts is not None:
        yield "parts", f"{graph.parts.max() + 1:,} separate graphs"


def _inspect_labels(graph: TextGraph, labels: Labels) -> Iterator[Finding]:
    is_labelled, classes = labels.is_labelled, labels.classes
    description = f"{len(classes):,} {'multi-label classes' if labels.multilabel else 'classes'}"
    yield (
        "label",
        f'"{graph.config.label}" on the {labels.table_name}: {"a number" if labels.is_numeric else description}, '
        f"{np.count_nonzero(~is_labelled):,} unlabelled",
    )
    if not is_labelled.any():
        return
    codes = labels.codes[is_labelled]
    if labels.is_numeric:
        yield "values", format_value_summary(labels.values[is_labelled])
    else:
        yield "classes", _format_distribution(classes, codes.sum(axis=0) if labels.multilabel else np.bincount(codes))
    if labels.positive_index is not None:
        yield "positive class", str(graph.config.positive_class)
    role_counts = ", ".join(
        f"{len(labels.select_rows(0, role)):,} {role.name.lower()}"
        for role in (SplitRole.TRAIN, SplitRole.VAL, SplitRole.TEST)
    )
    split, split_count = graph.config.split, len(labels.splits)
    is_timed = graph.edge_times is not None if labels.table_name == "edges" else bool(graph.config.time)
    method = "chronological" if is_timed else "drawn"
    origin = method if isinstance(split, RandomSplit) else "from the data" if split else "a holdout"
    yield "split", f"{role_counts}; {origin}" + (f", the first of {split_count}" if split_count > 1 else "")
    if not labels.is_numeric and len(y_train := labels.codes[labels.select_rows(0, SplitRole.TRAIN)]):
        is_trained = y_train.any(axis=0) if labels.multilabel else np.bincount(y_train, minlength=len(classes)) > 0
        if not is_trained.all():
            yield "untrained", f"no training row has {_truncate_text(', '.join(map(str, classes.filter(~is_trained))))}"
    if labels.table_name == "nodes" and not labels.multilabel and not labels.is_numeric:
        edge_mask = is_labelled[graph.sources] & is_labelled[graph.targets] & (graph.sources != graph.targets)
        if edge_mask.any():
            homophily = np.mean(labels.codes[graph.sources[edge_mask]] == labels.codes[graph.targets[edge_mask]])
            baseline = np.sum((np.bincount(codes) / len(codes)) ** 2)
            yield "homophily", f"{homophily:.0%} of edges join nodes of one class; chance is {baseline:.0%}"
    leaks = list(find_leaking_columns(graph))
    yield from (("gives away", leak) for leak in leaks or ["no column in use gives the label away"])


def _inspect_numeric_columns(attributes: pa.Table) -> Iterator[Finding]:
    """Describe the columns that are used as numeric features rather than as text."""
    for name in attributes.column_names:
        if is_vector(attributes[name].type):
            min_width, max_width = pc.min_max(pc.list_value_length(attributes[name])).as_py().values()
            width = f"{min_width}" if min_width == max_width else f"{min_width} to {max_width}"
            yield "vectors", f'"{name}": {width} numbers each, {attributes[name].null_count:,} missing'
    if names := find_feature_columns(attributes):
        yield "numbers", f'{len(names):,} columns, from "{names[0]}" to "{names[-1]}"'


def _inspect_texts(graph: TextGraph) -> Iterator[Finding]:
    all_texts = describe_nodes(graph)
    if len(texts := all_texts.filter(pc.not_equal(all_texts, ""))):
        word_counts = pc.count_substring(texts, " ").to_numpy() + 1
        yield "template", _truncate_text(graph.config.text or "") or "one for each kind of node"
        yield (
            "texts",
            f"median {np.median(word_counts):,.0f} words, longest {word_counts.max():,}; "
            f"{len(all_texts) - len(texts):,} empty, {len(texts) - len(pc.unique(texts)):,} repeated",
        )
        yield from _sample_texts("sample", texts)
    else:
        yield "texts", "none"
    if (edge_texts := describe_edges(graph)) is not None:
        yield "edge texts", f"{len(edge_texts.dictionary):,} distinct"
        yield from _sample_texts("edge sample", edge_texts.dictionary)


def _sample_texts(topic: str, texts: pa.Array) -> Iterator[Finding]:
    for row in np.linspace(0, len(texts) - 1, min(_SAMPLE_COUNT, len(texts)), dtype=int):
        yield topic, _truncate_text(texts[row].as_py())


def _truncate_text(text: str) -> str:
    return text if len(text) <= _MAX_SAMPLE_LENGTH else f"{text[:_MAX_SAMPLE_LENGTH]}..."


def _format_distribution(names: pa.Array, counts: np.ndarray) -> str:
    """List `names` by descending count. A truncated list still ends with the least frequent name."""
    order, total = np.argsort(-counts, kind="stable"), counts.sum()
    entries = [f"{names[index]} {counts[index]:,} ({counts[index] / total:.0%})" for index in order]
    if len(entries) > _MAX_LISTED_VALUES:
        entries[_MAX_LISTED_VALUES - 1 :] = [
            f"and {len(entries) - _MAX_LISTED_VALUES + 1:,} more, down to {entries[-1]}"
        ]
    return ", ".join(entries)
