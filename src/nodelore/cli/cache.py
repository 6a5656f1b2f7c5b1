"""`nodelore cache info` and `nodelore cache prune`."""

from datetime import timedelta
from typing import Annotated

from cyclopts import App, Parameter, validators
from pydantic import ByteSize

from nodelore.pipeline.cache import maintenance
from nodelore.pipeline.cache.store import get_default_cache
from nodelore.pipeline.paths import to_path
from nodelore.pipeline.settings import parse_settings

app = App(name="cache", help="Show or prune the feature cache.")


@app.command(name="info")
def print_usage(*, cache: str | None = None) -> None:
    """List what the cache holds, the most recently used first.

    Args:
        cache: The cache's directory or URL. By default NODELORE_CACHE, or else the user's cache directory.
    """
    cache_directory = to_path(cache or get_default_cache())
    entries = maintenance.list_entry_usage(cache_directory)
    if entries:
        print(f"{'last used':16}  {'size':>9}  {'rows':>11}  {'shards':>6}  features")
    for usage in entries:
        counts = f"{_format_size(usage.byte_count):>9}  {usage.row_count:>11,}  {usage.shard_count:>6}"
        print(f"{usage.last_used:%Y-%m-%d %H:%M}  {counts}  {usage.entry.title}")
    print(f"{_format_size(sum(usage.byte_count for usage in entries))} in {cache_directory}")


@app.command(name="prune")
def prune_cache(
    *,
    older_than: Annotated[float | None, Parameter(validator=validators.Number(gte=0, lte=100_000))] = None,
    max_size: str | None = None,
    everything: Annotated[bool, Parameter(name="--all", negative=())] = False,
    cache: str | None = None,
) -> None:
    """Merge small shards and remove damaged ones. Valid features are deleted only as the options say.

    Args:
        older_than: Delete features that have not been used for this many days.
        max_size: Delete the least recently used features until the cache fits in this, such as 2GB.
        everything: Delete all features.
        cache: The cache's directory or URL. By default NODELORE_CACHE, or else the user's cache directory.
    """
    cache_directory = to_path(cache or get_default_cache())
    max_age = None if older_than is None else timedelta(days=older_than)
    max_bytes = None if max_size is None else parse_settings(ByteSize, max_size, "--max-size")
    freed_bytes = maintenance.prune_cache(cache_directory, max_age=max_age, max_bytes=-1 if everything else max_bytes)
    print(f"Freed {_format_size(max(freed_bytes, 0))} in {cache_directory}")


def _format_size(byte_count: int) -> str:
    return ByteSize(byte_count).human_readable(decimal=True, separator=" ")
