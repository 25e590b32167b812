"""Loads each robot description in a background thread as it arrives."""

import threading
import time
from queue import SimpleQueue

from rclpy.node import Node
from std_msgs.msg import String

from dmp_saliency.io.topics import STRING_TYPE
from dmp_saliency.ros.subscriptions import AdaptiveSubscription
from dmp_saliency.sync.robot_registry import RobotRegistry

DESCRIPTION_TIMEOUT_S = 2.0
"""How long frames wait for a new publisher's description, and then for its links in TF. Longer
tolerates a slower robot start-up, and delays masks where the links never come."""


class DescriptionSubscriber:
    """Subscribes to `topic`, which may have any number of publishers."""

    def __init__(self, node: Node, topic: str, robots: RobotRegistry) -> None:
        self._node, self._topic, self._robots = node, topic, robots
        self._subscription = AdaptiveSubscription(
            node, {STRING_TYPE: String}, self._on_description, may_latch=True
        )
        self._publisher_ids: set[bytes] = set()
        self.publisher_count = 0
        """The number of publishers that have ever been discovered."""
        self._received_count = self._loaded_count = 0
        self._deadline = 0.0
        self._queue: SimpleQueue[str | None] = SimpleQueue()
        # A daemon, so that a large mesh does not delay the exit.
        self._thread = threading.Thread(target=self._load_descriptions, daemon=True)
        self._thread.start()

    @property
    def is_loading(self) -> bool:
        """Whether a description has arrived and is not in use yet."""
        return self._loaded_count < self._received_count

    def is_robot_pending(self, camera_frame: str, frame_prefix: str) -> bool:
        """Return whether a frame must wait, as a robot's description or TF is still expected."""
        if self.is_loading:
            if not self._thread.is_alive():
                raise RuntimeError("the thread that loads robot descriptions has died")
            return True
        if time.monotonic() >= self._deadline:
            return False
        is_description_expected = self._received_count < self.publisher_count
        return is_description_expected or not self._robots.are_all_connected(
            camera_frame, frame_prefix
        )

    def update_subscription(self) -> None:
        """Call this periodically, to discover new publishers."""
        endpoints = self._node.get_publishers_info_by_topic(
            self._node.resolve_topic_name(self._topic)
        )
        publisher_ids = {bytes(endpoint.endpoint_gid) for endpoint in endpoints}
        if new_ids := publisher_ids - self._publisher_ids:
            self._deadline = time.monotonic() + DESCRIPTION_TIMEOUT_S
            self.publisher_count += len(new_ids)
        self._publisher_ids = publisher_ids
        self._subscription.update_subscription([self._topic], True)

    def close(self) -> None:
        """Destroy the subscription, and end the thread after its queued work."""
        self._subscription.close()
        self._queue.put(None)

    def _on_description(self, message: String) -> None:
        self._received_count += 1
        self._queue.put(message.data)

    def _load_descriptions(self) -> None:
        while (urdf := self._queue.get()) is not None:
            if self._robots.add_description(urdf, self._topic):
                self._deadline = time.monotonic() + DESCRIPTION_TIMEOUT_S
            self._loaded_count += 1
