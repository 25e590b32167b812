"""Detects depth in an unexpected unit, from the distance and the size that it gives the objects."""

import math
from collections.abc import Sequence
from statistics import median

from dmp_saliency.frame import METRES_PER_MILLIMETRE
from dmp_saliency.objects.regions import Region
from dmp_saliency.observation import Observation

MIN_DISTANCE_M, MAX_DISTANCE_M = 0.03, 4.0
"""The plausible range of the objects' median depth in a work cell."""
MAX_OBJECT_SIZE_M, MIN_OVERSIZE_DISTANCE_M = 0.5, 1.2
"""Depth in 0.1 mm, read as millimetres, turns 5 cm objects at 12 cm into these. Lower values catch
smaller parts, and make more cells with large cartons set max_depth."""


def check_depth_unit(
    regions: Sequence[Region], observation: Observation, max_depth: float
) -> str | None:
    """Return why the depth's unit is implausible, or None. `max_depth` confirms a distance."""
    distances = [region.median_depth for region in regions if math.isfinite(region.median_depth)]
    if not distances:
        return None
    distance = median(distances)
    if MIN_DISTANCE_M <= distance <= max_depth:
        return None
    sizes = [float(region.surface.box.size.max()) for region in regions if region.surface]
    size, depth = median(sizes or [0.0]), observation.frame.depth
    is_millimetres = (
        depth is not None
        and depth.dtype.kind != "f"
        and observation.depth_scale >= METRES_PER_MILLIMETRE
    )
    if not MIN_DISTANCE_M <= distance <= MAX_DISTANCE_M:
        evidence = f"{distance:.3g} m away"
    elif is_millimetres and size > MAX_OBJECT_SIZE_M and distance > MIN_OVERSIZE_DISTANCE_M:
        evidence = f"{size:.2g} m long and {distance:.3g} m away"
    else:
        return None
    return (
        f"the objects are {evidence}, so depth may have another unit: set depth_scale (now "
        f"{observation.depth_scale:g}) to its unit in metres, or max_depth above that distance if "
        "it is right"
    )
