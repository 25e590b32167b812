"""Detection of unregistered depth, on registered frames that are reprojected into other cameras."""

from typing import NamedTuple

import cv2
import numpy as np
import pytest
from support import (
    Block,
    cast_rays,
    create_camera_pose,
    load_nonempty_sample_frames,
    load_sample_frames,
)

from dmp_saliency.geometry.grid import downsample_to_grid
from dmp_saliency.geometry.misalignment import measure_misalignment
from dmp_saliency.io.frame_directory import FrameDirectory


class DepthCamera(NamedTuple):
    """A depth camera's focal length over the color camera's, and its baseline in metres."""

    focal_ratio: float
    baseline: float


DEPTH_CAMERAS = {
    "D435": DepthCamera(0.63, -0.015),
    "D455": DepthCamera(1.0, 0.059),
    "Kinect": DepthCamera(1.11, 0.025),
}


def reproject_depth(depth_mm, camera):
    """Return the uint16 depth image of `camera`, by splatting with the nearest point last."""
    height, width = depth_mm.shape
    rows, columns = np.nonzero(depth_mm)
    order = np.argsort(depth_mm[rows, columns])[::-1]
    rows, columns = rows[order], columns[order]
    values = depth_mm[rows, columns]
    disparity = 0.89 * width * camera.baseline * 1000 / values
    x = np.rint(camera.focal_ratio * (columns - width / 2 + disparity) + width / 2).astype(int)
    y = np.rint(camera.focal_ratio * (rows - height / 2) + height / 2).astype(int)
    is_in_view = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    reprojected = np.zeros_like(depth_mm)
    reprojected[y[is_in_view], x[is_in_view]] = values[is_in_view]
    # Closes the gaps that magnification leaves between samples.
    return np.where(reprojected > 0, reprojected, cv2.dilate(reprojected, np.ones((2, 2))))


def measure_on_grid(color, depth_mm):
    depth = downsample_to_grid(depth_mm).astype(np.float32) / 1000
    return measure_misalignment(downsample_to_grid(color), depth)


def compute_detection_rate(frames, camera):
    offsets = [measure_on_grid(f.color, reproject_depth(f.depth, camera)) for f in frames]
    return np.mean([offset is not None for offset in offsets])


@pytest.mark.parametrize("quarter_turns", range(4))
def test_registered_rendered_frames_are_not_reported(quarter_turns):
    for frame in load_sample_frames():
        color, depth = (np.rot90(i, quarter_turns).copy() for i in (frame.color, frame.depth))
        assert measure_on_grid(color, depth) is None, frame.name


@pytest.mark.parametrize("camera_name", ["D435", "D455"])
def test_unregistered_rendered_frames_are_reported(camera_name):
    assert compute_detection_rate(load_nonempty_sample_frames(), DEPTH_CAMERAS[camera_name]) >= 0.75


@pytest.mark.parametrize("is_portrait", [False, True])
def test_offset_equals_a_known_shift(frame, is_portrait):
    images = frame.color, np.roll(frame.depth, 40, axis=1)
    color, depth = (image.swapaxes(0, 1).copy() if is_portrait else image for image in images)
    assert measure_on_grid(color, depth) == pytest.approx(40 / 640, abs=0.0125)


def test_obstacle_without_colour_edges_is_not_reported():
    blocks = [
        Block(0, 0, (0.047, 0.046, 0.034)),
        Block(0.086, 0.06, (0.058, 0.046, 0.038)),
        Block(0.097, -0.127, (0.167, 0.127, 0.267)),
    ]
    ids, depth = cast_rays(blocks, create_camera_pose(0.01, -0.303, 0.607))
    table_color, object_color = (132, 55, 197), (142, 217, 122)
    color = np.uint8([table_color, object_color, object_color, table_color])[ids]
    assert measure_on_grid(color, 1000 * depth) is None


def test_images_without_edges_are_not_reported(frame):
    noise = np.random.default_rng(0).integers(500, 900, frame.depth.shape).astype(np.uint16)
    for depth in frame.depth * 0, frame.depth * 0 + 700, noise:
        assert measure_on_grid(frame.color, depth) is None
    assert measure_on_grid(frame.color * 0, frame.depth) is None


@pytest.mark.parametrize("size", [(1, 1), (3, 2), (640, 2), (640, 20), (2, 640), (161, 97)])
def test_any_image_size_is_accepted(frame, size):
    color = cv2.resize(frame.color, size, interpolation=cv2.INTER_AREA)
    depth = cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST)
    assert measure_on_grid(color, depth) is None


@pytest.mark.parametrize(
    "name", ["places", "hots", "osd_learn", "osd_test", "realsense_clip", "empty_tote"]
)
def test_registered_real_frames_are_not_reported(shared, name):
    frames = FrameDirectory(shared / name)
    assert [f.name for f in frames if measure_on_grid(f.color, f.depth) is not None] == []


@pytest.mark.parametrize(
    ("camera_name", "min_rate"), [("D435", 0.9), ("D455", 0.9), ("Kinect", 0.5)]
)
def test_unregistered_real_frames_are_reported(shared, camera_name, min_rate):
    frames = list(FrameDirectory(shared / "hots"))[::4]
    assert compute_detection_rate(frames, DEPTH_CAMERAS[camera_name]) >= min_rate
