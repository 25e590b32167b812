"""Minimum and maximum filters, and the filling of those depth holes that hide no obstacle."""

import cv2
import numpy as np

FREE_DEPTH_M = 1e3
"""The depth of a pixel whose ray meets no obstacle."""
NARROW_HOLE_RADIUS_PX = 4
"""Holes up to twice this wide are filled as dropouts. Larger also fills in dark obstacles."""
MAX_STEREO_BASELINE_M = 0.08
"""Bounds the width of an object's stereo shadow. Larger also fills in dark obstacles beside it."""


def filter_minimum(image: np.ndarray, radius: int) -> np.ndarray:
    """Return the minimum over a square that extends `radius` pixels from each pixel."""
    return cv2.erode(image, np.ones((2 * radius + 1,) * 2, np.uint8))


def filter_maximum(image: np.ndarray, radius: int) -> np.ndarray:
    """Return the maximum over a square that extends `radius` pixels from each pixel."""
    return cv2.dilate(image, np.ones((2 * radius + 1,) * 2, np.uint8))


def fill_depth_holes(depth: np.ndarray, is_object: np.ndarray, focal_length: float) -> np.ndarray:
    """Return a copy of (h, w) `depth` with dropouts and stereo shadows filled. Other holes stay 0.

    `is_object` is the saliency mask, and `focal_length` is in pixels of `depth`.
    """
    filled, is_hole, radius = depth.copy(), depth == 0, NARROW_HOLE_RADIUS_PX
    if not is_hole.any():
        return filled
    is_wide = filter_maximum(filter_minimum(is_hole.view(np.uint8), radius), radius) > 0
    np.copyto(filled, filter_maximum(depth, radius), where=is_hole & ~is_wide)
    _fill_stereo_shadows(filled, is_object, focal_length)
    # A hole inside a mask lies on that object, and not on the background.
    if (is_object_hole := is_hole & is_object).any():
        object_depth = np.where(is_object & ~is_hole, depth, np.float32(FREE_DEPTH_M))
        nearest = filter_minimum(object_depth, radius)[is_object_hole]
        filled[is_object_hole] = nearest * (nearest < FREE_DEPTH_M)
    return filled


def _fill_stereo_shadows(depth: np.ndarray, is_object: np.ndarray, focal_length: float) -> None:
    """Give the background's depth to each row's holes that an adjacent object can have cast."""
    is_hole = depth == 0
    is_hole[:, [0, -1]] = False
    edges = np.flatnonzero(is_hole.ravel()[1:] != is_hole.ravel()[:-1])
    before, after = edges[::2], edges[1::2] + 1
    # The last pixels of an object's edge are often mixed with the background.
    nearest = filter_minimum(np.where(depth > 0, depth, np.float32(FREE_DEPTH_M)), 2)
    is_before_nearer = nearest.take(before) < nearest.take(after)
    near_ends = np.where(is_before_nearer, before, after)
    far_depths = depth.take(np.where(is_before_nearer, after, before))
    disparities = 1 / nearest.take(near_ends) - 1 / np.maximum(far_depths, 1 / FREE_DEPTH_M)
    widths = after - before - 1
    is_shadow = filter_maximum(is_object.view(np.uint8), 2).take(near_ends) & (
        widths <= focal_length * MAX_STEREO_BASELINE_M * disparities + 2
    )
    depth[is_hole] = np.repeat(far_depths * is_shadow, widths)
