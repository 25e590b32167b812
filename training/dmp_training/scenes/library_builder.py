"""Converts scans, glTF models and HDR panoramas into the asset library."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import trimesh
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from dmp_saliency.errors import InputError
from dmp_training.scenes.assets import list_files
from dmp_training.scenes.decimation import decimate_meshes
from dmp_training.scenes.library import (
    Panorama,
    TexturedMesh,
    get_family,
    save_model,
    save_panorama,
)
from dmp_training.scenes.mesh_files import read_meshes, resize_texture

SOURCE_SUFFIXES = frozenset({".obj", ".gltf", ".glb", ".hdr"})
HELD_OUT_MODULUS = 10  # one product family in this many is held out
OBJECT_SIZE_RANGE_M = (0.015, 0.45)  # longest side; larger models are furniture
MAX_FURNITURE_SIZE_M = 2.6
MIN_CONTAINER_SIZE_M = 0.28  # a smaller basket or tray is an object to pick
CONTAINER_NAME = re.compile("basket|tray|drainer|caddy|crate|fabric_cube|cake_pan", re.IGNORECASE)
TOOL_NAME = re.compile(
    "wrench|pliers|hammer|screwdriver|drill|pipe|clamp|cutter|torch|scissors|measuring|trowel|"
    "hatchet|spatula|opener|flashlight|mouse|spoon|tape_",
    re.IGNORECASE,
)
# Scans of several touching objects, whose single instance label would be wrong, and two brands
# that resemble objects in the scoring sets.
EXCLUDED_NAME = re.compile(
    "(?i:crayola|kong)|SET(_|$)|_CLASSIC|BLOCKS|ALPHABET|MEAL|MENU|GRADIENT|MEMO|FAMILY|SORTING|"
    "PUZZLE|SHAPE|BAGEL|UTENSILS|BUILD_A|BEDROOM|FARM_|GAME|MOSAIC|BOWLING|CREW|GARDEN|Gloves"
)
MIN_MAIN_COMPONENT_FRACTION = 0.93  # of an object's surface; with less it is several objects
# Both trade detail against library size and rendering time.
MAX_FACE_COUNTS = {"objects": 3500, "tools": 3500, "containers": 8000, "furniture": 7000}
TEXTURE_SIDES_PX = {"objects": 352, "tools": 352, "containers": 448, "furniture": 448}
PANORAMA_SIZE_PX, RADIANCE_SIZE_PX = (1024, 512), (64, 32)


def find_sources(directories: Sequence[Path], exclusion: re.Pattern[str] | None) -> dict[str, Path]:
    """Return the source files by asset name. Raises InputError if two files have the same name.

    The name is the file's stem, or its directory's name if the stem is 'model'.
    """
    sources: dict[str, Path] = {}
    for directory in directories:
        for path in list_files(directory, SOURCE_SUFFIXES):
            name = path.parent.name if path.stem == "model" else path.stem
            # mujoco_scanned_objects has the convex pieces of each scan beside it.
            is_collision_mesh = name.startswith("model_collision")
            is_excluded = EXCLUDED_NAME.search(name) or (exclusion and exclusion.search(name))
            if is_collision_mesh or is_excluded:
                continue
            if sources.setdefault(name, path) != path:
                raise InputError(
                    f"{sources[name]} and {path} have the same asset name, {name!r}: rename one"
                )
    return sources


def get_split(name: str) -> str:
    """Return 'train' or 'held_out'. It depends on the asset's family alone."""
    is_held_out = zlib.crc32(get_family(name).encode()) % HELD_OUT_MODULUS == 0
    return "held_out" if is_held_out else "train"


def pack_panorama(path: Path, name: str, library: Path) -> int:
    """Add an equirectangular .hdr file to `library`, and return 1, the number of assets."""
    bgr = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    if bgr is None or bgr.shape[1] != 2 * bgr.shape[0] or not bgr.any():
        raise InputError(f"{path} is not a readable HDR panorama with an aspect ratio of 2:1")
    radiance = cv2.resize(bgr[..., ::-1], PANORAMA_SIZE_PX, interpolation=cv2.INTER_AREA)
    exposed = radiance * 0.25 / max(float(np.median(radiance)), 1e-6)
    image = (255 * np.sqrt(1 - np.exp(-exposed))).astype(np.uint8)
    coarse = cv2.resize(radiance, RADIANCE_SIZE_PX, interpolation=cv2.INTER_AREA)
    output_path = library / get_split(name) / "panoramas" / f"{name}.npz"
    save_panorama(output_path, Panorama(image, coarse / coarse.mean()))
    return 1


def pack_models(path: Path, name: str, library: Path) -> int:
    """Add each separate model of a mesh file, in meters, to `library`, and return their count."""
    model_count = 0
    for meshes in _group_overlapping(read_meshes(path)):
        vertices = np.concatenate([mesh.vertices for mesh in meshes])
        lower, upper = vertices.min(0), vertices.max(0)
        size_m = float((upper - lower).max())
        category = _classify_model(name, size_m)
        is_pickable = category in ("objects", "tools")
        if category is None or (is_pickable and not _is_one_object(meshes, size_m)):
            continue
        origin = np.append((lower + upper)[:2] / 2, lower[2])
        meshes = [mesh._replace(vertices=mesh.vertices - origin) for mesh in meshes]
        meshes = decimate_meshes(_merge_by_texture(meshes), MAX_FACE_COUNTS[category])
        side = round(TEXTURE_SIDES_PX[category] / np.sqrt(len(meshes)))
        meshes = [mesh._replace(texture=resize_texture(mesh.texture, side)) for mesh in meshes]
        save_model(library / get_split(name) / category / f"{name}_{model_count}.npz", meshes)
        model_count += 1
    return model_count


def _classify_model(name: str, size_m: float) -> str | None:
    min_size_m, max_size_m = OBJECT_SIZE_RANGE_M
    if not min_size_m <= size_m <= MAX_FURNITURE_SIZE_M:
        return None
    if CONTAINER_NAME.search(name) and size_m >= MIN_CONTAINER_SIZE_M:
        return "containers"
    if size_m > max_size_m:
        return "furniture"
    return "tools" if TOOL_NAME.search(name) else "objects"


def _is_one_object(meshes: list[TexturedMesh], size_m: float) -> bool:
    """Return whether the voxels of the surface are connected, small fragments aside."""
    surface = trimesh.util.concatenate(
        [trimesh.Trimesh(mesh.vertices, mesh.faces, process=False) for mesh in meshes]
    )
    points = trimesh.sample.sample_surface(surface, 20_000, seed=0)[0]
    voxels = tuple(((points - points.min(0)) * 56 / size_m).astype(int).T)
    is_occupied = np.zeros(np.max(voxels, axis=1) + 1, bool)
    is_occupied[voxels] = True
    components = ndimage.label(is_occupied, np.ones((3, 3, 3)))[0][voxels]
    return bool(np.bincount(components).max() >= MIN_MAIN_COMPONENT_FRACTION * len(points))


def _group_overlapping(meshes: list[TexturedMesh]) -> list[list[TexturedMesh]]:
    """Group meshes whose bounding boxes overlap, since a file may hold a set of separate models."""
    lower = np.array([mesh.vertices.min(0) for mesh in meshes])
    upper = np.array([mesh.vertices.max(0) for mesh in meshes]) + 0.001
    starts_before_end = (lower[:, None] <= upper).all(2)
    group_count, groups = connected_components(starts_before_end & starts_before_end.T)
    return [[meshes[i] for i in np.flatnonzero(groups == group)] for group in range(group_count)]


def _merge_by_texture(meshes: list[TexturedMesh]) -> list[TexturedMesh]:
    merged: dict[int, TexturedMesh] = {}
    for mesh in meshes:
        if previous := merged.get(id(mesh.texture)):
            mesh = TexturedMesh(
                np.vstack([previous.vertices, mesh.vertices]),
                np.vstack([previous.faces, mesh.faces + len(previous.vertices)]),
                np.vstack([previous.uv, mesh.uv]),
                mesh.texture,
            )
        merged[id(mesh.texture)] = mesh
    return list(merged.values())
