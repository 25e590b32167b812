"""Fills a scorecard from a pipeline's results, or from saliency maps on disk."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import cv2
import numpy as np

from dmp_saliency.console.progress import track_progress
from dmp_saliency.errors import InputError
from dmp_saliency.evaluation.replay import map_valid_frames, track_valid_frame
from dmp_saliency.evaluation.scorecard import Scorecard
from dmp_saliency.frame import Frame, InvalidFrame
from dmp_saliency.io.images import read_grey
from dmp_saliency.io.labels import GroundTruth, LabelFiles
from dmp_saliency.io.layouts import check_paired, index_images_by_stem
from dmp_saliency.pipeline import Pipeline
from dmp_saliency.results import Segmentation


def score_frames(
    frames: Iterable[Frame | InvalidFrame],
    labels: Mapping[str, LabelFiles],
    pipeline: Pipeline,
    scorecard: Scorecard,
) -> None:
    """Add each frame to `scorecard` or its faults. Raises InputError if no label has a frame."""

    def segment_frame(frame: Frame) -> tuple[Segmentation, GroundTruth | None, float]:
        label_files = labels.get(frame.name)
        ground_truth = label_files.read(frame.color.shape[:2]) if label_files else None
        # Scoring the previous frame overlaps with reading this one, but not with the timed call.
        wait([scoring])
        start_time = time.perf_counter()
        segmentation = pipeline.segment(frame)
        return segmentation, ground_truth, time.perf_counter() - start_time

    with ThreadPoolExecutor(1) as executor:
        scoring = executor.submit(lambda: None)
        results = map_valid_frames(frames, segment_frame, scorecard.faults, prefetch=False)
        for segmentation, ground_truth, latency_s in results:
            scoring.result()
            if analysis := track_valid_frame(segmentation, pipeline, scorecard.faults):
                scoring = executor.submit(scorecard.add_analysis, analysis, ground_truth, latency_s)
        scoring.result()
    frame_names = {row["name"] for row in scorecard.rows} | {f.name for f in scorecard.faults}
    if labels and frame_names.isdisjoint(labels):
        raise InputError(
            f"no label has the name of a frame: labels are named like '{min(labels)}', "
            f"and frames like '{min(frame_names, default='')}'"
        )
    scorecard.faults += [
        InvalidFrame(name, f"{label_files.paths[0]} has no frame")
        for name, label_files in labels.items()
        if name not in frame_names
    ]


def score_maps(
    map_directory: Path, labels: Mapping[str, LabelFiles], threshold: float, scorecard: Scorecard
) -> None:
    """Add each label's saliency map to `scorecard`, resized as the published protocol does."""
    if not map_directory.is_dir():
        raise InputError(f"--predictions {map_directory} is not a directory")
    map_paths = index_images_by_stem(map_directory)
    label_paths = {name: label_files.paths[0] for name, label_files in labels.items()}
    check_paired(label_paths, map_paths, f"a prediction in {map_directory}")
    for name in track_progress(labels, "Scoring"):
        ground_truth = labels[name].read()
        probability = cv2.resize(_read_map(map_paths[name]), ground_truth.mask.shape[::-1])
        scorecard.add_map(name, probability, threshold, ground_truth)


def _read_map(path: Path) -> np.ndarray:
    """Return uint8 from 8 bits, 16 bits, floats in 0..1, or a mask of 0 and 1."""
    values = read_grey(path)
    is_unit_range = values.dtype.kind == "f" or values.max() == 1
    full_scale = 1 if is_unit_range else np.iinfo(values.dtype).max
    return cv2.convertScaleAbs(values, alpha=255 / full_scale)
