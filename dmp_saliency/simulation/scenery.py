"""The simulated cell's table, tote and objects."""

import colorsys
from collections.abc import Sequence
from typing import Any

import cv2
import mujoco
import numpy as np

from dmp_saliency.simulation.solids import GEOM, Shape
from dmp_saliency.synthesis.rng import Rng

WORKSPACE_CENTRE = np.array([0.5, 0.0, 0.0])
"""In the robot's base frame."""
WORKSPACE_HALF_SIZE = 0.19, 0.25
LAYOUTS = "scattered", "packed", "pile", "deep-pile"
TOTE_SIZES = {"pile": (*WORKSPACE_HALF_SIZE, 0.07), "deep-pile": (*WORKSPACE_HALF_SIZE, 0.2)}
"""By layout: half the inner length, half the inner width, and the height, in metres."""
TOTE_HALF_WALL_M = 0.004
OBJECT_FRICTION = 0.7, 0.005, 0.001
"""Sliding, torsional and rolling."""
OBJECT_NAME_PREFIX = "object"


def add_environment(spec: Any, rng: Rng, layout: str) -> None:
    """Add the floor, the table, the lights and the layout's tote to an MjSpec."""
    world = spec.worldbody
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = (0.4,) * 3, (0.2,) * 3
    light_offset = np.array([rng.draw_symmetric(0.6), rng.draw_symmetric(0.8), 1.8])
    world.add_light(
        pos=WORKSPACE_CENTRE + light_offset,
        dir=-light_offset,
        diffuse=(0.5,) * 3,
        specular=(0.1,) * 3,
    )
    grain = 1 + 0.04 * rng.draw_noise((256, 256), 2, 25)[..., None]
    table_texture = grain * _sample_color(rng, 0.1, rng.draw_uniform(0.1, 0.45))
    material = _add_material(spec, "table", table_texture)
    world.add_geom(
        type=GEOM.mjGEOM_PLANE, size=(6, 6, 1), pos=(0, 0, -0.75), rgba=(0.4, 0.42, 0.45, 1)
    )
    world.add_geom(
        type=GEOM.mjGEOM_BOX, size=(0.6, 0.6, 0.03), pos=(0.35, 0, -0.0301), material=material
    )
    tote_color = (*_sample_color(rng, rng.draw_uniform(0, 1), 0.5) / 255, 1)
    if layout in TOTE_SIZES:
        _add_tote(world, np.array(TOTE_SIZES[layout]), tote_color)


def _add_tote(world: Any, tote_size: np.ndarray, rgba: Sequence[float]) -> None:
    for axis in 0, 1:
        for sign in -1, 1:
            half_sizes = tote_size * (1, 1, 0.5) + (TOTE_HALF_WALL_M, TOTE_HALF_WALL_M, 0)
            position = WORKSPACE_CENTRE + tote_size * (0, 0, 0.5)
            half_sizes[axis] = TOTE_HALF_WALL_M
            position[axis] += sign * tote_size[axis]
            world.add_geom(type=GEOM.mjGEOM_BOX, size=half_sizes, pos=position, rgba=rgba)
    # The bottom is only drawn: the table bears the objects.
    world.add_geom(
        type=GEOM.mjGEOM_BOX,
        size=(*tote_size[:2], 0.0004),
        pos=WORKSPACE_CENTRE,
        rgba=rgba,
        contype=0,
        conaffinity=0,
    )


def add_objects(
    spec: Any, rng: Rng, layout: str, max_count: int, gripper: str, shapes: Sequence[Shape]
) -> list[str]:
    """Add up to `max_count` free bodies, which have yet to settle, and return their names.

    Scattered objects lie apart, packed ones stand within 2 cm of each other, and a pile is dropped.
    """
    names: list[str] = []
    footprints: list[tuple[np.ndarray, float]] = []
    allows_thin = gripper == "parallel" and layout != "packed"
    shapes = [shape for shape in shapes if allows_thin or not shape.is_thin]
    for index in range(max_count):
        shape = rng.choose_item(shapes)
        radius = rng.draw_uniform(0.02 if gripper == "suction" else 0.014, 0.031)
        half_length = radius if shape.is_round else rng.draw_uniform(1.3 * radius, 0.065)
        is_upright = not shape.is_thin and (layout == "packed" or rng.draw_bool(0.4))
        footprint_radius = 1.3 * radius if is_upright else half_length + radius / 2
        if layout in TOTE_SIZES:
            drop_height = 0.07 + 0.09 * index
            offset = np.array([rng.draw_symmetric(0.05), rng.draw_symmetric(0.07), drop_height])
            quaternion = rng.numpy.normal(size=4)
        else:
            position = _sample_free_position(rng, footprints, footprint_radius, layout)
            if position is None:
                continue
            footprints.append((position, footprint_radius))
            offset = np.append(position, 0.002 + (half_length if is_upright else radius))
            euler_angles = np.array([rng.draw_angle(), 0 if is_upright else np.pi / 2, 0])
            quaternion = np.zeros(4)
            mujoco.mju_euler2Quat(quaternion, euler_angles, "zyx")
        body = spec.worldbody.add_body(
            name=f"{OBJECT_NAME_PREFIX}{index}",
            pos=WORKSPACE_CENTRE + offset,
            quat=quaternion / np.linalg.norm(quaternion),
        )
        body.add_freejoint()
        names.append(body.name)
        material = _add_material(spec, body.name, _sample_texture(rng))
        density = rng.draw_uniform(250, 700)
        for solid_index, solid in enumerate(shape.build_solids(rng, radius, half_length)):
            if "vertices" in solid:
                solid["meshname"] = f"{body.name}_{solid_index}"
                spec.add_mesh(name=solid["meshname"], uservert=np.ravel(solid.pop("vertices")))
            body.add_geom(
                material=material, density=density, condim=6, friction=OBJECT_FRICTION, **solid
            )
    return names


def _sample_free_position(
    rng: Rng, footprints: list[tuple[np.ndarray, float]], radius: float, layout: str
) -> np.ndarray | None:
    """Return an (x, y) offset at which a circle of `radius` meets none of `footprints`."""
    min_gap = 0 if layout == "packed" else 0.02
    for attempt in range(300):
        area_scale = min(1, 0.2 + attempt / 150) if layout == "packed" else 1
        position = rng.numpy.uniform(-1, 1, 2) * (0.15, 0.22) * area_scale
        if all(
            np.linalg.norm(position - other_position) > radius + other_radius + min_gap
            for other_position, other_radius in footprints
        ):
            return np.asarray(position)
    return None


def _sample_color(rng: Rng, hue: float, saturation: float) -> np.ndarray:
    rgb = colorsys.hsv_to_rgb(hue, saturation, rng.draw_uniform(0.5, 0.95))
    return np.array([255 * channel for channel in rgb])


def _sample_texture(rng: Rng) -> np.ndarray:
    """Return a uniform colour, or packaging with a band and text."""
    base_color, band_color = (
        _sample_color(rng, rng.draw_uniform(0, 1), rng.draw_uniform(0.2, 0.9)).tolist()
        for _ in range(2)
    )
    image = np.full((128, 128, 3), base_color, np.uint8)
    if rng.draw_bool(0.6):
        image[rng.draw_integer(30, 50) : rng.draw_integer(70, 100)] = band_color
        text = rng.choose_item(["Tea", "OIL", "No. 5", "Soap"])
        cv2.putText(image, text, (15, 72), cv2.FONT_HERSHEY_DUPLEX, 1.1, (245, 245, 240), 2)
    return image


def _add_material(spec: Any, name: str, image: np.ndarray) -> str:
    side = len(image)
    texture = spec.add_texture(
        name=name, type=mujoco.mjtTexture.mjTEXTURE_CUBE, width=side, height=6 * side, nchannel=3
    )
    texture.data = image.clip(0, 255).astype(np.uint8).tobytes() * 6
    spec.add_material(name=name, specular=0.2).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
    return name
