"""Finds, from depth alone, objects that stand on the support plane but are in no mask."""

from collections.abc import Sequence

import cv2
import numpy as np

from dmp_saliency.filters.base import Filter
from dmp_saliency.geometry.grid import downsample_to_grid
from dmp_saliency.objects.support import estimate_support
from dmp_saliency.results import Segmentation

MIN_HEIGHT_M, MIN_HEIGHT_PER_DEPTH = 0.015, 0.02
"""Above the plane; the larger one applies. Lower values find flatter objects, and more noise."""
MIN_SIZE_M, MAX_SIZE_M = 0.02, 0.3
"""Of the longest side. Larger structures are usually containers, furniture, robots or people."""
MIN_AREA = 40
"""Grid pixels. Smaller bumps are mostly depth noise."""
MIN_PROMINENCE = 6
"""An object's median height above its surroundings, over their standard deviation."""
MASK_MARGIN_KERNEL = np.ones((7, 7), np.uint8)
"""Depth edges overhang a correct mask by up to three grid pixels."""
OPENING_KERNEL = np.ones((3, 3), np.uint8)
SURROUND_KERNEL = np.ones((9, 9), np.uint8)
MIN_SURROUNDING_PLANE_FRACTION = 0.3
"""Of the pixels around an object. It excludes what is beyond the support's edge."""


def find_unsegmented_objects(segmentation: Segmentation, filters: Sequence[Filter]) -> np.ndarray:
    """Return (h, w) labels from 1 on the grid. What `filters` or the robot exclude is omitted."""
    view = segmentation.observation.view
    mask, is_valid = downsample_to_grid(segmentation.mask), view.depth > 0
    labels = np.zeros(mask.shape, np.int32)
    if (plane := estimate_support(view, mask).plane) is None:
        return labels
    points = np.zeros((*mask.shape, 3), np.float32)
    points[is_valid] = view.get_points(np.flatnonzero(is_valid))
    heights = plane.height(points)
    min_heights = np.maximum(MIN_HEIGHT_M, MIN_HEIGHT_PER_DEPTH * view.depth)
    is_background = is_valid & ~cv2.dilate(mask.view(np.uint8), MASK_MARGIN_KERNEL).view(bool)
    is_on_plane = is_background & (np.abs(heights) <= min_heights)
    is_raised = is_background & (heights > min_heights)
    is_raised &= ~downsample_to_grid(_compute_exclusions(segmentation, filters))
    opened = cv2.morphologyEx(is_raised.view(np.uint8), cv2.MORPH_OPEN, OPENING_KERNEL)
    _, components, stats, _ = cv2.connectedComponentsWithStats(opened)
    border = np.concatenate([components[0], components[-1], components[:, 0], components[:, -1]])
    large_labels = np.flatnonzero(stats[:, cv2.CC_STAT_AREA] >= MIN_AREA)
    for label in np.setdiff1d(large_labels, [0, *border]):
        component = components == label
        size = max(np.ptp(points[component], axis=0).max(), heights[component].max())
        if MIN_SIZE_M <= size <= MAX_SIZE_M and _is_prominent(component, heights, is_on_plane):
            labels[component] = labels.max() + 1
    return labels


def _is_prominent(component: np.ndarray, heights: np.ndarray, is_on_plane: np.ndarray) -> bool:
    """Return whether the plane surrounds `component`, and is smooth beside its height."""
    ring = cv2.dilate(component.view(np.uint8), SURROUND_KERNEL).view(bool) & ~component
    ring_heights = heights[ring & is_on_plane]
    if len(ring_heights) <= MIN_SURROUNDING_PLANE_FRACTION * np.count_nonzero(ring):
        return False
    step_height = np.median(heights[component]) - np.median(ring_heights)
    return bool(step_height > MIN_PROMINENCE * ring_heights.std())


def _compute_exclusions(segmentation: Segmentation, filters: Sequence[Filter]) -> np.ndarray:
    """Return bool (H, W): the pixels that the settings and the robot filter remove on purpose."""
    observation, mask = segmentation.observation, segmentation.mask
    exclusions = [each.compute_exclusion_mask(observation, mask) for each in filters]
    exclusions.append(segmentation.robot.mask if segmentation.robot else np.zeros_like(mask))
    return np.asarray(np.any([image for image in exclusions if image is not None], axis=0))
