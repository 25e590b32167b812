"""Splits a mask into instances, by the network's boundary and embedding and by depth steps."""

import cv2
import numpy as np

from dmp_saliency.geometry.labels import grow_labels, renumber_labels
from dmp_saliency.inference.instances.grouping import cluster_embedding, merge_pieces
from dmp_saliency.inference.instances.parameters import HeuristicParameters

KERNEL = np.ones((3, 3), np.uint8)


def split_mask(
    mask: np.ndarray,
    depth: np.ndarray,
    boundary: np.ndarray | None,
    embedding: np.ndarray | None,
    parameters: HeuristicParameters,
) -> np.ndarray:
    """Return int32 (h, w) labels, consecutive from 1, with 0 for the background and for specks.

    `mask` and `depth`, in metres, are (h, w). `boundary` and `embedding` may have any resolution.
    """
    is_cut = _find_depth_steps(depth, parameters.depth_step_fraction)
    cut_evidence = np.float32(parameters.depth_step_evidence) * is_cut
    if boundary is not None:
        cut_evidence += cv2.resize(boundary, mask.shape[::-1])
        is_cut = cut_evidence > parameters.boundary_threshold
    if embedding is not None:
        is_cut |= _find_cluster_borders(cluster_embedding(embedding, mask, parameters), mask.shape)

    cores = _label_components(mask & ~is_cut, 4, parameters.min_core_fraction)
    pieces = grow_labels(cores, mask)
    # A component that the cuts have left without a core is one piece.
    is_coreless = mask & (pieces == 0)
    if np.count_nonzero(is_coreless) >= parameters.min_instance_fraction * mask.size:
        coreless = _label_components(is_coreless, 8, parameters.min_instance_fraction)
        pieces = renumber_labels(np.where(coreless > 0, coreless + cores.max(), pieces))[0]
    if embedding is None:
        return pieces
    return merge_pieces(pieces, embedding, cut_evidence, parameters)


def _label_components(mask: np.ndarray, connectivity: int, min_fraction: float) -> np.ndarray:
    """Label, consecutively from 1, the components that cover `min_fraction` of the image."""
    count, components = cv2.connectedComponents(mask.view(np.uint8), connectivity=connectivity)
    pixel_components = components[mask]
    is_large = np.bincount(pixel_components, minlength=count) >= max(min_fraction * mask.size, 1)
    components[mask] = (np.cumsum(is_large) * is_large).take(pixel_components)
    return components


def _find_cluster_borders(clusters: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return a bool image of `shape`: the pixels next to a cluster with a lower number."""
    clusters = cv2.resize(clusters, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    # Subtracting 1 wraps the background's 0 to 255, so that it is never the minimum.
    shifted_clusters = clusters - np.uint8(1)
    return np.asarray((clusters > 0) & (cv2.erode(shifted_clusters, KERNEL) < shifted_clusters))


def _find_depth_steps(depth: np.ndarray, step_fraction: float) -> np.ndarray:
    min_depth = cv2.erode(depth + (depth == 0) * np.float32(1e6), KERNEL)
    return np.asarray(cv2.dilate(depth, KERNEL) > min_depth * np.float32(1 + step_fraction))
