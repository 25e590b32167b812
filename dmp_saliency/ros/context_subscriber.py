"""Supplies a `FrameContextProvider` from TF, the robot descriptions and the exclusion topic."""

import threading
import time
from dataclasses import replace
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
from geometry_msgs.msg import PointStamped
from rclpy.node import Node
from sensor_msgs.msg import CompressedImage, Image

from dmp_saliency.errors import SaliencyError
from dmp_saliency.frame import Frame
from dmp_saliency.geometry.transforms import transform_points
from dmp_saliency.io.messages import decode_mask, get_stamp_ns
from dmp_saliency.io.topics import TF_TYPE, list_transport_topics
from dmp_saliency.ros.conversions import import_message_class
from dmp_saliency.ros.description_subscriber import DescriptionSubscriber
from dmp_saliency.ros.subscriptions import IMAGE_CLASSES, AdaptiveSubscription
from dmp_saliency.ros.tf_subscriber import TfSubscriber
from dmp_saliency.settings import Settings
from dmp_saliency.sync.frame_context import CONTEXT_TIMEOUT_S, FrameContextProvider
from dmp_saliency.sync.pairing import COLOR
from dmp_saliency.sync.robot_registry import DISCOVERY_TIMEOUT_S, RobotRegistry

POLL_INTERVAL_S = 0.002
"""While a frame waits. It adds to the latency; a shorter interval costs CPU."""
_discovery_start_times: WeakKeyDictionary[Node, float] = WeakKeyDictionary()
"""A node keeps its discovered publishers while inactive, so only its first activation waits."""


class ContextSubscriber:
    """`update_subscriptions` and `close` run in the executor's thread, and the rest in any."""

    def __init__(self, node: Node) -> None:
        self._node, self._provider, self._lock = node, FrameContextProvider(), threading.RLock()
        self._exclusion = AdaptiveSubscription(node, IMAGE_CLASSES, self._on_exclusion_mask)
        self._tf: TfSubscriber | None = None
        self._descriptions: DescriptionSubscriber | None = None
        self._tf_topic = self._description_topic = ""
        self._needs_dynamic_extrinsics = self._is_closed = False
        self._discovery_start_time = _discovery_start_times.setdefault(node, time.monotonic())
        try:
            self._tf_class = import_message_class(TF_TYPE)
        except ImportError:
            self._tf_class = None

    @property
    def robot_state(self) -> str:
        """The robot filter's state, for diagnostics."""
        if not self._tf_class:
            return "off: tf2_msgs is not installed"
        descriptions = self._descriptions
        if descriptions and descriptions.is_loading:
            return "loading a description"
        return self._provider.robots.state

    @property
    def is_initializing(self) -> bool:
        """Whether frames are held for DDS discovery, or for a description that is loading."""
        descriptions = self._descriptions
        if descriptions is None:
            return False
        # One description does not end the discovery: it may be the camera's and not the arm's.
        is_discovering = time.monotonic() - self._discovery_start_time < DISCOVERY_TIMEOUT_S
        return is_discovering or descriptions.is_loading

    @property
    def warnings(self) -> list[str]:
        """The warnings about the last frame."""
        return self._provider.warnings

    def update_subscriptions(self, settings: Settings, is_camera_subscribed: bool) -> None:
        """Match the subscriptions to `settings` and the publishers. Call this periodically."""
        with self._lock:
            self._apply_topic_names(settings)
            if self._descriptions:
                self._descriptions.update_subscription()
            if self._tf:
                has_robot = bool(self._descriptions and self._descriptions.publisher_count)
                self._tf.update_subscriptions(
                    bool(settings.target_frame) or has_robot or self._needs_dynamic_extrinsics
                )
        if settings.exclusion_topic:
            topics = list_transport_topics(settings.exclusion_topic, COLOR)
            self._exclusion.update_subscription(topics, is_camera_subscribed)
        else:
            self._exclusion.close()

    def close(self) -> None:
        """Destroy the subscriptions, and end the wait of any frame in `attach_context`."""
        self._exclusion.close()
        with self._lock:
            for subscriber in self._tf, self._descriptions:
                if subscriber:
                    subscriber.close()
            self._tf, self._descriptions, self._is_closed = None, None, True

    def attach_context(self, frame: Frame, settings: Settings, arrival_time: float) -> Frame:
        """See `FrameContextProvider.attach_context`. `arrival_time` is from `time.monotonic`.

        It blocks while a robot or a transform is still expected.
        """
        while True:
            with self._lock:
                if self._is_closed:
                    raise SaliencyError("the node was deactivated while this frame was waiting")
                self._take_transforms(frame)
                if not self._is_robot_pending(frame, settings):
                    may_retry = time.monotonic() - arrival_time < CONTEXT_TIMEOUT_S
                    if completed := self._provider.attach_context(frame, settings, may_retry):
                        break
            time.sleep(POLL_INTERVAL_S)
        if settings.target_frame and not self._tf_class:
            return replace(
                completed, why_no_3d="target_frame needs tf2_msgs, which is not installed"
            )
        return completed

    def transform_point(self, message: PointStamped, frame_id: str, stamp: int) -> np.ndarray:
        """Return the (3,) point in `frame_id` at `stamp`, in metres. Raises TransformError."""
        point = np.array([message.point.x, message.point.y, message.point.z])
        source_frame = message.header.frame_id or frame_id
        with self._lock:
            pose = self._provider.transforms.lookup_transform(frame_id, source_frame, stamp)
        return transform_points(pose, point)

    def _apply_topic_names(self, settings: Settings) -> None:
        """Replace the subscribers whose topics have changed, and discard what they received."""
        if not self._tf_class:
            return
        has_new_tf_topic = settings.tf_topic != self._tf_topic
        if has_new_tf_topic:
            if self._tf:
                self._tf.close()
            self._tf, self._tf_topic, self._provider = (
                None,
                settings.tf_topic,
                FrameContextProvider(),
            )
            if self._tf_topic:
                transforms = self._provider.transforms
                self._tf = TfSubscriber(self._node, self._tf_class, self._tf_topic, transforms)
        if has_new_tf_topic or settings.robot_description_topic != self._description_topic:
            if self._descriptions:
                self._descriptions.close()
            self._descriptions, self._description_topic = None, settings.robot_description_topic
            self._provider.robots = RobotRegistry(self._provider.transforms)
            if self._description_topic:
                self._descriptions = DescriptionSubscriber(
                    self._node, self._description_topic, self._provider.robots
                )

    def _take_transforms(self, frame: Frame) -> None:
        if self._tf:
            self._tf.take_transforms(frame.stamp or 0)
        self._provider.update_clock(frame.stamp or 0)
        if frame.depth_camera and not self._provider.transforms.are_connected(
            frame.frame_id, frame.depth_camera.frame_id
        ):
            self._needs_dynamic_extrinsics = True

    def _is_robot_pending(self, frame: Frame, settings: Settings) -> bool:
        if self._descriptions is None:
            return False
        is_pending = self._descriptions.is_robot_pending(frame.frame_id, settings.frame_prefix)
        return is_pending or self.is_initializing

    def _on_exclusion_mask(self, message: Image | CompressedImage) -> None:
        with self._lock:
            self._provider.add_exclusion_mask(get_stamp_ns(message), partial(decode_mask, message))
