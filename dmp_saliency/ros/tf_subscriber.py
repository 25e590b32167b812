"""Fills a `TransformBuffer` from /tf and /tf_static."""

import time
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.serialization import deserialize_message

from dmp_saliency.io.messages import decode_tf_message
from dmp_saliency.io.topics import STATIC_TF_SUFFIX
from dmp_saliency.ros.tf_decimation import decimate_tf_messages
from dmp_saliency.sync.robot_registry import DISCOVERY_TIMEOUT_S
from dmp_saliency.sync.transform_buffer import TransformBuffer

TF_QUEUE_DEPTH = 2000
"""Two seconds at 1 kHz. More takes memory, and time at the first frame after a pause."""


class PolledCallbackGroup(CallbackGroup):  # type: ignore[misc]
    """Keeps the executor from waking for each message, which at 1 kHz would take half a core."""

    def can_execute(self, entity: Any) -> bool:
        """Return False, so that the executor never runs `entity`."""
        return False


class TfSubscriber:
    """Polls `topic` and its static counterpart. It is not thread-safe."""

    def __init__(
        self, node: Node, message_class: Any, topic: str, transforms: TransformBuffer
    ) -> None:
        self._node, self._message_class, self._transforms = node, message_class, transforms
        self._topic, self._callback_group = topic, PolledCallbackGroup()
        self._static_subscription = self._subscribe(is_static=True)
        self._dynamic_subscription: Any = None
        self._recheck: tuple[float, int] | None = None
        """The deadline and the first sequence number of a check for live static publishers."""

    def update_subscriptions(self, needs_dynamic_transforms: bool) -> None:
        """Call this periodically, with or without frames, so that /tf_static never overflows."""
        self._take_static_transforms()
        self._recheck_static_conflicts()
        if needs_dynamic_transforms and self._dynamic_subscription is None:
            self._dynamic_subscription = self._subscribe(is_static=False)
        elif not needs_dynamic_transforms and self._dynamic_subscription is not None:
            self._node.destroy_subscription(self._dynamic_subscription)
            self._dynamic_subscription = None

    def take_transforms(self, stamp: int) -> None:
        """Add the queued transforms that lookups at `stamp`, in nanoseconds, and later need."""
        self._take_static_transforms()
        if self._dynamic_subscription is not None:
            messages = self._take_messages(self._dynamic_subscription)
            self._add_messages(decimate_tf_messages(messages, stamp), is_static=False)

    def close(self) -> None:
        """Destroy the subscriptions."""
        for subscription in self._static_subscription, self._dynamic_subscription:
            if subscription is not None:
                self._node.destroy_subscription(subscription)

    def _recheck_static_conflicts(self) -> None:
        """End the conflicts whose second publisher has stopped or has changed its message.

        A new subscription receives the latched message of each live publisher, and no others.
        """
        now = time.monotonic()
        if self._recheck is not None:
            deadline, sequence_number = self._recheck
            if now >= deadline:
                self._transforms.discard_unconfirmed_parents(sequence_number)
                self._recheck = None
        elif self._transforms.has_static_conflict:
            self._node.destroy_subscription(self._static_subscription)
            self._static_subscription = self._subscribe(is_static=True)
            self._recheck = now + DISCOVERY_TIMEOUT_S, self._transforms.sequence_number

    def _subscribe(self, is_static: bool) -> Any:
        durability = DurabilityPolicy.TRANSIENT_LOCAL if is_static else DurabilityPolicy.VOLATILE
        return self._node.create_subscription(
            self._message_class,
            self._topic + STATIC_TF_SUFFIX if is_static else self._topic,
            lambda _: None,
            QoSProfile(depth=TF_QUEUE_DEPTH, durability=durability),
            callback_group=self._callback_group,
        )

    def _take_static_transforms(self) -> None:
        self._add_messages(self._take_messages(self._static_subscription), is_static=True)

    def _take_messages(self, subscription: Any) -> list[bytes]:
        messages = []
        # rclpy has no other way to take a message outside an executor.
        with subscription.handle:
            while message_and_info := subscription.handle.take_message(self._message_class, True):
                messages.append(message_and_info[0])
        return messages

    def _add_messages(self, messages: list[bytes], is_static: bool) -> None:
        for message in messages:
            for transform in decode_tf_message(deserialize_message(message, self._message_class)):
                self._transforms.add_transform(*transform, is_static)
