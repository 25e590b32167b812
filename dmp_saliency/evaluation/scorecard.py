"""Accumulates one method's per-frame metrics, and thumbnails of its worst frames."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dmp_saliency.evaluation.galleries import Gallery, Thumbnails
from dmp_saliency.evaluation.metrics import METRICS
from dmp_saliency.evaluation.objects import score_objects, score_target
from dmp_saliency.evaluation.overlap import compute_overlap, compute_ratio
from dmp_saliency.evaluation.signal_monitor import SignalMonitor
from dmp_saliency.evaluation.sod_metrics import SodMetrics, count_levels
from dmp_saliency.evaluation.stability import describe_events
from dmp_saliency.evaluation.thumbnails import render_thumbnails
from dmp_saliency.frame import InvalidFrame
from dmp_saliency.io.labels import GroundTruth
from dmp_saliency.outputs.images import IMAGES
from dmp_saliency.results import Analysis

WORST_FRAME_COUNT = 8
MIN_CORRELATION_FRAME_COUNT = 10
CORRELATED_COLUMNS = {
    "quality_correlation": ("mask_quality", "instance_f"),
    "confidence_correlation": ("mask_confidence", "iou_with_objects"),
}
"""Each label-free signal, with the labelled metric that it estimates."""
FALSE_POSITIVE_SEVERITY = 50
"""Per fraction of an empty frame: marking 2% of it ranks like an IoU of 0."""
DISTRACTOR_TARGET_SEVERITY, PARTIAL_TARGET_SEVERITY = 2, 0.3
"""In units of lost IoU."""
Row = dict[str, Any]
"""One frame's name and metrics."""


class Scorecard:
    """One method's metrics. `with_sod_metrics` adds the published saliency metrics."""

    def __init__(self, name: str, with_sod_metrics: bool = True) -> None:
        self.name = name
        self.rows: list[Row] = []
        self.faults: list[InvalidFrame] = []
        self._sod_metrics = SodMetrics() if with_sod_metrics else None
        self._curve_sums = np.zeros((3, 255))
        self.signal_monitor = SignalMonitor()
        self.error_gallery = Gallery(WORST_FRAME_COUNT)
        """The worst labelled frames."""

    def add_analysis(
        self, analysis: Analysis, ground_truth: GroundTruth | None, latency_s: float
    ) -> None:
        """Score a pipeline's results. `latency_s` is the time from the frame to its mask."""
        mask = analysis.mask
        row: Row = {"name": analysis.frame.name, "latency_ms": 1000 * latency_s}
        row |= self.signal_monitor.measure_frame(analysis)
        if analysis.frame.depth is not None:
            row |= _score_valid_depth(analysis, ground_truth)
        if ground_truth:
            row |= self._score_mask(mask, IMAGES["probability"](analysis), ground_truth)
            row |= score_target(analysis.target_mask, ground_truth)
            if ground_truth.instances is not None:
                row |= score_objects(analysis.labels, ground_truth.instances, ground_truth.ignore)
        self._add_row(row, mask, partial(render_thumbnails, mask, ground_truth, analysis))

    def add_map(
        self, name: str, probability: np.ndarray, threshold: float, ground_truth: GroundTruth
    ) -> None:
        """Score an external method's uint8 (H, W) saliency map. `threshold` is in 0..1."""
        mask = probability > 255 * threshold
        row = {"name": name, **self._score_mask(mask, probability, ground_truth)}
        self._add_row(row, mask, partial(render_thumbnails, mask, ground_truth, None))

    def get_column(self, key: str) -> list[Any]:
        """Return the values of `key` in the frames that have it."""
        return [row[key] for row in self.rows if key in row]

    @property
    def curves(self) -> np.ndarray:
        """(3, 255): the mean IoU, precision and recall at each grey-level threshold."""
        return self._curve_sums / max(1, len(self.get_column("iou")))

    def compute_metrics(self) -> dict[str, float]:
        """Return the aggregated metrics. Frame counts are always present, others if measured."""
        metrics: dict[str, float] = {"faults": len(self.faults)}
        for key, metric in METRICS.items():
            values = self.get_column(metric.column or key)
            if metric.aggregate and (values or metric.aggregate is len):
                metrics[key] = metric.aggregate(values)
        if "objects" in metrics:
            metrics["found_share"] = compute_ratio(metrics["found"], metrics["objects"])
        if self._sod_metrics and metrics["labelled_frames"]:
            metrics |= self._sod_metrics.compute_results()
        return metrics | self._correlate_signals()

    def list_events(self) -> list[dict[str, str]]:
        """Return each switch and each large jitter in a static scene, with its frame's name."""
        return [
            {"frame": row["name"], "event": event}
            for row in self.rows
            for event in describe_events(row)
        ]

    def _correlate_signals(self) -> dict[str, float]:
        correlations = {}
        for key, columns in CORRELATED_COLUMNS.items():
            rows = [row for row in self.rows if row.keys() >= set(columns)]
            samples = np.array([[row[column] for column in columns] for row in rows])
            if len(rows) >= MIN_CORRELATION_FRAME_COUNT and np.ptp(samples, axis=0).all():
                from scipy.stats import spearmanr  # slow to import

                correlations[key] = float(spearmanr(samples)[0])
        return correlations

    def _score_mask(
        self, mask: np.ndarray, probability: np.ndarray, ground_truth: GroundTruth
    ) -> Row:
        """Return one frame's pixel metrics, and add it to the curves and the published metrics."""
        scored_mask, true_mask = mask, ground_truth.mask
        if ground_truth.ignore is not None:
            scored_mask, true_mask, probability = (
                image * ~ground_truth.ignore for image in (mask, true_mask, probability)
            )
        row = compute_overlap(scored_mask, true_mask)._asdict()
        if true_mask.any():
            row["iou_with_objects"] = row["iou"]
        else:
            row["false_alarm"] = np.count_nonzero(scored_mask) / mask.size
        if ground_truth.never is not None and ground_truth.never.any():
            row["never_marked"] = compute_overlap(mask, ground_truth.never).recall
        if self._sod_metrics:
            self._sod_metrics.add_frame(probability, true_mask)
        self._curve_sums += _compute_threshold_curves(probability, true_mask)
        return row

    def _add_row(self, row: Row, mask: np.ndarray, render: Callable[[], Thumbnails]) -> None:
        row["marked"] = np.count_nonzero(mask) / mask.size
        self.rows.append(row)
        if "iou" in row:
            severity, description = _compute_severity(row), _describe_errors(row)
            self.error_gallery.offer_frame(severity, row["name"], description, render)


def _describe_errors(row: Row) -> str:
    errors = []
    if row.get("target_never"):
        errors.append("the target is a robot or a person")
    if row.get("target_whole") == 0:
        errors.append("the target is not one whole object")
    if "false_alarm" in row:
        errors.append(f"the frame is empty, and {row['false_alarm']:.1%} of it is in the mask")
    elif "iou" in row:
        errors.append(f"IoU {row['iou']:.3f}")
    errors += [
        f"{row[key]} {key}" for key in ("missed", "merged", "split", "phantom") if row.get(key)
    ]
    return "; ".join(errors)


def _score_valid_depth(analysis: Analysis, ground_truth: GroundTruth | None) -> Row:
    has_depth = analysis.depth > 0
    row = {"valid_depth": float(np.count_nonzero(has_depth) / has_depth.size)}
    if ground_truth:
        is_scored = has_depth if ground_truth.ignore is None else has_depth & ~ground_truth.ignore
        overlap = compute_overlap(analysis.mask & is_scored, ground_truth.mask & is_scored)
        row["iou_with_depth"] = overlap.iou
    return row


def _compute_severity(row: Row) -> float:
    mask_error = 1 - row["iou"]
    if "false_alarm" in row:
        mask_error = min(1.0, FALSE_POSITIVE_SEVERITY * row["false_alarm"])
    distractor_error = DISTRACTOR_TARGET_SEVERITY * row.get("target_never", 0)
    target_error = PARTIAL_TARGET_SEVERITY * (1 - row.get("target_whole", 1))
    return float(mask_error + distractor_error + target_error)


def _compute_threshold_curves(probability: np.ndarray, true_mask: np.ndarray) -> np.ndarray:
    counts = count_levels(probability, true_mask)
    counts_above = counts.sum(axis=1, keepdims=True) - np.cumsum(counts, axis=1)[:, :-1]
    false_positives, true_positives = counts_above
    true_area = np.full_like(true_positives, counts[1].sum())
    union, predicted_area = false_positives + true_area, false_positives + true_positives
    denominators = np.stack([union, predicted_area, true_area])
    return np.where(denominators > 0, true_positives / np.maximum(denominators, 1), 1.0)
