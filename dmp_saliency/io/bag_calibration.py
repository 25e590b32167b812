"""Tracks a bag's camera infos, and decodes its image pairs with them."""

import math
from dataclasses import replace
from typing import Any

from dmp_saliency.frame import Frame, convert_depth_to_metres
from dmp_saliency.io.bag_reader import BagReader
from dmp_saliency.io.bag_topics import BagTopics
from dmp_saliency.io.messages import decode_depth_camera, decode_intrinsics, decode_pair
from dmp_saliency.io.realsense_bag import DEPTH_FRAME
from dmp_saliency.settings import Settings
from dmp_saliency.sync.pairing import ImagePair


class BagCalibration:
    """Starts with the first camera infos, which a recorder may write after the first images."""

    def __init__(self, reader: BagReader, topics: BagTopics, settings: Settings) -> None:
        self._topics, self._settings = topics, settings
        self.camera_infos: dict[str | None, Any] = {
            topic: reader.read_first_message(topic)
            for topic in (topics.color_info, topics.depth_info)
        }
        """The current CameraInfo message by topic."""
        self._recorded_depth_scale: float | None = None
        if topics.realsense_depth:
            units = reader.read_first_message(topics.realsense_depth.depth_units)
            # The tolerance covers the rounding to float32.
            if units and not math.isclose(units.data, settings.depth_scale, rel_tol=1e-4):
                self._recorded_depth_scale = units.data if units.data > 0 else None

    def decode_frame(self, pair: ImagePair) -> Frame:
        """Return `pair` as a frame, before registration. Raises InputError if it is invalid."""
        topics = self._topics
        if topics.realsense_depth:
            pair.depth.header.frame_id = DEPTH_FRAME
        frame = decode_pair(
            pair.color,
            pair.depth,
            decode_intrinsics(self.camera_infos[topics.color_info], topics.color),
            self._settings.assume_registered,
            decode_depth_camera(self.camera_infos[topics.depth_info], topics.depth),
        )
        if self._recorded_depth_scale is None or frame.depth is None:
            return frame
        return replace(
            frame, depth=convert_depth_to_metres(frame.depth, self._recorded_depth_scale)
        )
