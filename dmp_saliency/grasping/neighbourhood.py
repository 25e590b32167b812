"""One object and what lies within a fingertip's reach of it, as image masks and height maps."""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.geometry.boxes import Box
from dmp_saliency.geometry.transforms import (
    compute_cross_product,
    invert_transform,
    make_transform,
)
from dmp_saliency.grasping.depth_filters import FREE_DEPTH_M, filter_maximum, filter_minimum
from dmp_saliency.grasping.gripper import Gripper
from dmp_saliency.grasping.projection import compute_flat_indices
from dmp_saliency.grasping.scene import GraspScene

EMPTY_HEIGHT_M = -10.0
"""The height of a cell that contains no point."""
MIN_CELL_SIZE_M, MAX_CELL_COUNT = 0.002, 160
"""Bound a height map's resolution and its cells per side, and with them the planning time."""
FRINGE_RADIUS_PX, FRINGE_DEPTH_TOLERANCE_M = 3, 0.02
"""Unlabelled pixels this near to the mask and its depth are the object, as depth is seldom
registered to the pixel. Larger values also include the edge of an adjacent obstacle."""
BELOW_PLANE_TOLERANCE_M = 0.02
"""An object whose top is farther below the support plane rests on something else."""
MIN_VIEW_COSINE = 0.35
"""A face that is seen at under 20 degrees, as a top by a low camera, is not measured reliably."""
BOX_CORNERS = np.array([(*signs, 1) for signs in itertools.product((-1, 1), repeat=3)], "f4").T


def locate_cells(x: np.ndarray, y: np.ndarray, cell_size: float, cell_count: int) -> np.ndarray:
    """Return flat indices into a square map about the origin. Points outside get its border."""
    rows, columns = x / cell_size + cell_count / 2, y / cell_size + cell_count / 2
    return compute_flat_indices(rows, columns, cell_count, cell_count)


class HeightMaps(NamedTuple):
    """float32 (n, n) maxima of z in `Neighbourhood.pose`, with x along rows and y along columns.

    They are centred on the origin, and dilated by one cell to close the gaps between pixels.
    """

    own: np.ndarray
    other: np.ndarray
    """Every other obstacle."""
    occluded: np.ndarray
    """The parts of `other` that adjoin the object's silhouette, and may continue behind it."""


class Neighbourhood:
    """The part of `scene` around the object `object_id`, whose standing box is `box`."""

    def __init__(self, scene: GraspScene, object_id: int, box: Box, gripper: Gripper) -> None:
        self.scene, self.object_id, self.box = scene, object_id, box
        plane, view, half_height = scene.plane, scene.view, float(box.size[2]) / 2
        centre_height = -np.inf if plane is None else float(plane.height(box.centre))
        self.support = plane if centre_height + half_height > -BELOW_PLANE_TOLERANCE_M else None
        """The support plane, unless the object lies below it."""
        self.floor_height = -half_height if self.support is None else -centre_height
        """The z in `pose` that the fingertips must stay above."""
        self._ceiling_height = half_height + gripper.tip.rear

        up = box.axes[:, 2] if self.support is None else self.support.normal
        view_ray = box.centre - view.viewpoint
        self.view_cosine = float(-view_ray @ up / np.linalg.norm(view_ray))
        """1 if the camera is straight above the object, and 0 if it is level with it."""
        self.is_top_visible = self.view_cosine >= MIN_VIEW_COSINE
        # The box's axis decides where the camera is straight above.
        away = view_ray + 1e-4 * box.axes[:, 1]
        away = away - (away @ up) * up
        away /= np.linalg.norm(away)
        axes = np.column_stack([compute_cross_product(away, up), away, up])
        self.pose = make_transform(axes, box.centre)
        """4x4 at the box's centre: z is up, and y points horizontally away from the camera."""

        object_depth = float(view_ray @ view.rotation[:, 2])
        self.pixel_size = max(object_depth, 0.01) * view.stride / view.camera.fx
        """Metres per grid pixel at the object."""
        reach = max(gripper.tip_reach, gripper.tip.rear)
        half_sizes = box.size / 2 + (reach, reach, gripper.tip.rear / 2 + gripper.tip.half_x)
        self.to_local = invert_transform(self.pose)
        self.window = self._project_window(half_sizes)
        """The rows and columns of the scene's padded images that show the neighbourhood."""
        radius = math.hypot(*box.size[:2]) / 2 + gripper.tip_reach
        self.cell_size = max(MIN_CELL_SIZE_M, 0.7 * self.pixel_size, 2 * radius / MAX_CELL_COUNT)
        self.cell_count = 2 * math.ceil(radius / self.cell_size) + 1

    def get_obstacle_depth(self, radius: int = 0) -> np.ndarray:
        """Return `GraspScene.get_obstacle_depth`, without the plane if it supports the object."""
        return self.scene.get_obstacle_depth(self.support is not None, radius)

    @cached_property
    def own_mask(self) -> np.ndarray:
        """bool over `window`: the object's pixels with depth, and the fringe its mask missed."""
        labels, depth = self.scene.padded_labels[self.window], self.scene.depth[self.window]
        is_raised = self.get_obstacle_depth()[self.window] < FREE_DEPTH_M
        is_similar = np.abs(depth - self._nearest_own_depth) < FRINGE_DEPTH_TOLERANCE_M
        is_fringe = (labels == 0) & is_raised & is_similar
        return np.asarray((labels == self.object_id) & (depth > 0) | is_fringe)

    @cached_property
    def silhouette(self) -> np.ndarray:
        """bool over `window`: `own_mask` with the flying pixels behind its edges."""
        return np.asarray(self.own_mask | self._is_behind_edge & self.scene.is_flying[self.window])

    @cached_property
    def height_maps(self) -> HeightMaps:
        """The obstacles up to a fingertip's length above the object, seen from straight above."""
        scene, cell_count = self.scene, self.cell_count
        depth = self.get_obstacle_depth()[self.window]
        is_used = (depth < FREE_DEPTH_M) & ~scene.is_flying[self.window]
        layers = np.where(self.own_mask, 0, 1 + self._is_behind_edge.view(np.uint8))
        step = max(1, int(self.cell_size / self.pixel_size))
        subsampled = slice(None, None, step), slice(None, None, step)
        indices = np.flatnonzero(is_used[subsampled])
        rays = scene.rays[self.window][subsampled].reshape(-1, 3).take(indices, axis=0)

        camera_pose = make_transform(scene.view.rotation, scene.view.viewpoint)
        to_local = (self.to_local @ camera_pose).astype(np.float32)
        x, y, z = to_local[:3, :3] @ rays.T * depth[subsampled].take(indices) + to_local[:3, 3:]
        cells = layers[subsampled].take(indices).astype(np.intp) * cell_count**2
        cells += locate_cells(x, y, self.cell_size, cell_count)

        # The last assignment to a cell remains, so ascending order leaves its maximum.
        order = np.argsort(z)
        order = order[z[order] < self._ceiling_height]
        heights = np.full((3, cell_count, cell_count), EMPTY_HEIGHT_M, np.float32)
        heights.put(cells[order], z[order])
        # The border has collected every point outside the map.
        heights[:, [0, -1]] = heights[:, :, [0, -1]] = EMPTY_HEIGHT_M
        own, other, occluded = (filter_maximum(layer, 1) for layer in heights)
        return HeightMaps(own, np.maximum(other, occluded), occluded)

    @cached_property
    def _nearest_own_depth(self) -> np.ndarray:
        depth = self.scene.depth[self.window]
        is_own = (self.scene.padded_labels[self.window] == self.object_id) & (depth > 0)
        return filter_minimum(np.where(is_own, depth, np.float32(FREE_DEPTH_M)), FRINGE_RADIUS_PX)

    @cached_property
    def _is_behind_edge(self) -> np.ndarray:
        is_near = cv2.dilate(self.own_mask.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
        is_in_front = self.scene.depth[self.window] < self._nearest_own_depth
        return np.asarray(is_near & ~(is_in_front & (self._nearest_own_depth < FREE_DEPTH_M)))

    def _project_window(self, half_sizes: np.ndarray) -> tuple[slice, slice]:
        """Return the bounding rectangle of a box that shares its bottom with the object's."""
        box = self.box
        centre = box.centre + box.axes[:, 2] * (half_sizes[2] - box.size[2] / 2)
        scaled_pose = make_transform(box.axes * half_sizes, centre)
        indices, depths = self.scene.projector.project_samples(scaled_pose[None], BOX_CORNERS)
        # Under distortion a corner outside the image has no meaningful row and column.
        if depths.min() <= 0 or (self.scene.view.camera.distortion and not indices.all()):
            return slice(None), slice(None)
        rows, columns = np.divmod(indices, self.scene.depth.shape[1])
        return slice(rows.min(), rows.max() + 1), slice(columns.min(), columns.max() + 1)
