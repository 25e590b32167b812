"""Divides a mask among a network's instance proposals, each of which has a predicted IoU."""

from dataclasses import dataclass

import cv2
import numpy as np

from dmp_saliency.geometry.labels import grow_labels, remove_small_labels
from dmp_saliency.inference.instances.base import Instances

MIN_OBJECT_AREA_FRACTION = 2e-4
"""Of the image. A lower value keeps smaller parts, and more specks of noise."""
MIN_REMAINDER_AREA_FRACTION = 1.5e-3
"""Of the image. A smaller uncovered region that touches an object is taken as part of it."""
MIN_LOGIT = -3.0
"""A pixel below this logit in every selected proposal is uncovered. Lower merges more objects."""
MAX_LOGIT = 3.0
"""Logits saturate here, so that the proposal of higher quality keeps an overlapping region."""
UNCOVERED_QUALITY = 0.2
"""The quality of a region that no proposal covers, which ranks it after the predicted objects."""


@dataclass(frozen=True)
class ProposalParameters:
    """A model's calibrated thresholds."""

    min_quality: float
    """Proposals with a lower predicted IoU are discarded."""
    max_overlap: float
    """A proposal is a duplicate if better ones cover more than this fraction of it."""


@dataclass(frozen=True)
class ProposalDecoder:
    """The `InstanceDecoder` for one frame of a network that has the instance head."""

    parameters: ProposalParameters
    mask_logits: np.ndarray
    """(K, h, w) float32, at any resolution."""
    quality: np.ndarray
    """(K,): each proposal's predicted IoU."""

    def decode_instances(
        self, mask: np.ndarray, probability: np.ndarray, depth: np.ndarray
    ) -> Instances:
        """Label the (H, W) bool mask. The proposals already account for probability and depth."""
        labels, quality = decode_proposals(mask, self.mask_logits, self.quality, self.parameters)
        return Instances(labels, quality, np.zeros((len(quality), 0), np.float32))


def decode_proposals(
    mask: np.ndarray, mask_logits: np.ndarray, quality: np.ndarray, parameters: ProposalParameters
) -> tuple[np.ndarray, np.ndarray]:
    """Return (H, W) int32 labels for a bool mask, and the (N,) quality of the labels 1 to N.

    Only specks stay unlabelled: regions that no proposal covers become objects of low quality.
    """
    components = np.asarray(cv2.connectedComponents(mask.astype(np.uint8))[1], np.int32)
    components = remove_small_labels(components, MIN_OBJECT_AREA_FRACTION * mask.size)
    mask = components > 0

    selected = _suppress_duplicates(mask, mask_logits, quality, parameters)
    labels, is_inside, proposal_areas = _assign_pixels(mask, mask_logits[selected])
    labels, remainder_count = _label_remainders(labels, components, len(selected))
    labels = grow_labels(labels, mask)

    # The predicted IoU is that of the proposal, from which the final region may differ.
    rows = slice(1, len(selected) + 1)
    areas = np.bincount(labels[mask], minlength=rows.stop)[rows]
    intersections = np.bincount(labels[is_inside], minlength=rows.stop)[rows]
    agreement = intersections / np.maximum(areas + proposal_areas - intersections, 1)
    qualities = [quality[selected] * agreement, np.full(remainder_count, UNCOVERED_QUALITY)]
    return labels, np.concatenate(qualities).astype(np.float32)


def _suppress_duplicates(
    mask: np.ndarray, mask_logits: np.ndarray, quality: np.ndarray, parameters: ProposalParameters
) -> list[int]:
    """Return the indices of the proposals to keep, in order of decreasing quality."""
    proposal_count, height, width = mask_logits.shape
    coverage = cv2.resize(mask.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
    cells = np.flatnonzero(coverage)
    is_member = mask_logits.reshape(proposal_count, -1)[:, cells] > 0
    cell_areas = coverage.take(cells)
    uncovered_areas = cell_areas.copy()
    min_area = MIN_OBJECT_AREA_FRACTION * coverage.size
    selected = []
    for index in np.argsort(-quality, kind="stable")[: np.sum(quality >= parameters.min_quality)]:
        members = is_member[index]
        required_area = max(min_area, (1 - parameters.max_overlap) * cell_areas[members].sum())
        if uncovered_areas[members].sum() >= required_area:
            selected.append(int(index))
            uncovered_areas[members] = 0
    return selected


def _assign_pixels(
    mask: np.ndarray, mask_logits: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give each pixel of the mask to the proposal with the highest logit, the first of equals.

    Returns the labels, whether each pixel is inside its proposal, and each proposal's own area.
    """
    pixels = np.flatnonzero(mask)
    best_logits = np.full(len(pixels), MIN_LOGIT, np.float32)
    best_labels = np.zeros(len(pixels), np.int32)
    proposal_areas = np.zeros(len(mask_logits))
    for index, coarse_logits in enumerate(mask_logits):
        # Clipped first, or interpolation would let a very low neighbour erode the mask.
        clipped = coarse_logits.clip(2 * MIN_LOGIT, MAX_LOGIT)
        logits = cv2.resize(clipped, mask.shape[::-1]).take(pixels)
        proposal_areas[index] = np.count_nonzero(logits > 0)
        is_better = logits > best_logits + 1e-3
        best_labels[is_better], best_logits[is_better] = index + 1, logits[is_better]
    labels, is_inside = np.zeros(mask.shape, np.int32), np.zeros(mask.shape, bool)
    labels.put(pixels, best_labels)
    is_inside.put(pixels, best_logits > 0)
    return labels, is_inside, proposal_areas


def _label_remainders(
    labels: np.ndarray, components: np.ndarray, label_count: int
) -> tuple[np.ndarray, int]:
    """Add a label for each uncovered region that is large or isolated, and return their count."""
    is_uncovered = (components > 0) & (labels == 0)
    if not is_uncovered.any():
        return labels, 0
    region_count, regions = cv2.connectedComponents(is_uncovered.view(np.uint8))
    is_isolated = ~np.isin(components[is_uncovered], components[labels > 0])
    areas = np.bincount(regions[is_uncovered], minlength=region_count)
    is_object = areas >= MIN_REMAINDER_AREA_FRACTION * labels.size
    is_object[regions[is_uncovered][is_isolated]] = True
    new_labels = (is_object * (label_count + np.cumsum(is_object))).astype(np.int32)
    return labels + new_labels.take(regions), int(is_object.sum())
