"""An object's pose and bounding box, from the points of its visible surface."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from dmp_saliency.geometry.transforms import (
    Quaternion,
    compute_cross_product,
    convert_matrix_to_quaternion,
    make_transform,
)

AXIS_HYSTERESIS = 1.15
"""The previous x axis is kept until another is longer by this factor, so that it does not jump
between the sides of a square."""
ROUND_AREA_RATIO = 1.06
"""The previous angle is kept if its footprint is at most this much larger, as for a disc."""
OUTLIER_FRACTION = 0.005
"""Of the points, at each end of each axis: more rejects more noise and shrinks the box."""
MIN_BOX_SIZE_M = 0.001
UNIT_CORNERS = np.array(list(itertools.product((False, True), repeat=3)))
"""(8, 3): for each corner of a box, whether it is at the upper end of each axis."""


@dataclass(frozen=True)
class Box:
    """An upright box about the visible part of an object, in metres. Its arrays are read-only."""

    centroid: np.ndarray
    """(3,): the mean of the visible surface."""
    axes: np.ndarray
    """A 3x3 rotation whose columns are the longer horizontal side, the shorter one, and up."""
    centre: np.ndarray
    """(3,)."""
    size: np.ndarray
    """(3,): the extents along the axes."""

    def __post_init__(self) -> None:
        for array in self.centroid, self.axes, self.centre, self.size:
            array.flags.writeable = False

    @cached_property
    def quaternion(self) -> Quaternion:
        """The axes as x, y, z, w."""
        return convert_matrix_to_quaternion(self.axes)

    @property
    def pose(self) -> np.ndarray:
        """4x4: the centre and the axes."""
        return make_transform(self.axes, self.centre)

    def extend_down_to(self, height: float) -> "Box":
        """Return the box with its bottom lowered to `height`, measured along its own up axis."""
        up = self.axes[:, 2]
        extension = max(self.centre @ up - self.size[2] / 2 - height, 0.0)
        size = self.size + np.array([0, 0, extension])
        return Box(self.centroid, self.axes, self.centre - up * extension / 2, size)


def fit_surface_pose(
    points: np.ndarray, viewpoint: np.ndarray, heading: np.ndarray, use_hysteresis: bool
) -> np.ndarray:
    """Return the 4x4 pose of (N, 3) `points`: x along their length, and z facing `viewpoint`.

    x takes the sign of the (3,) `heading`. With `use_hysteresis` it follows `heading` where the
    points have no distinct long axis.
    """
    points = points.astype(float)
    centroid = compute_centroid(points)
    covariance = points.T @ points / len(points) - np.outer(centroid, centroid)
    variances, axes = np.linalg.eigh(covariance)
    normal, _, x_axis = axes.T
    in_plane_heading = heading - (heading @ normal) * normal
    is_round = variances[2] < AXIS_HYSTERESIS**2 * variances[1]
    if use_hysteresis and is_round and np.linalg.norm(in_plane_heading) > 0.5:
        x_axis = in_plane_heading / np.linalg.norm(in_plane_heading)
    # An eigenvector's sign is arbitrary, and would flip from frame to frame.
    normal = normal if normal @ (viewpoint - centroid) > 0 else -normal
    x_axis = x_axis if x_axis @ heading >= 0 else -x_axis
    y_axis = compute_cross_product(normal, x_axis)
    return make_transform(np.array([x_axis, y_axis, normal]).T, centroid)


def fit_upright_box(
    points: np.ndarray, level_axes: np.ndarray, heading: np.ndarray, use_hysteresis: bool
) -> Box:
    """Fit a box to (N, 3) `points`. `level_axes` is a 3x3 rotation whose z column is up.

    `heading` and `use_hysteresis` act on the box's x axis as in `fit_surface_pose`.
    """
    footprint = points @ level_axes[:, :2].astype(np.float32)
    _, sides, degrees = cv2.minAreaRect(footprint.astype(np.float32, copy=False))
    yaw = math.radians(degrees + (0 if sides[0] >= sides[1] else 90))
    heading_yaw = math.atan2(heading @ level_axes[:, 1], heading @ level_axes[:, 0])
    is_square = use_hysteresis and max(sides) < AXIS_HYSTERESIS * min(sides)
    symmetry_angle = math.pi / 2 if is_square else math.pi
    yaw += symmetry_angle * round((heading_yaw - yaw) / symmetry_angle)
    if is_square:
        heading_sides = np.ptp(_make_yaw_rotation(heading_yaw)[:2, :2].T @ footprint.T, axis=1)
        if heading_sides.prod() < ROUND_AREA_RATIO * math.prod(sides):
            yaw = heading_yaw
    axes = level_axes @ _make_yaw_rotation(yaw)
    low, high = compute_bounds(points, axes, OUTLIER_FRACTION)
    size = np.maximum(high - low, MIN_BOX_SIZE_M)
    return Box(compute_centroid(points), axes, axes @ (low + high) / 2, size)


def compute_bounds(
    points: np.ndarray, axes: np.ndarray, outlier_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (3,) minima and maxima of (N, 3) `points` along 3x3 `axes`, without outliers."""
    coordinates = np.sort(axes.T.astype(points.dtype) @ points.T, axis=1)
    outlier_count = int(outlier_fraction * len(points))
    low, high = coordinates[:, outlier_count], coordinates[:, -1 - outlier_count]
    return low.astype(float), high.astype(float)


def compute_centroid(points: np.ndarray) -> np.ndarray:
    """Return the float64 (3,) mean of (N, 3) `points`, several times as fast as `mean` does."""
    return np.asarray(np.ones(len(points)) @ points / len(points))


def _make_yaw_rotation(yaw: float) -> np.ndarray:
    cosine, sine = math.cos(yaw), math.sin(yaw)
    return np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
