"""A frame's objects, target and grasps as plain values, and as JSON."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from dmp_saliency.geometry.transforms import (
    convert_matrix_to_quaternion,
    convert_quaternion_to_matrix,
    make_transform,
)
from dmp_saliency.grasping.grasp import Grasp
from dmp_saliency.objects.regions import Region
from dmp_saliency.results import Analysis

JsonObject = dict[str, Any]


@dataclass(frozen=True, eq=False)
class ObjectSummary:
    """One object, in metres. Its 3D values are None where it has no depth or 3D is withheld."""

    id: int
    confidence: float
    """The mean probability."""
    mask_quality: float
    """In 0..1: an estimate of how well its mask matches one whole object."""
    pose: np.ndarray | None
    """4x4, at the centroid of its visible surface: x along it, z facing the camera."""
    box_pose: np.ndarray | None
    """4x4: the centre and the axes of its upright box."""
    box_size: np.ndarray | None
    velocity: np.ndarray | None
    """(3,) in m/s. None until it is known."""
    grasp: Grasp | None
    """The first of `grasps`."""
    grasps: tuple[Grasp, ...]
    """Up to five, best first."""
    why_no_grasp: str | None
    """A `NoGraspReason` value. None if it has a grasp, or if 3D is withheld."""


@dataclass(frozen=True, eq=False)
class Summary:
    """One frame's results."""

    stamp: int | None
    """The colour image's, in nanoseconds."""
    frame_id: str
    """The frame of the poses."""
    objects: tuple[ObjectSummary, ...]
    target: ObjectSummary | None
    grasps: tuple[Grasp, ...]
    """The best grasp of each object, best first."""
    why_no_3d: str | None
    why_no_target: str | None
    """A `NoTargetReason` value, or None."""

    @classmethod
    def from_json(cls, text: str) -> "Summary":
        """Parse the JSON of what `build_summary_fields` returned."""
        fields = json.loads(text)
        objects = {entry["id"]: _parse_object(entry) for entry in fields["objects"]}
        return cls(
            stamp=fields["stamp"],
            frame_id=fields["frame_id"],
            objects=tuple(objects.values()),
            target=objects.get(fields["target_id"]),
            grasps=tuple(objects[entry["object_id"]].grasps[0] for entry in fields["grasps"]),
            why_no_3d=fields["why_no_3d"],
            why_no_target=fields["why_no_target"],
        )


class Client(Protocol):
    """What a pick loop needs of the node."""

    def capture(self) -> Summary:
        """Return the results of a frame taken after this call."""

    def skip(self, object_id: int = 0) -> int | None:
        """Pass over this object, or else the target, until it moves. Returns its id."""

    def reset(self) -> None:
        """Forget the ids, the lock and the skipped objects."""


def build_summary_fields(analysis: Analysis) -> JsonObject:
    """Return the frame's results in JSON's types. docs/node.md lists the keys."""
    best_grasps = () if analysis.why_no_3d else analysis.grasps
    return {
        "frame_id": analysis.settings.target_frame or analysis.frame.frame_id,
        "why_no_3d": analysis.why_no_3d,
        "target_id": analysis.target.id if analysis.target else None,
        "why_no_target": analysis.why_no_target.value if analysis.why_no_target else None,
        "objects": [_format_object(analysis, region) for region in analysis.objects],
        "grasps": [_format_grasp(grasp) for grasp in best_grasps],
        "stamp": analysis.frame.stamp,
    }


def _format_object(analysis: Analysis, region: Region) -> JsonObject:
    entry: JsonObject = {
        "id": region.id,
        "confidence": round(region.confidence, 4),
        "mask_quality": round(region.mask_quality, 4),
        "pose": None,
        "box": None,
        "velocity": None,
        "grasps": [],
        "why_no_grasp": None,
    }
    if analysis.why_no_3d:
        return entry
    result = analysis.get_grasp_result(region.id)
    entry["grasps"] = [_format_grasp(grasp) for grasp in result.grasps]
    entry["why_no_grasp"] = result.reason.value if result.reason else None
    if region.surface:
        box = analysis.boxes[region.id]
        entry["pose"] = _format_pose(region.surface.pose)
        entry["box"] = {**_format_pose(box.pose), "size": _round_values(box.size)}
    if region.velocity is not None:
        entry["velocity"] = _round_values(region.velocity)
    return entry


def _format_grasp(grasp: Grasp) -> JsonObject:
    return {
        "object_id": grasp.object_id,
        "pose": _format_pose(grasp.pose),
        "width": round(grasp.width, 5),
        "score": round(grasp.score, 4),
    }


def _format_pose(matrix: np.ndarray) -> JsonObject:
    return {
        "position": _round_values(matrix[:3, 3]),
        "orientation": _round_values(convert_matrix_to_quaternion(matrix[:3, :3])),
    }


def _round_values(values: Iterable[float]) -> list[float]:
    return [round(float(value), 6) for value in values]


def _parse_object(entry: JsonObject) -> ObjectSummary:
    box, velocity = entry["box"], entry["velocity"]
    grasps = tuple(map(_parse_grasp, entry["grasps"]))
    return ObjectSummary(
        id=entry["id"],
        confidence=entry["confidence"],
        mask_quality=entry["mask_quality"],
        pose=_parse_pose(entry["pose"]) if box else None,
        box_pose=_parse_pose(box) if box else None,
        box_size=np.array(box["size"]) if box else None,
        velocity=np.array(velocity) if velocity else None,
        grasp=grasps[0] if grasps else None,
        grasps=grasps,
        why_no_grasp=entry["why_no_grasp"],
    )


def _parse_grasp(entry: JsonObject) -> Grasp:
    return Grasp(entry["object_id"], _parse_pose(entry["pose"]), entry["width"], entry["score"])


def _parse_pose(pose: JsonObject) -> np.ndarray:
    return make_transform(convert_quaternion_to_matrix(pose["orientation"]), pose["position"])
