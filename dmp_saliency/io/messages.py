"""Converts ROS messages to arrays and back. It accepts rclpy's messages and those from a bag."""

import re
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.frame import (
    REGISTRATION_HINT,
    DepthCamera,
    Frame,
    check_depth_image,
    check_image_size,
    check_images,
)
from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.geometry.registration import measure_view_difference
from dmp_saliency.geometry.transforms import convert_matrix_to_quaternion
from dmp_saliency.io.color_encodings import COLOR_ENCODINGS
from dmp_saliency.io.images import decode_pixels, open_image

DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4", "64FC1": "f8"}
OUTPUT_ENCODINGS = {
    ("uint8", 2): "mono8",
    ("uint8", 3): "rgb8",
    ("uint16", 2): "mono16",
    ("float32", 2): "32FC1",
}
"""By an array's dtype and number of dimensions."""
COMPRESSED_DEPTH_HEADER = struct.Struct("<iff")
# The names with spaces are the RealSense SDK's. Its three Brown-Conrady models project alike,
# except for a second-order term, and its ROS driver publishes them all as plumb_bob.
OPENCV_MODELS = (
    "plumb_bob", "rational_polynomial", "radtan", "brown_conrady",
    "brown conrady", "inverse brown conrady", "modified brown conrady",
)  # fmt: skip
EQUIDISTANT_MODELS = ("equidistant", "fisheye", "kannala_brandt", "kannala brandt4")
SAME_VIEW_TOLERANCE = 0.03
"""In image widths. Depth in colour's frame counts as registered if their camera infos differ by
less, as two calibrations of one camera can."""


def get_stamp_ns(message: Any) -> int:
    """Return the header's stamp in nanoseconds."""
    return int(message.header.stamp.sec) * 10**9 + int(message.header.stamp.nanosec)


def decode_pair(
    color: Any,
    depth: Any,
    intrinsics: Intrinsics | None,
    assume_registered: bool,
    depth_camera: DepthCamera | None = None,
) -> Frame:
    """Return two image messages as a frame, whose `depth_camera` is set if it needs registration.

    Raises InputError if an image is invalid, or if depth is unregistered and lacks a calibration.
    """
    rgb, depth_image = decode_color(color), decode_depth(depth)
    stamp = get_stamp_ns(color)
    frame = Frame(str(stamp), rgb, depth_image, intrinsics, stamp, color.header.frame_id)
    color_frame, depth_frame = (image.header.frame_id.lstrip("/") for image in (color, depth))
    has_own_frame = bool(color_frame and depth_frame and color_frame != depth_frame)
    if not assume_registered and (has_own_frame or depth_camera):
        check_depth_image(depth_image)
        calibration_error = _get_calibration_error(frame, depth_image.shape, depth_camera)
        if has_own_frame and calibration_error:
            raise InputError(
                f"depth is not registered to colour: its frame is '{depth_frame}' and colour's is "
                f"'{color_frame}', and it cannot be reprojected, as {calibration_error}. "
                f"{REGISTRATION_HINT}. If it is registered, set assume_registered"
            )
        if intrinsics and depth_camera and not calibration_error:
            if has_own_frame:
                return replace(frame, depth_camera=replace(depth_camera, frame_id=depth_frame))
            # A camera info in another frame describes the sensor before the driver's registration.
            describes_image = depth_camera.frame_id in ("", depth_frame)
            view_difference = measure_view_difference(intrinsics, depth_camera.intrinsics)
            if describes_image and view_difference > SAME_VIEW_TOLERANCE:
                return replace(frame, depth_camera=replace(depth_camera, frame_id=color_frame))
    check_images(rgb, depth_image)
    return frame


def decode_color(message: Any) -> np.ndarray:
    """Return a raw or compressed image as uint8 (H, W, 3) RGB. Raises InputError if invalid."""
    if hasattr(message, "format"):
        return _decompress_color(message)
    if message.encoding not in COLOR_ENCODINGS:
        raise InputError(
            f"colour encoding '{message.encoding}' is unsupported: use {', '.join(COLOR_ENCODINGS)}"
        )
    channels, conversion, sample_bytes, row_factor = COLOR_ENCODINGS[message.encoding]
    stored_dtype = np.dtype(f"{'>' if message.is_bigendian else '<'}u{sample_bytes}")
    image = _view_pixels(message, stored_dtype, channels, "the colour image", row_factor)
    if sample_bytes == 2:
        # Sensors with 10 or 12 bits leave the high bits zero.
        shift = max(int(image.max()).bit_length() - 8, 2)
        image = (image >> shift).astype(np.uint8)
    return _convert_to_rgb(image, conversion, message.encoding)


def decode_depth(message: Any) -> np.ndarray:
    """Return a raw or compressed image as (H, W) uint16 or float. Raises InputError if invalid."""
    if hasattr(message, "format"):
        return _decompress_depth(message)
    if message.encoding not in DEPTH_ENCODINGS:
        raise InputError(
            f"depth encoding '{message.encoding}' is unsupported: use {', '.join(DEPTH_ENCODINGS)}"
        )
    native_dtype = DEPTH_ENCODINGS[message.encoding]
    stored_dtype = np.dtype((">" if message.is_bigendian else "<") + native_dtype)
    image = _view_pixels(message, stored_dtype, 1, "the depth image")[..., 0]
    return np.require(image, native_dtype, ["C", "A"])


def decode_mask(message: Any) -> np.ndarray:
    """Return a raw or compressed image as bool (H, W): true where any channel is nonzero."""
    if getattr(message, "encoding", "") in DEPTH_ENCODINGS:
        return np.asarray(decode_depth(message) > 0)
    return np.asarray(decode_color(message).any(2))


def decode_transform(transform: Any) -> tuple[float, ...]:
    """Return a geometry_msgs/Transform as x, y, z and the quaternion x, y, z, w."""
    translation, rotation = transform.translation, transform.rotation
    quaternion = rotation.x, rotation.y, rotation.z, rotation.w
    return translation.x, translation.y, translation.z, *quaternion


def decode_tf_message(message: Any) -> Iterator[tuple[str, str, int, tuple[float, ...]]]:
    """Yield the parent, child, stamp in nanoseconds and value of each transform in a TFMessage."""
    for stamped in message.transforms:
        value = decode_transform(stamped.transform)
        yield stamped.header.frame_id, stamped.child_frame_id, get_stamp_ns(stamped), value


def decode_intrinsics(info: Any, image_topic: str) -> Intrinsics | None:
    """Return the intrinsics in CameraInfo `info` for the images of `image_topic`; None for None.

    One camera info serves a raw and a rectified topic, which only their names distinguish.
    """
    if info is None:
        return None
    # ROS 1 names the matrices in upper case.
    k, d, p = (info.k, info.d, info.p) if hasattr(info, "k") else (info.K, info.D, info.P)
    size = info.width, info.height
    is_rectified = re.search(r"[/_]rect(ified)?([/_]|$)", image_topic)
    if is_rectified and p[0] > 0:
        camera = Intrinsics(*size, float(p[0]), float(p[5]), float(p[2]), float(p[6]))
    else:
        fx, fy, cx, cy = (float(k[index]) for index in (0, 4, 2, 5))
        distortion, fisheye, unsupported_model = _decode_distortion(info.distortion_model, d)
        camera = Intrinsics(*size, fx, fy, cx, cy, distortion, fisheye, unsupported_model)
    # REP 104: the matrices describe the full sensor, and the region is in unbinned pixels.
    roi = info.roi
    if roi.width and roi.height and (roi.width, roi.height) != size:
        camera = camera.crop_to_region(roi.x_offset, roi.y_offset, roi.width, roi.height)
    return camera.apply_binning(max(info.binning_x, 1), max(info.binning_y, 1))


def decode_depth_camera(info: Any, depth_topic: str) -> DepthCamera | None:
    """Return the camera that the depth stream's own CameraInfo describes; None for None."""
    intrinsics = decode_intrinsics(info, depth_topic)
    return DepthCamera(intrinsics, info.header.frame_id.lstrip("/")) if intrinsics else None


def make_header_fields(stamp: int, frame_id: str) -> dict[str, Any]:
    """Return the fields of a std_msgs/Header. `stamp` is in nanoseconds."""
    return {"stamp": {"sec": stamp // 10**9, "nanosec": stamp % 10**9}, "frame_id": frame_id}


def make_image_fields(image: np.ndarray) -> dict[str, Any]:
    """Return the fields of a sensor_msgs/Image, except the header. `data` is a flat uint8 array."""
    data = np.ascontiguousarray(image).view(np.uint8).reshape(-1)
    return {
        "height": image.shape[0],
        "width": image.shape[1],
        "encoding": OUTPUT_ENCODINGS[image.dtype.name, image.ndim],
        "is_bigendian": int(sys.byteorder == "big"),
        "step": len(data) // image.shape[0],
        "data": data,
    }


def make_camera_info_fields(camera: Intrinsics) -> dict[str, Any]:
    """Return the fields of a sensor_msgs/CameraInfo, except the header."""
    return {
        "width": camera.width,
        "height": camera.height,
        "distortion_model": "equidistant" if camera.fisheye else "plumb_bob",
        "d": list(camera.distortion),
        "k": camera.matrix.ravel().tolist(),
    }


def make_transform_fields(parent: str, child: str, pose: np.ndarray, stamp: int) -> dict[str, Any]:
    """Return the fields of a geometry_msgs/TransformStamped for the 4x4 `pose` of `child`."""
    translation = dict(zip("xyz", pose[:3, 3].tolist(), strict=True))
    rotation = dict(zip("xyzw", convert_matrix_to_quaternion(pose[:3, :3]), strict=True))
    return {
        "header": make_header_fields(stamp, parent),
        "child_frame_id": child,
        "transform": {"translation": translation, "rotation": rotation},
    }


def _get_calibration_error(
    frame: Frame, depth_shape: tuple[int, ...], depth_camera: DepthCamera | None
) -> str | None:
    """Return why the two camera infos do not allow registration, or None."""
    streams = {
        "colour": (frame.intrinsics, frame.color.shape),
        "depth": (depth_camera.intrinsics if depth_camera else None, depth_shape),
    }
    for name, (intrinsics, shape) in streams.items():
        if intrinsics is None:
            return f"there is no camera_info beside the {name} topic"
        if error := intrinsics.get_validation_error(shape[1], shape[0]):
            return f"in the {name} camera info {error}"
    return None


def _decode_distortion(model: str, coefficients: Sequence[float]) -> tuple[list[float], bool, str]:
    """Return `Intrinsics.distortion`, `Intrinsics.fisheye` and `Intrinsics.unsupported_model`."""
    values = list(coefficients)
    if model.lower() in EQUIDISTANT_MODELS:
        # The RealSense SDK pads every model to five coefficients.
        return values if any(values[4:]) else values[:4], True, ""
    # Without a name, four coefficients fit both models.
    is_opencv_model = model.lower() in OPENCV_MODELS or (not model and len(values) > 4)
    return values, False, "" if is_opencv_model or not any(values) else model or "(empty)"


def _convert_to_rgb(image: np.ndarray, conversion: int | None, encoding: str) -> np.ndarray:
    # In YUV 4:2:2, two pixels have one chroma sample. Older OpenCV reads past an odd-sized row.
    if encoding.startswith(("yu", "uy")) and image.shape[1] % 2:
        raise InputError(f"a {encoding} image cannot have this size: its width is odd")
    if conversion is None:
        return np.ascontiguousarray(image)
    try:
        return cv2.cvtColor(image, conversion)
    except cv2.error as error:
        raise InputError(f"a {encoding} image cannot have this size: {error.err}") from error


def _view_pixels(
    message: Any, dtype: np.dtype, channels: int, description: str, row_factor: float = 1
) -> np.ndarray:
    """Return a (rows, width, channels) view of the message's buffer, without its row padding."""
    check_image_size(message.width, message.height, description)
    width, row_count, step = message.width, int(message.height * row_factor), message.step
    if row_factor > 1 and len(message.data) < step * row_count:
        step = width  # Some drivers include the chroma planes in the step.
    pixel_bytes = dtype.itemsize * channels
    if step < width * pixel_bytes:
        raise InputError(
            f"{description} has step {step}, less than a row of {width * pixel_bytes} bytes"
        )
    if len(message.data) < step * row_count:
        raise InputError(
            f"{description} has {len(message.data)} bytes, shorter than step * height = "
            f"{step * row_count}"
        )
    strides = (step, pixel_bytes, dtype.itemsize)
    return np.ndarray((row_count, width, channels), dtype, message.data, strides=strides)


def _decompress_color(message: Any) -> np.ndarray:
    description = "the compressed colour image"
    raw_encoding = message.format.split(";")[0]
    if "compressedDepth" in message.format or raw_encoding.startswith(tuple(DEPTH_ENCODINGS)):
        raise InputError(f"colour format '{message.format}' is unsupported: use a colour topic")
    image = open_image(bytes(message.data), description)
    if raw_encoding.startswith("bayer") and raw_encoding in COLOR_ENCODINGS and image.mode == "L":
        conversion = COLOR_ENCODINGS[raw_encoding].conversion
        return _convert_to_rgb(decode_pixels(image, description), conversion, raw_encoding)
    return decode_pixels(image, description, "RGB")


def _decompress_depth(message: Any) -> np.ndarray:
    description, content = "the compressed depth image", bytes(message.data)
    has_header = "compressedDepth" in message.format
    if "rvl" in message.format:
        raise InputError("RVL depth is unsupported: set the compressedDepth format to png")
    image = open_image(content[COMPRESSED_DEPTH_HEADER.size if has_header else 0 :], description)
    values = decode_pixels(image, description)
    if values.dtype != np.uint16 or values.ndim != 2:
        raise InputError(
            f"{description} is 8-bit {image.format}, which has lost its range: use compressedDepth"
        )
    if not (has_header and message.format.startswith("32FC1")):
        return values
    # Float depth is stored as quantized inverse depth.
    _, scale, offset = COMPRESSED_DEPTH_HEADER.unpack_from(content)
    with np.errstate(all="ignore"):
        return np.where(values > 0, scale / (values.astype(np.float32) - offset), np.float32(0))
