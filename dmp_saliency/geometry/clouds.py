"""Point clouds as structured arrays, in the layout that PCL and RViz read."""

import cv2
import numpy as np

from dmp_saliency.geometry.camera import Intrinsics, compute_pixel_rays
from dmp_saliency.geometry.transforms import transform_points

POINT_DTYPE = np.dtype([("x", "<f4"), ("y", "<f4"), ("z", "<f4")])
# By PCL's convention, rgb is a float whose bytes are blue, green, red and padding.
LABELLED_POINT_DTYPE = np.dtype([*POINT_DTYPE.descr, ("rgb", "<f4"), ("label", "<u4")])
TARGET_MARGIN_FRACTION = 0.008
"""Of the image's width. With less, the target's edge pixels remain as obstacles around it."""


def build_object_cloud(
    camera: Intrinsics,
    pose: np.ndarray | None,
    stride: int,
    depth: np.ndarray,
    color: np.ndarray,
    labels: np.ndarray,
) -> np.ndarray:
    """Return a LABELLED_POINT_DTYPE point per labelled pixel of every `stride`th row and column.

    `depth` is (H, W) metres. The points are transformed by the 4x4 `pose`, if there is one.
    """
    depth, labels = (np.ascontiguousarray(image[::stride, ::stride]) for image in (depth, labels))
    # Flat indices and `take` are several times as fast as indexing by row and column.
    sample_indices = np.flatnonzero((labels > 0) & (depth > 0))
    rows, columns = np.divmod(sample_indices, depth.shape[1])
    pixel_indices = (rows * camera.width + columns) * stride
    red, green, blue = color.reshape(-1, 3).take(pixel_indices, axis=0).astype("<u4").T
    rays = compute_pixel_rays(camera, stride).reshape(-1, 3).take(sample_indices, axis=0)
    points = rays * depth.take(sample_indices)[:, None]
    cloud = np.empty(len(sample_indices), LABELLED_POINT_DTYPE)
    cloud["x"], cloud["y"], cloud["z"] = (
        points if pose is None else transform_points(pose, points)
    ).T
    cloud["label"] = labels.take(sample_indices)
    cloud["rgb"] = (red << 16 | green << 8 | blue).view("<f4")
    return cloud


def build_obstacle_cloud(
    camera: Intrinsics,
    pose: np.ndarray | None,
    stride: int,
    depth: np.ndarray,
    target_mask: np.ndarray,
    robot_mask: np.ndarray | None,
) -> np.ndarray:
    """Return a POINT_DTYPE point for each sampled pixel outside the target and the robot.

    The masks are bool (H, W). The other arguments are those of `build_object_cloud`.
    """
    kernel_size = 2 * round(TARGET_MARGIN_FRACTION * camera.width) + 1
    kernel = np.ones((kernel_size, kernel_size), np.uint8)
    is_excluded = cv2.dilate(target_mask.view(np.uint8), kernel)[::stride, ::stride].view(bool)
    if robot_mask is not None:
        is_excluded = is_excluded | robot_mask[::stride, ::stride]
    depth = np.ascontiguousarray(depth[::stride, ::stride])
    points = compute_pixel_rays(camera, stride) * cv2.merge([depth] * 3)
    if pose is not None:
        points = cv2.transform(points, pose[:3])
    is_obstacle = (depth > 0) & ~is_excluded
    return np.asarray(points.reshape(-1).view(POINT_DTYPE).compress(is_obstacle.ravel()))
