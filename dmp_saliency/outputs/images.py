"""The results that are images, as they are published and saved."""

from collections.abc import Callable

import cv2
import numpy as np

from dmp_saliency.outputs.overlay import draw_overlay
from dmp_saliency.results import Analysis, Segmentation


def _convert_to_mono8(mask: np.ndarray) -> np.ndarray:
    return mask.view(np.uint8) * np.uint8(255)


SEGMENTATION_IMAGES: dict[str, Callable[[Segmentation], np.ndarray]] = {
    "mask": lambda segmentation: _convert_to_mono8(segmentation.mask),
    "probability": lambda segmentation: cv2.convertScaleAbs(segmentation.probability, alpha=255),
    "depth": lambda segmentation: segmentation.depth,
}
"""The images that are available before the objects are tracked, by output name."""
IMAGES: dict[str, Callable[[Analysis], np.ndarray]] = {
    **SEGMENTATION_IMAGES,
    "labels": lambda analysis: analysis.labels,
    "target_mask": lambda analysis: _convert_to_mono8(analysis.target_mask),
    "overlay": draw_overlay,
}
