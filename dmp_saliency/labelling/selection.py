"""Selects diverse frames on which the model is uncertain, as those are most useful to label."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.results import Segmentation

THUMBNAIL_SIZE = (16, 12)
SAMPLE_STRIDE = 4
MIN_FOREGROUND_FRACTION = 0.01
"""Added to the predicted area, so that noise in an empty frame is not high uncertainty."""


class FrameDescriptor(NamedTuple):
    """What selection keeps of a frame, in under a kilobyte."""

    thumbnail: np.ndarray
    """Flat uint8: the colour image and the probability map."""
    uncertainty: float


def describe_frame(segmentation: Segmentation) -> FrameDescriptor:
    """Return a frame's thumbnail, and the model's uncertainty relative to the predicted area."""
    samples = np.s_[::SAMPLE_STRIDE, ::SAMPLE_STRIDE]
    color, probability = segmentation.frame.color[samples], segmentation.probability[samples]
    channels = np.dstack([color, cv2.convertScaleAbs(probability, alpha=255)])
    thumbnail = cv2.resize(channels, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA)
    expected_error = np.minimum(probability, 1 - probability).sum()
    predicted_area = probability.sum() + MIN_FOREGROUND_FRACTION * probability.size
    return FrameDescriptor(thumbnail.ravel(), float(expected_error / predicted_area))


def select_diverse_frames(descriptors: Sequence[FrameDescriptor], count: int) -> list[int]:
    """Return up to `count` sorted indices, by farthest-point sampling weighted by uncertainty.

    A duplicate of a selected frame is never selected.
    """
    thumbnails = np.array([descriptor.thumbnail for descriptor in descriptors], np.float32)
    uncertainties = np.array([descriptor.uncertainty for descriptor in descriptors]) + 1e-6
    weights = 1 + uncertainties / uncertainties.mean()
    min_distances = np.full(len(thumbnails), 1e9)
    selected_indices: list[int] = []
    while len(selected_indices) < count and min_distances.any():
        index = int((min_distances * weights).argmax())
        selected_indices.append(index)
        distances = np.linalg.norm(thumbnails - thumbnails[index], axis=1)
        min_distances = np.minimum(min_distances, distances)
    return sorted(selected_indices)
