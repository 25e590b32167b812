"""Subscriptions that match the message type and QoS of a topic's publishers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rclpy.exceptions import InvalidTopicNameException
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.validate_topic_name import validate_topic_name
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from dmp_saliency.errors import InputError
from dmp_saliency.io.topics import CAMERA_INFO_TYPE, COMPRESSED_TYPE, IMAGE_TYPE, IMAGE_TYPES
from dmp_saliency.ros.health import TopicState

IMAGE_CLASSES = {IMAGE_TYPE: Image, COMPRESSED_TYPE: CompressedImage}
INFO_CLASSES = {CAMERA_INFO_TYPE: CameraInfo}
QUEUE_DEPTH = 5
LATCHED_QUEUE_DEPTH = 100
"""The latched messages of all publishers arrive at once, and share one queue."""


class _SubscriptionOptions(NamedTuple):
    topic: str
    message_type: str
    is_reliable: bool
    durabilities: frozenset[DurabilityPolicy]


class AdaptiveSubscription:
    """A subscription to whichever of `message_classes`, keyed by type name, is published.

    A reliable subscriber receives nothing from a best-effort publisher, and a best-effort one loses
    most large images, so neither is a safe default. Latched messages are received only if
    `may_latch`, because a latched image would be stale.
    """

    def __init__(
        self,
        node: Node,
        message_classes: dict[str, Any],
        callback: Callable[[Any], None],
        may_latch: bool = False,
    ) -> None:
        self._node, self._message_classes, self._callback = node, message_classes, callback
        self._may_latch = may_latch
        self._subscriptions: list[Any] = []
        self._options: _SubscriptionOptions | None = None

    def update_subscription(self, names: Sequence[str], subscribe: bool) -> TopicState:
        """Select the first of `names` that has a publisher, and subscribe to it if `subscribe`."""
        if not subscribe:
            self.close()
        for name in names:
            topic = self._node.resolve_topic_name(name)
            endpoints = self._node.get_publishers_info_by_topic(topic)
            if publishers := [e for e in endpoints if e.topic_type in self._message_classes]:
                if subscribe:
                    self._subscribe_to(topic, publishers)
                return TopicState(topic, has_publisher=True)
        return TopicState(self._node.resolve_topic_name(names[0]), has_publisher=False)

    def close(self) -> None:
        """Destroy the subscription."""
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)
        self._subscriptions, self._options = [], None

    def _subscribe_to(self, topic: str, publishers: list[Any]) -> None:
        profiles = [publisher.qos_profile for publisher in publishers]
        is_reliable = all(p.reliability == ReliabilityPolicy.RELIABLE for p in profiles)
        latched, volatile = DurabilityPolicy.TRANSIENT_LOCAL, DurabilityPolicy.VOLATILE
        # No single durability receives both a latched message and a volatile publisher's messages.
        durabilities = frozenset(
            latched if self._may_latch and profile.durability == latched else volatile
            for profile in profiles
        )
        options = _SubscriptionOptions(topic, publishers[0].topic_type, is_reliable, durabilities)
        if options == self._options:
            return
        self.close()
        message_class = self._message_classes[options.message_type]
        reliability = ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT
        for durability in durabilities:
            depth = LATCHED_QUEUE_DEPTH if durability == latched else QUEUE_DEPTH
            qos = QoSProfile(depth=depth, reliability=reliability, durability=durability)
            self._subscriptions.append(
                self._node.create_subscription(message_class, topic, self._callback, qos)
            )
        self._options = options


def check_topic_name(parameter: str, name: str) -> None:
    """Raise InputError, naming `parameter`, unless `name` is a topic name without substitutions."""
    try:
        validate_topic_name(name)
        if "//" in name or "{" in name:
            raise InputError(f"{parameter} '{name}' is not a plain topic name")
    except InvalidTopicNameException as error:
        raise InputError(f"{parameter}: {error}") from error


def list_published_image_topics(node: Node) -> list[str]:
    """Return the image topics that have a publisher, except the outputs of `node`."""
    output_prefix = f"{node.get_fully_qualified_name()}/"
    return [
        name
        for name, message_types in sorted(node.get_topic_names_and_types())
        if set(message_types) & set(IMAGE_TYPES)
        and not name.startswith(output_prefix)
        and node.count_publishers(name)
    ]
