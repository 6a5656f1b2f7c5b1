"""Excluding the node columns that list a node's neighbours, which would reveal the held-out links."""

import logging
import re
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from nodelore.pipeline.column_types import build_node_template
from nodelore.pipeline.columns import can_cast_to_text, is_list, is_text, to_text
from nodelore.pipeline.describe import check_templates
from nodelore.pipeline.graph import TextGraph
from nodelore.pipeline.id_keys import hash_values
from nodelore.pipeline.rows import find_column
from nodelore.pipeline.templates import KIND_COLUMN, remove_neighbour_ids

logger = logging.getLogger(__name__)

_SAMPLE_SIZE = 200
_MIN_HIT_COUNT = 8
_MIN_HIT_FRACTION = 0.2
_MAX_NAME_COLUMNS = 3
_MAX_NAME_BYTES = 100
_MAX_TEXT_LENGTH = 5000
_MAX_NEIGHBOURS = 2000
_ITEM_SEPARATOR = re.compile(r"[,;|\n\t]")
_TOKEN_SEPARATOR = re.compile(r"[\s,;|]+")
_URL_SEPARATOR = re.compile(r"[/=#:?&\"']")
_FILE_EXTENSION = re.compile(r"\.[a-z]{2,5}$")
_ALPHANUMERIC_RUN = re.compile(r"[^\W_]+")
_DIGIT_RUN = re.compile(r"(?<![\d.])0*(\d{3,})")
_ENCLOSING_CHARACTERS = " \"'[](){}<>.@#"


def exclude_neighbour_columns(graph: TextGraph) -> TextGraph:
    """Return `graph` without the node columns that `find_neighbour_columns` finds, or `graph` itself if there are none.

    Raises:
        ConfigError: If the user's template names such a column.
    """
    if not (names := find_neighbour_columns(graph)):
        return graph
    reason = "lists the node's neighbours, and so reveals held-out links (list it under not_leaks to keep it)"
    excluded = graph.excluded_columns | {
        "nodes": graph.excluded_columns.get("nodes", {}) | dict.fromkeys(names, reason)
    }
    nodes, config = graph.nodes.drop_columns(names), graph.config
    templates = [build_node_template(table, config.column_types) for table in (graph.nodes, nodes)]
    if "id" in excluded["nodes"]:
        templates = list(map(remove_neighbour_ids, templates))
    # The saved config is read again for prediction, when the columns must still not be inputs.
    column_types = config.column_types | dict.fromkeys(names, "ignore")
    text = templates[1] if config.text == templates[0] else config.text
    config = config.model_copy(update={"text": text, "column_types": column_types})
    check_templates(graph := replace(graph, nodes=nodes, config=config, excluded_columns=excluded))
    logger.warning("Excluded each node column that lists the node's neighbours: %.200s.", ", ".join(names))
    return graph


def find_neighbour_columns(graph: TextGraph) -> list[str]:
    """Return the node columns, other than `not_leaks`, that hold the ids or the unique names of a node's neighbours."""
    names = [
        field.name
        for field in graph.nodes.schema
        if _can_hold_ids(field.type)
        and field.name != KIND_COLUMN
        and not find_column(graph.config.not_leaks, field.name)
    ]
    if not names or not graph.num_edges:
        return []
    adjacency, ids = graph.build_undirected_adjacency(), to_text(graph.ids)
    order = np.argsort(hash_values(graph.ids))
    order = order[np.diff(adjacency.indptr)[order] > 0]
    if graph.node_kinds is not None:  # A cell holds the id without its KIND/ prefix.
        prefixes = "|".join(map(re.escape, graph.node_kinds.dictionary.to_pylist()))
        ids = pc.replace_substring_regex(ids, f"^({prefixes})/", "")
    name_columns = [name for name in graph.nodes.column_names if _holds_unique_names(graph.nodes[name])]
    keys = {None: ids} | {name: to_text(graph.nodes[name]) for name in name_columns[:_MAX_NAME_COLUMNS]}
    samples: dict[bytes, dict[str | None, list[set[str]]]] = {}
    leaks = []
    for name in names:
        column = graph.nodes[name]
        rows = (order[np.asarray(column.is_valid())[order]] if column.null_count else order)[:_SAMPLE_SIZE]
        if (sample_key := rows.tobytes()) not in samples:
            samples[sample_key] = {key: _list_neighbour_keys(adjacency, rows, values) for key, values in keys.items()}
        texts = to_text(column.take(rows)).fill_null("").to_pylist()
        if len(set(texts)) < 3:
            continue
        tokens = [_split_tokens(text[:_MAX_TEXT_LENGTH]) for text in texts]
        word_count = sum(len(_TOKEN_SEPARATOR.split(text[:_MAX_TEXT_LENGTH])) for text in texts if text)
        if any(
            _lists_neighbours(tokens, neighbours, word_count, are_ids=key is None)
            for key, neighbours in samples[sample_key].items()
            if key != name
        ):
            leaks.append(name)
    return leaks


def _can_hold_ids(data_type: pa.DataType) -> bool:
    is_float_vector = is_list(data_type) and pa.types.is_floating(data_type.value_type)
    return can_cast_to_text(data_type) and not is_float_vector and not pa.types.is_boolean(data_type)


def _holds_unique_names(column: pa.ChunkedArray) -> bool:
    if not is_text(column.type) or not len(sample := column[:10_000].drop_null()):
        return False
    return pc.mean(pc.binary_length(sample)).as_py() <= _MAX_NAME_BYTES and len(pc.unique(sample)) > 0.9 * len(sample)


def _list_neighbour_keys(adjacency: csr_array, rows: np.ndarray, keys: pa.Array) -> list[set[str]]:
    """Return, for each node in `rows`, the `keys` of its neighbours that differ from its own."""
    links = adjacency[rows]
    lists = pa.LargeListArray.from_arrays(links.indptr.astype(np.int64), keys.take(links.indices)).to_pylist()
    return [
        {_normalize_key(value) for value in values[:_MAX_NEIGHBOURS] if value} - {_normalize_key(own or ""), ""}
        for values, own in zip(lists, keys.take(rows).to_pylist(), strict=True)
    ]


def _normalize_key(key: str) -> str:
    """Return the id or name `key` in lower case, with spaces for underscores. Of a URL, keep the last segment."""
    key = unquote(key.rstrip("/").rpartition("/")[2]) if "://" in key else key
    return key.casefold().replace("_", " ").strip(_ENCLOSING_CHARACTERS)


def _split_tokens(text: str) -> set[str]:
    """Return the normalized list items, words, URL segments and numbers of `text`, which may each be a key."""
    items = {*_ITEM_SEPARATOR.split(text), *_TOKEN_SEPARATOR.split(text)}
    segments = {unquote(segment) for item in items for segment in _URL_SEPARATOR.split(item)}
    stems = {_FILE_EXTENSION.sub("", segment) for segment in segments}
    return set(
        map(_normalize_key, {*items, *segments, *stems, *_ALPHANUMERIC_RUN.findall(text), *_DIGIT_RUN.findall(text)})
    )


def _lists_neighbours(tokens: list[set[str]], neighbours: list[set[str]], word_count: int, *, are_ids: bool) -> bool:
    """Return whether the `tokens` of each node match its `neighbours` far more often than those of another node.

    The matches must be many of the `word_count` words, because prose naturally mentions the names of related nodes.
    If the keys `are_ids` with digits, it is enough that they are many of the neighbours.
    """
    matches = [key for own, keys in zip(tokens, neighbours, strict=True) for key in own & keys]
    chance_count = sum(len(other & keys) for other, keys in zip(tokens[1:] + tokens[:1], neighbours, strict=True))
    if (excess := len(matches) - chance_count) < max(_MIN_HIT_COUNT, 4 * chance_count**0.5):
        return False
    are_codes = are_ids and np.mean([bool(re.search(r"\d", key)) for key in matches]) > 0.9
    matched_word_count = excess * np.mean([len(key.split()) for key in matches])
    return bool(
        matched_word_count >= (_MIN_HIT_FRACTION if are_ids else 0.5) * word_count
        or (are_codes and excess >= _MIN_HIT_FRACTION * sum(map(len, neighbours)))
    )
