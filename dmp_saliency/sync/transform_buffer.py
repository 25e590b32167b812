"""The TF tree over time. As in tf2, lookups interpolate and never extrapolate.

Unlike tf2, a lookup fails where two publishers contradict each other, instead of using the last.
"""

import math
from collections.abc import Iterable, Sequence
from statistics import median_low

import numpy as np

from dmp_saliency.geometry.transforms import invert_transform
from dmp_saliency.sync.transform_history import (
    CACHE_DURATION_NS,
    EQUAL_POSE_TOLERANCE,
    TransformError,
    TransformHistory,
    TransformSample,
)

TIME_JUMP_THRESHOLD_NS = 500_000_000
"""An image stamp this far back means a looping bag or a simulator reset, not a late image."""
EXPIRY_INTERVAL = 1024
"""Transforms between two searches for expired frames. Fewer frees memory sooner and costs CPU."""
QUATERNION_NORM_TOLERANCE = 0.005
"""tf2's limit. A quaternion beyond it is normalized with a warning."""
MIN_QUATERNION_NORM = 0.001
MAX_CACHED_POSES = MAX_WARNING_COUNT = 1000


class TransformBuffer:
    """Keeps 10 s of each transform. Stamps are nanoseconds. It is not thread-safe."""

    def __init__(self) -> None:
        self.sequence_number = 0
        """The number of transforms received."""
        self.topology_version = 0
        """Increases whenever the set of frames or of their parents changes."""
        self._histories: dict[str, TransformHistory] = {}
        self._pose_cache: dict[tuple[str, int], np.ndarray] = {}
        self._warnings: dict[str, str] = {}
        self._last_expiry_sequence_number = 0

    @property
    def frames(self) -> set[str]:
        """The names of all frames, roots included."""
        return set(self._histories).union(*(h.parents for h in self._histories.values()))

    @property
    def has_static_conflict(self) -> bool:
        """Whether /tf_static has given any frame more than one parent."""
        return any(len(history.static_samples) > 1 for history in self._histories.values())

    def add_transform(
        self, parent: str, child: str, stamp: int, value: Sequence[float], is_static: bool = False
    ) -> None:
        """Add the pose of `child` in `parent`. `value` is x, y, z and the quaternion x, y, z, w.

        An invalid transform is ignored, with a warning that `pop_warnings` returns.
        """
        parent, child = parent.lstrip("/"), child.lstrip("/")
        self.sequence_number += 1
        sample = self._create_sample(parent, child, value)
        if sample is None:
            return
        self._pose_cache.clear()
        if child not in self._histories:
            self._histories[child] = TransformHistory(child)
        history = self._histories[child]
        self.topology_version += parent not in history.parents
        if is_static:
            previous = history.static_samples.get(parent, sample)
            if not sample.is_close_to(previous, EQUAL_POSE_TOLERANCE):
                problem = "has had two values on /tf_static, of which the later is used"
                self._add_warning(parent, child, problem)
            history.add_static_sample(sample)
        else:
            history.add_dynamic_sample(stamp, sample)
            if self.sequence_number - self._last_expiry_sequence_number >= EXPIRY_INTERVAL:
                self._remove_expired_frames()

    def discard_after(self, stamp: int) -> None:
        """Discard the moving transforms from before a jump back in time to `stamp`."""
        self._pose_cache.clear()
        for history in self._histories.values():
            history.discard_after(stamp)

    def discard_unconfirmed_parents(self, sequence_number: int) -> None:
        """Of a frame's several static parents, keep those received after `sequence_number`."""
        self._pose_cache.clear()
        self.topology_version += 1
        for history in self._histories.values():
            history.discard_static_samples_before(sequence_number + 1)

    def are_connected(self, first_frame: str, second_frame: str) -> bool:
        """Return whether the frames have a common ancestor, at any time or by any publisher."""
        return not self.get_ancestors([first_frame]).isdisjoint(self.get_ancestors([second_frame]))

    def get_ancestors(self, frames: Iterable[str]) -> set[str]:
        """Return `frames` and all their ancestors, at any time or by any publisher."""
        unvisited, ancestors = [frame.lstrip("/") for frame in frames], set()
        while unvisited:
            if (frame := unvisited.pop()) not in ancestors:
                ancestors.add(frame)
                if history := self._histories.get(frame):
                    unvisited.extend(history.parents)
        return ancestors

    def get_children(self, parent: str) -> list[str]:
        """Return the frames directly under `parent`."""
        parent = parent.lstrip("/")
        return [child for child, history in self._histories.items() if parent in history.parents]

    def get_static_rotation(self, child: str) -> np.ndarray | None:
        """Return the 3x3 rotation of `child` in its parent, or None unless it is static."""
        history = self._histories.get(child.lstrip("/"))
        if history is None or len(history.static_samples) != 1:
            return None
        (sample,) = history.static_samples.values()
        return sample.compute_matrix()[:3, :3]

    def pop_warnings(self, frames: Iterable[str]) -> list[str]:
        """Remove and return the warnings about the transforms of `frames` and their ancestors."""
        if not self._warnings:
            return []
        affected_frames = sorted(self.get_ancestors(frames).intersection(self._warnings))
        return [self._warnings.pop(frame) for frame in affected_frames]

    def lookup_transform(self, target: str, source: str, stamp: int) -> np.ndarray:
        """Return the 4x4 pose of `source` in `target`. Raises TransformError, naming the cause."""
        source_path, target_path = self._trace_path(source, stamp), self._trace_path(target, stamp)
        if source_path[-1] != target_path[-1]:
            for frame in source_path[:-1] + target_path[:-1]:
                self._histories[frame].check_publishers(stamp)
            source, target, known_frames = source_path[0], target_path[0], self.frames
            unknown = [frame for frame in (target, source) if frame not in known_frames]
            cause = f"has no frame '{unknown[0]}'" if unknown else "has them in separate trees"
            raise TransformError(f"no transform from '{source}' to '{target}': TF {cause}")
        # Only the transforms below the common ancestor are needed at this stamp.
        while source_path and target_path and source_path[-1] == target_path[-1]:
            del source_path[-1], target_path[-1]
        target_pose = self._compose_path(target_path, stamp)
        return invert_transform(target_pose) @ self._compose_path(source_path, stamp)

    def _create_sample(
        self, parent: str, child: str, value: Sequence[float]
    ) -> TransformSample | None:
        norm = math.hypot(*value[3:])
        if not parent or not child or parent == child:
            self._add_warning(parent, child, "is ignored: it needs two different frame names")
        elif not math.isfinite(sum(value)):
            self._add_warning(parent, child, "is ignored: it contains NaN or infinity")
        elif norm < MIN_QUATERNION_NORM:
            self._add_warning(parent, child, "is ignored: its quaternion is zero")
        else:
            if abs(norm - 1) > QUATERNION_NORM_TOLERANCE:
                self._add_warning(parent, child, "has a non-unit quaternion, which is normalized")
            quaternion = tuple(component / norm for component in value[3:])
            return TransformSample(parent, value[:3], quaternion, self.sequence_number)
        return None

    def _add_warning(self, parent: str, child: str, problem: str) -> None:
        self._warnings[child] = f"the transform from '{child}' to '{parent}' {problem}"
        if len(self._warnings) > MAX_WARNING_COUNT:
            del self._warnings[next(iter(self._warnings))]

    def _remove_expired_frames(self) -> None:
        """Remove the moving frames that have been silent for longer than the cache duration."""
        previous_search = self._last_expiry_sequence_number
        self._last_expiry_sequence_number = self.sequence_number
        # The median, and silence as a second condition, tolerate a publisher with a wrong clock.
        current_stamp = median_low(
            history.current_stamp
            for history in self._histories.values()
            if history.last_sequence_number > previous_search
        )
        for child, history in list(self._histories.items()):
            is_silent = history.last_sequence_number <= previous_search
            is_expired = abs(current_stamp - history.current_stamp) > CACHE_DURATION_NS
            if is_silent and is_expired and not history.static_samples:
                del self._histories[child]
                self.topology_version += 1

    def _trace_path(self, frame: str, stamp: int) -> list[str]:
        """Return the frames from `frame` up to its root at `stamp`."""
        path = [frame.lstrip("/")]
        while history := self._histories.get(path[-1]):
            parent = history.get_parent(stamp)
            if parent in path:
                loop = " -> ".join(f"'{name}'" for name in [*path[path.index(parent) :], parent])
                raise TransformError(f"TF has a loop: {loop}")
            path.append(parent)
        return path

    def _compose_path(self, path: list[str], stamp: int) -> np.ndarray:
        if len(self._pose_cache) > MAX_CACHED_POSES:
            self._pose_cache.clear()
        pose = np.eye(4)
        for frame in path:
            # The paths of a robot's links overlap, so each transform is interpolated once.
            if (frame, stamp) not in self._pose_cache:
                self._pose_cache[frame, stamp] = self._histories[frame].compute_pose(stamp)
            pose = self._pose_cache[frame, stamp] @ pose
        return pose
