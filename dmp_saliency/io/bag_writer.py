"""Writes messages to a ROS 2 bag, without ROS."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.rosbag2 import StoragePlugin, Writer

from dmp_saliency.io.bag_reader import load_typestore


class BagWriter(Writer):
    """Writes an MCAP bag with metadata version 8, the newest that Humble can play."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, version=8, storage_plugin=StoragePlugin.MCAP)
        self._connections_by_topic: dict[str, Any] = {}

    def add_message(
        self, topic: str, message_type: str, record_time: int, fields: Mapping[str, Any]
    ) -> None:
        """Write the message with these nested `fields`. `record_time` is in nanoseconds."""
        typestore = load_typestore()
        if topic not in self._connections_by_topic:
            connection = self.add_connection(topic, message_type, typestore=typestore)
            self._connections_by_topic[topic] = connection
        data = typestore.serialize_cdr(_build_message(message_type, fields), message_type)
        self.write(self._connections_by_topic[topic], record_time, data)


def _build_message(message_type: str, fields: Mapping[str, Any]) -> Any:
    typestore = load_typestore()
    _, definitions = typestore.fielddefs[message_type]
    values = (_build_field(definition, fields.get(name)) for name, definition in definitions)
    return typestore.types[message_type](*values)


def _build_field(definition: Any, value: Any) -> Any:
    """Return `value` in rosbags' representation, or ROS's default if it is None."""
    node_type, type_arguments = definition
    if node_type == Nodetype.NAME:
        return _build_message(type_arguments, value or {})
    if node_type == Nodetype.BASE:
        return {"string": "", "bool": False}.get(type_arguments[0], 0) if value is None else value
    element_definition, length = type_arguments
    element_node_type, element_arguments = element_definition
    if element_node_type == Nodetype.NAME or element_arguments[0] == "string":
        return [_build_field(element_definition, element) for element in value or ()]
    return np.asarray([0] * length if value is None else value, element_arguments[0])
