"""TF and descriptions over DDS while no frame is processed."""

import time
import uuid
from contextlib import closing

import numpy as np
import pytest
import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile
from rig import TIMEOUT_S
from std_msgs.msg import String

from dmp_saliency import Frame, Settings
from dmp_saliency.ros import context_subscriber, tf_subscriber
from dmp_saliency.sync import robot_registry

TFMessage = pytest.importorskip("tf2_msgs.msg").TFMessage

from dmp_saliency.simulation.cell_bridge import make_tf_message  # noqa: E402

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
SETTINGS = Settings(target_frame="base", tf_topic="cell/tf", robot_description_topic="description")
FRAME = Frame("", np.zeros((4, 4, 3), np.uint8), None, stamp=10**9, frame_id="optical")
URDF = """<robot name="{0}"><link name="{0}">
<collision><geometry><box size="1 1 1"/></geometry></collision></link></robot>"""


class SubscriberHarness:
    def __init__(self):
        self.node = rclpy.create_node("harness", namespace=f"/t{uuid.uuid4().hex[:8]}")
        self.subscriber = context_subscriber.ContextSubscriber(self.node)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)

    def close(self):
        self.subscriber.close()
        self._executor.shutdown()
        self.node.destroy_node()

    def publish_static_transforms(self, parent, *children):
        publisher = self.node.create_publisher(TFMessage, "cell/tf_static", LATCHED_QOS)
        publisher.publish(make_tf_message(parent, dict.fromkeys(children, np.eye(4)), 0))
        return publisher

    def complete_frame(self):
        return self.subscriber.attach_context(FRAME, SETTINGS, time.monotonic())

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while time.monotonic() < deadline:
            self.subscriber.update_subscriptions(SETTINGS, True)
            self._executor.spin_once(timeout_sec=0.01)
            if condition():
                return
        raise AssertionError("timed out")


@pytest.fixture
def harness(ros, monkeypatch):
    monkeypatch.setattr(context_subscriber, "DISCOVERY_TIMEOUT_S", 0)
    monkeypatch.setattr(tf_subscriber, "DISCOVERY_TIMEOUT_S", 0.3)
    with closing(SubscriberHarness()) as harness:
        yield harness


def test_static_transform_survives_more_messages_than_the_queue_holds(harness, monkeypatch):
    monkeypatch.setattr(tf_subscriber, "TF_QUEUE_DEPTH", 10)
    calibration = harness.publish_static_transforms("base", "optical")
    republisher = harness.publish_static_transforms("base", "fixture")
    harness.wait_until(calibration.get_subscription_count)
    for _ in range(30):
        republisher.publish(make_tf_message("base", {"fixture": np.eye(4)}, 0))
        harness.wait_until(lambda: True)
    assert harness.complete_frame().why_no_3d is None


def test_static_conflict_lasts_until_one_publisher_stops(harness):
    harness.publish_static_transforms("base", "optical")
    second_publisher = harness.publish_static_transforms("camera_link", "optical")
    harness.wait_until(lambda: "conflicting" in (harness.complete_frame().why_no_3d or ""))
    recheck_end = time.monotonic() + 1
    harness.wait_until(lambda: time.monotonic() > recheck_end)
    assert "'base' on /tf_static and parent 'camera_link'" in harness.complete_frame().why_no_3d
    harness.node.destroy_publisher(second_publisher)
    harness.wait_until(lambda: harness.complete_frame().why_no_3d is None)


def test_latched_and_volatile_descriptions_are_all_loaded_before_any_frame(harness, monkeypatch):
    loaded_urdfs, read_urdf = [], robot_registry.read_urdf_in_subprocess

    def record_and_read(urdf):
        loaded_urdfs.append(urdf)
        return read_urdf(urdf)

    monkeypatch.setattr(robot_registry, "read_urdf_in_subprocess", record_and_read)
    harness.publish_static_transforms("base", "optical", "arm", "camera")
    latched_publisher = harness.node.create_publisher(String, "description", LATCHED_QOS)
    latched_publisher.publish(String(data=URDF.format("arm")))
    volatile_publisher = harness.node.create_publisher(String, "description", 1)
    harness.wait_until(volatile_publisher.get_subscription_count)
    volatile_publisher.publish(String(data=URDF.format("camera")))
    harness.wait_until(lambda: len(loaded_urdfs) == 2)
    assert sorted(harness.complete_frame().robot.poses) == ["arm", "camera"]
