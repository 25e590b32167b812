"""Derives the diagnostic status and metrics from the history of inputs and outputs."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from dmp_saliency.ros.demand import IdleTimer
from dmp_saliency.sync.pairing import StampSynchronizer

OK, WARN, ERROR = 0, 1, 2
WINDOW_S = 3.0
"""Rates are averaged over this time, and a stream without a message for this time is an error."""
MAX_LOSS_FRACTION = 0.2
"""Losing more of a stream's frames is a warning. Less would also report a camera's jitter."""
MIN_INTERVAL_COUNT = 8
"""Fewer intervals between stamps do not determine the camera's period."""
TRANSPORT_HINT = (
    "if the camera uses Fast DDS, its default buffer is smaller than one image: start the camera "
    "with FASTRTPS_DEFAULT_PROFILES_FILE={profile}"
)


class Status(NamedTuple):
    """A diagnostic's level and message."""

    level: int
    message: str


LOADING = Status(WARN, "loading the model; building a GPU's first engine can take minutes")
WAITING = Status(WARN, "waiting for the camera")


def combine_status(
    camera_status: Status | None,
    startup_error: str | None,
    is_configured: bool,
    warnings: Sequence[str],
) -> Status:
    """Return the one status to report. `warnings` are reported only if all else is OK."""
    if camera_status is None and startup_error:
        return Status(ERROR, startup_error)
    status = camera_status or Status(OK, "inactive" if is_configured else "unconfigured")
    return Status(WARN, "; ".join(warnings)) if status.level == OK and warnings else status


@dataclass(frozen=True)
class TopicState:
    """One input topic in the ROS graph."""

    topic: str
    has_publisher: bool


class SlidingWindow:
    """The samples of the last `WINDOW_S` seconds. It is thread-safe."""

    def __init__(self) -> None:
        self._entries: deque[tuple[float, float]] = deque(maxlen=4096)
        self._lock = threading.Lock()

    def add_sample(self, now: float, value: float = 0.0) -> None:
        """Record `value` at the time `now`, in seconds."""
        with self._lock:
            self._entries.append((now, value))

    def get_values(self, now: float) -> list[float]:
        """Return the values, oldest first."""
        return [value for _, value in self._get_entries(now)]

    def compute_rate(self, now: float) -> float:
        """Return the sample rate in Hz."""
        entries = self._get_entries(now)
        return (len(entries) - 1) / max(now - entries[0][0], 1e-3) if entries else 0.0

    def _get_entries(self, now: float) -> list[tuple[float, float]]:
        with self._lock:
            while self._entries and self._entries[0][0] <= now - WINDOW_S:
                self._entries.popleft()
            return list(self._entries)


class HealthMonitor:
    """Records the camera's and the workers' activity. Times are seconds on a steady clock."""

    def __init__(self, now: float, synchronizer: StampSynchronizer, profile_path: str) -> None:
        self._idle_timer, self._synchronizer = IdleTimer(now), synchronizer
        self._transport_hint = TRANSPORT_HINT.format(profile=profile_path)
        self.arrivals = {stream: SlidingWindow() for stream in synchronizer.streams}
        self.pairs, self._tracked_frames = SlidingWindow(), SlidingWindow()
        self._latencies, self._frame_ages = SlidingWindow(), SlidingWindow()
        self.dropped_pair_count = self._error_count = 0
        self.busy_since: float | None = None
        """When the frame that is now in the backend entered it."""
        self._last_error: tuple[float, str] = (-WINDOW_S, "")
        self._last_geometry_error: tuple[float, str | None] = (-WINDOW_S, None)

    def record_mask(self, now: float, latency: float, frame_age: float) -> None:
        """Record a frame whose mask was published."""
        self._latencies.add_sample(now, latency)
        self._frame_ages.add_sample(now, frame_age)

    def record_objects(self, now: float, geometry_error: str | None) -> None:
        """Record a tracked frame, and why its subscribed 3D outputs were withheld, if they were."""
        self._tracked_frames.add_sample(now)
        self._last_geometry_error = now, geometry_error

    def record_error(self, now: float, message: str) -> None:
        """Record a frame that produced no output."""
        self._error_count += 1
        self._last_error = now, message

    def update_idle_state(
        self, now: float, topic_states: Mapping[str, TopicState], is_requested: bool
    ) -> bool:
        """Return whether the camera has been healthy and unused for long enough to unsubscribe."""
        is_needed = is_requested or self.get_status(now, topic_states, (), None).level != OK
        self._idle_timer.update_state(now, is_needed)
        return self._idle_timer.is_expired

    def get_status(
        self,
        now: float,
        topic_states: Mapping[str, TopicState],
        image_topics: Sequence[str],
        idle_reason: str | None,
    ) -> Status:
        """Return the most severe status. `topic_states` is keyed by stream name."""
        error_time, error_message = self._last_error
        if now - error_time < WINDOW_S:
            return Status(WARN if self._latencies.get_values(now) else ERROR, error_message)
        busy_since = self.busy_since
        if busy_since is not None and now - busy_since > WINDOW_S:
            return Status(ERROR, f"one frame has been in the backend for over {WINDOW_S:g} s")
        healthy_status = Status(OK, idle_reason or "publishing")
        has_publishers = all(state.has_publisher for state in topic_states.values())
        if self._idle_timer.is_expired and has_publishers:
            return healthy_status
        if not self.pairs.get_values(now):
            if now - self._idle_timer.subscribed_since < WINDOW_S:
                return WAITING
            return Status(ERROR, self._diagnose_missing_pairs(now, topic_states, image_topics))
        for stream in topic_states:
            if (loss_fraction := self._estimate_loss_fraction(stream)) > MAX_LOSS_FRACTION:
                loss_message = f"{loss_fraction:.0%} of {stream} frames are lost in transport"
                return Status(WARN, f"{loss_message}; {self._transport_hint}")
        error_time, geometry_error = self._last_geometry_error
        if geometry_error and now - error_time < WINDOW_S:
            return Status(WARN, f"3D outputs are withheld: {geometry_error}")
        if lag_warning := self._synchronizer.get_lag_warning():
            return Status(WARN, lag_warning)
        return healthy_status

    def get_metrics(self, now: float) -> dict[str, str]:
        """Return the rates, counts and delays by their keys on /diagnostics."""
        rate_windows = {
            **self.arrivals,
            "pair": self.pairs,
            "output": self._latencies,
            "object": self._tracked_frames,
        }
        metrics = {
            f"{name} rate (Hz)": f"{window.compute_rate(now):.1f}"
            for name, window in rate_windows.items()
        }
        metrics["dropped pairs"] = str(self.dropped_pair_count)
        metrics["faults"] = str(self._error_count)
        for key, window in ("latency (ms)", self._latencies), ("frame age (ms)", self._frame_ages):
            if values := window.get_values(now):
                metrics[key] = f"{1000 * median(values):.1f}"
        return metrics

    def _diagnose_missing_pairs(
        self, now: float, topic_states: Mapping[str, TopicState], image_topics: Sequence[str]
    ) -> str:
        inactive_topics = {
            f"{stream} ({state.topic})": state
            for stream, state in topic_states.items()
            if not self.arrivals[stream].get_values(now)
        }
        unpublished = [label for label, state in inactive_topics.items() if not state.has_publisher]
        if unpublished:
            return (
                f"no publisher of {' or '.join(unpublished)}; "
                f"the image topics that exist: {', '.join(image_topics) or 'none'}"
            )
        if inactive_topics:
            return (
                f"nothing arrives on {' or '.join(inactive_topics)}, though there is a publisher: "
                f"it has stalled, or frames are lost in transport; {self._transport_hint}"
            )
        loss_fraction = max(map(self._estimate_loss_fraction, topic_states), default=0)
        if loss_fraction > MAX_LOSS_FRACTION and not self._synchronizer.has_invalid_stamps:
            return f"so many frames are lost in transport that none pair up; {self._transport_hint}"
        return self._synchronizer.describe_pairing_failure()

    def _estimate_loss_fraction(self, stream: str) -> float:
        """Count the frames missing between stamps. The shorter intervals give the period."""
        intervals = sorted(self._synchronizer.streams[stream].intervals)
        if len(intervals) < MIN_INTERVAL_COUNT:
            return 0.0
        period = intervals[len(intervals) // 6]
        # The longest interval may be a pause rather than loss.
        intervals.pop()
        sent_count = sum(max(1, round(interval / period)) for interval in intervals)
        return 1 - len(intervals) / sent_count
