"""Inflates photographed objects and people into solids: real appearance with plausible depth."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from dmp_saliency.io.frame_directory import FrameFiles
from dmp_saliency.io.images import read_color
from dmp_training.scenes.materials import Palette
from dmp_training.scenes.meshes import Mesh, make_grid_faces
from dmp_training.scenes.parts import Part

GRID_SIZE = 30  # mesh vertices per side; trades outline detail against rendering time
IMAGE_SIDE_PX = 160  # trades texture detail against the memory of the cache


def _crop_largest_region(files: FrameFiles) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB crop and the uint8 mask of the largest labelled region, downsampled."""
    assert files.labels is not None
    ground_truth = files.labels.read()
    labelled = ground_truth.mask if ground_truth.never is None else ground_truth.never
    foreground = labelled.astype(np.uint8)
    if not foreground.any():
        foreground[foreground.shape[0] // 2, foreground.shape[1] // 2] = 1
    _, components, stats, _ = cv2.connectedComponentsWithStats(foreground)
    largest = 1 + stats[1:, cv2.CC_STAT_AREA].argmax()
    x, y, width, height, _ = stats[largest]
    window = slice(y, y + height), slice(x, x + width)
    size = np.maximum(np.array([width, height]) * IMAGE_SIDE_PX // max(width, height), 8)
    image = cv2.resize(read_color(files.color)[window], size, interpolation=cv2.INTER_AREA)
    return image, cv2.resize((components[window] == largest).view(np.uint8), size)


@lru_cache(maxsize=4096)
def _load_cutout(files: FrameFiles) -> tuple[Mesh, np.ndarray]:
    """Return a mesh with x and y in 0 to 1 and z in -1 to 1, and its RGB texture."""
    image, mask = _crop_largest_region(files)
    border_distance = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 3)[1:-1, 1:-1]
    rows, columns = (np.linspace(0, side - 1, GRID_SIZE).round().astype(int) for side in mask.shape)
    points = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)
    insets = border_distance[points[:, 1], points[:, 0]]
    faces = make_grid_faces(GRID_SIZE, GRID_SIZE, is_closed=False)
    if insets.any():
        faces = faces[(insets[faces] > 0).any(1)]
    used_points, faces = np.unique(faces, return_inverse=True)
    points, insets, faces = points[used_points], insets[used_points], faces.reshape(-1, 3)

    # Vertices outside the mask move onto its outline, which is then smooth and shows no background.
    is_outline = (border_distance > 0) & (border_distance < 2.5) if mask.any() else mask == 0
    outline, is_outside = np.argwhere(is_outline)[:, ::-1], insets == 0
    points[is_outside] = outline[
        np.linalg.norm(points[is_outside, None] - outline, axis=2).argmin(1)
    ]
    heights = np.sqrt(1 - (1 - insets / max(insets.max(), 1)) ** 2)
    front = np.column_stack([points / (np.array(mask.shape[::-1]) - 1), heights])
    back, back_faces = front * (1, 1, -1), faces[:, ::-1] + len(front)
    return Mesh(np.vstack([front, back]), np.vstack([faces, back_faces])), image


def inflate_cutout(
    palette: Palette, files: FrameFiles, length: float, thickness_ratio: float
) -> list[Part]:
    """Return the cut-out face up, `length` meters long and `thickness_ratio` of its width thick."""
    mesh, image = _load_cutout(files)
    size = np.array(image.shape[1::-1]) / max(image.shape) * length
    solid = mesh.scale(size[0], size[1], size.min() * thickness_ratio / 2)
    return [
        Part(solid, replace(palette.make_material(image), gloss=0.03), mesh.vertices * (1, 1, 0))
    ]
