"""Runs the node as a subprocess, with a camera and a consumer over DDS."""

import os
import re
import signal
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from pathlib import Path

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header
from support import CAMERA

from dmp_saliency.io.messages import decode_color, get_stamp_ns
from dmp_saliency.ros.conversions import build_image_message
from dmp_saliency.ros.outputs import MESSAGE_CLASSES

NODE_COMMAND = (sys.executable, "-m", "dmp_saliency.ros")
# Only a failing test waits this long: every wait ends as soon as its condition holds.
TIMEOUT_S = 30
ERROR = b"\x02"
# The fast model starts sooner, and without a description topic no mask waits for its discovery.
DEFAULT_PARAMETERS = {
    "color_topic": "cam/color",
    "depth_topic": "cam/depth",
    "threads": 1,
    "size": "fast",
    "robot_description_topic": "''",
}


def build_header(stamp, frame_id="camera"):
    return Header(stamp=Time(nanoseconds=stamp).to_msg(), frame_id=frame_id)


def decode_mask(message):
    return decode_color(message)[..., 0] > 0


def patch_node(code):
    """Return a `Rig` command for a node whose process first executes `code`."""
    script = f"{code}\nfrom dmp_saliency.ros.main import main\nraise SystemExit(main())"
    return lambda _, arguments: [sys.executable, "-c", script, *arguments]


def inject_backend_fault(statement):
    """Return a `Rig` command for a node whose backend executes `statement` from frame 3 on."""
    return patch_node(f"""
import itertools, time
from dmp_saliency.inference.backends.base import Backend
run, call_counter = Backend.run, itertools.count()
def run_with_fault(*arguments):
    # The first run is the check against the reference.
    if next(call_counter) > 2:
        {statement}
    return run(*arguments)
Backend.run = run_with_fault
""")


class Rig:
    def __init__(self, log, command=None, **parameters):
        """`command` builds the command line from the node's namespace and its ROS arguments."""
        self.namespace, self.log = f"/t{uuid.uuid4().hex[:8]}", log
        arguments = ["--ros-args", "-r", f"__ns:={self.namespace}"]
        for name, value in {**DEFAULT_PARAMETERS, **parameters}.items():
            arguments += ["-p", f"{name}:={value}"]
        command_line = (
            command(self.namespace, arguments) if command else [*NODE_COMMAND, *arguments]
        )
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command_line, stdout=file, stderr=subprocess.STDOUT, start_new_session=True
            )
        self.node = rclpy.create_node("rig", namespace=self.namespace)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.received, self.statuses, self.publishers = defaultdict(dict), [], {}
        self.clock_offset_ns = 0
        self.subscribe_diagnostics()

    def subscribe_diagnostics(self):
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._store_statuses, 50)

    def _store_statuses(self, message):
        self.statuses += [
            status for status in message.status if f"/{status.name}".startswith(self.namespace)
        ]

    def close(self):
        # Signal the process group, as Ctrl-C does: under `ros2 launch` the node is a grandchild.
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGINT)
        self.process.wait(TIMEOUT_S)
        self.executor.shutdown()
        self.node.destroy_node()

    def get_time_ns(self):
        return self.node.get_clock().now().nanoseconds

    def get_resident_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024

    def spin_for(self, duration, stop_condition=lambda: False):
        deadline = time.monotonic() + duration
        while not (result := stop_condition()) and time.monotonic() < deadline:
            self.executor.spin_once(timeout_sec=0.01)
        return result

    def wait_until(self, condition, on_poll=lambda: None, poll_interval=0.1):
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline:
            on_poll()
            if result := self.spin_for(poll_interval, condition):
                return result
        raise AssertionError(f"timed out after {TIMEOUT_S} s; the log:\n{self.log.read_text()}")

    def wait_for_status(self, text, on_poll=lambda: None):
        def find_status():
            return next((status for status in self.statuses if text in status.message), None)

        self.statuses.clear()
        return self.wait_until(find_status, on_poll)

    def subscribe_outputs(self, *names, qos=10):
        for name in names:

            def store_message(message, name=name):
                stamped = message.markers[0] if name == "markers" else message
                self.received[name][get_stamp_ns(stamped)] = message

            topic = f"saliency/{name}"
            self.node.create_subscription(MESSAGE_CLASSES[name], topic, store_message, qos)

    def start_camera(self, qos=10, message_class=Image, topics=("cam/color", "cam/depth")):
        """Create the image publishers, replacing any earlier ones."""
        for stream, topic in zip(("color", "depth"), topics, strict=True):
            if stream in self.publishers:
                self.node.destroy_publisher(self.publishers[stream])
            self.publishers[stream] = self.node.create_publisher(message_class, topic, qos)
        return self

    def publish_camera_info(self, camera=CAMERA):
        if "info" not in self.publishers:
            self.publishers["info"] = self.node.create_publisher(CameraInfo, "cam/camera_info", 5)
        matrix = camera.matrix.ravel().tolist()
        self.publishers["info"].publish(
            CameraInfo(width=camera.width, height=camera.height, k=matrix)
        )

    def publish_pair(self, color, depth, stamp=None):
        """Each image is an array, a message, or None to drop it. Returns the stamp."""
        stamp = self.get_time_ns() + self.clock_offset_ns if stamp is None else stamp
        for stream, image in ("color", color), ("depth", depth):
            if image is not None:
                is_message = hasattr(image, "header")
                message = image if is_message else build_image_message(image, build_header(0))
                message.header.stamp = build_header(stamp).stamp
                self.publishers[stream].publish(message)
        return stamp

    def request_outputs(self, color, depth, names=("mask",), on_poll=lambda: None):
        """Publish the pair until all outputs in `names` arrive with one stamp, and return them."""
        stamps = []

        def publish_inputs():
            on_poll()
            stamps.append(self.publish_pair(color, depth))

        def find_outputs():
            for stamp in stamps:
                if all(stamp in self.received[name] for name in names):
                    return {name: self.received[name][stamp] for name in names}
            return None

        return self.wait_until(find_outputs, publish_inputs, poll_interval=0.3)

    def request_mask(self, color, depth):
        return decode_mask(self.request_outputs(color, depth)["mask"])

    def call_service(self, service_type, name, request, on_poll=lambda: None):
        client = self.node.create_client(service_type, f"saliency/{name}")
        self.wait_until(client.service_is_ready)
        future = client.call_async(request)
        self.wait_until(future.done, on_poll)
        return future.result()

    def request_transition(self, transition_id):
        request = ChangeState.Request(transition=Transition(id=transition_id))
        return self.call_service(ChangeState, "change_state", request).success

    def set_parameter(self, name, value):
        parameter = Parameter(name, value=value).to_parameter_msg()
        request = SetParameters.Request(parameters=[parameter])
        return self.call_service(SetParameters, "set_parameters", request).results[0]
