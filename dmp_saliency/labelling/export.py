"""Writes frames with their pseudo-labels as PNG masks, labelme files and COCO polygons."""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from dmp_saliency.frame import METRES_PER_MILLIMETRE, SATURATED_DEPTH
from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.io.atomic import write_atomically
from dmp_saliency.io.images import write_image
from dmp_saliency.io.intrinsics_file import INTRINSICS_FILE, write_intrinsics
from dmp_saliency.io.labelme import find_polygons, write_labelme
from dmp_saliency.io.masks import VOID_ID
from dmp_saliency.io.pseudo_labels import NOTICE, record_pseudo_labels
from dmp_saliency.labelling.refinement import SamSegmenter, refine_instances
from dmp_saliency.results import Analysis

COCO_FILE, COCO_CATEGORY_ID = "drafts.coco.json", 1
logger = logging.getLogger(__name__)


def write_pseudo_labels(
    analyses: Iterable[Analysis], output_directory: Path, sam: SamSegmenter | None = None
) -> int:
    """Write a frame directory, and return the frame count. Frame names must be unique."""
    coco_images: list[dict[str, Any]] = []
    coco_annotations: list[dict[str, Any]] = []
    label_paths: list[Path] = []
    all_intrinsics: set[Intrinsics] = set()
    for image_id, analysis in enumerate(analyses, 1):
        frame, file_name = analysis.frame, f"{analysis.frame.name}.png"
        # Consecutive ids fit the 8 bits that paint programs edit.
        object_ids = sorted(region.id for region in analysis.objects)
        labels, mask = np.searchsorted([0, *object_ids], analysis.labels), analysis.mask
        if sam:
            labels = refine_instances(frame.color, labels, sam)
            mask = labels > 0
        label_paths += _write_frame(analysis, mask, labels, output_directory, file_name)
        height, width = labels.shape
        coco_images.append(
            {"id": image_id, "file_name": file_name, "width": width, "height": height}
        )
        for annotation in _build_coco_annotations(labels, image_id):
            coco_annotations.append({"id": len(coco_annotations) + 1, **annotation})
        if frame.intrinsics and not analysis.observation.intrinsics_error:
            all_intrinsics.add(frame.intrinsics)
    if len(all_intrinsics) == 1:
        write_intrinsics(output_directory / INTRINSICS_FILE, *all_intrinsics)
    elif all_intrinsics:
        logger.warning("%s is not written, as the frames' intrinsics differ", INTRINSICS_FILE)
    coco = {
        "info": {"description": NOTICE},
        "categories": [{"id": COCO_CATEGORY_ID, "name": "object"}],
        "images": coco_images,
        "annotations": coco_annotations,
    }
    write_atomically(output_directory / COCO_FILE, json.dumps(coco).encode())
    record_pseudo_labels(output_directory, label_paths)
    return len(coco_images)


def _write_frame(
    analysis: Analysis, mask: np.ndarray, labels: np.ndarray, root: Path, file_name: str
) -> list[Path]:
    """Write one frame's images and labelme file, and return the paths of its labels."""
    color_path, depth_path, mask_path, instances_path = (
        root / name / file_name for name in ("RGB", "depth", "GT", "instances")
    )
    write_image(color_path, analysis.frame.color)
    if analysis.frame.depth is not None:
        depth_mm = np.round(analysis.depth / METRES_PER_MILLIMETRE)
        write_image(depth_path, np.where(depth_mm < SATURATED_DEPTH, depth_mm, 0).astype(np.uint16))
    write_image(mask_path, mask)
    write_image(instances_path, labels.astype(np.uint8 if labels.max() < VOID_ID else np.uint16))
    return [mask_path, instances_path, write_labelme(color_path, labels, "model-labelled")]


def _build_coco_annotations(labels: np.ndarray, image_id: int) -> Iterator[dict[str, Any]]:
    for label in range(1, labels.max() + 1):
        mask = labels == label
        if polygons := find_polygons(mask):
            yield {
                "image_id": image_id,
                "category_id": COCO_CATEGORY_ID,
                "segmentation": [polygon.ravel().tolist() for polygon in polygons],
                "area": int(np.count_nonzero(mask)),
                "bbox": list(cv2.boundingRect(mask.view(np.uint8))),
                "iscrowd": 0,
            }
