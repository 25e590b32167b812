"""Loads recipes from YAML files, with overrides and stages."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from dmp_saliency.errors import InputError
from dmp_training.config.recipe import Recipe


def load_stages(path: Path, overrides: Sequence[str] = ()) -> list[Recipe]:
    """Return one recipe for each entry of `stages`, or just one.

    Overrides have the form `section.key=value`. Raises InputError for an invalid file or override.
    """
    try:
        base = yaml.safe_load(path.read_bytes())
        if not isinstance(base, dict):
            raise InputError("it must hold keys and values, such as 'epochs: 10'")
        stages = base.pop("stages", [{}])
        if not (isinstance(stages, list) and stages and all(isinstance(s, dict) for s in stages)):
            raise InputError("stages must be a list, each entry with the keys that it changes")
        parsed_overrides = [_parse_override(override) for override in overrides]
        return [
            Recipe.model_validate(_apply_overrides(base, [*stage.items(), *parsed_overrides]))
            for stage in stages
        ]
    except (OSError, yaml.YAMLError, InputError) as error:
        raise InputError(f"{path}: {error}") from error
    except ValidationError as error:
        raise InputError(f"{path}: {_format_validation_error(error)}") from error


def _format_validation_error(error: ValidationError) -> str:
    messages = []
    for detail in error.errors():
        key = ".".join(map(str, detail["loc"]))
        message = detail["msg"].removeprefix("Value error, ")
        messages.append(f"{key}: {message}" if key else message)
    return "; ".join(messages)


def _parse_override(override: str) -> tuple[str, Any]:
    dotted_key, separator, value = override.partition("=")
    if not separator:
        raise InputError(f"--set '{override}' must have the form key=value")
    return dotted_key, yaml.safe_load(value)


def _apply_overrides(base: dict[str, Any], overrides: list[tuple[str, Any]]) -> dict[str, Any]:
    settings = copy.deepcopy(base)
    for dotted_key, value in overrides:
        *section_names, key = str(dotted_key).split(".")
        section = settings
        for section_name in section_names:
            section = section.setdefault(section_name, {})
            if not isinstance(section, dict):
                raise InputError(f"{dotted_key}: {section_name} is a value, not a section")
        section[key] = copy.deepcopy(value)
    return settings
