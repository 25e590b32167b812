"""Per-frame signals that need no labels, and the deployment checks on their aggregates."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dmp_saliency.evaluation.requirements import Requirement
from dmp_saliency.results import Analysis

MIN_TARGET_QUALITY = 0.5
"""Below this `mask_quality`, a target is counted as probably not one whole object."""
MIN_VIDEO_FRACTION = 0.25
"""Of the frames, which must continue the previous one for the flicker checks to apply."""
REASON_TITLES = {
    "why_no_3d": "No 3D results",
    "why_no_target": "No target",
    "why_no_grasp": "Target without a grasp",
}
"""By the key of the per-frame reason."""
DEPLOYMENT_CHECKS = {
    "faults<1": "Fix the causes that are listed for the invalid frames.",
    "frames_with_3d>=99%": "Fix the reasons that are listed for frames without 3D results.",
    "frames_with_target>0%": "Check the workspace settings, and record a scene with objects.",
    "target_has_grasp>=90%": "Compare the listed reasons with the gripper's parameters.",
    "low_quality_targets<=10%": "Objects are merged or split: separate them, or fine-tune.",
    "mask_confidence>=0.85": "The model is uncertain: improve the view, or fine-tune.",
    "object_flicker<=5%": "Exclude what flickers with the workspace settings, or fine-tune.",
    "id_flicker<=1%": "With a moving camera, record TF and set target_frame.",
    "unsegmented_frames<=10%": "If the marked things should be picked, fine-tune.",
}
"""Conditions in the syntax of --require, each with the remedy for its failure."""


class CheckResult(NamedTuple):
    """The outcome of one of `DEPLOYMENT_CHECKS`."""

    key: str
    expression: str
    status: str
    """'pass', 'fail' or 'not measured'."""
    remedy: str


class ReasonCount(NamedTuple):
    """How many frames lack a result for one reason."""

    result: str
    reason: str
    frame_count: int


def measure_signals(analysis: Analysis) -> dict[str, Any]:
    """Return one frame's object count, quality estimates, and the reasons for missing results."""
    objects, target = analysis.objects, analysis.target
    signals: dict[str, Any] = {
        "object_count": len(objects),
        "has_3d": float(not analysis.why_no_3d),
        "has_target": float(target is not None),
    }
    if objects:
        qualities, areas = zip(*((r.mask_quality, r.area_fraction) for r in objects), strict=True)
        signals["mask_quality"] = float(np.average(qualities, weights=areas))
        signals["mask_confidence"] = _compute_expected_iou(analysis.mask, analysis.probability)
    if analysis.why_no_3d:
        signals["why_no_3d"] = analysis.why_no_3d
    if analysis.why_no_target:
        signals["why_no_target"] = analysis.why_no_target.value
    if target:
        signals["has_low_quality_target"] = float(target.mask_quality < MIN_TARGET_QUALITY)
    if target and not analysis.why_no_3d:
        reason = analysis.get_grasp_result(target.id).reason
        signals["target_has_grasp"] = float(reason is None)
        if reason:
            signals["why_no_grasp"] = reason.value
    return signals


def count_reasons(rows: Iterable[Mapping[str, Any]]) -> list[ReasonCount]:
    """Count the frames by their reasons for a missing result, most frequent first."""
    counts: Counter[tuple[str, str]] = Counter()
    examples: dict[tuple[str, str], str] = {}
    for row in rows:
        for key in filter(row.__contains__, REASON_TITLES):
            category = key, categorize_reason(row[key])
            counts[category] += 1
            examples.setdefault(category, row[key])
    return [
        ReasonCount(REASON_TITLES[category[0]], examples[category], count)
        for category, count in counts.most_common()
    ]


def categorize_reason(reason: str) -> str:
    """Return `reason` without its numbers, which differ from frame to frame."""
    return re.sub(r"[-\d.]+", "", reason)


def run_deployment_checks(metrics: Mapping[str, float]) -> list[CheckResult]:
    """Evaluate `DEPLOYMENT_CHECKS` on a scorecard's metrics."""
    # A few similar frames in a set of unrelated ones say nothing about flicker.
    is_video = metrics["consecutive_frames"] >= MIN_VIDEO_FRACTION * (metrics["frames"] - 1)
    measured_keys = metrics.keys() - (() if is_video else ("object_flicker", "id_flicker"))
    results = []
    for expression, remedy in DEPLOYMENT_CHECKS.items():
        requirement, status = Requirement.parse(expression), "not measured"
        if requirement.key in measured_keys:
            status = "fail" if requirement.describe_failure(metrics) else "pass"
        results.append(CheckResult(requirement.key, expression, status, remedy))
    return results


def summarize_checks(results: Iterable[CheckResult]) -> str:
    """Return the verdict in one sentence."""
    counts = Counter(result.status for result in results)
    if counts["fail"]:
        return f"Not yet: {counts['fail']} of {counts.total()} checks failed."
    if counts["not measured"]:
        return f"Undecided: no check failed, but {counts['not measured']} could not be measured."
    return f"No warning signs: all {counts.total()} checks passed."


def _compute_expected_iou(mask: np.ndarray, probability: np.ndarray) -> float:
    """Return the mask's IoU with a ground truth that is drawn from `probability`."""
    intersection = probability[mask].sum(dtype=float)
    union = np.count_nonzero(mask) + probability.sum(dtype=float) - intersection
    return float(intersection / union)
