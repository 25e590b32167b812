"""Projects many 3D samples to pixels of the depth grid at once, with or without lens distortion.

Pixel indices are flat indices into the grid padded by one pixel. Whatever lies outside the image
is projected onto that padding.
"""

from functools import lru_cache

import cv2
import numpy as np

from dmp_saliency.geometry.camera import Intrinsics, compute_pixel_rays
from dmp_saliency.geometry.transforms import invert_transform
from dmp_saliency.geometry.view import DepthView
from dmp_saliency.grasping.sampling import transform_samples

MIN_PROJECTION_DEPTH_M = np.float32(0.001)
LOOKUP_OVERSAMPLING = 2
"""Lookup table entries per grid pixel, along each axis. More lowers the rounding error."""
MAX_RAY_SLOPE = 2.0
"""Bounds the lookup table: rays over 63 degrees off the optical axis count as outside the image."""


def pad_image(image: np.ndarray, value: float) -> np.ndarray:
    """Return an (h, w) image of the grid with a one-pixel border of `value`."""
    return cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(value,))


def compute_flat_indices(
    rows: np.ndarray, columns: np.ndarray, height: int, width: int
) -> np.ndarray:
    """Truncate coordinates, clamp them to an image, and return their flat indices."""
    indices = rows.clip(0, height - 1).astype(np.int32) * width
    indices += columns.clip(0, width - 1).astype(np.int32)
    return indices.astype(np.intp)


class Projector:
    """The projection of one `DepthView`."""

    def __init__(self, view: DepthView) -> None:
        camera, stride = view.camera, view.stride
        self._lookup_table: np.ndarray | None = None
        if camera.distortion:
            pinhole, self._lookup_table = _build_lookup_table(camera, stride, view.depth.shape)
            self._height, self._width = self._lookup_table.shape
        else:
            pinhole = _scale_camera_matrix(camera, stride)
            self._height, self._width = (side + 2 for side in view.depth.shape)
        # One pixel for the padding, and half a pixel so that truncation rounds to the nearest.
        offset = np.array([[1, 0, 1.5], [0, 1, 1.5], [0, 0, 1]])
        to_camera = np.eye(4) if view.pose is None else invert_transform(view.pose)
        self._matrix = offset @ pinhole @ to_camera[:3]

    def project_samples(
        self, poses: np.ndarray, samples: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (K, S) pixel indices and depths, for (4, S) samples at each of (K, 4, 4) poses."""
        x, y, depths = transform_samples(self._matrix @ poses, samples)
        scales = 1 / np.maximum(depths, MIN_PROJECTION_DEPTH_M)
        indices = compute_flat_indices(y * scales, x * scales, self._height, self._width)
        return indices if self._lookup_table is None else self._lookup_table.take(indices), depths


def _scale_camera_matrix(camera: Intrinsics, stride: int) -> np.ndarray:
    return np.asarray(np.diag([1 / stride, 1 / stride, 1]) @ camera.matrix)


@lru_cache(maxsize=4)
def _build_lookup_table(
    camera: Intrinsics, stride: int, grid_shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return an ideal pinhole's 3x3 matrix, and the pixel index for each of its padded pixels."""
    slopes = compute_pixel_rays(camera, stride)[..., :2].clip(-MAX_RAY_SLOPE, MAX_RAY_SLOPE)
    low, high = slopes.min((0, 1)), slopes.max((0, 1))
    focal = LOOKUP_OVERSAMPLING * camera.fx / stride
    pinhole = np.array([[focal, 0, -focal * low[0]], [0, focal, -focal * low[1]], [0, 0, 1]])
    size = [int(side) + 1 for side in focal * (high - low)]
    lens = cv2.fisheye if camera.fisheye else cv2
    x, y = lens.initUndistortRectifyMap(
        _scale_camera_matrix(camera, stride),
        np.array(camera.distortion),
        np.eye(3),
        pinhole,
        size,
        cv2.CV_32FC1,
    )
    height, width = grid_shape
    columns = (x + 1.5).clip(0, width + 1).astype(np.int32)
    rows = (y + 1.5).clip(0, height + 1).astype(np.int32)
    return pinhole, pad_image(rows * (width + 2) + columns, 0)
