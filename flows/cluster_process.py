"""The process of a local Dask cluster. Its ready message contains the scheduler's address and the TLS keys.

In the job's process, Dask would rerun a script without a `__main__` guard in each worker, and its OMP_NUM_THREADS=1
would also apply to training.
"""

import asyncio
import gc
import json
import sys

from nodelore.flows.processes import attach_to_parent

gc.set_threshold(200_000)  # Workers import this module first. See `nodelore.cli.main`.

_DASK_SETTINGS = {
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.worker.daemon": False,  # A plug-in may start processes.
    # These measurements cost CPU time, and there is no dashboard to show them.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


async def run_cluster(temporary_directory: str, environments: list[dict[str, str]]) -> None:
    """Run a scheduler, and one worker per item of `environments`, with their files in `temporary_directory`."""
    send_ready_message = attach_to_parent()

    import dask
    from distributed import Nanny, Scheduler, Security

    dask.config.set(_DASK_SETTINGS | {"temporary-directory": temporary_directory})
    # Any client of a scheduler can run code on its workers, and other users can connect to loopback.
    security = Security.temporary()
    options = {"host": "127.0.0.1", "protocol": "tls", "security": security}
    async with Scheduler(port=0, dashboard=False, dashboard_address="127.0.0.1:0", **options) as scheduler:
        # There are no results to spill, so a memory limit would only kill a cell that fits in the machine's memory.
        await asyncio.gather(
            *(Nanny(scheduler.address, nthreads=1, memory_limit=0, env=env, **options) for env in environments)
        )
        keys = {name: getattr(security, name) for name in ("tls_ca_file", "tls_client_cert", "tls_client_key")}
        send_ready_message(json.dumps([scheduler.address, keys]))
        await scheduler.finished()


if __name__ == "__main__":
    asyncio.run(run_cluster(sys.argv[1], json.loads(sys.argv[2])))
