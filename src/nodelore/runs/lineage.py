"""What a run and its ancestors trained on, as hashes, so that no later score includes those examples."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nodelore.gnn.specs import TaskSpec
from nodelore.pipeline.columns import Column, is_list, to_text
from nodelore.pipeline.graph import Labels, TextGraph
from nodelore.pipeline.id_keys import hash_values
from nodelore.pipeline.lookup import mix_bits
from nodelore.pipeline.splitters.groups import hash_main_texts

LINEAGE_FILE = "lineage.parquet"

_SCHEMA = pa.schema(
    {"record": pa.int32(), "key": pa.uint64(), "label": pa.uint64(), "text": pa.uint64(), "held_out": pa.bool_()}
)
_MIN_TESTED_MATCHES = 30
_MAX_TESTED_MATCHES = 5000
_PERMUTATION_COUNT = 30
_MIN_Z_SCORE = 4
_LABEL_BINS = 8


@dataclass(frozen=True, eq=False)
class Lineage:
    """One record per training graph of a run and of each ancestor.

    Attributes:
        table: One row per example: its `record`, and hashes of its ids (`key`), its `label` and its free `text`, with
            0 for none. A record whose rows are `held_out` lists the only links of its graph that were not trained on.
    """

    table: pa.Table

    @classmethod
    def from_graphs(cls, graphs: Mapping[str, TextGraph], spec: TaskSpec, parent: Self | None = None) -> Self:
        """Record the examples that the task `spec` trains on in `graphs`, after those of the `parent` run."""
        records = parent._list_records() if parent else []
        for graph in graphs.values():
            record = _describe_examples(graph, spec).filter(spec.select_training_examples(graph))
            records = [other for other in records if not other.equals(record)] + [record]
        return cls._from_records(records)

    @classmethod
    def from_predictions(cls, predictions: pa.Table, spec: TaskSpec) -> Self:
        """Reconstruct the lineage of a run of the task `spec` that was saved without one, from its `predictions`."""
        rows = predictions.filter(pc.field("split") == "train" if spec.label_table else pc.field("linked"))
        records = []
        for name in pc.unique(rows["graph"]).to_pylist():
            examples = rows.filter(pc.field("graph") == name)
            keys = _combine_keys([hash_values(examples[column]) for column in spec.id_columns])
            labels = _hash_predictions(examples["prediction"]) if spec.label_table else None
            records.append(_build_record(keys, labels, None, is_held_out=not spec.label_table))
        return cls._from_records(records)

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Read the lineage in `directory`, or return None if it has none."""
        path = directory / LINEAGE_FILE
        return cls(pq.ParquetFile(path).read().cast(_SCHEMA)) if path.exists() else None

    def save(self, directory: Path) -> None:
        """Write the lineage to `directory`."""
        pq.write_table(self.table, directory / LINEAGE_FILE, use_dictionary=["record", "label"])

    def find_trained_examples(self, graph: TextGraph, spec: TaskSpec) -> np.ndarray:
        """Return bool [examples]: the nodes or edges of `graph` that a recorded run of the task `spec` trained on.

        An example matches by its free text, or by its ids. Unrelated graphs share ids such as 0, 1, 2, so the ids of
        labelled examples count only if their labels or texts agree with the record more than by chance.
        """
        examples = _describe_examples(graph, spec)
        keys, labels, texts = (examples[name].to_numpy() for name in ("key", "label", "text"))
        is_trained = np.zeros(len(keys), bool)
        for record in self._list_records():
            indices = pc.index_in(keys, value_set=record["key"]).fill_null(-1).to_numpy()
            is_match = indices >= 0
            if record["held_out"][0].as_py():
                # An unrelated graph has hardly any of those links.
                is_trained |= ~is_match & (len(np.unique(keys[is_match])) > 0.1 * len(record))
                continue
            is_same_text = np.asarray(pc.is_in(texts, value_set=record["text"])) & (texts != 0)
            old_labels = record["label"].to_numpy()[indices]
            is_comparable = is_match & (labels != 0)
            if (
                not spec.label_table
                or 2 * np.count_nonzero(is_same_text & is_match) > np.count_nonzero(is_match)
                or _are_associated(old_labels[is_comparable], labels[is_comparable])
            ):
                is_trained |= is_match
            is_trained |= is_same_text
        return is_trained

    @classmethod
    def _from_records(cls, records: list[pa.Table]) -> Self:
        tables = (
            record.add_column(0, "record", pa.array(np.full(len(record), index, np.int32)))
            for index, record in enumerate(records)
        )
        return cls(pa.concat_tables([_SCHEMA.empty_table(), *tables]))

    def _list_records(self) -> list[pa.Table]:
        sizes = np.bincount(self.table["record"].to_numpy())
        rows = self.table.drop_columns("record")
        return [rows.slice(end - size, size) for end, size in zip(sizes.cumsum(), sizes, strict=True) if size]


def _build_record(
    keys: np.ndarray, labels: np.ndarray | None, texts: np.ndarray | None, *, is_held_out: bool = False
) -> pa.Table:
    labels, texts = (np.zeros(len(keys), np.uint64) if hashes is None else hashes for hashes in (labels, texts))
    return pa.table({"key": keys, "label": labels, "text": texts, "held_out": np.full(len(keys), is_held_out)})


def _describe_examples(graph: TextGraph, spec: TaskSpec) -> pa.Table:
    """Return a record of every node of `graph`, or of every edge if the task `spec` predicts pairs."""
    hashes, labels = hash_values(spec.get_ids(graph)), spec.get_labels(graph)
    keys = _combine_keys([hashes[graph.sources], hashes[graph.targets]] if spec.predicts_pairs else [hashes])
    texts = hash_main_texts(getattr(graph, labels.table_name), labels.is_labelled) if labels else None
    if texts is None and spec.predicts_pairs:
        texts = _hash_endpoint_texts(graph)
    return _build_record(keys, _hash_labels(labels) if labels else None, texts)


def _hash_endpoint_texts(graph: TextGraph) -> np.ndarray | None:
    """Return uint64 [edges]: a hash of the free texts of both endpoints, with 0 if either has none."""
    if (texts := hash_main_texts(graph.nodes, np.ones(graph.num_nodes, bool))) is None:
        return None
    endpoint_texts = [texts[graph.sources], texts[graph.targets]]
    return _combine_keys(endpoint_texts) * np.all(endpoint_texts, axis=0)


def _combine_keys(endpoint_hashes: list[np.ndarray]) -> np.ndarray:
    """Hash one or two arrays of id hashes. A sum is independent of an edge's direction."""
    return mix_bits(np.sum(endpoint_hashes, axis=0, dtype=np.uint64))


def _hash_class_names(classes: Column) -> np.ndarray:
    return hash_values(pc.utf8_lower(to_text(classes)))


def _hash_labels(labels: Labels) -> np.ndarray:
    """Return uint64 [rows], with 0 where unlabelled. A label with many values is hashed by its quantile."""
    hashes, codes = _hash_class_names(labels.classes), labels.codes
    if labels.multilabel:
        return codes @ hashes
    if pa.types.is_floating(labels.classes.type):
        ranks = np.searchsorted(np.sort(codes[labels.is_labelled]), codes)
        return ((1 + ranks * _LABEL_BINS // max(1, labels.is_labelled.sum())) * labels.is_labelled).astype(np.uint64)
    return np.append(hashes, np.uint64(0))[codes]


def _hash_predictions(predictions: pa.ChunkedArray) -> np.ndarray:
    if not is_list(predictions.type):
        return _hash_class_names(predictions)
    hashes = np.zeros(len(predictions), np.uint64)
    np.add.at(hashes, pc.list_parent_indices(predictions).to_numpy(), _hash_class_names(pc.list_flatten(predictions)))
    return hashes


def _are_associated(old_labels: np.ndarray, new_labels: np.ndarray) -> bool:
    """Return whether the hashes `old_labels` may tell something about `new_labels`, even if classes were renamed.

    Otherwise, having memorised the former cannot raise a score on the latter.
    """
    if len(old_labels) < _MIN_TESTED_MATCHES:  # Too few for a permutation test.
        return bool(np.isin(old_labels, new_labels).any())
    stride = len(old_labels) // _MAX_TESTED_MATCHES + 1
    old_labels, new_labels, rng = old_labels[::stride], new_labels[::stride], np.random.default_rng(0)
    if np.mean(old_labels == new_labels) > 0.9:
        return True

    def count_agreements(labels: np.ndarray) -> tuple[int, int]:
        """Count the equal labels, and the pairs of examples that share both an old and a new label."""
        counts = np.unique(mix_bits(old_labels) + labels, return_counts=True)[1]
        return int(np.count_nonzero(old_labels == labels)), int(np.sum(counts * (counts - 1)))

    by_chance = np.array([count_agreements(rng.permutation(new_labels)) for _ in range(_PERMUTATION_COUNT)])
    return bool((count_agreements(new_labels) > by_chance.mean(axis=0) + _MIN_Z_SCORE * by_chance.std(axis=0)).any())
