"""The node's process: start-up, signals and exit codes."""

import logging
import os
import signal
import sys
import threading
import time
from typing import Any

from dmp_saliency.errors import SaliencyError
from dmp_saliency.ros.environment import require_ros, use_large_buffers

FAILURE_NOTICE_S = 5.0
"""A node that cannot start publishes the cause on /diagnostics for this long before it exits."""
EXIT_TIMEOUT_S = 1.5
"""After a signal, the process exits at this timeout even if its shutdown has not finished."""


class RosLogHandler(logging.Handler):
    """Forwards the library's log records to a node's logger."""

    def __init__(self, logger: Any) -> None:
        super().__init__()
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        """Log one record at the warning or the info level."""
        # rclpy allows only one severity for each call site.
        if record.levelno >= logging.WARNING:
            self._logger.warning(self.format(record))
        else:
            self._logger.info(self.format(record))


def main() -> int:
    """Run the node until SIGINT or SIGTERM, and return the exit status."""
    signals = _install_signal_handlers()
    try:
        require_ros()
        use_large_buffers(os.environ)
        return _run_node(signals)
    except SaliencyError as error:
        print(f"saliency: {error}", file=sys.stderr)
        return 1


def _install_signal_handlers() -> list[int]:
    """Return a list to which each received SIGINT and SIGTERM is appended."""
    signals: list[int] = []

    def handle_signal(number: int, _: Any) -> None:
        signals.append(number)
        # An engine build or a hung backend cannot be interrupted, and has nothing to save.
        exit_timer = threading.Timer(EXIT_TIMEOUT_S, os._exit, [0])
        exit_timer.daemon = True
        exit_timer.start()

    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, handle_signal)
    return signals


def _run_node(signals: list[int]) -> int:
    import cv2
    import rclpy
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.signals import SignalHandlerOptions

    from dmp_saliency.ros.node import SaliencyNode

    # OpenCV's thread pool would occupy every core for operations that last microseconds.
    cv2.setNumThreads(0)
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node = SaliencyNode()
    library_logger = logging.getLogger("dmp_saliency")
    library_logger.addHandler(RosLogHandler(node.get_logger()))
    library_logger.setLevel(logging.INFO)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        has_started = not node.parameters.settings.autostart or node.configure_and_activate()
        deadline = float("inf") if has_started else time.monotonic() + FAILURE_NOTICE_S
        # The node's timer ends each wait, so that `signals` is checked.
        while not signals and time.monotonic() < deadline:
            executor.spin_once()
        return 0 if has_started else 1
    finally:
        node.release_resources()
        executor.shutdown()
        node.destroy_node()
        rclpy.shutdown()
