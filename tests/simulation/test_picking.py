"""A real Panda's description, rendered and moved by physics."""

import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from support import StubPipeline, create_rotation

from dmp_saliency.geometry.transforms import (
    invert_transform,
    make_transform,
    make_z_aligned_rotation,
)
from dmp_saliency.grasping.grasp import Grasp
from dmp_saliency.robot.model import PosedRobot
from dmp_saliency.robot.urdf import read_urdf
from dmp_saliency.simulation import arm
from dmp_saliency.simulation.benchmark import TUNING_SHAPES, run_round
from dmp_saliency.simulation.camera import INTRINSICS
from dmp_saliency.simulation.irregular_shapes import HELD_OUT_SHAPES
from dmp_saliency.simulation.solids import Shape, build_box
from dmp_saliency.simulation.world import DOWN, SENSOR, CellConfig, PickOutcome, World

CUBE = Shape(lambda *_: [build_box(0.02, 0.02, 0.02)], is_round=True)


def render_robot_and_object_masks(world):
    with mujoco.Renderer(world.model, 480, 640) as renderer:
        renderer.enable_segmentation_rendering()
        renderer.update_scene(world.data, SENSOR)
        geom_ids = renderer.render()[..., 0]
    body_ids = world.model.geom_bodyid[geom_ids] * (geom_ids >= 0)
    object_ids = [world.model.body(name).id for name in world.remaining]
    return world.model.body_rootid[body_ids] == 1, np.isin(body_ids, object_ids)


@pytest.mark.parametrize("seed", range(3))
def test_filter_removes_a_panda_with_1_cm_and_1_degree_of_calibration_error(seed):
    with closing(World(CellConfig(seed=seed))) as world:
        (color, depth), poses = world.render_sensor_images(), world.get_link_poses()
        robot_mask, object_mask = render_robot_and_object_masks(world)
    directions = np.random.default_rng(seed).normal(size=(2, 3))
    shift, axis = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    calibration_error = make_transform(create_rotation(*axis * np.radians(1)), 0.01 * shift)
    to_optical = invert_transform(poses[SENSOR] @ calibration_error)
    model = read_urdf(arm.build_urdf("parallel"))
    robot = PosedRobot(model, {name: to_optical @ pose for name, pose in poses.items()})
    analysis = StubPipeline().process_arrays(
        robot_mask | object_mask, depth, None, INTRINSICS, color, robot=robot
    )
    assert robot_mask.mean() > 0.005
    assert analysis.mask[robot_mask].mean() <= 0.01
    assert analysis.mask[object_mask].mean() >= 0.95


@pytest.mark.parametrize(
    ("gripper", "offset", "expected"),
    [
        ("parallel", (0, 0, -0.005), PickOutcome.HELD),
        ("parallel", (0, 0, 0.12), PickOutcome.DROPPED),
        ("parallel", (0, 0.03, -0.005), PickOutcome.CONTACT),
        ("parallel", (2, 0, 0), PickOutcome.UNREACHABLE),
        ("suction", (0, 0, 0.02), PickOutcome.HELD),
        ("suction", (0, 0, 0.12), PickOutcome.DROPPED),
        ("suction", (0, 0, 0), PickOutcome.CONTACT),
    ],
)
def test_outcome_of_a_grasp_at_an_offset_from_a_cube(gripper, offset, expected):
    with closing(World(CellConfig(gripper, objects=1, shapes=(CUBE,)))) as world:
        position = world.data.body(world.remaining[0]).xpos + offset
        grasp = Grasp(1, make_transform(make_z_aligned_rotation(DOWN), position), 0.08, 1)
        assert world.execute_grasp(grasp) is expected
        assert len(world.remaining) == (expected is not PickOutcome.HELD)


def test_held_out_shapes_are_not_tuning_shapes():
    assert not set(HELD_OUT_SHAPES) & set(TUNING_SHAPES)


def test_cup_clears_a_table_from_a_wrist_camera(predictor):
    config = CellConfig("suction", camera="wrist", objects=2)
    statistics = run_round(config, predictor)
    assert statistics.cleared_count == 2
    assert (statistics.robot_target_count, statistics.unterminated_count) == (0, 0)
    statistics = run_round(replace(config, objects=0), predictor)
    assert (statistics.pick_count, statistics.no_target_reasons) == (0, {"no_objects": 1})


def test_round_reports_why_an_object_is_left(predictor):
    wide_box = Shape(lambda *_: [build_box(0.05, 0.05, 0.05)])
    statistics = run_round(CellConfig(objects=1, shapes=(wide_box,)), predictor)
    assert (statistics.pick_count, statistics.no_grasp_reasons) == (0, {"too_wide": 1})


def test_command_clears_a_table_through_the_node(tmp_path):
    pytest.importorskip("tf2_msgs.msg")
    command = [sys.executable, "-m", "dmp_saliency.cli", "simulate", "--objects", "2"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
    assert "2 of 2 objects cleared" in output
    assert (tmp_path / "demo-output/cell.gif").read_bytes().startswith(b"GIF")
