"""The trial count and time budget of `tune`."""

import math
import re
from typing import Any, Self

from pydantic import PositiveFloat, PositiveInt, field_validator

from nodelore.pipeline.settings import Settings, parse_settings

_DEFAULT_TRIAL_COUNT = 30
_SECONDS_BY_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


class TuningLimits(Settings):
    trials: PositiveInt | None = None
    """The total number of trials, including those of earlier calls."""
    timeout: PositiveFloat | None = None
    """Seconds for this call."""

    @classmethod
    def from_arguments(cls, trials: int | None, timeout: float | str | None) -> Self:
        """Validate the `trials` and `timeout` arguments of `tune`, raising `ConfigError`."""
        return parse_settings(cls, {"trials": trials, "timeout": timeout})

    @field_validator("timeout", mode="before")
    @classmethod
    def _parse_duration(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if not (match := re.fullmatch(r"(\d*\.?\d+) ?([a-z]*)", value)) or match[2] not in _SECONDS_BY_UNIT:
            raise ValueError(f'"{value}" is not a duration. Write it as 90s, 10m or 2h')
        return float(match[1]) * _SECONDS_BY_UNIT[match[2]]

    @property
    def max_trials(self) -> float:
        return self.trials or (math.inf if self.timeout else _DEFAULT_TRIAL_COUNT)
