"""The process of the embedded Prefect server. Its ready message is the port."""

import gc
import socket

from nodelore.flows.processes import attach_to_parent


def main() -> None:
    send_ready_message = attach_to_parent()
    gc.disable()  # Start-up allocates millions of long-lived objects.

    import uvicorn
    from filelock import FileLock
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    listener = socket.create_server(("127.0.0.1", 0))

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            # Two first starts would race to create the database's tables.
            with FileLock(get_current_settings().home / "nodelore-startup.lock"):
                await super().startup(sockets)
            gc.freeze()
            gc.enable()
            send_ready_message(listener.getsockname()[1])

    Server(uvicorn.Config(create_app(ephemeral=True, final=True), log_level="error", lifespan="on")).run([listener])


if __name__ == "__main__":
    main()
