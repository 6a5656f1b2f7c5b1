"""One config's flows as deployments that this process runs, without a work pool or a checkout."""

import asyncio
import logging
import multiprocessing
import re
import shlex
import signal
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from nodelore.featurizers.plugins.secrets import reject_secrets
from nodelore.flows import jobs, studies
from nodelore.flows.processes import EXIT_TIMEOUT_SECONDS
from nodelore.pipeline.errors import ConfigError
from nodelore.pipeline.paths import format_path
from nodelore.runs.config_file import load_config
from nodelore.runs.refreshing import collect_allowed_names
from nodelore.runs.short_keys import expand_key
from nodelore.runs.yaml_files import parse_yaml_value

logger = logging.getLogger(__name__)

FLOWS: list[Any] = [jobs.featurize, jobs.train, studies.compare, studies.tune, jobs.predict, jobs.refresh]

type Schedules = dict[str, list[Schedule]]
"""Keyed by flow name."""


def build_schedules(job: str, cron: str | None, retrain_cron: str | None, timezone: str) -> Schedules:
    """Validate cron expressions, and convert them to Prefect schedules.

    Args:
        job: The job that `cron` runs, such as refresh.
        cron: A cron expression, or None for no schedule.
        retrain_cron: A cron expression for a refresh with `retrain`, or None.
        timezone: The IANA time zone of both.
    """
    schedules: Schedules = defaultdict(list)
    for name, expression, parameters in (job, cron, {}), ("refresh", retrain_cron, {"retrain": True}):
        if expression is not None:
            try:
                CronSchedule(cron=expression, timezone=timezone)
            except ValidationError as error:
                field = error.errors()[0]["loc"][0]
                value, example = (expression, '"0 3 * * *"') if field == "cron" else (timezone, "Europe/Paris")
                raise ConfigError(f'Invalid {field} "{value}". Use a value such as {example}.') from None
            schedules[f"nodelore-{name}"].append(Cron(expression, timezone=timezone, parameters=parameters))
    return schedules


def build_deployments(
    config_path: Path, overrides: Sequence[str], name: str | None, schedules: Schedules
) -> list[RunnerDeployment]:
    """Return one deployment per flow.

    Args:
        config_path: The config file. Each run reads it again, so an edit needs no restart.
        overrides: key=value changes to the file.
        name: The name of the deployments, or None for the graphs' names.
        schedules: The result of `build_schedules`.
    """
    config = load_config(config_path, overrides)
    assignments = (override.partition("=") for override in overrides)
    reject_secrets({expand_key(key.strip()): parse_yaml_value(text) for key, _, text in assignments})
    config_parameters = {"config": str(config_path.absolute()), "overrides": list(overrides)}
    predict_parameters = {
        "run": format_path(config.run_directory),
        "cache": format_path(config.cache_directory),
        "device": config.train.device,
        "cluster": config.cluster,
        "allow": sorted(collect_allowed_names(config)),
    }
    return [
        RunnerDeployment.from_flow(
            flow,
            name=re.sub(r"[/%&<>]", "-", name or "+".join(config.graphs)),  # Prefect rejects these characters.
            parameters=predict_parameters if flow is jobs.predict else config_parameters,
            schedules=schedules.get(flow.name, []),
            paused=False,  # The previous Ctrl-C paused it.
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for flow in FLOWS
    ]


def run_deployments(deployments: list[RunnerDeployment], force_exit: Callable[[], None]) -> None:
    """Serve `deployments` until Ctrl-C, then pause their schedules and call `force_exit`."""
    runner = Runner(name="nodelore", limit=1)  # The runs share the machine and the output directory.
    for deployment in deployments:
        runner.add_deployment(deployment)
        schedules: list[Any] = deployment.schedules or []
        suffix = "".join(f", at {entry.schedule.cron} {entry.schedule.timezone}" for entry in schedules)
        logger.info("Serving %s%s", deployment.full_name, suffix)
    logger.info("Start one with: prefect deployment run %s", shlex.quote(deployments[-1].full_name))
    asyncio.run(_run_until_interrupted(runner, force_exit))


async def _run_until_interrupted(runner: Runner, force_exit: Callable[[], None]) -> None:
    """A cancelled runner pauses the schedules, and then waits for the current flow run with no timeout."""
    runner_task, interrupted = asyncio.create_task(runner.start()), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, interrupted.set)
    await asyncio.wait([runner_task, asyncio.create_task(interrupted.wait())], return_when=asyncio.FIRST_COMPLETED)
    if not interrupted.is_set():
        return await runner_task
    runner_task.cancel()
    await asyncio.wait([runner_task], timeout=EXIT_TIMEOUT_SECONDS)
    for child in multiprocessing.active_children():
        child.kill()
    force_exit()
