"""The overlap of a mask with its ground truth."""

from typing import NamedTuple

import numpy as np


class Overlap(NamedTuple):
    """Fractions from 0 to 1."""

    iou: float
    precision: float
    recall: float


def compute_ratio(numerator: float, denominator: float) -> float:
    """Divide, with 0 / 0 as 1, since an empty prediction of an empty ground truth is correct."""
    return float(numerator / denominator) if denominator else 1.0


def compute_overlap(mask: np.ndarray, true_mask: np.ndarray) -> Overlap:
    """Compare two bool arrays of the same shape."""
    intersection = int(np.count_nonzero(mask & true_mask))
    predicted_area, true_area = int(np.count_nonzero(mask)), int(np.count_nonzero(true_mask))
    return Overlap(
        iou=compute_ratio(intersection, predicted_area + true_area - intersection),
        precision=compute_ratio(intersection, predicted_area),
        recall=compute_ratio(intersection, true_area),
    )
