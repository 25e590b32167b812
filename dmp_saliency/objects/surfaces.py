"""The visible surface of an object in 3D, from this frame's depth."""

from dataclasses import dataclass

import cv2
import numpy as np

from dmp_saliency.geometry.boxes import Box, fit_surface_pose, fit_upright_box
from dmp_saliency.geometry.grid import subsample_rows
from dmp_saliency.geometry.view import DepthView

MIN_POINT_COUNT = 8
"""With fewer valid depths an object has no surface."""
MAX_POINT_COUNT = 2000
"""More points make the box and the grasps less noisy, and cost time."""
OUTLIER_RANGE_FRACTION, OUTLIER_MARGIN_M = 0.5, 0.005
"""A depth is an outlier beyond the 10th to 90th percentile range, widened by this fraction of
itself and this margin. Wider keeps more of a slanted object, and more flying pixels."""
INITIAL_HEADING = np.array([1, 0.4, 0.2])
"""In the optical frame: a new object's x axis points to the image's right, or else down."""
CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


@dataclass(frozen=True, eq=False)
class Surface:
    """The visible part of an object, in metres, in the frame of the 3D results. Read-only."""

    points: np.ndarray
    """float32 (N, 3): an even sample, without flying pixels."""
    pose: np.ndarray
    """4x4: at the centroid, with x along the longest axis and z facing the camera."""
    box: Box
    """Upright, and not extended to the support."""

    def __post_init__(self) -> None:
        self.points.flags.writeable = self.pose.flags.writeable = False


def find_interior_pixels(labels: np.ndarray) -> np.ndarray:
    """Return a bool image of the pixels off every edge, where depth mixes with the background."""
    labels = labels.astype(np.uint16)
    return np.asarray(cv2.erode(labels, CROSS_KERNEL) == cv2.dilate(labels, CROSS_KERNEL))


def find_surface_pixels(
    pixel_indices: np.ndarray, depth: np.ndarray, is_interior: np.ndarray
) -> np.ndarray | None:
    """Return a sample of an object's `pixel_indices` with reliable depth, or None if too few."""
    pixel_indices = subsample_rows(pixel_indices, MAX_POINT_COUNT)
    depths = depth.take(pixel_indices)
    valid_depths = depths[depths > 0]
    interior_depths = depths[(depths > 0) & is_interior.take(pixel_indices)]
    is_thin = len(interior_depths) < max(MIN_POINT_COUNT, len(valid_depths) / 4)
    reference_depths = np.sort(valid_depths if is_thin else interior_depths)
    if len(reference_depths) < MIN_POINT_COUNT:
        return None
    decile_index = len(reference_depths) // 10
    near, far = float(reference_depths[decile_index]), float(reference_depths[-1 - decile_index])
    margin = OUTLIER_RANGE_FRACTION * (far - near) + OUTLIER_MARGIN_M
    return np.asarray(pixel_indices[(depths > max(near - margin, 0)) & (depths < far + margin)])


def fit_surface(
    points: np.ndarray, view: DepthView, level_axes: np.ndarray, previous: Surface | None
) -> Surface:
    """Fit a pose and a box to (N, 3) `points`. `level_axes` is a rotation whose z column is up.

    `previous` decides only what the points leave open: the sign of x, and a round object's yaw.
    """
    pose_heading = box_heading = view.rotation @ INITIAL_HEADING
    if previous is not None:
        pose_heading, box_heading = previous.pose[:3, 0], previous.box.axes[:, 0]
    use_hysteresis = previous is not None
    return Surface(
        points,
        fit_surface_pose(points, view.viewpoint, pose_heading, use_hysteresis),
        fit_upright_box(points, level_axes, box_heading, use_hysteresis),
    )
