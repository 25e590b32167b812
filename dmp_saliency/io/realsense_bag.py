"""The calibration in a ROS 1 bag from the RealSense SDK or Viewer, which has no TF.

A stream's topics are under /device_<n>/sensor_<n>/<Color|Depth|Infrared>_<n>. Both images have the
frame_id '0', although depth is not registered to colour.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from dmp_saliency.geometry.transforms import (
    convert_matrix_to_quaternion,
    convert_quaternion_to_matrix,
    invert_transform,
    make_transform,
)
from dmp_saliency.io.bag_reader import BagReader
from dmp_saliency.io.messages import decode_transform

IMAGE_TOPIC_PATTERN = re.compile(
    r"(?P<stream>(?P<sensor>/device_\d+/sensor_\d+)/(?P<type>[A-Za-z]+)_\d+)/image/data"
)
DEPTH_FRAME = "realsense_depth_optical_frame"
"""Replaces the depth images' frame_id."""


class RealSenseTopics(NamedTuple):
    """The calibration topics of one image stream. Those that the bag lacks are None."""

    camera_info: str
    extrinsics: str | None
    depth_units: str | None


def is_auxiliary_stream(topic: str) -> bool:
    """Return whether `topic` is an SDK image stream other than colour and depth."""
    match = IMAGE_TOPIC_PATTERN.fullmatch(topic)
    return match is not None and match["type"] not in ("Color", "Depth")


def find_realsense_topics(image_topic: str, topics: Collection[str]) -> RealSenseTopics | None:
    """Return the calibration topics of `image_topic`, or None unless it is an SDK stream."""
    match = IMAGE_TOPIC_PATTERN.fullmatch(image_topic)
    if match is None or (info_topic := f"{match['stream']}/info/camera_info") not in topics:
        return None

    def find_topic(pattern: str) -> str | None:
        return next((topic for topic in topics if re.fullmatch(pattern, topic)), None)

    return RealSenseTopics(
        info_topic,
        find_topic(rf"{match['stream']}/tf/\d+"),
        find_topic(rf"{match['sensor']}/option/Depth[ _]Units/value"),
    )


def read_extrinsics(
    reader: BagReader, color: RealSenseTopics, depth: RealSenseTopics
) -> tuple[float, ...] | None:
    """Return the depth camera's pose in the colour camera as in `decode_transform`, or None."""
    groups = {(topic or "").rpartition("/")[2] for topic in (color.extrinsics, depth.extrinsics)}
    if len(groups) > 1 or "" in groups:
        return None
    # Each tf/<group> message is the pose of the group's reference stream in the stream's frame.
    reference_in_color, reference_in_depth = (
        _read_pose(reader, stream.extrinsics) for stream in (color, depth)
    )
    pose = reference_in_color @ invert_transform(reference_in_depth)
    return *pose[:3, 3].tolist(), *convert_matrix_to_quaternion(pose[:3, :3])


def _read_pose(reader: BagReader, topic: str | None) -> np.ndarray:
    value = decode_transform(reader.read_first_message(topic))
    return make_transform(convert_quaternion_to_matrix(value[3:]), value[:3])
