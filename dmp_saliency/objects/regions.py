"""One object in one frame: its measurements in the image, and its visible surface in 3D."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.geometry.grid import subsample_rows
from dmp_saliency.geometry.labels import compute_contact_fractions, group_pixels_by_label
from dmp_saliency.inference.instances.base import Instances
from dmp_saliency.objects.surfaces import Surface

MAX_OBJECT_COUNT = 1000
"""Per frame. Time and memory are linear in the count, and are tested up to this."""
SAMPLE_COUNT = 200
"""Pixels from which an object's depth and colour are measured."""
TRUNCATION_RATIO = 0.15
"""An object is truncated if it meets the image border along this fraction of its width."""


@dataclass(frozen=True, eq=False)
class Region:
    """One object in one frame. Its arrays are read-only."""

    id: int
    pixel_indices: np.ndarray
    """Ascending flat indices into the grid."""
    area_fraction: float
    """Of the image."""
    centre: tuple[float, float]
    """x and y from the image's centre, in image widths."""
    confidence: float
    """The mean probability."""
    peak_probability: float
    median_depth: float
    """In metres; infinite without depth."""
    mean_color: np.ndarray
    """(3,) RGB in 0..255."""
    is_truncated: bool
    """Whether it extends beyond the image."""
    contact_fraction: float
    """The fraction of its outline that borders on other objects."""
    mask_quality: float
    """In 0..1: an estimate of how well its mask matches one whole object."""
    descriptor: np.ndarray
    """(D,): the instance decoder's feature vector. D may be 0."""
    surface: Surface | None = None
    """None without depth. It is not valid while `Analysis.why_no_3d` is set."""
    velocity: np.ndarray | None = None
    """(3,) in m/s, in the frame of the 3D results. None until stamped frames have shown it."""

    def __post_init__(self) -> None:
        for array in self.pixel_indices, self.mean_color, self.descriptor, self.velocity:
            if array is not None:
                array.flags.writeable = False


def measure_regions(
    instances: Instances, probability: np.ndarray, color: np.ndarray, depth: np.ndarray
) -> list[Region]:
    """Return a region for each instance, with its label as the id, and no surface or velocity.

    The images are on the grid. Raises InputError for more than MAX_OBJECT_COUNT instances.
    """
    labels = instances.labels
    pixel_groups = group_pixels_by_label(labels)
    if len(pixel_groups) > MAX_OBJECT_COUNT:
        raise InputError(
            f"the frame has {len(pixel_groups)} objects, over the limit of {MAX_OBJECT_COUNT}: "
            "raise min_object_pixels, or narrow the region of interest or the workspace"
        )
    (height, width), label_count = labels.shape, len(instances.quality)
    contact_fractions = compute_contact_fractions(labels, label_count)
    border_labels = np.concatenate([labels[0], labels[-1], labels[1:-1, 0], labels[1:-1, -1]])
    border_lengths = np.bincount(border_labels, minlength=label_count + 1)
    regions = []
    for label, pixel_indices in pixel_groups.items():
        pixel_count, samples = len(pixel_indices), subsample_rows(pixel_indices, SAMPLE_COUNT)
        mean_row = int((pixel_indices // width).sum()) / pixel_count
        mean_column = int(pixel_indices.sum()) / pixel_count - mean_row * width
        probabilities, depths = probability.take(pixel_indices), np.sort(depth.take(samples))
        depths = depths[depths > 0]
        regions.append(
            Region(
                id=label,
                pixel_indices=pixel_indices.copy(),
                area_fraction=pixel_count / labels.size,
                centre=(mean_column / width - 0.5, (mean_row - height / 2) / width),
                confidence=float(probabilities.sum()) / pixel_count,
                peak_probability=float(probabilities.max()),
                median_depth=float(depths[len(depths) // 2]) if len(depths) else np.inf,
                mean_color=color.reshape(-1, 3).take(samples, axis=0).mean(0),
                is_truncated=bool(border_lengths[label] > TRUNCATION_RATIO * pixel_count**0.5),
                contact_fraction=float(contact_fractions[label]),
                mask_quality=float(instances.quality[label - 1]),
                descriptor=instances.descriptors[label - 1].copy(),
            )
        )
    return regions


def draw_region_ids(regions: Iterable[Region], grid_shape: tuple[int, ...]) -> np.ndarray:
    """Return a read-only uint16 image of `grid_shape` with each region's id, and 0 elsewhere."""
    labels = np.zeros(grid_shape, np.uint16)
    for region in regions:
        labels.put(region.pixel_indices, region.id)
    labels.flags.writeable = False
    return labels
