"""ROS's colour encodings, and the conversion of each to RGB."""

from typing import NamedTuple

import cv2


class ColorEncoding(NamedTuple):
    """The memory layout of one encoding."""

    channels: int
    conversion: int | None
    """OpenCV's code for the conversion to RGB."""
    sample_bytes: int = 1
    row_factor: float = 1.0
    """Stored rows per image row. Planar YUV stores its chroma below the luma."""


_INTERLEAVED_LAYOUTS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    # OpenCV names a Bayer pattern by its second row.
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
COLOR_ENCODINGS = {
    **{
        f"{name}{8 * sample_bytes}": ColorEncoding(*layout, sample_bytes)
        for name, layout in _INTERLEAVED_LAYOUTS.items()
        for sample_bytes in (1, 2)
    },
    # These specify no channel order, so OpenCV's is assumed.
    "8UC1": ColorEncoding(*_INTERLEAVED_LAYOUTS["mono"]),
    "8UC3": ColorEncoding(*_INTERLEAVED_LAYOUTS["bgr"]),
    "8UC4": ColorEncoding(*_INTERLEAVED_LAYOUTS["bgra"]),
    **dict.fromkeys(("yuv422", "uyvy"), ColorEncoding(2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ColorEncoding(2, cv2.COLOR_YUV2RGB_YUY2)),
    "nv12": ColorEncoding(1, cv2.COLOR_YUV2RGB_NV12, row_factor=1.5),
    "nv21": ColorEncoding(1, cv2.COLOR_YUV2RGB_NV21, row_factor=1.5),
}
# mono16 is a depth encoding. Accepting it as colour would hide a depth topic given as color_topic.
del COLOR_ENCODINGS["mono16"]
