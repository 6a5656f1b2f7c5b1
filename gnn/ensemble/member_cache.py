"""Shares fitted ensemble members between jobs that differ only in settings that no member is fitted with."""

from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from copy import copy
from functools import lru_cache

from nodelore.gnn.ensemble.base import EnsembleMember, TrainingExamples

type FittedMembers = dict[Hashable, EnsembleMember]

member_cache_enabled: ContextVar[bool] = ContextVar("member_cache_enabled", default=False)
"""Whether jobs share members. It is off by default, since the key hashes all features."""
current_members: ContextVar[FittedMembers | None] = ContextVar("current_members", default=None)
"""The shared members of the split that is being fitted, or None."""


@lru_cache(maxsize=2)
def get_split_members(inputs_key: str) -> dict[int, FittedMembers]:
    """Return this process's mutable store of the members for `inputs_key`, by split index."""
    return {}


def fit_or_reuse_member(member: EnsembleMember, examples: Sequence[TrainingExamples]) -> EnsembleMember:
    """Return `member` fitted to `examples`, or a shared equivalent with the settings and kernels of `member`."""
    fitted_members, key = current_members.get(), (type(member), member.domain_index)
    if fitted_members and key in fitted_members:
        shared = copy(fitted_members[key])
        shared.model_config, shared.kernels = member.model_config, member.kernels
        return shared
    member.fit(examples)
    if fitted_members is not None:
        fitted_members[key] = member
    return member
