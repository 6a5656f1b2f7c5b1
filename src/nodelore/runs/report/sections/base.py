"""The definition of a report section."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from nodelore.runs.report.graph import ReportGraph
from nodelore.runs.result import RunResult

type ReportData = dict[str, Any]

ANY_PREDICTIONS = "graph"
"""The prediction column that every task has."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Section:
    """One card of the page: how its data is measured when a run is saved, and how it is rendered from report.json."""

    id: str
    title: str
    note: str
    key: str
    """The key of report.json that it shows. It is omitted where the value has fewer than `min_length` items."""
    template: str
    """Jinja source of one panel. It can use `run` (a `SavedRun`), `data`, `macros` and `template_functions`."""
    template_functions: tuple[Callable[..., Any], ...] = ()
    graph_measures: Mapping[str, Callable[[ReportGraph], ReportData]] = field(default_factory=dict)
    """Functions by prediction column. The first one whose column the run's predictions have measures each graph."""
    requires_labels: bool = False
    """Whether to skip a graph with no labelled test or validation rows."""
    requires_nodes: bool = False
    """Whether to skip a run whose examples are whole graphs."""
    run_measure: Callable[[RunResult], ReportData] | None = None
    """Set for a section with one panel per run, instead of one per graph."""
    min_length: int = 1
    full_width: bool = False

    def measure_graph(self, graph: ReportGraph) -> ReportData:
        """Return the section's entries in report.json for `graph`, which are none where it does not apply."""
        if self.requires_nodes and graph.result.config.task.spec.batches_graphs:
            return {}
        column = next((column for column in self.graph_measures if column in graph.predictions.column_names), None)
        return self.graph_measures[column](graph) if column and (graph.eval_role or not self.requires_labels) else {}
