"""The input type that every source produces, and its validation."""

from dataclasses import dataclass

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.robot.model import PosedRobot

MAX_PIXELS = 32_000_000
METRES_PER_MILLIMETRE = 0.001
SATURATED_DEPTH = 65535
"""The integer depth with which some cameras mark a missing measurement."""
MAX_PLAUSIBLE_DEPTH_M = 60
"""No RGB-D camera measures beyond 60 m or within 60 mm, so this value separates the two units."""
IMPLAUSIBLE_DEPTH_FRACTION = 0.95
"""Of the valid pixels. A lower value would reject simulated scenes with a distant background."""
UNIT_CHECK_ROW_COUNT = 36
ASPECT_RATIO_TOLERANCE = 0.01
"""Relative. It allows for rounding when an image is resized."""
REGISTRATION_HINT = (
    "RealSense: align_depth.enable:=true and the aligned_depth_to_color topic; "
    "Orbbec: depth_registration:=true; OAK-D: i_align_depth, or i_aligned from depthai 3; "
    "Azure Kinect: the depth_to_rgb topic"
)


@dataclass(frozen=True)
class DepthCamera:
    """The camera of a depth image that is not registered to colour."""

    intrinsics: Intrinsics
    frame_id: str


@dataclass(frozen=True)
class Frame:
    """A colour image with its depth, calibration and context at the time of capture."""

    name: str
    """The file stem, or the colour stamp in nanoseconds."""
    color: np.ndarray
    """uint8 (H, W, 3) RGB."""
    depth: np.ndarray | None
    """uint16 in units of `depth_scale`, or float metres, registered to colour. None: no depth."""
    intrinsics: Intrinsics | None = None
    stamp: int | None = None
    """Nanoseconds, for a frame that was decoded from messages."""
    frame_id: str = "camera"
    """The name of the optical frame."""
    pose: np.ndarray | None = None
    """The 4x4 pose of the optical frame in the target frame."""
    robot: PosedRobot | None = None
    """The robot to remove from the mask."""
    exclusion: np.ndarray | None = None
    """bool, with the image's aspect ratio: pixels to remove from the mask."""
    why_no_3d: str | None = None
    """The source's reason to withhold 3D results, such as a missing transform."""
    depth_camera: DepthCamera | None = None
    """Set only between decoding and registration, while `depth` is on this camera's grid."""


@dataclass(frozen=True)
class InvalidFrame:
    """A placeholder for an unusable frame, so that the rest of a recording is still processed."""

    name: str
    cause: str


def check_image_size(width: int, height: int, description: str) -> None:
    """Raise InputError if the size is empty or exceeds `MAX_PIXELS`."""
    if width <= 0 or height <= 0:
        raise InputError(f"{description} is empty ({width}x{height})")
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{description} is {width}x{height}, over the limit of {MAX_PIXELS // 10**6} megapixels"
        )


def has_same_aspect_ratio(first_shape: tuple[int, ...], second_shape: tuple[int, ...]) -> bool:
    """Return whether two array shapes can be one view at two resolutions."""
    relative_ratio = first_shape[1] * second_shape[0] / (first_shape[0] * second_shape[1])
    return abs(relative_ratio - 1) <= ASPECT_RATIO_TOLERANCE


def check_images(rgb: np.ndarray, depth: np.ndarray | None) -> None:
    """Raise InputError unless `rgb` and `depth` are valid as `Frame.color` and `Frame.depth`."""
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.shape[2:] != (3,):
        raise InputError(
            f"colour must be a uint8 HxWx3 array in RGB order, not {_describe_array(rgb)}"
        )
    check_image_size(rgb.shape[1], rgb.shape[0], "the colour image")
    if depth is None:
        return
    check_depth_image(depth)
    if not has_same_aspect_ratio(depth.shape, rgb.shape):
        raise InputError(
            f"depth is not registered to colour: it is {depth.shape[1]}x{depth.shape[0]} and "
            f"colour is {rgb.shape[1]}x{rgb.shape[0]}. {REGISTRATION_HINT}"
        )


def check_depth_image(depth: np.ndarray) -> None:
    """Raise InputError unless `depth` is an (H, W) array of uint16, or of float metres."""
    is_matrix = isinstance(depth, np.ndarray) and depth.ndim == 2
    if not is_matrix or not (depth.dtype.kind == "f" or depth.dtype.name == "uint16"):
        raise InputError(
            "depth must be HxW, in uint16 millimetres or float metres, not "
            f"{_describe_array(depth)}"
        )
    check_image_size(depth.shape[1], depth.shape[0], "the depth image")
    if depth.dtype.kind == "f":
        stride = max(1, len(depth) // UNIT_CHECK_ROW_COUNT)
        samples = convert_depth_to_metres(depth[::stride, ::stride])
        implausible_count = np.sum(samples > MAX_PLAUSIBLE_DEPTH_M)
        if implausible_count > IMPLAUSIBLE_DEPTH_FRACTION * np.count_nonzero(samples):
            raise InputError(
                f"float depth must be in metres, but its median is "
                f"{np.median(samples[samples > 0]):.0f}: it looks like millimetres"
            )


def convert_depth_to_metres(depth: np.ndarray, scale: float = METRES_PER_MILLIMETRE) -> np.ndarray:
    """Return float32 metres, with 0 where invalid. `scale` is metres per unit of integer depth."""
    if depth.dtype.kind == "f":
        return np.where((depth > 0) & (depth < np.inf), depth, 0).astype(np.float32, copy=False)
    metres = depth.astype(np.float32) / np.float32(1 / scale)
    metres[depth == SATURATED_DEPTH] = 0
    return metres


def _describe_array(value: object) -> str:
    return f"{value.dtype} {value.shape}" if isinstance(value, np.ndarray) else type(value).__name__
