"""The file formats of the asset library that `dmp-train pack` writes: models and panoramas."""

import io
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.io.atomic import write_atomically

CATEGORIES = ("objects", "tools", "containers", "furniture", "panoramas")
JPEG_QUALITY = 82  # trades texture artifacts against library size
VERTEX_LEVELS = 2047  # quantization steps along a model's longest side
UV_LEVELS = 1024  # quantization steps per texture width


class TexturedMesh(NamedTuple):
    """The triangles of a model that share one texture."""

    vertices: np.ndarray
    """(N, 3) in meters, with z up."""
    faces: np.ndarray
    """(F, 3) vertex indices."""
    uv: np.ndarray
    """(N, 2): the texture column and row of each vertex, where 0 to 1 spans the texture."""
    texture: np.ndarray
    """(H, W, 3) uint8 RGB."""


class Panorama(NamedTuple):
    """An equirectangular image of a room. Row 0 is the zenith."""

    image: np.ndarray
    """(H, 2H, 3) uint8 RGB, tone-mapped."""
    radiance: np.ndarray
    """(h, 2h, 3) linear RGB at low resolution, with a mean of 1."""


def get_family(name: str) -> str:
    """Return the first word of an asset's name, which the variants of a product share."""
    return name.split("_")[0].lower()


def save_model(path: Path, meshes: list[TexturedMesh]) -> None:
    """Write a model as an .npz file with quantized vertices and JPEG textures."""
    step = max(np.abs(mesh.vertices).max() for mesh in meshes) / VERTEX_LEVELS
    arrays = {"step": np.array(step), "mesh_count": np.array(len(meshes))}
    for index, mesh in enumerate(meshes):
        quantized = np.hstack([mesh.vertices / step, mesh.uv.clip(-15, 15) * UV_LEVELS])
        arrays[f"vertices_{index}"] = _encode_deltas(np.round(quantized))
        arrays[f"faces_{index}"] = _encode_deltas(mesh.faces)
        arrays[f"texture_{index}"] = _encode_jpeg(mesh.texture)
    _save_arrays(path, arrays)


@cache
def load_model(path: Path) -> list[TexturedMesh]:
    """Read a file that `save_model` wrote."""
    meshes = []
    with np.load(path) as arrays:
        for index in range(int(arrays["mesh_count"])):
            quantized = _decode_deltas(arrays[f"vertices_{index}"])
            vertices, uv = quantized[:, :3] * arrays["step"], quantized[:, 3:] / UV_LEVELS
            faces = _decode_deltas(arrays[f"faces_{index}"])
            texture = _decode_jpeg(arrays[f"texture_{index}"])
            meshes.append(TexturedMesh(vertices, faces, uv, texture))
    return meshes


def save_panorama(path: Path, panorama: Panorama) -> None:
    """Write a panorama as an .npz file."""
    radiance = panorama.radiance.astype(np.float16)
    _save_arrays(path, {"image": _encode_jpeg(panorama.image), "radiance": radiance})


@cache
def load_panorama(path: Path) -> Panorama:
    """Read a file that `save_panorama` wrote."""
    with np.load(path) as arrays:
        return Panorama(_decode_jpeg(arrays["image"]), arrays["radiance"].astype(np.float32))


def _save_arrays(path: Path, arrays: dict[str, np.ndarray]) -> None:
    buffer = io.BytesIO()
    np.savez_compressed(buffer, allow_pickle=False, **arrays)
    write_atomically(path, buffer.getvalue())


def _encode_deltas(rows: np.ndarray) -> np.ndarray:
    """Return the differences between consecutive rows, transposed, which compress far better."""
    return np.ascontiguousarray(np.diff(rows, axis=0, prepend=0).T, np.int16)


def _decode_deltas(deltas: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.cumsum(deltas, axis=1, dtype=np.int64).T)


def _encode_jpeg(rgb: np.ndarray) -> np.ndarray:
    return cv2.imencode(".jpg", rgb[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1]


def _decode_jpeg(encoded: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))[..., ::-1])
