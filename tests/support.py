"""Frames, directories, bags and commands for the tests."""

import struct
import sys
import zlib
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import cv2
import numpy as np

from dmp_saliency import Frame, Intrinsics, Pipeline, Saliency, Settings, cli
from dmp_saliency.cli.demo import SAMPLE
from dmp_saliency.geometry.camera import compute_pixel_rays
from dmp_saliency.geometry.transforms import (
    invert_transform,
    make_transform,
    make_z_aligned_rotation,
)
from dmp_saliency.io.bag import BagRecording
from dmp_saliency.io.bag_writer import BagWriter
from dmp_saliency.io.images import write_image
from dmp_saliency.io.masks import read_mask
from dmp_saliency.io.messages import make_header_fields, make_image_fields

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
FORMAT_1 = ROOT / "tests/release_0.1.0/model"
"""A tiny model directory, beside the run that trained it. Release 0.1.0 wrote both."""
CAMERA = Intrinsics(640, 480, 570.0, 570.0, 319.5, 239.5)
FRAME_PERIOD_NS = 33_333_333


@cache
def load_sample_frames():
    return list(BagRecording(SAMPLE / "bag", Settings()))


def load_nonempty_sample_frames():
    return [frame for frame in load_sample_frames() if read_ground_truth_mask(frame).any()]


def read_ground_truth_mask(frame):
    return read_mask(SAMPLE / "GT" / f"{frame.name}.png")


def write_frame_directory(root, frames):
    for index, frame in enumerate(frames):
        for name, image in (
            ("RGB", frame.color),
            ("depth", frame.depth),
            ("GT", read_ground_truth_mask(frame)),
        ):
            write_image(root / name / f"f{index}.png", image)
    return root


def write_image_message(bag, topic, stamp, frame_id, image):
    fields = {"header": make_header_fields(stamp, frame_id), **make_image_fields(image)}
    bag.add_message(topic, "sensor_msgs/msg/Image", stamp, fields)


def write_bag(path, frames, color="/cam/color", depth="/cam/depth", skew=0):
    with BagWriter(path) as bag:
        for frame in frames:
            write_image_message(bag, color, frame.stamp, "camera", frame.color)
            write_image_message(bag, depth, frame.stamp + skew, "camera", frame.depth)
    return path


def create_message(image=None, frame_id="camera", **fields):
    """Return a stub with the attributes that the decoders read from a ROS message."""
    header = SimpleNamespace(stamp=SimpleNamespace(sec=1, nanosec=2), frame_id=frame_id)
    base = {} if image is None else make_image_fields(image)
    return SimpleNamespace(header=header, **{**base, **fields})


def run_command(*arguments, main=cli.main):
    """Run a command as the shell would, and return its error message, or None."""
    with mock.patch.object(sys, "argv", ["command", *map(str, arguments)]):
        try:
            main()
        except SystemExit as exit_request:
            return exit_request.code or None


def create_box_scene(*boxes, shape=(480, 640)):
    """Return mask and depth for (top, bottom, left, right, metres) boxes on a surface at 1 m."""
    mask, depth = np.zeros(shape, bool), np.ones(shape, np.float32)
    for top, bottom, left, right, metres in boxes:
        mask[top:bottom, left:right], depth[top:bottom, left:right] = True, metres
    return mask, depth


def create_png_with_declared_size(side):
    content = bytearray(cv2.imencode(".png", np.zeros((6, 9, 3), np.uint8))[1])
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


class StubPipeline:
    """A pipeline with a stub segmenter, to test the stages after the network alone."""

    probability = 0.97

    def __init__(self, **settings):
        self.pipeline = Pipeline(Settings(**settings), self)

    def predict(self, rgb, depth):
        return self.saliency

    def process_boxes(self, *boxes, boundary=None, camera=CAMERA):
        return self.process_arrays(*create_box_scene(*boxes), boundary, camera)

    def process_arrays(
        self, mask, depth, boundary=None, camera=CAMERA, color=None, embedding=None, **frame_fields
    ):
        self.saliency = Saliency(mask, mask * np.float32(self.probability), boundary, embedding)
        color = np.full((*mask.shape, 3), (10, 20, 30), "u1") if color is None else color
        return self.pipeline.process(Frame("", color, depth, camera, **frame_fields))

    def process_scene(self, solids, pose, clutter=(), has_pose=True, **frame_fields):
        """Process solids on the plane z = 0 with true boundaries. `clutter` is not in the mask."""
        ids, depth = cast_rays([*solids, *clutter], pose)
        ids[ids > len(solids)] = 0
        min_ids = cv2.erode(np.where(ids > 0, ids, 255), np.ones((5, 5)))
        boundary = (cv2.dilate(ids, np.ones((5, 5))) > min_ids).astype(np.float32)
        self.ids, colors = ids, np.random.default_rng(1).integers(0, 255, (99, 3), np.uint8)
        return self.process_arrays(
            ids > 0,
            depth,
            boundary,
            color=colors[ids],
            pose=pose if has_pose else None,
            **frame_fields,
        )


class Block(NamedTuple):
    """A box whose bottom face is centred at x, y and z."""

    x: float
    y: float
    size: tuple = (0.05, 0.04, 0.06)
    yaw: float = 0.0
    z: float = 0.0

    @property
    def pose(self):
        return make_transform(
            create_rotation(z=self.yaw), (self.x, self.y, self.z + self.size[2] / 2)
        )


def create_rotation(x=0.0, y=0.0, z=0.0):
    return cv2.Rodrigues(np.array([x, y, z], float))[0]


def create_camera_pose(x, y, z, roll=0.0):
    """Return the pose of a camera that looks at the origin."""
    forward = -np.array([x, y, z], float) / np.linalg.norm([x, y, z])
    return make_transform(make_z_aligned_rotation(forward) @ create_rotation(z=roll), (x, y, z))


def cast_rays(blocks, pose):
    """Return each pixel's block index, from 1, and its exact depth, with a table at z = 0."""
    directions = compute_pixel_rays(CAMERA, 1) @ pose[:3, :3].T.astype(np.float32)
    depth = -pose[2, 3].astype(np.float32) / np.minimum(directions[..., 2], -1e-3)
    ids = np.zeros(depth.shape, np.uint8)
    for index, block in enumerate(blocks, 1):
        local_origin = ((invert_transform(block.pose) @ pose)[:3, 3]).astype(np.float32)
        local_directions = directions @ block.pose[:3, :3].astype(np.float32) + np.float32(1e-9)
        half_size = np.float32(block.size) / 2
        low, high = (
            np.moveaxis((face - local_origin) / local_directions, 2, 0)
            for face in (-half_size, half_size)
        )
        entry_depth, exit_depth = np.minimum(low, high).max(0), np.maximum(low, high).min(0)
        is_hit = (entry_depth < exit_depth) & (entry_depth > 0) & (entry_depth < depth)
        ids[is_hit], depth[is_hit] = index, entry_depth[is_hit]
    return ids, depth
