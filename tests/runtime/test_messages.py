import struct
from contextlib import suppress
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CAMERA, create_message, create_png_with_declared_size

from dmp_saliency import InputError, Intrinsics
from dmp_saliency.io.messages import (
    COLOR_ENCODINGS,
    DEPTH_ENCODINGS,
    decode_color,
    decode_depth,
    decode_intrinsics,
    decode_pair,
    make_camera_info_fields,
)

RNG = np.random.default_rng(0)
RGB = RNG.integers(0, 256, (6, 9, 3), np.uint8)
DEPTH_MM = RNG.integers(0, 5000, (6, 9), np.uint16)


def create_padded_message(image, encoding, padding, big_endian=False):
    stored = np.ascontiguousarray(image, image.dtype.newbyteorder(">" if big_endian else "<"))
    rows = np.pad(stored.view(np.uint8).reshape(len(image), -1), ((0, 0), (0, padding)))
    height, width = image.shape[:2]
    layout = {"height": height, "width": width, "step": rows.shape[1], "is_bigendian": big_endian}
    return create_message(encoding=encoding, data=rows.tobytes(), **layout)


def encode_image(suffix, image):
    return cv2.imencode(suffix, image)[1].tobytes()


@given(padding=st.integers(0, 9), big_endian=st.booleans())
@pytest.mark.parametrize(
    ("encoding", "order"),
    [("rgb8", [0, 1, 2]), ("bgr8", [2, 1, 0]), ("rgba8", [0, 1, 2, 1]), ("bgra8", [2, 1, 0, 1])],
)
def test_color_decodes_to_rgb_from_any_layout(encoding, order, padding, big_endian):
    assert np.array_equal(
        decode_color(create_padded_message(RGB[..., order], encoding, padding, big_endian)), RGB
    )


def test_mono_is_copied_to_all_channels():
    assert np.array_equal(
        decode_color(create_padded_message(RGB[..., 0], "mono8", 3)), RGB[..., [0, 0, 0]]
    )


@given(padding=st.integers(0, 9), big_endian=st.booleans())
@pytest.mark.parametrize(
    ("encoding", "dtype"), [("16UC1", "u2"), ("mono16", "u2"), ("32FC1", "f4")]
)
def test_depth_decodes_from_any_layout(encoding, dtype, padding, big_endian):
    decoded = decode_depth(
        create_padded_message(DEPTH_MM.astype(dtype), encoding, padding, big_endian)
    )
    assert decoded.dtype == np.dtype(dtype)
    assert np.array_equal(decoded, DEPTH_MM)


def test_compressed_color_is_rgb_for_any_format_prefix():
    for prefix in "rgb8", "bgr8":
        image_format = f"{prefix}; png compressed bgr8"
        assert np.array_equal(
            decode_color(
                create_message(format=image_format, data=encode_image(".png", RGB[..., ::-1]))
            ),
            RGB,
        )


@pytest.mark.parametrize(
    ("image_format", "header_size"),
    [
        ("16UC1; compressedDepth", 12),
        ("16UC1; compressedDepth png", 12),
        ("16UC1; png compressed ", 0),
    ],
)
def test_compressed_integer_depth_is_decoded(image_format, header_size):
    data = b"\xff" * header_size + encode_image(".png", DEPTH_MM)
    assert np.array_equal(decode_depth(create_message(format=image_format, data=data)), DEPTH_MM)


def test_compressed_float_depth_is_dequantized():
    data = struct.pack("<iff", 0, 10100, -1009) + encode_image(
        ".png", np.array([[0, 9091]], np.uint16)
    )
    assert decode_depth(
        create_message(format="32FC1; compressedDepth png", data=data)
    ).tolist() == [[0, 1]]


LARGE_JPEG = encode_image(".jpg", cv2.resize(RGB, (320, 240)))


@pytest.mark.parametrize(
    ("decode", "invalid_message", "cause"),
    [
        (decode_color, create_message(RGB, data=b"1234"), "shorter than step"),
        (decode_color, create_message(RGB, step=5), "less than a row"),
        (decode_color, create_message(RGB, width=0), "empty"),
        (decode_color, create_message(RGB, encoding="32FC3"), "32FC3"),
        (decode_color, create_message(RGB, encoding="yuv422"), "cannot have this size"),
        (decode_color, create_message(RGB, width=9000, height=9000), "32 megapixels"),
        (decode_color, create_message(format="jpeg", data=b"nonsense"), "not a readable image"),
        (
            decode_color,
            create_message(format="jpeg", data=encode_image(".ppm", RGB)),
            "not a readable image",
        ),
        (decode_color, create_message(format="jpeg", data=LARGE_JPEG[:-3000]), "cut off"),
        (
            decode_color,
            create_message(format="png", data=create_png_with_declared_size(9000)),
            "limit",
        ),
        (
            decode_color,
            create_message(format="png", data=create_png_with_declared_size(60000)),
            "limit",
        ),
        (decode_depth, create_message(RGB[..., 0]), "mono8"),
        (
            decode_depth,
            create_message(format="16UC1; jpeg compressed", data=LARGE_JPEG),
            "lost its range",
        ),
        (decode_depth, create_message(format="16UC1; compressedDepth rvl", data=b"0" * 40), "RVL"),
    ],
)
def test_invalid_message_is_rejected_with_its_cause(decode, invalid_message, cause):
    with pytest.raises(InputError, match=cause):
        decode(invalid_message)


@given(
    encoding=st.sampled_from([*COLOR_ENCODINGS, *DEPTH_ENCODINGS, ""]),
    width=st.integers(0, 5) | st.just(2**32 - 1),
    height=st.integers(0, 3),
    step=st.integers(0, 24),
    data=st.binary(min_size=40, max_size=80),
)
@pytest.mark.parametrize("decode", [decode_color, decode_depth])
def test_raw_message_decodes_to_its_declared_size_or_is_rejected(
    decode, encoding, width, height, step, data
):
    fields = {"width": width, "height": height, "step": step, "is_bigendian": 0}
    with suppress(InputError):
        assert decode(create_message(encoding=encoding, data=data, **fields)).shape[:2] == (
            height,
            width,
        )


@given(st.integers(0, 700), st.binary(min_size=1, max_size=8))
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_corrupt_color_decodes_or_raises_input_error(suffix, offset, corrupt_bytes):
    content = bytearray(encode_image(suffix, RGB))
    offset %= len(content)
    content[offset : offset + len(corrupt_bytes)] = corrupt_bytes
    with suppress(InputError):
        assert decode_color(create_message(format="", data=bytes(content))).shape[2:] == (3,)


@given(st.integers(0, 180), st.binary(min_size=1, max_size=8))
def test_corrupt_png_never_decodes_to_wrong_depth(offset, corrupt_bytes):
    content = bytearray(encode_image(".png", DEPTH_MM))
    content[offset : offset + len(corrupt_bytes)] = corrupt_bytes
    with suppress(InputError):
        decoded = decode_depth(create_message(format="16UC1; png compressed", data=bytes(content)))
        assert np.array_equal(decoded, DEPTH_MM)


@pytest.mark.parametrize(
    "depth", [create_message(DEPTH_MM[:3]), create_message(DEPTH_MM, frame_id="other")]
)
def test_unregistered_depth_error_names_the_driver_parameter(depth):
    with pytest.raises(InputError, match=r"not registered.*align_depth\.enable"):
        decode_pair(create_message(RGB), depth, None, assume_registered=False)


def test_assume_registered_accepts_a_different_frame_id():
    frame = decode_pair(create_message(RGB), create_message(DEPTH_MM, frame_id="other"), None, True)
    assert (frame.name, frame.frame_id) == ("1000000002", "camera")


def test_intrinsics_follow_rectification_binning_and_region():
    matrices = {
        "k": [500, 0, 320, 0, 501, 240, 0, 0, 1],
        "p": [450, 0, 310, 0, 0, 451, 230, 0, 0, 0, 1, 0],
    }
    info = create_message(
        width=640,
        height=480,
        d=[0.1, 0, 0, 0, 0],
        distortion_model="plumb_bob",
        **matrices,
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(width=0, height=0),
    )
    raw = Intrinsics(640, 480, 500, 501, 320, 240, (0.1, 0, 0, 0, 0))
    assert decode_intrinsics(info, "/direct/image_raw") == raw
    assert decode_intrinsics(info, "/cam/image_rect_color") == Intrinsics(
        640, 480, 450, 451, 310, 230
    )
    info.binning_x = info.binning_y = 2
    info.roi = SimpleNamespace(x_offset=300, y_offset=40, width=200, height=400)
    region = decode_intrinsics(info, "/direct/image_raw")
    assert region.matrix.tolist() == [[250, 0, 10], [0, 250.5, 100], [0, 0, 1]]
    assert region.get_validation_error(100, 200) is None


@pytest.mark.parametrize("encoding", sorted(set(COLOR_ENCODINGS) - {"mono8", "8UC1"}))
def test_every_encoding_decodes_to_the_original_color(encoding):
    values = dict(zip("rgbayuv", (200, 120, 40, 255, 130, 81, 169), strict=True))
    orders = {"8UC3": "bgr", "8UC4": "bgra", "yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
    order = orders.get(encoding, encoding.removeprefix("bayer_").rstrip("0123456789"))
    if order == "nv":
        chroma = [values[c] for c in ("uv" if encoding == "nv12" else "vu")]
        rows = np.vstack([np.full((8, 8), values["y"]), np.tile(chroma, (4, 4))])
    else:
        tile = np.reshape([values[c] for c in order], (2 if "bayer" in encoding else 1, -1))
        rows = np.tile(tile, (8 // len(tile), 4 if "y" in order or "bayer" in encoding else 8))
    rows = rows.astype(np.uint16) * 257 if encoding.endswith("16") else rows.astype(np.uint8)
    image_message = create_message(rows, encoding=encoding, width=8, height=8)
    assert np.abs(decode_color(image_message).astype(int) - (200, 120, 40)).max() <= 3


@pytest.mark.parametrize(
    ("model", "coefficients", "expected"),
    [
        ("rational_polynomial", [0.1] * 8, "opencv"),
        ("Inverse Brown Conrady", [0.1] * 5, "opencv"),
        ("", [0.1] * 5, "opencv"),
        ("double_sphere", [0.0] * 5, "opencv"),
        ("equidistant", [0.1] * 4, "fisheye"),
        ("Kannala Brandt4", [0.1] * 4 + [0.0], "fisheye"),
        ("double_sphere", [0.1] * 5, "unsupported"),
        ("", [0.1] * 4, "unsupported"),
    ],
)
def test_distortion_model_is_recognized_or_named(model, coefficients, expected):
    info = create_message(
        **make_camera_info_fields(CAMERA) | {"distortion_model": model, "d": coefficients},
        p=[0] * 12,
        binning_x=0,
        binning_y=0,
        roi=SimpleNamespace(width=0, height=0),
    )
    camera = decode_intrinsics(info, "/image_raw")
    error = camera.get_validation_error(640, 480)
    if expected == "unsupported":
        assert f"distortion_model '{model or '(empty)'}' is unsupported" in error
    else:
        assert error is None
        assert camera.fisheye == (expected == "fisheye")


@pytest.mark.parametrize(
    ("size", "principal_point", "expected_error"),
    [
        ((640, 480), (428.3, 236.1), "that of a 848x480"),
        ((848, 480), (324.0, 245.0), "that of a 640x480"),
        ((640, 480), (320.0, 182.0), "that of a 640x360"),
        ((640, 400), (319.5, 241.0), "that of a 640x480"),
        ((480, 640), (319.5, 239.5), "that of a 640x480"),
        ((1280, 720), (480.0, 270.0), "that of a 960x540"),
        ((640, 480), (30.0, 240.0), "does not fit 640x480"),
        ((640, 480), (323.8, 279.7), None),
        ((640, 576), (330.0, 342.0), None),
        ((1280, 720), (655.0, 385.0), None),
    ],
)
def test_camera_matrix_of_another_resolution_is_named(size, principal_point, expected_error):
    error = Intrinsics(*size, 600, 600, *principal_point).get_validation_error(*size)
    assert expected_error in error if expected_error else error is None
