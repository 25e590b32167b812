"""The base class of every section of a recipe."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from dmp_saliency.errors import describe_unknown_name


class Section(BaseModel):
    """Immutable settings. An unknown key is an error that names the nearest valid one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(describe_unknown_name("key", key, cls.model_fields))
        return values
