"""No published grasp collides, by an oracle that shares no geometry with the validator."""

from collections import Counter

import cv2
import numpy as np
import pytest
from grasp_oracle import (
    CAMERA,
    MAX_PENETRATION_M,
    Cuboid,
    GroundTruthPipeline,
    build_camera_pose,
    build_swept_gripper,
    check_random_scene,
    compute_penetration,
    list_all_grasps,
    render_cuboids,
)
from support import SHARED

from dmp_saliency import Frame, Intrinsics, Pipeline, Settings
from dmp_saliency.grasping import NoGraspReason
from dmp_saliency.robot.model import PosedRobot
from dmp_saliency.robot.urdf import read_urdf

ABOVE = build_camera_pose(0.8, 0.05)
BAR = Cuboid((0, 0, 0), (0.09, 0.03, 0.03))
WALL = Cuboid((0, 0.06, 0), (0.5, 0.01, 0.25))


def count_collisions(analysis, cuboids, settings=None):
    """Count the grasps of `analysis` that penetrate a cuboid or the table."""
    return sum(
        compute_penetration(
            build_swept_gripper(g.pose, g.width, settings or analysis.settings), cuboids
        )
        > MAX_PENETRATION_M
        for g in list_all_grasps(analysis)
    )


def pose_robot(link_name, cuboid):
    """Return a robot whose one shape is `cuboid`, on the fixed 'base' or the moving 'arm'."""
    size = " ".join(map(str, cuboid.size))
    shapes = {link_name: f'<collision><geometry><box size="{size}"/></geometry></collision>'}
    links = "".join(f'<link name="{n}">{shapes.get(n, "")}</link>' for n in ("base", "arm"))
    joint = '<joint name="j" type="revolute"><parent link="base"/><child link="arm"/></joint>'
    model = read_urdf(f'<robot name="robot">{links}{joint}</robot>')
    return PosedRobot(model, {link_name: np.linalg.inv(ABOVE) @ cuboid.pose})


@pytest.mark.parametrize(
    ("cuboid", "expected"),
    [
        (Cuboid((0, 0, 0), (0.1, 0.04, 0.03)), 0),
        (Cuboid((0, 0, 0), (0.1, 0.046, 0.03)), 0.003),
        (Cuboid((0, 0.107, 0.2), (0.1, 0.014, 0.03)), 0.004),
        (Cuboid((0, 0, 0.37), (1, 1, 0.1)), 0.006),
    ],
    ids=["between the fingers", "finger", "swept palm", "swept wrist"],
)
def test_oracle_measures_known_penetrations(cuboid, expected):
    pose = np.diag([1.0, -1, -1, 1])
    pose[2, 3] = 0.01
    parts = build_swept_gripper(pose, 0.04, Settings())
    assert compute_penetration(parts, [cuboid]) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("gripper", ["parallel", "suction"])
def test_random_changing_scenes_have_no_collision_and_few_missed_objects(gripper):
    counts = sum((check_random_scene(seed, gripper)[0] for seed in range(8)), Counter())
    assert counts["grasps"] >= 100
    assert (counts["collisions"], counts["empty_grasps"]) == (0, 0)
    assert counts["with_room_and_grasp"] >= 0.9 * counts["with_room"] > 0


@pytest.mark.parametrize(
    "obstacle",
    [
        WALL,
        Cuboid((0, 0.115, 0), (0.15, 0.15, 0.2)),
        Cuboid((0, 0.033, 0), (0.008, 0.008, 0.07)),
        Cuboid((0, 0.13, 0.25), (0.6, 0.2, 0.01)),
    ],
    ids=["tall wall", "carton", "rod", "shelf"],
)
def test_previous_grasps_are_dropped_when_an_obstacle_appears(obstacle):
    pipeline = GroundTruthPipeline()
    assert count_collisions(pipeline.process_scene([BAR], ABOVE), [obstacle])
    assert not count_collisions(pipeline.process_scene([BAR], ABOVE, [obstacle]), [BAR, obstacle])


def test_previous_grasps_are_dropped_when_a_small_object_rotates():
    pipeline, small = GroundTruthPipeline(), Cuboid((0, 0, 0), (0.05, 0.01, 0.01))
    rotated = small._replace(yaw=np.pi / 2)
    assert count_collisions(pipeline.process_scene([small], ABOVE), [rotated])
    analysis = pipeline.process_scene([rotated], ABOVE)
    assert analysis.grasps
    assert not count_collisions(analysis, [rotated])


@pytest.mark.parametrize("is_visible", [True, False])
def test_fixed_link_is_an_obstacle_whether_or_not_it_is_visible(is_visible):
    analysis = GroundTruthPipeline().process_scene(
        [BAR], ABOVE, [WALL] * is_visible, robot=pose_robot("base", WALL)
    )
    assert not count_collisions(analysis, [WALL])


def test_moving_link_is_no_obstacle():
    arm = Cuboid((0, 0.1, 0.15), (0.3, 0.04, 0.04))
    analysis = GroundTruthPipeline().process_scene(
        [BAR], ABOVE, [arm], robot=pose_robot("arm", arm)
    )
    assert count_collisions(analysis, [arm])


def test_obstacle_without_depth_is_avoided():
    carton = Cuboid((0, 0.11, 0), (0.3, 0.1, 0.2))
    ids, depth = render_cuboids([BAR, carton], ABOVE)
    analysis = GroundTruthPipeline().process_images(ids, depth * (ids < 2), ABOVE, 1)
    assert not count_collisions(analysis, [carton])


def test_no_finger_enters_a_depth_hole():
    ids, depth = render_cuboids([Cuboid((0, 0, 0), (0.2, 0.03, 0.04))], ABOVE)
    assert GroundTruthPipeline().process_images(ids, depth, ABOVE).grasps
    depth[(ids == 0) & (np.abs(np.arange(CAMERA.height) - 120) < 45)[:, None]] = 0
    analysis = GroundTruthPipeline().process_images(ids, depth, ABOVE)
    assert analysis.get_grasp_result(analysis.target.id).reason is NoGraspReason.BLOCKED


@pytest.mark.parametrize(("hole_width", "has_grasp"), [(10, True), (20, False)])
def test_finger_enters_only_a_hole_that_can_be_the_objects_stereo_shadow(hole_width, has_grasp):
    camera_pose = build_camera_pose(0.5, 0)
    ids, depth = render_cuboids([Cuboid((0, 0, 0), (0.03, 0.12, 0.1))], camera_pose)
    rows, columns = np.nonzero(ids)
    depth[rows.min() : rows.max() + 1, columns.max() + 1 : columns.max() + 1 + hole_width] = 0
    assert bool(GroundTruthPipeline().process_images(ids, depth, camera_pose).grasps) == has_grasp


def test_wall_that_rises_out_of_view_is_taken_to_continue():
    camera_pose = build_camera_pose(0.4, 0)
    bar, wall = BAR._replace(position=(0, 0.09, 0)), WALL._replace(position=(0, 0.16, 0))
    assert count_collisions(GroundTruthPipeline().process_scene([bar], camera_pose), [wall])
    analysis = GroundTruthPipeline().process_scene([bar], camera_pose, [wall])
    assert not count_collisions(analysis, [wall])


@pytest.mark.parametrize(
    ("values", "obstacle"),
    [
        ({"palm_width": 0.1, "wrist_radius": 0.03}, WALL._replace(position=(0, 0.085, 0))),
        ({"approach_distance": 0.02}, Cuboid((0, 0.14, 0.25), (0.6, 0.2, 0.01))),
    ],
)
def test_smaller_swept_volume_gives_grasps_that_the_default_would_not_allow(values, obstacle):
    camera_pose = build_camera_pose(0.8, 0.3)
    analysis = GroundTruthPipeline(Settings(**values)).process_scene([BAR], camera_pose, [obstacle])
    assert not count_collisions(analysis, [BAR, obstacle])
    assert count_collisions(analysis, [obstacle], Settings())


def test_cup_needs_a_free_approach():
    low, roof = Cuboid((0, 0, 0), (0.05, 0.05, 0.012)), Cuboid((0, 0.03, 0.15), (0.2, 0.16, 0.01))
    pipeline = GroundTruthPipeline(Settings(gripper="suction"))
    analysis = pipeline.process_scene([low], build_camera_pose(0.7, 0.78), [roof])
    assert analysis.get_grasp_result(analysis.target.id).reason is NoGraspReason.BLOCKED


@pytest.mark.skipif(not (SHARED / "hots").exists(), reason="needs the HOTS frames")
def test_fingertips_stay_above_the_support_plane_in_real_frames(predictor):
    camera, heights = Intrinsics(640, 480, 570.342, 570.342, 319.5, 239.5), []
    for path in sorted(SHARED.glob("hots/RGB/mix_1*"))[::4]:
        color = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
        depth = cv2.imread(str(SHARED / f"hots/depth/{path.stem}.png"), cv2.IMREAD_UNCHANGED)
        analysis = Pipeline(Settings(), predictor).process(Frame("", color, depth, camera))
        heights += [analysis.support_plane.height(g.pose[:3, 3]) for g in list_all_grasps(analysis)]
    assert len(heights) >= 80
    assert min(heights) >= 0.003
