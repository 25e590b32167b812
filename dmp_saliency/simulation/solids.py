"""Convex solids, as keyword arguments of MuJoCo's `add_geom`. Sizes are half extents in metres."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from dmp_saliency.synthesis.rng import Rng

GEOM = mujoco.mjtGeom
Solid = dict[str, Any]
"""A mesh has the extra key `vertices`."""
ORIGIN = (0, 0, 0)


class Shape(NamedTuple):
    """One category of object. Every category has a part that fits an opening of 6.5 cm."""

    build_solids: Callable[[Rng, float, float], list[Solid]]
    """From a nominal radius and a half length along z."""
    is_thin: bool = False
    """It has no face for a suction cup, and cannot stand."""
    is_round: bool = False
    """Its half length is its radius."""


def build_box(*half_sizes: float, position: ArrayLike = ORIGIN) -> Solid:
    """Return a box with three `half_sizes`."""
    return {"type": GEOM.mjGEOM_BOX, "size": half_sizes, "pos": position}


def build_ellipsoid(*radii: float, position: ArrayLike = ORIGIN) -> Solid:
    """Return an ellipsoid with three `radii`."""
    return {"type": GEOM.mjGEOM_ELLIPSOID, "size": radii, "pos": position}


def build_sphere(radius: float, position: ArrayLike = ORIGIN) -> Solid:
    """Return a sphere."""
    return {"type": GEOM.mjGEOM_SPHERE, "size": (radius, 0, 0), "pos": position}


def build_cylinder(radius: float, start: Sequence[float], end: Sequence[float]) -> Solid:
    """Return a cylinder whose axis runs from `start` to `end`."""
    return {"type": GEOM.mjGEOM_CYLINDER, "size": (radius, 0, 0), "fromto": (*start, *end)}


def build_disc(radius: float, min_z: float, max_z: float) -> Solid:
    """Return a cylinder about the z axis."""
    return build_cylinder(radius, (0, 0, min_z), (0, 0, max_z))


def build_tube(radius: float, *path: Sequence[float]) -> list[Solid]:
    """Return capsules that join the points of `path`."""
    return [
        {"type": GEOM.mjGEOM_CAPSULE, "size": (radius, 0, 0), "fromto": (*start, *end)}
        for start, end in pairwise(path)
    ]


def build_hull(vertices: ArrayLike) -> Solid:
    """Return the convex hull of (N, 3) vertices."""
    return {"type": GEOM.mjGEOM_MESH, "vertices": vertices}


def build_extrusion(half_depth: float, *outline: Sequence[float]) -> Solid:
    """Return the convex `outline` of (x, z) points, extruded along y."""
    return build_hull([(x, y, z) for x, z in outline for y in (-half_depth, half_depth)])


def build_revolution(side_count: int, *profile: Sequence[float], y_scale: float = 1) -> Solid:
    """Return the convex `profile` of (radius, z) points, revolved about z."""
    angles = (np.arange(side_count) + 0.5) * 2 * np.pi / side_count
    return build_hull(
        [
            (radius * np.cos(angle), y_scale * radius * np.sin(angle), z)
            for angle in angles
            for radius, z in profile
        ]
    )
