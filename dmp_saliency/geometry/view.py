"""A depth image as 3D points, on the coarse grid and in the frame of the results."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dmp_saliency.geometry import transforms
from dmp_saliency.geometry.camera import Intrinsics, compute_pixel_rays
from dmp_saliency.geometry.grid import compute_grid_stride


@dataclass(frozen=True, eq=False)
class DepthView:
    """What a camera sees in 3D. Pixel indices are flat indices into `depth`."""

    depth: np.ndarray
    """float32 (h, w) metres on the coarse grid, 0 where invalid."""
    camera: Intrinsics
    """Of the whole image."""
    pose: np.ndarray | None = None
    """4x4: the optical frame in the target frame. None: the results stay in the optical frame."""

    @cached_property
    def stride(self) -> int:
        """Image pixels per grid pixel, along each axis."""
        return compute_grid_stride((self.camera.height, self.camera.width))

    @property
    def viewpoint(self) -> np.ndarray:
        """(3,): the camera's position."""
        return np.zeros(3) if self.pose is None else self.pose[:3, 3]

    @property
    def rotation(self) -> np.ndarray:
        """3x3: the camera's right, down and forward, as columns."""
        return np.eye(3) if self.pose is None else self.pose[:3, :3]

    def get_points(self, pixel_indices: np.ndarray) -> np.ndarray:
        """Return float32 (N, 3) points for those of `pixel_indices` that have depth."""
        pixel_indices = pixel_indices[self.depth.take(pixel_indices) > 0]
        directions = (
            compute_pixel_rays(self.camera, self.stride).reshape(-1, 3).take(pixel_indices, axis=0)
        )
        points = directions * self.depth.take(pixel_indices)[:, None]
        return points if self.pose is None else transforms.transform_points(self.pose, points)

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixel index of each of (N, 3) points, -1 outside the image, and its depth."""
        if self.pose is not None:
            points = transforms.transform_points(transforms.invert_transform(self.pose), points)
        x, y = np.rint(self.camera.project_points(points) / self.stride).astype(int).T
        height, width = self.depth.shape
        is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height) & (points[:, 2] > 0)
        return np.where(is_inside, y * width + x, -1), points[:, 2]
