"""Publishes an empty mask for each pair: soak.py's baseline for the cost of rclpy and DDS."""

import os
from contextlib import suppress
from functools import partial

import numpy as np
import rclpy
from sensor_msgs.msg import Image

from dmp_saliency.ros.conversions import build_image_message
from dmp_saliency.ros.environment import use_large_buffers


def main():
    use_large_buffers(os.environ)
    rclpy.init()
    node = rclpy.create_node("saliency")
    publisher, stamps = node.create_publisher(Image, "~/mask", 5), {}

    def handle_image(topic, image):
        stamps[topic] = image.header.stamp
        if stamps.get("cam/color") == stamps.get("cam/depth"):
            empty_mask = np.zeros((image.height, image.width), np.uint8)
            publisher.publish(build_image_message(empty_mask, image.header))

    for topic in "cam/color", "cam/depth":
        node.create_subscription(Image, topic, partial(handle_image, topic), 5)
    executor = rclpy.executors.SingleThreadedExecutor()
    executor.add_node(node)
    executor.spin()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
