"""Publishes the node's status on /diagnostics, and logs its warnings."""

import re
import time

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from dmp_saliency.ros.health import LOADING, OK, WAITING, Status

LOG_THROTTLE_S = 10.0


class DiagnosticsPublisher:
    """The node's entry on /diagnostics."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._log_times: dict[str, float] = {}

    def publish_status(self, status: Status, metrics: dict[str, str]) -> None:
        """Publish `status` with `metrics` as its values, and log it unless it is OK."""
        if status in (LOADING, WAITING):
            # Every start passes through these states.
            self._node.get_logger().info(status.message, throttle_duration_sec=LOG_THROTTLE_S)
        elif status.level != OK:
            self.log_warning(status.message)
        entry = DiagnosticStatus(
            level=bytes([status.level]),
            name=self._node.get_fully_qualified_name().lstrip("/"),
            message=status.message,
            hardware_id=metrics.get("backend", ""),
            values=[KeyValue(key=key, value=value) for key, value in metrics.items()],
        )
        message = DiagnosticArray(status=[entry])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def log_warning(self, message: str) -> None:
        """Log a warning, throttled by its text so that a frequent one does not suppress another."""
        now, throttle_key = time.monotonic(), re.sub(r"\b\d+\b", "", message)
        # A copy, because the worker threads log too.
        recent_times = {
            key: log_time
            for key, log_time in self._log_times.copy().items()
            if now - log_time < LOG_THROTTLE_S
        }
        if throttle_key not in recent_times:
            self._log_times = {**recent_times, throttle_key: now}
            self._node.get_logger().warning(message)
