"""The conventional baseline: fit a plane by RANSAC, and keep the points above it."""

import cv2
import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.frame import METRES_PER_MILLIMETRE, convert_depth_to_metres
from dmp_saliency.geometry.camera import Intrinsics, compute_pixel_rays
from dmp_saliency.geometry.planes import fit_plane
from dmp_saliency.geometry.transforms import make_z_aligned_rotation
from dmp_saliency.inference.saliency import Saliency

NAME = "plane-removal"
INLIER_TOLERANCE_M = 0.006
"""A larger value rejects more sensor noise, and misses thinner objects."""
RANSAC_TRIAL_COUNT, SAMPLE_COUNT = 300, 3000
OPENING_KERNEL = np.ones((5, 5), np.uint8)
"""Removes sensor noise, as any practical use of this method does."""


class PlaneRemoval:
    """A `Segmenter` that needs no model. `depth_scale` is as in `Settings`."""

    backend = "RANSAC plane removal"

    def __init__(self, depth_scale: float = METRES_PER_MILLIMETRE) -> None:
        self._depth_scale = depth_scale

    def predict(self, rgb: np.ndarray, depth: np.ndarray | None) -> Saliency:
        """Segment what is above the largest plane's convex hull. Raises InputError without one."""
        if depth is None or depth.shape != rgb.shape[:2]:
            raise InputError("plane removal needs a depth image of the colour image's size")
        depth_m = convert_depth_to_metres(depth, self._depth_scale)
        is_valid = depth_m > 0
        # Heights above a plane depend little on the focal length.
        intrinsics = Intrinsics.create_default(*depth_m.shape[::-1])
        points = compute_pixel_rays(intrinsics, 1) * depth_m[..., None]
        samples = points[is_valid][:: np.count_nonzero(is_valid) // SAMPLE_COUNT + 1]
        plane = fit_plane(samples, np.zeros(3), INLIER_TOLERANCE_M, RANSAC_TRIAL_COUNT)
        if plane is None:
            raise InputError("plane removal found no plane in the depth image")
        aligned_points = points @ make_z_aligned_rotation(plane.normal).astype(np.float32)
        plane_xy, heights = aligned_points[..., :2], aligned_points[..., 2] + plane.offset
        is_inlier = is_valid & (np.abs(heights) < INLIER_TOLERANCE_M)
        mask = is_valid & (heights > INLIER_TOLERANCE_M)
        mask[mask] = _is_inside_convex_hull(plane_xy[mask], plane_xy[is_inlier])
        mask = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, OPENING_KERNEL).view(bool)
        return Saliency(mask, mask.astype(np.float32))

    def close(self) -> None:
        """Do nothing, as there are no resources to release."""


def _is_inside_convex_hull(points: np.ndarray, hull_points: np.ndarray) -> np.ndarray:
    """Return bool (N,) for (N, 2) `points` and the convex hull of (M, 2) `hull_points`."""
    if len(hull_points) < 3:
        return np.zeros(len(points), bool)
    vertices = cv2.convexHull(np.ascontiguousarray(hull_points, np.float32))[:, 0]
    edges = np.roll(vertices, -1, axis=0) - vertices
    is_inside = np.ones(len(points), bool)
    for vertex, (edge_x, edge_y) in zip(vertices, edges, strict=True):
        is_inside &= (points - vertex) @ (-edge_y, edge_x) >= 0
    return is_inside
