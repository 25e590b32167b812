"""Sample points on a gripper's swept volume, as (4, S) homogeneous columns in the grasp's frame."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dmp_saliency.grasping.gripper import Gripper, Prism

# Metres between samples. Smaller costs time; larger needs a wider minimum filter in the validator,
# which rejects more grasps near obstacles.
TIP_SPACING_M, BODY_SPACING_M = 0.005, 0.012
TIP_INFLATION_M = 0.0015
"""Added to the sides of a finger or cup, as an obstacle's edge lies between two depth pixels."""


class Samples(NamedTuple):
    """Points on one finger or the cup, and on the rest of the gripper. Front points come first."""

    tip: np.ndarray
    body: np.ndarray


@lru_cache(maxsize=8)
def sample_surfaces(gripper: Gripper) -> Samples:
    """Return points that cover every face of the swept volume."""
    tip = _sample_surface(gripper.tip, TIP_SPACING_M, TIP_INFLATION_M)
    body = [_sample_surface(prism, BODY_SPACING_M, 0) for prism in gripper.body]
    return Samples(_stack_columns([tip]), _stack_columns(body))


@lru_cache(maxsize=8)
def sample_outlines(gripper: Gripper) -> Samples:
    """Return a few points on the front and rear outlines, which detect most collisions."""
    tip, (first, wrist) = gripper.tip, gripper.body
    tip_outline = _sample_outline(tip, 2 * TIP_SPACING_M, TIP_INFLATION_M)
    body = [
        _extrude_points(_sample_outline(first, 3 * BODY_SPACING_M, 0), [first.front]),
        _extrude_points(_sample_outline(first, 9 * BODY_SPACING_M, 0), [first.rear]),
        _extrude_points(_sample_outline(wrist, 4 * BODY_SPACING_M, 0), [wrist.front, wrist.rear]),
    ]
    return Samples(
        _stack_columns([_extrude_points(tip_outline, [tip.front])]), _stack_columns(body)
    )


def _sample_surface(prism: Prism, spacing: float, inflation: float) -> np.ndarray:
    """Return (S, 3) points on the sides and on both end faces."""
    sides = _extrude_points(
        _sample_outline(prism, spacing, inflation),
        _divide_interval(prism.front, prism.rear, spacing),
    )
    interior = _sample_rectangle(prism.half_x + inflation, prism.half_y + inflation, spacing)
    interior = interior[1:-1, 1:-1].reshape(-1, 2)
    if prism.is_cylinder:
        interior = interior[np.linalg.norm(interior, axis=1) < prism.half_x]
    return np.vstack([sides, _extrude_points(interior, [prism.front, prism.rear])])


def _sample_outline(prism: Prism, spacing: float, inflation: float) -> np.ndarray:
    """Return (S, 2) points on the outline of the cross-section."""
    half_x, half_y = prism.half_x + inflation, prism.half_y + inflation
    if prism.is_cylinder:
        angles = np.linspace(0, 2 * np.pi, max(6, math.ceil(2 * np.pi * half_x / spacing)), False)
        return np.asarray(half_x * np.column_stack([np.cos(angles), np.sin(angles)]))
    grid = _sample_rectangle(half_x, half_y, spacing)
    return np.vstack([grid[0], grid[-1], grid[1:-1, 0], grid[1:-1, -1]])


def _sample_rectangle(half_x: float, half_y: float, spacing: float) -> np.ndarray:
    """Return a (rows, columns, 2) grid that includes the rectangle's edges."""
    axes = (_divide_interval(-half, half, spacing) for half in (half_x, half_y))
    return np.dstack(np.meshgrid(*axes))


def _divide_interval(start: float, end: float, spacing: float) -> list[float]:
    return list(np.linspace(start, end, math.ceil((end - start) / spacing) + 1))


def _extrude_points(points: np.ndarray, distances: list[float]) -> np.ndarray:
    """Return (S, 3) copies of (N, 2) points, at each of `distances` behind the grasp's origin."""
    z = -np.repeat(distances, len(points))
    return np.column_stack([np.tile(points, (len(distances), 1)), z])


def _stack_columns(point_sets: list[np.ndarray]) -> np.ndarray:
    points = np.vstack(point_sets)
    return np.vstack([points.T, np.ones(len(points))]).astype(np.float32, order="C")


def transform_samples(matrices: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Apply the first three rows of K matrices to (4, S) samples. Returns float32 (3, K, S)."""
    rows = matrices[:, :3].transpose(1, 0, 2).astype(np.float32, order="C")
    return np.asarray((rows.reshape(-1, 4) @ samples).reshape(3, len(matrices), samples.shape[1]))
