"""Line drawings in 3D. Each is (2N, 3) metres: the two endpoints of one line after another."""

import itertools
from collections.abc import Sequence

import numpy as np

from dmp_saliency.geometry.boxes import UNIT_CORNERS
from dmp_saliency.geometry.transforms import transform_points
from dmp_saliency.grasping.grasp import Grasp
from dmp_saliency.settings import Settings

APPROACH_LINE_LENGTH_M = 0.04
CIRCLE_SEGMENT_COUNT = 12


def build_gripper_lines(grasp: Grasp, settings: Settings) -> np.ndarray:
    """Return the open jaw, or the cup's lip, and a line behind it that shows the approach."""
    if settings.gripper == "suction":
        angles, palm_z = np.linspace(0, 2 * np.pi, CIRCLE_SEGMENT_COUNT + 1), 0.0
        circle = np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])
        polyline = settings.cup_radius * circle
    else:
        y, palm_z = grasp.width / 2, -settings.finger_length
        polyline = np.array([(0, -y, 0), (0, -y, palm_z), (0, y, palm_z), (0, y, 0)])
    gripper_lines = polyline.repeat(2, axis=0)[1:-1]
    approach_line = (0, 0, palm_z), (0, 0, palm_z - APPROACH_LINE_LENGTH_M)
    return transform_points(grasp.pose, np.vstack([gripper_lines, approach_line]))


def build_box_lines(low: Sequence[float], high: Sequence[float]) -> np.ndarray:
    """Return the twelve edges of the axis-aligned box between the corners `low` and `high`."""
    corner_pairs = itertools.combinations(UNIT_CORNERS, 2)
    edges = [pair for pair in corner_pairs if np.count_nonzero(pair[0] != pair[1]) == 1]
    return np.where(np.reshape(edges, (-1, 3)), high, low)
