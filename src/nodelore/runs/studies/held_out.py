"""The validation and test examples of a config's graphs."""

from collections.abc import Mapping

import numpy as np

from nodelore.gnn.config import AnyTask
from nodelore.pipeline.errors import DataError
from nodelore.pipeline.graph import SplitRole, TextGraph
from nodelore.pipeline.keys import compute_content_key


def check_validation_data(graphs: Mapping[str, TextGraph], task: AnyTask) -> None:
    """Raise `DataError` unless the first split of one of `graphs` has validation examples for `task`."""
    graph_roles = map(task.spec.get_split_roles, graphs.values())
    if not any(roles is None or (roles[0] == SplitRole.VAL).any() for roles in graph_roles):
        raise DataError(
            "There is no validation data to select on, and selecting on the test data would bias its score. "
            'Mark some labelled rows as "val" in the split column, or set `split: {train: .6, val: .2, test: .2}`.'
        )


def compute_examples_key(graphs: Mapping[str, TextGraph], task: AnyTask) -> str:
    """Return a key that is equal where `graphs` and `task` are scored on the same examples, in the same order."""
    parts: list[object] = [task]
    for graph in graphs.values():
        roles = task.spec.get_split_roles(graph)
        held_out_roles = None if roles is None else roles * (roles >= SplitRole.VAL)
        parts += [graph.ids, graph.parts, held_out_roles, *task.spec.get_example_arrays(graph)]
    return compute_content_key(parts)


def compute_split_overlap(graphs: Mapping[str, TextGraph], task: AnyTask, role: SplitRole) -> float:
    """Return the probability that an example of `graphs` and `task` with `role` in one split has it in another."""
    graph_roles = [roles for roles in map(task.spec.get_split_roles, graphs.values()) if roles is not None]
    if len(graph_roles) < len(graphs):
        return task.spec.get_drawn_fraction(role)
    split_count = max(map(len, graph_roles))
    counts = np.concatenate([(roles == role).sum(0) * (split_count // len(roles)) for roles in graph_roles])
    return float((counts * (counts - 1)).sum() / max(1, counts.sum() * (split_count - 1)))
