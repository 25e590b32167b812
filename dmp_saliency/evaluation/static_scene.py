"""Tests whether two frames show the same scene, from their sensor data alone.

Only evaluation uses it. If the pipeline shared this test, anything that it reused between static
frames would score as perfectly stable.
"""

import cv2
import numpy as np

from dmp_saliency.geometry.grid import downsample_to_grid
from dmp_saliency.observation import Observation

BLOCK_SIZE = 4
"""In grid pixels, so 8 pixels of a 640x480 image. Averaging over a block removes sensor noise."""
MAX_COLOR_CHANGE = 12
"""Grey levels of a block's mean, after the change in exposure is subtracted."""
MAX_DEPTH_CHANGE_M, MAX_DEPTH_CHANGE_PER_M2 = 0.01, 0.02
"""The larger one applies, as a triangulating camera's noise grows with the square of the depth."""
MAX_CHANGED_DEPTH_FRACTION = 0.75
"""Of a block's pixels. Depth edges flicker in narrower bands."""
MAX_CHANGED_BLOCK_COUNT = 3
"""Adjacent blocks. A lower value detects smaller motions, and leaves fewer frames to measure."""
MAX_POSE_CHANGE = 0.001
"""Metres or radians, for any element of the camera's pose."""


def is_scene_static(previous: Observation, current: Observation) -> bool:
    """Return whether the camera pose, colour and depth differ only by noise and exposure."""
    if previous.shape != current.shape or _has_camera_moved(previous, current):
        return False
    is_changed = _find_color_changes(previous, current) | _find_depth_changes(previous, current)
    stats = cv2.connectedComponentsWithStats(is_changed.view(np.uint8))[2]
    return bool(np.all(stats[1:, cv2.CC_STAT_AREA] <= MAX_CHANGED_BLOCK_COUNT))


def _has_camera_moved(previous: Observation, current: Observation) -> bool:
    previous_pose, pose = previous.frame.pose, current.frame.pose
    if previous_pose is None or pose is None:
        return previous_pose is not pose
    return bool(np.abs(pose - previous_pose).max() > MAX_POSE_CHANGE)


def _find_color_changes(previous: Observation, current: Observation) -> np.ndarray:
    previous_means, means = (
        _average_blocks(downsample_to_grid(observation.frame.color))
        for observation in (previous, current)
    )
    differences = means - previous_means
    exposure_change = np.median(differences, axis=(0, 1)).clip(-MAX_COLOR_CHANGE, MAX_COLOR_CHANGE)
    return np.asarray(np.abs(differences - exposure_change).max(axis=2) > MAX_COLOR_CHANGE)


def _find_depth_changes(previous: Observation, current: Observation) -> np.ndarray:
    previous_depth, depth = previous.view.depth, current.view.depth
    nearer_depth = np.minimum(previous_depth, depth)
    max_change = np.maximum(MAX_DEPTH_CHANGE_M, MAX_DEPTH_CHANGE_PER_M2 * nearer_depth**2)
    is_changed = (nearer_depth > 0) & (np.abs(depth - previous_depth) > max_change)
    return _average_blocks(is_changed) > MAX_CHANGED_DEPTH_FRACTION


def _average_blocks(image: np.ndarray) -> np.ndarray:
    size = [max(1, side // BLOCK_SIZE) for side in image.shape[1::-1]]
    return cv2.resize(image.astype(np.float32), size, interpolation=cv2.INTER_AREA)
