"""Converts a URDF into an articulated model: its visual meshes, decimated, in random poses."""

import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
import yourdfpy

from dmp_saliency.errors import InputError
from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes.articulated_models import ArticulatedModel
from dmp_training.scenes.decimation import decimate_meshes
from dmp_training.scenes.library import TexturedMesh

POSE_COUNT = 60  # trades variety against file size
MAX_FACE_COUNT = 14_000  # trades detail against rendering time
FINGER_JOINT = re.compile("finger|gripper|jaw|knuckle", re.IGNORECASE)


def pose_robot(urdf: Path) -> ArticulatedModel:
    """Pose an arm or a gripper. Raises InputError if the file or its meshes cannot be read."""
    logging.getLogger("yourdfpy").setLevel(logging.ERROR)
    try:
        robot = yourdfpy.URDF.load(
            str(urdf), filename_handler=lambda fname: _resolve_mesh_path(urdf, fname)
        )
    except (ValueError, KeyError, SyntaxError) as error:
        raise InputError(f"{urdf} is not a readable URDF: {error}") from error
    scene = robot.scene
    meshes = {node: scene.geometry[scene.graph[node][1]] for node in scene.graph.nodes_geometry}
    meshes = {
        node: mesh for node, mesh in sorted(meshes.items()) if len(getattr(mesh, "faces", ()))
    }
    if not meshes:
        raise InputError(f"{urdf} has no visual meshes")
    colors = np.array([_get_mesh_color(mesh) for mesh in meshes.values()])
    colors, mesh_groups = np.unique(colors // 8 * 8, axis=0, return_inverse=True)
    face_fraction = min(1.0, MAX_FACE_COUNT / sum(len(mesh.faces) for mesh in meshes.values()))
    meshes = {node: _simplify_mesh(mesh, face_fraction) for node, mesh in meshes.items()}
    starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes.values())])
    faces = [mesh.faces + start for mesh, start in zip(meshes.values(), starts, strict=False)]

    wrist, rng, poses = _find_wrist_joint(robot), Rng(0), []
    is_tool = np.repeat(
        [wrist is None or wrist.child in _list_ancestors(scene, node) for node in meshes],
        np.diff(starts),
    )
    for _ in range(50 * POSE_COUNT):
        robot.update_cfg([_sample_joint_position(rng, joint) for joint in robot.actuated_joints])
        vertices = np.concatenate(
            [
                trimesh.transform_points(mesh.vertices, scene.graph[node][0])
                for node, mesh in meshes.items()
            ]
        )
        tip, direction = _locate_tool_tip(robot, wrist, vertices, is_tool)
        # Arms at work mostly point down, and never reach through their own table.
        is_pointing_down = direction[2] < -0.5 or rng.draw_bool(0.15)
        if wrist is None or (is_pointing_down and 0.04 < tip[2] < 0.7):
            poses.append((vertices.astype(np.float32), tip, direction))
        if len(poses) == POSE_COUNT:
            break
    if not poses:
        raise InputError(f"{urdf} cannot bring its tool within 0.7 m above its base")
    has_fingers = any(FINGER_JOINT.search(joint.name) for joint in robot.actuated_joints)
    kind = "gripper" if wrist is None else "robot" if has_fingers else "bare_arm"
    groups = np.repeat(mesh_groups.ravel(), [len(mesh_faces) for mesh_faces in faces])
    all_vertices, tips, directions = map(np.array, zip(*poses, strict=True))
    return ArticulatedModel(
        kind, all_vertices, np.concatenate(faces), groups, colors, tips, directions
    )


def _resolve_mesh_path(urdf: Path, name: str) -> str:
    """Search the directories above `urdf` for ever shorter suffixes of the mesh URI `name`."""
    parts = Path(name.split("://")[-1]).parts
    for start in range(len(parts)):
        for directory in urdf.resolve().parents:
            if (path := directory.joinpath(*parts[start:])).is_file():
                return str(path)
    raise InputError(f"{urdf} names the mesh {name}, which is in no directory above it")


def _get_mesh_color(mesh: Any) -> np.ndarray:
    visual = mesh.visual
    return np.asarray(
        visual.material.main_color if visual.kind == "texture" else visual.main_color
    )[:3]


def _simplify_mesh(mesh: Any, face_fraction: float) -> Any:
    mesh = trimesh.Trimesh(mesh.vertices, mesh.faces)  # welds vertices that only normals separated
    target_count = max(200, round(face_fraction * len(mesh.faces)))
    if len(mesh.faces) > target_count:
        mesh = mesh.simplify_quadric_decimation(face_count=target_count)
    if len(mesh.faces) > 2 * target_count:
        # Quadric decimation stalls on CAD exports of many disjoint pieces.
        untextured = TexturedMesh(mesh.vertices, mesh.faces, mesh.vertices[:, :2], np.empty(0))
        clustered = decimate_meshes([untextured], 2 * target_count)
        mesh = trimesh.Trimesh(clustered[0].vertices, clustered[0].faces) if clustered else mesh
    return mesh


def _list_ancestors(scene: Any, node: str) -> list[str]:
    """Return `node` and its ancestors in the scene graph."""
    parent = scene.graph.transforms.parents.get(node)
    return [node] if parent is None else [node, *_list_ancestors(scene, parent)]


def _find_wrist_joint(robot: Any) -> Any:
    """Return the arm's last joint, or None for a gripper without an arm."""
    joints = [joint for joint in robot.actuated_joints if not FINGER_JOINT.search(joint.name)]
    return max(
        joints, key=lambda joint: len(_list_ancestors(robot.scene, joint.child)), default=None
    )


def _sample_joint_position(rng: Rng, joint: Any) -> float:
    limit = joint.limit
    if joint.type == "continuous" or limit is None or None in (limit.lower, limit.upper):
        return rng.draw_angle()
    return rng.draw_uniform(max(limit.lower, -np.pi), min(limit.upper, np.pi))


def _locate_tool_tip(
    robot: Any, wrist: Any, vertices: np.ndarray, is_tool: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the tool's end, and its direction along the wrist's axis away from the arm."""
    origin, direction = np.zeros(3), np.array([0.0, 0.0, 1.0])
    if wrist is not None:
        wrist_pose = robot.get_transform(wrist.child)
        origin, direction = wrist_pose[:3, 3], wrist_pose[:3, :3] @ wrist.axis
        arm_vertices = vertices[~is_tool]
        by_distance = np.argsort(np.linalg.norm(arm_vertices - origin, axis=1))
        forearm_center = arm_vertices[by_distance[: len(arm_vertices) // 8]].mean(0)
        direction = direction * np.sign((origin - forearm_center) @ direction)
    tool_length = ((vertices[is_tool] - origin) @ direction).max(initial=0)
    return origin + tool_length * direction, direction
