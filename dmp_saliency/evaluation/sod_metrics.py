"""The metrics of salient object detection, by its protocol, which normalises each map to 0..1.

All but weighted F depend only on the histograms of grey levels inside and outside the ground
truth. Using those is many times as fast as PySODMetrics, which the tests compare against.

Throughout, `counts` is the result of `count_levels`, and `values` is (256,): the normalised value
of each grey level.
"""

import cv2
import numpy as np

EPSILON = np.spacing(1)
F_BETA_SQUARED = 0.3
FULL_WEIGHT_DISTANCE_PX = 150
"""Beyond this distance from every object, a false positive's weight is 2 to within 1e-9."""
BLUR_SIZE, BLUR_SIGMA, WEIGHT_HALVING_DISTANCE_PX = (7, 7), 5, 5
"""As in the definition of weighted F."""
BLUR_REACH_PX = 4.3
"""The blur kernel's half diagonal, rounded up."""
CHUNK_SIZE = 2**20
"""Pixels per step of a sum, which bounds the memory for large images."""


class SodMetrics:
    """MAE and the S, F, weighted F and E measures, as means over frames."""

    def __init__(self, weighted_beta_squared: float = 1.0) -> None:
        self._weighted_beta_squared = weighted_beta_squared
        self._sums: dict[str, np.ndarray | float] = {}
        self._frame_count = 0

    def add_frame(self, probability: np.ndarray, true_mask: np.ndarray) -> None:
        """Score one uint8 (H, W) map against a bool mask."""
        counts = count_levels(probability, true_mask)
        histogram, true_area, pixel_count = counts.sum(axis=0), counts[1].sum(), true_mask.size
        levels = np.arange(256) / 255
        low, high = levels[np.flatnonzero(histogram)[[0, -1]]]
        values = ((levels - low) / (high - low)).clip(0, 1) if high > low else levels

        # The columns are the 256 fixed thresholds, and then the adaptive one.
        adaptive_threshold = min(2 * (histogram @ values) / pixel_count, 1)
        passes_fixed = (values * 255).astype(int)[:, None] >= np.arange(256)
        passes = np.column_stack([passes_fixed, values >= adaptive_threshold])
        false_positives, true_positives = counts @ passes
        precision = true_positives / np.maximum(true_positives + false_positives, 1)
        recall = true_positives / max(true_area, 1)
        metrics = {
            "mae": (counts[0] @ values + counts[1] @ (1 - values)) / pixel_count,
            "s_measure": _compute_s_measure(probability, true_mask, counts, values),
            "f": _compute_f_score(precision, recall, F_BETA_SQUARED),
            "f_weighted": _compute_weighted_f(
                probability, true_mask, values, self._weighted_beta_squared
            ),
            "e": _compute_e_measure(true_positives, false_positives, true_area, pixel_count),
        }
        self._sums = {name: self._sums.get(name, 0.0) + value for name, value in metrics.items()}
        self._frame_count += 1

    def compute_results(self) -> dict[str, float]:
        """Return the metrics by their keys in metrics.json."""
        means = {name: np.asarray(total) / self._frame_count for name, total in self._sums.items()}
        for name in "f", "e":
            curve = means.pop(name)
            means |= {
                f"{name}_max": curve[:-1].max(),
                f"{name}_mean": curve[:-1].mean(),
                f"{name}_adaptive": curve[-1],
            }
        return {name: float(value) for name, value in means.items()}


def count_levels(probability: np.ndarray, true_mask: np.ndarray) -> np.ndarray:
    """Return (2, 256): the histograms of a uint8 map outside and inside `true_mask`."""
    counts = np.zeros((2, 256))
    if not true_mask.size:
        return counts
    # In strips, as OpenCV's counts are float32, which is exact only up to 2^24.
    strip_height = max(1, 2**24 // true_mask.shape[1])
    for top in range(0, len(true_mask), strip_height):
        rows = slice(top, top + strip_height)
        channels = [true_mask.view(np.uint8)[rows], probability[rows]]
        counts += cv2.calcHist(channels, [0, 1], None, [2, 256], [0, 2, 0, 256])
    return counts


def _compute_f_score(
    precision: np.ndarray | float, recall: np.ndarray | float, beta_squared: float
) -> np.ndarray:
    return np.asarray(
        (1 + beta_squared) * precision * recall / (beta_squared * precision + recall + EPSILON)
    )


def _compute_e_measure(
    true_positives: np.ndarray, false_positives: np.ndarray, true_area: float, pixel_count: int
) -> np.ndarray:
    """Return the enhanced alignment measure (Fan et al., 2018) at each threshold."""
    predicted_area, normaliser = true_positives + false_positives, pixel_count - 1 + EPSILON
    if true_area in (0, pixel_count):
        correct_area = predicted_area if true_area else pixel_count - predicted_area
        return np.asarray(correct_area / normaliser)
    confusion_counts = {
        (1, 1): true_positives,
        (1, 0): false_positives,
        (0, 1): true_area - true_positives,
        (0, 0): pixel_count - true_area - false_positives,
    }
    total = np.zeros_like(true_positives)
    for (prediction, label), count in confusion_counts.items():
        prediction_bias = prediction - predicted_area / pixel_count
        label_bias = label - true_area / pixel_count
        alignment = (
            2 * prediction_bias * label_bias / (prediction_bias**2 + label_bias**2 + EPSILON)
        )
        total += count * (1 + alignment) ** 2 / 4
    return total / normaliser


def _compute_s_measure(
    probability: np.ndarray, true_mask: np.ndarray, counts: np.ndarray, values: np.ndarray
) -> float:
    """Return the structure measure (Fan et al., 2017): the mean of an object and a region term."""
    areas = counts.sum(axis=1)
    if not areas.all():
        errors = np.abs(values - bool(areas[1]))
        return float(1 - errors @ counts.sum(axis=0) / true_mask.size)
    object_term = 0.0
    for histogram, area, agreement in zip(counts, areas, (1 - values, values), strict=True):
        mean = histogram @ agreement / area
        deviation = np.sqrt(histogram @ (agreement - mean) ** 2 / max(area - 1, 1))
        object_term += area * 2 * mean / (mean**2 + 1 + deviation)
    moments = cv2.moments(true_mask.view(np.uint8), binaryImage=True)
    split_x, split_y = (round(moments[name] / moments["m00"]) + 1 for name in ("m10", "m01"))
    region_term = sum(
        _compute_weighted_ssim(count_levels(probability[y, x], true_mask[y, x]), values)
        for y in (slice(split_y), slice(split_y, None))
        for x in (slice(split_x), slice(split_x, None))
    )
    return max(0.0, (object_term + region_term) / 2 / true_mask.size)


def _compute_weighted_ssim(counts: np.ndarray, values: np.ndarray) -> float:
    """Return a quadrant's SSIM multiplied by its area."""
    area, histogram = counts.sum(), counts.sum(axis=0)
    if not area:
        return 0.0
    map_mean, label_mean = histogram @ values / area, counts[1].sum() / area
    map_deviations, label_deviations = values - map_mean, np.array([0, 1]) - label_mean
    covariance = label_deviations @ counts @ map_deviations
    variance_sum = histogram @ map_deviations**2 + counts.sum(axis=1) @ label_deviations**2
    numerator = 4 * map_mean * label_mean * covariance
    denominator = (map_mean**2 + label_mean**2) * variance_sum
    return float(area * (numerator / denominator if denominator > 1e-12 else 1))


def _compute_weighted_f(
    probability: np.ndarray, true_mask: np.ndarray, values: np.ndarray, beta_squared: float
) -> float:
    """Return the weighted F-measure (Margolin et al., 2014)."""
    if not true_mask.any():
        return 0.0
    left, top, width, height = cv2.boundingRect(true_mask.view(np.uint8))
    margin = FULL_WEIGHT_DISTANCE_PX
    window = (
        slice(max(top - margin, 0), top + height + margin),
        slice(max(left - margin, 0), left + width + margin),
    )
    background_histogram = count_levels(probability, true_mask)[0]
    probability, true_mask = (np.ascontiguousarray(i[window]) for i in (probability, true_mask))
    distant_histogram = background_histogram - count_levels(probability, true_mask)[0]

    distances = cv2.distanceTransform(
        (~true_mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE
    )
    false_positives = 2 * distant_histogram @ values
    false_positives += _sum_weighted_false_positives(probability, true_mask, values, distances)
    is_rim = (distances < BLUR_REACH_PX) & ~true_mask
    del distances
    false_negatives = _sum_smoothed_false_negatives(probability, true_mask, values, is_rim)
    true_area = np.count_nonzero(true_mask)
    true_positives = true_area - false_negatives
    precision = true_positives / (true_positives + false_positives + EPSILON)
    return float(_compute_f_score(precision, true_positives / true_area, beta_squared))


def _sum_weighted_false_positives(
    probability: np.ndarray, true_mask: np.ndarray, values: np.ndarray, distances: np.ndarray
) -> float:
    """A false positive's weight grows from 1 to 2 with its distance from the nearest object."""
    is_nonzero = cv2.LUT(probability, (values > 0).view(np.uint8)).view(bool)
    indices = np.flatnonzero(is_nonzero & ~true_mask)
    total = 0.0
    for chunk in np.array_split(indices, len(indices) // CHUNK_SIZE + 1):
        weights = 2 - 0.5 ** (distances.take(chunk) / WEIGHT_HALVING_DISTANCE_PX)
        total += values.take(probability.take(chunk)) @ weights
    return total


def _sum_smoothed_false_negatives(
    probability: np.ndarray, true_mask: np.ndarray, values: np.ndarray, is_rim: np.ndarray
) -> float:
    """An object pixel's error is the lesser of its own and its neighbourhood's mean.

    `is_rim` marks the background within the blur's reach, which takes the error of the nearest
    object pixel.
    """
    radius = int(BLUR_REACH_PX)
    errors = np.pad(cv2.LUT(probability, (1 - values).astype(np.float32)), radius)
    is_object, rim_indices = np.pad(true_mask, radius), np.flatnonzero(np.pad(is_rim, radius))
    span = range(-radius, radius + 1)
    # Nearest offsets first.
    for _, dx, dy in sorted((dx**2 + dy**2, dx, dy) for dx in span for dy in span):
        source_indices = rim_indices + dy * errors.shape[1] + dx
        has_source = is_object.take(source_indices)
        errors.put(rim_indices[has_source], errors.take(source_indices[has_source]))
        rim_indices = rim_indices[~has_source]
    smoothed_errors = cv2.GaussianBlur(errors, BLUR_SIZE, BLUR_SIGMA)
    return float(np.minimum(smoothed_errors[is_object], errors[is_object]).sum(dtype=float))
