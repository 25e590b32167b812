"""Finds the objects on which another object lies."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import cKDTree

from dmp_saliency.geometry.grid import resample_rows
from dmp_saliency.objects.regions import Region

SAMPLE_COUNT = 48
"""Surface points per object. More detect a smaller overlap, and cost time."""
MAX_NEIGHBOUR_COUNT = 24
"""Only so many nearest objects are tested against each, which keeps memory linear."""
# An object stands on another if it starts at the other's top, and enough of it is above that top.
# It may show no more than a side that is flush with the other's, hence the margin.
STANDING_MAX_SINK_M, STANDING_MARGIN_M, STANDING_MIN_RISE_M = 0.01, 0.006, 0.004
STANDING_MIN_FRACTION = 0.2
# It lies across another if enough of it is above the other's top, well inside the footprint.
CROSSING_INSET_M, CROSSING_MIN_RISE_M, CROSSING_MIN_FRACTION = 0.003, 0.002, 0.12


def find_covered_ids(regions: Sequence[Region]) -> frozenset[int]:
    """Return the ids of the `regions` on which another one stands or lies."""
    surfaces = {region.id: region.surface for region in regions if region.surface}
    if len(surfaces) < 2:
        return frozenset()
    boxes = [surface.box for surface in surfaces.values()]
    centres, axes = np.array([box.centre for box in boxes]), np.array([box.axes for box in boxes])
    half_sizes = np.array([box.size for box in boxes]) / 2
    samples = np.array([resample_rows(each.points, SAMPLE_COUNT) for each in surfaces.values()])
    lower, upper = _find_nearby_pairs(centres @ axes[0, :, :2], half_sizes[:, :2])

    # (pair, sample, 3): the upper object's points in the lower one's box.
    local_points = (samples[upper] - centres[lower, None]) @ axes[lower]
    overhangs = np.abs(local_points[..., :2]) - half_sizes[lower, None, :2]
    footprint_distances = np.maximum(overhangs[..., 0], overhangs[..., 1])
    rises = local_points[..., 2] - half_sizes[lower, 2:]
    is_above = (footprint_distances < STANDING_MARGIN_M) & (rises > STANDING_MIN_RISE_M)
    is_standing = (rises.min(1) > -STANDING_MAX_SINK_M) & (is_above.mean(1) > STANDING_MIN_FRACTION)
    is_across = (footprint_distances < -CROSSING_INSET_M) & (rises > CROSSING_MIN_RISE_M)
    is_covering = is_standing | (is_across.mean(1) > CROSSING_MIN_FRACTION)
    return frozenset(np.take(list(surfaces), lower[is_covering]).tolist())


def _find_nearby_pairs(centres: np.ndarray, half_sizes: np.ndarray) -> np.ndarray:
    """Return (2, P) indices of the ordered pairs of (N, 2) footprints that may overlap."""
    count, radii = len(centres), np.linalg.norm(half_sizes, axis=1)
    distances, neighbours = cKDTree(centres).query(centres, k=min(count, MAX_NEIGHBOUR_COUNT + 1))
    is_near = distances < radii[:, None] + radii[neighbours] + STANDING_MARGIN_M
    first, ranks = np.nonzero(is_near & (neighbours != np.arange(count)[:, None]))
    second = neighbours[first, ranks]
    pair_keys = np.union1d(first * count + second, second * count + first)
    return np.array(np.divmod(pair_keys, count))
