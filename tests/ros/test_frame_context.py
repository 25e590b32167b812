"""The node in a work cell: TF, robot descriptions, depth registration and target selection."""

import time
from contextlib import closing

import numpy as np
import pytest
from geometry_msgs.msg import Point, PointStamped
from rclpy.qos import DurabilityPolicy, QoSProfile
from rig import build_header, decode_mask, patch_node
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import String
from support import CAMERA, Block, cast_rays, create_camera_pose

from dmp_saliency import Settings
from dmp_saliency.examples.pick_loop import clear_table
from dmp_saliency.geometry.transforms import make_transform
from dmp_saliency.io.messages import make_camera_info_fields
from dmp_saliency.ros.client import ClientError, SaliencyClient
from dmp_saliency.ros.conversions import build_image_message

TFMessage = pytest.importorskip("tf2_msgs.msg").TFMessage

from dmp_saliency.simulation.cell_bridge import CellBridge, make_tf_message  # noqa: E402

CAMERA_POSE = create_camera_pose(0.05, -0.35, 0.6)
OBJECTS = [Block(0, -0.03), Block(-0.15, 0.02, yaw=0.6)]
HAND = Block(0.12, 0.08, (0.06, 0.1, 0.08), z=0.05)
ARM_URDF = """<robot name="arm"><link name="hand">
<collision><geometry><box size="0.06 0.1 0.08"/></geometry></collision></link></robot>"""
CAMERA_URDF = ARM_URDF.replace("arm", "oak").replace("hand", "optical")
CELL_TOPICS = {
    "color_topic": "color",
    "depth_topic": "depth",
    "robot_description_topic": "/robot_description",
}
LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
# A stub for a network that cannot distinguish the robot from the objects.
SEGMENT_ALL_BLOCKS = """
import numpy
from dmp_saliency import Predictor, Saliency
Predictor.predict = lambda _, rgb, depth: Saliency(rgb[..., 0] > 0, numpy.float32(rgb[..., 0] > 0))
"""


def render_scene(objects, hand=HAND, camera_pose=CAMERA_POSE):
    """Return the instance ids, in which the hand is 1, and the colour and depth images."""
    instance_ids, depth = cast_rays([hand, *objects], camera_pose)
    return instance_ids, (np.dstack([instance_ids * 60] * 3), (depth * 1000).astype(np.uint16))


def list_box_positions(summary):
    return sorted(detected.box_pose[:3, 3].tolist() for detected in summary.objects)


def wait_for_first_mask(rig, on_poll=lambda: None):
    message, *_ = rig.wait_until(lambda: list(rig.received["mask"].values()), on_poll)
    return decode_mask(message)


@pytest.fixture
def cell(start_rig):
    """The rig, a client, and a function that replaces the scene."""
    rig = start_rig(command=patch_node(SEGMENT_ALL_BLOCKS), target_frame="base", **CELL_TOPICS)
    bridge = CellBridge(rig.node, ARM_URDF, CAMERA, "base", "optical")

    def set_scene(objects, hand=HAND):
        bridge.set_scene(
            render_scene(objects, hand)[1], {"hand": hand.pose, "optical": CAMERA_POSE}
        )

    with closing(bridge), SaliencyClient(f"{rig.namespace}/saliency", 30) as client:
        set_scene(OBJECTS)
        rig.wait_until(lambda: "Ready on" in rig.log.read_text())
        yield rig, client, set_scene


def test_robot_is_filtered_in_any_pose_and_results_are_in_the_target_frame(cell):
    rig, client, set_scene = cell
    expected_positions = sorted(block.pose[:3, 3].tolist() for block in OBJECTS)
    for hand in HAND, HAND._replace(x=-0.05, y=0.15):
        set_scene(OBJECTS, hand)
        summary = client.capture()
        assert summary.frame_id == "base"
        assert np.allclose(list_box_positions(summary), expected_positions, atol=0.006)
        assert summary.target.grasp.pose[2, 2] < -0.99
    assert rig.set_parameter("robot_description_topic", "").successful
    rig.wait_until(lambda: len(client.capture().objects) == 3)


def test_first_mask_excludes_an_arm_that_is_discovered_after_the_camera_description(
    start_rig, tmp_path
):
    # The test ends the discovery period by creating a file, so that no step depends on timing.
    marker = tmp_path / "discovery_ended"
    control_discovery = f"""
import os, dmp_saliency.ros.context_subscriber as module
class Timeout:
    def __gt__(self, elapsed):
        return not os.path.exists({str(marker)!r})
module.DISCOVERY_TIMEOUT_S = Timeout()
"""
    rig = start_rig(command=patch_node(SEGMENT_ALL_BLOCKS + control_discovery), **CELL_TOPICS)
    rig.start_camera(topics=("color", "depth")).subscribe_outputs("mask")
    camera_publisher = rig.node.create_publisher(String, "/robot_description", LATCHED_QOS)
    camera_publisher.publish(String(data=CAMERA_URDF))
    instance_ids, images = render_scene(OBJECTS)
    rig.wait_until(lambda: rig.publishers["depth"].get_subscription_count())
    for _ in range(10):
        rig.publish_pair(*images)
        rig.spin_for(0.1)
    assert not rig.received["mask"]
    with closing(CellBridge(rig.node, ARM_URDF, CAMERA, "base", "camera")) as bridge:
        bridge.set_scene(images, {"hand": HAND.pose, "camera": CAMERA_POSE})
        rig.wait_until(lambda: rig.node.count_subscribers("/tf"))
        rig.spin_for(1)
        marker.touch()
        assert np.array_equal(wait_for_first_mask(rig), instance_ids > 1)


def test_select_skip_and_reset(cell):
    rig, client, _ = cell
    first = client.capture()
    (other,) = (detected for detected in first.objects if detected.id != first.target.id)
    x, y, z = other.pose[:3, 3]
    click = PointStamped(header=build_header(0, "base"), point=Point(x=x, y=y, z=z))
    publisher = rig.node.create_publisher(PointStamped, "saliency/select", 1)
    rig.wait_until(lambda: client.capture().target.id == other.id, lambda: publisher.publish(click))
    time.sleep(0.3)  # The last click may still be in transit.
    assert client.skip() == other.id
    assert client.capture().target.id == first.target.id
    assert client.skip(first.target.id) == first.target.id
    assert client.capture().target is None
    with pytest.raises(ClientError, match="there is no target"):
        client.skip()
    client.reset()
    assert client.capture().target


def test_pick_loop_removes_the_graspable_object_and_terminates(cell):
    _, client, set_scene = cell

    def pick_object(grasp):
        if is_held := grasp.pose[0, 3] > -0.07:
            set_scene(OBJECTS[1:])
        return is_held

    assert clear_table(client, pick_object) == 1


def test_client_reports_a_missing_node(ros):
    with SaliencyClient("/absent", 0.2) as client, pytest.raises(ClientError, match="node running"):
        client.capture()


def test_exclusion_mask_with_the_frame_stamp_is_applied(start_rig):
    rig = start_rig(command=patch_node(SEGMENT_ALL_BLOCKS), exclusion_topic="zone").start_camera()
    rig.subscribe_outputs("mask")
    instance_ids, images = render_scene(OBJECTS)
    publisher = rig.node.create_publisher(Image, "zone", 5)
    rig.wait_for_status("no mask on zone", lambda: rig.publish_pair(*images))
    assert not rig.received["mask"]

    def publish_frame_with_mask():
        stamp = rig.get_time_ns()
        exclusion_mask = (instance_ids == 1) * np.uint8(255)
        publisher.publish(build_image_message(exclusion_mask, build_header(stamp)))
        rig.publish_pair(*images, stamp)

    assert np.array_equal(wait_for_first_mask(rig, publish_frame_with_mask), instance_ids > 1)


def test_default_topics_accept_the_unregistered_depth_of_a_realsense(start_rig):
    defaults = {name: getattr(Settings(), name) for name in ("color_topic", "depth_topic")}
    rig = start_rig(command=patch_node(SEGMENT_ALL_BLOCKS), target_frame="base", **defaults)
    rig.start_camera(topics=(defaults["color_topic"], "/camera/camera/depth/image_rect_raw"))
    depth_pose = CAMERA_POSE @ make_transform(np.eye(3), (0.059, 0, 0))
    rig.node.create_publisher(TFMessage, "/tf_static", LATCHED_QOS).publish(
        make_tf_message("base", {"color_optical": CAMERA_POSE, "depth_optical": depth_pose}, 0)
    )
    info_publishers = [
        rig.node.create_publisher(CameraInfo, f"/camera/camera/{stream}/camera_info", 5)
        for stream in ("color", "depth")
    ]
    distant_hand = HAND._replace(x=5)
    color, _ = render_scene(OBJECTS, distant_hand)[1]
    _, depth = render_scene(OBJECTS, distant_hand, depth_pose)[1]

    def publish_frame():
        for publisher in info_publishers:
            publisher.publish(CameraInfo(**make_camera_info_fields(CAMERA)))
        rig.publish_pair(
            build_image_message(color, build_header(0, "color_optical")),
            build_image_message(depth, build_header(0, "depth_optical")),
        )

    rig.subscribe_outputs("target_pose")
    message, *_ = rig.wait_until(lambda: list(rig.received["target_pose"].values()), publish_frame)
    position = [message.pose.position.x, message.pose.position.y, message.pose.position.z]
    assert min(np.linalg.norm(block.pose[:3, 3] - position) for block in OBJECTS) < 0.03
    assert message.pose.position.z > 0.02
