"""Reads a ROS parameter file into `Settings`, by the rules of rcl's parser."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from dmp_saliency.errors import InputError
from dmp_saliency.settings import SPECS, Settings, describe_unknown_setting

NODE_NAME = "saliency"
BUILTIN_PARAMETERS = ("use_sim_time", "qos_overrides", "start_type_description_service")
BOOLEAN_BY_SPELLING = {
    spelling: value
    for value, words in ((True, ("y", "yes", "true", "on")), (False, ("n", "no", "false", "off")))
    for word in words
    for spelling in (word, word.capitalize(), word.upper())
}
Section = tuple[str, dict[str, Any]]
"""A node name, which may have wildcards, and its parameters."""
logger = logging.getLogger(__name__)


def is_ros_parameter(name: str) -> bool:
    """Return whether every ROS node declares this parameter."""
    return str(name).split(".")[0] in BUILTIN_PARAMETERS


def read_parameter_file(path: Path) -> Settings:
    """Return the settings of a node named saliency, in any namespace. Raises InputError."""
    try:
        values = {}
        for pattern, parameters in _select_node_sections(read_sections(path)):
            for name, value in parameters.items():
                if is_ros_parameter(name):
                    continue
                if name in SPECS or pattern.endswith(NODE_NAME):
                    values[name] = value
                else:  # a wildcard section may hold another node's parameters
                    logger.warning("%s: %s", path, describe_unknown_setting(name))
        return Settings().replace_values(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def check_node_is_addressed(path: Path, node_name: str) -> None:
    """Raise InputError if the file has this package's parameters, but none for `node_name`."""
    patterns = [
        pattern for pattern, parameters in read_sections(path) if _has_mostly_settings(parameters)
    ]
    if patterns and not any(_matches_node_name(pattern, node_name) for pattern in patterns):
        raise InputError(
            f"{path} has its parameters under '{patterns[0]}', which is not this node, "
            f"{node_name}: name the section '{node_name}' or '/**'"
        )


def read_sections(path: Path) -> list[Section]:
    """Return a file's sections in the order in which they apply. Raises InputError."""
    try:
        root = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(str(error)) from error
    # rcl merges sections of one name into the first, whereas a YAML loader keeps only the last.
    merged: dict[str, dict[str, Any]] = {}
    for pattern, parameters in _iterate_sections(root, ""):
        merged.setdefault(pattern, {}).update(parameters)
    return list(merged.items())


def _select_node_sections(sections: list[Section]) -> list[Section]:
    """Return the sections for `NODE_NAME`. Raises InputError for none, or for several nodes."""
    selected = [
        (pattern, parameters)
        for pattern, parameters in sections
        if pattern.split("/")[-1] in ("**", "*", NODE_NAME)
    ]
    if not selected:
        raise InputError(f"it has no ros__parameters under '{NODE_NAME}' or '/**'")
    node_names = [pattern for pattern, _ in selected if "*" not in pattern]
    if len(node_names) > 1:
        raise InputError(
            f"it configures several nodes ({', '.join(node_names)}): pass a file with one"
        )
    return selected


def _has_mostly_settings(parameters: dict[str, Any]) -> bool:
    """Other nodes may also have a `threshold`, so over half of the names must be settings."""
    names = [name for name in parameters if not is_ros_parameter(name)]
    return 2 * sum(name in SPECS for name in names) > len(names)


def _matches_node_name(pattern: str, node_name: str) -> bool:
    wildcards = {"*": r"/\w+", "**": r"(/\w+)*"}
    parts = (wildcards.get(part, f"/{re.escape(part)}") for part in pattern.split("/")[1:])
    return bool(re.fullmatch("".join(parts), node_name))


def _iterate_sections(node: yaml.Node | None, prefix: str) -> Iterator[Section]:
    for key, child in node.value if isinstance(node, yaml.MappingNode) else ():
        if key.value == "ros__parameters" and isinstance(child, yaml.MappingNode):
            yield prefix, {str(name.value): _parse_value(value) for name, value in child.value}
        elif str(key.value) in SPECS and not isinstance(child, yaml.MappingNode):
            raise InputError(
                f"'{key.value}' on line {key.start_mark.line + 1} is not under ros__parameters: "
                "check its indentation, and that key's two underscores"
            )
        else:
            yield from _iterate_sections(child, f"{prefix}/{str(key.value).strip('/')}")


def _parse_value(node: yaml.Node) -> Any:
    """Parse numbers as C does: 1e-2 is a float, whereas YAML 1.1 makes it a string."""
    if isinstance(node, yaml.SequenceNode):
        return [_parse_value(item) for item in node.value]
    if not isinstance(node, yaml.ScalarNode):
        return {}
    text = node.value
    if node.style in ("'", '"') or "_" in text:
        return text
    if text in BOOLEAN_BY_SPELLING:
        return BOOLEAN_BY_SPELLING[text]
    is_octal = re.fullmatch(r"[-+]?0\d+", text)
    with suppress(ValueError):
        return int(text, 8 if is_octal else 0)
    with suppress(ValueError):
        return float(text)
    return text
