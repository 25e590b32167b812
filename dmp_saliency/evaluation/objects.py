"""Scores objects and the target against ground-truth instances.

Overlap F, boundary F and the fraction above 75% are those of Xie et al., "Unseen Object Instance
Segmentation for Robotic Environments", which matches objects one to one by their pairwise F.
"""

import math

import cv2
import numpy as np
from scipy.ndimage import find_objects
from scipy.optimize import linear_sum_assignment

from dmp_saliency.evaluation.overlap import compute_overlap, compute_ratio
from dmp_saliency.io.labels import GroundTruth

MIN_TARGET_IOU = 0.75
"""With one ground-truth object, for the target to count as a whole object."""
MIN_FOUND_F = 2 / 3
"""Equal to an IoU of 0.5."""
BOUNDARY_TOLERANCE = 0.003
"""A fraction of the image diagonal, as in Xie et al."""
Window = tuple[slice, slice]


def score_objects(
    labels: np.ndarray, true_labels: np.ndarray, ignore: np.ndarray | None = None
) -> dict[str, float]:
    """Compare two (H, W) label images, whose 0 is background, outside the `ignore` mask.

    Each true object is found (IoU of 0.5 or more), merged with another, missed (under half of it
    is predicted) or else split. A phantom is a predicted object that lies mostly on no true
    object. A frame without true objects gets only the counts.
    """
    predicted, true = _renumber_labels(labels, ignore), _renumber_labels(true_labels, ignore)
    contingency = _count_label_pairs(predicted, true)
    predicted_areas, true_areas = contingency.sum(axis=1)[1:], contingency.sum(axis=0)[1:]
    intersections = contingency[1:, 1:]
    f_scores = 2 * intersections / (predicted_areas[:, None] + true_areas)

    covers = intersections >= true_areas / 2
    covers_several = covers.sum(axis=1, keepdims=True) > 1
    is_merged = (covers & covers_several).any(axis=0)
    is_found = (f_scores >= MIN_FOUND_F).any(axis=0) & ~is_merged
    is_missed = intersections.sum(axis=0) < true_areas / 2
    # A prediction that lies mostly on ignored pixels is neither a true nor a false positive.
    ids, areas_with_ignored = np.unique(labels[labels > 0], return_counts=True)
    is_scored = predicted_areas > areas_with_ignored[np.isin(ids, labels[predicted > 0])] / 2
    is_false_positive = is_scored & (intersections.sum(axis=1) < predicted_areas / 2)
    scores: dict[str, float] = {
        "objects": len(true_areas),
        "found": int(is_found.sum()),
        "missed": int(is_missed.sum()),
        "merged": int(is_merged.sum()),
        "split": int((~(is_found | is_missed | is_merged)).sum()),
        "phantom": int(is_false_positive.sum()),
    }
    if not len(true_areas):
        return scores

    assignment = linear_sum_assignment(f_scores, maximize=True)
    matches = [pair for pair in zip(*assignment, strict=True) if f_scores[pair] > 0]
    total_area = predicted_areas.sum() + true_areas.sum()
    return scores | {
        "instance_f": compute_ratio(2 * intersections[assignment].sum(), total_area),
        "boundary_f": _compute_boundary_f(predicted, true, matches),
        "above_75": compute_ratio(np.sum(f_scores[assignment] > 0.75), len(true_areas)),
    }


def score_target(target_mask: np.ndarray, ground_truth: GroundTruth) -> dict[str, float]:
    """Return `target_never` and `target_whole`, each 1 or 0, for a bool (H, W) `target_mask`.

    `target_never` needs a distractor in the frame. `target_whole` is omitted for an empty frame,
    and for a target that lies mostly on ignored pixels.
    """
    true_mask, instances, ignore, distractor_mask = ground_truth
    scores, half_area = {}, np.count_nonzero(target_mask) / 2
    if distractor_mask is not None and distractor_mask.any():
        scores["target_never"] = float(np.count_nonzero(target_mask & distractor_mask) > half_area)
    is_scored = np.ones_like(target_mask) if ignore is None else ~ignore
    scored_target = target_mask & is_scored
    if instances is not None and true_mask.any() and np.count_nonzero(scored_target) >= half_area:
        ids, intersections = np.unique(instances[scored_target & true_mask], return_counts=True)
        true_object = instances == ids[intersections.argmax()] if len(ids) else true_mask
        iou = compute_overlap(scored_target, true_object & is_scored).iou
        scores["target_whole"] = float(iou >= MIN_TARGET_IOU)
    return scores


def _renumber_labels(labels: np.ndarray, ignore: np.ndarray | None) -> np.ndarray:
    """Return consecutive labels from 1 in the same order, with 0 on ignored pixels."""
    is_labelled = labels > 0 if ignore is None else (labels > 0) & ~ignore
    renumbered = np.zeros(labels.shape, np.uint16)
    values = labels[is_labelled]
    renumbered[is_labelled] = np.searchsorted(np.unique(values), values) + 1
    return renumbered


def _count_label_pairs(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Return the pixel count of each pair of labels, except that of the two backgrounds."""
    row_count, column_count = int(predicted.max()) + 1, int(true.max()) + 1
    is_foreground = (predicted > 0) | (true > 0)
    pair_indices = predicted[is_foreground].astype(np.int64) * column_count + true[is_foreground]
    counts = np.bincount(pair_indices, minlength=row_count * column_count)
    return counts.reshape(row_count, column_count)


def _compute_boundary_f(
    predicted: np.ndarray, true: np.ndarray, matches: list[tuple[int, int]]
) -> float:
    """`matches` holds pairs of a predicted and a true label, each less 1."""
    radius = math.ceil(BOUNDARY_TOLERANCE * math.hypot(*predicted.shape))
    offsets = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    disc = (np.hypot(*offsets) <= radius).view(np.uint8)
    predicted_windows, true_windows = find_objects(predicted), find_objects(true)
    correct_count = recalled_count = 0
    for predicted_index, true_index in matches:
        windows = [predicted_windows[predicted_index], true_windows[true_index]]
        window = _merge_windows(windows, margin=radius + 1)
        predicted_boundary = _find_boundary(predicted[window] == predicted_index + 1)
        true_boundary = _find_boundary(true[window] == true_index + 1)
        correct_count += int(np.count_nonzero(predicted_boundary & cv2.dilate(true_boundary, disc)))
        recalled_count += int(
            np.count_nonzero(true_boundary & cv2.dilate(predicted_boundary, disc))
        )
    precision = compute_ratio(correct_count, _count_boundary_pixels(predicted, predicted_windows))
    recall = compute_ratio(recalled_count, _count_boundary_pixels(true, true_windows))
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _count_boundary_pixels(labels: np.ndarray, windows: list[Window]) -> int:
    return sum(
        int(np.count_nonzero(_find_boundary(labels[_merge_windows([window], margin=1)] == label)))
        for label, window in enumerate(windows, 1)
    )


def _merge_windows(windows: list[Window], margin: int) -> Window:
    rows, columns = (
        slice(max(min(s.start for s in spans) - margin, 0), max(s.stop for s in spans) + margin)
        for spans in zip(*windows, strict=True)
    )
    return rows, columns


def _find_boundary(mask: np.ndarray) -> np.ndarray:
    """Return uint8: 1 where a pixel differs from its right, lower or lower right neighbour."""
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_GRADIENT, np.ones((2, 2)), anchor=(0, 0))
