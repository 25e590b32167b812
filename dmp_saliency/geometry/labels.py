"""Operations on label images: (h, w) integers, with 0 for the background."""

import math

import cv2
import numpy as np


def count_label_pixels(labels: np.ndarray) -> np.ndarray:
    """Return the pixel count of each label, indexed by label. The background's entry is 0."""
    return np.bincount(labels[labels > 0], minlength=1)


def remove_small_labels(labels: np.ndarray, min_pixel_count: float) -> np.ndarray:
    """Return `labels` with 0 in place of each label with fewer than `min_pixel_count` pixels."""
    return np.asarray(labels * (count_label_pixels(labels) >= min_pixel_count).take(labels))


def group_pixels_by_label(labels: np.ndarray) -> dict[int, np.ndarray]:
    """Return the ascending flat pixel indices of each label below 65,536, in the labels' order."""
    pixel_indices = np.flatnonzero(labels > 0)
    pixel_labels = labels.take(pixel_indices).astype(np.uint16)  # 16 bits select radix sort
    pixel_indices = pixel_indices.take(np.argsort(pixel_labels, kind="stable"))
    counts = np.bincount(pixel_labels)
    ends = np.cumsum(counts)
    return {
        label: pixel_indices[ends[label] - counts[label] : ends[label]]
        for label in np.flatnonzero(counts).tolist()
    }


def renumber_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return int32 labels that are consecutive from 1, and the (N,) old value of each."""
    is_used = count_label_pixels(labels) > 0
    return np.cumsum(is_used, dtype=np.int32).take(labels), np.flatnonzero(is_used)


def find_label_borders(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays of flat indices: the pairs of 4-connected pixels whose labels differ."""
    width, flat_labels = labels.shape[1], labels.ravel()
    left = np.flatnonzero(flat_labels[:-1] != flat_labels[1:])
    left = left[left % width != width - 1]
    upper = np.flatnonzero(flat_labels[:-width] != flat_labels[width:])
    return np.concatenate([left, upper]), np.concatenate([left + 1, upper + width])


def compute_contact_fractions(labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return, indexed by label, the fraction of each outline that borders on another label."""
    first, second = (labels.take(pixel_indices) for pixel_indices in find_label_borders(labels))
    own_labels, other_labels = np.concatenate([first, second]), np.concatenate([second, first])
    outline_lengths = np.bincount(own_labels, minlength=label_count + 1)
    contact_lengths = np.bincount(own_labels[other_labels > 0], minlength=label_count + 1)
    return np.asarray(contact_lengths / np.maximum(outline_lengths, 1))


def grow_labels(seeds: np.ndarray, mask: np.ndarray, max_distance: float = math.inf) -> np.ndarray:
    """Flood the unlabelled pixels of a bool `mask` from `seeds`, breadth first.

    Labels spread through the mask only, so none crosses a gap. Pixels that they do not reach
    within `max_distance` steps stay 0.
    """
    labels = cv2.copyMakeBorder(seeds, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    is_pending = np.zeros(labels.shape, bool)
    np.logical_and(mask, seeds == 0, out=is_pending[1:-1, 1:-1])
    width = labels.shape[1]
    # The last write to a pixel wins, so the four nearer neighbours come last.
    offsets = np.array([-width - 1, -width + 1, width - 1, width + 1, -width, width, -1, 1])
    is_adjacent = cv2.dilate(is_pending.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    frontier, distance = np.flatnonzero(is_adjacent), 0
    frontier = frontier[labels.take(frontier) > 0]
    while len(frontier) and distance < max_distance:
        distance += 1
        neighbours = (frontier + offsets[:, None]).ravel()
        reached = np.flatnonzero(is_pending.take(neighbours))
        targets = neighbours.take(reached)
        labels.put(targets, labels.take(frontier.take(reached % len(frontier))))
        is_pending.put(targets, False)
        targets.sort()
        frontier = targets[np.flatnonzero(np.diff(targets, prepend=-1))]
    return np.ascontiguousarray(labels[1:-1, 1:-1])
