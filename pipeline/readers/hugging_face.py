"""Hugging Face datasets: in memory, in a `save_to_disk` directory, or at hf:OWNER/NAME with an optional :CONFIG."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import Column, to_array
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.paths import HUB_PREFIX
from nodelore.pipeline.readers.base import ReadOptions
from nodelore.pipeline.readers.files import translate_parse_errors
from nodelore.pipeline.readers.frames import get_class_packages, wrap_table
from nodelore.pipeline.rows import Tables, concatenate_tables, set_column
from nodelore.pipeline.splitters.column import ROLE_NAMES


class HuggingFaceReader:
    def can_read(self, source: Any, options: ReadOptions) -> bool:
        """Accept a dataset or its location as `source`, if `options` requests one table."""
        return options.target != "graph" and (
            "datasets" in get_class_packages(source)
            or (isinstance(source, str) and source.startswith(HUB_PREFIX))
            or (
                isinstance(source, Path)
                and any((source / name).is_file() for name in ("dataset_dict.json", "state.json"))
            )
        )

    def read_tables(self, source: Any, options: ReadOptions) -> Tables:
        """Convert `source` to the table that `options` requests."""
        name = f"the table of {options.target}"
        if isinstance(source, str | Path):
            source = _load_dataset(name := str(source))
        with translate_parse_errors(name, "a table"):
            return wrap_table(_convert_dataset(source), name, options)


def _load_dataset(location: str) -> Any:
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # Otherwise each load sends a telemetry request.
    try:
        if not location.startswith(HUB_PREFIX):
            return datasets.load_from_disk(location)
        name, _, subset = location.removeprefix(HUB_PREFIX).removeprefix("//datasets/").partition(":")
        return datasets.load_dataset(name, subset or None)
    except Exception as error:  # The library propagates any exception from its HTTP client and builders.
        cause = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"{location} could not be loaded: {cause}. Check its name and the network.") from None


def _convert_dataset(dataset: Any) -> pa.Table:
    """Convert ClassLabel codes to their names, and the keys of a DatasetDict to a split column."""
    if isinstance(dataset, Mapping):
        tables = {name: _convert_dataset(split) for name, split in dataset.items()}
        if len(tables) > 1 and not any("split" in table.column_names for table in tables.values()):
            for name, table in tables.items():
                role = pa.scalar(name if name in ROLE_NAMES else None, pa.string())
                tables[name] = table.append_column("split", pa.repeat(role, len(table)))
        return concatenate_tables(list(tables.values()))
    table = dataset.with_format("arrow")[:]
    for name, feature in dataset.features.items():
        if class_names := getattr(feature, "names", None):
            table = set_column(table, name, _decode_classes(table[name], class_names))
        elif class_names := getattr(getattr(feature, "feature", None), "names", None):  # A list of ClassLabels.
            lists = to_array(table[name].cast(pa.large_list(pa.int64())))
            values = _decode_classes(lists.values, class_names)
            table = set_column(table, name, pa.LargeListArray.from_arrays(lists.offsets, values, mask=lists.is_null()))
    return table


def _decode_classes(codes: Column, class_names: list[str]) -> pa.Array:
    """A negative code means unlabelled, and becomes null."""
    return pa.array(class_names).take(pc.if_else(pc.less(codes, 0), None, codes))
