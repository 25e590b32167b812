"""Triangle meshes, in meters with z up, and the primitives that scenes are built from."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from dmp_saliency.synthesis.rng import Rng


class Mesh(NamedTuple):
    """(N, 3) vertices in meters with z up, and (F, 3) vertex indices."""

    vertices: np.ndarray
    faces: np.ndarray

    def translate(self, x: float = 0, y: float = 0, z: float = 0) -> "Mesh":
        """Return the mesh translated by these offsets in meters."""
        return Mesh(self.vertices + np.array([x, y, z]), self.faces)

    def scale(self, x: float = 1, y: float = 1, z: float = 1) -> "Mesh":
        """Return the mesh scaled by these factors."""
        return Mesh(self.vertices * (x, y, z), self.faces)

    def rotate(self, x: float = 0, y: float = 0, z: float = 0) -> "Mesh":
        """Return the mesh rotated by this rotation vector, in radians."""
        return Mesh(self.vertices @ make_rotation(x, y, z).T, self.faces)


def make_rotation(x: float = 0, y: float = 0, z: float = 0) -> np.ndarray:
    """Return the (3, 3) matrix of a rotation vector in radians."""
    return cv2.Rodrigues(np.array([x, y, z], float))[0]


@cache
def make_grid_faces(rows: int, columns: int, is_closed: bool = True) -> np.ndarray:
    """Return the (F, 3) triangles of a vertex grid. `is_closed` joins its first and last column."""
    row, column = np.mgrid[: rows - 1, : columns if is_closed else columns - 1].reshape(2, -1)
    current, following = row * columns + column, row * columns + (column + 1) % columns
    corners = np.stack(
        [current, following, following + columns, current, following + columns, current + columns],
        axis=1,
    )
    return corners.reshape(-1, 3)


def make_ring(point_count: int = 20, squareness: float = 2.0) -> np.ndarray:
    """Return an (N, 2) unit superellipse: a circle at `squareness` 2, nearly a square from 10."""
    angles = (np.arange(point_count) + 0.5) * 2 * np.pi / point_count
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.asarray(np.sign(circle) * np.abs(circle) ** (2 / squareness))


RIGHT_ANGLE = np.pi / 2
CIRCLE = make_ring()
SQUARE = np.array([(1.0, 1.0), (-1.0, 1.0), (-1.0, -1.0), (1.0, -1.0)])


def make_loft(outline: np.ndarray, profile: ArrayLike) -> Mesh:
    """Join copies of an (N, 2) `outline`, one for each `profile` row: x scale, y scale and z."""
    rows = np.asarray(profile, float)
    vertices = np.empty((len(rows), len(outline), 3))
    vertices[..., :2] = rows[:, None, :2] * outline
    vertices[..., 2] = rows[:, 2:]
    return Mesh(vertices.reshape(-1, 3), make_grid_faces(len(rows), len(outline)))


def make_lathe(profile: Sequence[tuple[float, float]], outline: np.ndarray = CIRCLE) -> Mesh:
    """Return a solid of revolution about the z axis, from (radius, z) pairs."""
    return make_loft(outline, [(radius, radius, z) for radius, z in profile])


def make_prism(outline: np.ndarray, width: float, length: float, height: float) -> Mesh:
    """Return `outline` extruded upward from z = 0, centered on the z axis."""
    x, y = width / 2, length / 2
    return make_loft(outline, [(0, 0, 0), (x, y, 0), (x, y, height), (0, 0, height)])


def make_box(width: float, length: float, height: float) -> Mesh:
    """Return a box that stands on the origin."""
    return make_prism(SQUARE, width, length, height)


def make_cylinder(radius: float, height: float) -> Mesh:
    """Return a cylinder that stands on the origin."""
    return make_prism(CIRCLE, 2 * radius, 2 * radius, height)


def make_pillow(outline: np.ndarray, width: float, length: float, height: float) -> Mesh:
    """Return `outline` inflated on z = 0: an ellipsoid if it is a circle."""
    latitude = np.linspace(0, np.pi, 11)
    radii = np.sin(latitude) / 2
    heights = height * (1 - np.cos(latitude)) / 2
    return make_loft(outline, np.stack([radii * width, radii * length, heights], axis=1))


def make_sphere(radius: float) -> Mesh:
    """Return a sphere centered on the origin."""
    return make_pillow(CIRCLE, 2 * radius, 2 * radius, 2 * radius).translate(z=-radius)


def make_tube(path: ArrayLike, radii: ArrayLike, outline: np.ndarray | None = None) -> Mesh:
    """Sweep `outline` along an (N, 3) `path` with one or N `radii`, and close both ends."""
    outline = make_ring(10) if outline is None else outline
    points = np.asarray(path, float)
    tangents = np.gradient(points, axis=0)
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True) + 1e-12
    normals = np.cross(tangents, np.eye(3)[np.abs(tangents).max(axis=0).argmin()])
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    spokes = (
        outline[:, :1] * normals[:, None] + outline[:, 1:] * np.cross(tangents, normals)[:, None]
    )
    wall = points[:, None] + spokes * np.reshape(radii, (-1, 1, 1))
    caps = np.broadcast_to(points[[0, -1], None], (2, len(outline), 3))
    vertices = np.concatenate([caps[:1], wall, caps[1:]])
    return Mesh(vertices.reshape(-1, 3), make_grid_faces(len(vertices), len(outline)))


def make_arc(
    radius: float, start_angle: float, end_angle: float, point_count: int = 12
) -> np.ndarray:
    """Return an (N, 3) path about the origin in z = 0, between two angles in radians."""
    angles = np.linspace(start_angle, end_angle, point_count)
    return radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles], axis=1)


def make_blade(length: float, widths: Sequence[float], thickness: float) -> Mesh:
    """Return a flat strip along x from the origin, with `widths` at equal intervals."""
    path = np.outer(np.linspace(0, length, len(widths)), (1, 0, 0))
    mesh = make_tube(path, np.divide(widths, 2))
    return mesh.scale(z=thickness / max(widths)).translate(z=thickness / 2)


def make_height_field(heights: np.ndarray, width: float, length: float) -> Mesh:
    """Return a sheet centered on the z axis, with (rows, columns) `heights`."""
    rows, columns = heights.shape
    x, y = np.meshgrid(np.linspace(-0.5, 0.5, columns), np.linspace(-0.5, 0.5, rows))
    vertices = np.stack([x * width, y * length, heights], axis=-1).reshape(-1, 3)
    return Mesh(vertices, make_grid_faces(rows, columns, is_closed=False))


def crumple_mesh(rng: Rng, mesh: Mesh, amplitude: float) -> Mesh:
    """Return `mesh` with random folds that are about `amplitude` meters deep."""
    wave_vectors = rng.numpy.normal(0, 45, (3, 3))
    displacements = np.sin(mesh.vertices @ wave_vectors) + 0.5 * np.sin(
        mesh.vertices @ wave_vectors.T * 2.3
    )
    return Mesh(mesh.vertices + amplitude * displacements, mesh.faces)
