"""Detects images whose frame_id is a camera's x-forward body frame instead of its optical frame."""

import numpy as np

from dmp_saliency.geometry.transforms import OPTICAL_IN_BODY
from dmp_saliency.sync.transform_buffer import TransformBuffer

OPTICAL_FRAME_HINT = (
    "in Gazebo, give the sensor's <camera> an <optical_frame_id> (from Jetty, give the <sensor> "
    "a <frame_id>)"
)
ROTATION_TOLERANCE = 0.05
"""For each element of the rotation matrix: about 3 degrees, which covers a factory calibration."""


def get_optical_frame_error(transforms: TransformBuffer, frame_id: str) -> str | None:
    """Return the evidence from TF that `frame_id` is not an optical frame, or None."""
    if _is_known_optical(transforms, frame_id):
        return None
    for child in transforms.get_children(frame_id):
        if _has_optical_rotation(transforms, child):
            return (
                f"the images' frame '{frame_id}' points x forward, where an optical frame "
                f"points z forward: stamp them with '{child}'; {OPTICAL_FRAME_HINT}"
            )
    return None


def get_optical_frame_warning(transforms: TransformBuffer, frame_id: str) -> str | None:
    """Return a warning if `frame_id` has the name of a body frame, which alone is no proof."""
    name = frame_id.lstrip("/")
    is_gazebo_scoped_name = "::" in name or name.count("/") > 1
    is_body_name = name.split("/")[-1] in ("camera_link", "base_link")
    if (is_gazebo_scoped_name or is_body_name) and not _is_known_optical(transforms, frame_id):
        return (
            f"by its name, the images' frame '{frame_id}' is not an optical frame, which would "
            f"rotate every 3D output by 90 degrees; {OPTICAL_FRAME_HINT}"
        )
    return None


def _is_known_optical(transforms: TransformBuffer, frame_id: str) -> bool:
    return "optical" in frame_id.lower() or _has_optical_rotation(transforms, frame_id)


def _has_optical_rotation(transforms: TransformBuffer, frame_id: str) -> bool:
    rotation = transforms.get_static_rotation(frame_id)
    if rotation is None:
        return False
    return bool(np.abs(rotation - OPTICAL_IN_BODY).max() < ROTATION_TOLERANCE)
