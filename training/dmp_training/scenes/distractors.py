"""Procedural robots and people, built from primitives, which need no input files."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import (
    CIRCLE,
    Mesh,
    make_box,
    make_cylinder,
    make_pillow,
    make_ring,
    make_rotation,
    make_sphere,
    make_tube,
)
from dmp_training.scenes.parts import (
    IDENTITY,
    Camera,
    Material,
    Part,
    Support,
    make_look_at_axes,
    make_part,
    transform_parts,
)


def sample_entry_points(palette: Palette, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """Return a point in view above the surface, and one outside the image to reach it from."""
    rng = palette.rng
    depth = camera.distance * rng.draw_uniform(0.55, 1.0)
    border_point = np.array(
        rng.choose_item(
            [(rng.draw_sign(), rng.draw_symmetric(1)), (rng.draw_symmetric(1), rng.draw_sign())]
        )
    )
    tip = camera.position + depth * camera.compute_ray(
        *(border_point * rng.draw_uniform(0.1, 0.85))
    )
    start = camera.position + depth * rng.draw_uniform(0.7, 1.1) * camera.compute_ray(
        *(border_point * 1.7)
    )
    tip[2], start[2] = max(tip[2], rng.draw_uniform(0.04, 0.2)), max(start[2], 0.15)
    return tip, start


def remove_depth(parts: list[Part]) -> list[Part]:
    """Return `parts` with materials that give no depth, as when nearer than the sensor's range."""
    return [replace(part, material=replace(part.material, dropout=2.0)) for part in parts]


def _make_finger(palette: Palette, opening: float, material: Material) -> list[Part]:
    """Return a straight or a jointed jaw along z, `opening` meters from the axis."""
    rng = palette.rng
    length, width = rng.draw_uniform(0.05, 0.11), rng.draw_uniform(0.007, 0.014)
    if rng.draw_bool(0.5):
        return [make_part(make_box(0.012, 2 * width, length).translate(opening), material)]
    knuckle, pad = (opening + 0.012, 0, length * 0.55), (opening, 0, length * 1.2)
    link = make_tube([(0.015, 0, -0.01), knuckle], width, make_ring(8, 6))
    return [
        make_part(link, material),
        make_part(make_tube([knuckle, pad], width, make_ring(8, 6)), material),
    ]


def _make_finger_pair(palette: Palette, opening: float) -> list[Part]:
    material = palette.rng.choose_item(
        [palette.sample_metal(), palette.sample_plain(0.15), palette.sample_plain()]
    )
    finger = _make_finger(palette, opening, material)
    return finger + transform_parts(finger, make_rotation(z=np.pi))


def make_gripper(palette: Palette, radius: float) -> list[Part]:
    """Return a parallel gripper or a suction cup that points along z from the origin."""
    rng = palette.rng
    body = palette.sample_plain(0.1)
    if rng.draw_bool(0.2):
        cup = make_cylinder(rng.draw_uniform(0.01, 0.025), 0.015).translate(z=0.14)
        return [
            make_part(make_cylinder(radius * 0.8, 0.04), body),
            make_part(make_cylinder(0.009, 0.15), palette.sample_metal()),
            make_part(cup, palette.sample_plain()),
        ]
    width = rng.draw_uniform(0.07, 0.19)
    palm = make_tube([(0, 0, 0), (0, 0, 0.06)], 1, make_ring(16, 5)).scale(width / 2, 0.03)
    fingers = _make_finger_pair(palette, rng.draw_uniform(0.1, 0.45) * width)
    return [make_part(palm, body), *transform_parts(fingers, IDENTITY, (0, 0, 0.055))]


def make_wrist_camera_gripper(palette: Palette, camera: Camera) -> list[Part]:
    """Return a gripper as a camera on its own wrist sees it."""
    rng = palette.rng
    tip_offset = rng.draw_uniform(0.14, 0.3) * camera.compute_ray(
        rng.draw_symmetric(0.3), rng.draw_uniform(0.3, 0.8)
    )
    tool_direction = camera.axes[2] - rng.draw_uniform(0.3, 1.2) * camera.axes[1]
    tool_direction /= np.linalg.norm(tool_direction)
    rotation = np.stack(
        [camera.axes[0], np.cross(tool_direction, camera.axes[0]), tool_direction], axis=1
    )
    parts = [
        *make_gripper(palette, 0.04),
        make_part(make_cylinder(0.04, 0.2).translate(z=-0.2), palette.sample_plain(0.1)),
    ]
    if rng.draw_bool(0.6):
        parts = remove_depth(parts)
    return transform_parts(parts, rotation, camera.position + tip_offset - 0.14 * tool_direction)


def make_robot_arm(palette: Palette, camera: Camera, support: Support) -> list[Part]:
    """Return an arm that stands on `support` or reaches in from outside the image."""
    rng = palette.rng
    tip, start = sample_entry_points(palette, camera)
    radius = rng.draw_uniform(0.025, 0.068)
    shell = (
        palette.make_paint(np.full(3, rng.draw_uniform(150, 245)))
        if rng.draw_bool(0.65)
        else palette.sample_plain()
    )
    trim = palette.sample_plain(0.4)
    parts = []
    if not support.has_walls and rng.draw_bool(0.45):
        base = np.array([rng.draw_symmetric(support.half_width), support.half_length, 0]) * 0.9
        start = base + np.array([0, 0, rng.draw_uniform(0.15, 0.33)])
        parts += [
            make_part(make_cylinder(radius * 1.7, 0.03).translate(*base), trim),
            make_part(make_tube([base, start], radius * 1.25, CIRCLE), shell),
        ]
    downward = np.array([rng.draw_symmetric(0.6), rng.draw_symmetric(0.6), -1])
    tool_direction = downward + (tip - start) * rng.draw_log_uniform(0.2, 6)
    tool_direction /= np.linalg.norm(tool_direction)
    flange = tip - 0.12 * tool_direction
    wrist = flange - rng.draw_uniform(0.07, 0.16) * tool_direction
    elbow = (start + wrist) / 2 + (
        rng.draw_symmetric(0.08),
        rng.draw_symmetric(0.08),
        rng.draw_uniform(0, 0.25),
    )
    outline = make_ring(16, rng.choose_item([2, 2, 4]))
    for index, (link_start, link_end) in enumerate(pairwise([start, elbow, wrist, flange])):
        link_radius = radius * (1 - 0.12 * index)
        axle = make_look_at_axes(link_end - link_start)[0] * link_radius * 1.35
        joint = make_tube([link_start - axle, link_start + axle], link_radius * 1.12, CIRCLE)
        parts += [
            make_part(make_tube([link_start, link_end], link_radius, outline), shell),
            make_part(make_sphere(link_radius * 1.2).translate(*link_start), shell),
            make_part(joint, trim if rng.draw_bool(0.7) else shell),
            make_part(
                make_tube(
                    [
                        link_start + (link_end - link_start) * 0.7,
                        link_start + (link_end - link_start) * 0.78,
                    ],
                    link_radius * 1.04,
                    outline,
                ),
                trim,
            ),
        ]
    if rng.draw_bool(0.4):
        hose = np.array([start, elbow, wrist, flange]) + rng.numpy.normal(0, radius * 1.3, (4, 3))
        parts.append(
            make_part(make_tube(hose, rng.draw_uniform(0.004, 0.012)), palette.sample_plain(0.1))
        )
    rotation = make_look_at_axes(tool_direction).T @ make_rotation(z=rng.draw_angle())
    return parts + transform_parts(make_gripper(palette, radius), rotation, flange)


def _make_digit(start: ArrayLike, heading: float, length: float, bend: float) -> Mesh:
    """Return three finger bones, each bent by `bend` radians towards the palm's side, +y."""
    angles = bend * np.arange(1, 4)
    bones = np.stack([np.sin(heading) * np.cos(angles), np.sin(angles), np.cos(angles)], axis=1)
    joints = np.cumsum(bones * length * np.array([[0.45], [0.3], [0.25]]), axis=0)
    return make_tube(np.vstack([(0, 0, 0), joints]) + start, [0.012, 0.0105, 0.0095, 0.007])


def make_hand(palette: Palette, camera: Camera) -> list[Part]:
    """Return a hand with its arm: open, grasping, pointing or clenched, raised or resting."""
    rng = palette.rng
    wrist, start = sample_entry_points(palette, camera)
    is_resting = rng.draw_bool(0.35)
    if is_resting:
        wrist[2], start[2] = rng.draw_uniform(0.025, 0.06), rng.draw_uniform(0.06, 0.15)
    skin = palette.sample_skin()
    glove = palette.sample_plain() if rng.draw_bool(0.2) else skin
    bend, finger_spread, thumb_side = (
        rng.draw_uniform(0, 1) ** 2,
        rng.draw_uniform(1, 11),
        rng.draw_sign(),
    )
    is_pointing = rng.draw_bool(0.15)
    meshes = [
        make_pillow(make_ring(16, 3), 0.09, 0.036, 0.135).translate(z=-0.02),
        _make_digit(
            (0.025 * thumb_side, 0.005, 0.025), rng.draw_uniform(0.3, 1.2) * thumb_side, 0.085, 0.25
        ),
    ]
    for x in np.linspace(-0.03, 0.03, 4):
        finger_bend = (
            float(x * thumb_side < 0.02) if is_pointing else bend + rng.draw_symmetric(0.1)
        )
        meshes.append(
            _make_digit((x, 0, 0.085), x * finger_spread, 0.1 - abs(x) * 0.6, finger_bend)
        )
    length = float(np.linalg.norm(wrist - start)) + 0.2
    arm = make_tube([(0, 0, 0.02), (0, 0, -0.2), (0, 0, -length)], [0.026, 0.042, 0.046], CIRCLE)
    parts = [make_part(arm, skin), *(make_part(mesh, glove) for mesh in meshes)]
    if rng.draw_bool(0.5):
        sleeve = make_tube(
            [(0, 0, -rng.draw_uniform(0.02, 0.2)), (0, 0, -length)], [0.044, 0.06], CIRCLE
        )
        parts.append(make_part(sleeve, palette.sample_product()))
    elif rng.draw_bool(0.25):
        parts.append(
            make_part(make_cylinder(0.033, 0.02).translate(z=-0.03), palette.sample_plain(0.2))
        )
    rotation = make_look_at_axes(wrist - start).T @ make_rotation(
        z=rng.draw_symmetric(0.4 if is_resting else 1.8)
    )
    return transform_parts(parts, rotation * rng.draw_uniform(0.9, 1.15), wrist)


def make_person(palette: Palette) -> list[Part]:
    """Return a person who stands on the origin and faces -y."""
    rng = palette.rng
    shirt, trousers, skin = (
        palette.sample_product(),
        palette.sample_plain(0.3),
        palette.sample_skin(),
    )
    hip_z = rng.draw_uniform(0.5, 0.95)
    parts = [
        make_part(make_pillow(make_ring(16, 3), 0.42, 0.26, 0.75).translate(z=hip_z - 0.12), shirt),
        make_part(make_sphere(0.09).scale(0.9, 1, 1.25).translate(z=hip_z + 0.7), skin),
        make_part(
            make_sphere(0.095).translate(0, rng.draw_uniform(0, 0.03), hip_z + 0.74),
            palette.sample_plain(0.1),
        ),
    ]
    for side in (-1, 1):
        elbow = (side * 0.27, -rng.draw_uniform(0, 0.1), hip_z + 0.22)
        palm = (
            side * rng.draw_uniform(0.1, 0.3),
            -rng.draw_uniform(0, 0.3),
            hip_z + rng.draw_uniform(0, 0.3),
        )
        parts += [
            make_part(
                make_tube([(side * 0.1, 0, 0), (side * 0.09, 0, hip_z)], [0.055, 0.09]), trousers
            ),
            make_part(make_tube([(side * 0.19, 0, hip_z + 0.5), elbow], 0.05), shirt),
            make_part(make_tube([elbow, palm], [0.042, 0.03]), rng.choose_item([skin, shirt])),
            make_part(make_sphere(0.042).translate(*palm), skin),
        ]
    return parts
