"""The robot filter: from a posed description and depth to the mask, the clouds and the grasps."""

from functools import cache

import cv2
import numpy as np
import pytest
import trimesh
from support import CAMERA, Block, StubPipeline, cast_rays, create_camera_pose, create_rotation
from urdf_builder import build_box, build_link, build_mesh, build_urdf

from dmp_saliency import Frame
from dmp_saliency.filters.robot import segment_robot
from dmp_saliency.geometry.camera import compute_pixel_rays
from dmp_saliency.geometry.transforms import (
    invert_transform,
    make_transform,
    make_z_aligned_rotation,
)
from dmp_saliency.observation import Observation
from dmp_saliency.robot.model import PosedRobot, merge_robots
from dmp_saliency.robot.urdf import read_urdf

CAMERA_POSE = create_camera_pose(0.05, -0.45, 0.6)
ARM_LINKS = {
    "base": Block(0, 0.22, (0.12, 0.12, 0.2)),
    "arm": Block(0, 0.1, (0.1, 0.3, 0.06), z=0.14),
    "left": Block(-0.04, -0.03, (0.012, 0.02, 0.12), z=0.02),
    "right": Block(0.04, -0.03, (0.012, 0.02, 0.12), z=0.02),
}
BESIDE_FINGER = Block(0.09, -0.03, (0.05, 0.04, 0.06))
BEFORE_FINGER = Block(-0.04, -0.13, (0.05, 0.04, 0.15))
FLAT_OBJECT = Block(-0.2, 0, (0.08, 0.08, 0.008))
TABLE = Block(0, 0, (3, 3, 0.04), z=-0.04)
TRAY_PANELS = (
    Block(0, 0, (0.3, 0.3, 0.005)),
    *(Block(x, 0, (0.005, 0.3, 0.06)) for x in (-0.15, 0.15)),
    *(Block(0, y, (0.3, 0.005, 0.06)) for y in (-0.15, 0.15)),
)
render_blocks = cache(lambda *blocks: cast_rays(blocks, CAMERA_POSE))


def sample_calibration_errors(count):
    """Yield 4x4 errors of 1 cm and 1 degree in random directions."""
    for vectors in np.random.default_rng(0).normal(size=(count, 2, 3)):
        direction, axis = (vector / np.linalg.norm(vector) for vector in vectors)
        yield make_transform(create_rotation(*axis * np.radians(1)), 0.01 * direction)


def describe_blocks(blocks, joint_type):
    """Return a model with one link for each of the named blocks, and the links' poses."""
    links = [build_link(name, build_box(block.size), joint_type) for name, block in blocks.items()]
    return read_urdf(build_urdf(*links)), {name: block.pose for name, block in blocks.items()}


def pose_robot(model, poses, calibration_error=None):
    camera_pose = CAMERA_POSE if calibration_error is None else CAMERA_POSE @ calibration_error
    to_optical = invert_transform(camera_pose)
    return PosedRobot(model, {link: to_optical @ pose for link, pose in poses.items()})


def run_filter(robot, mask, depth):
    frame = Frame("", np.zeros((*mask.shape, 3), np.uint8), depth, CAMERA, robot=robot)
    return segment_robot(Observation.from_frame(frame, 0.001), mask)


def add_depth_noise(depth, standard_deviation=0.001):
    return np.float32(depth + np.random.default_rng(1).normal(0, standard_deviation, depth.shape))


def get_kept_fractions(mask, ids, count):
    return [mask[ids == block_id].mean() for block_id in range(1, count + 1)]


@pytest.fixture(scope="module")
def arm():
    return describe_blocks(ARM_LINKS, "revolute")


@pytest.fixture(scope="module")
def arm_scene():
    """The ids are 1 to 3 for the objects, 4 for the base, 5 for the arm and above for fingers."""
    return render_blocks(BESIDE_FINGER, BEFORE_FINGER, FLAT_OBJECT, *ARM_LINKS.values())


@pytest.fixture(scope="module")
def tray_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("meshes") / "tray.stl"
    panels = [trimesh.creation.box(panel.size, panel.pose) for panel in TRAY_PANELS]
    trimesh.util.concatenate(panels).export(path)
    return path


def test_arm_is_removed_and_objects_are_kept_despite_calibration_error(arm, arm_scene):
    ids, depth = arm_scene
    kept_fractions = []
    for error in sample_calibration_errors(12):
        is_kept = ~run_filter(pose_robot(*arm, error), ids > 0, depth).mask
        assert is_kept[ids > 3].mean() <= 0.01
        kept_fractions += get_kept_fractions(is_kept, ids, 3)
    # An error straight towards an object 2 cm from a finger removes a part of that object.
    assert np.mean(kept_fractions) >= 0.95
    assert min(kept_fractions) >= 0.4


def test_robot_is_neither_an_object_nor_in_a_cloud(arm, arm_scene):
    ids, depth = arm_scene
    robot = pose_robot(*arm)
    analysis = StubPipeline().process_arrays(ids > 0, depth, robot=robot, pose=CAMERA_POSE)
    assert analysis.mask[ids > 3].mean() < 0.005
    assert min(get_kept_fractions(analysis.mask, ids, 3)) > 0.97
    assert len(analysis.objects) == 3
    assert max(analysis.points["z"].max(), analysis.obstacle_points["z"].max()) < 0.151
    assert np.count_nonzero(analysis.obstacle_points["z"] > 0.01) < len(analysis.points)


def test_fingers_without_depth_are_removed(arm, arm_scene):
    ids, depth = arm_scene
    is_kept = ~run_filter(pose_robot(*arm), ids > 0, depth * (ids <= 5)).mask
    assert is_kept[ids > 3].mean() < 0.01
    assert min(get_kept_fractions(is_kept, ids, 3)) > 0.9


def test_only_moving_links_leave_the_obstacles(arm, arm_scene):
    ids, depth = arm_scene
    segmentation = run_filter(pose_robot(*arm), ids > 0, depth)
    assert segmentation.mask[ids == 4].mean() > 0.99
    assert segmentation.moving_mask[ids == 4].mean() < 0.3  # The arm passes through the base.
    assert segmentation.moving_mask[ids > 5].mean() > 0.99
    assert {posed.polytope.link for posed in segmentation.fixed_geometry.polytopes} == {"base"}


def test_fixed_link_blocks_a_grasp_where_the_camera_does_not_see_it():
    ids, depth = render_blocks(Block(0, 0, (0.09, 0.03, 0.03)))
    roof = Block(0, 0, (1, 0.3, 0.01), z=0.1)
    for blocks, has_grasp in ({"table": TABLE}, True), ({"table": TABLE, "roof": roof}, False):
        robot = pose_robot(*describe_blocks(blocks, "fixed"))
        analysis = StubPipeline().process_arrays(ids > 0, depth, robot=robot, pose=CAMERA_POSE)
        assert len(analysis.objects) == 1
        assert bool(analysis.grasps) == has_grasp


def test_shape_that_contains_the_camera_removes_and_blocks_nothing(arm_scene):
    ids, depth = arm_scene
    model = read_urdf(build_urdf(build_link("cover", '<sphere radius="1.5"/>', "fixed")))
    segmentation = run_filter(pose_robot(model, {"cover": CAMERA_POSE}), ids > 0, depth)
    assert not segmentation.mask.any()
    assert not segmentation.fixed_geometry.polytopes


@pytest.mark.parametrize("is_table_marked", [False, True])
def test_fixtures_are_removed_and_flat_objects_on_a_described_table_are_kept(is_table_marked):
    fixtures = {
        "post": Block(0.2, 0.15, (0.04, 0.04, 0.3)),
        "rest": Block(0.05, 0.1, (0.08, 0.06, 0.04)),
        "plate": Block(0.15, -0.1, (0.12, 0.12, 0.006)),
        "cabinet": Block(-0.1, 0.5, (0.5, 0.45, 0.2)),
    }
    description = describe_blocks({"table": TABLE, **fixtures}, "fixed")
    ids, depth = render_blocks(FLAT_OBJECT, BEFORE_FINGER, *fixtures.values())
    mask = (ids > 0) | (is_table_marked & (depth < 1.5))
    for error in sample_calibration_errors(6):
        robot = pose_robot(*description, error)
        is_kept = mask & ~run_filter(robot, mask, add_depth_noise(depth)).mask
        flat_fraction, tall_fraction, *fixture_fractions = get_kept_fractions(is_kept, ids, 6)
        assert tall_fraction > 0.9
        assert max(fixture_fractions) < 0.02
        assert is_kept[ids == 0].mean() < 0.01
        # On a marked table an object is kept only above the described surface, so not with error.
        assert is_table_marked or flat_fraction > 0.99


def test_described_table_stays_an_obstacle_and_keeps_thin_objects_and_those_without_depth():
    card, pen = Block(0.1, 0, (0.08, 0.05, 0.002)), Block(-0.1, 0, (0.008, 0.15, 0.003))
    ids, depth = render_blocks(card, pen, BEFORE_FINGER)
    robot = pose_robot(*describe_blocks({"table": TABLE}, "fixed"))
    measured_depth = np.where(ids == 2, render_blocks()[1], depth)  # The camera misses the pen.
    assert not run_filter(robot, ids > 0, add_depth_noise(measured_depth) * (ids != 3)).mask.any()


def fit_table_pose(depth, is_object):
    """Return the 4x4 pose, in the optical frame, of the plane around the objects."""
    is_around = (cv2.dilate(np.uint8(is_object), np.ones((41, 41))) > 0) & ~is_object & (depth > 0)
    points = (compute_pixel_rays(CAMERA, 1) * depth[..., None])[is_around]
    for _ in range(6):
        centre, normal = points.mean(0), np.linalg.eigh(np.cov(points.T))[1][:, 0]
        residuals = np.abs((points - centre) @ normal)
        points = points[residuals <= np.quantile(residuals, 0.8)]
    return make_transform(make_z_aligned_rotation(-np.sign(normal @ centre) * normal), centre)


def test_real_objects_on_a_described_table_are_kept(shared):
    model, poses = describe_blocks({"table": TABLE}, "fixed")
    paths = sorted((shared / "hots/instances").glob("*.png"))[::8]
    kept_fractions = []
    for path, error in zip(paths, sample_calibration_errors(10), strict=True):
        ids = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
        depth = cv2.imread(str(shared / "hots/depth" / path.name), cv2.IMREAD_UNCHANGED) / 1000
        table_pose = error @ fit_table_pose(depth, ids > 0) @ poses["table"]
        is_kept = ~run_filter(PosedRobot(model, {"table": table_pose}), ids > 0, depth).mask
        kept_fractions += [is_kept[ids == object_id].mean() for object_id in np.unique(ids)[1:]]
    assert np.mean(np.array(kept_fractions) > 0.9) > 0.98


def test_marked_patch_of_a_described_table_is_removed():
    ids, depth = render_blocks(FLAT_OBJECT)
    is_patch = np.zeros(ids.shape, bool)
    is_patch[300:400, 400:500] = True
    robot = pose_robot(*describe_blocks({"table": TABLE}, "fixed"))
    is_robot = run_filter(robot, (ids > 0) | is_patch, depth).mask
    assert is_robot[is_patch].mean() > 0.99
    assert not is_robot[ids > 0].any()


@pytest.mark.parametrize("joint_type", ["fixed", "continuous"])
@pytest.mark.parametrize("is_tray_marked", [False, True])
def test_objects_in_a_one_mesh_tray_are_kept(tray_path, joint_type, is_tray_marked):
    objects = (
        Block(-0.05, 0, (0.06, 0.06, 0.01), z=0.005),
        Block(0.05, 0, (0.04, 0.04, 0.05), z=0.005),
        Block(0.132, 0.132, (0.03, 0.03, 0.02), z=0.005),  # In a corner.
    )
    ids, depth = render_blocks(*objects, *TRAY_PANELS)
    model = read_urdf(build_urdf(build_link("tray", build_mesh(tray_path), joint_type)))
    mask = (ids > 0) & (is_tray_marked | (ids <= 3))
    segmentation = run_filter(pose_robot(model, {"tray": np.eye(4)}), mask, add_depth_noise(depth))
    is_kept = mask & ~segmentation.mask
    assert min(get_kept_fractions(is_kept, ids, 3)) > 0.7
    assert is_kept[ids > 3].mean() < 0.02
    # Even on a moving link, a loaded tray's walls remain obstacles.
    assert not segmentation.moving_mask.any()
    assert segmentation.fixed_geometry.polytopes


def test_object_between_the_fingers_of_a_one_mesh_gripper_is_kept(tmp_path):
    parts = [Block(x, 0, (0.012, 0.025, 0.1), z=0.02) for x in (-0.055, 0.055)]
    parts.append(Block(0, 0, (0.122, 0.025, 0.03), z=0.12))
    boxes = [trimesh.creation.box(part.size, part.pose) for part in parts]
    trimesh.util.concatenate(boxes).export(tmp_path / "gripper.stl")
    model = read_urdf(build_urdf(build_link("gripper", build_mesh(tmp_path / "gripper.stl"))))
    ids, depth = render_blocks(Block(0, 0, (0.04, 0.04, 0.06)), *parts)
    is_robot = run_filter(pose_robot(model, {"gripper": np.eye(4)}), ids > 0, depth).mask
    assert is_robot[ids == 1].mean() < 0.05
    assert is_robot[ids > 1].mean() > 0.99


def test_merged_robots_with_the_same_link_names_are_both_removed():
    blocks = [Block(x, 0, (0.06, 0.06, 0.1), z=0.05) for x in (-0.15, 0.15)]
    moving = pose_robot(*describe_blocks({"hand": blocks[0]}, "revolute"))
    fixed = pose_robot(*describe_blocks({"hand": blocks[1]}, "fixed"))
    ids, depth = render_blocks(*blocks)
    segmentation = run_filter(merge_robots([moving, fixed]), ids > 0, depth)
    assert segmentation.mask[ids > 0].all()
    assert get_kept_fractions(segmentation.moving_mask, ids, 2) == [1, 0]
