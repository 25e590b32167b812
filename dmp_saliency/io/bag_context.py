"""Supplies a `FrameContextProvider` from a bag, as `ContextSubscriber` does from live topics."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from dmp_saliency.errors import InputError
from dmp_saliency.io.bag_reader import BagReader
from dmp_saliency.io.bag_topics import BagTopics
from dmp_saliency.io.messages import decode_mask, decode_tf_message, get_stamp_ns
from dmp_saliency.io.realsense_bag import DEPTH_FRAME, read_extrinsics
from dmp_saliency.robot.urdf import read_robot_name
from dmp_saliency.settings import Settings
from dmp_saliency.sync.frame_context import FrameContextProvider
from dmp_saliency.sync.robot_registry import DISCOVERY_TIMEOUT_S

TF_PRELOAD_DURATION_S = 1.0
"""The start of /tf is read in advance, so that the first frames find the robot in the tree."""


class BagContext:
    """Loads the start of each latched topic in advance, as the node waits for those to arrive."""

    def __init__(self, reader: BagReader, topics: BagTopics, settings: Settings) -> None:
        self.provider = FrameContextProvider()
        self._bag_topics = topics
        color_frame, depth_frame = (
            reader.read_first_message(topic).header.frame_id
            for topic in (topics.color, topics.depth)
        )
        needs_extrinsics = topics.depth_info is not None and color_frame != depth_frame
        needs_dynamic_tf = bool(topics.descriptions or settings.target_frame or needs_extrinsics)
        dynamic_tf = topics.dynamic_tf if needs_dynamic_tf else []
        self.topics = [*topics.descriptions, *topics.static_tf, *dynamic_tf, topics.exclusion]
        """The topics whose messages `add_message` takes."""

        self._preload_descriptions(reader)
        self._preload_static_transforms(reader)
        for topic, message in _read_initial_messages(reader, dynamic_tf, TF_PRELOAD_DURATION_S):
            self.add_message(topic, message)
        if topics.realsense_color and topics.realsense_depth:
            extrinsics = read_extrinsics(reader, topics.realsense_color, topics.realsense_depth)
            if extrinsics:
                self.provider.transforms.add_transform(
                    color_frame, DEPTH_FRAME, 0, extrinsics, True
                )

    def add_message(self, topic: str, message: Any) -> None:
        """Pass a message from one of `topics` to the provider."""
        if topic == self._bag_topics.exclusion:
            self.provider.add_exclusion_mask(get_stamp_ns(message), partial(decode_mask, message))
        elif topic in self._bag_topics.descriptions:
            self.provider.add_description(message.data, topic)
        else:
            is_static = topic in self._bag_topics.static_tf
            for transform in decode_tf_message(message):
                self.provider.transforms.add_transform(*transform, is_static)

    def _preload_descriptions(self, reader: BagReader) -> None:
        """Load each robot's first description, if it was recorded during discovery."""
        first_urdfs: dict[tuple[str, str], str] = {}
        topics = self._bag_topics.descriptions
        for topic, message in _read_initial_messages(reader, topics, DISCOVERY_TIMEOUT_S):
            robot_name = ""
            with suppress(InputError):  # `add_description` reports it.
                robot_name = read_robot_name(message.data)
            first_urdfs.setdefault((topic, robot_name), message.data)
        for (topic, _), urdf in first_urdfs.items():
            self.provider.add_description(urdf, topic)

    def _preload_static_transforms(self, reader: BagReader) -> None:
        """Load each frame's first static transform, and other parents recorded during discovery."""
        first_record_times: dict[str, int] = {}
        loaded_edges = set()
        for _, record_time, message in reader.read_messages(self._bag_topics.static_tf):
            for parent, child, stamp, value in decode_tf_message(message):
                delay_s = (record_time - first_record_times.setdefault(child, record_time)) / 1e9
                if delay_s <= DISCOVERY_TIMEOUT_S and (parent, child) not in loaded_edges:
                    loaded_edges.add((parent, child))
                    self.provider.transforms.add_transform(parent, child, stamp, value, True)


def _read_initial_messages(
    reader: BagReader, topics: list[str], duration_s: float
) -> Iterator[tuple[str, Any]]:
    """Yield the topic and message for the first `duration_s` of `topics`."""
    start_time = None
    for topic, record_time, message in reader.read_messages(topics):
        start_time = record_time if start_time is None else start_time
        if record_time - start_time > duration_s * 1e9:
            return
        yield topic, message
