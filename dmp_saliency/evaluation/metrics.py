"""Defines every metric: its key in metrics.json, its caption, and its aggregation over frames."""

from collections.abc import Callable, Sequence
from statistics import fmean, median
from typing import NamedTuple

import numpy as np


class Metric(NamedTuple):
    """One row of the report."""

    caption: str
    aggregate: Callable[[Sequence[float]], float] | None = fmean
    """None if the metric is not computed from a per-frame column."""
    column: str = ""
    """The key of the per-frame values, if it differs from the metric's own."""
    is_fraction: bool = False
    """Whether it is displayed as a percentage."""


def _compute_p95(values: Sequence[float]) -> float:
    return float(np.percentile(values, 95))


def _compute_nonzero_fraction(values: Sequence[float]) -> float:
    return fmean(map(bool, values))


HEADLINE_METRICS = {
    "target_whole": Metric("Target is one whole object", is_fraction=True),
    "target_never": Metric("Target is a robot or a person, if one is in view", is_fraction=True),
    "found_share": Metric("Object recall", None, is_fraction=True),
    "phantom": Metric("False-positive objects", sum),
    "never_marked": Metric("Robot and person pixels in the mask", is_fraction=True),
    "false_alarm_worst": Metric(
        "False-positive pixels, worst empty frame", max, "false_alarm", is_fraction=True
    ),
    "iou": Metric("Mask IoU"),
    "target_switches": Metric("Target switches in a static scene", sum),
    "id_switches": Metric("Id switches in a static scene", sum),
    "pose_jitter_mm_worst": Metric("Target pose jitter, maximum (mm)", max, "pose_jitter_mm"),
    "grasp_jitter_mm_worst": Metric("Target grasp jitter, maximum (mm)", max, "grasp_jitter_mm"),
}
SIGNAL_METRICS = {
    "faults": Metric("Invalid frames", None),
    "frames_with_3d": Metric("Frames with 3D results", fmean, "has_3d", is_fraction=True),
    "frames_with_target": Metric("Frames with a target", fmean, "has_target", is_fraction=True),
    "target_has_grasp": Metric("Targets with a grasp", is_fraction=True),
    "low_quality_targets": Metric(
        "Targets with a mask quality under 0.5", fmean, "has_low_quality_target", is_fraction=True
    ),
    "mask_confidence": Metric("Mask confidence (the model's expected IoU)"),
    "object_flicker": Metric("Frames in which an object flickers", is_fraction=True),
    "id_flicker": Metric("Frames in which an id changes", is_fraction=True),
    "unsegmented_frames": Metric(
        "Frames with an unsegmented thing", _compute_nonzero_fraction, "unsegmented_count", True
    ),
}
DETAIL_METRICS = {
    "frames": Metric("Frames", len, "marked"),
    "labelled_frames": Metric("Labelled frames", len, "iou"),
    "empty_frames": Metric("Frames labelled as empty", len, "false_alarm"),
    "still_frames": Metric("Static frames", len, "id_switches"),
    "consecutive_frames": Metric("Frames that continue the previous one", len, "object_flicker"),
    "object_count_min": Metric("Objects in a frame, minimum", min, "object_count"),
    "object_count_max": Metric("Objects in a frame, maximum", max, "object_count"),
    "mask_quality": Metric("Mask quality, mean by area"),
    "quality_correlation": Metric("Rank correlation of mask quality with overlap F", None),
    "confidence_correlation": Metric("Rank correlation of mask confidence with IoU", None),
    "targets_scored": Metric("Scored targets", len, "target_whole"),
    "objects": Metric("Labelled objects", sum),
    **{name: Metric(f"Objects {name}", sum) for name in ("found", "missed", "merged", "split")},
    "instance_f": Metric("Object overlap F"),
    "boundary_f": Metric("Object boundary F"),
    "above_75": Metric("Objects with an overlap F above 75%", is_fraction=True),
    "iou_with_objects": Metric("IoU on frames with objects"),
    "iou_with_depth": Metric("IoU on pixels with depth"),
    "precision": Metric("Precision"),
    "recall": Metric("Recall"),
    "false_alarm_mean": Metric(
        "False-positive pixels, mean of empty frames", fmean, "false_alarm", is_fraction=True
    ),
    "pose_jitter_mm": Metric("Target pose jitter, mean (mm)"),
    "grasp_jitter_mm": Metric("Target grasp jitter, mean (mm)"),
    "stability": Metric("IoU with the previous mask"),
    "valid_depth": Metric("Pixels with depth", is_fraction=True),
    "pairing_rate": Metric("Colour images paired", None, is_fraction=True),
    "stamp_skew_ms": Metric("Stamp skew, mean (ms)", None),
    "stamp_skew_ms_worst": Metric("Stamp skew, maximum (ms)", None),
    "latency_ms": Metric("Frame to mask latency, median (ms)", median),
    "latency_ms_p95": Metric(
        "Frame to mask latency, 95th percentile (ms)", _compute_p95, "latency_ms"
    ),
}
PUBLISHED_METRICS = {
    "s_measure": Metric("S-measure", None),
    "mae": Metric("MAE", None),
    "f_weighted": Metric("F-measure, weighted", None),
    **{
        f"{measure}_{variant}": Metric(f"{measure.upper()}-measure, {variant}", None)
        for measure in "fe"
        for variant in ("max", "mean", "adaptive")
    },
}
METRICS = SIGNAL_METRICS | HEADLINE_METRICS | DETAIL_METRICS | PUBLISHED_METRICS


def format_metric(key: str, value: float | None) -> str:
    """Return the display text of a metric's value, which is empty for None."""
    if value is None:
        return ""
    if METRICS[key].is_fraction:
        return f"{value:.1%}"
    return str(value) if isinstance(value, int) else f"{value:.3f}"
