"""Public benchmark datasets by name: from the NODELORE_DATA directory, or else downloaded and cached."""

import csv
import logging
import os
from pathlib import Path

from platformdirs import user_data_path

from nodelore.pipeline.errors import ConfigError, DataError, suggest_choice

log = logging.getLogger(__name__)

DOWNLOAD_MANIFEST = Path(__file__).with_name("downloads.tsv")
_TIMEOUT_SECONDS = 30


def list_datasets() -> list[str]:
    return sorted({entry["dataset"] for entry in _read_manifest()} | _find_local_datasets().keys())


def fetch_dataset(name: str) -> Path:
    """Return the directory of the dataset `name`, downloading its files if necessary."""
    local_datasets = _find_local_datasets()
    name = name if name in local_datasets else name.lower()
    if name in local_datasets:
        return local_datasets[name]
    if not (entries := [entry for entry in _read_manifest() if entry["dataset"] == name]):
        raise ConfigError(f'There is no dataset "{name}". {suggest_choice(name, list_datasets())}')
    directory = user_data_path("nodelore") / "datasets" / name
    for entry in entries:
        _download_file(entry["url"], entry["sha256"], directory)
    return directory


def _read_manifest() -> list[dict[str, str]]:
    return list(csv.DictReader(DOWNLOAD_MANIFEST.read_text(encoding="utf-8").splitlines(), delimiter="\t"))


def _find_local_datasets() -> dict[str, Path]:
    if (root := os.environ.get("NODELORE_DATA")) and not Path(root).is_dir():
        raise ConfigError(f"NODELORE_DATA is {root}, which is not a directory. Correct it, or unset it to download.")
    directories = Path(root).glob("[!.]*/") if root else []
    return {directory.name: directory for directory in directories if any(map(Path.is_file, directory.iterdir()))}


def _download_file(url: str, sha256: str, directory: Path) -> None:
    import pooch

    path = directory / url.rpartition("/")[2]
    if not path.exists():
        log.info("Downloading %s", url)
        if not sha256:
            log.warning("No checksum is known for %s, so it is not verified.", path.name)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(
            url, sha256 or None, path.name, directory, downloader=pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
        )
    except OSError as error:
        raise DataError(
            f"{url} could not be downloaded ({type(error).__name__}). If this machine is offline, put the files of "
            f'"{directory.name}" in a directory of that name, and set NODELORE_DATA to its parent directory.'
        ) from None
    except ValueError:
        raise DataError(f"{url} does not match its checksum, so it was discarded. Try again later.") from None
