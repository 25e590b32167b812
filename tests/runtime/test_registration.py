"""Depth registration against an analytic scene: a sphere in front of a slanted plane."""

import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest
from rosbags import rosbag1
from support import FRAME_PERIOD_NS, create_rotation

from dmp_saliency import Intrinsics, Settings
from dmp_saliency.frame import convert_depth_to_metres
from dmp_saliency.geometry.registration import register_depth
from dmp_saliency.geometry.transforms import make_transform
from dmp_saliency.io.bag_reader import load_typestore
from dmp_saliency.io.bag_writer import BagWriter
from dmp_saliency.io.messages import (
    make_camera_info_fields,
    make_header_fields,
    make_image_fields,
    make_transform_fields,
)
from dmp_saliency.io.recording import open_recording
from dmp_saliency.io.topics import CAMERA_INFO_TYPE, IMAGE_TYPE, TF_TYPE

COLOR_CAMERA = Intrinsics(320, 240, 307.0, 307.0, 163.0, 117.0)
DEPTH_CAMERA = Intrinsics(424, 240, 212.0, 212.0, 210.0, 121.0)
DEPTH_POSE = make_transform(create_rotation(0.01, -0.02, 0.015), (0.059, 0.002, -0.003))
SPHERE_CENTRE, SPHERE_RADIUS = np.array([0.03, -0.02, 0.5]), 0.07
PLANE_NORMAL, PLANE_OFFSET = np.array([0.2, 0.4, 1.0]), 0.8
IDENTITY = np.eye(4)
START_NS = 1_700_000_000 * 10**9


def render_depth(camera, pose=IDENTITY):
    """Return the exact float32 depth in metres from a camera at `pose` in the colour frame."""
    pixels = np.float64(np.mgrid[: camera.height, : camera.width][::-1].reshape(2, -1).T)
    undistort = cv2.fisheye.undistortPoints if camera.fisheye else cv2.undistortPoints
    slopes = undistort(pixels[:, None].copy(), camera.matrix, np.array(camera.distortion))[:, 0]
    directions, origin = np.insert(slopes, 2, 1, axis=1) @ pose[:3, :3].T, pose[:3, 3]
    plane_depth = (PLANE_OFFSET - origin @ PLANE_NORMAL) / (directions @ PLANE_NORMAL)
    offset = SPHERE_CENTRE - origin
    a, b = (directions**2).sum(1), directions @ offset
    discriminant = b**2 - a * (offset @ offset - SPHERE_RADIUS**2)
    sphere_depth = (b - np.sqrt(np.abs(discriminant))) / a
    depth = np.where(discriminant > 0, sphere_depth, plane_depth)
    return np.float32(depth.reshape(camera.height, camera.width))


def assert_registered(depth_m, camera=COLOR_CAMERA):
    """Require correct depth except within 2 pixels of the outline, and holes only in shadow."""
    expected = render_depth(camera)
    is_sphere = np.uint8(expected < 0.52)
    is_outline = cv2.morphologyEx(is_sphere, cv2.MORPH_GRADIENT, np.ones((5, 5))) > 0
    errors = np.abs(depth_m - expected)[(depth_m > 0) & ~is_outline]
    assert errors.max() < 0.015
    assert errors.mean() < 0.002
    is_near_sphere = cv2.dilate(is_sphere, np.ones((7, 51))) > 0
    assert (depth_m[~is_near_sphere] > 0).mean() > 0.999
    assert (depth_m[is_sphere > 0] > 0).mean() > 0.97


@pytest.mark.parametrize(
    ("color_camera", "depth_camera"),
    [
        (COLOR_CAMERA, DEPTH_CAMERA),
        (COLOR_CAMERA, Intrinsics(640, 400, 420.0, 420.0, 320.0, 200.0)),
        (replace(COLOR_CAMERA, distortion=(-0.1, 0.06, 0.002, 0.001, 0)), DEPTH_CAMERA),
        (replace(COLOR_CAMERA, distortion=(0.2, 0.01, 0, 0), fisheye=True), DEPTH_CAMERA),
        (COLOR_CAMERA, replace(DEPTH_CAMERA, distortion=(0.05, -0.01, 0, 0, 0))),
    ],
)
def test_registered_depth_matches_the_view_from_the_color_camera(color_camera, depth_camera):
    depth = render_depth(depth_camera, DEPTH_POSE)
    assert_registered(register_depth(depth, depth_camera, color_camera, DEPTH_POSE), color_camera)


def test_surfaces_that_the_depth_camera_cannot_see_stay_invalid():
    depth = render_depth(DEPTH_CAMERA, DEPTH_POSE)
    registered = register_depth(depth, DEPTH_CAMERA, COLOR_CAMERA, DEPTH_POSE)
    # The shadow's width is f * baseline * (1 / 0.5 m - 1 / 0.8 m), about 14 pixels.
    assert 10 <= (registered[105] == 0).sum() <= 16
    assert not register_depth(depth * 0, DEPTH_CAMERA, COLOR_CAMERA, DEPTH_POSE).any()


def write_driver_bag(
    path, depth_topic="depth/image_rect_raw", depth_frame="depth", omit=(), tf_topic="/tf_static"
):
    """Write one frame as the RealSense driver publishes it by default, without `omit` topics."""
    pose = IDENTITY if depth_frame == "color" else DEPTH_POSE
    streams = [
        ("color/image_raw", "color", COLOR_CAMERA, np.zeros((240, 320, 3), np.uint8)),
        (depth_topic, depth_frame, DEPTH_CAMERA, render_depth(DEPTH_CAMERA, pose)),
    ]
    with BagWriter(path) as bag:
        for stamp in () if tf_topic in omit else (START_NS - 1, START_NS + FRAME_PERIOD_NS):
            transforms = [make_transform_fields("color", "depth", DEPTH_POSE, stamp)]
            bag.add_message(tf_topic, TF_TYPE, stamp, {"transforms": transforms})
        for topic, frame_id, camera, image in streams:
            pixels = image if image.ndim == 3 else np.uint16(np.rint(image * 1000))
            header = {"header": make_header_fields(START_NS, frame_id)}
            fields = header | make_image_fields(pixels)
            bag.add_message(f"/camera/camera/{topic}", IMAGE_TYPE, START_NS, fields)
            if (info_topic := f"{topic.split('/')[0]}/camera_info") not in omit:
                fields = header | make_camera_info_fields(camera)
                bag.add_message(f"/camera/camera/{info_topic}", CAMERA_INFO_TYPE, START_NS, fields)
    return path


@pytest.mark.parametrize("options", [{}, {"tf_topic": "/tf"}, {"depth_frame": "color"}])
def test_bag_with_unregistered_depth_is_registered(tmp_path, options):
    (frame,) = open_recording(write_driver_bag(tmp_path / "bag", **options), Settings())
    assert frame.depth.dtype == np.uint16
    assert frame.depth_camera is None
    assert_registered(frame.depth / 1000)


@pytest.mark.parametrize(
    ("omitted_topic", "cause"),
    [
        ("/tf_static", "no transform from 'depth' to 'color'"),
        ("depth/camera_info", "no camera_info beside the depth topic"),
        ("color/camera_info", "no camera_info beside the colour topic"),
    ],
)
def test_missing_calibration_is_named(tmp_path, omitted_topic, cause):
    (frame,) = open_recording(write_driver_bag(tmp_path / "bag", omit=[omitted_topic]), Settings())
    assert "not registered" in frame.cause
    assert cause in frame.cause


def test_aligned_topic_is_never_reprojected_by_its_camera_info(tmp_path):
    bag = write_driver_bag(tmp_path / "bag", "aligned_depth_to_color/image_raw", "color")
    (frame,) = open_recording(bag, Settings())
    assert "it is 424x240 and colour is 320x240" in frame.cause


def write_sdk_bag(path, depth_scale, has_trailing_field):
    """Write one frame in the layout of librealsense's ros_writer.cpp, with an infrared stream."""
    typestore = load_typestore(is_ros1=True)
    types = {name.split("/")[-1]: cls for name, cls in typestore.types.items()}
    header = types["Header"](0, typestore.types["builtin_interfaces/msg/Time"](360, 0), "0")
    depth = np.uint16(np.rint(render_depth(DEPTH_CAMERA, DEPTH_POSE) / depth_scale))
    streams = [
        ("sensor_0/Depth_0", DEPTH_CAMERA, depth, IDENTITY),
        ("sensor_0/Infrared_1", DEPTH_CAMERA, np.zeros(depth.shape, np.uint8), IDENTITY),
        ("sensor_1/Color_0", COLOR_CAMERA, np.zeros((240, 320, 3), np.uint8), DEPTH_POSE),
    ]
    messages = {"sensor_0/option/Depth_Units/value": types["Float32"](depth_scale)}
    for stream, camera, image, reference_pose in streams:
        transform = make_transform_fields("", "", reference_pose, 0)["transform"]
        messages[f"{stream}/tf/0"] = types["Transform"](
            types["Vector3"](**transform["translation"]),
            types["Quaternion"](**transform["rotation"]),
        )
        matrices = np.zeros(5), camera.matrix.ravel(), np.zeros(9), np.zeros(12)
        binning_and_region = 0, 0, types["RegionOfInterest"](0, 0, 0, 0, False)
        messages[f"{stream}/info/camera_info"] = types["CameraInfo"](
            header, camera.height, camera.width, "Brown Conrady", *matrices, *binning_and_region
        )
        messages[f"{stream}/image/data"] = types["Image"](header, **make_image_fields(image))
    with rosbag1.Writer(path) as writer:
        for topic, message in messages.items():
            message_type = message.__msgtype__
            data = bytes(typestore.serialize_ros1(message, message_type))
            if has_trailing_field and message_type == IMAGE_TYPE:
                data += struct.pack("<f", depth_scale)
            connection = writer.add_connection(
                f"/device_0/{topic}", message_type, typestore=typestore
            )
            writer.write(connection, 1, data)
    return path


@pytest.mark.parametrize(("depth_scale", "has_trailing_field"), [(0.001, False), (0.0001, True)])
def test_realsense_sdk_bag_is_registered_in_its_own_unit(tmp_path, depth_scale, has_trailing_field):
    bag = write_sdk_bag(tmp_path / "sdk.bag", depth_scale, has_trailing_field)
    (frame,) = open_recording(bag, Settings())
    assert frame.intrinsics == COLOR_CAMERA
    assert_registered(convert_depth_to_metres(frame.depth))
