"""Bounds a point set by a convex polytope with few planes."""

from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial import ConvexHull

from dmp_saliency.robot.model import AXIS_NORMALS, ConvexPolytope

LATTICE_SIZE = 50
"""Tangent planes around a curved shape. More fit more tightly, and cost time in every frame."""
MAX_FACE_COUNT = 40
"""Flat faces that get a plane of their own, largest first. A cylinder has 34."""
MIN_FACE_AREA_M2 = 0.001
"""The lattice bounds a smaller face closely enough, unless the faces describe the shape exactly."""
NORMAL_RESOLUTION, OFFSET_RESOLUTION_M = 0.02, 0.001
"""Triangles whose planes agree to these resolutions belong to one flat face."""
GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


class FlatFace(NamedTuple):
    """A group of coplanar triangles."""

    normal: np.ndarray
    centroid: np.ndarray
    area: float
    """Square metres."""


def build_convex_hull(points: np.ndarray) -> trimesh.Trimesh:
    """Return the hull of (N, 3) points, with outward normals. The points may be coplanar."""
    # Joggling (QJ) lets Qhull accept degenerate input. It needs at least four points.
    points = np.resize(points, (max(len(points), 6), 3))
    hull = ConvexHull(points, qhull_options="QJ")
    faces = hull.simplices
    is_inward = np.sum(trimesh.triangles.cross(points[faces]) * hull.equations[:, :3], axis=1) < 0
    faces[is_inward] = faces[is_inward, ::-1]
    return trimesh.Trimesh(points[hull.vertices], hull.vertices.searchsorted(faces), process=False)


def find_flat_faces(mesh: trimesh.Trimesh, max_count: int) -> list[FlatFace]:
    """Return the largest groups of coplanar triangles, largest first."""
    normals, centres, areas = mesh.face_normals, mesh.triangles_center, mesh.area_faces
    offsets = np.sum(normals * centres, axis=1)
    keys = np.rint(np.column_stack([normals / NORMAL_RESOLUTION, offsets / OFFSET_RESOLUTION_M]))
    groups = np.unique(keys.astype(int), axis=0, return_inverse=True)[1].ravel()
    group_areas = np.bincount(groups, areas)
    faces = []
    for group in np.argsort(-group_areas, kind="stable")[:max_count]:
        weights = areas * (groups == group)
        if length := np.linalg.norm(weights @ normals):
            centroid = weights @ centres / group_areas[group]
            faces.append(FlatFace(weights @ normals / length, centroid, group_areas[group]))
    return faces


def build_polytope(link: str, origin: np.ndarray, vertices: np.ndarray) -> ConvexPolytope:
    """Return a polytope that contains the (N, 3) vertices. It is exact for a box."""
    hull = build_convex_hull(vertices)
    faces = find_flat_faces(hull, MAX_FACE_COUNT)
    is_exact = sum(face.area for face in faces) > 0.999 * hull.area and len(faces) > 2
    normals = list(AXIS_NORMALS if is_exact else np.vstack([AXIS_NORMALS, _build_lattice()]))
    face_areas = [0.0] * len(normals)
    for face in faces:
        cosines = np.array(normals) @ face.normal
        if cosines.max() > 1 - 1e-6:
            face_areas[cosines.argmax()] += face.area
        elif is_exact or face.area >= MIN_FACE_AREA_M2:
            normals.append(face.normal)
            face_areas.append(face.area)
    support_distances = (hull.vertices @ np.transpose(normals)).max(0)
    return ConvexPolytope(
        link, origin, np.array(normals), np.asarray(support_distances), np.array(face_areas)
    )


def _build_lattice() -> np.ndarray:
    """Return the (LATTICE_SIZE, 3) unit vectors of a Fibonacci lattice on the sphere."""
    z = np.linspace(-1, 1, LATTICE_SIZE + 2)[1:-1]
    azimuths, radii = np.arange(LATTICE_SIZE) * GOLDEN_ANGLE, np.sqrt(1 - z * z)
    return np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), z])
