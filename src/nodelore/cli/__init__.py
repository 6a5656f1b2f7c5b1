"""The command line. A command's module is imported only when it runs, so that `--help` is fast."""

import gc
import io
import logging
import os
import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

from nodelore.pipeline.errors import NodeloreError

_COMMANDS = {
    "demo": ("demo:run_demo", "Run the whole job on a graph of SciPy's functions."),
    "init": ("init:write_starter_config", "Write a commented config from the columns of your files."),
    "inspect": ("inspect:inspect_graphs", "Check the data and show what a run would do."),
    "featurize": ("jobs:featurize", "Describe and encode the nodes, and export their features."),
    "train": ("jobs:train", "Featurize, train a model, and save it with its predictions."),
    "compare": ("studies:compare", "Rank a grid of features, models or graphs, beside baselines."),
    "tune": ("studies:tune", "Search for the best settings, and train with them."),
    "predict": ("predict:predict", "Classify, score pairs or recommend links with a saved run."),
    "embed": ("predict:export_embeddings", "Export a saved run's node or edge embeddings."),
    "refresh": ("jobs:refresh", "Encode what has changed, and predict again with the saved run."),
    "rollback": ("rollback:roll_back_run", "Restore the version of a run that was last replaced."),
    "serve": ("serve:serve_deployments", "Offer a config's jobs as Prefect deployments, on a schedule."),
    "deployments": ("serve:print_deployments", "Print a prefect.yaml, for Prefect's work pools."),
    "report": ("report:render_report", "Write the report of a run again, or of several side by side."),
    "list": ("listing:list_choices", "List featurizers, models, datasets or presets."),
    "cache": ("cache:app", "Show or prune the feature cache."),
    "schema": ("listing:print_schema", "Print the JSON Schema of a config file, for editors."),
}

app = App(
    name="nodelore",
    help="LLM feature engineering and fast GNN training for graphs with text.",
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=()),
    suppress_keyboard_interrupt=False,
    result_action="return_none",
)
for index, (name, (target, summary)) in enumerate(_COMMANDS.items()):
    app.command(f"nodelore.cli.{target}", name=name, help=summary, sort_key=index)


class _ConsoleHandler(logging.Handler):
    """Writes through the progress bars' console, so that a message appears above a running bar."""

    def emit(self, record: logging.LogRecord) -> None:
        from nodelore.pipeline.progress import console

        label = "" if record.levelno < logging.WARNING else f"{record.levelname.capitalize()}: "
        console.out(label + record.getMessage(), highlight=False)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    logger, handler = logging.getLogger("nodelore"), _ConsoleHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        app(arguments)
    except (NodeloreError, OSError) as error:
        logger.error("%s", error)
        return 1
    finally:
        logger.removeHandler(handler)
    return 0


def _silence_non_main_ranks() -> None:
    """Under torchrun every rank would print the same output. Errors are still logged."""
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
        from nodelore.pipeline.progress import console

        logging.disable(logging.WARNING)
        console.is_interactive, sys.stdout = False, io.StringIO()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # As on stderr, a character that the encoding lacks is escaped.
        sys.stdout.reconfigure(errors="backslashreplace")
    _silence_non_main_ranks()
    logging.getLogger("nodelore").propagate = False  # Prefect's console, on the root logger, would repeat each message
    # Importing torch and Prefect makes millions of long-lived objects, which the default threshold scans repeatedly.
    gc.set_threshold(200_000)
    try:
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(130)  # cleanup is done; libraries' exit hooks would wait for their background threads
    gc.freeze()  # skips the collection at exit
    sys.exit(status)
