"""Reads frames from a ROS 1 or ROS 2 bag, with the node's pairing, decoding and TF lookups."""

import logging
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from dmp_saliency.errors import InputError
from dmp_saliency.frame import Frame, InvalidFrame
from dmp_saliency.io.bag_calibration import BagCalibration
from dmp_saliency.io.bag_context import BagContext
from dmp_saliency.io.bag_reader import BagReader, open_reader
from dmp_saliency.io.bag_topics import BagTopics
from dmp_saliency.io.messages import get_stamp_ns
from dmp_saliency.settings import Settings
from dmp_saliency.sync.frame_context import CONTEXT_TIMEOUT_S, FrameContextProvider
from dmp_saliency.sync.pairing import COLOR, DEPTH, ImagePair, StampSynchronizer

PAIRING_CAPACITY = 150
"""In frames. A recorder can write one stream seconds after the other; more takes more memory."""
MAX_UNPAIRED_IMAGES = 10
"""Consecutive unpaired images of each stream that count as drops and not as an invalid frame."""
logger = logging.getLogger(__name__)


class BagRecording:
    """Iterates over a bag's frames, with an `InvalidFrame` for each unusable one.

    Raises InputError if the bag is unreadable or lacks a required topic.
    """

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path, self.settings = path, settings
        with open_reader(path) as reader:
            self._topics = BagTopics(path, reader, settings)
            self._color_count = reader.message_counts[self._topics.color]
            self._depth_count = reader.message_counts[self._topics.depth]
        self._skews_ns: list[int] = []
        self._provider = FrameContextProvider()

    def __len__(self) -> int:
        """An upper bound on the number of pairs."""
        return min(self._color_count, self._depth_count)

    def __iter__(self) -> Iterator[Frame | InvalidFrame]:
        pending: deque[tuple[int, Frame | InvalidFrame]] = deque()
        logged_warnings: set[str] = set()
        with open_reader(self.path) as reader:
            context = BagContext(reader, self._topics, self.settings)
            self._skews_ns, self._provider = [], context.provider
            for record_time, frames in self._replay_messages(reader, context):
                pending.extend((record_time or 0, frame) for frame in frames)
                while pending:
                    arrival_time, frame = pending[0]
                    deadline = arrival_time + CONTEXT_TIMEOUT_S * 1e9
                    may_retry = record_time is not None and record_time < deadline
                    if (completed_frame := self._attach_context(frame, may_retry)) is None:
                        break
                    pending.popleft()
                    for warning in self._provider.warnings:
                        if warning not in logged_warnings:
                            logger.warning("%s", warning)
                            logged_warnings.add(warning)
                    yield completed_frame

    def get_metrics(self) -> dict[str, float]:
        """See `Recording.get_metrics`."""
        return {
            "pairing_rate": len(self._skews_ns) / self._color_count,
            "stamp_skew_ms": sum(self._skews_ns) / len(self._skews_ns) / 1e6,
            "stamp_skew_ms_worst": max(self._skews_ns) / 1e6,
        }

    def get_metadata(self) -> dict[str, str]:
        """See `Recording.get_metadata`."""
        return {
            "Bag": str(self.path),
            "Colour": self._topics.color,
            "Depth": self._topics.depth,
            "Robot filter": self._provider.robots.state,
        }

    def _attach_context(
        self, frame: Frame | InvalidFrame, may_retry: bool
    ) -> Frame | InvalidFrame | None:
        if isinstance(frame, InvalidFrame):
            return frame
        try:
            return self._provider.attach_context(frame, self.settings, may_retry)
        except InputError as error:
            return InvalidFrame(frame.name, str(error))

    def _replay_messages(
        self, reader: BagReader, context: BagContext
    ) -> Iterator[tuple[int | None, list[Frame | InvalidFrame]]]:
        """Yield each message's record time and the frames that it completes, and last, None."""
        streams = {self._topics.color: COLOR, self._topics.depth: DEPTH}
        synchronizer = StampSynchronizer(self.settings.max_stamp_skew, PAIRING_CAPACITY)
        calibration = BagCalibration(reader, self._topics, self.settings)
        unread_count, unpaired_counts = self._color_count, {COLOR: 0, DEPTH: 0}
        topics = [*streams, *calibration.camera_infos, *context.topics]
        for topic, record_time, message in reader.read_messages(topics):
            frames: list[Frame | InvalidFrame] = []
            if topic in calibration.camera_infos:
                calibration.camera_infos[topic] = message
            elif topic not in streams:
                context.add_message(topic, message)
            else:
                stream, stamp = streams[topic], get_stamp_ns(message)
                if stream == COLOR:
                    unread_count -= 1
                    context.provider.update_clock(stamp)
                unpaired_counts[stream] += 1
                # The cause must be read before a new pair empties the queues.
                is_gap = (
                    bool(self._skews_ns) and min(unpaired_counts.values()) > MAX_UNPAIRED_IMAGES
                )
                gap = [self._describe_gap(unpaired_counts, synchronizer)] if is_gap else []
                arrival = None if self.settings.trust_stamps else record_time
                if pairs := synchronizer.add_message(stream, stamp, message, arrival):
                    frames = [*gap, *(self._decode_pair(pair, calibration) for pair in pairs)]
                    unpaired_counts = {COLOR: 0, DEPTH: 0}
            yield record_time, frames
        self._check_completeness(unread_count, synchronizer)
        max_unpaired = 1 if synchronizer.has_invalid_stamps else MAX_UNPAIRED_IMAGES
        is_gap = min(unpaired_counts.values()) > max_unpaired
        yield None, [self._describe_gap(unpaired_counts, synchronizer)] if is_gap else []

    def _check_completeness(self, unread_count: int, synchronizer: StampSynchronizer) -> None:
        if unread_count > 0:
            raise InputError(
                f"{self.path} is cut off: {unread_count} of {self._color_count} images are lost"
            )
        if not self._skews_ns:
            cause = synchronizer.describe_pairing_failure()
            raise InputError(f"no frames of {self.path} pair up: {cause}")
        if warning := synchronizer.get_lag_warning():
            logger.warning("%s", warning)

    def _decode_pair(self, pair: ImagePair, calibration: BagCalibration) -> Frame | InvalidFrame:
        self._skews_ns.append(abs(pair.skew))
        try:
            return calibration.decode_frame(pair)
        except InputError as error:
            return InvalidFrame(str(get_stamp_ns(pair.color)), str(error))

    def _describe_gap(
        self, unpaired_counts: dict[str, int], synchronizer: StampSynchronizer
    ) -> InvalidFrame:
        name = f"{unpaired_counts[COLOR]} colour images after pair {len(self._skews_ns)}"
        return InvalidFrame(name, synchronizer.describe_pairing_failure())
