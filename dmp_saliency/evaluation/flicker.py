"""Measures changes in the objects that the images do not explain, also with a moving camera.

Optical flow aligns the previous frame with the current one. The tracker uses none, so this checks
its ids independently.
"""

from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.geometry.grid import downsample_to_grid
from dmp_saliency.objects.regions import draw_region_ids
from dmp_saliency.results import Analysis

MAX_COLOR_RESIDUAL = 25
"""Grey levels after alignment. A larger difference is a change in the scene, and not noise."""
MIN_CONSECUTIVE_FRACTION = 0.9
"""Of the pixels, which must be unchanged after alignment for two frames to be compared."""
MIN_UNCHANGED_FRACTION = 0.9
"""Of an object's pixels. A lower value counts more objects that really entered or left."""
MIN_MATCH_IOU = 0.5
"""Above 0.5 a match is unique, so no assignment is needed."""
MIN_FLOW_SIZE = 32
"""Grid pixels along each side. The flow's image pyramid needs that many."""


class _Alignment(NamedTuple):
    """The previous frame, warped onto the current frame's grid."""

    ids: np.ndarray
    is_unchanged: np.ndarray


def measure_flicker(previous: Analysis, current: Analysis) -> dict[str, float]:
    """Return `object_flicker` and `id_flicker` as 1 or 0, or nothing for unrelated frames.

    An object flickers if it appears, disappears, splits or merges although its pixels are
    unchanged. An id flickers if such an object persists under another id.
    """
    if (alignment := _align_previous_frame(previous, current)) is None:
        return {}
    ids = draw_region_ids(current.objects, alignment.ids.shape)
    matches = _match_ids(alignment.ids, ids)
    unchanged_previous_ids = _find_unchanged_ids(alignment.ids, alignment.is_unchanged)
    unchanged_ids = _find_unchanged_ids(ids, alignment.is_unchanged)
    vanished_ids = unchanged_previous_ids - {previous_id for previous_id, _ in matches}
    appeared_ids = unchanged_ids - {current_id for _, current_id in matches}
    changed_ids = {current_id for previous_id, current_id in matches if previous_id != current_id}
    return {
        "object_flicker": float(bool(vanished_ids or appeared_ids)),
        "id_flicker": float(bool(changed_ids & unchanged_ids)),
    }


def _align_previous_frame(previous: Analysis, current: Analysis) -> _Alignment | None:
    previous_color, color = (downsample_to_grid(a.frame.color) for a in (previous, current))
    height, width = color.shape[:2]
    if previous_color.shape != color.shape or min(height, width) < MIN_FLOW_SIZE:
        return None
    previous_grey, grey = (cv2.cvtColor(c, cv2.COLOR_RGB2GRAY) for c in (previous_color, color))
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    flow = estimator.calc(grey, previous_grey, None)  # type: ignore[call-overload]
    source_pixels = flow + np.dstack(np.meshgrid(range(width), range(height))).astype(np.float32)

    def warp_image(image: np.ndarray, interpolation: int) -> np.ndarray:
        return np.asarray(cv2.remap(image, source_pixels, None, interpolation))  # type: ignore[call-overload]

    # Pixels at the border, and those that were out of view, can change for any reason.
    interior = np.pad(np.ones((height - 2, width - 2), np.uint8), 1)
    is_in_view = (warp_image(interior, cv2.INTER_NEAREST) & interior).view(bool)
    # Blurring tolerates subpixel errors of the flow at edges.
    warped_color = warp_image(cv2.blur(previous_color, (3, 3)), cv2.INTER_LINEAR)
    residuals = cv2.absdiff(warped_color, cv2.blur(color, (3, 3))).max(axis=2)
    is_unchanged = is_in_view & (residuals <= MAX_COLOR_RESIDUAL)
    if np.count_nonzero(is_unchanged) <= MIN_CONSECUTIVE_FRACTION * np.count_nonzero(is_in_view):
        return None
    previous_ids = draw_region_ids(previous.objects, (height, width))
    return _Alignment(warp_image(previous_ids, cv2.INTER_NEAREST), is_unchanged)


def _match_ids(previous_ids: np.ndarray, ids: np.ndarray) -> list[tuple[int, int]]:
    """Return the pairs of a previous and a current id whose IoU exceeds `MIN_MATCH_IOU`."""
    is_shared = (previous_ids > 0) & (ids > 0)
    id_count = int(ids.max()) + 1
    pair_keys = previous_ids[is_shared].astype(np.int64) * id_count + ids[is_shared]
    unique_keys, intersections = np.unique(pair_keys, return_counts=True)
    old_ids, new_ids = np.divmod(unique_keys, id_count)
    area_sums = np.bincount(previous_ids.ravel())[old_ids] + np.bincount(ids.ravel())[new_ids]
    is_match = intersections > MIN_MATCH_IOU * (area_sums - intersections)
    return list(zip(old_ids[is_match].tolist(), new_ids[is_match].tolist(), strict=True))


def _find_unchanged_ids(ids: np.ndarray, is_unchanged: np.ndarray) -> set[int]:
    """Return the ids of the objects that lie on unchanged pixels."""
    areas = np.bincount(ids.ravel())
    unchanged_areas = np.bincount(ids[is_unchanged], minlength=len(areas))
    return set(np.flatnonzero(unchanged_areas > MIN_UNCHANGED_FRACTION * areas).tolist()) - {0}
