"""The positive class of a label with two classes."""

import numpy as np

from nodelore.pipeline.errors import ConfigError, suggest_choice
from nodelore.pipeline.graph import Labels, SplitRole


def find_positive_index(labels: Labels, positive_class: str | None) -> int | None:
    """Return the index in `labels.classes` of `positive_class`, or None unless `labels` are binary.

    The default is the rarer class in training. A tie is broken by validation, and then by taking the last class.

    Raises:
        ConfigError: If `positive_class` is set, and is not one of two classes.
    """
    if labels.is_numeric or labels.multilabel or len(labels.classes) > 2:
        if positive_class is not None:
            raise ConfigError(f'positive_class is "{positive_class}", but the label is not binary. Remove it.')
        return None
    if len(labels.classes) < 2:
        return None
    if positive_class is None:
        roles = SplitRole.TRAIN, SplitRole.VAL
        counts = np.stack([np.bincount(labels.codes[labels.select_rows(0, role)], minlength=2) for role in roles], 1)
        return int(counts[1].tolist() <= counts[0].tolist())
    names = [str(value) for value in labels.classes.to_pylist()]
    for normalize in (str, lambda name: name.casefold().removesuffix(".0")):
        if normalize(positive_class) in (keys := [*map(normalize, names)]):
            return keys.index(normalize(positive_class))
    raise ConfigError(f'positive_class "{positive_class}" is not a class. {suggest_choice(positive_class, names)}')
