"""Results as the fields of ROS messages, which rclpy and the bag writer each serialise."""

import colorsys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dmp_saliency.geometry.grid import GOLDEN_RATIO_CONJUGATE
from dmp_saliency.geometry.transforms import Quaternion, convert_matrix_to_quaternion
from dmp_saliency.io.messages import make_header_fields, make_image_fields
from dmp_saliency.io.topics import IMAGE_TYPE
from dmp_saliency.outputs.glyphs import build_box_lines, build_gripper_lines
from dmp_saliency.outputs.images import IMAGES
from dmp_saliency.pipeline import GraspScope
from dmp_saliency.results import Analysis

Fields = dict[str, Any]
POINT_FIELD_TYPES = {"f": 7, "u": 6}
"""sensor_msgs/PointField's FLOAT32 and UINT32, by numpy's dtype kind."""
MARKER_CUBE, MARKER_LINE_LIST, MARKER_DELETE_ALL = 1, 5, 3
TARGET_OPACITY, OBJECT_OPACITY = 0.7, 0.3
GRASP_RGBA, WORKSPACE_RGBA = (1.0, 0.9, 0.0, 1.0), (1.0, 1.0, 1.0, 0.6)
LINE_WIDTH_M = 0.003
POSE_TYPE, CLOUD_TYPE = "geometry_msgs/msg/PoseStamped", "sensor_msgs/msg/PointCloud2"


class Topic(NamedTuple):
    """One of the node's outputs."""

    message_type: str
    build_fields: Callable[[Analysis], Fields | None]
    """Returns the message's fields, or None where there is nothing to publish."""
    is_3d: bool = True
    grasp_scope: GraspScope = GraspScope.TARGET
    """The grasps on which the message depends. Those of the target also decide which it is."""


def _build_header(analysis: Analysis, in_optical_frame: bool = False) -> Fields:
    frame = analysis.frame
    in_optical_frame = in_optical_frame or frame.pose is None
    frame_id = frame.frame_id if in_optical_frame else analysis.settings.target_frame
    return make_header_fields(frame.stamp or 0, frame_id)


def _build_vector(values: np.ndarray) -> Fields:
    return dict(zip("xyz", map(float, values), strict=True))


def _build_pose(matrix: np.ndarray) -> Fields:
    return _join_pose(matrix[:3, 3], convert_matrix_to_quaternion(matrix[:3, :3]))


def _join_pose(position: np.ndarray, quaternion: Quaternion) -> Fields:
    orientation = dict(zip("xyzw", quaternion, strict=True))
    return {"position": _build_vector(position), "orientation": orientation}


def _build_image(name: str, analysis: Analysis) -> Fields:
    header = _build_header(analysis, in_optical_frame=True)
    return {"header": header, **make_image_fields(IMAGES[name](analysis))}


def _build_target_pose(analysis: Analysis) -> Fields | None:
    pose = analysis.target_pose
    return None if pose is None else {"header": _build_header(analysis), "pose": _build_pose(pose)}


def _build_grasp_pose(analysis: Analysis) -> Fields | None:
    grasp = analysis.target_grasp
    return {"header": _build_header(analysis), "pose": _build_pose(grasp.pose)} if grasp else None


def _build_grasp_width(analysis: Analysis) -> Fields | None:
    if (grasp := analysis.target_grasp) is None:
        return None
    return {"header": _build_header(analysis), "name": ["opening"], "position": [grasp.width]}


def _build_grasp_poses(analysis: Analysis) -> Fields:
    poses = [_build_pose(grasp.pose) for grasp in analysis.grasps]
    return {"header": _build_header(analysis), "poses": poses}


def _build_cloud(header: Fields, points: np.ndarray) -> Fields:
    layout: Any = points.dtype.fields
    point_fields = [
        {"name": name, "offset": offset, "datatype": POINT_FIELD_TYPES[dtype.kind], "count": 1}
        for name, (dtype, offset) in layout.items()
    ]
    return {
        "header": header,
        "fields": point_fields,
        "height": 1,
        "width": len(points),
        "point_step": points.itemsize,
        "row_step": points.nbytes,
        "data": points.view(np.uint8),
        "is_dense": True,
    }


def _build_object_cloud(analysis: Analysis) -> Fields:
    return _build_cloud(_build_header(analysis), analysis.points)


def _build_obstacle_cloud(analysis: Analysis) -> Fields:
    """Always in the optical frame: MoveIt's Octomap updater casts rays from the frame's origin."""
    header = _build_header(analysis, in_optical_frame=True)
    return _build_cloud(header, analysis.build_obstacle_cloud(pose=None))


def _build_marker(namespace: str, marker_id: int, rgba: Iterable[float], **shape: Any) -> Fields:
    return {
        "ns": namespace,
        "id": marker_id,
        "color": dict(zip("rgba", rgba, strict=True)),
        **shape,
    }


def _build_line_marker(namespace: str, rgba: Iterable[float], endpoints: np.ndarray) -> Fields:
    return _build_marker(
        namespace,
        0,
        rgba,
        type=MARKER_LINE_LIST,
        pose={"orientation": {"w": 1.0}},
        scale={"x": LINE_WIDTH_M},
        points=[_build_vector(endpoint) for endpoint in endpoints],
    )


def _build_markers(analysis: Analysis) -> Fields:
    settings, target_id = analysis.settings, analysis.target.id if analysis.target else None
    markers: list[Fields] = [{"action": MARKER_DELETE_ALL}]
    for object_id, box in analysis.boxes.items():
        rgb = colorsys.hsv_to_rgb(object_id * GOLDEN_RATIO_CONJUGATE % 1, 0.8, 1.0)
        rgba = *rgb, TARGET_OPACITY if object_id == target_id else OBJECT_OPACITY
        cube = {
            "type": MARKER_CUBE,
            "pose": _join_pose(box.centre, box.quaternion),
            "scale": _build_vector(box.size),
        }
        markers.append(_build_marker("objects", object_id, rgba, **cube))
    if grasp := analysis.target_grasp:
        gripper_lines = build_gripper_lines(grasp, settings)
        markers.append(_build_line_marker("grasp", GRASP_RGBA, gripper_lines))
    if settings.workspace_min or settings.workspace_max:
        workspace_lines = build_box_lines(*settings.workspace)
        markers.append(_build_line_marker("workspace", WORKSPACE_RGBA, workspace_lines))
    header = _build_header(analysis)
    return {"markers": [{"header": header, **marker} for marker in markers]}


def _build_detections(analysis: Analysis) -> Fields:
    header, detections = _build_header(analysis), []
    for region in analysis.objects:
        if box := analysis.boxes.get(region.id):
            class_id = "target" if region is analysis.target else "object"
            result = {
                "hypothesis": {"class_id": class_id, "score": region.confidence},
                "pose": {"pose": _join_pose(box.centroid, box.quaternion)},
            }
            bbox = {
                "center": _join_pose(box.centre, box.quaternion),
                "size": _build_vector(box.size),
            }
            detections.append(
                {"header": header, "id": str(region.id), "results": [result], "bbox": bbox}
            )
    return {"header": header, "detections": detections}


def _create_image_topic(name: str) -> Topic:
    scope = GraspScope.TARGET if name in ("target_mask", "overlay") else GraspScope.NONE
    return Topic(IMAGE_TYPE, partial(_build_image, name), is_3d=False, grasp_scope=scope)


TOPICS = {
    **{name: _create_image_topic(name) for name in IMAGES},
    "target_pose": Topic(POSE_TYPE, _build_target_pose),
    "grasp_pose": Topic(POSE_TYPE, _build_grasp_pose),
    "grasp_width": Topic("sensor_msgs/msg/JointState", _build_grasp_width),
    "grasps": Topic("geometry_msgs/msg/PoseArray", _build_grasp_poses, grasp_scope=GraspScope.ALL),
    "points": Topic(CLOUD_TYPE, _build_object_cloud, grasp_scope=GraspScope.NONE),
    "obstacle_points": Topic(CLOUD_TYPE, _build_obstacle_cloud),
    "markers": Topic("visualization_msgs/msg/MarkerArray", _build_markers),
    "detections": Topic("vision_msgs/msg/Detection3DArray", _build_detections),
}


def get_grasp_scope(output_names: Iterable[str]) -> GraspScope:
    """Return the smallest scope that serves these outputs. A name outside TOPICS needs none."""
    scopes = (TOPICS[name].grasp_scope for name in output_names if name in TOPICS)
    return max(scopes, default=GraspScope.NONE)
