"""Reads OBJ, STL, PLY, OFF and glTF files with their textures."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import trimesh
from PIL import Image

from dmp_saliency.errors import InputError
from dmp_training.scenes.library import TexturedMesh

Y_UP_TO_Z_UP = np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]])


def read_meshes(path: Path) -> list[TexturedMesh]:
    """Return a mesh for each node of the file, with z up. Raises InputError if it has none."""
    try:
        scene = trimesh.load_scene(path, process=False)
    except (ValueError, IndexError, KeyError, OSError) as error:
        raise InputError(f"{path} is not a readable mesh: {error}") from error
    to_z_up = Y_UP_TO_Z_UP if path.suffix.lower() in (".gltf", ".glb") else np.eye(3)
    meshes = []
    textures: dict[int, np.ndarray] = {}
    for node in sorted(scene.graph.nodes_geometry):
        transform, geometry_name = scene.graph[node]
        geometry = scene.geometry[geometry_name]
        if not len(getattr(geometry, "faces", ())):
            continue
        vertices = trimesh.transform_points(geometry.vertices, transform) @ to_z_up.T
        material, uv = (getattr(geometry.visual, key, None) for key in ("material", "uv"))
        if id(material) not in textures:
            textures[id(material)] = _read_texture(path, material)
        uv = np.zeros((len(vertices), 2)) if uv is None else uv * (1, -1)
        # Shift by whole texture periods, so that most coordinates lie in 0 to 1.
        uv = uv - np.floor(np.median(uv, axis=0))
        meshes.append(
            TexturedMesh(vertices, np.asarray(geometry.faces), uv, textures[id(material)])
        )
    if not meshes:
        raise InputError(f"{path} holds no triangles")
    return meshes


def _read_texture(path: Path, material: Any) -> np.ndarray:
    image = getattr(material, "image", None) or getattr(material, "baseColorTexture", None)
    # trimesh substitutes 2x2 pixels for a missing image.
    if image is not None and image.width > 2:
        return np.asarray(image.convert("RGB"))
    # The MuJoCo edition of Google's Scanned Objects has no material files.
    if material is not None and (texture_path := path.with_name("texture.png")).exists():
        return np.asarray(Image.open(texture_path).convert("RGB"))
    return np.full((1, 1, 3), getattr(material, "main_color", [128] * 3)[:3], np.uint8)


def resize_texture(texture: np.ndarray, max_side: int) -> np.ndarray:
    """Return `texture` with each side reduced to at most `max_side` pixels.

    Exactly black texels are taken as the unused space of an atlas. They get the color of the texels
    beside them, or they would show as dark lines along the seams.
    """
    size = np.minimum(texture.shape[1::-1], max_side).tolist()
    texture = np.ascontiguousarray(texture)
    is_used = cv2.bitwise_not(cv2.inRange(texture, np.zeros(3), np.zeros(3)))
    color, coverage = (
        cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(np.float32)
        for image in (texture, is_used)
    )
    color += 0.02 * cv2.GaussianBlur(color, (0, 0), 3)
    coverage += 0.02 * cv2.GaussianBlur(coverage, (0, 0), 3)
    return np.asarray((255 * color / (coverage[..., None] + 1e-4)).round().clip(0, 255), np.uint8)
