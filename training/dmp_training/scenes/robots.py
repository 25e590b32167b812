"""Robots in a scene, from posed URDF models: standing, reaching in, or carrying the camera."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes import distractors
from dmp_training.scenes.articulated_models import load_articulated_model, load_posed_meshes
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import make_box, make_ring, make_rotation, make_tube
from dmp_training.scenes.parts import (
    Camera,
    Part,
    Support,
    make_alignment_rotation,
    make_part,
    transform_parts,
)

UNIT_Z = np.array([0.0, 0.0, 1.0])
ARM_KINDS = ("robot", "bare_arm")
PROCEDURAL_PROBABILITY = 0.15  # of an arm of simple solids although posed models exist


class PosedRobot(NamedTuple):
    """A robot in its base frame."""

    parts: list[Part]
    tip: np.ndarray
    """The end of the tool, in meters."""
    direction: np.ndarray
    """The unit vector along which the tool points."""


def make_robot(palette: Palette, camera: Camera, support: Support) -> list[Part]:
    """Return one or two robots near the camera's view, of simple solids if no model is posed."""
    rng = palette.rng
    placement = rng.choose_weighted(
        {"standing": 0 if support.has_walls else 3, "reaching": 3, "wrist camera": 2, "border": 4}
    )
    if not set(ARM_KINDS) & set(palette.assets.figures) or rng.draw_bool(PROCEDURAL_PROBABILITY):
        if placement == "wrist camera":
            return distractors.make_wrist_camera_gripper(palette, camera)
        return distractors.make_robot_arm(palette, camera, support)
    if placement == "wrist camera":
        return _place_at_camera(rng, camera, _assemble_robot(palette))
    parts = []
    for _ in range(2 if rng.draw_bool(0.2) else 1):
        robot = _assemble_robot(palette)
        if placement == "standing":
            parts += _place_on_surface(palette, camera, support, robot)
        elif placement == "reaching":
            parts += _place_reaching(palette, camera, robot)
        else:
            parts += _place_at_image_border(palette, camera, robot)
    return parts


def _sample_posed_model(palette: Palette, kind: str) -> PosedRobot:
    rng = palette.rng
    path = rng.choose_item(palette.assets.figures[kind])
    model = load_articulated_model(path)
    pose, parts = rng.draw_integer(0, len(model.tips) - 1), []
    is_repainted, white = rng.draw_bool(0.4), np.full(3, rng.draw_uniform(170, 245))
    for group, mesh in load_posed_meshes(path, pose).items():
        material = palette.make_paint(
            model.colors[group].clip(22, 240) * rng.draw_uniform(0.85, 1.05)
        )
        if is_repainted and rng.draw_bool(0.7):
            finishes = {
                lambda: palette.make_paint(white): 2,
                lambda: palette.sample_plain(0.25): 2,
                palette.sample_metal: 0.6,
            }
            material = rng.choose_weighted(finishes)()
        parts.append(make_part(mesh, replace(material, dropout=0.5 * material.dropout)))
    return PosedRobot(parts, model.tips[pose], model.directions[pose])


def _assemble_robot(palette: Palette) -> PosedRobot:
    """Return an arm with its own gripper or another, and at times a wrist camera and a cable."""
    rng, models = palette.rng, palette.assets.figures
    kind = rng.choose_weighted({kind: len(models.get(kind, ())) for kind in ARM_KINDS})
    parts, tip, direction = _sample_posed_model(palette, kind)
    flange_rotation = make_alignment_rotation(UNIT_Z, direction) @ make_rotation(z=rng.draw_angle())
    if kind == "bare_arm" and rng.draw_bool(0.8):
        if "gripper" in models and rng.draw_bool(0.55):
            gripper, gripper_tip, _ = _sample_posed_model(palette, "gripper")
        else:
            gripper, gripper_tip = distractors.make_gripper(palette, 0.04), 0.14 * UNIT_Z
        parts += transform_parts(gripper, flange_rotation, tip)
        tip = tip + flange_rotation @ gripper_tip
    accessories = []
    if rng.draw_bool(0.3):
        wrist_camera = make_box(0.09, 0.025, 0.025).translate(0, 0.06, -0.14)
        accessories.append(make_part(wrist_camera, palette.sample_metal()))
    if rng.draw_bool(0.35):
        path = np.outer(np.linspace(0.12, 0.6, 12), -UNIT_Z)
        path[:, 0] = 0.04 + rng.draw_uniform(0.02, 0.1) * np.sin(np.linspace(0, 3, 12))
        cable = make_tube(path, rng.draw_uniform(0.002, 0.007), make_ring(6))
        accessories.append(make_part(cable, palette.sample_plain(0.2)))
    return PosedRobot(parts + transform_parts(accessories, flange_rotation, tip), tip, direction)


def _move_tool(rng: Rng, robot: PosedRobot, tip: np.ndarray, direction: np.ndarray) -> list[Part]:
    """Return the robot moved rigidly so that its tool ends at `tip`, along `direction`."""
    roll = make_rotation(*robot.direction * rng.draw_angle())
    rotation = make_alignment_rotation(robot.direction, direction) @ roll
    return transform_parts(robot.parts, rotation, tip - rotation @ robot.tip)


def _make_heading_rotation(robot: PosedRobot, heading: np.ndarray, yaw_offset: float) -> np.ndarray:
    """Return the rotation about z that brings the tool to the side of the base `heading` names."""
    yaw = np.arctan2(heading[1], heading[0]) - np.arctan2(robot.tip[1], robot.tip[0])
    return make_rotation(z=yaw + yaw_offset)


def _place_reaching(palette: Palette, camera: Camera, robot: PosedRobot) -> list[Part]:
    """Return the robot upright, reaching into the view from outside the image."""
    tip, start = distractors.sample_entry_points(palette, camera)
    rotation = _make_heading_rotation(robot, tip - start, palette.rng.draw_symmetric(0.4))
    return transform_parts(robot.parts, rotation, tip - rotation @ robot.tip)


def _place_at_camera(rng: Rng, camera: Camera, robot: PosedRobot) -> list[Part]:
    """Return the robot as a camera on its own wrist sees it."""
    tip = camera.position + rng.draw_uniform(0.12, 0.3) * camera.compute_ray(
        rng.draw_symmetric(0.3), rng.draw_uniform(0.3, 0.9)
    )
    parts = _move_tool(
        rng, robot, tip, camera.axes[2] - rng.draw_uniform(0.2, 1.0) * camera.axes[1]
    )
    return distractors.remove_depth(parts) if rng.draw_bool(0.5) else parts


def _place_at_image_border(palette: Palette, camera: Camera, robot: PosedRobot) -> list[Part]:
    """Return the robot with only the end of its tool in view, where it most resembles an object."""
    rng = palette.rng
    border = rng.choose_weighted({(0, -1): 3, (-1, 0): 1, (1, 0): 1})
    u, v = (
        sign * rng.draw_uniform(0.45, 0.85) if sign else rng.draw_symmetric(0.7) for sign in border
    )
    depth = rng.draw_uniform(0.55, 0.95) * camera.distance
    tip = camera.position + depth * camera.compute_ray(u, v)
    tip[2] = max(tip[2], 0.04)
    direction = -np.array(border) @ camera.axes[:2] - rng.draw_uniform(0, 0.8) * UNIT_Z
    parts = _move_tool(rng, robot, tip, direction)
    if rng.draw_bool(0.4):
        black = palette.make_paint(np.full(3, rng.draw_uniform(15, 50)))
        parts = [make_part(part.mesh, black) if rng.draw_bool(0.8) else part for part in parts]
    return parts


def _place_on_surface(
    palette: Palette, camera: Camera, support: Support, robot: PosedRobot
) -> list[Part]:
    """Return the robot with its base on `support`, off the image's center and clear of the lens."""
    rng, parts = palette.rng, robot.parts
    for _ in range(10):
        u, v = rng.numpy.permutation(
            [rng.draw_symmetric(1), rng.draw_sign() * rng.draw_uniform(0.5, 1.1)]
        )
        ray = camera.compute_ray(u, v)
        intersection = camera.position - ray * camera.position[2] / min(ray[2], -0.1)
        base = np.append(np.clip(intersection[:2], -support.half_size, support.half_size), 0)
        if np.hypot(*(base - camera.position)[:2]) > 0.22:
            break
    if rng.draw_bool(0.4):
        side = rng.draw_uniform(0.18, 0.3)
        mounting_plate = make_box(side, side, rng.draw_uniform(0.005, 0.02))
        parts = [*parts, make_part(mounting_plate, palette.sample_metal())]
    return transform_parts(
        parts, _make_heading_rotation(robot, -base, rng.draw_symmetric(1.5)), base
    )
