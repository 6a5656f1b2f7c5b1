"""The base class of every component's config, and the conversion of validation errors."""

from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, model_validator

from nodelore.pipeline.errors import ConfigError, suggest_choice


class Settings(BaseModel):
    """Frozen settings that reject unknown keys. A field's docstring is its help text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True, allow_inf_nan=False
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, dict):
            valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in value:
                if key not in valid_keys and key not in cls.model_fields:
                    raise ValueError(f'unknown key "{key}". {suggest_choice(str(key), valid_keys)}')
        return value


def parse_settings[T](settings_type: type[T] | Any, value: Any, location: str = "") -> T:
    """Validate `value` as `settings_type`, or raise a ConfigError that names `location` and the first invalid key."""
    try:
        return TypeAdapter(settings_type).validate_python(value)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(str(part) for part in details["loc"])
        message = details["msg"].removeprefix("Value error, ")
        raise ConfigError(": ".join(filter(None, [location, key, message]))) from None
