"""Measures how the results change between two frames of a static scene. It needs no labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dmp_saliency.evaluation.static_scene import is_scene_static
from dmp_saliency.objects.regions import draw_region_ids
from dmp_saliency.results import Analysis

MIN_SAME_OBJECT_IOU = 0.5
MIN_REPORTED_JITTER_MM = 5


def measure_stability(previous: Analysis, current: Analysis) -> dict[str, float]:
    """Return the id switches, target switches and jitter in mm, or nothing if the scene changed."""
    if not is_scene_static(previous.observation, current.observation):
        return {}
    previous_target_id, target_id = (a.target and a.target.id for a in (previous, current))
    metrics: dict[str, float] = {
        "id_switches": _count_id_switches(previous, current),
        "target_switches": int(previous_target_id != target_id),
    }
    if previous_target_id != target_id or previous.why_no_3d or current.why_no_3d:
        return metrics
    pose_pairs = {
        "pose_jitter_mm": [previous.target_pose, current.target_pose],
        "grasp_jitter_mm": [_get_grasp_pose(previous), _get_grasp_pose(current)],
    }
    for key, (previous_pose, pose) in pose_pairs.items():
        if previous_pose is not None and pose is not None:
            metrics[key] = 1000 * float(np.linalg.norm(pose[:3, 3] - previous_pose[:3, 3]))
    return metrics


def describe_events(row: Mapping[str, Any]) -> list[str]:
    """Describe the changes in one frame's results that occurred in a static scene."""
    events = []
    if row.get("target_switches"):
        events.append("the target changed")
    if switch_count := row.get("id_switches"):
        events.append(f"{switch_count} of the ids changed")
    for name in "pose", "grasp":
        if (jitter_mm := row.get(f"{name}_jitter_mm", 0)) > MIN_REPORTED_JITTER_MM:
            events.append(f"the {name} jumped {jitter_mm:.0f} mm")
    return events


def _count_id_switches(previous: Analysis, current: Analysis) -> int:
    """Count the objects that coincide with a previous object of another id."""
    previous_ids = draw_region_ids(previous.objects, previous.observation.view.depth.shape)
    previous_areas = {region.id: len(region.pixel_indices) for region in previous.objects}
    switch_count = 0
    for region in current.objects:
        intersections = np.bincount(previous_ids.take(region.pixel_indices), minlength=2)
        previous_id = int(intersections[1:].argmax()) + 1
        intersection = intersections[previous_id]
        union = len(region.pixel_indices) + previous_areas.get(previous_id, 0) - intersection
        if previous_id != region.id and intersection >= MIN_SAME_OBJECT_IOU * union:
            switch_count += 1
    return switch_count


def _get_grasp_pose(analysis: Analysis) -> np.ndarray | None:
    return analysis.target_grasp.pose if analysis.target_grasp else None
