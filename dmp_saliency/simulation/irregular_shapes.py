"""Irregular, non-convex shapes. See `Shape.build_solids` for the arguments."""

import numpy as np
from scipy.spatial.transform import Rotation

from dmp_saliency.simulation.solids import (
    Shape,
    Solid,
    build_box,
    build_cylinder,
    build_disc,
    build_ellipsoid,
    build_extrusion,
    build_hull,
    build_revolution,
    build_sphere,
    build_tube,
)
from dmp_saliency.synthesis.rng import Rng


def _build_block_cluster(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    """Three boxes at random orientations along z."""
    solids = []
    for z in -0.55 * half_length, 0, 0.55 * half_length:
        position = *rng.numpy.normal(0, 0.25 * radius, 2), z
        box = build_box(*radius * rng.numpy.uniform(0.55, 0.9, 3), position=position)
        solids.append(box | {"quat": rng.numpy.normal(size=4)})
    return solids


def _build_toy_animal(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    head = build_sphere(0.65 * radius, (0.6 * radius, 0, 0.8 * half_length))
    solids = [build_ellipsoid(0.8 * radius, 0.8 * radius, 0.8 * half_length), head]
    for y in -0.6 * radius, 0.6 * radius:
        for z in -0.5 * half_length, 0.4 * half_length:
            solids += build_tube(0.25 * radius, (0, y / 2, z), (-1.3 * radius, y, z))
    return solids


def _build_channel(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    """A U profile."""
    half_wall = rng.draw_uniform(0.003, 0.006)
    walls = [
        build_box(half_wall, 0.7 * radius, half_length, position=(x, 0, 0))
        for x in (half_wall - radius, radius - half_wall)
    ]
    return [*walls, build_box(radius, half_wall, half_length, position=(0, -0.7 * radius, 0))]


def _build_drill(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    grip = build_box(
        0.6 * radius, 0.02, 0.5 * radius, position=(0, radius + 0.01, -0.4 * half_length)
    )
    chuck = build_disc(0.35 * radius, 0.5 * half_length, 1.1 * half_length)
    return [
        build_box(
            0.8 * radius, 0.8 * radius, 0.7 * half_length, position=(0, 0, -0.2 * half_length)
        ),
        grip,
        chuck,
    ]


def _build_hook(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    angles = np.linspace(0, rng.draw_uniform(3.2, 4.4), 6)
    path = [(0, 0.6 * half_length * np.cos(angle), half_length * np.sin(angle)) for angle in angles]
    return build_tube(0.4 * radius, *path)


def _build_cross(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    half_side, offset = 0.45 * radius, rng.draw_symmetric(0.5 * half_length)
    crossbar = build_box(half_side, 0.7 * half_length, half_side, position=(0, 0, offset))
    return [build_box(half_side, half_side, half_length), crossbar]


def _build_rock_cluster(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    """Three overlapping random polyhedra."""
    solids = []
    for z in -0.5 * half_length, 0, 0.5 * half_length:
        directions = rng.numpy.normal(size=(16, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        centre = *rng.numpy.normal(0, 0.2 * radius, 2), z
        solids.append(build_hull(directions * radius * rng.draw_uniform(0.85, 1.1) + centre))
    return solids


def _build_spool(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    flange_length = rng.draw_uniform(0.2, 0.35) * half_length
    return [
        build_disc(radius, -half_length, flange_length - half_length),
        build_disc(radius * rng.draw_uniform(0.4, 0.6), -half_length, half_length),
        build_disc(radius * rng.draw_uniform(0.75, 1), half_length - flange_length, half_length),
    ]


def _build_offset_blocks(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    """Two boxes that are joined like the letter Z."""
    offset = radius * rng.draw_uniform(0.4, 0.7)
    return [
        build_box(
            0.7 * radius,
            0.8 * radius,
            0.6 * half_length,
            position=(sign * offset, 0, sign * 0.4 * half_length),
        )
        for sign in (-1, 1)
    ]


def _build_boot(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    toe_length, heel = radius * rng.draw_uniform(1.7, 2.2), -0.7 * radius
    foot = (
        (heel, -half_length),
        (toe_length, -half_length),
        (toe_length, -0.6 * half_length),
        (heel, 0),
    )
    leg = build_revolution(12, (0.7 * radius, -half_length), (0.9 * radius, half_length))
    return [build_extrusion(0.7 * radius, *foot), leg]


def _build_jug(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    """A tapered body with a handle and a spout."""
    handle_x = radius + rng.draw_uniform(0.012, 0.02)
    handle = np.array(
        [(0.7 * radius, 0, 0.6), (handle_x, 0, 0.4), (handle_x, 0, -0.3), (0.8 * radius, 0, -0.6)]
    ) * (1, 1, half_length)
    spout = build_tube(0.2 * radius, (-0.6 * radius, 0, 0), (-1.5 * radius, 0, 0.7 * half_length))
    body = build_revolution(20, (radius, -half_length), (0.8 * radius, half_length))
    return [body, *build_tube(0.004, *handle), *spout]


def _build_tripod(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    """Three legs that meet at a hub."""
    solids = [build_sphere(0.6 * radius)]
    for azimuth in np.arange(3) * 2 * np.pi / 3:
        leg = Rotation.from_euler("yz", (rng.draw_uniform(0.9, 1.5), azimuth)).apply(
            (0, 0, 0.8 * half_length)
        )
        solids += build_tube(0.35 * radius, (0, 0, 0), leg)
    return solids


def _build_crank(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    offset = rng.draw_uniform(0.012, 0.02)
    path = (
        (0, -offset, -half_length),
        (0, -offset, 0),
        (0, offset, 0),
        (offset, offset, half_length),
    )
    return build_tube(0.4 * radius, *path)


def _build_valve(rng: Rng, radius: float, half_length: float) -> list[Solid]:
    """A hexagonal body with a stem and a hand wheel."""
    wheel_x = 0.5 * radius + rng.draw_uniform(0.012, 0.02)
    return [
        build_revolution(6, (0.65 * radius, -half_length), (0.65 * radius, half_length)),
        build_cylinder(0.25 * radius, (0, 0, 0), (wheel_x, 0, 0)),
        build_cylinder(0.8 * radius, (wheel_x, 0, 0), (wheel_x + 0.007, 0, 0)),
    ]


IRREGULAR_TUNING_SHAPES = (
    Shape(_build_block_cluster),
    Shape(_build_channel),
    Shape(_build_drill),
    Shape(_build_toy_animal, is_thin=True),
    Shape(_build_hook, is_thin=True),
    Shape(_build_cross, is_thin=True),
)
HELD_OUT_SHAPES = (
    Shape(_build_rock_cluster),
    Shape(_build_spool),
    Shape(_build_offset_blocks),
    Shape(_build_boot),
    Shape(_build_jug),
    Shape(_build_tripod, is_thin=True),
    Shape(_build_crank, is_thin=True),
    Shape(_build_valve, is_thin=True),
)
"""The benchmark's shapes. Tune nothing on them."""
