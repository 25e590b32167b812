"""A Franka Panda from its real description, with its hand or with a suction cup."""

from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
import trimesh

from dmp_saliency.settings import Settings

BASE, WRIST, FLANGE = "panda_link0", "panda_link7", "panda_link8"
ARM_JOINTS = [f"panda_joint{number}" for number in range(1, 8)]
FINGER_JOINTS = ["panda_finger_joint1", "panda_finger_joint2"]
JOINT_STIFFNESSES = 4500, 4500, 3500, 3500, 2000, 2000, 2000
"""In N m per radian."""
CUP_LENGTH_M, CUP_RADIUS_M = 0.16, 0.01
FINGERTIP_OFFSET_M = 0.1122
HAND_QUATERNION = np.cos(np.pi / 8), 0, 0, -np.sin(np.pi / 8)
"""The hand's rotation on the flange, with w first."""
GRIPPER_SETTINGS = {
    "parallel": Settings(finger_length=0.046, finger_thickness=0.016, wrist_radius=0.06),
    "suction": Settings(
        gripper="suction", cup_radius=CUP_RADIUS_M, shaft_length=CUP_LENGTH_M, wrist_radius=0.06
    ),
}
"""The settings that describe each tool to the node."""
CUP_URDF = f"""<robot>
<link name="cup"><collision><origin xyz="0 0 {CUP_LENGTH_M / 2 - 0.002}"/><geometry>
<cylinder radius="{0.8 * CUP_RADIUS_M}" length="{CUP_LENGTH_M - 0.004}"/>
</geometry></collision></link>
<joint name="cup_joint" type="fixed"><parent link="{FLANGE}"/><child link="cup"/></joint>
</robot>"""
MUJOCO_OPTIONS = (
    '<mujoco><compiler fusestatic="false" strippath="false" discardvisual="false"/></mujoco>'
)
HIDDEN_GEOM_GROUP = 3
IK_ITERATION_COUNT, IK_TOLERANCE_M, IK_DAMPING = 120, 2e-4, 1e-3
IK_ERROR_WEIGHTS = 1, 1, 1, 0.1, 0.1, 0.1
"""Metres of error per metre of translation, and per radian of rotation."""
IK_MAX_STEP_RAD, JOINT_LIMIT_MARGIN_RAD = 0.3, 0.02


def build_urdf(gripper: str) -> str:
    """Return the URDF, with its meshes as file:// URIs."""
    package = distribution("example-robot-data")
    entry = next(
        file for file in package.files or () if file.match("panda_description/urdf/panda.urdf")
    )
    path = Path(str(package.locate_file(entry)))
    robot = ElementTree.fromstring(
        path.read_text().replace("package://example-robot-data/robots", f"file://{path.parents[2]}")
    )
    if gripper == "suction":
        for element in list(robot):
            if any(word in element.get("name", "") for word in ("hand", "finger")):
                robot.remove(element)
        robot.extend(ElementTree.fromstring(CUP_URDF))
    return ElementTree.tostring(robot, "unicode")


def build_arm_spec(gripper: str) -> Any:
    """Return the arm as an MjSpec, with servos, and a site 'tool' that is a grasp's frame."""
    robot = ElementTree.fromstring(build_urdf(gripper).replace("file://", ""))
    visuals = {}
    for link in robot.iterfind("link"):
        for visual in link.findall("visual"):
            # MuJoCo reads no COLLADA, so these meshes are added below.
            visuals[link.get("name")] = visual
            link.remove(visual)
    robot.append(ElementTree.fromstring(MUJOCO_OPTIONS))
    spec = mujoco.MjSpec.from_string(ElementTree.tostring(robot, "unicode"))
    for body in spec.bodies[1:]:
        body.gravcomp = 1
        for geom in body.geoms:
            # The arm collides with the scene and not with itself.
            geom.contype, geom.conaffinity = 0, 1
            geom.group = 0 if body.name == "cup" else HIDDEN_GEOM_GROUP
            geom.condim, geom.friction, geom.rgba = 4, (1.0, 0.01, 0.001), (0.25, 0.25, 0.28, 1)
            # With MuJoCo's default contacts the fingers would sink into light objects.
            geom.priority, geom.solref, geom.solimp[:2] = 1, (0.004, 1), (0.995, 0.999)
    for link_name, visual in visuals.items():
        _add_visual_meshes(spec, spec.body(link_name), visual)
    for joint_name, stiffness in zip(ARM_JOINTS, JOINT_STIFFNESSES, strict=True):
        _add_servo(spec, joint_name, stiffness, stiffness / 15)
    if gripper == "suction":
        spec.body("cup").add_site(
            name="tool", pos=(0, 0, CUP_LENGTH_M), quat=HAND_QUATERNION, group=HIDDEN_GEOM_GROUP
        )
        return spec
    spec.body("panda_hand").add_site(
        name="tool", pos=(0, 0, FINGERTIP_OFFSET_M), group=HIDDEN_GEOM_GROUP
    )
    for joint_name in FINGER_JOINTS:
        _add_servo(spec, joint_name, 1500, 100, forcerange=(-25, 25))
    if not spec.equalities:
        coupling = spec.add_equality(
            type=mujoco.mjtEq.mjEQ_JOINT, name1=FINGER_JOINTS[0], name2=FINGER_JOINTS[1]
        )
        coupling.data[:5] = 0, 1, 0, 0, 0
    return spec


def _add_servo(spec: Any, joint_name: str, stiffness: float, damping: float, **limits: Any) -> None:
    spec.joint(joint_name).armature = 0.1
    servo = spec.add_actuator(target=joint_name, trntype=mujoco.mjtTrn.mjTRN_JOINT, **limits)
    servo.set_to_position(stiffness, damping)


def _add_visual_meshes(spec: Any, body: Any, visual: Any) -> None:
    origin = visual.find("origin")
    yaw = 0.0 if origin is None else float(origin.get("rpy").split()[2])
    meshes = _load_colored_meshes(visual.find(".//mesh").get("filename"))
    for index, (mesh, rgba) in enumerate(meshes):
        name = f"{body.name}_{index}"
        spec.add_mesh(
            name=name,
            inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL,
            uservert=mesh.vertices.ravel(),
            userface=mesh.faces.ravel(),
        )
        body.add_geom(
            type=mujoco.mjtGeom.mjGEOM_MESH,
            meshname=name,
            quat=(np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)),
            rgba=rgba,
            contype=0,
            conaffinity=0,
            mass=0,
        )


@cache
def _load_colored_meshes(path: str) -> list[tuple[Any, np.ndarray]]:
    """Return each part of 20 or more faces, with merged vertices, and its RGBA colour."""
    parts: Any = trimesh.load_scene(path).dump()
    meshes = [
        (trimesh.Trimesh(part.vertices, part.faces), part.visual.material.main_color / 255)
        for part in parts
    ]
    return [(mesh, rgba) for mesh, rgba in meshes if len(mesh.faces) >= 20]


def solve_ik(model: Any, start: np.ndarray, goal: np.ndarray) -> np.ndarray | None:
    """Return joint angles near `start` that put the tool at the 4x4 pose `goal`, or None."""
    data, jacobian = mujoco.MjData(model), np.zeros((6, model.nv))
    angles, tool, arm_jacobian = data.qpos[:7], data.site("tool"), jacobian[:, :7]
    angles[:] = start
    limits = model.jnt_range[:7] + np.array([JOINT_LIMIT_MARGIN_RAD, -JOINT_LIMIT_MARGIN_RAD])
    error_quaternion, error = np.zeros(4), np.zeros(6)
    for _ in range(IK_ITERATION_COUNT):
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mju_mat2Quat(error_quaternion, (goal[:3, :3] @ tool.xmat.reshape(3, 3).T).ravel())
        mujoco.mju_quat2Vel(error[3:], error_quaternion, 1)
        error[:3] = goal[:3, 3] - tool.xpos
        if np.linalg.norm(error * IK_ERROR_WEIGHTS) < IK_TOLERANCE_M:
            return np.array(angles)
        mujoco.mj_jacSite(model, data, jacobian[:3], jacobian[3:], tool.id)
        damped = arm_jacobian @ arm_jacobian.T + IK_DAMPING * np.eye(6)
        step = arm_jacobian.T @ np.linalg.solve(damped, error)
        step *= min(1, IK_MAX_STEP_RAD / np.abs(step).max())
        angles[:] = np.clip(angles + step, *limits.T)
    return None
