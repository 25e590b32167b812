"""Planes, and plane fitting by RANSAC."""

from dataclasses import dataclass

import numpy as np

from dmp_saliency.geometry.transforms import compute_cross_product

REFIT_COUNT = 3
"""Least-squares refits of the best RANSAC hypothesis. Further ones change little."""
MIN_UP_COSINE = 0.9
"""With `up`, a hypothesis may be tilted by at most 25 degrees."""


@dataclass(frozen=True)
class Plane:
    """The points p for which normal . p + offset is 0, in metres."""

    normal: np.ndarray
    """(3,), read-only: a unit vector that points to the camera's side of the plane."""
    offset: float

    def __post_init__(self) -> None:
        self.normal.flags.writeable = False

    def height(self, points: np.ndarray) -> np.ndarray:
        """Return the signed distances of (..., 3) `points` above the plane, in metres."""
        return np.asarray(points @ self.normal.astype(points.dtype) + self.offset)


def fit_plane(
    points: np.ndarray,
    viewpoint: np.ndarray,
    tolerance: float,
    trial_count: int,
    up: np.ndarray | None = None,
    supported_points: np.ndarray | None = None,
) -> Plane | None:
    """Return the plane with the most inliers among (N, 3) `points`, or None. It is deterministic.

    An inlier is within `tolerance` metres, and the normal faces `viewpoint`. With `up`, only
    roughly level planes are tried. A plane is penalised for (M, 3) `supported_points` below it.
    """
    if len(points) < 3:
        return None
    points = points.astype(np.float32, copy=False)
    first, second, third = points[
        np.random.default_rng(0).integers(len(points), size=(3, trial_count))
    ]
    normals = compute_cross_product(second - first, third - first)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    normals *= np.sign(((viewpoint - first) * normals).sum(1, keepdims=True))
    offsets = -(first * normals).sum(1)
    is_inlier_by_trial = np.abs(points @ normals.T + offsets) <= tolerance
    scores = np.count_nonzero(is_inlier_by_trial, axis=0) * normals.any(1).astype(float)
    if up is not None:
        scores *= normals @ up > MIN_UP_COSINE
    if supported_points is not None and len(supported_points):
        fraction_above = np.mean(supported_points @ normals.T + offsets > -2 * tolerance, axis=0)
        scores *= 0.01 + fraction_above**2
    if not scores.any():
        return None

    is_inlier = is_inlier_by_trial[:, scores.argmax()]
    for _ in range(REFIT_COUNT):
        centroid = points[is_inlier].mean(0, dtype=float)
        centred_points = points[is_inlier] - centroid
        normal = np.linalg.eigh(centred_points.T @ centred_points)[1][:, 0]
        is_inlier = np.abs((points - centroid) @ normal) <= tolerance
    normal = normal.copy() if normal @ (viewpoint - centroid) > 0 else -normal
    return Plane(normal, float(-normal @ centroid))
