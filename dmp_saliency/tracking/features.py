"""The measurements by which objects are recognised from frame to frame, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmp_saliency.geometry.boxes import compute_bounds
from dmp_saliency.geometry.grid import resample_rows
from dmp_saliency.geometry.view import DepthView
from dmp_saliency.objects.regions import Region
from dmp_saliency.objects.support import Support

SAMPLE_COUNT = 48
"""Surface points per object. More measure overlap more finely, and cost time."""
NOMINAL_DEPTH_M = 1.0
"""An object without depth is tracked as if it were at this depth."""
DEPTH_NOISE_M, DEPTH_NOISE_PER_SQUARE_METRE = 0.003, 0.003
"""The noise of a height that is averaged over an object. It grows with the square of the depth."""
PIXEL_NOISE_FACTOR = 2
"""How much larger the noise of a single pixel's depth is taken to be."""
POSITION_OUTLIER_FRACTION = 0.12
"""Of the points, at each end. More rejects more flying pixels, and depends more on perspective."""
POSITION_TOLERANCE_FRACTION = 0.1
"""Of an object's width: how far mask noise can shift its position."""
COLOR_TOLERANCE_LEVELS = 45
"""Mean colours that differ by more in a channel belong to different objects."""
MIN_WIDTH_RATIO = 0.78
"""Similar objects have widths within this ratio, which is 0.6 in area."""
TEXTURE_CHANGE_LEVELS = 20
"""A sample's colour has changed beyond this. It must exceed the sensor's noise."""
MIN_CHANGED_FRACTION = 0.12
"""If less of an object's earlier surface has changed, a shift in its position is mask noise."""
ABSENT_FRACTION = 0.5
"""An object is not at a position if more than this fraction of its samples has changed there."""


class GridFrame(NamedTuple):
    """One frame on the grid, as the tracker reads it."""

    view: DepthView
    color: np.ndarray
    """uint8 (h, w, 3)."""
    labels: np.ndarray
    """(h, w): the labels that the frame's regions have as their ids before tracking."""
    support: Support
    stamp: int | None
    """Nanoseconds."""


class FramePair(NamedTuple):
    """The previous frame, the current one, and what can have happened between them."""

    previous: GridFrame
    current: GridFrame
    max_shift: float
    """How far an object of unknown velocity can have moved, in metres."""
    is_continuous: bool
    """The stamps are too close for an object to have been exchanged."""


@dataclass(frozen=True, eq=False)
class Features:
    """N objects, one a row, in metres, in the frame of the 3D results."""

    samples: np.ndarray
    """(N, S, 3): points on the visible surface."""
    sample_colors: np.ndarray
    """int16 (N, S, 3)."""
    positions: np.ndarray
    """(N, 3): the centre of the footprint, at the top. Unlike the centroid, it does not shift when
    a side face comes into view."""
    plane_heights: np.ndarray
    """(N,): of the positions above the support plane; NaN without one."""
    widths: np.ndarray
    """(N,): the square root of the visible area."""
    pixel_counts: np.ndarray
    """(N,), on the grid."""
    mean_colors: np.ndarray
    """(N, 3)."""
    depth_noises: np.ndarray
    """(N,)."""
    has_depth: np.ndarray
    """bool (N,)."""
    is_truncated: np.ndarray
    """bool (N,)."""

    def __len__(self) -> int:
        return len(self.widths)

    @cached_property
    def position_tolerances(self) -> np.ndarray:
        """(N,): the distance within which an object counts as being at a position."""
        return np.maximum(self.depth_noises, POSITION_TOLERANCE_FRACTION * self.widths)

    def select_rows(self, rows: np.ndarray) -> "Features":
        """Return the objects at an index array or a bool mask."""
        return Features(*(getattr(self, field.name)[rows] for field in fields(self)))

    def append_rows(self, other: "Features") -> "Features":
        """Return these objects followed by those of `other`."""
        pairs = ((getattr(self, field.name), getattr(other, field.name)) for field in fields(self))
        return Features(*map(np.concatenate, pairs))


def measure_features(
    regions: Sequence[Region],
    surface_pixels: Sequence[np.ndarray | None],
    surface_points: Sequence[np.ndarray | None],
    frame: GridFrame,
) -> Features:
    """Measure the `regions`, from their surfaces' pixels and points, which may be None."""
    view, (plane, level_axes), count = frame.view, frame.support, len(regions)
    samples, positions = np.zeros((count, SAMPLE_COUNT, 3)), np.zeros((count, 3))
    sample_pixels = np.zeros((count, SAMPLE_COUNT), np.intp)
    nominal_view = DepthView(np.full_like(view.depth, NOMINAL_DEPTH_M), view.camera, view.pose)
    for row, (pixels, points) in enumerate(zip(surface_pixels, surface_points, strict=True)):
        if pixels is None or points is None:
            pixels = regions[row].pixel_indices
            points = nominal_view.get_points(pixels)
        sample_indices = resample_rows(np.arange(len(pixels)), SAMPLE_COUNT)
        samples[row], sample_pixels[row] = points[sample_indices], pixels[sample_indices]
        low, high = compute_bounds(points, level_axes, POSITION_OUTLIER_FRACTION)
        positions[row] = level_axes @ ((low[0] + high[0]) / 2, (low[1] + high[1]) / 2, high[2])

    has_depth = np.array([points is not None for points in surface_points], bool)
    depths = np.where(has_depth, [region.median_depth for region in regions], NOMINAL_DEPTH_M)
    depths = np.nan_to_num(depths, posinf=NOMINAL_DEPTH_M)
    pixel_counts = np.array([len(region.pixel_indices) for region in regions], float)
    return Features(
        samples=samples,
        sample_colors=frame.color.reshape(-1, 3).take(sample_pixels, axis=0).astype(np.int16),
        positions=positions,
        plane_heights=np.full(count, np.nan) if plane is None else plane.height(positions),
        widths=np.sqrt(pixel_counts) * view.stride * depths / view.camera.fx,
        pixel_counts=pixel_counts,
        mean_colors=np.array([region.mean_color for region in regions]).reshape(count, 3),
        depth_noises=DEPTH_NOISE_M + DEPTH_NOISE_PER_SQUARE_METRE * depths**2,
        has_depth=has_depth,
        is_truncated=np.array([region.is_truncated for region in regions], bool),
    )


class PairDifferences(NamedTuple):
    """How P pairs of an earlier and a current object differ. Each field is (P,)."""

    color_distances: np.ndarray
    width_ratios: np.ndarray
    """The smaller width over the larger."""
    top_changes: np.ndarray
    """The change in the height of the top, in multiples of the depth noise. 0 without depth."""

    @property
    def is_similar(self) -> np.ndarray:
        """Whether the two agree in colour, size and height."""
        has_same_size = self.width_ratios > MIN_WIDTH_RATIO
        has_same_color = self.color_distances < COLOR_TOLERANCE_LEVELS
        return np.asarray(has_same_size & has_same_color & (self.top_changes < PIXEL_NOISE_FACTOR))


def compare_pairs(
    earlier: Features,
    earlier_rows: np.ndarray,
    current: Features,
    current_rows: np.ndarray,
    up: np.ndarray,
) -> PairDifferences:
    """Compare the objects at two (P,) arrays of row indices."""
    color_offsets = current.mean_colors[current_rows] - earlier.mean_colors[earlier_rows]
    width_ratios = current.widths[current_rows] / earlier.widths[earlier_rows]
    # A camera that moves without a pose changes the first measure, and a noisy plane the second.
    top_changes = np.fmin(
        np.abs((current.positions[current_rows] - earlier.positions[earlier_rows]) @ up),
        np.abs(current.plane_heights[current_rows] - earlier.plane_heights[earlier_rows]),
    )
    has_depth = earlier.has_depth[earlier_rows] & current.has_depth[current_rows]
    return PairDifferences(
        np.abs(color_offsets).max(1),
        np.minimum(width_ratios, 1 / width_ratios),
        top_changes * has_depth / earlier.depth_noises[earlier_rows],
    )


class Reprojection(NamedTuple):
    """What a frame shows at the samples of N objects from another frame."""

    labels: np.ndarray
    """(N, S): the frame's label at each sample; 0 outside the image."""
    residuals: np.ndarray
    """(N, S): measured minus expected depth, in multiples of the depth noise. 0 if unknown."""
    hidden_fractions: np.ndarray
    """(N,): of the samples, those outside the image, behind a surface or in a depth hole."""
    free_fractions: np.ndarray
    """(N,): those through which the camera sees, so that nothing is there."""
    changed_fractions: np.ndarray
    """(N,): those that are free, or visible with another colour."""


def reproject_samples(
    objects: Features, displacements: np.ndarray, frame: GridFrame
) -> Reprojection:
    """Look up the samples of `objects` in `frame`, after (N, 3) or (3,) `displacements`."""
    samples = objects.samples + np.reshape(displacements, (-1, 1, 3))
    pixel_indices, expected_depths = (
        values.reshape(samples.shape[:2])
        for values in frame.view.project_points(samples.reshape(-1, 3))
    )
    is_in_view, measured_depths = pixel_indices >= 0, frame.view.depth.take(pixel_indices)
    has_depth = objects.has_depth[:, None]
    is_measured = is_in_view & (measured_depths > 0) & has_depth
    residuals = (measured_depths - expected_depths) * is_measured / objects.depth_noises[:, None]
    is_hidden = ~is_in_view | (has_depth & ~is_measured) | (residuals < -PIXEL_NOISE_FACTOR)
    is_free = residuals > PIXEL_NOISE_FACTOR
    colors = frame.color.reshape(-1, 3).take(pixel_indices, axis=0)
    is_recoloured = (np.abs(colors - objects.sample_colors) > TEXTURE_CHANGE_LEVELS).any(2)
    return Reprojection(
        frame.labels.take(pixel_indices) * is_in_view,
        residuals,
        is_hidden.mean(1),
        is_free.mean(1),
        (is_free | (is_recoloured & ~is_hidden)).mean(1),
    )
