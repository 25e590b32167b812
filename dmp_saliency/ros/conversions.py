"""Converts the field dictionaries of `dmp_saliency.outputs` to rclpy messages."""

import array
import importlib
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from dmp_saliency.io.messages import make_image_fields


@cache
def import_message_class(message_type: str) -> Any:
    """Return the class of 'package/Name' or 'package/msg/Name'. Raises ImportError if absent."""
    package, *_, name = message_type.split("/")
    return getattr(importlib.import_module(f"{package}.msg"), name)


def build_message(message_type: str, fields: Mapping[str, Any]) -> Any:
    """Build a message of `message_type` from nested dictionaries and lists."""
    message_class = import_message_class(message_type)
    field_types = message_class.get_fields_and_field_types()
    return message_class(
        **{name: _convert_field(field_types[name], value) for name, value in fields.items()}
    )


def build_image_message(image: np.ndarray, header: Header) -> Image:
    """Return an (H, W) or (H, W, 3) array as an Image."""
    return build_message("sensor_msgs/Image", {"header": header, **make_image_fields(image)})


def _convert_field(field_type: str, value: Any) -> Any:
    if isinstance(value, dict):
        return build_message(field_type, value)
    if isinstance(value, list):
        element_type = field_type.removeprefix("sequence<").removesuffix(">")
        return [_convert_field(element_type, element) for element in value]
    if isinstance(value, np.ndarray):
        # Humble checks every element of anything but an array.array, at 60 ms an image.
        buffer = array.array("B")
        buffer.frombytes(value.data)
        return buffer
    return value
