"""Sequences of identically coloured blocks, segmented by their true instances."""

import itertools

import numpy as np

from dmp_saliency import Frame, Intrinsics, Pipeline, Settings
from dmp_saliency.inference.instances.base import Instances
from dmp_saliency.inference.saliency import Saliency
from dmp_saliency.pipeline import GraspScope

CAMERA = Intrinsics(320, 240, 285.0, 285.0, 159.5, 119.5)
COLUMNS, ROWS = np.meshgrid(np.arange(CAMERA.width), np.arange(CAMERA.height))
RAYS = np.dstack([(COLUMNS - CAMERA.cx) / CAMERA.fx, (ROWS - CAMERA.cy) / CAMERA.fy, ROWS * 0 + 1])
BLOCK_COLOR, TABLE_COLOR = (170, 130, 80), (0, 40, 40)
START_STAMP = 1_700_000_000 * 10**9


def render_blocks(blocks, camera_pose):
    """Return each pixel's block number, from 1, and its depth. The table is the plane z = 0."""
    depth = -camera_pose[2, 3] / np.minimum(RAYS @ camera_pose[2, :3], -1e-3)
    numbers = np.zeros(depth.shape, np.int32)
    for number, block in enumerate(blocks, 1):
        to_block, half_size = np.linalg.inv(block.pose) @ camera_pose, np.array(block.size) / 2
        corners = np.array(list(itertools.product((-1, 1), repeat=3))) * half_size
        corners = (corners - to_block[:3, 3]) @ to_block[:3, :3] @ CAMERA.matrix.T
        pixels = np.clip(corners[:, :2] / corners[:, 2:], 0, None).astype(int)
        (left, top), (right, bottom) = pixels.min(0), pixels.max(0) + 2
        window = slice(top, bottom), slice(left, right)
        directions = RAYS[window] @ to_block[:3, :3].T + 1e-9
        low, high = ((sign * half_size - to_block[:3, 3]) / directions for sign in (-1, 1))
        entry, departure = np.minimum(low, high).max(2), np.maximum(low, high).min(2)
        is_hit = (entry < departure) & (entry < depth[window])
        numbers[window][is_hit], depth[window][is_hit] = number, entry[is_hit]
    return numbers, depth.astype(np.float32)


class BlockSequence:
    """A pipeline, and its own segmenter and instance decoder. `rate_hz` None gives no stamps."""

    def __init__(self, camera_pose, rate_hz=None, has_pose=True, noise_m=0.0, **settings):
        self.camera_pose, self.rate_hz, self.has_pose = camera_pose, rate_hz, has_pose
        self.pipeline, self.frame_count = Pipeline(Settings(**settings), self), 0
        self._noise_m, self._random = noise_m, np.random.default_rng(0)

    def predict(self, rgb, depth):
        mask = self.labels > 0
        return Saliency(mask, mask * np.float32(0.97), instance_decoder=self)

    def decode_instances(self, mask, probability, depth):
        count = int(self.labels.max())
        return Instances(self.labels * mask, np.full(count, 0.9), np.zeros((count, 0)))

    def process_blocks(self, blocks, occluders=(), labels=None, scope=GraspScope.NONE):
        """`occluders` are not segmented. `labels` has one for each block, so equal ones merge."""
        self.numbers, depth = render_blocks([*blocks, *occluders], self.camera_pose)
        labels = range(1, len(blocks) + 1) if labels is None else labels
        self.labels = np.array([0, *labels, *[0] * len(occluders)], np.int32)[self.numbers]
        color = np.array([TABLE_COLOR, BLOCK_COLOR], np.uint8)[np.minimum(self.numbers, 1)]
        if self._noise_m:
            depth += self._random.normal(0, self._noise_m, depth.shape)
        stamp = self.rate_hz and START_STAMP + round(self.frame_count / self.rate_hz * 1e9)
        pose = self.camera_pose if self.has_pose else None
        self.frame_count += 1
        frame = Frame("", color, depth, CAMERA, stamp, pose=pose)
        self.analysis = self.pipeline.process(frame, scope)
        return self.analysis

    def get_ids(self):
        """Return the last frame's object id of each visible block, by the block's index."""
        return {
            int(self.numbers.flat[region.pixel_indices[0]]) - 1: region.id
            for region in self.analysis.objects
        }

    def get_target_index(self):
        """Return the index of the block that is the last frame's target, or None."""
        mask = self.analysis.target_mask
        return int(np.median(self.numbers[mask])) - 1 if mask.any() else None

    def lock_block(self, index):
        object_id = self.get_ids()[index]
        self.pipeline.settings = Settings(target_id=object_id)
        return object_id
