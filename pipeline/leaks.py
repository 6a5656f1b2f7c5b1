"""Detection of attribute columns that leak the label."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import can_cast_to_text, is_number, is_text, is_vector, join_groups, to_array, to_text
from nodelore.pipeline.graph import Labels, SplitRole, TextGraph
from nodelore.pipeline.label_mentions import mentions_labels
from nodelore.pipeline.numeric_leaks import compute_rank_correlation, is_monotonic_copy, to_floats

_MAX_SAMPLE_ROWS = 20_000
_MAX_MENTION_ROWS = 1000
_COPY_THRESHOLD = 0.98
_LEAK_THRESHOLD = 0.8
# With fewer rows, or with longer text, a one-to-one match may be a coincidence or a legitimate feature.
_MIN_SAMPLE_ROWS = 20
_MAX_MEAN_WORDS = 3
_MAX_VECTOR_LENGTH = 64
_REPORTED_CORRELATION = 0.95
_SEGMENT = re.compile(r"[^\W\d_]+|\d+")
_SEGMENT_INDICES = (*range(8), *range(-4, 0))
_MAX_IDENTIFIER_LENGTH = 200


def find_label_copies(attributes: pa.Table, labels: Labels) -> list[str]:
    """Return the columns of `attributes` that equal `labels`, recode them, or hold them among other characters."""
    rows, y_true = _sample_labels(labels)
    if len(pc.unique(y_true)) < 2:
        return []
    return [
        name
        for name, column in zip(attributes.column_names, attributes.columns, strict=True)
        if can_cast_to_text(column.type)
        and (
            _is_indicator_copy(column, labels, rows)
            if is_vector(column.type)
            else _is_value_copy(to_text(_take_sorted_rows(column, rows)), y_true)
            or _is_near_copy(column, labels, rows, y_true)
        )
    ]


def find_endpoint_label_copies(edges: pa.Table, labels: Labels, *endpoints: np.ndarray) -> list[str]:
    """Return the columns of `edges` that copy the node `labels` at one of the `endpoints`, the sources or targets."""
    names: list[str] = []
    for nodes in endpoints if edges.num_columns else ():
        rows = np.arange(0, len(nodes), len(nodes) // _MAX_SAMPLE_ROWS + 1)
        rows = np.sort(rows[np.unique(nodes[rows], return_index=True)[1]])  # A hub must count once.
        rows = rows[labels.is_labelled[nodes[rows]]]
        if len(sampled := nodes[rows]) >= _MIN_SAMPLE_ROWS:
            sample = pa.table({name: _take_sorted_rows(edges[name], rows) for name in edges.column_names})
            codes, splits, is_labelled = labels.codes[sampled], labels.splits[:, sampled], labels.is_labelled[sampled]
            names += find_label_copies(sample, replace(labels, codes=codes, splits=splits, is_labelled=is_labelled))
    return list(dict.fromkeys(names))


def has_labels_in_ids(ids: pa.Array, labels: Labels) -> bool:
    """Return whether the node `ids` hold the node `labels` among other characters, as in LABEL_17."""
    return is_text(ids.type) and _is_near_copy(pa.chunked_array([ids]), labels, *_sample_labels(labels))


def find_leaking_columns(graph: TextGraph) -> Iterator[str]:
    """Yield a message for each column that nearly determines the label. Only the user can tell whether it leaks."""
    assert graph.labels is not None
    rows, y_true = _sample_labels(graph.labels)
    if len(rows) < _MIN_SAMPLE_ROWS:
        return
    class_names, attributes = pc.utf8_lower(y_true).to_pylist(), getattr(graph, graph.labels.table_name)
    for field in attributes.schema if graph.labels.is_numeric else ():
        if is_number(field.type):
            numbers = to_floats(to_array(_take_sorted_rows(attributes[field.name], rows)))
            if abs(score := compute_rank_correlation(numbers, graph.labels.values[rows])) >= _REPORTED_CORRELATION:
                yield f'"{field.name}" alone predicts the label (rank correlation {score:.3f})'
                attributes = attributes.drop_columns(field.name)
    for name, values in _iter_scalar_columns(attributes, rows):
        if (score := compute_predictability(values, y_true)) >= _LEAK_THRESHOLD:
            yield f"{name} alone predicts the label ({score:.0%} fewer errors than the majority class)"
        elif min(map(len, class_names)) > 2:
            texts = pc.utf8_lower(values).to_pylist()
            fraction = sum(label in text for label, text in zip(class_names, texts, strict=True)) / len(texts)
            if fraction >= _LEAK_THRESHOLD:
                yield f"{name} contains the label's name in {fraction:.0%} of rows"


def _iter_scalar_columns(attributes: pa.Table, rows: np.ndarray) -> Iterator[tuple[str, pa.Array]]:
    """Yield the display name and the text at `rows` of each column, and of each component of a short vector."""
    for name, column in zip(attributes.column_names, attributes.columns, strict=True):
        if is_vector(column.type):
            min_length = pc.min(pc.list_value_length(column)).as_py() or 0
            for i in range(min_length if min_length <= _MAX_VECTOR_LENGTH else 0):
                yield f'"{name}"[{i}]', to_text(pc.list_element(_take_sorted_rows(column, rows), i)).fill_null("")
        elif can_cast_to_text(column.type):
            yield f'"{name}"', to_text(_take_sorted_rows(column, rows)).fill_null("")


def _take_sorted_rows(column: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
    """Select ascending `rows`. Arrow's `take` first copies the whole column, and fails on over 2 GiB of text."""
    mask = np.zeros(len(column), bool)
    mask[rows] = True
    return column.filter(mask)


def _sample_labels(labels: Labels) -> tuple[np.ndarray, pa.Array]:
    """Return row indices and their labels as text: training rows, unless those are too few to detect a copy."""
    rows = labels.select_rows(0, SplitRole.TRAIN)
    rows = rows if len(rows) >= max(_MIN_SAMPLE_ROWS, 2 * len(labels.classes)) else np.flatnonzero(labels.is_labelled)
    rows = rows[:: len(rows) // _MAX_SAMPLE_ROWS + 1]
    class_names = to_text(labels.classes)
    if not labels.multilabel:
        return rows, class_names.take(labels.codes[rows])
    parent_indices, codes = np.nonzero(labels.codes[rows])
    return rows, join_groups(class_names.take(codes), parent_indices, len(rows)).fill_null("")


def _is_near_copy(column: pa.ChunkedArray, labels: Labels, rows: np.ndarray, y_true: pa.Array) -> bool:
    """Return whether `column` holds a variant of `labels`, whose text is `y_true`, on nearly all sampled `rows`."""
    has_text = is_text(getattr(column.type, "value_type", column.type))  # Also for a list or a dictionary.
    if not has_text and not labels.is_numeric:
        return False
    stride = len(rows) // _MAX_MENTION_ROWS + 1
    rows, values = rows[::stride], to_array(_take_sorted_rows(column, rows[::stride]))
    values = to_text(values) if has_text else values
    if labels.is_numeric and is_monotonic_copy(values, labels.values[rows]):
        return True
    if not has_text or values.null_count > len(rows) / 2:
        return False
    is_valid, texts = np.asarray(values.is_valid()), values.drop_null().to_pylist()
    codes = labels.codes[rows[is_valid]]
    names = to_text(labels.classes).fill_null("").to_numpy(zero_copy_only=False)
    return mentions_labels(texts, [names[row if labels.multilabel else [row]] for row in codes]) or (
        _has_recoded_segment(texts, y_true[::stride].filter(is_valid))
    )


def _has_recoded_segment(texts: list[str], y_true: pa.Array) -> bool:
    """Return whether one run of letters or digits in the identifiers `texts` recodes `y_true`, as in PHY-0017."""
    if len(texts) < _MIN_SAMPLE_ROWS or np.mean([text.count(" ") + 1 for text in texts]) > _MAX_MEAN_WORDS:
        return False
    segments, class_count = [_SEGMENT.findall(text[:_MAX_IDENTIFIER_LENGTH]) for text in texts], len(pc.unique(y_true))
    for index in _SEGMENT_INDICES if max(map(len, segments)) > 1 else ():
        values = [row[index] if -len(row) <= index < len(row) else "" for row in segments]
        has_class_count = max(2, 0.9 * class_count) <= len(set(values)) <= class_count + 0.02 * len(values)
        if has_class_count and _is_value_copy(pa.array(values, y_true.type), y_true):
            return True
    return False


def _is_value_copy(values: pa.Array, y_true: pa.Array) -> bool:
    is_valid = values.is_valid()
    values, y_true = values.filter(is_valid), y_true.filter(is_valid)
    if len(values) < max(2, len(is_valid) / 2):
        return False
    if pc.mean(pc.less(pc.binary_length(values), 500)).as_py() < _COPY_THRESHOLD:
        return False
    if pc.mean(pc.equal(pc.utf8_lower(values), pc.utf8_lower(y_true))).as_py() >= _COPY_THRESHOLD:
        return True
    if len(values) < _MIN_SAMPLE_ROWS or pc.mean(pc.count_substring(values, " ")).as_py() + 1 > _MAX_MEAN_WORDS:
        return False
    return all(compute_predictability(*pair) >= _COPY_THRESHOLD for pair in ((values, y_true), (y_true, values)))


def compute_predictability(values: pa.Array, y_true: pa.Array) -> float:
    """Return Goodman and Kruskal's lambda: the error reduction, from 0 to 1, in predicting `y_true` from `values`.

    A value that occurs once counts as an error, so that unique texts score 0.
    """
    pairs = pa.table({"value": values, "label": y_true}).group_by(["value", "label"]).aggregate([([], "count_all")])
    mode_counts = pairs.group_by("value").aggregate([("count_all", "max")])["count_all_max"].to_numpy()
    majority_count = pc.max(pc.value_counts(y_true).field("counts")).as_py()
    return max(0, mode_counts[mode_counts > 1].sum() - majority_count) / max(1, len(y_true) - majority_count)


def _is_indicator_copy(column: pa.ChunkedArray, labels: Labels, rows: np.ndarray) -> bool:
    """Return whether a vector column is the one-hot or multi-hot encoding of the label."""
    class_count = len(labels.classes)
    if not pc.all(pc.equal(pc.list_value_length(column), class_count)).as_py():
        return False
    indicators = np.asarray(to_array(_take_sorted_rows(column, rows)).flatten())
    expected = labels.codes[rows] if labels.multilabel else labels.codes[rows, None] == np.arange(class_count)
    return np.array_equal(indicators, expected.ravel())
