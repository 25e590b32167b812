"""The picking benchmark, with the pipeline in this process."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import product

import numpy as np

from dmp_saliency.console.progress import track_progress
from dmp_saliency.evaluation.plane_removal import PlaneRemoval
from dmp_saliency.frame import Frame
from dmp_saliency.geometry.transforms import compute_cross_product, invert_transform, make_transform
from dmp_saliency.grasping.grasp import Grasp
from dmp_saliency.inference.saliency import Segmenter
from dmp_saliency.outputs.summary import Summary, build_summary_fields
from dmp_saliency.pipeline import GraspScope, Pipeline
from dmp_saliency.robot.model import PosedRobot
from dmp_saliency.robot.urdf import read_urdf
from dmp_saliency.simulation import arm
from dmp_saliency.simulation.camera import INTRINSICS
from dmp_saliency.simulation.irregular_shapes import HELD_OUT_SHAPES, IRREGULAR_TUNING_SHAPES
from dmp_saliency.simulation.shapes import REGULAR_SHAPES
from dmp_saliency.simulation.statistics import PickStatistics, run_pick_loop
from dmp_saliency.simulation.world import DOWN, SENSOR, CellConfig, PickOutcome, World

METHODS = "planner", "top-down", "plane-removal"
"""This package; a grasp straight down at `target_pose`; this planner on plane removal's masks."""
TUNING_SHAPES = REGULAR_SHAPES + 3 * IRREGULAR_TUNING_SHAPES
"""The irregular shapes are repeated, to be about half of the objects."""
TOP_DOWN_GRIP_M, TOP_DOWN_MIN_HEIGHT_M = 0.02, 0.004


class LocalClient:
    """A `Client` that needs no ROS. It counts the targets that are the robot."""

    def __init__(self, world: World, segmenter: Segmenter, method: str) -> None:
        self._world, self._method = world, method
        self._robot_model = read_urdf(arm.build_urdf(world.config.gripper))
        self._pipeline = Pipeline(
            arm.GRIPPER_SETTINGS[world.config.gripper],
            PlaneRemoval() if method == "plane-removal" else segmenter,
        )
        self._frame: Frame | None = None
        self._frame_time = 0.0
        self.robot_target_count = 0

    def capture(self) -> Summary:
        """See `Client.capture`."""
        analysis = self._pipeline.process(self._get_frame(), GraspScope.ALL)
        summary = Summary.from_json(json.dumps(build_summary_fields(analysis)))
        target = summary.target
        if target and target.pose is not None:
            self.robot_target_count += self._world.is_robot(analysis.target_mask)
            if self._method == "top-down":
                grasp = self._make_top_down_grasp(target.id, target.pose)
                return replace(summary, target=replace(target, grasps=(grasp,)))
        return summary

    def skip(self, object_id: int = 0) -> int | None:
        """See `Client.skip`."""
        return self._pipeline.skip(object_id)

    def reset(self) -> None:
        """See `Client.reset`."""
        self._pipeline.reset()

    def _get_frame(self) -> Frame:
        """Return the sensor's frame, which is rendered again only after physics has advanced."""
        world = self._world
        if self._frame is None or self._frame_time != world.data.time:
            poses = world.get_link_poses()
            to_optical = invert_transform(poses[SENSOR])
            robot = PosedRobot(
                self._robot_model, {name: to_optical @ pose for name, pose in poses.items()}
            )
            color, depth = world.render_sensor_images()
            self._frame = Frame("", color, depth, INTRINSICS, pose=poses[SENSOR], robot=robot)
            self._frame_time = world.data.time
        return self._frame

    def _make_top_down_grasp(self, object_id: int, object_pose: np.ndarray) -> Grasp:
        """Return a grasp across the object's longest axis, with the jaw fully open."""
        settings = self._pipeline.settings
        is_jaw = settings.gripper == "parallel"
        closing_axis = compute_cross_product(DOWN, object_pose[:3, 0] + 1e-6)
        closing_axis /= np.linalg.norm(closing_axis)
        rotation = np.column_stack([compute_cross_product(closing_axis, DOWN), closing_axis, DOWN])
        height = max(object_pose[2, 3] - TOP_DOWN_GRIP_M * is_jaw, TOP_DOWN_MIN_HEIGHT_M)
        pose = make_transform(rotation, (*object_pose[:2, 3], height))
        return Grasp(object_id, pose, settings.max_opening * is_jaw, 1)


def run_round(config: CellConfig, segmenter: Segmenter, method: str = "planner") -> PickStatistics:
    """Build the cell of `config`, and clear it with one of `METHODS`."""
    with closing(World(config)) as world:
        client = LocalClient(world, segmenter, method)
        statistics = run_pick_loop(world, client, world.execute_grasp)
    return replace(statistics, robot_target_count=client.robot_target_count)


def run_benchmark(
    segmenter: Segmenter,
    gripper: str,
    layouts: Sequence[str],
    object_count: int,
    round_count: int,
    uses_tuning_shapes: bool,
    includes_baselines: bool,
) -> None:
    """Print one table row for each method and layout. Rounds alternate between the two cameras."""
    shapes = TUNING_SHAPES if uses_tuning_shapes else HELD_OUT_SHAPES
    print(
        f"{gripper:26}{'grasps held':>18}{'objects cleared':>18}"
        "  contacts  robot as target  unterminated"
    )
    for method, layout in product(METHODS if includes_baselines else METHODS[:1], layouts):
        total = PickStatistics()
        for seed in track_progress(range(round_count), f"{method}, {layout}"):
            camera = ("fixed", "wrist")[seed % 2]
            config = CellConfig(gripper, layout, camera, object_count, seed, shapes)
            total += run_round(config, segmenter, method)
        held = _format_fraction(total.outcomes[PickOutcome.HELD], total.pick_count)
        cleared = _format_fraction(total.cleared_count, total.object_count)
        print(
            f"{method:15}{layout:11}{held:>18}{cleared:>18}{total.outcomes[PickOutcome.CONTACT]:10}"
            f"{total.robot_target_count:17}{total.unterminated_count:14}"
        )
        print(f"    {total.format_reasons()}", flush=True)


def _format_fraction(count: int, total_count: int) -> str:
    return f"{count}/{total_count} {count / max(total_count, 1):4.0%}"
