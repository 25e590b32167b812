"""Estimates whether each instance is one whole object, and not a fragment or several merged."""

import numpy as np
from scipy.spatial import cKDTree

from dmp_saliency.geometry.grid import resample_rows
from dmp_saliency.geometry.labels import compute_contact_fractions, group_pixels_by_label
from dmp_saliency.inference.instances.base import Instances
from dmp_saliency.inference.instances.grouping import sample_embedding
from dmp_saliency.inference.instances.parameters import HeuristicParameters

EMBEDDING_SAMPLE_COUNT = 100
"""Pixels per instance. More reduce the noise of the mean embedding, and cost time."""
MIN_UNCERTAINTY = 0.005
"""Keeps the logarithm finite at a mean probability of 1."""


def describe_instances(
    labels: np.ndarray,
    probability: np.ndarray,
    embedding: np.ndarray | None,
    parameters: HeuristicParameters,
) -> Instances:
    """Return consecutive (h, w) `labels` with each one's quality and mean embedding."""
    pixel_groups = list(group_pixels_by_label(labels).values())
    count = len(pixel_groups)
    if embedding is None or not count:
        descriptors = np.zeros((count, 0 if embedding is None else len(embedding)), np.float32)
        spreads = np.full(count, parameters.quality_default_spread)
        separations = np.full(count, parameters.quality_default_separation)
    else:
        samples = np.array([resample_rows(group, EMBEDDING_SAMPLE_COUNT) for group in pixel_groups])
        vectors = sample_embedding(embedding, samples, labels.shape)
        means = vectors.mean(2, keepdims=True)
        descriptors, spreads = means[..., 0].T, np.linalg.norm(vectors - means, axis=0).mean(1)
        separations = cKDTree(descriptors).query(descriptors, k=2)[0][:, 1]

    area_fractions = np.array([len(group) for group in pixel_groups]) / labels.size
    confidences = np.array([probability.take(group).mean() for group in pixel_groups])
    log_areas = np.log(np.minimum(area_fractions, parameters.quality_max_area_fraction))
    log_uncertainties = np.log(np.maximum(1 - confidences, 0) + MIN_UNCERTAINTY)
    separations = np.minimum(separations, parameters.quality_max_separation)
    logits = (
        parameters.quality_bias
        + parameters.quality_log_area_weight * log_areas
        + parameters.quality_log_uncertainty_weight * log_uncertainties
        + parameters.quality_contact_weight * compute_contact_fractions(labels, count)[1:]
        + parameters.quality_spread_weight * spreads
        + parameters.quality_separation_weight * separations
    )
    return Instances(labels, (1 + np.tanh(logits / 2)) / 2, descriptors)
