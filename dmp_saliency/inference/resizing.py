"""Resizes camera images to the network's input size. Training validates with the same code."""

import cv2
import numpy as np


def resize_color(color: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize uint8 (H, W, 3) to `size`, which is width and height."""
    width, height = size
    if color.shape[1] > 2 * width or color.shape[0] > 2 * height:
        # Interpolating to twice the size and then halving aliases little, and is much faster
        # than an area resize by a non-integer ratio.
        color = cv2.resize(color, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(color, size, interpolation=cv2.INTER_LINEAR)


def resize_depth(depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize (H, W) by nearest neighbour: averaging across an edge would create a false surface."""
    return cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
