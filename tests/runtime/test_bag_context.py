"""Poses and robots in the frames of a bag."""

import json

import numpy as np
import pytest
from support import (
    CAMERA,
    FRAME_PERIOD_NS,
    Block,
    cast_rays,
    create_camera_pose,
    run_command,
    write_image_message,
)

from dmp_saliency import Frame, InputError, Predictor, Saliency, Settings
from dmp_saliency.geometry.transforms import OPTICAL_IN_BODY, invert_transform, make_transform
from dmp_saliency.io.bag_writer import BagWriter
from dmp_saliency.io.messages import (
    make_camera_info_fields,
    make_header_fields,
    make_transform_fields,
)
from dmp_saliency.io.recording import open_recording
from dmp_saliency.io.topics import CAMERA_INFO_TYPE, STRING_TYPE, TF_TYPE
from dmp_saliency.robot.urdf import read_urdf
from dmp_saliency.sync import robot_registry
from dmp_saliency.sync.frame_context import FrameContextProvider

START_NS = 100 * 10**9
CAMERA_POSE = create_camera_pose(0.05, -0.35, 0.6)
BODY_POSE = CAMERA_POSE @ invert_transform(make_transform(OPTICAL_IN_BODY, (0, 0, 0)))
HAND, OBJECT = Block(0.12, 0.08, (0.06, 0.1, 0.08), z=0.05), Block(-0.1, 0)
SHAPE = '<collision><geometry><box size="0.06 0.1 0.08"/></geometry></collision>'
IDENTITY_VALUE = (0, 0, 0, 0, 0, 0, 1)
IN_WORLD = Settings(target_frame="world")


def make_urdf(name, fixed_link, *moving_links):
    elements = [f'<link name="{link}">{SHAPE}</link>' for link in (fixed_link, *moving_links)]
    elements += [
        f'<joint name="{link}" type="continuous"><parent link="{fixed_link}"/>'
        f'<child link="{link}"/></joint>'
        for link in moving_links
    ]
    return f'<robot name="{name}">{"".join(elements)}</robot>'


ARM_URDF, CAMERA_URDF = make_urdf("arm", "base", "hand"), make_urdf("oak", "body")


@pytest.fixture(autouse=True)
def read_descriptions_in_process(monkeypatch):
    monkeypatch.setattr(robot_registry, "read_urdf_in_subprocess", read_urdf)


def write_cell_bag(
    path,
    descriptions=((-1, ARM_URDF),),
    tf_indices=range(-1, 5),
    frame_id="optical",
    prefix="",
    namespaces=("",),
    camera_topic="/camera",
    extra_transforms=(),
):
    """Write four frames. Only interpolation at a frame's stamp gives the hand's true pose.

    Each description is a URDF with the index of the frame before which it is recorded.
    """
    instance_ids, depth = cast_rays([OBJECT, HAND], CAMERA_POSE)
    static_poses = [
        ("world", f"{prefix}base", make_transform(np.eye(3), (0.5, 0.5, 0))),
        ("world", "body", BODY_POSE),
        ("body", "optical", invert_transform(BODY_POSE) @ CAMERA_POSE),
    ]
    with BagWriter(path) as bag:

        def write_transforms(topic, poses, stamp, record_time):
            fields = {"transforms": [make_transform_fields(*pose, stamp) for pose in poses]}
            for namespace in namespaces:
                bag.add_message(namespace + topic, TF_TYPE, record_time, fields)

        write_transforms("/tf_static", static_poses, 0, START_NS - 10**9)
        for order, (index, urdf) in enumerate(descriptions):
            record_time = START_NS + index * 10 * FRAME_PERIOD_NS - 100 + order
            for namespace in namespaces:
                topic = f"{namespace}/robot_description"
                bag.add_message(topic, STRING_TYPE, record_time, {"data": urdf})
        for index in tf_indices:
            stamp = START_NS + (10 * index + 5) * FRAME_PERIOD_NS
            hand_pose = make_transform(np.eye(3), (0.1 * (-1) ** index, 0, 0)) @ HAND.pose
            poses = [("world", f"{prefix}{link}", hand_pose) for link in ("hand", "tool")]
            write_transforms("/tf", [*poses, *extra_transforms], stamp, stamp)
        for index in range(4):
            stamp = START_NS + index * 10 * FRAME_PERIOD_NS
            info = {
                "header": make_header_fields(stamp, frame_id),
                **make_camera_info_fields(CAMERA),
            }
            bag.add_message(f"{camera_topic}/camera_info", CAMERA_INFO_TYPE, stamp, info)
            color = np.dstack([instance_ids * 50] * 3)
            write_image_message(bag, f"{camera_topic}/color", stamp, frame_id, color)
            write_image_message(bag, f"{camera_topic}/depth", stamp, frame_id, depth)
    return path


def list_filtered_links(path, settings=IN_WORLD):
    return [sorted(frame.robot.poses) for frame in open_recording(path, settings)]


def test_frames_get_their_pose_and_the_robot_at_their_stamp(tmp_path, monkeypatch):
    def predict_all_blocks(self, rgb, depth):
        return Saliency(rgb[..., 0] > 0, np.float32(rgb[..., 0] > 0))

    monkeypatch.setattr(Predictor, "predict", predict_all_blocks)
    bag, output_directory = write_cell_bag(tmp_path / "bag"), tmp_path / "output"
    frames = list(open_recording(bag, IN_WORLD))
    assert len(frames) == 4
    for frame in frames:
        assert np.allclose(frame.pose, CAMERA_POSE)
        assert np.allclose(CAMERA_POSE @ frame.robot.poses["hand"], HAND.pose, atol=1e-6)
    options = "--out", output_directory, "--target-frame", "world", "--size", "fast"
    assert not run_command("predict", bag, *options)
    lines = (output_directory / "objects.jsonl").read_text().splitlines()
    assert len(lines) == 4
    for line in lines:
        (detected,) = json.loads(line)["objects"]
        assert np.allclose(detected["box"]["position"], OBJECT.pose[:3, 3], atol=0.01)


def test_frame_without_the_robot_pose_is_invalid(tmp_path):
    bag = write_cell_bag(tmp_path / "bag", tf_indices=range(-1, 3))
    *valid_frames, invalid_frame = open_recording(bag, Settings())
    assert all(frame.robot for frame in valid_frames)
    assert "the robot has no pose: the newest transform" in invalid_frame.cause


def test_disconnected_robot_warns_and_unknown_frame_withholds_3d(tmp_path, caplog):
    frames = list(open_recording(write_cell_bag(tmp_path / "bag", frame_id="other"), IN_WORLD))
    assert caplog.text.count("TF does not join its links to 'other'") == 1
    for frame in frames:
        assert frame.robot is frame.pose is None
        assert "no frame 'other'" in frame.why_no_3d


def test_body_frame_in_place_of_an_optical_frame_is_reported(tmp_path, caplog):
    frame, *_ = open_recording(write_cell_bag(tmp_path / "a", (), frame_id="body"), Settings())
    assert "stamp them with 'optical'" in frame.why_no_3d
    frame, *_ = open_recording(write_cell_bag(tmp_path / "b", frame_id="body"), Settings())
    assert "the robot cannot be filtered" in frame.cause
    list(open_recording(write_cell_bag(tmp_path / "c", (), frame_id="robot/link/rgbd"), Settings()))
    assert "<optical_frame_id>" in caplog.text


def test_conflicting_publishers_withhold_3d_from_the_first_frame(tmp_path):
    bag = write_cell_bag(tmp_path / "bag", (), extra_transforms=[("odom", "body", np.eye(4))])
    for frame in open_recording(bag, IN_WORLD):
        assert frame.pose is None
        assert "parent 'odom' on /tf and parent 'world' on /tf_static" in frame.why_no_3d


@pytest.mark.parametrize(
    "descriptions",
    [
        [(-1, ARM_URDF), (-1, CAMERA_URDF)],
        [(-1, CAMERA_URDF), (2, ARM_URDF)],
        [(-1, ARM_URDF), (-1, CAMERA_URDF), (1, "<robot")],
    ],
)
def test_every_description_is_used_in_any_order(tmp_path, descriptions):
    bag = write_cell_bag(tmp_path / "bag", descriptions)
    assert list_filtered_links(bag) == [["base", "body", "hand"]] * 4


@pytest.mark.parametrize("new_name", ["arm", "renamed_arm"])
def test_changed_description_applies_from_its_record_time(tmp_path, new_name):
    old_urdf, new_urdf = (
        make_urdf("arm", "base", "hand", "tool"),
        make_urdf(new_name, "base", "hand"),
    )
    bag = write_cell_bag(tmp_path / "bag", [(-20, old_urdf), (2, new_urdf)])
    assert list_filtered_links(bag) == [["base", "hand", "tool"]] * 2 + [["base", "hand"]] * 2


@pytest.mark.parametrize(("prefix", "setting"), [("left/", ""), ("ur_", ""), ("left/", "left/")])
def test_frame_prefix_is_applied_or_inferred(tmp_path, prefix, setting):
    bag = write_cell_bag(tmp_path / "bag", prefix=prefix)
    assert list_filtered_links(bag, Settings(frame_prefix=setting)) == [["base", "hand"]] * 4


@pytest.mark.parametrize(
    ("namespaces", "camera_topic", "tf_topic"),
    [
        (["/robot1"], "/camera", "/tf"),
        (["/robot1", "/robot2"], "/robot2/camera", "/tf"),
        (["/robot1", "/robot2"], "/camera", "/robot1/tf"),
    ],
)
def test_namespaced_topics_are_found(tmp_path, namespaces, camera_topic, tf_topic):
    bag = write_cell_bag(tmp_path / "bag", namespaces=namespaces, camera_topic=camera_topic)
    settings = Settings(target_frame="world", tf_topic=tf_topic)
    assert list_filtered_links(bag, settings) == [["base", "hand"]] * 4


def test_ambiguous_tf_namespaces_are_listed(tmp_path):
    bag = write_cell_bag(tmp_path / "bag", namespaces=["/robot1", "/robot2"])
    with pytest.raises(InputError, match="--tf-topic: /robot1/tf, /robot2/tf"):
        open_recording(bag, IN_WORLD)


def create_provider(edges, *urdfs):
    provider = FrameContextProvider()
    for parent, child in edges:
        provider.transforms.add_transform(parent, child, 0, IDENTITY_VALUE, is_static=True)
    for urdf in urdfs:
        provider.add_description(urdf)
    return provider


def attach_robot(provider, stamp=0, **settings):
    frame = Frame("", np.zeros((4, 4, 3), np.uint8), None, stamp=stamp, frame_id="optical")
    return provider.attach_context(frame, Settings(**settings), may_retry=False).robot


def test_one_description_serves_two_prefixed_robots_unless_one_is_selected():
    frames = ["left/base", "left/hand", "right/base", "right/hand", "other_hand"]
    provider = create_provider([("optical", frame) for frame in frames], ARM_URDF)
    assert len(attach_robot(provider).poses) == 4
    assert len(attach_robot(provider, frame_prefix="right/").poses) == 2
    assert attach_robot(provider, frame_prefix="middle/") is None
    assert "frame_prefix 'middle/'" in provider.warnings[0]


def test_description_below_a_moving_link_counts_as_moving():
    edges = [("optical", "base"), ("base", "hand"), ("hand", "body"), ("base", "table")]
    provider = create_provider(edges, ARM_URDF, CAMERA_URDF, make_urdf("cell", "table"))
    assert attach_robot(provider).model.moving_links == {"hand", "body"}


def test_gripper_description_does_not_replace_an_arm_that_includes_the_gripper():
    edges = [("optical", "base"), ("base", "hand"), ("hand", "finger")]
    urdfs = make_urdf("arm", "base", "hand", "finger"), make_urdf("gripper", "hand", "finger")
    assert "base" in attach_robot(create_provider(edges, *urdfs)).poses


def test_unreadable_description_warns_until_an_arm_replaces_it():
    provider = create_provider([("optical", link) for link in ("base", "hand", "body")], "<robot")
    provider.add_description(CAMERA_URDF)
    attach_robot(provider)
    assert "URDF" in provider.warnings[0]
    provider.add_description(ARM_URDF)
    attach_robot(provider)
    assert not provider.warnings


def test_link_whose_frame_has_expired_is_an_error_and_not_an_omission():
    provider = create_provider([("optical", "base")], make_urdf("arm", "base", "hand", "finger"))
    provider.transforms.add_transform("base", "finger", 0, IDENTITY_VALUE)
    provider.transforms.add_transform("base", "hand", 0, IDENTITY_VALUE)
    assert "finger" in attach_robot(provider).poses
    for stamp in range(0, 3000 * FRAME_PERIOD_NS + 1, FRAME_PERIOD_NS):
        provider.transforms.add_transform("base", "hand", stamp, IDENTITY_VALUE)
    assert "finger" not in provider.transforms.frames
    with pytest.raises(InputError, match=r"the robot has no pose.*'finger'"):
        attach_robot(provider, stamp)
