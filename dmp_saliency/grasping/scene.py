"""One frame's free, occupied and unobserved space, shared by the grasps of all its objects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

import cv2
import numpy as np

from dmp_saliency.geometry.camera import compute_pixel_rays
from dmp_saliency.geometry.planes import Plane
from dmp_saliency.geometry.view import DepthView
from dmp_saliency.grasping.depth_filters import (
    FREE_DEPTH_M,
    fill_depth_holes,
    filter_maximum,
    filter_minimum,
)
from dmp_saliency.grasping.projection import Projector, pad_image
from dmp_saliency.robot.collision import CollisionGeometry

SUPPORT_TOLERANCE_M = 0.005
"""Points up to this height are the support plane. Higher absorbs more noise but ignores plates."""
ROBOT_FRINGE_RADIUS_PX = 2
"""The moving robot's mask is dilated by this, or the edge pixels it misses would be obstacles."""
FLYING_PIXEL_DEPTH_RATIO = 0.012
"""A flying pixel is this fraction of its depth from both its nearest and farthest neighbour."""


class Visibility(IntEnum):
    """What the camera knows along a pixel's ray."""

    OBSERVED = 0
    HOLE = 1
    """The sensor returned no depth, so there may be a dark or transparent obstacle."""
    OUT_OF_VIEW = 2
    """Outside the depth image, or behind a moving link of the robot."""


@dataclass(frozen=True, eq=False)
class GraspScene:
    """The obstacles of one frame, in the frame of the 3D results.

    Everything is computed on first use. Derived images are padded as `Projector` indexes them.
    """

    view: DepthView
    labels: np.ndarray
    """(h, w): each grid pixel's object id."""
    plane: Plane | None
    moving_robot_mask: np.ndarray | None = None
    """bool (h, w): the robot's moving links, which are no obstacles as they will have moved."""
    fixed_geometry: CollisionGeometry | None = None
    """The robot description's fixed links, which are obstacles whether they are seen or not."""
    _obstacle_depths: dict[tuple[bool, int], np.ndarray] = field(
        default_factory=dict, init=False, repr=False
    )

    @cached_property
    def projector(self) -> Projector:
        """Projects samples into the padded images."""
        return Projector(self.view)

    @cached_property
    def padded_labels(self) -> np.ndarray:
        """Each pixel's object id."""
        return pad_image(self.labels, 0)

    @cached_property
    def depth(self) -> np.ndarray:
        """float32 metres with explicable holes filled; 0 where the pixel is not `OBSERVED`."""
        view = self.view
        depth = fill_depth_holes(view.depth, self.labels > 0, view.camera.fx / view.stride)
        if self._is_behind_robot is not None:
            depth[self._is_behind_robot] = 0
        return pad_image(depth, 0)

    @cached_property
    def is_measured(self) -> np.ndarray:
        """bool: pixels whose `depth` comes from the sensor and not from filling a hole."""
        return np.asarray((pad_image(self.view.depth, 0) > 0) & (self.depth > 0))

    @cached_property
    def visibility(self) -> np.ndarray:
        """uint8: each pixel's `Visibility`."""
        visibility = np.full(self.depth.shape, Visibility.OUT_OF_VIEW, np.uint8)
        left, top, width, height = self._measured_rectangle
        window = slice(top + 1, top + height + 1), slice(left + 1, left + width + 1)
        visibility[window] = self.depth[window] == 0
        if self._is_behind_robot is not None:
            visibility[1:-1, 1:-1][self._is_behind_robot] = Visibility.OUT_OF_VIEW
        return visibility

    @cached_property
    def border_points(self) -> np.ndarray:
        """float32 (N, 3): the measured points along the border of the depth image."""
        left, top, width, height = self._measured_rectangle
        rows = np.arange(top, top + height)[:, None] * self.view.depth.shape[1]
        columns = np.arange(left, left + width)
        indices = np.append(rows[[0, -1]] + columns, rows + columns[[0, -1]])
        if self._is_behind_robot is not None:
            indices = indices[~self._is_behind_robot.take(indices)]
        return self.view.get_points(indices)

    @cached_property
    def is_flying(self) -> np.ndarray:
        """bool: pixels whose depth is a mixture of an edge and its background."""
        depth = self.depth
        nearest = filter_minimum(np.where(depth > 0, depth, np.float32(FREE_DEPTH_M)), 1)
        step = np.minimum(depth - nearest, filter_maximum(depth, 1) - depth)
        return np.asarray(step > np.float32(FLYING_PIXEL_DEPTH_RATIO) * depth)

    @cached_property
    def rays(self) -> np.ndarray:
        """float32 (h + 2, w + 2, 3): each pixel's ray of unit depth, in the optical frame."""
        return pad_image(compute_pixel_rays(self.view.camera, self.view.stride), 0)

    def get_obstacle_depth(self, excludes_support: bool, radius: int = 0) -> np.ndarray:
        """Return the depth of the nearest measured obstacle within `radius` pixels of each pixel.

        It is `FREE_DEPTH_M` where nothing was measured and, with `excludes_support`, on the plane.
        """
        key = excludes_support, radius
        if key not in self._obstacle_depths:
            self._obstacle_depths[key] = (
                filter_minimum(self.get_obstacle_depth(excludes_support), radius)
                if radius
                else self._compute_obstacle_depth(excludes_support)
            )
        return self._obstacle_depths[key]

    @cached_property
    def _is_behind_robot(self) -> np.ndarray | None:
        if self.moving_robot_mask is None:
            return None
        dilated = filter_maximum(self.moving_robot_mask.view(np.uint8), ROBOT_FRINGE_RADIUS_PX)
        return np.asarray(self.moving_robot_mask | (dilated > 0) & (self.labels == 0))

    @cached_property
    def _measured_rectangle(self) -> Sequence[int]:
        """Left, top, width and height. Registration leaves a margin without depth around it."""
        return cv2.boundingRect((self.view.depth > 0).view(np.uint8))

    def _compute_obstacle_depth(self, excludes_support: bool) -> np.ndarray:
        is_obstacle = self.depth > 0
        if excludes_support and self.plane is not None:
            optical_normal = (self.plane.normal @ self.view.rotation).astype(np.float32)
            slopes = (self.rays.reshape(-1, 3) @ optical_normal).reshape(self.depth.shape)
            camera_height = float(self.plane.height(self.view.viewpoint))
            is_obstacle &= slopes * self.depth > SUPPORT_TOLERANCE_M - camera_height
        return np.where(is_obstacle, self.depth, np.float32(FREE_DEPTH_M))
