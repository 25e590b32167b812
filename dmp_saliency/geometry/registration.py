"""Reprojects a depth image from its own camera onto the colour camera's pixel grid."""

import math
from functools import lru_cache

import cv2
import numpy as np

from dmp_saliency.geometry.camera import Intrinsics, compute_pixel_rays

FOOTPRINT_MARGIN = 1.15
"""Scales the area that one depth pixel covers. More closes cracks on steep surfaces, and widens
the outlines of objects."""
MAX_FOOTPRINT_PIXELS = 32
MAX_RAY_SLOPE = 2.0
"""Bounds the pinhole grid of a fisheye lens at 63 degrees from its axis, and with it the memory."""
MIN_DEPTH_M = 0.001


def measure_view_difference(first: Intrinsics, second: Intrinsics) -> float:
    """Return the largest offset between two cameras' image edges, in widths of the first image.

    It is 0 for one camera at two resolutions. Distortion is ignored.
    """
    offsets = _compute_view_bounds(first) - _compute_view_bounds(second)
    return float(np.abs(offsets).max() * first.fx / first.width)


def register_depth(
    depth: np.ndarray, depth_camera: Intrinsics, color_camera: Intrinsics, depth_pose: np.ndarray
) -> np.ndarray:
    """Return float32 (H, W) metres along the colour camera's z axis, with 0 where unobserved.

    `depth` is float32 metres on the grid of `depth_camera`, with 0 where invalid. `depth_pose` is
    the 4x4 pose of the depth camera's optical frame in that of the colour camera.
    """
    if not color_camera.distortion:
        return _render_depth(depth, depth_camera, color_camera, depth_pose)
    pinhole, columns, rows = _create_distortion_map(color_camera)
    undistorted = _render_depth(depth, depth_camera, pinhole, depth_pose)
    return cv2.remap(undistorted, columns, rows, cv2.INTER_NEAREST)


def _compute_view_bounds(camera: Intrinsics) -> np.ndarray:
    """Return the ray slopes at the image's left, top, right and bottom edges."""
    edges = np.array([[0, 0], [camera.width, camera.height]]) - 0.5
    return np.asarray((edges - (camera.cx, camera.cy)) / (camera.fx, camera.fy)).ravel()


@lru_cache(maxsize=2)
def _create_distortion_map(camera: Intrinsics) -> tuple[Intrinsics, np.ndarray, np.ndarray]:
    """Return a pinhole camera that covers the view, and its column and row for each pixel."""
    slopes = np.nan_to_num(compute_pixel_rays(camera, 1)[..., :2], nan=2 * MAX_RAY_SLOPE)
    focal_lengths = np.array([camera.fx, camera.fy])
    minimum = slopes.min((0, 1)).clip(-MAX_RAY_SLOPE, MAX_RAY_SLOPE) * focal_lengths
    maximum = slopes.max((0, 1)).clip(-MAX_RAY_SLOPE, MAX_RAY_SLOPE) * focal_lengths
    width, height = (math.ceil(extent) + 1 for extent in maximum - minimum)
    pinhole = Intrinsics(width, height, camera.fx, camera.fy, -minimum[0], -minimum[1])
    columns, rows = cv2.split((slopes * focal_lengths - minimum).astype(np.float32))
    return pinhole, columns, rows


def _render_depth(
    depth: np.ndarray, depth_camera: Intrinsics, pinhole: Intrinsics, depth_pose: np.ndarray
) -> np.ndarray:
    """Draw each depth pixel as a square in the `pinhole` image, where the nearest surface wins."""
    magnification = max(pinhole.fx / depth_camera.fx, pinhole.fy / depth_camera.fy)
    footprint = min(math.ceil(FOOTPRINT_MARGIN * magnification), MAX_FOOTPRINT_PIXELS)
    # The buffer has a border of `footprint` pixels at the top and left, for squares that start
    # outside the image. This matrix projects a point to the top left pixel of its square.
    matrix = pinhole.matrix
    matrix[:2, 2] += footprint - (footprint - 1) / 2 + 0.5
    height, width = pinhole.height + footprint, pinhole.width + footprint

    projection = matrix @ depth_pose[:3]
    directions = cv2.split(cv2.transform(compute_pixel_rays(depth_camera, 1), projection[:, :3]))
    x, y, z = (
        direction * depth + np.float32(offset)
        for direction, offset in zip(directions, projection[:, 3], strict=True)
    )
    is_valid = (depth > 0) & (z > MIN_DEPTH_M)
    is_valid &= (x >= 0) & (y >= 0) & (x < (width - 0.01) * z) & (y < (height - 0.01) * z)
    x, y, z = x[is_valid], y[is_valid], z[is_valid]
    indices = (y / z).astype(np.intp) * width + (x / z).astype(np.intp)

    z_buffer = np.full(height * width, np.inf, np.float32)
    # np.minimum.at is an order of magnitude slower before numpy 1.25.
    while len(indices):
        z_buffer[indices] = z
        is_nearer = z < z_buffer[indices]
        indices, z = indices[is_nearer], z[is_nearer]
    kernel, anchor = np.ones((footprint, footprint), np.uint8), (footprint - 1, footprint - 1)
    rendered = cv2.erode(z_buffer.reshape(height, width), kernel, anchor=anchor)
    rendered = rendered[footprint:, footprint:]
    return np.where(rendered < np.finfo(np.float32).max, rendered, np.float32(0))
