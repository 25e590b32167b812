"""Filters that exclude a part of the image."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.frame import has_same_aspect_ratio
from dmp_saliency.io.masks import read_mask
from dmp_saliency.observation import Observation


@dataclass(frozen=True)
class RegionOfInterest:
    """Excludes the pixels outside a rectangle, whose sides are fractions of the image's size."""

    left: float
    right: float
    top: float
    bottom: float

    def compute_exclusion_mask(self, observation: Observation, mask: np.ndarray) -> np.ndarray:
        """See `Filter.compute_exclusion_mask`."""
        height, width = observation.shape
        rows = slice(round(self.top * height), round(self.bottom * height))
        is_outside = np.ones(observation.shape, bool)
        is_outside[rows, round(self.left * width) : round(self.right * width)] = False
        return is_outside


class ExclusionImage:
    """Excludes the pixels that are white in a mask file."""

    def __init__(self, path: str) -> None:
        self._mask = read_mask(Path(path).expanduser())

    def compute_exclusion_mask(self, observation: Observation, mask: np.ndarray) -> np.ndarray:
        """See `Filter.compute_exclusion_mask`."""
        return _resize_to_frame(self._mask, observation, "exclusion_image")


class LiveExclusion:
    """Excludes the frame's own exclusion mask, if it has one."""

    def compute_exclusion_mask(
        self, observation: Observation, mask: np.ndarray
    ) -> np.ndarray | None:
        """See `Filter.compute_exclusion_mask`."""
        image = observation.frame.exclusion
        return (
            None
            if image is None
            else _resize_to_frame(image > 0, observation, "the exclusion mask")
        )


def _resize_to_frame(image: np.ndarray, observation: Observation, description: str) -> np.ndarray:
    height, width = observation.shape
    if not has_same_aspect_ratio(image.shape, observation.shape):
        rows, columns = image.shape[:2]
        raise InputError(f"{description} is {columns}x{rows}, not the shape of {width}x{height}")
    resized = cv2.resize(image.view(np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)
    return resized.view(bool)
