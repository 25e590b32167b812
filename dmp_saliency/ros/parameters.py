"""Exposes `Settings` as a node's parameters."""

import itertools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rcl_interfaces.msg import (
    FloatingPointRange,
    IntegerRange,
    ParameterDescriptor,
    SetParametersResult,
)
from rclpy.exceptions import ParameterException
from rclpy.node import Node
from rclpy.parameter import Parameter

from dmp_saliency.errors import InputError
from dmp_saliency.io.parameter_file import check_node_is_addressed, is_ros_parameter
from dmp_saliency.ros.subscriptions import check_topic_name
from dmp_saliency.settings import SPECS, Settings, describe_unknown_setting


class NodeParameters:
    """Declares the parameters, and keeps `settings` current. Raises InputError for an invalid one.

    `apply_settings` receives new settings before they take effect, and may raise InputError to
    reject them.
    """

    def __init__(self, node: Node, apply_settings: Callable[[Settings], None]) -> None:
        self._apply_settings = apply_settings
        # Node has no getter for its overrides, and declaring them automatically raises on `[]`.
        # Its rcl handle has one, from Humble to Rolling.
        with node.handle:
            overrides = node.handle.get_parameters(Parameter)
        override_names = [name for name in overrides if not is_ros_parameter(name)]
        # An unknown name is not an error, since a /** section may be meant for other nodes too.
        self.warnings = [
            describe_unknown_setting(name) for name in override_names if name not in SPECS
        ]
        self.settings = _validate_topics(_declare_parameters(node))
        check_unlocked(self.settings)
        for flag, path in itertools.pairwise(sys.argv):
            if flag == "--params-file":
                check_node_is_addressed(Path(path), node.get_fully_qualified_name())
        node.add_on_set_parameters_callback(self._handle_change)

    def _handle_change(self, parameters: list[Parameter]) -> SetParametersResult:
        values = {entry.name: entry.value for entry in parameters if entry.name in SPECS}
        try:
            settings = _validate_topics(self.settings.replace_values(values))
            self._apply_settings(settings)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings = settings
        return SetParametersResult(successful=True)


def check_unlocked(settings: Settings) -> None:
    """Raise InputError unless `target_id` is 0, as it must be before any object is tracked."""
    if settings.target_id:
        raise InputError(
            f"target_id={settings.target_id} is not the id of a tracked object: ids exist only "
            "after the configured node has processed a frame"
        )


def _declare_parameters(node: Node) -> Settings:
    """Declare one parameter for each setting, and return their values after the overrides."""
    defaults, values = Settings(), {}
    for name, spec in SPECS.items():
        default = getattr(defaults, name)
        descriptor = _build_descriptor(name, default)
        try:
            parameter = node.declare_parameter(name, None if default == () else default, descriptor)
        except ParameterException as error:
            raise InputError(f"{name} must be from {spec.constraint}: {error}") from error
        values[name] = parameter.value
    return defaults.replace_values(values)


def _validate_topics(settings: Settings) -> Settings:
    for name in SPECS:
        topic = getattr(settings, name)
        if name in ("color_topic", "depth_topic") or (name.endswith("_topic") and topic):
            check_topic_name(name, topic)
    return settings


def _build_descriptor(name: str, default: Any) -> ParameterDescriptor:
    spec = SPECS[name]
    # Dynamic typing accepts `1` for `1.0`. `Settings` validates the types.
    descriptor = ParameterDescriptor(
        description=spec.description, additional_constraints=spec.constraint, dynamic_typing=True
    )
    if spec.limits and isinstance(default, float):
        low, high = map(float, spec.limits)
        descriptor.floating_point_range = [FloatingPointRange(from_value=low, to_value=high)]
    elif spec.limits:
        low, high = map(int, spec.limits)
        descriptor.integer_range = [IntegerRange(from_value=low, to_value=high, step=1)]
    return descriptor
