"""Rigid transforms as 4x4 matrices, in metres. Quaternions are x, y, z, w, as in ROS."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from dmp_saliency.errors import InputError

Quaternion = tuple[float, float, float, float]
OPTICAL_IN_BODY = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
"""The rotation of a camera's optical frame in its x-forward body frame (REP 103)."""
ORTHONORMALITY_TOLERANCE = 0.01
"""For each element of R times its transpose. It accepts a rotation typed with three decimals."""


def make_transform(rotation: ArrayLike, translation: ArrayLike) -> np.ndarray:
    """Return the 4x4 transform of a 3x3 rotation and a translation."""
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = rotation, translation
    return matrix


def invert_transform(transform: np.ndarray) -> np.ndarray:
    """Return the inverse of a 4x4 rigid transform."""
    return make_transform(transform[:3, :3].T, -transform[:3, 3] @ transform[:3, :3])


def transform_points(transform: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4x4 transform to (..., 3) float points, keeping their dtype."""
    transform = transform.astype(points.dtype, copy=False)
    return np.asarray(points @ transform[:3, :3].T + transform[:3, 3])


def validate_pose(pose: ArrayLike) -> np.ndarray:
    """Return a copy of `pose` as a 4x4 array. Raises InputError unless it is a rigid transform."""
    matrix = np.array(pose, float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise InputError(f"a pose must be a 4x4 matrix of numbers, not of shape {matrix.shape}")
    rotation = matrix[:3, :3]
    is_orthonormal = np.abs(rotation @ rotation.T - np.eye(3)).max() < ORTHONORMALITY_TOLERANCE
    is_affine = np.abs(matrix[3, :3]).max() <= 1e-6
    if not (is_orthonormal and is_affine and np.linalg.det(rotation) > 0):
        raise InputError("a pose must be a rotation, with the translation in its last column")
    return matrix


def convert_quaternion_to_matrix(quaternion: Sequence[float]) -> np.ndarray:
    """Return the 3x3 rotation of a nonzero quaternion, which need not have unit length."""
    return np.asarray(Rotation.from_quat(list(quaternion)).as_matrix())


def convert_matrix_to_quaternion(rotation: np.ndarray) -> Quaternion:
    """Return the unit quaternion of a 3x3 rotation, with w at least 0."""
    # A copy, because older SciPy rejects read-only arrays.
    quaternion = Rotation.from_matrix(np.array(rotation, float)).as_quat()
    x, y, z, w = (quaternion if quaternion[3] >= 0 else -quaternion).tolist()
    return x, y, z, w


def interpolate_rotation(
    start: Sequence[float], end: Sequence[float], fraction: float
) -> np.ndarray:
    """Return the 3x3 rotation at `fraction` of the shortest arc between two quaternions."""
    start_rotation = Rotation.from_quat(start)
    arc = (start_rotation.inv() * Rotation.from_quat(end)).as_rotvec()
    return np.asarray((start_rotation * Rotation.from_rotvec(fraction * arc)).as_matrix())


def compute_cross_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the cross product of (..., 3) vectors, in a fifth of the time of `np.cross`."""
    return np.asarray(a[..., [1, 2, 0]] * b[..., [2, 0, 1]] - a[..., [2, 0, 1]] * b[..., [1, 2, 0]])


def make_z_aligned_rotation(up: np.ndarray) -> np.ndarray:
    """Return the rotation whose z column is the unit vector `up`, and whose x is nearest to x."""
    reference_axis = np.eye(3)[0 if abs(up[0]) < 0.9 else 1]
    x_axis = reference_axis - (reference_axis @ up) * up
    x_axis /= np.linalg.norm(x_axis)
    return np.column_stack([x_axis, compute_cross_product(up, x_axis), up])
