"""The downsampled grid on which objects are computed, so that every camera costs the same."""

from functools import lru_cache

import cv2
import numpy as np

from dmp_saliency.geometry.labels import grow_labels

GRID_PIXEL_COUNT = 320 * 240
"""Approximate size of the grid. More pixels resolve smaller objects and cost more time."""
GOLDEN_RATIO_CONJUGATE = 0.618034


def compute_grid_stride(shape: tuple[int, ...]) -> int:
    """Return the image pixels per grid pixel, along one axis, for an image of `shape`."""
    return max(1, round((shape[0] * shape[1] / GRID_PIXEL_COUNT) ** 0.5))


def downsample_to_grid(image: np.ndarray) -> np.ndarray:
    """Return a copy of every stride-th row and column of an (H, W) or (H, W, C) image."""
    stride = compute_grid_stride(image.shape)
    if image.ndim == 2 or stride == 1:
        return image[::stride, ::stride].copy()
    # Five times as fast as a strided copy, which moves a pixel's channels one by one.
    return image[::stride].take(np.arange(0, image.shape[1], stride), axis=1)


def upsample_from_grid(
    coarse: np.ndarray, shape: tuple[int, ...], stride: int = 0, centred: bool = False
) -> np.ndarray:
    """Enlarge a downsampled image to `shape`. `stride` 0 is that of `downsample_to_grid`.

    With `centred`, a pixel takes the nearest sample; otherwise the one above and to its left.
    """
    stride = stride or compute_grid_stride(shape)
    shift = stride // 2 if centred else 0
    coarse = cv2.copyMakeBorder(coarse, 0, 1, 0, 1, cv2.BORDER_REPLICATE)
    wide = cv2.resize(coarse, None, fx=stride, fy=1, interpolation=cv2.INTER_NEAREST)
    enlarged = wide.repeat(stride, axis=0)
    return enlarged[shift : shift + shape[0], shift : shift + shape[1]]


def fill_from_nearest(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give every pixel the value of the nearest pixel where `known` is true. Both are (h, w)."""
    if not known.any():
        return values
    _, nearest = cv2.distanceTransformWithLabels(
        (~known).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    # OpenCV numbers the known pixels from 1, in row-major order.
    return np.asarray(values[known].take(nearest - 1))


def upsample_labels(grid_labels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return uint16 (H, W) labels for a bool (H, W) `mask`, from uint16 labels on the grid.

    A pixel takes the label of the nearest grid pixel that the mask connects it to, or 0.
    """
    stride = compute_grid_stride(mask.shape)
    if stride == 1:
        return np.asarray(grid_labels * mask)
    # A block of stride x stride pixels that lies wholly in the mask is connected to its sample.
    block = np.ones((stride, stride), np.uint8)
    is_block_full = downsample_to_grid(cv2.erode(mask.view(np.uint8), block, anchor=(0, 0)))
    labels = upsample_from_grid(grid_labels * is_block_full, mask.shape)
    labels[::stride, ::stride] = grid_labels
    return grow_labels(labels, mask, max_distance=2 * stride)


def subsample_rows(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spread rows of `values`."""
    return values if len(values) <= max_count else resample_rows(values, max_count)


def resample_rows(values: np.ndarray, count: int) -> np.ndarray:
    """Return exactly `count` evenly spread rows of a non-empty array, repeated if necessary."""
    return values.take((_create_sample_positions(count) * len(values)).astype(np.intp), axis=0)


@lru_cache(maxsize=32)
def _create_sample_positions(count: int) -> np.ndarray:
    """Return `count` ascending positions in 0..1."""
    steps = np.arange(count)
    # The low-discrepancy jitter prevents aliasing with the rows of an image.
    jitter = steps * GOLDEN_RATIO_CONJUGATE % 1
    return np.asarray((steps + jitter) / count)
