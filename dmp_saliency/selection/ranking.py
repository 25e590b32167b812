"""Ranks the objects by a `target_rule`, with hysteresis among near-equals."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dmp_saliency.objects.regions import Region

COVERED_FACTOR, TRUNCATED_FACTOR, OVERSIZE_FACTOR = 0.02, 0.2, 0.1
"""Factors on the `salient` score of an object that is under another, cut off or too large."""
MAX_OBJECT_SIZE_M = 0.33
"""A longer object is more likely to be equipment than a part."""
SATURATING_AREA_FRACTION = 0.03
"""Of the image. Beyond it, a larger object is hardly easier to pick."""
CENTRAL_OFFSET_WIDTHS = 0.2
"""Added to the distance from the image's centre, so that hysteresis also acts near the centre."""


class TargetRule(NamedTuple):
    """How one `target_rule` ranks."""

    compute_score: Callable[[Region, bool], float]
    """From a region, and whether another object lies on it."""
    hysteresis: float
    """An object overtakes another when its score is this many times as high."""


def _measure_centre_distance(region: Region) -> float:
    return math.hypot(*region.centre)


def _compute_salient_score(region: Region, is_covered: bool) -> float:
    """Prefer a whole, free-standing, central object of some size."""
    area = region.area_fraction
    size_factor = min(area, SATURATING_AREA_FRACTION) ** 0.2 * area**0.1
    is_oversize = region.surface is not None and region.surface.box.size.max() > MAX_OBJECT_SIZE_M
    penalty = COVERED_FACTOR**is_covered * TRUNCATED_FACTOR**region.is_truncated
    penalty *= OVERSIZE_FACTOR**is_oversize
    penalty /= (1 + _measure_centre_distance(region)) * (1 + region.contact_fraction)
    return float(region.mask_quality**3 * size_factor * penalty)


TARGET_RULES = {
    "salient": TargetRule(_compute_salient_score, 1.15),
    "nearest": TargetRule(lambda region, _: 1 / region.median_depth, 1.02),
    "largest": TargetRule(lambda region, _: region.area_fraction, 1.15),
    "central": TargetRule(
        lambda region, _: 1 / (CENTRAL_OFFSET_WIDTHS + _measure_centre_distance(region)), 1.1
    ),
}


def rank_regions(
    regions: Sequence[Region],
    covered_ids: frozenset[int],
    rule: TargetRule,
    previous_ranks: Mapping[int, int],
) -> list[Region]:
    """Return `regions` best first. Near-equals keep the order of `previous_ranks`, by id."""
    scores = {region.id: rule.compute_score(region, region.id in covered_ids) for region in regions}
    ordered = sorted(
        regions, key=lambda region: (previous_ranks.get(region.id, math.inf), -scores[region.id])
    )
    remaining_scores, ranked = np.array([scores[region.id] for region in ordered]), []
    for _ in ordered:
        index = int(np.argmax(remaining_scores * rule.hysteresis >= remaining_scores.max()))
        ranked.append(ordered[index])
        remaining_scores[index] = -np.inf
    return ranked
