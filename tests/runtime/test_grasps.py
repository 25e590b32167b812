"""Which grasps the planners choose, and the reasons for none."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from grasp_oracle import (
    Cuboid,
    GroundTruthPipeline,
    build_camera_pose,
    build_swept_gripper,
    compute_penetration,
    render_cuboids,
)
from scipy.spatial.transform import Rotation

from dmp_saliency import Settings
from dmp_saliency.grasping import GraspScene, NoGraspReason, create_gripper, plan_grasps

ABOVE, OBLIQUE = build_camera_pose(0.7, 0.03), build_camera_pose(0.7, 0.56, azimuth=0.4)
BAR = Cuboid((0.02, 0.01, 0), (0.12, 0.04, 0.05), yaw=1.1)
CUBE = Cuboid((0, 0, 0), (0.04, 0.04, 0.04))
JAW, CUP = Settings(), Settings(gripper="suction")


def plan_target(cuboid, settings=JAW, camera_pose=ABOVE, obstacles=()):
    """Return the GraspResult of the one object in a scene."""
    analysis = GroundTruthPipeline(settings).process_scene([cuboid], camera_pose, obstacles)
    return analysis.get_grasp_result(analysis.target.id)


def plan_compound(cuboids, settings, camera_pose):
    """Return the best grasp of one object that consists of `cuboids`."""
    ids, depth = render_cuboids(cuboids, camera_pose)
    pipeline = GroundTruthPipeline(settings)
    return pipeline.process_images(np.uint8(ids > 0), depth, camera_pose).target_grasp


def assert_central_grasp(pose, cuboid, settings):
    """Assert a grasp from above at the middle; for a jaw, across the cuboid's y axis."""
    local_pose = np.linalg.inv(cuboid.pose) @ pose
    assert np.linalg.det(pose) == pytest.approx(1)
    assert local_pose[2, 2] < -0.99
    assert np.abs(local_pose[:2, 3]).max() < 0.008
    grip = cuboid.size[2] / 2 - local_pose[2, 3]
    if settings.gripper == "suction":
        assert abs(grip) < 0.003
    else:
        assert abs(local_pose[1, 1]) > 0.99
        assert 0.015 < grip < settings.finger_length


@pytest.mark.parametrize("settings", [JAW, CUP], ids=["jaw", "cup"])
@pytest.mark.parametrize("has_pose", [True, False])
@pytest.mark.parametrize("camera_pose", [ABOVE, OBLIQUE], ids=["above", "oblique"])
def test_best_grasp_is_central(settings, has_pose, camera_pose):
    ids, depth = render_cuboids([BAR], camera_pose)
    pipeline = GroundTruthPipeline(settings)
    (grasp,) = pipeline.process_images(ids, depth, camera_pose if has_pose else None).grasps
    assert_central_grasp(grasp.pose if has_pose else camera_pose @ grasp.pose, BAR, settings)
    assert grasp.width == 0 if settings is CUP else 0.05 < grasp.width <= 0.08


@pytest.mark.parametrize("settings", [JAW, CUP], ids=["jaw", "cup"])
def test_object_gets_up_to_five_distinct_grasps_best_first(settings):
    result = plan_target(BAR, settings)
    scores = [grasp.score for grasp in result.grasps]
    assert result.reason is None
    assert (5 if settings is JAW else 3) <= len(scores) <= 5
    assert scores == sorted(scores, reverse=True)
    for first, second in combinations(result.grasps, 2):
        relative_pose = np.linalg.inv(first.pose) @ second.pose
        angle = np.degrees(Rotation.from_matrix(relative_pose[:3, :3]).magnitude())
        assert np.linalg.norm(relative_pose[:2, 3]) > 0.01 or 10 < angle < 170


@pytest.mark.parametrize(
    "obstacle",
    [Cuboid((0.045, 0, 0), (0.04, 0.2, 0.045)), Cuboid((0.07, 0, 0), (0.01, 0.4, 0.12))],
    ids=["neighbour", "wall"],
)
def test_jaw_closes_parallel_to_an_adjacent_obstacle(obstacle):
    assert abs(plan_target(CUBE, obstacles=[obstacle]).grasps[0].pose[1, 1]) > 0.9


def test_jaw_tilts_away_from_a_wall_that_blocks_the_palm():
    wall = Cuboid((0.035, 0, 0), (0.01, 0.4, 0.2))
    grasp = plan_target(CUBE, JAW, build_camera_pose(0.7, 0.2, -np.pi / 2), [wall]).grasps[0]
    assert grasp.pose[0, 2] > 0.3


def test_jaw_holds_a_wide_tray_by_its_wall():
    walls = [
        Cuboid((x, y, 0), (0.15 - 2.04 * abs(x), 0.15 - 2.04 * abs(y), 0.05))
        for x, y in 0.07 * np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])
    ]
    grasp = plan_compound([*walls, Cuboid((0, 0, 0), (0.15, 0.15, 0.004))], JAW, ABOVE)
    assert np.abs(grasp.pose[:2, 3]).max() == pytest.approx(0.07, abs=0.005)
    assert compute_penetration(build_swept_gripper(grasp.pose, grasp.width, JAW), walls) == 0


@pytest.mark.parametrize("settings", [JAW, CUP], ids=["jaw", "cup"])
@pytest.mark.parametrize("yaw", [0, 0.78])
def test_low_camera_gets_a_collision_free_grasp_of_an_upright_box(settings, yaw):
    box = Cuboid((0, 0, 0), (0.045, 0.045, 0.13), yaw)
    grasps = plan_target(box, settings, build_camera_pose(0.7, 1.3)).grasps
    parts = [build_swept_gripper(grasp.pose, grasp.width, settings) for grasp in grasps]
    assert max(compute_penetration(solids, [box]) for solids in parts) < 0.002


def test_jaw_holds_a_thin_object_on_a_platform():
    platform, strip = (
        Cuboid((0, 0, 0), (0.15, 0.15, 0.05)),
        Cuboid((0, 0, 0.05), (0.08, 0.02, 0.013)),
    )
    assert 0.052 < plan_target(strip, obstacles=[platform]).grasps[0].pose[2, 3] < 0.06


SURROUNDING_CUBES = [
    Cuboid((0.043 * x, 0.043 * y, 0), (0.04, 0.04, 0.05))
    for x in (-1, 0, 1)
    for y in (-1, 0, 1)
    if x or y
]


@pytest.mark.parametrize(
    ("size", "settings", "obstacles", "expected"),
    [
        ((0.12, 0.12, 0.04), JAW, [], NoGraspReason.TOO_WIDE),
        ((0.04, 0.06, 0.002), JAW, [], NoGraspReason.BLOCKED),
        (CUBE.size, JAW, SURROUNDING_CUBES, NoGraspReason.BLOCKED),
        ((0.15, 0.014, 0.01), CUP, [], NoGraspReason.NO_FLAT_PATCH),
        ((0.1, 0.1, 0.0002), CUP, [], NoGraspReason.NO_FLAT_PATCH),
    ],
    ids=["wide", "flat", "surrounded", "narrower than the cup", "print on the table"],
)
def test_object_without_a_grasp_gets_the_reason(size, settings, obstacles, expected):
    result = plan_target(CUBE._replace(size=size), settings, obstacles=obstacles)
    assert (result.grasps, result.reason) == ((), expected)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"surface": None}, NoGraspReason.NO_DEPTH),
        ({"mask_quality": 0.0}, NoGraspReason.LOW_MASK_QUALITY),
    ],
)
def test_unusable_region_gets_the_reason(changes, expected):
    analysis = GroundTruthPipeline().process_scene([BAR], ABOVE)
    scene = GraspScene(analysis.observation.view, analysis.labels, analysis.support_plane)
    region = replace(analysis.target, **changes)
    assert plan_grasps(region, analysis.target_box, scene, create_gripper(JAW)).reason is expected


def test_small_cup_holds_a_strip_and_default_cup_holds_a_card():
    assert plan_target(
        CUBE._replace(size=(0.15, 0.014, 0.01)), replace(CUP, cup_radius=0.004)
    ).grasps
    assert plan_target(CUBE._replace(size=(0.1, 0.1, 0.006)), CUP).grasps


def test_cup_prefers_a_face_with_a_margin():
    narrow, wide = (
        plan_target(CUBE._replace(size=(0.08, width, 0.04)), CUP).grasps[0]
        for width in (0.028, 0.06)
    )
    assert narrow.score < 0.8 * wide.score


def test_cup_finds_the_centre_of_a_small_face():
    base, knob = Cuboid((0, 0, 0), (0.14, 0.012, 0.02)), Cuboid((0.03, 0, 0), (0.03, 0.03, 0.04))
    grasp = plan_compound([base, knob], CUP, OBLIQUE)
    assert np.linalg.norm(grasp.pose[:3, 3] - (0.03, 0, 0.04)) < 0.003


def plan_noisy_frames(pipeline, cuboid, frame_count):
    """Return the target's grasp in frames of a static scene with independent 1 mm depth noise."""
    ids, depth = render_cuboids([cuboid], OBLIQUE)
    noise = np.random.default_rng(0).normal(0, 0.001, (frame_count, *depth.shape))
    return [
        pipeline.process_images(ids, np.float32(d), OBLIQUE).target_grasp for d in depth + noise
    ]


@pytest.mark.parametrize("settings", [JAW, CUP], ids=["jaw", "cup"])
def test_static_scene_keeps_a_correct_grasp_and_follows_a_displacement(settings):
    pipeline = GroundTruthPipeline(settings)
    grasps = plan_noisy_frames(pipeline, BAR, 10)
    for grasp in grasps:
        assert_central_grasp(grasp.pose, BAR, settings)
    assert len({grasp.pose.tobytes() for grasp in grasps}) <= 2
    displaced = BAR._replace(position=(0.035, 0, 0))
    (grasp,) = plan_noisy_frames(pipeline, displaced, 1)
    assert_central_grasp(grasp.pose, displaced, settings)
