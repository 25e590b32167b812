"""Attaches to each frame its pose, robot and exclusion mask, and registers its depth.

The node and the bag commands supply the same messages, and so get the same frames.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.frame import Frame
from dmp_saliency.robot.model import PosedRobot, merge_robots
from dmp_saliency.settings import Settings
from dmp_saliency.sync.depth_registration import lookup_depth_pose, register_frame
from dmp_saliency.sync.optical_frame import get_optical_frame_error, get_optical_frame_warning
from dmp_saliency.sync.robot_registry import RobotRegistry
from dmp_saliency.sync.transform_buffer import TIME_JUMP_THRESHOLD_NS, TransformBuffer
from dmp_saliency.sync.transform_history import DataPendingError, TransformError

CONTEXT_TIMEOUT_S = 0.25
"""How long a frame waits for a late transform or exclusion mask. Longer adds latency to faults."""
EXCLUSION_QUEUE_SIZE = 30
MAX_EXCLUSION_SKEW_S = 0.015
"""Under half a period at 30 Hz, so that a frame never takes its neighbour's mask."""
WARNING_DURATION_NS = 10 * 10**9
"""How long a warning about one transform is repeated, so that /diagnostics shows it."""


class _ExclusionMask(NamedTuple):
    stamp: int
    decode: Callable[[], np.ndarray]


class FrameContextProvider:
    """Holds the transforms, robots and exclusion masks. It is not thread-safe."""

    def __init__(self) -> None:
        self.transforms = TransformBuffer()
        self.robots = RobotRegistry(self.transforms)
        self.warnings: list[str] = []
        """The warnings about the last frame."""
        self._exclusion_masks: deque[_ExclusionMask] = deque(maxlen=EXCLUSION_QUEUE_SIZE)
        self._transform_warning_stamps: dict[str, int] = {}
        self._last_stamp = 0

    def add_description(self, urdf: str, topic: str = "") -> bool:
        """See `RobotRegistry.add_description`, which may run in a second thread."""
        return self.robots.add_description(urdf, topic)

    def add_exclusion_mask(self, stamp: int, decode: Callable[[], np.ndarray]) -> None:
        """Add a mask. `decode` returns it as a bool array, and is called only if it is used."""
        self._exclusion_masks.append(_ExclusionMask(stamp, decode))

    def update_clock(self, stamp: int) -> None:
        """Record a colour stamp in nanoseconds. A jump back discards the obsolete transforms."""
        if stamp < self._last_stamp - TIME_JUMP_THRESHOLD_NS:
            self.transforms.discard_after(stamp + TIME_JUMP_THRESHOLD_NS)
        self._last_stamp = stamp

    def attach_context(self, frame: Frame, settings: Settings, may_retry: bool) -> Frame | None:
        """Return the completed frame, or None if `may_retry` and data is still expected.

        Without a pose, 3D results are withheld by name. Without the robot's pose, the exclusion
        mask or the depth extrinsics, the mask would be wrong, so this raises InputError.
        """
        warnings: list[str] = []
        why_no_3d = get_optical_frame_error(self.transforms, frame.frame_id)
        try:
            depth_pose = lookup_depth_pose(frame, self.transforms)
            robot = self._pose_robots(frame, settings, warnings)
            exclusion = self._find_exclusion(frame, settings) if settings.exclusion_topic else None
        except DataPendingError:
            if may_retry:
                return None
            raise
        if robot and why_no_3d:
            raise InputError(f"the robot cannot be filtered: {why_no_3d}")
        if not why_no_3d and (
            warning := get_optical_frame_warning(self.transforms, frame.frame_id)
        ):
            warnings.append(warning)
        pose = None
        if settings.target_frame:
            try:
                pose = self.transforms.lookup_transform(
                    settings.target_frame, frame.frame_id, frame.stamp or 0
                )
            except TransformError as error:
                if may_retry and isinstance(error, DataPendingError):
                    return None
                why_no_3d = str(error)
        self.warnings = warnings + self._collect_transform_warnings(frame, settings)
        if depth_pose is not None:
            frame = register_frame(frame, depth_pose, settings.depth_scale)
        return replace(frame, pose=pose, robot=robot, exclusion=exclusion, why_no_3d=why_no_3d)

    def _pose_robots(
        self, frame: Frame, settings: Settings, warnings: list[str]
    ) -> PosedRobot | None:
        robots = self.robots.compute_posed_robots(
            frame.frame_id, frame.stamp or 0, settings.frame_prefix, warnings
        )
        return merge_robots(robots) if robots else None

    def _find_exclusion(self, frame: Frame, settings: Settings) -> np.ndarray:
        def compute_skew_s(mask: _ExclusionMask) -> float:
            return abs(mask.stamp - (frame.stamp or 0)) / 1e9

        max_skew_s = min(settings.max_stamp_skew, MAX_EXCLUSION_SKEW_S)
        mask = min(reversed(self._exclusion_masks), key=compute_skew_s, default=None)
        if mask is None or compute_skew_s(mask) > max_skew_s:
            raise DataPendingError(
                f"no mask on {settings.exclusion_topic} has the colour image's stamp"
            )
        return mask.decode()

    def _collect_transform_warnings(self, frame: Frame, settings: Settings) -> list[str]:
        """Return the recent warnings about the transforms that this frame depends on."""
        used_frames = self.robots.frames
        if used_frames or settings.target_frame:
            used_frames += [frame.frame_id, settings.target_frame or frame.frame_id]
        stamp = frame.stamp or 0
        self._transform_warning_stamps = {
            warning: warning_stamp
            for warning, warning_stamp in self._transform_warning_stamps.items()
            if abs(stamp - warning_stamp) < WARNING_DURATION_NS
        } | dict.fromkeys(self.transforms.pop_warnings(used_frames), stamp)
        return list(self._transform_warning_stamps)
