"""Runs the node as a subprocess, for the demo and the simulated work cell."""

import json
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from dmp_saliency.errors import SaliencyError
from dmp_saliency.io.messages import get_stamp_ns

QUEUE_DEPTH = 30
START_TIMEOUT_S = 1200.0
"""Allows for the first start on a GPU, which builds a TensorRT engine."""
DISCOVERY_DELAY_S = 0.3
PROCESS_POLL_INTERVAL_S = 0.05
INPUT_TOPICS = {"color_topic": "color", "depth_topic": "depth", "camera_info_topic": ""}


class NodeProcess:
    """The subprocess, and `node`: a node of this process, in the namespace of the input topics."""

    def __init__(self, node: Node, process: "subprocess.Popen[bytes]") -> None:
        self.node, self._process = node, process
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)

    @contextmanager
    def collect_images(self, output_name: str) -> Iterator[dict[int, tuple[Image, float]]]:
        """Yield a dictionary that collects an output's images and arrival times, by stamp."""
        received: dict[int, tuple[Image, float]] = {}

        def store_image(message: Image) -> None:
            received[get_stamp_ns(message)] = message, time.perf_counter()

        subscription = self.node.create_subscription(
            Image, f"saliency/{output_name}", store_image, QUEUE_DEPTH
        )
        self.spin_until(DISCOVERY_DELAY_S)
        yield received
        self.node.destroy_subscription(subscription)

    def wait_for_subscriptions(self) -> None:
        """Wait until the subprocess subscribes to colour, depth and camera info."""
        topics = [self.node.resolve_topic_name(name) for name in ("color", "depth", "camera_info")]
        self.spin_until(START_TIMEOUT_S, lambda: all(map(self.node.count_subscribers, topics)))

    def spin_until(self, timeout: float, is_done: Callable[[], object] = lambda: False) -> None:
        """Spin for `timeout` seconds or until `is_done`. Raises SaliencyError if the node exits."""
        deadline = time.perf_counter() + timeout
        while not is_done() and (remaining := deadline - time.perf_counter()) > 0:
            self._executor.spin_once(timeout_sec=min(remaining, PROCESS_POLL_INTERVAL_S))
            if (status := self._process.poll()) is not None:
                raise SaliencyError(f"the node has exited with status {status}; see its log above")


@contextmanager
def start_node_process(parameters: Mapping[str, Any]) -> Iterator[NodeProcess]:
    """Start the node in a unique namespace, and terminate it on exit."""
    namespace = f"/demo_{uuid.uuid4().hex[:8]}"
    command = [sys.executable, "-m", "dmp_saliency.ros", "--ros-args", "-r", f"__ns:={namespace}"]
    for name, value in {**parameters, **INPUT_TOPICS}.items():
        command += ["-p", f"{name}:={json.dumps(value, ensure_ascii=False)}"]
    with subprocess.Popen(command) as process:
        try:
            rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
            yield NodeProcess(rclpy.create_node("camera", namespace=namespace), process)
        finally:
            process.terminate()
            rclpy.try_shutdown()
            # After Ctrl-C, Popen's own exit waits for only 0.25 s.
            process.wait()
