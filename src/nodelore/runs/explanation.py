"""Explanations of node predictions, with model indices converted to node ids and feature names."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from nodelore.pipeline.graph import TextGraph
from nodelore.runs.result import RunResult
from nodelore.runs.scores import format_number

if TYPE_CHECKING:  # It imports torch.
    from nodelore.gnn.tasks.explain import Explanation


@dataclass(frozen=True)
class Word:
    word: str
    """For a feature without a name, its featurizer and column index, such as `column[12]`."""
    contribution: float


@dataclass(frozen=True)
class Neighbour:
    id: Any
    contribution: float
    text: str


@dataclass(frozen=True)
class NodeExplanation:
    """A printable explanation. Words and neighbours are sorted by descending contribution to the predicted class."""

    id: Any
    text: str
    prediction: Any
    confidence: float | None
    """None for a numeric prediction, whose contributions are in the units of the label and sorted by magnitude."""
    wide_share: float
    deep_share: float
    words: list[Word]
    neighbours: list[Neighbour]

    @classmethod
    def from_row(cls, row: dict[str, Any], texts: Sequence[str]) -> Self:
        """Convert a `row` of `build_explanation_table`. `texts` describes the node, then each of its neighbours."""
        return cls(
            **{key: row[key] for key in ("id", "prediction", "wide_share", "deep_share")},
            confidence=row.get("confidence"),
            text=texts[0],
            words=[Word(**fields) for fields in row["words"]],
            neighbours=[
                Neighbour(**fields, text=text) for fields, text in zip(row["neighbours"], texts[1:], strict=True)
            ],
        )

    def __str__(self) -> str:
        classes = self.prediction if isinstance(self.prediction, list) else [self.prediction]
        if self.confidence is None:
            outcome = format_number(self.prediction)
        else:
            outcome = f"{', '.join(map(format_excerpt, classes)) or 'no class'}, with confidence {self.confidence:.1%}"
        word_lines = [f"  {word.contribution:+.2f}  {format_excerpt(word.word)}" for word in self.words]
        neighbour_lines = [
            f"  {node.contribution:+.2f}  {format_excerpt(node.id)}  {format_excerpt(node.text, 70)}"
            for node in self.neighbours
        ]
        return "\n".join(
            [
                f"{format_excerpt(self.id)}: {outcome}",
                f"  {format_excerpt(self.text, 100)}",
                f"Wide {self.wide_share:.0%}, Deep {self.deep_share:.0%}",
                *(["Words", *word_lines] if word_lines else []),
                *(["Neighbours", *neighbour_lines] if neighbour_lines else []),
            ]
        )


def build_explanation_table(
    result: RunResult, graph: TextGraph, predictions: pa.Table, explanations: Sequence["Explanation"]
) -> pa.Table:
    """Append the columns `wide_share`, `deep_share`, `words` and `neighbours` to predictions.

    Args:
        result: The run whose featurizers name the Wide columns.
        graph: The graph whose ids name the neighbours.
        predictions: One row per explained node.
        explanations: One per row of `predictions`.
    """
    blocks, node_ids = _list_wide_blocks(result), graph.ids.to_pylist()
    columns = {
        "wide_share": pa.array([row.wide_share for row in explanations], pa.float32()),
        "deep_share": pa.array([row.deep_share for row in explanations], pa.float32()),
        "words": pa.array(
            [_list_words(row, blocks) for row in explanations],
            pa.list_(pa.struct({"word": pa.string(), "contribution": pa.float32()})),
        ),
        "neighbours": pa.array(
            [[(node_ids[node], contribution) for node, contribution in row.neighbours] for row in explanations],
            pa.list_(pa.struct({"id": graph.ids.type, "contribution": pa.float32()})),
        ),
    }
    return pa.table([*predictions.columns, *columns.values()], names=[*predictions.column_names, *columns])


def compute_class_words(result: RunResult, word_count: int) -> list[tuple[str, list[tuple[str, float]]]]:
    """List each class with the words that have the largest Wide weights for it. Unnamed features are omitted.

    Args:
        result: A run that still has its `graphs` and `features`.
        word_count: Maximum number of words per class.
    """
    blocks, predictor, graphs = _list_wide_blocks(result), result.predictor, result.graphs
    if not (predictor.weights and result.config.task.spec.has_ensemble and any(b.words for b in blocks)):
        return []
    name = min(graphs, key=lambda name: (graphs[name].config.holdout, graphs[name].num_nodes))
    class_words = []
    for value, columns in (
        predictor.bind_graph(graphs[name], result.features[name]).rank_wide_columns(word_count).items()
    ):
        if words := [
            (format_excerpt(blocks[block].format_column(column), 40), weight)
            for block, column, weight in columns
            if blocks[block].words
        ]:
            class_words.append((format_excerpt(pa.scalar(value), 80), words))
    return class_words


class _WideBlock(NamedTuple):
    featurizer_type: str
    words: list[str] | None
    source_columns: np.ndarray | None = None
    """For a block of quantile bins: the featurizer's column index of each bin."""

    def format_column(self, column: int) -> str:
        source_column = column if self.source_columns is None else int(self.source_columns[column])
        name = self.words[source_column] if self.words else f"{self.featurizer_type}[{source_column}]"
        return name if self.source_columns is None else f"{name} (range)"


def _list_words(explanation: "Explanation", blocks: Sequence[_WideBlock]) -> list[tuple[str, float]]:
    """Merge the contributions of Wide and of the trees by name, and keep as many as the longer list has."""
    words = [(blocks[block].format_column(column), value) for block, column, value in explanation.columns]
    if not explanation.named_columns:
        return words
    sums: dict[str, float] = {}
    for name, value in (*words, *explanation.named_columns):
        sums[name] = sums.get(name, 0) + value
    return sorted(sums.items(), key=lambda item: -abs(item[1]))[: max(len(words), len(explanation.named_columns))]


def _list_wide_blocks(result: RunResult) -> list[_WideBlock]:
    """List the blocks in the model's order: a narrow dense block may be followed by a block of its quantile bins."""
    input_space, bundle, blocks = result.predictor.input_space, result.featurizers, []
    for featurizer, words, fingerprint in zip(
        bundle.config.get_featurizers("wide"),
        bundle.get_feature_names("wide"),
        input_space.fingerprints["wide"],
        strict=True,
    ):
        blocks.append(_WideBlock(featurizer.type, words))
        if "knots" in (statistics := input_space.statistics.get(fingerprint, {})):
            blocks.append(_WideBlock(featurizer.type, words, statistics["binned"].repeat(statistics["knots"].shape[1])))
    return blocks


def format_excerpt(value: Any, max_length: int = 200) -> str:
    """Format `value` on one line of at most `max_length` characters, without control characters."""
    text = value.cast(pa.large_string()).as_py() if isinstance(value, pa.Scalar) else str(value)
    text = " ".join("".join(char if char.isprintable() else " " for char in text[: 4 * max_length]).split())
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"
