"""Suppresses split and merge flicker in the parts of the image that do not change."""

from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.geometry.labels import grow_labels
from dmp_saliency.inference.instances.base import Instances

COLOR_CHANGE_LEVELS, DEPTH_CHANGE_FRACTION = 20, 0.015
"""A pixel has changed beyond these. They must exceed the sensor's noise."""
STATIC_FRACTION = 0.9
"""An instance is static if more than this fraction of its pixels is unchanged."""
SAME_INSTANCE_IOU = 0.8
"""Above this, a reused label takes the quality and the descriptor of this frame's instance."""


class _Keyframe(NamedTuple):
    """The last labels, with each pixel's colour and depth from when its label was decided."""

    instances: Instances
    color: np.ndarray
    depth: np.ndarray


class LabelStabilizer:
    """Divides the mask of each static instance as it was divided in the previous frame.

    Only the borders between objects are reused. Which pixels are objects is this frame's result.
    """

    def __init__(self) -> None:
        self._keyframe: _Keyframe | None = None

    def reset(self) -> None:
        """Forget the previous labels."""
        self._keyframe = None

    def stabilize_instances(
        self, instances: Instances, color: np.ndarray, depth: np.ndarray
    ) -> Instances:
        """Return the stabilised `instances`. `color` and `depth`, in metres, are on the grid.

        A pixel is compared with its keyframe, so that slow motion accumulates until it counts.
        """
        keyframe = self._keyframe
        if keyframe is not None and _is_compatible(keyframe.instances, instances):
            is_static = _find_static_pixels(instances, color, depth, keyframe)
            if is_static.any():
                instances = _reuse_labels(instances, keyframe.instances, is_static)
                color = cv2.copyTo(keyframe.color, is_static.view(np.uint8), color.copy())
                depth = cv2.copyTo(keyframe.depth, is_static.view(np.uint8), depth.copy())
        self._keyframe = _Keyframe(instances, color, depth)
        return instances


def _is_compatible(previous: Instances, current: Instances) -> bool:
    has_same_descriptors = previous.descriptors.shape[1] == current.descriptors.shape[1]
    return has_same_descriptors and previous.labels.shape == current.labels.shape


def _find_static_pixels(
    instances: Instances, color: np.ndarray, depth: np.ndarray, keyframe: _Keyframe
) -> np.ndarray:
    """Return a bool image of the pixels that belong to a static instance."""
    color_limits = np.zeros(3), np.full(3, float(COLOR_CHANGE_LEVELS))
    has_same_color = cv2.inRange(cv2.absdiff(color, keyframe.color), *color_limits) > 0
    has_same_depth = cv2.absdiff(depth, keyframe.depth) <= np.float32(DEPTH_CHANGE_FRACTION) * depth
    has_same_depth |= (depth == 0) | (keyframe.depth == 0)
    is_labelled, was_labelled = instances.labels > 0, keyframe.instances.labels > 0
    is_either = is_labelled | was_labelled
    is_unchanged = (has_same_color & has_same_depth)[is_either]
    # A part on a belt can cover two identical predecessors, so their whole cluster must be static.
    clusters = cv2.connectedComponents(is_either.view(np.uint8))[1][is_either]
    is_static = np.zeros_like(is_labelled)
    is_static[is_either] = _is_group_static(clusters, is_unchanged) & _is_group_static(
        instances.labels[is_either], is_unchanged & was_labelled[is_either]
    )
    return np.asarray(is_static & is_labelled)


def _is_group_static(groups: np.ndarray, is_unchanged: np.ndarray) -> np.ndarray:
    """Return, for each of N pixels, whether enough of the pixels in its group are unchanged."""
    groups = groups.astype(np.intp)
    is_static = np.bincount(groups, is_unchanged) > STATIC_FRACTION * np.bincount(groups)
    return np.asarray(is_static.take(groups))


def _reuse_labels(current: Instances, previous: Instances, is_static: np.ndarray) -> Instances:
    """Replace the labels of the static pixels by the previous ones."""
    is_labelled, current_count = current.labels > 0, len(current.quality)
    current_labels = current.labels[is_labelled].astype(np.intp)
    reused_labels = grow_labels(previous.labels * is_static, is_static)[is_labelled]
    # Labels into one table that has the current instances first, and then the previous ones.
    table_labels = np.where(reused_labels > 0, reused_labels + current_count, current_labels)
    table_areas, current_areas = np.bincount(table_labels), np.bincount(current_labels)

    source_labels = np.arange(len(table_areas))
    pair_keys, overlaps = np.unique(
        table_labels * len(current_areas) + current_labels, return_counts=True
    )
    pair_table_labels, pair_current_labels = np.divmod(pair_keys, len(current_areas))
    unions = table_areas[pair_table_labels] + current_areas[pair_current_labels] - overlaps
    is_same = overlaps > SAME_INSTANCE_IOU * unions
    source_labels[pair_table_labels[is_same]] = pair_current_labels[is_same]

    labels = np.zeros_like(current.labels)
    labels[is_labelled] = np.cumsum(table_areas > 0).take(table_labels)
    rows = source_labels[table_areas > 0] - 1
    return Instances(
        labels,
        np.concatenate([current.quality, previous.quality])[rows],
        np.concatenate([current.descriptors, previous.descriptors])[rows],
    )
