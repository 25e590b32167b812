"""Collision queries against described shapes, whether or not the camera sees them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dmp_saliency.robot.model import PosedPolytope

PARALLEL_TOLERANCE = 1e-9
"""Keeps rounding from separating two boxes along the zero cross product of parallel edges."""


@dataclass(frozen=True, eq=False)
class CollisionGeometry:
    """A union of convex polytopes, all in one frame."""

    polytopes: tuple[PosedPolytope, ...] = ()

    def intersect_boxes(self, poses: np.ndarray, half_sizes: ArrayLike) -> np.ndarray:
        """Return bool (N,): which of N oriented boxes intersect a polytope.

        `poses` is (N, 4, 4), the centres and axes. `half_sizes` is (N, 3) or (3,), in metres. The
        result is exact for <box> shapes; near an edge of another shape it may be a false positive.
        """
        is_hit = np.zeros(len(poses), bool)
        if not (self.polytopes and len(poses)):
            return is_hit
        extents = np.broadcast_to(np.asarray(half_sizes, float), (len(poses), 3))
        centres, axes = poses[:, :3, 3], poses[:, :3, :3]
        radii = np.linalg.norm(extents, axis=1)
        group_centre = centres.mean(0, keepdims=True)
        group_radius = (np.linalg.norm(centres - group_centre, axis=1) + radii).max()
        for polytope in self.polytopes:
            if polytope.compute_plane_distances(group_centre).max() > group_radius:
                continue
            distances = polytope.compute_plane_distances(centres)
            indices = np.flatnonzero(~is_hit & (distances.max(0) <= radii))
            projected_radii = _project_boxes(polytope.normals @ axes[indices], extents[indices])
            indices = indices[(distances.T[indices] <= projected_radii).all(1)]
            is_hit[indices] = _intersect_bounding_box(polytope, poses[indices], extents[indices])
        return is_hit


def _project_boxes(directions: np.ndarray, half_sizes: np.ndarray) -> np.ndarray:
    """Return (N, D) half lengths of N boxes along (N, D, 3) directions in the boxes' frames."""
    return np.asarray((np.abs(directions) @ half_sizes[..., None])[..., 0])


def _intersect_bounding_box(
    polytope: PosedPolytope, poses: np.ndarray, half_sizes: np.ndarray
) -> np.ndarray:
    """Test the boxes' face normals and the edge cross products as separating axes."""
    corners = polytope.polytope.bounding_corners
    bounding_half_size = np.ptp(corners, axis=0) / 2
    # In the polytope's frame the bounding box is axis-aligned.
    rotation, translation = polytope.pose[:3, :3], polytope.pose[:3, 3]
    offsets = (poses[:, :3, 3] - translation) @ rotation - corners.mean(0)
    box_axes = rotation.T @ poses[:, :3, :3]
    face_normals = box_axes.transpose(0, 2, 1)
    directions = np.hstack([face_normals, *(np.cross(face_normals, edge) for edge in np.eye(3))])
    separations = np.abs(directions @ offsets[..., None])[..., 0]
    limits = _project_boxes(directions @ box_axes, half_sizes)
    limits += np.abs(directions) @ bounding_half_size
    return np.asarray((separations <= limits + PARALLEL_TOLERANCE).all(1))
