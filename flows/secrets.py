"""Reads an endpoint's API key from a Prefect Secret block, so that only the block's name is a flow parameter."""

from typing import Any

from nodelore.pipeline.errors import ConfigError


def read_secret(name: str) -> str:
    from prefect.blocks.system import Secret

    try:
        secret: Any = Secret.load(name)
    except ValueError:
        raise ConfigError(f'Prefect has no Secret block "{name}". Create it, or check `api_key_secret`.') from None
    return str(secret.get())
