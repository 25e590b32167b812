"""Renders scorecards as one self-contained HTML page."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure

from dmp_saliency.evaluation.metrics import (
    DETAIL_METRICS,
    HEADLINE_METRICS,
    PUBLISHED_METRICS,
    SIGNAL_METRICS,
    Metric,
    format_metric,
)
from dmp_saliency.evaluation.scorecard import Scorecard
from dmp_saliency.evaluation.signal_monitor import GALLERY_TITLES, QUALITY_BIN_EDGES
from dmp_saliency.evaluation.signals import (
    MIN_TARGET_QUALITY,
    count_reasons,
    run_deployment_checks,
    summarize_checks,
)

TITLE = "Saliency report"
TIMELINE_TITLES = {
    "iou": "IoU",
    "object_count": "Objects",
    "mask_quality": "Mask quality",
    "marked": "Fraction of the image in the mask",
    "stability": "IoU with the previous mask",
}
PLOT_WIDTH_INCHES, PLOT_DPI = 11, 110


class _TableRow(NamedTuple):
    caption: str
    key: str
    cells: list[str]


def render_report(
    metadata: Mapping[str, str],
    scorecards: Sequence[Scorecard],
    metrics_by_method: Sequence[Mapping[str, float]],
    failures: Sequence[str],
) -> str:
    """Return the page. `metadata` describes the input, and `failures` the unmet requirements."""
    scorecard, metrics = scorecards[0], metrics_by_method[0]
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["format_metric"] = lambda key: format_metric(key, metrics.get(key))
    has_labels, has_results = (bool(scorecard.get_column(key)) for key in ("iou", "object_count"))
    checks = run_deployment_checks(metrics) if has_results else []
    galleries = scorecard.signal_monitor.galleries
    # The checks show only the first method's signals.
    detail_metrics = DETAIL_METRICS | (SIGNAL_METRICS if len(scorecards) > 1 else {})
    return environment.get_template("report.html.jinja").render(
        title=TITLE,
        metadata=metadata,
        failures=failures,
        scorecards=scorecards,
        metrics=metrics,
        checks=checks,
        verdict=summarize_checks(checks),
        signal_metrics=SIGNAL_METRICS,
        reasons=count_reasons(scorecard.rows),
        galleries={GALLERY_TITLES[key]: g.entries for key, g in galleries.items() if g.entries},
        quality_png=_plot_quality_histogram(scorecard) if "mask_quality" in metrics else None,
        events=scorecard.list_events(),
        headline_rows=_build_table(HEADLINE_METRICS, metrics_by_method),
        detail_rows=_build_table(detail_metrics, metrics_by_method),
        published_rows=_build_table(PUBLISHED_METRICS, metrics_by_method),
        curves_png=_plot_curves(scorecards) if has_labels else None,
        timeline_png=_plot_timeline(scorecards),
    )


def _build_table(
    definitions: Mapping[str, Metric], metrics_by_method: Sequence[Mapping[str, float]]
) -> list[_TableRow]:
    return [
        _TableRow(metric.caption, key, [format_metric(key, m.get(key)) for m in metrics_by_method])
        for key, metric in definitions.items()
        if any(key in metrics for metrics in metrics_by_method)
    ]


def _plot_quality_histogram(scorecard: Scorecard) -> bytes:
    figure = Figure((PLOT_WIDTH_INCHES, 2.2), layout="constrained")
    axes = figure.subplots()
    axes.stairs(scorecard.signal_monitor.quality_histogram, QUALITY_BIN_EDGES, fill=True)
    axes.axvline(MIN_TARGET_QUALITY, color="black", linestyle="--", linewidth=1)
    axes.set(xlabel="mask quality", ylabel="objects", xlim=(0, 1))
    return _encode_png(figure)


def _plot_curves(scorecards: Sequence[Scorecard]) -> bytes:
    figure = Figure((PLOT_WIDTH_INCHES, 3.8), layout="constrained")
    precision_axes, iou_axes = figure.subplots(1, 2)
    thresholds = (np.arange(255) + 0.5) / 255
    for scorecard in scorecards:
        iou, precision, recall = scorecard.curves
        precision_axes.plot(recall, precision, marker=".", markevery=[127], markersize=12)
        iou_axes.plot(thresholds, iou)
    precision_axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.01), ylim=(0, 1.01))
    iou_axes.set(xlabel="threshold", ylabel="IoU", xlim=(0, 1), ylim=(0, 1.01))
    return _encode_png(figure)


def _plot_timeline(scorecards: Sequence[Scorecard]) -> bytes:
    keys = [key for key in TIMELINE_TITLES if scorecards[0].get_column(key)] or ["marked"]
    figure = Figure((PLOT_WIDTH_INCHES, 0.6 + 1.6 * len(keys)), layout="constrained")
    all_axes = figure.subplots(len(keys), sharex=True, squeeze=False)[:, 0]
    for key, axes in zip(keys, all_axes, strict=True):
        for scorecard in scorecards:
            values = [row.get(key, np.nan) for row in scorecard.rows]
            axes.plot(values, marker=".", markersize=4, linewidth=1)
        axes.set_title(TIMELINE_TITLES[key], loc="left", fontsize=10)
        axes.set_ylim(bottom=0)
    all_axes[-1].set_xlabel("frame")
    return _encode_png(figure)


def _encode_png(figure: Figure) -> bytes:
    """The legend is in the HTML, as matplotlib would parse a method name with $ as mathtext."""
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=PLOT_DPI)
    return stream.getvalue()
