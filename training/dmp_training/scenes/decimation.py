"""Reduces the face count of textured meshes by vertex clustering."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dmp_training.scenes.library import TexturedMesh

GRID_RESOLUTIONS = (96, 56, 38, 28, 21)  # decimation cells along the longest side


def decimate_meshes(meshes: list[TexturedMesh], max_face_count: int) -> list[TexturedMesh]:
    """Cluster vertices on the finest grid that leaves at most `max_face_count` faces, if any."""
    size = max(np.ptp(mesh.vertices, axis=0).max() for mesh in meshes)
    decimated = meshes
    for resolution in GRID_RESOLUTIONS:
        if sum(len(mesh.faces) for mesh in decimated) <= max_face_count:
            break
        decimated = [_cluster_vertices(mesh, size / resolution) for mesh in meshes]
    return [mesh for mesh in decimated if len(mesh.faces)]


def _cluster_vertices(mesh: TexturedMesh, cell_size: float) -> TexturedMesh:
    """Merge the vertices of each grid cell, and average their texture coordinates."""
    vertices, faces = mesh.vertices, mesh.faces
    # Vertices that are duplicated along a UV seam must get one normal, or the seam would open.
    welded = _label_rows(np.round(vertices * 2e4))
    corners = vertices[faces]
    face_normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    normals = _average_by_label(
        np.repeat(face_normals, 3, axis=0), welded[faces].ravel(), len(vertices)
    )[welded]
    # Separating normal directions keeps the two sides of a thin wall apart, and edges sharp.
    directions = np.hstack([normals, -normals]).argmax(1)
    positions = _average_by_label(vertices, welded, len(vertices))[welded]
    clusters = _label_rows(np.column_stack([np.floor(positions / cell_size), directions]))
    # Only vertices that edges join within a cluster share texture coordinates: not across a seam.
    edges = np.stack([faces.ravel(), np.roll(faces, 1, axis=1).ravel()])
    edges = edges[:, clusters[edges[0]] == clusters[edges[1]]]
    adjacency = coo_array((np.ones(edges.shape[1]), tuple(edges)), shape=(len(vertices),) * 2)
    merged = connected_components(adjacency, directed=False)[1]

    face_clusters = clusters[faces]
    faces = faces[(face_clusters != np.roll(face_clusters, 1, axis=1)).all(1)]
    used, first_corners, new_faces = np.unique(
        merged[faces], return_index=True, return_inverse=True
    )
    new_faces = np.unique(new_faces.reshape(-1, 3), axis=0)
    used_clusters = clusters[faces.ravel()[first_corners]]
    new_vertices = _average_by_label(vertices, clusters, len(vertices))[used_clusters]
    new_uv = _average_by_label(mesh.uv, merged, len(vertices))[used]
    return TexturedMesh(new_vertices, new_faces, new_uv, mesh.texture)


def _label_rows(rows: np.ndarray) -> np.ndarray:
    """Return consecutive labels, equal for equal rows of an (N, D) array of whole numbers."""
    indices = (rows - rows.min(0)).astype(np.int64)
    keys = np.ravel_multi_index(tuple(indices.T), indices.max(0) + 1)
    return np.unique(keys, return_inverse=True)[1]


def _average_by_label(rows: np.ndarray, labels: np.ndarray, label_count: int) -> np.ndarray:
    sums = np.column_stack([np.bincount(labels, column, label_count) for column in rows.T])
    return np.asarray(sums / np.bincount(labels, minlength=label_count).clip(1)[:, None])
