"""Instantiates library models in a scene, and finds their rest poses and support surfaces."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import ConvexHull

from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes.library import TexturedMesh, load_model
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import Mesh
from dmp_training.scenes.parts import (
    IDENTITY,
    OPEN_HEADROOM_M,
    Part,
    Support,
    compute_size,
    make_alignment_rotation,
    make_part,
    transform_parts,
)

# Weight added to the pose in which a model was scanned. All stable poses together have weight 1.
UPRIGHT_POSE_WEIGHT = 1.2
MIN_UPRIGHT_BASIN = 0.025  # fraction of all orientations; excludes a screwdriver on its tip
SUPPORT_CELL_M = 0.015  # trades the accuracy of support edges against search time
MIN_SUPPORT_SIDE_M = 0.18
MIN_HEADROOM_M = 0.16
LEVEL_TOLERANCE_M = 0.006  # the unevenness that still counts as one level surface
DOWN = np.array([0.0, 0.0, -1.0])


def make_textured_parts(palette: Palette, meshes: Sequence[TexturedMesh]) -> list[Part]:
    """Return a part for each mesh, in its own texture and with a random finish."""
    return [
        Part(
            Mesh(mesh.vertices, mesh.faces),
            palette.make_material(mesh.texture),
            np.pad(mesh.uv, ((0, 0), (0, 1))),
        )
        for mesh in meshes
    ]


def recolor_parts(palette: Palette, parts: Sequence[Part]) -> list[Part]:
    """Return the parts with their color channels mixed, so that no model is memorized by color."""
    rng = palette.rng
    saturation = rng.choose_item([1.0, 1.0, 0.4, 0.05])
    mixing = (
        saturation * rng.numpy.permutation(IDENTITY) + (1 - saturation) / 3
    ) * rng.draw_uniform(0.6, 1.3)
    return [
        replace(part, material=palette.make_material(cv2.transform(part.material.texture, mixing)))
        for part in parts
    ]


def make_library_object(palette: Palette, rng: Rng, category: str = "objects") -> list[Part]:
    """Return a library object in a pose in which it rests on a plane."""
    path = palette.assets.choose_library_file(rng, category)
    parts = make_textured_parts(palette, load_model(path))
    if rng.draw_bool(0.2 if palette.is_realistic else 0.5):
        parts = recolor_parts(palette, parts)
    down = np.array(rng.choose_weighted(_load_rest_poses(path)))
    # The scans are mostly larger than what a gripper picks, and products come in several sizes.
    scale = (
        rng.draw_uniform(0.45, 0.9)
        if rng.draw_bool(0.4) and compute_size(parts).max() > 0.14
        else 1.0
    )
    return transform_parts(parts, scale * make_alignment_rotation(down, DOWN))


def make_library_tool(palette: Palette, rng: Rng) -> list[Part]:
    """Return a tool or a fitting from the library, at times of bare metal."""
    parts = make_library_object(palette, rng, "tools")
    if rng.draw_bool(0.2):
        metal = palette.sample_metal()
        return [make_part(part.mesh, metal) for part in parts]
    return parts


@cache
def _load_rest_poses(path: Path) -> dict[tuple[float, ...], float]:
    return compute_rest_poses(np.concatenate([mesh.vertices for mesh in load_model(path)]))


def compute_rest_poses(vertices: np.ndarray) -> dict[tuple[float, ...], float]:
    """Return a sampling weight for each unit vector that points down in a stable pose.

    A pose is stable when the convex hull's center of mass is above the hull face that it lies on.
    Its weight is the solid angle of the hull faces whose normals are nearest to its own.
    """
    hull = ConvexHull(vertices, qhull_options="QJ")
    triangles, normals = vertices[hull.simplices], hull.equations[:, :3]
    interior_point = vertices[hull.vertices].mean(0)
    volumes = np.abs(np.linalg.det(triangles - interior_point)) + 1e-18
    center_of_mass = np.average((triangles.sum(1) + interior_point) / 4, 0, volumes)

    corners = triangles - center_of_mass
    next_corners = np.roll(corners, 1, axis=1)
    edge_sides = np.einsum("fcx,fx->fc", np.cross(corners, next_corners), normals)
    is_stable = (edge_sides >= -1e-12).all(1) | (edge_sides <= 1e-12).all(1)
    is_stable &= np.abs(edge_sides.sum(1)) > 1e-10
    stable_normals = normals[is_stable] if is_stable.any() else DOWN[None]
    stable_normals = np.unique(stable_normals.round(4), axis=0)

    # The formula of Van Oosterom and Strackee.
    directions = corners / np.linalg.norm(corners, axis=2, keepdims=True)
    cosine_sums = (directions * np.roll(directions, 1, axis=1)).sum((1, 2))
    solid_angles = 2 * np.arctan2(np.abs(np.linalg.det(directions)), 1 + cosine_sums)
    nearest_poses = (normals @ stable_normals.T).argmax(1)
    weights = np.bincount(nearest_poses, solid_angles / (4 * np.pi), len(stable_normals))
    upright_weights = weights * (stable_normals @ DOWN > 0.97)
    if upright_weights.sum() > MIN_UPRIGHT_BASIN:
        weights[upright_weights.argmax()] += UPRIGHT_POSE_WEIGHT
    return dict(zip(map(tuple, stable_normals.tolist()), weights.tolist(), strict=True))


@cache
def load_supports(path: Path) -> list[Support]:
    """Return `find_supports` of a library model."""
    return find_supports(np.concatenate([mesh.vertices[mesh.faces] for mesh in load_model(path)]))


def find_supports(triangles: np.ndarray) -> list[Support]:
    """Return the free horizontal rectangles on (F, 3, 3) triangles: a table top or shelf boards."""
    lowest, highest = triangles[..., 2].min(1), triangles[..., 2].max(1)
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    level_areas = np.abs(normals[:, 2]) / 2 * (highest - lowest < LEVEL_TOLERANCE_M)
    bins = ((highest - lowest.min()) / LEVEL_TOLERANCE_M).astype(int)
    origin = triangles[..., :2].min((0, 1)) - SUPPORT_CELL_M
    cells = np.round((triangles[..., :2] - origin) / SUPPORT_CELL_M).astype(np.int32)
    grid_shape = cells.max((0, 1))[::-1] + 2

    supports: list[Support] = []
    for bin_index in np.flatnonzero(np.bincount(bins, level_areas) > MIN_SUPPORT_SIDE_M**2 / 2)[
        ::-1
    ]:
        z = float(highest[(bins == bin_index) & (level_areas > 0)].max())
        if supports and supports[-1].center[2] - z < MIN_HEADROOM_M:
            continue
        is_free = np.zeros(grid_shape, np.uint8)
        is_above = highest > z + LEVEL_TOLERANCE_M
        is_level = ~is_above & (lowest > z - 2 * LEVEL_TOLERANCE_M)
        for value, selection in (1, is_level), (0, is_above & (lowest < z + MIN_HEADROOM_M)):
            for triangle in cells[selection]:
                cv2.fillConvexPoly(is_free, triangle, (value,))
        lower, upper = _grow_rectangle(is_free)
        size = (upper - lower - 1) * SUPPORT_CELL_M
        if size.min() >= MIN_SUPPORT_SIDE_M:
            is_overhead = (
                is_above & (cells.max(1) > lower + 1).all(1) & (cells.min(1) < upper - 1).all(1)
            )
            headroom = (lowest[is_overhead] - z).min(initial=OPEN_HEADROOM_M)
            x, y = origin + (lower + upper) / 2 * SUPPORT_CELL_M
            supports.append(Support(size[0] / 2, size[1] / 2, (x, y, z), float(headroom)))
    return supports


def _grow_rectangle(is_free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inclusive (x, y) corners of a maximal rectangle in a mask with a zero border."""
    clearance = cv2.distanceTransform(is_free, cv2.DIST_L2, 3)
    seed = np.argwhere(clearance == clearance.max())[:, ::-1]
    corners = np.repeat(seed[len(seed) // 2][None], 2, axis=0)
    growing_sides = [(0, 0), (0, 1), (1, 0), (1, 1)] if is_free.any() else []
    while growing_sides:
        corner, axis = growing_sides.pop(0)
        grown = corners.copy()
        grown[corner, axis] += 1 if corner else -1
        (left, top), (right, bottom) = grown
        if is_free[top : bottom + 1, left : right + 1].all():
            corners = grown
            growing_sides.append((corner, axis))
    return corners[0], corners[1]
