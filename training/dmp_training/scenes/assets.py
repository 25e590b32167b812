"""The optional input files of the scene generator: images, meshes and the asset library."""

from bisect import bisect
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.io.frame_directory import FrameDirectory, FrameFiles
from dmp_saliency.io.images import IMAGE_SUFFIXES, read_color
from dmp_saliency.synthesis.rng import Rng
from dmp_training.scenes.articulated_models import load_articulated_model
from dmp_training.scenes.library import CATEGORIES, TexturedMesh, get_family

MESH_SUFFIXES = frozenset({".obj", ".stl", ".ply", ".off", ".glb"})
TEXTURE_SIDE_PX = 256  # trades texture detail against the memory of the cache


class WeightedFiles(NamedTuple):
    """Files with the running sum of their sampling weights."""

    paths: list[Path]
    cumulative_weights: list[float]


@dataclass(frozen=True)
class Assets:
    """Input files by role. Procedural substitutes stand in for every role that is empty."""

    textures: Sequence[Path] = ()
    photos: Sequence[Path] = ()
    cutouts: Sequence[FrameFiles] = ()
    meshes: Sequence[Path] = ()
    backdrops: Sequence[Path] = ()
    people: Sequence[FrameFiles] = ()
    figures: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    """Files of articulated models, by `ArticulatedModel.kind`."""
    library: Mapping[str, WeightedFiles] = field(default_factory=dict)
    """Library files by category. Empty categories are absent."""

    @classmethod
    def from_directories(
        cls,
        textures: Path | None = None,
        photos: Path | None = None,
        cutouts: Path | None = None,
        meshes: Path | None = None,
        backdrops: Path | None = None,
        people: Path | None = None,
        figures: Path | None = None,
        library: Path | None = None,
    ) -> "Assets":
        """List each directory's files. Raises InputError if one has no file of its type."""
        figures_by_kind: dict[str, list[Path]] = {}
        for path in list_files(figures, {".npz"}):
            figures_by_kind.setdefault(load_articulated_model(path).kind, []).append(path)
        return cls(
            list_files(textures, IMAGE_SUFFIXES),
            list_files(photos, IMAGE_SUFFIXES),
            FrameDirectory(cutouts, use_depth=False).get_labelled_files() if cutouts else (),
            list_files(meshes, MESH_SUFFIXES),
            list_files(backdrops, IMAGE_SUFFIXES),
            FrameDirectory(people, use_depth=False).get_labelled_files() if people else (),
            figures_by_kind,
            _index_library(library) if library else {},
        )

    def choose_library_file(self, rng: Rng, category: str) -> Path:
        """Draw a library file. A family of N variants is drawn as often as sqrt(N) single files."""
        paths, cumulative_weights = self.library[category]
        return paths[bisect(cumulative_weights, rng.draw_uniform(0, cumulative_weights[-1]))]


def list_files(directory: Path | None, suffixes: Collection[str]) -> list[Path]:
    """Return the files below `directory` with these suffixes. Raises InputError if none has."""
    if directory is None:
        return []
    files = sorted(path for path in directory.rglob("[!.]*") if path.suffix.lower() in suffixes)
    if not files:
        raise InputError(f"{directory} holds no {', '.join(sorted(suffixes))} files")
    return files


def _index_library(split_directory: Path) -> dict[str, WeightedFiles]:
    index = {}
    for category in CATEGORIES:
        if paths := sorted((split_directory / category).glob("[!.]*.npz")):
            family_sizes = Counter(get_family(path.stem) for path in paths)
            weights = (family_sizes[get_family(path.stem)] ** -0.5 for path in paths)
            index[category] = WeightedFiles(paths, list(accumulate(weights)))
    if not index:
        raise InputError(
            f"--library {split_directory} has no .npz files in {', '.join(CATEGORIES)}: name the "
            "train or the held_out directory that `dmp-train pack` wrote"
        )
    return index


@lru_cache(maxsize=4096)
def load_texture(path: Path, max_side: int = TEXTURE_SIDE_PX) -> np.ndarray:
    """Read an image as (H, W, 3) uint8 RGB, downsampled to at most `max_side` pixels."""
    image = read_color(path)
    scale = min(1.0, max_side / max(image.shape[:2]))
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


@cache
def load_mesh(path: Path) -> list[TexturedMesh]:
    """Read a mesh file, scaled to a longest side of 1 since such files do not state their unit."""
    from dmp_training.scenes.mesh_files import read_meshes, resize_texture  # imports trimesh

    meshes = read_meshes(path)
    size = np.ptp(np.concatenate([mesh.vertices for mesh in meshes]), axis=0).max()
    return [
        mesh._replace(
            vertices=mesh.vertices / size, texture=resize_texture(mesh.texture, 2 * TEXTURE_SIDE_PX)
        )
        for mesh in meshes
    ]
