"""Grasps, the result of planning for one object, and the planners' candidates."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np

MIN_SCORE = 0.03
"""Lower scores are withheld. Higher fails fewer picks, and leaves more objects behind."""


@dataclass(frozen=True, eq=False)
class Grasp:
    """A gripper pose and opening, in metres, in the frame of the 3D results."""

    object_id: int
    pose: np.ndarray
    """4x4, read-only. The origin is midway between the fingertips, or at the cup's lip. z is the
    approach direction, into the object, and y is the direction in which the jaw closes."""
    width: float
    """The jaw's opening during the approach. 0 for a cup."""
    score: float
    """From 0 to 1. It orders grasps, and is not a probability."""

    def __post_init__(self) -> None:
        pose = np.array(self.pose, float)
        pose.flags.writeable = False
        object.__setattr__(self, "pose", pose)


class NoGraspReason(str, Enum):
    """Why an object has no grasp. The values are those of the JSON output."""

    TOO_WIDE = "too_wide"
    BLOCKED = "blocked"
    NO_DEPTH = "no_depth"
    NO_FLAT_PATCH = "no_flat_patch"
    LOW_MASK_QUALITY = "low_mask_quality"
    SKIPPED = "skipped"


@dataclass(frozen=True, eq=False)
class GraspResult:
    """One object's validated grasps, best first. `reason` is None unless there are none."""

    grasps: tuple[Grasp, ...]
    reason: NoGraspReason | None = None


class Candidates(NamedTuple):
    """K grasps that a planner proposes, before collision validation."""

    poses: np.ndarray
    """(K, 4, 4), as `Grasp.pose`."""
    widths: np.ndarray
    """(K,), as `Grasp.width`."""
    scores: np.ndarray
    """(K,) in 0..1."""

    def select_rows(self, indices: np.ndarray | slice | list[int]) -> "Candidates":
        """Return the candidates at `indices`."""
        return Candidates._make(values[indices] for values in self)

    def append_rows(self, other: "Candidates") -> "Candidates":
        """Return these candidates followed by `other`."""
        return Candidates._make(np.concatenate(pair) for pair in zip(self, other, strict=True))


class Proposal(NamedTuple):
    """A planner's output for one object."""

    candidates: Candidates
    previous_scores: np.ndarray
    """(P,): each previous grasp's score in this frame; 0 if it no longer holds the object."""
    reason: NoGraspReason
    """Reported if no candidate passes validation."""
