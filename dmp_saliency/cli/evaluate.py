"""The eval command."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from dmp_saliency.cli import options
from dmp_saliency.errors import InputError, SaliencyError
from dmp_saliency.evaluation import plane_removal
from dmp_saliency.evaluation.evaluate import score_frames, score_maps
from dmp_saliency.evaluation.metrics import METRICS, format_metric
from dmp_saliency.evaluation.replay import describe_faults, iterate_frames
from dmp_saliency.evaluation.requirements import Requirement
from dmp_saliency.evaluation.scorecard import Scorecard
from dmp_saliency.evaluation.signals import count_reasons, run_deployment_checks, summarize_checks
from dmp_saliency.io.atomic import write_atomically
from dmp_saliency.io.labels import (
    LabelFiles,
    count_pseudo_labels,
    find_labels,
    load_label_directory,
)
from dmp_saliency.io.recording import Recording, open_recording
from dmp_saliency.pipeline import Pipeline
from dmp_saliency.settings import Settings

METRICS_FILE, REPORT_FILE = "metrics.json", "report.html"
SIGNATURE_BY_FILE = {METRICS_FILE: b'"per_frame"', REPORT_FILE: b"<title>Saliency report"}
"""Content that identifies a file as an output of this command."""
CAPTION_WIDTH, VALUE_WIDTH = 60, 16


def evaluate(
    context: typer.Context,
    output_directory: options.OutputDirectory,
    path: Annotated[Path | None, typer.Argument(help="A frame directory or a bag.")] = None,
    label_directory: Annotated[
        Path | None, typer.Option("--labels", help="Labels that are named after the frames.")
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="Score these saliency maps instead of a model.")
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(help=f"A second model's directory, 'shipped' or '{plane_removal.NAME}'."),
    ] = None,
    fail_under: Annotated[
        float | None, typer.Option(min=0, max=1, help="Exit with status 1 below this IoU.")
    ] = None,
    require: Annotated[
        list[str] | None,
        typer.Option(help="Exit with status 1 unless this holds: 'target_whole>=0.9'. Repeatable."),
    ] = None,
    published: Annotated[
        bool, typer.Option(help="Also compute MAE and the S, F and E measures.")
    ] = True,
    overwrite: options.Overwrite = False,
    no_depth: options.NoDepth = False,
    params_file: options.ParamsFile = None,
    model: options.Model = None,
    backend: options.Backend = None,
    size: options.Size = None,
    threshold: options.Threshold = None,
    color_topic: options.ColorTopic = None,
    depth_topic: options.DepthTopic = None,
    depth_scale: options.DepthScale = None,
    tf_topic: options.TfTopic = None,
    frame_prefix: options.FramePrefix = None,
    robot_description_topic: options.RobotDescriptionTopic = None,
    target_frame: options.TargetFrame = None,
) -> None:
    """Write metrics.json and report.html for a frame directory or a bag."""
    from dmp_saliency.evaluation.report import render_report  # needs the eval extra

    _check_outputs_replaceable(output_directory, overwrite)
    settings = options.load_settings(context)
    requirements = [Requirement.parse(expression) for expression in require or ()]
    labels = _load_labels(label_directory, path)
    if fail_under is not None:
        if not labels:
            raise InputError("--fail-under needs labels")
        requirements.append(Requirement("iou", ">=", fail_under))

    if path and not predictions:
        recording = open_recording(path, settings, use_depth=not no_depth)
        method_names = filter(None, [settings.model or "shipped", compare])
        scorecards = [Scorecard(name, published) for name in method_names]
        metadata = _score_recording(recording, labels, settings, scorecards)
        pairing_metrics = recording.get_metrics()
    elif predictions and label_directory and not (path or compare):
        scorecards = [Scorecard(predictions.name, published)]
        score_maps(predictions, labels, settings.threshold or 0.5, scorecards[0])
        metadata, pairing_metrics = {"Predictions": str(predictions)}, {}
    else:
        raise InputError(
            "pass a frame directory or a bag, or else --predictions and --labels without --compare"
        )
    if label_directory:
        metadata["Labels"] = str(label_directory)
    if count := count_pseudo_labels(label_directory or path or Path(), labels.values()):
        metadata["Caution"] = f"{count} labels are still model-labelled, which inflates the scores"
        print(metadata["Caution"])

    metrics_by_method = [scorecard.compute_metrics() | pairing_metrics for scorecard in scorecards]
    failures = list(filter(None, (r.describe_failure(metrics_by_method[0]) for r in requirements)))
    report = render_report(metadata, scorecards, metrics_by_method, failures)
    write_atomically(output_directory / REPORT_FILE, report.encode(errors="replace"))
    _write_metrics(output_directory / METRICS_FILE, metadata, scorecards, metrics_by_method)
    _print_table(scorecards, metrics_by_method)
    if not predictions:
        print(summarize_checks(run_deployment_checks(metrics_by_method[0])))
    print(f"Report: {output_directory / REPORT_FILE}")
    # A requirement on the fault count replaces the default, which allows none.
    faults = scorecards[0].faults
    if faults and (failures or not any(r.key == "faults" for r in requirements)):
        failures.append(describe_faults(faults))
    if failures:
        raise SaliencyError("; ".join(failures))


def _check_outputs_replaceable(output_directory: Path, overwrite: bool) -> None:
    for name, signature in SIGNATURE_BY_FILE.items():
        path = output_directory / name
        options.check_outputs_absent([path], overwrite)
        if path.exists() and signature not in path.read_bytes():
            raise InputError(f"{path} was not written by this command: choose another --out")


def _load_labels(label_directory: Path | None, input_path: Path | None) -> dict[str, LabelFiles]:
    if label_directory:
        return load_label_directory(label_directory)
    return find_labels(input_path) if input_path and input_path.is_dir() else {}


def _score_recording(
    recording: Recording,
    labels: Mapping[str, LabelFiles],
    settings: Settings,
    scorecards: Sequence[Scorecard],
) -> dict[str, str]:
    """Fill each scorecard with the method that it names, and return the report's metadata."""
    metadata = {}
    for scorecard in scorecards:
        with closing(_create_pipeline(scorecard.name, settings)) as pipeline:
            score_frames(iterate_frames(recording, "Scoring"), labels, pipeline, scorecard)
            metadata[f"Model {scorecard.name}"] = f"on {pipeline.segmenter.backend}"
    overrides = [f"{name}: {value}" for name, value in settings.get_non_default_values().items()]
    metadata["Settings"] = ", ".join(overrides) or "the defaults"
    return metadata | recording.get_metadata()


def _create_pipeline(method_name: str, settings: Settings) -> Pipeline:
    if method_name == plane_removal.NAME:
        return Pipeline(settings, plane_removal.PlaneRemoval(settings.depth_scale))
    return Pipeline(settings.replace_values({"model": method_name}))


def _write_metrics(
    path: Path,
    metadata: Mapping[str, str],
    scorecards: Sequence[Scorecard],
    metrics_by_method: Sequence[Mapping[str, float]],
) -> None:
    summaries: list[dict[str, Any]] = [
        {
            **metrics,
            "method": scorecard.name,
            "reasons": [entry._asdict() for entry in count_reasons(scorecard.rows)],
            "events": scorecard.list_events(),
            "faults": [{"frame": fault.name, "cause": fault.cause} for fault in scorecard.faults],
        }
        for scorecard, metrics in zip(scorecards, metrics_by_method, strict=True)
    ]
    content = summaries[0]
    if len(summaries) > 1:
        content["compared"] = summaries[1]
    content |= {"facts": metadata, "per_frame": scorecards[0].rows}
    write_atomically(path, json.dumps(content, indent=1).encode())


def _print_table(
    scorecards: Sequence[Scorecard], metrics_by_method: Sequence[Mapping[str, float]]
) -> None:
    rows = [("", [Path(scorecard.name).name[: VALUE_WIDTH - 1] for scorecard in scorecards])]
    rows += [
        (metric.caption, [format_metric(key, metrics.get(key)) for metrics in metrics_by_method])
        for key, metric in METRICS.items()
        if key in metrics_by_method[0]
    ]
    for caption, cells in rows:
        print(caption.ljust(CAPTION_WIDTH) + "".join(cell.rjust(VALUE_WIDTH) for cell in cells))
