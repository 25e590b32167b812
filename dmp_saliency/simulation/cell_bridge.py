"""Publishes what a real cell does: images, camera info, TF and the robot's description."""

import threading
import time
from collections.abc import Mapping

import numpy as np
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import String

from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.io.messages import (
    make_camera_info_fields,
    make_header_fields,
    make_transform_fields,
)
from dmp_saliency.io.topics import CAMERA_INFO_TYPE, TF_TOPIC, TF_TYPE
from dmp_saliency.ros.conversions import build_image_message, build_message, import_message_class

PUBLISH_PERIOD_S = 0.1


def make_tf_message(parent: str, poses: Mapping[str, np.ndarray], stamp: int) -> object:
    """Return a TFMessage of 4x4 poses in `parent`, by the name of their frames."""
    transforms = [
        make_transform_fields(parent, child, pose, stamp)
        for child, pose in poses.items()
        if child != parent
    ]
    return build_message(TF_TYPE, {"transforms": transforms})


class CellBridge:
    """Publishes the latest scene at 10 Hz from its own thread, until it is closed.

    `base` and `optical` name the root of TF and the camera's frame.
    """

    def __init__(self, node: Node, urdf: str, camera: Intrinsics, base: str, optical: str) -> None:
        self._camera, self._base_frame, self._optical_frame = camera, base, optical
        latched_qos = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        node.create_publisher(String, "/robot_description", latched_qos).publish(String(data=urdf))
        self._tf_publisher = node.create_publisher(import_message_class(TF_TYPE), TF_TOPIC, 100)
        self._info_publisher = node.create_publisher(CameraInfo, "camera_info", 5)
        self._image_publishers = [
            node.create_publisher(Image, topic, 5) for topic in ("color", "depth")
        ]
        self._scene: tuple[tuple[np.ndarray, np.ndarray], Mapping[str, np.ndarray]] | None = None
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_publish_loop, daemon=True)
        self._thread.start()

    def set_scene(
        self, images: tuple[np.ndarray, np.ndarray], poses: Mapping[str, np.ndarray]
    ) -> None:
        """Publish this colour and depth from now on, with these frames' poses in the base."""
        self._scene = images, poses

    def close(self) -> None:
        """Stop publishing."""
        self._stop_event.set()
        self._thread.join()

    def _run_publish_loop(self) -> None:
        while not self._stop_event.wait(PUBLISH_PERIOD_S):
            stamp = time.time_ns()  # Stamp first, so that an old scene never has a new stamp.
            if self._scene:
                (images, poses), header = (
                    self._scene,
                    make_header_fields(stamp, self._optical_frame),
                )
                self._tf_publisher.publish(make_tf_message(self._base_frame, poses, stamp))
                self._info_publisher.publish(
                    build_message(
                        CAMERA_INFO_TYPE,
                        {"header": header, **make_camera_info_fields(self._camera)},
                    )
                )
                for publisher, image in zip(self._image_publishers, images, strict=True):
                    publisher.publish(
                        build_image_message(image, build_message("std_msgs/Header", header))
                    )
