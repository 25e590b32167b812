"""Registers a frame's depth to its colour image, with the extrinsics from TF."""

from dataclasses import replace

import numpy as np

from dmp_saliency.frame import (
    REGISTRATION_HINT,
    SATURATED_DEPTH,
    Frame,
    convert_depth_to_metres,
)
from dmp_saliency.geometry.registration import measure_view_difference, register_depth
from dmp_saliency.sync.transform_buffer import TransformBuffer
from dmp_saliency.sync.transform_history import DataPendingError, TransformError

IDENTITY_TOLERANCE = 0.001
"""In metres, radians and image widths. Within it, reprojection would only blur the outlines."""


def lookup_depth_pose(frame: Frame, transforms: TransformBuffer) -> np.ndarray | None:
    """Return the depth camera's 4x4 pose in the colour camera, or None if depth is registered.

    Raises DataPendingError if TF does not have it.
    """
    if frame.depth_camera is None:
        return None
    try:
        return transforms.lookup_transform(
            frame.frame_id, frame.depth_camera.frame_id, frame.stamp or 0
        )
    except TransformError as error:
        raise DataPendingError(
            f"depth is not registered to colour, and the extrinsics are unavailable: {error}. "
            f"Publish or record the driver's TF, or register depth in the driver. "
            f"{REGISTRATION_HINT}. If it is registered, set assume_registered"
        ) from error


def register_frame(frame: Frame, depth_pose: np.ndarray, depth_scale: float) -> Frame:
    """Return `frame` with its depth on the colour grid, in the same dtype and unit.

    `depth_pose` is from `lookup_depth_pose`, and `depth_scale` is metres per integer unit.
    """
    if frame.depth is None or frame.depth_camera is None or frame.intrinsics is None:
        raise ValueError("registration needs frame.depth, frame.depth_camera and frame.intrinsics")
    depth_intrinsics = frame.depth_camera.intrinsics
    view_difference = measure_view_difference(frame.intrinsics, depth_intrinsics)
    if max(np.abs(depth_pose - np.eye(4)).max(), view_difference) < IDENTITY_TOLERANCE:
        return replace(frame, depth_camera=None)
    metres = convert_depth_to_metres(frame.depth, depth_scale)
    registered = register_depth(metres, depth_intrinsics, frame.intrinsics, depth_pose)
    if frame.depth.dtype.kind != "f":
        units = np.rint(registered / np.float32(depth_scale))
        registered = np.minimum(units, SATURATED_DEPTH).astype(np.uint16)
    return replace(frame, depth=registered, depth_camera=None)
