"""A synthetic frame of any size with any number of objects, for timing only."""

import math

import cv2
import numpy as np

from dmp_saliency.frame import Frame
from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.inference.predictor import Predictor
from dmp_saliency.inference.saliency import Saliency

TABLE_DEPTH_MM, BOX_HEIGHT_MM = 900, 50


def create_box_grid_frame(width: int, height: int, box_count: int) -> Frame:
    """Return a frame with rows of coloured boxes, which cover up to a quarter of the image."""
    rng = np.random.default_rng(0)
    color = rng.integers(140, 150, (height, width, 3), np.uint8)
    depth = rng.integers(-1, 2, (height, width)) + TABLE_DEPTH_MM
    column_count = max(3, math.ceil(math.sqrt(box_count)))
    row_count = max(3, math.ceil(box_count / column_count))
    spacing = np.array([width / column_count, height / row_count])
    for index in range(box_count):
        row, column = divmod(index, column_count)
        corner = (np.array([column, row]) + 0.25) * spacing
        (left, top), (right, bottom) = np.array([corner, corner + spacing / 2], int)
        hsv = np.array([[(index * 47 % 180, 220, 200)]], np.uint8)
        color[top:bottom, left:right] = cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)
        depth[top:bottom, left:right] -= BOX_HEIGHT_MM
    camera = Intrinsics(width, height, width, width, width / 2, height / 2)
    return Frame("", color, depth.astype(np.uint16), camera)


class BoxGridPredictor(Predictor):
    """Runs the network but returns the true mask, so that every model gives as many objects."""

    def predict(self, rgb: np.ndarray, depth: np.ndarray | None) -> Saliency:
        """Return the true saliency of a frame from `create_box_grid_frame`."""
        assert depth is not None
        super().predict(rgb, depth)
        mask = depth < TABLE_DEPTH_MM - BOX_HEIGHT_MM // 2
        return Saliency(mask, mask.astype(np.float32))
