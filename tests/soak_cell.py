"""The soak test's robot: a Panda whose transforms a separate process publishes at 1 kHz."""

import multiprocessing
import os
import time
from contextlib import closing

import rclpy
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions
from rclpy.time import Time
from std_msgs.msg import String

from dmp_saliency import Frame
from dmp_saliency.geometry.transforms import invert_transform
from dmp_saliency.robot.model import PosedRobot
from dmp_saliency.robot.urdf import read_urdf
from dmp_saliency.simulation.cell_bridge import make_tf_message


def render_cell_frames(count):
    """Return `count` frames, each with one object fewer, the URDF, and the poses by TF frame."""
    os.environ.setdefault("MUJOCO_GL", "osmesa")
    from dmp_saliency.simulation import arm
    from dmp_saliency.simulation.camera import INTRINSICS
    from dmp_saliency.simulation.world import SENSOR, CellConfig, World

    urdf, frames = arm.build_urdf("parallel"), []
    with closing(World(CellConfig(objects=10))) as world:
        poses = world.get_link_poses()
        poses["camera"] = camera_pose = poses.pop(SENSOR)
        robot = PosedRobot(
            read_urdf(urdf),
            {link: invert_transform(camera_pose) @ pose for link, pose in poses.items()},
        )
        for _ in range(count):
            frames.append(
                Frame("", *world.render_sensor_images(), INTRINSICS, pose=camera_pose, robot=robot)
            )
            world._remove_object(world.remaining[0])
            world._move_joints(world._home, 0.01)
    return frames, urdf, poses


def _publish_robot_state(urdf, poses, offset):
    rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
    node = rclpy.create_node("robot")
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    node.create_publisher(String, "/robot_description", latched).publish(String(data=urdf))
    message = make_tf_message("base", poses, 0)
    publisher, next_publish_time = (
        node.create_publisher(type(message), "/tf", 100),
        time.perf_counter(),
    )
    while True:
        stamp = Time(nanoseconds=time.time_ns() + offset.value).to_msg()
        for transform in message.transforms:
            transform.header.stamp = stamp
        publisher.publish(message)
        next_publish_time = max(next_publish_time + 0.001, time.perf_counter() - 0.01)
        time.sleep(max(0, next_publish_time - time.perf_counter()))


def start_robot(urdf, poses):
    """Start the publisher as a daemon, and return its shared clock offset in nanoseconds."""
    context = multiprocessing.get_context("spawn")
    offset = context.Value("q", 0, lock=False)
    context.Process(target=_publish_robot_state, args=(urdf, poses, offset), daemon=True).start()
    return offset
