"""The entries of `Task.state` that the pair scorers own."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import torch
from torch import Tensor


def format_prefix(scorer: str, graph_name: str = "") -> str:
    """Return the start of the keys of `scorer`, for the graph `graph_name` or for all graphs."""
    return f"pairs.{scorer}.{quote(graph_name, safe='')}:"


def read_state(state: Mapping[str, Tensor], scorer: str, graph_name: str = "") -> dict[str, Tensor]:
    """Return the tensors that `write_state` put in `state` for `scorer` and `graph_name`, or {}."""
    prefix = format_prefix(scorer, graph_name)
    return {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}


def write_state(state: dict[str, Tensor], scorer: str, arrays: Mapping[str, Any], graph_name: str = "") -> None:
    """Copy `arrays` to `state`, for `scorer` and `graph_name`."""
    prefix = format_prefix(scorer, graph_name)
    state |= {prefix + key: torch.as_tensor(array).cpu().clone() for key, array in arrays.items()}


def encode_names(names: list[str]) -> Tensor:
    """Return `names` as JSON, in uint8 [bytes]."""
    return torch.tensor(list(json.dumps(names).encode()), dtype=torch.uint8)


def decode_names(encoded: Tensor) -> list[str]:
    """Restore the names from `encoded`, the result of `encode_names`."""
    return json.loads(encoded.numpy().tobytes())
