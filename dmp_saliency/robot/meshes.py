"""The triangle meshes behind a URDF's <geometry> elements."""

from collections.abc import Callable, Iterable

import numpy as np
import trimesh
from trimesh import creation

from dmp_saliency.errors import InputError
from dmp_saliency.robot.mesh_files import read_triangle_chunks, resolve_mesh_uri

PRIMITIVES: dict[str, tuple[Callable[..., trimesh.Trimesh], dict[str, int]]] = {
    "box": (lambda *size: creation.box(size), {"size": 3}),
    "sphere": (lambda radius: creation.icosphere(3, radius), {"radius": 1}),
    "cylinder": (creation.cylinder, {"radius": 1, "length": 1}),
    "capsule": (
        lambda radius, length: creation.capsule(length, radius),
        {"radius": 1, "length": 1},
    ),
}
"""By XML tag: the constructor, and the count of numbers in each attribute that it takes."""
MAX_TRIANGLE_COUNT = 30_000
"""Larger meshes are simplified. More triangles keep finer detail, and take longer to decompose."""
INITIAL_CLUSTER_SIZE_M, CLUSTER_GROWTH_FACTOR = 0.002, 1.25
"""The first grid of the simplification, and the ratio of each coarser grid to the previous one."""


def load_mesh(uri: str, scale: np.ndarray) -> trimesh.Trimesh:
    """Return a mesh file in metres as RViz displays it, with at most `MAX_TRIANGLE_COUNT` faces.

    `scale` is the URDF's, of shape (3,) or (1,). Raises InputError if the file is unusable.
    """
    path = resolve_mesh_uri(uri)
    try:
        triangles = _collect_triangles(chunk * scale for chunk in read_triangle_chunks(path))
    except Exception as error:  # Each format's parser raises its own exception types.
        raise InputError(f"the mesh {uri} cannot be read: {error}") from error
    if not len(triangles):
        raise InputError(f"the mesh {uri} has no triangles")
    return trimesh.Trimesh(**trimesh.triangles.to_kwargs(triangles))


def _collect_triangles(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate (F, 3, 3) chunks, simplifying whenever `MAX_TRIANGLE_COUNT` is exceeded."""
    triangles, cluster_size = np.empty((0, 3, 3)), INITIAL_CLUSTER_SIZE_M
    for chunk in chunks:
        triangles = np.concatenate([triangles, chunk[np.isfinite(chunk).all((1, 2))]])
        while len(triangles) > MAX_TRIANGLE_COUNT:
            triangles = _cluster_vertices(triangles, cluster_size)
            if len(triangles) > MAX_TRIANGLE_COUNT:
                cluster_size *= CLUSTER_GROWTH_FACTOR
    return triangles


def _cluster_vertices(triangles: np.ndarray, cluster_size: float) -> np.ndarray:
    """Replace the vertices in each grid cell by the first of them, and drop duplicate triangles."""
    vertices = triangles.reshape(-1, 3)
    cell_keys = np.floor(vertices / cluster_size).astype(np.int64) @ (1, 1 << 21, 1 << 42)
    _, first_indices, faces = np.unique(cell_keys, return_index=True, return_inverse=True)
    faces = faces.reshape(-1, 3)
    # A triangle inside one cell collapses to a point. One that collapses to a line may be a rod.
    faces = faces[(faces != faces[:, :1]).any(1)]
    face_keys = np.sort(faces) @ (1, 1 << 21, 1 << 42)
    return np.asarray(vertices[first_indices][faces[np.unique(face_keys, return_index=True)[1]]])
