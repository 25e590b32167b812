"""Pairs colour and depth messages by stamp, and checks the stamps against the arrival times."""

import math
from collections import deque
from statistics import median_low
from typing import Any, NamedTuple

COLOR, DEPTH = "colour", "depth"
MAX_SKEW_PERIOD_FRACTION = 0.45
"""Below 0.5, so that an image whose counterpart was lost cannot pair with the adjacent frame."""
INITIAL_TOLERANCE_NS = 10_000_000
"""The stamp tolerance until the frame rate is known: less than one period at 90 Hz."""
MAX_NORMAL_LAG_NS = 250_000_000
"""The largest steady difference in arrival time, for equal stamps, that causes no warning."""
CLOCK_TOLERANCE_NS = 50_000_000
"""How far a stamp may lie after its arrival time. It allows for clock skew between hosts."""
SKEW_WINDOW_SIZE, SKEW_TOLERANCE_FACTOR = 15, 4
"""After `SKEW_WINDOW_SIZE` pairs, the stamp tolerance is `SKEW_TOLERANCE_FACTOR` times the largest
skew in that window. A lower factor rejects more mispairings, and more jitter."""
MAX_SKIPPED_FRAMES = 3
"""Unpaired colour images after which the skew window is cleared, as the skew has changed."""
TIMING_WINDOW_SIZE = 30
"""Messages over which a stream's frame period and delay are estimated."""


class ImagePair(NamedTuple):
    """The colour and depth messages of one frame."""

    color: Any
    depth: Any
    skew: int
    """The depth stamp minus the colour stamp, in nanoseconds."""


class QueuedMessage(NamedTuple):
    """A message that has not been paired yet."""

    stamp: int
    message: Any


class StreamQueue:
    """One topic's unpaired messages and timing statistics, in nanoseconds."""

    def __init__(self, capacity: int) -> None:
        self.queue: deque[QueuedMessage] = deque(maxlen=capacity)
        self.intervals: deque[int] = deque(maxlen=TIMING_WINDOW_SIZE)
        """The differences between consecutive stamps."""
        self.delays: deque[int] = deque(maxlen=TIMING_WINDOW_SIZE)
        """Arrival time minus stamp, which includes any offset between the two clocks."""
        self.last_stamp: int | None = None
        self.has_repeated_stamp = False
        """Whether the newest stamp equals the previous one."""

    def add_message(self, stamp: int, message: Any, arrival: int | None) -> None:
        """Queue `message`, unless `stamp` repeats the previous stamp."""
        self.has_repeated_stamp = stamp == self.last_stamp
        if self.has_repeated_stamp:
            return
        if self.last_stamp is not None and stamp > self.last_stamp:
            self.intervals.append(stamp - self.last_stamp)
        else:
            # The first message, or a jump back in time: a looping bag or a simulator reset.
            self.queue.clear()
            self.delays.clear()
        self.last_stamp = stamp
        self.queue.append(QueuedMessage(stamp, message))
        if arrival is None:
            self.delays.clear()
        else:
            self.delays.append(arrival - stamp)

    def pop_message(self, index: int) -> QueuedMessage:
        """Remove and return the message at `index`, and drop the older ones."""
        for _ in range(index):
            self.queue.popleft()
        return self.queue.popleft()


class StampSynchronizer:
    """Pairs the messages of two streams.

    `max_skew` is in seconds. `capacity` is the number of frames by which one stream may lead.
    """

    def __init__(self, max_skew: float, capacity: int = 60) -> None:
        self.max_skew = max_skew
        self.streams = {COLOR: StreamQueue(capacity), DEPTH: StreamQueue(capacity)}
        self._recent_skews: deque[int] = deque(maxlen=SKEW_WINDOW_SIZE)

    @property
    def tolerance(self) -> float:
        """The largest difference between the stamps of a pair, in nanoseconds."""
        periods = [median_low(s.intervals) for s in self.streams.values() if s.intervals]
        period_limit = MAX_SKEW_PERIOD_FRACTION * min(periods) if periods else INITIAL_TOLERANCE_NS
        return min(self.max_skew * 1e9, period_limit)

    @property
    def depth_lag(self) -> int:
        """Nanoseconds by which depth arrives after colour of the same stamp, or 0 if normal."""
        color_delays, depth_delays = self.streams[COLOR].delays, self.streams[DEPTH].delays
        # The minimum delay excludes queueing and scheduling jitter.
        lag = min(depth_delays) - min(color_delays) if color_delays and depth_delays else 0
        return lag if abs(lag) > MAX_NORMAL_LAG_NS else 0

    @property
    def has_stamp_offset(self) -> bool:
        """Whether `depth_lag` is a clock offset, which processing latency cannot explain.

        Stamps that are offset by whole periods still match, so only arrival times reveal them: an
        image cannot arrive before it is captured, and depth is never ready long before colour.
        """
        lag = self.depth_lag
        if not lag:
            return False
        shorter_delay, longer_delay = sorted(min(s.delays) for s in self.streams.values())
        if -CLOCK_TOLERANCE_NS <= shorter_delay <= MAX_NORMAL_LAG_NS:
            return False
        has_future_stamps = shorter_delay < -CLOCK_TOLERANCE_NS <= longer_delay <= MAX_NORMAL_LAG_NS
        return has_future_stamps or lag < 0

    @property
    def has_invalid_stamps(self) -> bool:
        """Whether the stamps have a clock offset or do not advance."""
        return self.has_stamp_offset or any(s.has_repeated_stamp for s in self.streams.values())

    def get_lag_warning(self) -> str | None:
        """Return a warning if one stream arrives long after the other, or None."""
        if not (lag := self.depth_lag):
            return None
        late_stream, early_stream = (DEPTH, COLOR) if lag > 0 else (COLOR, DEPTH)
        return (
            f"{late_stream} arrives {abs(lag) / 1e6:.0f} ms after the {early_stream} image of the "
            "same stamp: if that is its latency, set trust_stamps; if not, the stamps are wrong"
        )

    def add_message(
        self, stream: str, stamp: int, message: Any, arrival: int | None = None
    ) -> list[ImagePair]:
        """Return the pairs that `message` completes, oldest first. Times are nanoseconds."""
        self.streams[stream].add_message(stamp, message, arrival)
        color, depth = self.streams[COLOR], self.streams[DEPTH]
        tolerance = min(self.tolerance, self._update_skew_limit())
        if self.has_stamp_offset:
            return []
        pairs, color_index = [], 0
        while color_index < len(color.queue) and depth.queue:
            skews = [queued.stamp - color.queue[color_index].stamp for queued in depth.queue]
            skew = min(skews, key=abs)
            if abs(skew) <= tolerance:
                color_message = color.pop_message(color_index).message
                depth_message = depth.pop_message(skews.index(skew)).message
                pairs.append(ImagePair(color_message, depth_message, skew))
                self._recent_skews.append(abs(skew))
                color_index = 0
            else:
                color_index += 1
        return pairs

    def describe_pairing_failure(self) -> str:
        """Return the reason why the queued messages do not pair."""
        for name, stream in self.streams.items():
            if stream.has_repeated_stamp:
                problem = "are zero" if stream.last_stamp == 0 else "do not advance"
                return f"the {name} stamps {problem}, so frames cannot be paired"
        if self.has_stamp_offset:
            return (
                f"depth's stamps are {abs(self.depth_lag) / 1e6:.0f} ms off those of the colour "
                "images that arrive with it: stamp both from one clock or, if that is one stream's "
                "real latency, set trust_stamps"
            )
        color_queue, depth_queue = self.streams[COLOR].queue, self.streams[DEPTH].queue
        if not (color_queue and depth_queue):
            missing_stream = DEPTH if color_queue else COLOR
            return f"there is no {missing_stream} image with a stamp near the other's"
        min_skew = min(abs(c.stamp - d.stamp) for c in color_queue for d in depth_queue)
        return (
            f"colour and depth stamps are {min_skew / 1e6:.0f} ms apart, and "
            f"{self.tolerance / 1e6:.0f} ms is allowed: turn on the driver's synchronisation"
        )

    def clear_queues(self) -> None:
        """Drop the unpaired messages."""
        for stream in self.streams.values():
            stream.queue.clear()

    def reset(self) -> None:
        """Prepare for a gap in the subscriptions, which must not count as a frame interval."""
        self.clear_queues()
        for stream in self.streams.values():
            stream.last_stamp = None

    def _update_skew_limit(self) -> float:
        """Return the tolerance that the recent skews imply, in nanoseconds.

        Frames that are stamped in a burst are less than a period apart. If one image is lost, only
        this limit prevents its counterpart from pairing with the next frame.
        """
        color_queue, depth_queue = self.streams[COLOR].queue, self.streams[DEPTH].queue
        if depth_queue:
            oldest, newest = depth_queue[0].stamp, depth_queue[-1].stamp
            skipped_count = sum(oldest < queued.stamp < newest for queued in color_queue)
            if skipped_count >= MAX_SKIPPED_FRAMES:
                self._recent_skews.clear()
        if len(self._recent_skews) < SKEW_WINDOW_SIZE:
            return math.inf
        return SKEW_TOLERANCE_FACTOR * max(self._recent_skews)
