"""An arm at a table, in which physics decides whether a grasp holds."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from itertools import product
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation

from dmp_saliency.geometry.camera import compute_pixel_rays
from dmp_saliency.geometry.transforms import make_transform, make_z_aligned_rotation
from dmp_saliency.grasping.grasp import Grasp
from dmp_saliency.simulation import arm, scenery, suction
from dmp_saliency.simulation.camera import INTRINSICS, CameraRenderer, add_camera, get_camera_pose
from dmp_saliency.simulation.shapes import DEMO_SHAPES
from dmp_saliency.simulation.solids import Shape
from dmp_saliency.synthesis.rng import Rng

READY_JOINT_ANGLES = np.array([0, -0.3, 0, -2.2, 0, 1.9, 0.785])
HOME_POSITIONS = {"fixed": (0.38, 0.3, 0.21), "wrist": (0.44, 0.0, 0.54)}
"""Of the tool, by camera mount: in the image beside the workspace, or with the camera above it."""
TOTE_RIM_CLEARANCE_M = 0.14
LIFT_DISTANCE_M, MIN_HELD_HEIGHT_M = 0.25, 0.18
APPROACH_SEGMENT_COUNT = 6
SENSOR, SPECTATOR = "sensor", "spectator"
DOWN = np.array([0.0, 0.0, -1.0])
VISIBLE_GEOM_GROUPS = np.array([1, 0, 0, 0, 0, 0], np.uint8)
WORLD_BODY_ID, ROBOT_ROOT_BODY_ID = 0, 1


class PickOutcome(Enum):
    """How `World.execute_grasp` ended. Only `HELD` is a success."""

    HELD = "held"
    DROPPED = "dropped"
    CONTACT = "contact"
    """The open gripper or the arm touched something during the approach, and the pick stopped."""
    UNREACHABLE = "unreachable"


@dataclass(frozen=True)
class CellConfig:
    """Which cell to build. The same values give the same cell."""

    gripper: str = "parallel"
    layout: str = "scattered"
    """One of `scenery.LAYOUTS`."""
    camera: str = "fixed"
    """'fixed' or 'wrist'."""
    objects: int = 6
    seed: int = 0
    shapes: tuple[Shape, ...] = DEMO_SHAPES


class World:
    """The cell, in the robot's base frame. `on_step` is called after each physics step."""

    def __init__(self, config: CellConfig) -> None:
        self.config, rng = config, Rng(config.seed, scenery.LAYOUTS.index(config.layout))
        self.on_step: Callable[[], None] = lambda: None
        spec = arm.build_arm_spec(config.gripper)
        spec.option.integrator, spec.option.impratio = mujoco.mjtIntegrator.mjINT_IMPLICITFAST, 10
        spec.option.cone, spec.visual.quality.offsamples = mujoco.mjtCone.mjCONE_ELLIPTIC, 0
        spec.visual.quality.shadowsize, spec.stat.extent = 2048, 1.5
        scenery.add_environment(spec, rng, config.layout)
        self.remaining = scenery.add_objects(
            spec, rng, config.layout, config.objects, config.gripper, config.shapes
        )
        """The names of the objects that have not been lifted."""
        if config.gripper == "suction":
            suction.add_welds(spec, self.remaining)
        _add_cameras(spec, config, rng)
        self.model = spec.compile()
        self.data, self.renderer = mujoco.MjData(self.model), CameraRenderer(self.model)
        self._planning_data = mujoco.MjData(self.model)
        self._is_robot_geom = self.model.body_rootid[self.model.geom_bodyid] == ROBOT_ROOT_BODY_ID

        *half_size, rim_height = scenery.TOTE_SIZES.get(
            config.layout, (*scenery.WORKSPACE_HALF_SIZE, 0)
        )
        x, y, z = HOME_POSITIONS[config.camera]
        home_position = x, y, max(z, rim_height + TOTE_RIM_CLEARANCE_M)
        home_pose = make_transform(make_z_aligned_rotation(DOWN), home_position)
        home = arm.solve_ik(self.model, READY_JOINT_ANGLES, home_pose)
        assert home is not None
        self._home = self.data.qpos[:7] = self.data.ctrl[:7] = home
        self._move_joints(home, 2.5 if rim_height else 0.5)
        # An object that rolled away or bounced out of the tote is not counted.
        for name in list(self.remaining):
            if (np.abs(self.data.body(name).xpos - scenery.WORKSPACE_CENTRE)[:2] > half_size).any():
                self._remove_object(name)

    def close(self) -> None:
        """Free the renderer."""
        self.renderer.close()

    def render_sensor_images(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sensor's uint8 (H, W, 3) colour and uint16 (H, W) millimetres."""
        return self.renderer.render_rgbd(self.data, SENSOR, self.config.seed)

    def get_link_poses(self) -> dict[str, np.ndarray]:
        """Return the 4x4 pose in the base frame of each of the robot's links, and of the sensor."""
        bodies = (self.data.body(body_id) for body_id in range(1, self.model.nbody))
        link_poses = {
            body.name: make_transform(body.xmat.reshape(3, 3), body.xpos)
            for body in bodies
            if not body.name.startswith(scenery.OBJECT_NAME_PREFIX)
        }
        return {**link_poses, SENSOR: get_camera_pose(self.data, SENSOR)}

    def is_robot(self, mask: np.ndarray) -> bool:
        """Return whether most of a sample of the sensor's pixels under `mask` show the robot."""
        pose, geom_id = get_camera_pose(self.data, SENSOR), np.zeros(1, np.int32)
        directions = compute_pixel_rays(INTRINSICS, 1)[mask].astype(float) @ pose[:3, :3].T
        origin, hits_robot = pose[:3, 3].copy(), []
        for direction in directions[:: len(directions) // 15 + 1]:
            mujoco.mj_ray(
                self.model, self.data, origin, direction, VISIBLE_GEOM_GROUPS, True, -1, geom_id
            )
            hits_robot.append(geom_id[0] >= 0 and self._is_robot_geom[geom_id[0]])
        return bool(2 * sum(hits_robot) > len(hits_robot))

    def is_reachable(self, grasp: Grasp) -> bool:
        """Return whether the arm can follow the grasp's approach and lift."""
        return self._plan_joint_path(grasp.pose) is not None

    def execute_grasp(self, grasp: Grasp) -> PickOutcome:
        """Approach, close, lift and return home. Lifted objects are removed from the cell."""
        path = self._plan_joint_path(grasp.pose)
        if path is None:
            return PickOutcome.UNREACHABLE
        above, pre_grasp, *approach, lifted = path
        self.data.ctrl[7:] = grasp.width / 2
        self._move_joints(above, 0.7)
        self._move_joints(pre_grasp, 0.3)
        # The last waypoint is repeated, for the servos to settle.
        for joint_angles in *approach, approach[-1]:
            if not self._move_joints(joint_angles, 0.17, lambda: self._has_contact(grasp)):
                for retreat_angles in pre_grasp, above, self._home:
                    self._move_joints(retreat_angles, 0.5)
                return PickOutcome.CONTACT
        if self.config.gripper == "suction":
            suction.attach_object(self.model, self.data, self.remaining)
        self.data.ctrl[7:] = -0.02
        self._move_joints(approach[-1], 0.45)
        self._move_joints(approach[-2], 0.3)
        self._move_joints(lifted, 0.6)
        self._move_joints(lifted, 0.4)
        held = [name for name in self.remaining if self.data.body(name).xpos[2] > MIN_HELD_HEIGHT_M]
        for name in held:
            self._remove_object(name)
        self._move_joints(self._home, 0.6)
        self._move_joints(self._home, 0.3)
        return PickOutcome.HELD if held else PickOutcome.DROPPED

    def _has_contact(self, grasp: Grasp) -> bool:
        """Return whether the robot touches anything, other than with a cup's lip on its patch."""
        contacts = self.data.contact
        positions = contacts.pos[self._is_robot_geom[contacts.geom].any(1) & (contacts.dist < 0)]
        if self.config.gripper == "suction":
            return not suction.is_on_patch(positions, grasp.pose).all()
        return len(positions) > 0

    def _plan_joint_path(self, pose: np.ndarray) -> list[np.ndarray] | None:
        """Return joint angles above the scene, along the approach and lifted, or None."""
        # A jaw is symmetric under half a turn about the approach, and a cup under any rotation.
        roll_count = 8 if self.config.gripper == "suction" else 2
        rolls = np.outer(np.linspace(0, 2 * np.pi, roll_count, False), (0, 0, 1))
        rotations = sorted(
            pose[:3, :3] @ Rotation.from_rotvec(rolls).as_matrix(),
            key=lambda rotation: -rotation[0, 0],
        )
        distance = arm.GRIPPER_SETTINGS[self.config.gripper].approach_distance
        approach = np.outer(np.linspace(-distance, 0, APPROACH_SEGMENT_COUNT + 1), pose[:3, 2])
        # At the limit of its reach the arm descends from a lower height.
        for descent, rotation in product((0.15, 0.05), rotations):
            path = [READY_JOINT_ANGLES]
            for offset in approach[0] - DOWN * descent, *approach, -DOWN * LIFT_DISTANCE_M:
                goal = make_transform(rotation, pose[:3, 3] + offset)
                joint_angles = arm.solve_ik(self.model, path[-1], goal)
                if joint_angles is None or self._has_arm_collision(joint_angles):
                    break
                path.append(joint_angles)
            else:
                return path[1:]
        return None

    def _has_arm_collision(self, joint_angles: np.ndarray) -> bool:
        """Return whether a link before the wrist meets the tote, which a motion planner avoids."""
        data = self._planning_data
        data.qpos[:7] = joint_angles
        mujoco.mj_kinematics(self.model, data)
        mujoco.mj_collision(self.model, data)
        first_ids, second_ids = np.sort(self.model.geom_bodyid[data.contact.geom], axis=1).T
        is_arm = (second_ids > ROBOT_ROOT_BODY_ID) & (second_ids < self.model.body(arm.WRIST).id)
        return bool((is_arm & (first_ids == WORLD_BODY_ID)).any())

    def _move_joints(
        self, goal: np.ndarray, duration: float, should_stop: Callable[[], bool] = lambda: False
    ) -> bool:
        """Move to the angles `goal` in `duration` seconds. False if `should_stop` ended it."""
        start, step_count = self.data.ctrl[:7].copy(), round(duration / self.model.opt.timestep)
        for fraction in (1 - np.cos(np.linspace(0, np.pi, step_count))) / 2:
            self.data.ctrl[:7] = start + fraction * (goal - start)
            mujoco.mj_step(self.model, self.data)
            self.on_step()
            if should_stop():
                return False
        return True

    def _remove_object(self, name: str) -> None:
        """Move the object to the floor, outside every camera's view."""
        self.remaining.remove(name)
        self.data.eq_active[self.model.eq_type == mujoco.mjtEq.mjEQ_WELD] = False
        joint = self.data.joint(self.model.body(name).jntadr[0])
        index = int(name.removeprefix(scenery.OBJECT_NAME_PREFIX))
        joint.qpos[:3], joint.qvel[:] = (-4, 0.3 * index, -0.68), 0


def _add_cameras(spec: Any, config: CellConfig, rng: Rng) -> None:
    if config.camera == "wrist":
        position, image_down = np.array([0.05, -0.05, 0.04]), np.array([-1.0, 1, 0])
        add_camera(spec.body(arm.FLANGE), SENSOR, position, -DOWN, image_down)
    else:
        offset = np.array(
            [rng.draw_uniform(0.15, 0.5), rng.draw_symmetric(0.15), rng.draw_uniform(0.65, 0.8)]
        )
        if config.layout == "deep-pile":
            offset[:2] *= 0.4  # or the near wall would hide half of the tote
        add_camera(spec.worldbody, SENSOR, scenery.WORKSPACE_CENTRE + offset, -offset, DOWN)
    position, forward = np.array([1.2, -0.8, 0.7]), np.array([-0.8, 0.85, -0.45])
    add_camera(spec.worldbody, SPECTATOR, position, forward, DOWN)
