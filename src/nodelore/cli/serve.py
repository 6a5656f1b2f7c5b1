"""`nodelore serve` and `nodelore deployments`."""

from importlib.resources import files
from pathlib import Path
from typing import Literal


def serve_deployments(
    config: Path,
    /,
    *overrides: str,
    cron: str | None = None,
    flow: Literal["refresh", "train", "featurize"] = "refresh",
    retrain_cron: str | None = None,
    timezone: str = "UTC",
    name: str | None = None,
) -> None:
    """Offer a config's jobs as deployments on your Prefect server, and run them here until Ctrl-C.

    Args:
        config: A config file.
        overrides: key=value changes to it, such as cluster=4.
        cron: When to run the flow, such as "0 3 * * *" for every night at three.
        flow: What --cron runs. A refresh predicts with the saved run, and trains if there is none.
        retrain_cron: When to refresh with a new training, such as "0 1 * * 0" for Sundays.
        timezone: Of the schedules, such as Europe/Paris.
        name: Of the deployments. By default, the graph's.
    """
    from nodelore.cli.prefect import exit_immediately
    from nodelore.flows import serving
    from nodelore.flows.server import check_server_reachable

    schedules = serving.build_schedules(flow, cron, retrain_cron, timezone)
    deployments = serving.build_deployments(config, overrides, name, schedules)
    check_server_reachable()
    serving.run_deployments(deployments, exit_immediately)


def print_deployments() -> None:
    """Print a prefect.yaml with a deployment of each flow, for `prefect deploy --all` and a work pool."""
    print((files("nodelore.flows") / "prefect.yaml").read_text(encoding="utf-8"), end="")
