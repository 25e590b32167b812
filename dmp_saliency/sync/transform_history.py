"""One TF frame's transforms over time, and the evidence that two publishers contradict each other.

Stamps are nanoseconds.
"""

import bisect
import math
from collections import deque
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.geometry.transforms import (
    convert_quaternion_to_matrix,
    interpolate_rotation,
    make_transform,
)

SECOND_NS = 10**9
CACHE_DURATION_NS = 10 * SECOND_NS
"""tf2's default. It is also the longest interval across which two samples are interpolated."""
MAX_SAMPLE_COUNT = 20_000
"""Bounds the memory of one frame whose publishers use different clocks."""
RECENT_STAMP_COUNT = 9
"""Expiry follows the median of this many arrivals, so a few wrong stamps discard nothing."""
CONFLICT_TIMEOUT_NS = 3 * SECOND_NS
"""How long a conflict outlasts its evidence. Longer covers slower publishers and recovers later."""
CONFLICT_JUMP_COUNT = 3
"""Jumps between the same two poses that prove two publishers. One outlier causes two."""


class Tolerance(NamedTuple):
    """The largest difference between two poses that counts as none."""

    distance_m: float
    angle_rad: float


EQUAL_POSE_TOLERANCE = Tolerance(0.001, 0.002)
"""Allows for rounding between two publishers of one calibration."""
JUMP_TOLERANCE = Tolerance(0.05, 0.2)
"""Allows for noise. Lower values detect closer publishers, and mistake noisy estimates for them."""
MAX_SPEED_M_S, MAX_ANGULAR_SPEED_RAD_S = 10.0, 50.0
"""Motion beyond these is a jump. They exceed an arm's speed and a wheel's."""


class TransformError(InputError):
    """A transform is unavailable at the requested stamp."""


class DataPendingError(TransformError):
    """The data for the requested stamp has not arrived, so a retry may succeed."""


class TransformSample(NamedTuple):
    """A frame's pose in its parent."""

    parent: str
    translation: Sequence[float]
    quaternion: Sequence[float]
    """x, y, z and w, of unit length."""
    sequence_number: int
    """Increases with the order of arrival."""

    def is_close_to(self, other: "TransformSample", tolerance: Tolerance) -> bool:
        """Return whether `other` has the same parent, and a pose within `tolerance`."""
        cosine = sum(a * b for a, b in zip(self.quaternion, other.quaternion, strict=True))
        return (
            self.parent == other.parent
            and math.dist(self.translation, other.translation) <= tolerance.distance_m
            and 2 * math.acos(min(abs(cosine), 1.0)) <= tolerance.angle_rad
        )

    def compute_matrix(self) -> np.ndarray:
        """Return the pose as a 4x4 matrix."""
        return make_transform(convert_quaternion_to_matrix(self.quaternion), self.translation)


class _JumpSeries(NamedTuple):
    """Repeated jumps between two poses; `samples` are those of the latest jump."""

    first_stamp: int
    last_stamp: int
    jump_count: int
    samples: tuple[TransformSample, TransformSample]

    def is_continued_by(self, stamp: int, samples: tuple[TransformSample, TransformSample]) -> bool:
        if abs(stamp - self.last_stamp) > CONFLICT_TIMEOUT_NS // 2:
            return False
        parents = {sample.parent for sample in samples}
        if len(parents) == 2:
            return parents == {sample.parent for sample in self.samples}
        return any(
            samples[0].is_close_to(first, JUMP_TOLERANCE)
            and samples[1].is_close_to(second, JUMP_TOLERANCE)
            for first, second in (self.samples, self.samples[::-1])
        )


class TransformHistory:
    """Everything that /tf and /tf_static have stated about one child frame."""

    def __init__(self, child: str) -> None:
        self.child = child
        self.static_samples: dict[str, TransformSample] = {}
        """The latest static transform for each parent. More than one is a conflict."""
        self.parents: set[str] = set()
        """The parents that the frame has had, at any time in the cache."""
        self.last_sequence_number = 0
        self._stamps: list[int] = []
        self._samples: list[TransformSample] = []
        self._recent_stamps: deque[int] = deque(maxlen=RECENT_STAMP_COUNT)
        self._last_dynamic_parent = ""
        self._jumps: _JumpSeries | None = None

    @property
    def current_stamp(self) -> int:
        """The median stamp of the latest arrivals on /tf, or 0 without any."""
        return median_low(self._recent_stamps or [0])

    def add_static_sample(self, sample: TransformSample) -> None:
        """Replace the static transform to `sample.parent`."""
        self.static_samples[sample.parent] = sample
        self.parents.add(sample.parent)

    def add_dynamic_sample(self, stamp: int, sample: TransformSample) -> None:
        """Insert a sample in stamp order. It replaces any sample with the same stamp."""
        index = bisect.bisect_left(self._stamps, stamp)
        self._record_jump(index, stamp, sample)
        is_replacement = self._stamps[index : index + 1] == [stamp]
        span = slice(index, index + is_replacement)
        self._stamps[span], self._samples[span] = [stamp], [sample]
        self._recent_stamps.append(stamp)
        self._last_dynamic_parent = sample.parent
        self.last_sequence_number = sample.sequence_number
        self.parents.add(sample.parent)
        # In batches, because deleting from the front of a list is linear in its length.
        is_expiry_due = stamp - self._stamps[0] > CACHE_DURATION_NS + SECOND_NS
        if is_expiry_due or len(self._stamps) > MAX_SAMPLE_COUNT:
            cutoff = min(stamp, self.current_stamp) - CACHE_DURATION_NS
            expired_count = bisect.bisect_left(self._stamps, cutoff)
            expired_count = max(expired_count, len(self._stamps) - MAX_SAMPLE_COUNT * 9 // 10)
            if expired_count > 0:
                del self._stamps[:expired_count], self._samples[:expired_count]
                self._update_parents()

    def discard_after(self, stamp: int) -> None:
        """Discard the samples newer than `stamp`, and all that arrived before any of them."""
        future_samples = self._samples[bisect.bisect_right(self._stamps, stamp) :]
        if not future_samples:
            return
        last_obsolete = max(sample.sequence_number for sample in future_samples)
        retained = [
            index
            for index, sample in enumerate(self._samples)
            if sample.sequence_number > last_obsolete
        ]
        self._stamps = [self._stamps[index] for index in retained]
        self._samples = [self._samples[index] for index in retained]
        self._recent_stamps.clear()

    def discard_static_samples_before(self, sequence_number: int) -> None:
        """Discard the static transforms older than `sequence_number`, unless all of them are."""
        confirmed = {
            parent: sample
            for parent, sample in self.static_samples.items()
            if sample.sequence_number >= sequence_number
        }
        if confirmed:
            self.static_samples = confirmed
            self._update_parents()

    def get_parent(self, stamp: int) -> str:
        """Return the parent at `stamp`. As in tf2, it is that of the sample at or before it."""
        if self.static_samples:
            return next(iter(self.static_samples))
        if not self._samples:
            return self._last_dynamic_parent
        return self._samples[max(bisect.bisect_right(self._stamps, stamp) - 1, 0)].parent

    def check_publishers(self, stamp: int) -> None:
        """Raise TransformError, naming both sources, if two contradict each other near `stamp`."""
        sources = [("/tf_static", sample) for sample in self.static_samples.values()]
        if len(sources) == 1 and self._samples:
            index = self._find_nearest_index(bisect.bisect_left(self._stamps, stamp), stamp)
            is_current = abs(self._stamps[index] - stamp) <= CONFLICT_TIMEOUT_NS
            # The RealSense driver can publish the same transform on both topics.
            is_equal = self._samples[index].is_close_to(sources[0][1], EQUAL_POSE_TOLERANCE)
            if is_current and not is_equal:
                sources.append(("/tf", self._samples[index]))
        jumps = self._jumps
        if len(sources) < 2 and jumps and jumps.jump_count >= CONFLICT_JUMP_COUNT:
            start, end = jumps.first_stamp, jumps.last_stamp
            if start - CONFLICT_TIMEOUT_NS <= stamp <= end + CONFLICT_TIMEOUT_NS:
                sources = [("/tf", sample) for sample in jumps.samples]
        if len(sources) > 1:
            # Sorted, so that the message is the same in each frame.
            claims = sorted(f"parent '{sample.parent}' on {topic}" for topic, sample in sources)
            difference = (
                ", with different poses" if len({s.parent for _, s in sources}) == 1 else ""
            )
            raise TransformError(
                f"TF frame '{self.child}' has conflicting publishers: {' and '.join(claims)}"
                f"{difference}. Stop one of them (ZED: publish_tf:=false), and attach a "
                "calibration to the camera's root frame"
            )

    def compute_pose(self, stamp: int) -> np.ndarray:
        """Return the 4x4 pose in `get_parent(stamp)`. Raises TransformError, naming the cause."""
        self.check_publishers(stamp)
        if self.static_samples:
            return next(iter(self.static_samples.values())).compute_matrix()
        stamps = self._stamps
        description = f"transform from '{self.child}' to '{self.get_parent(stamp)}'"
        if not stamps:
            raise DataPendingError(f"no {description} has arrived since time jumped back")
        index = bisect.bisect_left(stamps, stamp)
        if stamps[index : index + 1] == [stamp]:
            return self._samples[index].compute_matrix()
        is_bracketed = 0 < index < len(stamps)
        if is_bracketed and stamps[index] - stamps[index - 1] <= CACHE_DURATION_NS:
            fraction = (stamp - stamps[index - 1]) / (stamps[index] - stamps[index - 1])
            return _interpolate_pose(self._samples[index - 1], self._samples[index], fraction)
        if self._find_nearest_index(index, stamp) == index:
            lead_s = (stamps[index] - stamp) / SECOND_NS
            raise TransformError(
                f"the oldest {description} is newer than the image by {lead_s:.3f} s"
            )
        if stamps[index - 1] == 0:
            raise DataPendingError(
                f"the {description} has stamp 0 on /tf: stamp it, or publish it on /tf_static"
            )
        age_s = (stamp - stamps[index - 1]) / SECOND_NS
        raise DataPendingError(f"the newest {description} is older than the image by {age_s:.3f} s")

    def _find_nearest_index(self, insertion_index: int, stamp: int) -> int:
        neighbours = max(insertion_index - 1, 0), min(insertion_index, len(self._stamps) - 1)
        return min(neighbours, key=lambda index: abs(self._stamps[index] - stamp))

    def _record_jump(self, insertion_index: int, stamp: int, sample: TransformSample) -> None:
        """Count `sample` as a jump if no rigid body could move there from its nearest sample."""
        if not self._samples:
            return
        index = self._find_nearest_index(insertion_index, stamp)
        interval_s = abs(stamp - self._stamps[index]) / SECOND_NS
        reachable = Tolerance(
            JUMP_TOLERANCE.distance_m + MAX_SPEED_M_S * interval_s,
            JUMP_TOLERANCE.angle_rad + MAX_ANGULAR_SPEED_RAD_S * interval_s,
        )
        if sample.is_close_to(self._samples[index], reachable):
            return
        samples, jumps = (self._samples[index], sample), self._jumps
        if jumps and jumps.is_continued_by(stamp, samples):
            self._jumps = _JumpSeries(jumps.first_stamp, stamp, jumps.jump_count + 1, samples)
        else:
            self._jumps = _JumpSeries(stamp, stamp, 1, samples)

    def _update_parents(self) -> None:
        if len(self.parents) > 1:
            self.parents = {*self.static_samples, *(sample.parent for sample in self._samples)}


def _interpolate_pose(start: TransformSample, end: TransformSample, fraction: float) -> np.ndarray:
    if start.parent != end.parent:
        return start.compute_matrix()
    rotation = interpolate_rotation(start.quaternion, end.quaternion, fraction)
    coordinates = zip(start.translation, end.translation, strict=True)
    return make_transform(rotation, [a + fraction * (b - a) for a, b in coordinates])
