"""The base of every config section."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from vidgraph.schemas.errors import suggest


class Settings(BaseModel):
    """Frozen, and strict about keys: a mistyped one is refused with the nearest valid one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        # `min-score` is how the flag is spelled, so people type it in YAML too.
        values = {str(key).strip().lower().replace("-", "_"): v for key, v in values.items()}
        for key in values:
            section, dot, inner = key.partition(".")
            if dot and section in cls.model_fields:
                raise ValueError(f"write {key!r} as a section: `{section}: {{{inner}: ...}}`.")
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
        return values
