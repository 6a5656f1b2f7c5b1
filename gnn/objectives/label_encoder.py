"""Maps the labels of all graphs of a run to one set of output indices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor

from nodelore.gnn.objectives.base import MASKED_LOGIT
from nodelore.gnn.objectives.label_statistics import fit_target_scaling, has_rare_class
from nodelore.pipeline.describe import describe_classes
from nodelore.pipeline.errors import ConfigError, DataError
from nodelore.pipeline.graph import Labels, SplitRole, TextGraph

type ClassFeatures = Mapping[str, csr_array]
"""Features [classes, columns] of the class descriptions, by block fingerprint."""

_NUMERIC_OUTPUT_KEY = "#"
_MAX_REUSED_SCALE_RATIO = 3


@dataclass(frozen=True, eq=False)
class LabelEncoder:
    """The classes of all graphs of a run, with one output each. Numeric labels have one output, which all graphs share.

    Attributes:
        classes: The label value of each output.
        keys: The identity of each class. Classes of different graphs with the same key share an output.
        multilabel: Whether a label is a list of classes.
        output_indices: The output of each class of a graph, by graph name.
        trained_graphs: The names of the graphs that have training labels.
        class_features: One row per output.
        positive_index: The output of the positive class. None unless the labels are binary.
        is_imbalanced: Whether one of the classes of binary labels is rare.
        target_scaling: The centre and scale that standardise numeric labels. None for classes.
        is_multitask: Whether entries of the multi-label targets may be missing.
    """

    classes: pa.Array
    keys: list[str] = field(default_factory=list)
    multilabel: bool = False
    output_indices: dict[str, list[int]] = field(default_factory=dict)
    trained_graphs: list[str] = field(default_factory=list)
    class_features: ClassFeatures = field(default_factory=dict)
    positive_index: int | None = None
    is_imbalanced: bool = False
    target_scaling: list[float] | None = None
    is_multitask: bool = False
    _masks: dict[tuple[str, torch.device], Tensor | None] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_graphs(
        cls, graphs: Mapping[str, TextGraph], class_features: Mapping[str, ClassFeatures] | None = None
    ) -> Self:
        """Collect the classes of `graphs`, and their rows of `class_features`, both by graph name."""
        if not graphs:
            return cls(pa.array([], pa.string()))
        # A class takes its description from the first graph that has it, which must not be a holdout.
        graphs = dict(sorted(graphs.items(), key=lambda item: item[1].config.holdout))
        labels = {name: graph.labels for name, graph in graphs.items() if graph.labels}
        trained_graphs = [name for name in labels if len(labels[name].select_rows(0, SplitRole.TRAIN))]
        if numeric_names := [name for name in labels if labels[name].is_numeric]:
            if len(numeric_names) < len(graphs):
                raise DataError(
                    f"Only some graphs ({', '.join(numeric_names)}) have a numeric label. "
                    "Give all graphs the same label_type, or train them separately."
                )
            return cls(
                pa.array([_NUMERIC_OUTPUT_KEY]),
                [_NUMERIC_OUTPUT_KEY],
                output_indices={name: [0] for name in graphs},
                trained_graphs=trained_graphs,
                target_scaling=fit_target_scaling(list(labels.values())),
            )
        multilabel_names = [name for name in labels if labels[name].multilabel]
        if 0 < len(multilabel_names) < len(labels):
            raise DataError(
                f"Only some graphs ({', '.join(multilabel_names)}) have lists of labels. "
                "Use lists in all graphs, or single labels in all graphs."
            )
        class_arrays, key_lists = zip(*map(_list_classes_and_keys, graphs.values()), strict=True)
        if len({classes.type for classes in class_arrays}) > 1:
            class_arrays = tuple(classes.cast(pa.string()) for classes in class_arrays)
        first_index_by_key: dict[str, int] = {}
        for index, key in enumerate(chain(*key_lists)):
            first_index_by_key.setdefault(key, index)
        output_by_key = {key: output for output, key in enumerate(first_index_by_key)}
        first_indices, keys_by_graph = list(first_index_by_key.values()), dict(zip(graphs, key_lists, strict=True))
        graph_blocks = [
            {fingerprint: rows[: len(keys)] for fingerprint, rows in (class_features or {}).get(name, {}).items()}
            for name, keys in keys_by_graph.items()
        ]
        encoder = cls(
            pa.concat_arrays(class_arrays).take(pa.array(first_indices, pa.int64())),
            list(output_by_key),
            bool(multilabel_names),
            {name: [output_by_key[key] for key in keys] for name, keys in keys_by_graph.items()},
            trained_graphs,
            {
                fingerprint: vstack([blocks[fingerprint] for blocks in graph_blocks], format="csr")[first_indices]
                for fingerprint in graph_blocks[0]
                if all(fingerprint in blocks for blocks in graph_blocks)
            },
        )
        if any(graph_labels.is_observed is not None for graph_labels in labels.values()):
            return replace(encoder, is_multitask=True)
        binary_names = [name for name in trained_graphs if labels[name].positive_index is not None]
        if encoder.class_count != 2 or not binary_names:
            return encoder
        first_name = binary_names[0]
        return replace(
            encoder,
            positive_index=encoder.output_indices[first_name][labels[first_name].positive_index or 0],
            is_imbalanced=any(has_rare_class(labels[name]) for name in binary_names),
        )

    def inherit_scaling(self, pretrained: "LabelEncoder") -> Self:
        """Keep the `target_scaling` of `pretrained`, which its weights assume, unless the labels have another range."""
        if not self.target_scaling or not pretrained.target_scaling:
            return self
        (centre, scale), (saved_centre, saved_scale) = self.target_scaling, pretrained.target_scaling
        ratio = max(scale / saved_scale, saved_scale / scale, abs(centre - saved_centre) / saved_scale)
        return replace(self, target_scaling=pretrained.target_scaling) if ratio <= _MAX_REUSED_SCALE_RATIO else self

    @property
    def is_numeric(self) -> bool:
        """Whether the labels are numbers."""
        return self.target_scaling is not None

    @property
    def class_count(self) -> int:
        return len(self.classes)

    @property
    def objective_name(self) -> str:
        """The key in `OBJECTIVES` for this type of label."""
        if self.is_numeric:
            return "regression"
        if self.is_multitask:
            return "multitask"
        if self.positive_index is not None:
            return "imbalanced_binary" if self.is_imbalanced else "binary"
        return "multilabel" if self.multilabel else "multiclass"

    @property
    def has_class_names(self) -> bool:
        """Whether any class has a name or description that contains letters."""
        return any(map(_has_letters, self.keys))

    @cached_property
    def domains(self) -> list[list[int]]:
        """The trained outputs in sorted groups, such that no graph has classes in two groups."""
        groups: list[set[int]] = []
        for name in self.trained_graphs:
            outputs = set(self.output_indices[name])
            merged = outputs.union(*(group for group in groups if group & outputs or self.multilabel))
            groups = [*(group for group in groups if not group & merged), merged]
        return sorted(map(sorted, groups))

    def find_domain(self, output_indices: Sequence[int]) -> int:
        """Return the index of the domain that contains the most of `output_indices`."""
        return int(np.argmax([len(set(domain).intersection(output_indices)) for domain in self.domains]))

    def get_allowed_outputs(self, graph_name: str) -> list[int]:
        """Return the outputs that can be predicted for a graph: its own if it was trained on, else its domain's."""
        if graph_name in self.trained_graphs and not self.multilabel:
            return self.output_indices[graph_name]
        return self.domains[self.find_domain(self.output_indices.get(graph_name, ()))]

    def find_holdout_outputs(self, graph_name: str, graph: TextGraph) -> list[int] | None:
        """Return the outputs for the classes of the holdout `graph`, or None if it must be predicted zero-shot.

        One domain must contain all of its classes. Classes without names must equal that domain exactly.

        Raises:
            ConfigError: If the classes are neither trained nor named. The message contains `graph_name`.
        """
        if self.is_numeric:
            raise ConfigError(f'This run predicts numbers, so it cannot predict the classes of graph "{graph_name}".')
        holdout = self.from_graphs({graph_name: graph})
        output_by_key, is_named = {key: output for output, key in enumerate(self.keys)}, holdout.has_class_names
        outputs = [output_by_key.get(key, -1) for key in holdout.keys]
        if any(set(outputs) <= set(domain) if is_named else sorted(outputs) == domain for domain in self.domains):
            return outputs
        if not is_named:
            raise ConfigError(
                f'The classes of graph "{graph_name}" have no names to match. Describe them in `classes`.'
            )
        return None

    def has_same_classes(self, other: "LabelEncoder") -> bool:
        """Return whether `other` has the same outputs and domains."""
        return (self.keys, self.domains) == (other.keys, other.domains)

    def encode_labels(self, graph_name: str, labels: Labels, row_indices: np.ndarray) -> np.ndarray:
        """Encode the rows `row_indices` of `labels`, which belong to the graph `graph_name`.

        Returns:
            Output indices, int64 [rows], or with multilabel targets an indicator matrix, float32 [rows, classes].
            A missing multi-task label is NaN. Numeric labels are standardised, float32 [rows, 1].
        """
        if self.target_scaling:
            centre, scale = self.target_scaling
            return ((labels.values[row_indices, None] - centre) / scale).astype(np.float32)
        outputs = np.array(self.output_indices[graph_name][: len(labels.classes)], np.int64)
        if not self.multilabel:
            return outputs[labels.codes[row_indices]]
        indicators = np.full((len(row_indices), self.class_count), np.nan if self.is_multitask else 0, np.float32)
        is_observed = True if labels.is_observed is None else labels.is_observed[row_indices]
        indicators[:, outputs] = np.where(is_observed, labels.codes[row_indices], np.nan)
        return indicators

    def expand_logits(self, logits: Tensor, output_indices: list[int], fill_value: float = MASKED_LOGIT) -> Tensor:
        """Scatter the columns of `logits` to `output_indices` of a [rows, classes] tensor filled with `fill_value`."""
        if output_indices == list(range(self.class_count)):
            return logits
        indices = torch.tensor(output_indices, device=logits.device)
        return logits.new_full((len(logits), self.class_count), fill_value).index_copy(1, indices, logits)

    def mask_logits(self, graph_name: str, logits: Tensor) -> Tensor:
        """Set the columns of `logits` [rows, classes] that are not allowed for `graph_name` to `MASKED_LOGIT`."""
        if (key := (graph_name, logits.device)) not in self._masks:
            is_masked = ~np.isin(np.arange(self.class_count), self.get_allowed_outputs(graph_name))
            self._masks[key] = torch.as_tensor(is_masked, device=logits.device) if is_masked.any() else None
        return logits if (mask := self._masks[key]) is None else logits.masked_fill(mask, MASKED_LOGIT)


def _list_classes_and_keys(graph: TextGraph) -> tuple[pa.Array, list[str]]:
    """A key is the class name. A number or boolean is not a name, so its key includes the description."""
    classes, descriptions = describe_classes(graph) or (pa.array([], pa.string()), pa.array([], pa.string()))
    if graph.labels and not graph.config.holdout:
        classes = graph.labels.classes
    keys = []
    for value, description in zip_longest(classes.to_pylist(), descriptions.to_pylist()[: len(classes)]):
        name = str(int(value) if isinstance(value, bool) else value)
        keys.append(name if _has_letters(name) or description in (None, str(value)) else f"{name}: {description}")
    return classes, keys


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))
