"""Subscribes to a camera's images and camera infos, and pairs the images."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from dmp_saliency.frame import DepthCamera
from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.io.messages import decode_depth_camera, decode_intrinsics, get_stamp_ns
from dmp_saliency.io.share import find_config_directory
from dmp_saliency.io.topics import (
    get_camera_info_topic,
    get_depth_info_topic,
    list_transport_topics,
)
from dmp_saliency.ros.health import HealthMonitor, TopicState
from dmp_saliency.ros.subscriptions import IMAGE_CLASSES, INFO_CLASSES, AdaptiveSubscription
from dmp_saliency.settings import Settings
from dmp_saliency.sync.pairing import COLOR, DEPTH, ImagePair, StampSynchronizer

CAMERA_INFO_TIMEOUT_S = 1.0
"""After subscribing to depth's camera info, pairs are dropped until it arrives or this expires.
Without it, the first pairs could not be registered."""


class SyncedFrame(NamedTuple):
    """A pair of image messages, with the camera infos that were current."""

    pair: ImagePair
    camera_info: CameraInfo | None
    intrinsics: Intrinsics | None
    arrival_time: float
    """Seconds on a steady clock."""
    depth_camera: DepthCamera | None = None


class CameraSubscriber:
    """Calls `on_frame` with each pair of colour and depth images."""

    def __init__(
        self, node: Node, settings: Settings, on_frame: Callable[[SyncedFrame], None]
    ) -> None:
        self._node, self._on_frame = node, on_frame
        self.synchronizer = StampSynchronizer(settings.max_stamp_skew)
        self.health = HealthMonitor(
            time.monotonic(), self.synchronizer, str(find_config_directory() / "fastdds.xml")
        )
        self.links: dict[str, TopicState] = {}
        """The selected image topic of each stream."""
        self._image_subscriptions = {
            stream: AdaptiveSubscription(node, IMAGE_CLASSES, partial(self._on_image, stream))
            for stream in (COLOR, DEPTH)
        }
        self._info_subscriptions = {
            stream: AdaptiveSubscription(
                node, INFO_CLASSES, partial(self._on_camera_info, stream), may_latch=True
            )
            for stream in (COLOR, DEPTH)
        }
        self._camera_infos: dict[str, CameraInfo] = {}
        self._configured_topics: tuple[str, str, str] | None = None
        self._depth_info_topic: str | None = None
        self._camera_info_deadline: float | None = None
        self._trust_stamps = False

    def update_subscriptions(self, settings: Settings, is_requested: bool) -> bool:
        """Match the subscriptions to `settings` and the publishers; return whether subscribed.

        `is_requested` says whether anything needs frames now.
        """
        # Resolved first, so that the camera info topic follows a remapped colour topic.
        color_topic = self._node.resolve_topic_name(settings.color_topic)
        depth_topic = self._node.resolve_topic_name(settings.depth_topic)
        info_topic = settings.camera_info_topic or get_camera_info_topic(color_topic)
        if self._configured_topics != (color_topic, depth_topic, info_topic):
            self.close()
            self._configured_topics, is_requested = (color_topic, depth_topic, info_topic), True
        self.synchronizer.max_skew = settings.max_stamp_skew
        self._trust_stamps = settings.trust_stamps
        is_idle = self.health.update_idle_state(time.monotonic(), self.links, is_requested)
        if is_idle:
            self.synchronizer.reset()
        self._info_subscriptions[COLOR].update_subscription([info_topic], not is_idle)
        for stream, topic in (COLOR, color_topic), (DEPTH, depth_topic):
            self.links[stream] = self._image_subscriptions[stream].update_subscription(
                list_transport_topics(topic, stream), not is_idle
            )
        if self.links[DEPTH].has_publisher:
            self._update_depth_info(color_topic, not is_idle)
        return not is_idle

    def close(self) -> None:
        """Destroy the subscriptions, and drop the queued images and the camera infos."""
        for subscription in *self._image_subscriptions.values(), *self._info_subscriptions.values():
            subscription.close()
        self.synchronizer.reset()
        self._camera_infos.clear()
        self._camera_info_deadline = None

    def _update_depth_info(self, color_topic: str, subscribe: bool) -> None:
        """Follow the selected depth topic, which may change between aligned and raw depth."""
        subscription = self._info_subscriptions[DEPTH]
        topic = get_depth_info_topic(self.links[DEPTH].topic, color_topic)
        if topic != self._depth_info_topic:
            subscription.close()
            self.synchronizer.clear_queues()
            self._camera_infos.pop(DEPTH, None)
            self._depth_info_topic, self._camera_info_deadline = topic, None
        if topic and subscription.update_subscription([topic], subscribe).has_publisher:
            deadline = time.monotonic() + CAMERA_INFO_TIMEOUT_S
            self._camera_info_deadline = self._camera_info_deadline or deadline

    def _on_camera_info(self, stream: str, message: CameraInfo) -> None:
        self._camera_infos[stream] = message

    def _on_image(self, stream: str, message: Image | CompressedImage) -> None:
        now = time.monotonic()
        self.health.arrivals[stream].add_sample(now)
        arrival = None if self._trust_stamps else self._node.get_clock().now().nanoseconds
        for pair in self.synchronizer.add_message(stream, get_stamp_ns(message), message, arrival):
            self.health.pairs.add_sample(now)
            color_info, depth_info = self._camera_infos.get(COLOR), self._camera_infos.get(DEPTH)
            if not (color_info and depth_info) and now < (self._camera_info_deadline or 0.0):
                continue
            intrinsics = decode_intrinsics(color_info, self.links[COLOR].topic)
            depth_camera = decode_depth_camera(depth_info, self.links[DEPTH].topic)
            self._on_frame(SyncedFrame(pair, color_info, intrinsics, now, depth_camera))
