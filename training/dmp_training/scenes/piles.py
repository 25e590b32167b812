"""Drops rigid objects onto a support and onto each other, without interpenetration."""

from collections.abc import Sequence

import numpy as np

from dmp_training.scenes import kernels
from dmp_training.scenes.meshes import make_rotation
from dmp_training.scenes.parts import (
    IDENTITY,
    Part,
    Support,
    compute_size,
    ground_parts,
    stack_faces,
    stack_vertices,
    transform_parts,
)

CELL_M = 0.005  # trades the gap between touching objects against placement time
MARGIN_CELLS = 80  # how far an object may overhang the support
MAX_TILT_SAMPLES = 300  # footprint cells in the tilt search; trades accuracy against time
# Candidate slopes (dz/dx, dz/dy) of a leaning object, up to 42 degrees about each axis.
TILT_SLOPES = np.mgrid[-0.9:0.9:13j, -0.9:0.9:13j].reshape(2, -1).T.astype(np.float32)
TILT_COST_M = 0.003  # the descent per unit slope below which an object stays level


class RigidBody:
    """An object that is centered on the z axis and rests on z = 0, with its height bounds."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = ground_parts(parts)
        self.size = compute_size(self.parts)
        self.half_cells = np.ceil(self.size[:2] / 2 / CELL_M).astype(int)
        columns, rows = 2 * self.half_cells + 1
        self.bottom, self.top = kernels.compute_height_bounds(
            stack_vertices(self.parts), stack_faces(self.parts), CELL_M, rows, columns
        )


class Pile:
    """The objects on a support. Positions are (x, y) in meters from the support's center."""

    def __init__(self, support: Support) -> None:
        self.support = support
        self.objects: list[list[Part]] = []
        self._center_cell = np.ceil(support.half_size / CELL_M).astype(int) + MARGIN_CELLS
        self._heights = np.zeros(2 * self._center_cell[::-1] + 1, np.float32)

    def get_position_limits(self, body: RigidBody) -> np.ndarray:
        """Return the largest |x| and |y| at which `body` is supported: negative if it never is."""
        if body.half_cells.max() >= MARGIN_CELLS:
            return np.full(2, -1.0)
        supported_fraction = 1.0 if self.support.has_walls else 0.55
        return np.asarray(self.support.half_size - supported_fraction * body.size[:2] / 2)

    def compute_rest_height(self, body: RigidBody, position: np.ndarray) -> float:
        """Return the height at which `body` first makes contact when lowered at `position`."""
        return max(0.0, float((self._get_window(body, position) - body.bottom).max()))

    def compute_tilt(self, body: RigidBody, position: np.ndarray) -> np.ndarray:
        """Return the slopes (dz/dx, dz/dy) that lower `body` most. Zero means that it is stable."""
        is_occupied = body.bottom <= body.top
        offsets = (np.argwhere(is_occupied)[:, ::-1] - body.half_cells) * CELL_M
        contact_heights = (self._get_window(body, position) - body.bottom)[is_occupied]
        stride = len(offsets) // MAX_TILT_SAMPLES + 1
        center_heights = (contact_heights[::stride] - TILT_SLOPES @ offsets[::stride].T).max(1)
        best = (center_heights + TILT_COST_M * np.linalg.norm(TILT_SLOPES, axis=1)).argmin()
        return np.asarray(TILT_SLOPES[best].round(3))

    def tilt_body(self, body: RigidBody, position: np.ndarray) -> RigidBody:
        """Return `body` rotated so that it leans on what lies under it at `position`."""
        if self.compute_rest_height(body, position) == 0:
            return body
        angle_y, angle_x = np.arctan(self.compute_tilt(body, position))
        return RigidBody(transform_parts(body.parts, make_rotation(angle_x, -angle_y)))

    def drop_body(self, body: RigidBody, position: np.ndarray) -> bool:
        """Add `body` near `position`. Return False if it exceeds the support or the headroom."""
        limits = self.get_position_limits(body)
        if (limits < 0).any():
            return False
        position = np.round(np.clip(position, -limits, limits) / CELL_M) * CELL_M
        rest_height = self.compute_rest_height(body, position)
        if rest_height + body.size[2] > self.support.headroom:
            return False
        window = self._get_window(body, position)
        np.maximum(window, body.top + rest_height, out=window)
        translation = np.append(position, rest_height) + self.support.center
        self.objects.append(transform_parts(body.parts, IDENTITY, translation))
        return True

    def _get_window(self, body: RigidBody, position: np.ndarray) -> np.ndarray:
        """Return a view of the height map under `body`."""
        column, row = self._center_cell + np.round(position / CELL_M).astype(int) - body.half_cells
        rows, columns = body.bottom.shape
        return self._heights[row : row + rows, column : column + columns]
