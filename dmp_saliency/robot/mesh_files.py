"""Finds mesh files, and reads their triangles in chunks to bound the memory of large ones."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import collada
import numpy as np
import trimesh

from dmp_saliency.errors import InputError

CHUNK_SIZE = 100_000
"""Triangles in one chunk. More needs more memory, and fewer simplification passes."""
STL_HEADER_BYTES = 84
STL_RECORD = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute", "<u2")])
GLTF_SUFFIXES = (".gltf", ".glb")
Y_UP_TO_Z_UP = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


def resolve_mesh_uri(uri: str) -> Path:
    """Return the file of a package:// URI, a file:// URI or a path. Raises InputError if absent."""
    candidates = [Path(unquote(uri.removeprefix("file://")))]
    if uri.startswith("package://"):
        candidates = [
            Path(prefix, subdirectory, uri.removeprefix("package://"))
            for variable, subdirectory in (("AMENT_PREFIX_PATH", "share"), ("ROS_PACKAGE_PATH", ""))
            for prefix in filter(None, os.environ.get(variable, "").split(os.pathsep))
        ]
    for path in candidates:
        if path.is_file():
            return path
    hint = ": source the workspace that has its package" if uri.startswith("package://") else ""
    raise InputError(f"the mesh {uri} cannot be found{hint}")


def read_triangle_chunks(path: Path) -> Iterator[np.ndarray]:
    """Yield (F, 3, 3) vertices in metres, oriented as RViz displays the file.

    trimesh needs 400 bytes for each triangle of a binary STL file and 1,000 for COLLADA, so those
    two formats are read without it. A malformed file raises its parser's own exception.
    """
    suffix = path.suffix.lower()
    if suffix == ".stl" and _is_binary_stl(path):
        return _read_binary_stl(path)
    return _read_collada(path) if suffix == ".dae" else _read_scene(path)


def _is_binary_stl(path: Path) -> bool:
    """Compare the size with the declared count. Binary files may begin with 'solid' too."""
    with path.open("rb") as file:
        triangle_count = int.from_bytes(file.read(STL_HEADER_BYTES)[-4:], "little")
    return path.stat().st_size == STL_HEADER_BYTES + triangle_count * STL_RECORD.itemsize


def _read_binary_stl(path: Path) -> Iterator[np.ndarray]:
    with path.open("rb") as file:
        file.seek(STL_HEADER_BYTES)
        while len(records := np.fromfile(file, STL_RECORD, CHUNK_SIZE)):
            yield records["vertices"]


def _read_collada(path: Path) -> Iterator[np.ndarray]:
    """Apply the file's unit, but not its up axis, which RViz ignores."""
    document = collada.Collada(str(path), ignore=[collada.common.DaeError])
    unit = document.assetInfo.unitmeter or 1.0
    for geometry in document.scene.objects("geometry"):
        for primitive in geometry.primitives():
            if isinstance(primitive, collada.polylist.BoundPolylist):
                primitive = primitive.triangleset()
            if isinstance(primitive, collada.triangleset.BoundTriangleSet) and len(primitive):
                yield from _gather_triangles(primitive.vertex * unit, primitive.vertex_index)


def _read_scene(path: Path) -> Iterator[np.ndarray]:
    # Merging vertices (`process`) would take several times the mesh's memory.
    scene = trimesh.load_scene(path, skip_materials=True, process=False)
    unit = trimesh.units.unit_conversion(scene.units, "meters") if scene.units else 1.0
    scene_pose = Y_UP_TO_Z_UP if path.suffix.lower() in GLTF_SUFFIXES else np.eye(4)
    for node in scene.graph.nodes_geometry:
        node_pose, geometry_name = scene.graph[node]
        mesh = scene.geometry[geometry_name]
        if isinstance(mesh, trimesh.Trimesh):
            vertices = trimesh.transform_points(mesh.vertices, scene_pose @ node_pose)
            yield from _gather_triangles(vertices * unit, mesh.faces)


def _gather_triangles(vertices: np.ndarray, faces: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(faces), CHUNK_SIZE):
        yield vertices[faces[start : start + CHUNK_SIZE]]
