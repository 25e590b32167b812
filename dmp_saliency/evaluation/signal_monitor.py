"""Measures the label-free signals of a run, and keeps the worst frames by each."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from dmp_saliency.evaluation.flicker import measure_flicker
from dmp_saliency.evaluation.galleries import Gallery
from dmp_saliency.evaluation.overlap import compute_overlap
from dmp_saliency.evaluation.signals import REASON_TITLES, categorize_reason, measure_signals
from dmp_saliency.evaluation.stability import describe_events, measure_stability
from dmp_saliency.evaluation.thumbnails import render_frame_pair, render_result
from dmp_saliency.evaluation.unsegmented import find_unsegmented_objects
from dmp_saliency.filters import build_workspace_filters
from dmp_saliency.filters.base import Filter
from dmp_saliency.results import Analysis

GALLERY_CAPACITY = 3
GALLERY_TITLES = {
    "missing": "Missing results",
    "quality": "Lowest mask quality",
    "confidence": "Lowest mask confidence",
    "unsegmented": "Things above the support that are in no mask, in red",
    "flicker": "Flicker, with the previous frame",
    "static": "Changes in a static scene, with the previous frame",
}
QUALITY_BIN_EDGES = np.linspace(0, 1, 21)


class SignalMonitor:
    """Takes the frames of one run in order. Their settings must not change."""

    def __init__(self) -> None:
        self.galleries = {key: Gallery(GALLERY_CAPACITY) for key in GALLERY_TITLES}
        self.quality_histogram = np.zeros(len(QUALITY_BIN_EDGES) - 1, int)
        """The count of objects, over all frames, in each bin of `QUALITY_BIN_EDGES`."""
        self._previous: Analysis | None = None
        self._filters: Sequence[Filter] | None = None
        self._reason_counts: Counter[str] = Counter()

    def measure_frame(self, analysis: Analysis) -> dict[str, Any]:
        """Return the frame's signals by their keys under `per_frame` in metrics.json."""
        previous, self._previous = self._previous, analysis
        signals = measure_signals(analysis)
        qualities = [region.mask_quality for region in analysis.objects]
        self.quality_histogram += np.histogram(qualities, QUALITY_BIN_EDGES)[0]
        self._offer_single_frame(analysis, signals)
        if analysis.frame.depth is not None:
            signals["unsegmented_count"] = self._count_unsegmented_objects(analysis)
        if previous and previous.mask.shape == analysis.mask.shape:
            signals["stability"] = compute_overlap(analysis.mask, previous.mask).iou
            signals |= measure_stability(previous, analysis) | measure_flicker(previous, analysis)
            self._offer_frame_pair(previous, analysis, signals)
        return signals

    def _count_unsegmented_objects(self, analysis: Analysis) -> int:
        if self._filters is None:
            self._filters = build_workspace_filters(analysis.settings)
        labels = find_unsegmented_objects(analysis, self._filters)
        if count := int(labels.max()):
            area, render = np.count_nonzero(labels), partial(render_result, analysis, labels > 0)
            self.galleries["unsegmented"].offer_frame(
                float(area), analysis.frame.name, f"{count} unsegmented", render
            )
        return count

    def _offer_single_frame(self, analysis: Analysis, signals: dict[str, Any]) -> None:
        name, render = analysis.frame.name, partial(render_result, analysis)
        for gallery_key in "quality", "confidence":
            if (value := signals.get(f"mask_{gallery_key}")) is not None:
                description = f"{gallery_key} {value:.2f}"
                self.galleries[gallery_key].offer_frame(1 - value, name, description, render)
        if key := next(filter(signals.__contains__, REASON_TITLES), None):
            # A reason's first frame ranks highest, so that the gallery shows different reasons.
            category = categorize_reason(signals[key])
            self._reason_counts[category] += 1
            severity = 1 / self._reason_counts[category]
            description = f"{REASON_TITLES[key]}: {signals[key]}"
            self.galleries["missing"].offer_frame(severity, name, description, render)

    def _offer_frame_pair(
        self, previous: Analysis, current: Analysis, signals: dict[str, Any]
    ) -> None:
        name, render = current.frame.name, partial(render_frame_pair, previous, current)
        mask_change = 1 - signals["stability"]
        if signals.get("object_flicker") or signals.get("id_flicker"):
            previous_count, count = len(previous.objects), len(current.objects)
            description = f"from {previous_count} to {count} objects"
            description += "; an id changed" if signals["id_flicker"] else ""
            severity = abs(count - previous_count) + signals["id_flicker"] + mask_change
            self.galleries["flicker"].offer_frame(severity, name, description, render)
        if events := describe_events(signals):
            severity = len(events) + mask_change
            self.galleries["static"].offer_frame(severity, name, "; ".join(events), render)
