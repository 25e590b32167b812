"""Publishes recorded frames to a node process, and collects its masks and overlays."""

import itertools
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from sensor_msgs.msg import CameraInfo, Image

from dmp_saliency.errors import InputError, SaliencyError
from dmp_saliency.frame import Frame
from dmp_saliency.io.messages import decode_color, make_camera_info_fields, make_header_fields
from dmp_saliency.ros.conversions import build_image_message, build_message
from dmp_saliency.ros.node_process import QUEUE_DEPTH, NodeProcess

RESPONSE_TIMEOUT_S = 2.0
STAMP_PERIOD_NS = 10**9 // 30
PROBE_TIMEOUTS_S = [0.3 * 1.5**attempt for attempt in range(10)]
"""Short at first, for a quick start. They grow so that a slow machine can respond too."""


class ResponseTiming(NamedTuple):
    """The timing of one frame's mask, in seconds."""

    latency: float
    """From publishing the pair to receiving its mask."""
    arrival_time: float


class FramePlayer:
    """Publishes frames as a camera does. `masks` is what `process.collect_images` yields."""

    def __init__(self, process: NodeProcess, masks: dict[int, tuple[Image, float]]) -> None:
        self._process, self._masks = process, masks
        # Evenly spaced, or the node would report the player's pauses as lost frames.
        self._stamps = itertools.count(time.time_ns(), STAMP_PERIOD_NS)
        self._image_publishers = [
            process.node.create_publisher(Image, topic, QUEUE_DEPTH) for topic in ("color", "depth")
        ]
        self._info_publisher = process.node.create_publisher(CameraInfo, "camera_info", QUEUE_DEPTH)
        process.wait_for_subscriptions()
        # Messages that are published before discovery completes are lost.
        probe = Frame("", np.zeros((48, 64, 3), np.uint8), np.ones((48, 64), np.uint16))
        if not any(self.play_frames([probe], 30, timeout)[0] for timeout in PROBE_TIMEOUTS_S):
            raise SaliencyError("the node does not answer; its log above may say why")

    def play_frames(
        self, frames: Sequence[Frame], rate: float, timeout: float = RESPONSE_TIMEOUT_S
    ) -> list[ResponseTiming | None]:
        """Publish frames at `rate` Hz, and return each one's timing, or None if it was dropped."""
        self._masks.clear()
        send_times, next_send_time = {}, time.perf_counter()
        for frame in frames:
            self._process.spin_until(next_send_time - time.perf_counter())
            next_send_time += 1 / rate
            last_stamp, send_time = self._publish_frame(frame)
            send_times[last_stamp] = send_time
        self._process.spin_until(timeout, lambda: last_stamp in self._masks)
        timings = {
            stamp: ResponseTiming(arrival_time - send_times[stamp], arrival_time)
            for stamp, (_, arrival_time) in self._masks.items()
            if stamp in send_times
        }
        return [timings.get(stamp) for stamp in send_times]

    def collect_results(
        self, frames: Sequence[Frame]
    ) -> Iterator[tuple[Frame, np.ndarray, np.ndarray]]:
        """Yield each frame with the node's mask and overlay. A rejected frame is omitted."""
        with self._process.collect_images("overlay") as overlays:

            def has_results(stamp: int) -> bool:
                return stamp in overlays and stamp in self._masks

            for frame in frames:
                info_fields = make_camera_info_fields(frame.intrinsics) if frame.intrinsics else {}
                self._info_publisher.publish(CameraInfo(**info_fields))
                self._process.spin_until(0.01)
                stamp, _ = self._publish_frame(frame)
                self._process.spin_until(RESPONSE_TIMEOUT_S, partial(has_results, stamp))
                if has_results(stamp):
                    mask = decode_color(self._masks.pop(stamp)[0])[..., 0] > 0
                    yield frame, mask, decode_color(overlays.pop(stamp)[0])

    def _publish_frame(self, frame: Frame) -> tuple[int, float]:
        """Return the stamp that the pair was given, and the time at which publishing began."""
        if frame.depth is None:
            raise InputError(f"frame {frame.name} has no depth, which the node needs")
        stamp = next(self._stamps)
        header = build_message("std_msgs/Header", make_header_fields(stamp, "camera"))
        messages = [build_image_message(image, header) for image in (frame.color, frame.depth)]
        send_time = time.perf_counter()
        for publisher, message in zip(self._image_publishers, messages, strict=True):
            publisher.publish(message)
        return stamp, send_time
