"""The splitter for each form of a graph's `split` setting. The link task builds its own `LinkSplitter`."""

from collections.abc import Callable
from typing import Any

from nodelore.pipeline.graph_config import FewShotSplit, FractionSplit, Split
from nodelore.pipeline.splitters.base import Splitter
from nodelore.pipeline.splitters.chronological import ChronologicalSplitter
from nodelore.pipeline.splitters.column import ColumnSplitter
from nodelore.pipeline.splitters.few_shot import FewShotSplitter
from nodelore.pipeline.splitters.stratified import StratifiedSplitter

SPLITTERS: dict[type, Callable[[Any], Splitter]] = {
    str: ColumnSplitter,
    list: ColumnSplitter,
    FractionSplit: StratifiedSplitter,
    FewShotSplit: FewShotSplitter,
}


def build_splitter(split: Split, *, chronological: bool = False) -> Splitter:
    """Return the splitter that the setting `split` describes. If `chronological`, times replace a random draw."""
    if chronological and isinstance(split, FractionSplit | FewShotSplit):
        return ChronologicalSplitter(split)
    return SPLITTERS[type(split)](split)
