"""`nodelore inspect`."""

from rich.console import Console
from rich.table import Table

from nodelore.cli.arguments import ConfigOptions, load_arguments


def inspect_graphs(*config: str, options: ConfigOptions = ConfigOptions()) -> None:
    """Check the data, and show its counts, leaks, sample descriptions and the encoding still to do.

    Args:
        config: A config file, then any key=value overrides, such as label=topic.
        options: Shortcuts for the most common overrides.
    """
    from nodelore.featurizers.cost import estimate_cost
    from nodelore.pipeline.read import read_graph
    from nodelore.runs.featurizing import build_featurizers, build_visible_graphs
    from nodelore.runs.inspection import inspect_graph, summarize_pending_encoding

    settings = load_arguments(config, options)
    console = Console(markup=False, emoji=False, highlight=False)
    for name, graph_config in settings.graphs.items():
        graph = read_graph(graph_config)
        table = Table(title=name, title_justify="left", title_style="bold", show_header=False, box=None)
        table.add_column(style="bold", width=11)
        table.add_column(overflow="fold")
        try:
            for topic, finding in inspect_graph(graph, settings.task):
                table.add_row(topic, "".join(c if c.isprintable() else " " for c in finding))
            visible_graph = build_visible_graphs({name: graph}, settings.task).get(name, graph)
            cost = estimate_cost(build_featurizers(settings), visible_graph)
            table.add_row(*summarize_pending_encoding(cost))
            for summary in cost.request_summaries:
                table.add_row("to send", summary)
        finally:  # The rows so far are shown even if the encoder cannot be found.
            console.print(table)
