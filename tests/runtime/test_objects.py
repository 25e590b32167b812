"""The objects' poses, boxes and clouds, and the inputs for which these are withheld."""

from collections import Counter
from dataclasses import replace

import cv2
import numpy as np
import pytest
from block_scenes import BlockSequence
from scipy.spatial.transform import Rotation
from support import CAMERA, Block, StubPipeline, cast_rays, create_box_scene, create_camera_pose

from dmp_saliency import InputError
from dmp_saliency.outputs.messages import TOPICS

LEFT, RIGHT = (100, 300, 40, 200, 0.9), (50, 110, 500, 560, 0.7)
NO_BOUNDARY = np.zeros((4, 4), np.float32)


@pytest.mark.parametrize(
    "lens",
    [
        {},
        {"distortion": (-0.3, 0.1, 0.001, -0.002, 0.0)},
        {"distortion": (0.5, -2.6, 0.0, 0.0, 1.5, 0.4, -2.4, 1.4)},
        {"distortion": (0.1, -0.02, 0.0, 0.0), "fisheye": True},
    ],
)
def test_a_plate_is_measured_despite_distortion_holes_and_flying_pixels(lens):
    camera, centre = replace(CAMERA, **lens), np.array([0.24, -0.16, 0.7])
    axes = Rotation.from_rotvec([0.2, -0.2, 0.4]).as_matrix()
    x, y = np.meshgrid(np.linspace(-0.06, 0.06, 400), np.linspace(-0.03, 0.03, 200))
    points = np.stack([x, y, 0 * x], axis=-1).reshape(-1, 1, 3) @ axes.T + centre
    project_points = cv2.fisheye.projectPoints if camera.fisheye else cv2.projectPoints
    coefficients = np.array(camera.distortion or np.zeros(4))
    pixels = project_points(points, np.zeros(3), np.zeros(3), camera.matrix, coefficients)[0]
    columns, rows = pixels[:, 0].round().astype(int).T
    mask, depth = create_box_scene()
    mask[rows, columns], depth[rows, columns] = True, points[:, 0, 2]
    random = np.random.default_rng(0)
    is_edge = mask & ~cv2.erode(mask.view(np.uint8), None).view(bool)
    depth[is_edge] = random.uniform(0.7, 1.0, is_edge.sum())
    depth[random.random(depth.shape) < 0.2] = 0

    analysis = StubPipeline().process_arrays(mask, depth, NO_BOUNDARY, camera)
    pose, box = analysis.target_pose, analysis.target_box
    assert np.linalg.norm(pose[:3, 3] - centre) < 0.005
    assert np.allclose(box.size[:2], (0.12, 0.06), atol=0.008)
    assert np.allclose(pose[:3, 0], axes[:, 0], atol=0.08)
    assert np.allclose(pose[:3, 2], -axes[:, 2], atol=0.08)
    assert np.allclose(Rotation.from_quat(box.quaternion).as_matrix(), box.axes)


@pytest.mark.parametrize("size", [(0.06, 0.06, 0.03), (0.1, 0.04, 0.05)])
def test_the_pose_of_a_static_object_is_right_and_stable_under_noise(size):
    stub, random, poses = StubPipeline(), np.random.default_rng(0), []
    block, camera_pose = Block(0, 0, size, yaw=1.95), create_camera_pose(0, -0.01, 0.7)
    ids, depth = cast_rays([block], camera_pose)
    for _ in range(12):
        noisy_depth = depth + random.normal(0, 0.002, depth.shape).astype(np.float32)
        coverage = cv2.blur(ids * np.float32(1), (5, 5)) + random.uniform(-0.3, 0.3, ids.shape)
        analysis = stub.process_arrays(coverage > 0.5, noisy_depth, NO_BOUNDARY, pose=camera_pose)
        poses.append(analysis.target_pose)
    positions, x_axes = np.array(poses)[:, :3, 3], np.array(poses)[:, :3, 0]
    assert np.abs(positions - (0, 0, size[2])).max() < 0.003
    assert np.ptp(positions, axis=0).max() < 0.002
    assert len(np.unique(positions[:, 2])) == len(poses), "each pose must come from its own frame"
    assert (x_axes @ x_axes[0]).min() > 0.99
    assert size[0] == size[1] or np.abs(x_axes @ block.pose[:3, 0]).min() > 0.99


def test_the_pose_and_the_box_follow_a_small_rotation_and_a_small_shift_at_once():
    sequence, rod = BlockSequence(create_camera_pose(0, -0.1, 0.6)), Block(0, 0, (0.04, 0.01, 0.01))
    for block in rod, rod, rod._replace(yaw=np.pi / 2), rod._replace(x=0.004, yaw=np.pi / 2):
        analysis = sequence.process_blocks([block])
        assert analysis.target.id == 1
        assert np.allclose(analysis.target_box.centre, block.pose[:3, 3], atol=0.002)
        for x_axis in analysis.target_pose[:3, 0], analysis.target_box.axes[:, 0]:
            assert abs(x_axis @ block.pose[:3, 0]) > 0.98


@pytest.mark.parametrize("has_pose", [True, False])
@pytest.mark.parametrize("viewpoint", [(0.0, -0.02, 0.8), (0.3, -0.5, 0.5), (-0.5, 0.2, 0.4, 2.5)])
def test_boxes_are_upright_and_rest_on_their_support(viewpoint, has_pose):
    lower, upper = Block(0, 0, (0.16, 0.1, 0.05), 0.5), Block(0, 0, (0.07, 0.04, 0.08), 1.3, z=0.05)
    camera_pose, stub = create_camera_pose(*viewpoint), StubPipeline()
    analysis = stub.process_scene([lower, upper], camera_pose, has_pose=has_pose)
    to_world = np.eye(4) if has_pose else camera_pose
    assert (to_world[:3, :3] @ analysis.support_plane.normal)[2] > 0.999
    for number, block in enumerate([lower, upper], 1):
        box = analysis.boxes[int(np.median(analysis.labels[stub.ids == number]))]
        box_pose = to_world @ box.pose
        assert np.allclose(box_pose[:3, 3], block.pose[:3, 3], atol=0.007)
        assert np.allclose(box.size, block.size, atol=0.012)
        assert box_pose[2, 2] > 0.999
        assert abs(box_pose[:3, 0] @ block.pose[:3, 0]) > 0.99
    surface_pose = to_world @ analysis.target_pose
    assert surface_pose[:3, 2] @ (camera_pose[:3, 3] - surface_pose[:3, 3]) > 0


@pytest.mark.parametrize("tilt_degrees", [8, 20, 48, 90, 180])
def test_up_is_the_support_planes_normal_in_a_tilted_target_frame(tilt_degrees):
    block, camera_pose = Block(0, 0, (0.12, 0.04, 0.03), 0.4), create_camera_pose(0.1, -0.4, 0.6)
    to_target_frame = np.eye(4)
    to_target_frame[:3, :3] = Rotation.from_euler("y", tilt_degrees, degrees=True).as_matrix()
    ids, depth = cast_rays([block], camera_pose)
    pose = to_target_frame @ camera_pose
    analysis = StubPipeline().process_arrays(ids > 0, depth, NO_BOUNDARY, pose=pose)
    up = to_target_frame[:3, 2]
    assert np.allclose(analysis.target_box.size, block.size, atol=0.005)
    assert analysis.target_box.axes[:, 2] @ up > 0.999
    assert analysis.target_grasp.pose[:3, 2] @ up < -0.8


def test_a_wall_behind_the_objects_does_not_become_their_support():
    """The block is on a ledge that it hides, so that only the wall surrounds it in the image."""
    sequence = BlockSequence(create_camera_pose(0, -0.6, 0.35))
    wall = Block(0, 0.03, (0.35, 0.02, 0.3))
    analysis = sequence.process_blocks([Block(0, 0, z=0.1)], [wall])
    assert np.allclose(analysis.target_box.axes[:, 2], (0, 0, 1))


def test_clouds_have_the_objects_and_everything_but_the_target():
    stub = StubPipeline(cloud_stride=1, target_rule="largest")
    analysis = stub.process_boxes(LEFT, RIGHT)
    points, labels = analysis.points, analysis.labels
    assert Counter(points["label"]) == {labels[200, 100]: 32000, labels[80, 530]: 3600}
    expected_point = (500 - 319.5) / 570 * 0.7, (50 - 239.5) / 570 * 0.7, 0.7
    assert np.allclose(points[0].tolist()[:3], expected_point)
    assert points["rgb"][:1].tobytes() == bytes([30, 20, 10, 0])
    assert np.allclose(np.unique(analysis.obstacle_points["z"]), [0.7, 1.0])


def test_the_obstacle_message_is_in_the_optical_frame_and_the_array_in_the_target_frame():
    pose = np.diag([1.0, -1.0, -1.0, 1.0])
    pose[2, 3] = 1
    stub = StubPipeline(target_frame="base_link")
    analysis = stub.process_arrays(*create_box_scene(), pose=pose, frame_id="optical")
    fields = TOPICS["obstacle_points"].build_fields(analysis)
    assert fields["header"]["frame_id"] == "optical"
    assert np.allclose(fields["data"].view("<f4")[2::3], 1)
    assert np.allclose(analysis.obstacle_points["z"], 0)


@pytest.mark.parametrize(
    ("camera", "cause"),
    [
        (None, "no camera info"),
        (replace(CAMERA, fx=0), "zero"),
        (replace(CAMERA, width=1280, height=720), "for 1280x720"),
        (replace(CAMERA, cx=160, cy=120), "principal point"),
    ],
)
def test_invalid_intrinsics_withhold_3d_but_not_the_masks(camera, cause):
    analysis = StubPipeline().process_boxes(LEFT, camera=camera)
    assert analysis.target_mask.any()
    with pytest.raises(InputError, match=cause):
        _ = analysis.points


def test_saturated_big_endian_and_half_size_depth_give_the_same_points():
    mask, depth = create_box_scene(LEFT)
    millimetres = np.rint(depth * 1000).astype(np.uint16)
    millimetres[:20] = 0
    expected = StubPipeline().process_arrays(mask, millimetres).obstacle_points
    for variant in (
        np.where(millimetres, millimetres, 65535),
        millimetres.astype(">u2"),
        millimetres[::2, ::2],
    ):
        assert np.array_equal(
            StubPipeline().process_arrays(mask, variant).obstacle_points, expected
        )


@pytest.mark.parametrize(("distance", "size"), [(0.9, 0.25), (0.3, 0.08), (0.15, 0.06)])
def test_depth_in_tenths_of_a_millimetre_withholds_3d_until_it_is_confirmed(distance, size):
    half_width = round(size / distance * CAMERA.fx / 2)
    mask, depth = create_box_scene((200, 280, 320 - half_width, 320 + half_width, 0.9))
    tenths = np.rint(depth / 0.9 * distance * 10000).astype(np.uint16)

    def measure_distance(**settings):
        return StubPipeline(**settings).process_arrays(mask, tenths).target_pose[2, 3]

    with pytest.raises(InputError, match=rf"{10 * distance:g} m away.*depth_scale"):
        measure_distance()
    assert measure_distance(depth_scale=0.0001) == pytest.approx(distance)
    assert measure_distance(max_depth=20) == pytest.approx(10 * distance)


@pytest.mark.parametrize(("size", "dtype"), [(0.4, np.uint16), (0.8, np.float32)])
def test_distant_cartons_are_no_evidence_of_another_depth_unit(size, dtype):
    mask, depth = create_box_scene((200, 260, 200, 200 + round(size / 2.7 * CAMERA.fx), 0.9))
    depth = (depth * (3000 if dtype is np.uint16 else 3)).astype(dtype)
    assert StubPipeline().process_arrays(mask, depth).why_no_3d is None
