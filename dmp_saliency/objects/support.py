"""The surface that supports the objects: its plane, the up direction, and boxes that rest on it."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.geometry.boxes import UNIT_CORNERS, Box
from dmp_saliency.geometry.grid import subsample_rows
from dmp_saliency.geometry.planes import Plane, fit_plane
from dmp_saliency.geometry.transforms import make_z_aligned_rotation
from dmp_saliency.geometry.view import DepthView
from dmp_saliency.objects.lazy_mapping import LazyObjectMapping
from dmp_saliency.objects.regions import Region

PLANE_SAMPLE_COUNT, OBJECT_SAMPLE_COUNT, RANSAC_TRIAL_COUNT = 400, 100, 48
"""More of each finds a smaller plane among clutter, and costs time."""
INLIER_TOLERANCE_FRACTION = 0.007
"""Of the depth. It must exceed the sensor's noise."""
SEARCH_KERNEL = np.ones((33, 33), np.uint8)
"""The plane is fitted within 16 grid pixels of the objects, which excludes most of the room."""
MIN_SEARCH_PIXEL_COUNT = 50
MAX_TILT_RAD = math.radians(5)
"""Up is the target frame's z while the support is this level, which allows for calibration."""
MAJORITY_FRACTION, MIN_FACING_FRACTION, MAX_VIEW_ANGLE_RAD = 0.5, 0.3, math.radians(55)
"""A plane overrules the target frame's z with the first inlier fraction around the objects, or
with the second if it faces the camera within this angle, as a tote's walls seldom do."""
MIN_LEVEL_FRACTION = 0.15
"""A level plane with this inlier fraction in the whole image confirms the target frame's z, as
when the objects are surrounded by a tote's walls."""
Z_AXIS = np.array([0.0, 0.0, 1.0])

MAX_DROP_M = 0.25
"""How far below an object its support is searched for."""
SUPPORT_MARGIN_M = 0.025
"""How far beside an object's footprint its support is sampled."""
SUPPORT_SAMPLE_COUNT, MIN_SUPPORT_POINT_COUNT = 2000, 5
SUPPORT_QUANTILE = 0.6
"""Of the sampled heights. It is above the median so that a partly visible support counts."""
HEIGHT_NOISE_M = 0.004
PLANE_SNAP_DISTANCE_M = 0.008
"""A support this near to the plane is the plane, whose height is less noisy."""


class Support(NamedTuple):
    """What the objects of one frame rest on."""

    plane: Plane | None
    level_axes: np.ndarray
    """A 3x3 rotation whose z column is up."""


class _PlaneFit(NamedTuple):
    plane: Plane | None
    inlier_fraction: float

    @property
    def is_level(self) -> bool:
        return self.plane is not None and self.plane.normal[2] > math.cos(MAX_TILT_RAD)


def estimate_support(view: DepthView, mask: np.ndarray) -> Support:
    """Fit the plane around and under the objects of an (h, w) `mask`, and choose the up direction.

    Up is the target frame's z, unless the plane clearly contradicts it or the view has no pose.
    Then it is the plane's normal, or without a plane the direction to the camera.
    """
    is_background = ~mask & (view.depth > 0)
    is_nearby = is_background & cv2.dilate(mask.view(np.uint8), SEARCH_KERNEL).view(bool)
    if np.count_nonzero(is_nearby) <= MIN_SEARCH_PIXEL_COUNT:
        is_nearby = is_background
    object_points = view.get_points(subsample_rows(np.flatnonzero(mask), OBJECT_SAMPLE_COUNT))

    if view.pose is None:
        plane = _fit_pixels(view, is_nearby, None, object_points).plane
        return Support(plane, make_z_aligned_rotation(-Z_AXIS if plane is None else plane.normal))

    level_fit = dominant_fit = _fit_pixels(view, is_nearby, Z_AXIS, object_points)
    if not level_fit.is_level or level_fit.inlier_fraction < MAJORITY_FRACTION:
        dominant_fit = _fit_pixels(view, is_nearby, None, object_points)
    if dominant_fit.plane and not dominant_fit.is_level and _is_credible(dominant_fit, view):
        scene_fit = _fit_pixels(view, is_background, Z_AXIS, None)
        if not (scene_fit.is_level and scene_fit.inlier_fraction >= MIN_LEVEL_FRACTION):
            return Support(dominant_fit.plane, make_z_aligned_rotation(dominant_fit.plane.normal))
    return Support(level_fit.plane, np.eye(3))


def _is_credible(fit: _PlaneFit, view: DepthView) -> bool:
    """Return whether a tilted plane is likely to be the support, and not a tote's wall."""
    assert fit.plane is not None
    faces_camera = -fit.plane.normal @ view.rotation[:, 2] > math.cos(MAX_VIEW_ANGLE_RAD)
    return fit.inlier_fraction >= (MIN_FACING_FRACTION if faces_camera else MAJORITY_FRACTION)


def _fit_pixels(
    view: DepthView, is_used: np.ndarray, up: np.ndarray | None, object_points: np.ndarray | None
) -> _PlaneFit:
    pixel_indices = subsample_rows(np.flatnonzero(is_used), PLANE_SAMPLE_COUNT)
    if not len(pixel_indices):
        return _PlaneFit(None, 0.0)
    tolerance = INLIER_TOLERANCE_FRACTION * float(view.depth.take(pixel_indices).mean())
    points = view.get_points(pixel_indices)
    plane = fit_plane(points, view.viewpoint, tolerance, RANSAC_TRIAL_COUNT, up, object_points)
    if plane is None:
        return _PlaneFit(None, 0.0)
    return _PlaneFit(plane, float(np.mean(np.abs(plane.height(points)) <= tolerance)))


def create_supported_boxes(
    regions: Sequence[Region], view: DepthView, plane: Plane | None, ignored_mask: np.ndarray | None
) -> Mapping[int, Box]:
    """Return, by id, the boxes extended down to the plane, a shelf or another object.

    `ignored_mask` is bool (h, w): pixels that cannot be a support, such as the robot's arm. A box
    is computed on first read. A region without a surface has none.
    """
    extend_box = partial(_extend_box_to_support, view, plane, ignored_mask)
    return LazyObjectMapping((region for region in regions if region.surface), extend_box)


def _extend_box_to_support(
    view: DepthView, plane: Plane | None, ignored_mask: np.ndarray | None, region: Region
) -> Box:
    assert region.surface is not None
    box = region.surface.box
    # Heights are along the box's up axis, from its centre.
    up, bottom_height, plane_height = box.axes[:, 2], -box.size[2] / 2, -math.inf
    if plane is not None:
        plane_height = -float(plane.height(box.centre)) / (plane.normal @ up)
    lowest_height = max(plane_height, bottom_height - MAX_DROP_M)
    pixel_indices = _sample_pixels_below(box, lowest_height, view)
    if ignored_mask is not None:
        pixel_indices = pixel_indices[~ignored_mask.take(pixel_indices)]
    x, y, heights = box.axes.T @ view.get_points(pixel_indices).T - (box.centre @ box.axes)[:, None]
    footprint_distances = np.maximum(np.abs(x) - box.size[0] / 2, np.abs(y) - box.size[1] / 2)
    # Within the footprint only clearly lower points count: seen from above, the object's own top
    # is at the box's bottom.
    slack = np.where(footprint_distances > HEIGHT_NOISE_M, HEIGHT_NOISE_M, -HEIGHT_NOISE_M)
    is_below = (heights < bottom_height + slack) & (heights > bottom_height - MAX_DROP_M)
    support_heights = np.sort(heights[is_below & (footprint_distances < SUPPORT_MARGIN_M)])

    support_height = plane_height
    if len(support_heights) >= MIN_SUPPORT_POINT_COUNT:
        measured_height = support_heights[int(SUPPORT_QUANTILE * len(support_heights))]
        if abs(measured_height - plane_height) >= PLANE_SNAP_DISTANCE_M:
            support_height = measured_height
    if math.isinf(support_height):
        return box
    return box.extend_down_to(box.centre @ up + support_height)


def _sample_pixels_below(box: Box, lowest_height: float, view: DepthView) -> np.ndarray:
    """Return grid pixels that cover the column from the box's bottom down to `lowest_height`."""
    half_x, half_y = box.size[:2] / 2 + SUPPORT_MARGIN_M
    low, high = (-half_x, -half_y, lowest_height), (half_x, half_y, -box.size[2] / 2)
    corners = box.centre + np.where(UNIT_CORNERS, high, low) @ box.axes.T
    pixels = view.camera.project_points((corners - view.viewpoint) @ view.rotation) / view.stride
    height, width = view.depth.shape
    bounds = np.clip([pixels.min(0), pixels.max(0) + 1], 0, (width, height))
    (left, top), (right, bottom) = bounds.astype(int).tolist()
    step = max(1, math.ceil(math.sqrt((right - left) * (bottom - top) / SUPPORT_SAMPLE_COUNT)))
    return (np.arange(top, bottom, step)[:, None] * width + np.arange(left, right, step)).ravel()
