"""Proposes grasps for a parallel jaw: antipodal grasps from above, and tilted versions of them."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from dmp_saliency.grasping.antipodal import (
    MIN_GAP_M,
    MIN_GRIP_M,
    MIN_TIP_CLEARANCE_M,
    AntipodalGrasps,
    find_antipodal_grasps,
    is_wider_than_jaw,
)
from dmp_saliency.grasping.grasp import MIN_SCORE, Candidates, NoGraspReason, Proposal
from dmp_saliency.grasping.gripper import ParallelGripper
from dmp_saliency.grasping.neighbourhood import Neighbourhood

MAX_ANTIPODAL_COUNT = 128
"""How many antipodal grasps are proposed, in every variant. It bounds the time in clutter."""
NARROW_GAP_M = 0.006
PITCH_DEGREES, ROLL_DEGREES, MAX_GAPS_M, VARIANT_WEIGHTS = np.array(
    [
        (0, 0, np.inf, 1),
        (0, 0, NARROW_GAP_M, 0.95),
        *((sign * 20, 0, np.inf, 0.6) for sign in (-1, 1)),
        *((0, sign * 15, np.inf, 0.5) for sign in (-1, 1)),
        *((sign * 40, 0, np.inf, 0.35) for sign in (-1, 1)),
        *((sign * 75, 0, np.inf, 0.2) for sign in (-1, 1)),
    ]
).T
"""The variants of each grasp, which move the palm away from a wall or from under a shelf. Pitch is
about the closing axis and keeps the contacts; roll tilts the pads against the object's sides."""
VARIANT_ROTATIONS = Rotation.from_euler(
    "yx", np.column_stack([PITCH_DEGREES, ROLL_DEGREES]), degrees=True
).as_matrix()
GAP_SCORE_CURVE = (MIN_GAP_M, 0.007, 0.012), (0.3, 0.65, 1.0)
"""The score by the smaller gap in metres: a calibration error above it makes a finger collide."""
# A previous grasp still holds the object if a new candidate is within all of these.
MIN_MATCH_OFFSETS_M, MAX_MATCH_OFFSETS_M = np.array([(-7, -4, -10), (7, 4, 3)])[..., None] / 1000
"""Along the previous grasp's x, y and z. A deeper candidate does not show that it still grips."""
MATCH_WIDTH_M = 0.012
MATCH_COSINE = math.cos(math.radians(12))


def propose_jaw_grasps(
    neighbourhood: Neighbourhood, gripper: ParallelGripper, previous: Candidates
) -> Proposal:
    """Return scored candidates for the neighbourhood's object, and the scores of `previous`."""
    antipodal = find_antipodal_grasps(neighbourhood, gripper)
    if antipodal is None or antipodal.scores.max() < MIN_SCORE:
        is_too_wide = is_wider_than_jaw(neighbourhood, gripper)
        reason = NoGraspReason.TOO_WIDE if is_too_wide else NoGraspReason.BLOCKED
        return Proposal(previous.select_rows(slice(0)), np.zeros(len(previous.scores)), reason)
    best = np.argsort(-antipodal.scores, kind="stable")[:MAX_ANTIPODAL_COUNT]
    antipodal = AntipodalGrasps._make(values[best] for values in antipodal)
    candidates = _build_variants(antipodal, neighbourhood, gripper)
    previous_scores = _match_previous_grasps(previous, candidates)
    previous_scores *= previous.widths <= gripper.max_opening
    return Proposal(candidates, previous_scores, NoGraspReason.BLOCKED)


def _build_variants(
    antipodal: AntipodalGrasps, neighbourhood: Neighbourhood, gripper: ParallelGripper
) -> Candidates:
    """Return every variant of every grasp. Intermediate arrays are (variant, grasp)."""
    negative_gaps, positive_gaps = np.minimum(antipodal.gaps.T[:, None], MAX_GAPS_M[:, None])
    widths = antipodal.object_widths + negative_gaps + positive_gaps
    scores = antipodal.scores * VARIANT_WEIGHTS[:, None]
    scores *= np.interp(np.minimum(negative_gaps, positive_gaps), *GAP_SCORE_CURVE)

    # A tilt lowers one corner of the fingertips, which must stay above the floor, and raises
    # the other, which must still reach the object's side.
    x_slopes, y_slopes = np.abs(VARIANT_ROTATIONS[:, 2, :2].T[..., None])
    drops = x_slopes * gripper.finger_width / 2 + y_slopes * (widths / 2 + gripper.finger_thickness)
    heights = np.maximum(
        antipodal.tip_heights, neighbourhood.floor_height + MIN_TIP_CLEARANCE_M + drops
    )
    lost_grips = heights - antipodal.tip_heights + y_slopes * antipodal.object_widths / 2
    scores *= (1 - lost_grips / np.maximum(antipodal.grips, MIN_GRIP_M)).clip(0, 1)

    # poses[i, j] holds row i and column j, first in the untilted grasp's frame. The tilt is about
    # the middle of the pads' contact.
    poses = np.zeros((4, 4, *widths.shape))
    poses[:3, :3] = VARIANT_ROTATIONS.transpose(1, 2, 0)[..., None]
    pivot_distances = (antipodal.grips / 2).clip(0, gripper.finger_width / 2)
    poses[:2, 3] = poses[:2, 2] * pivot_distances
    poses[1, 3] += (positive_gaps - negative_gaps) / 2
    closing_x, closing_y = antipodal.closing_directions.T
    poses[:3] = (
        closing_x * poses[1] - closing_y * poses[0],
        closing_y * poses[1] + closing_x * poses[0],
        -poses[2],
    )
    poses[:2, 3] += antipodal.centres.T[:, None]
    poses[2, 3], poses[3, 3] = heights, 1
    poses = (neighbourhood.pose @ poses.reshape(4, -1)).reshape(4, 4, -1).transpose(2, 0, 1)
    return Candidates(poses, np.minimum(widths, gripper.max_opening).ravel(), scores.ravel())


def _match_previous_grasps(previous: Candidates, candidates: Candidates) -> np.ndarray:
    """Return (P,): for each previous grasp, the best score of the candidates that match it."""
    # relative[p, :, :, k] holds candidate k's closing axis, approach axis and origin.
    inverse_rotations = previous.poses[:, :3, :3].transpose(0, 2, 1)
    columns = candidates.poses[:, :3, 1:].transpose(1, 2, 0).reshape(3, -1)
    relative = (inverse_rotations @ columns).reshape(-1, 3, 3, len(candidates.scores))
    offsets = relative[:, :, 2] - inverse_rotations @ previous.poses[:, :3, 3:]
    is_match = (
        ((offsets > MIN_MATCH_OFFSETS_M) & (offsets < MAX_MATCH_OFFSETS_M)).all(1)
        & (np.abs(relative[:, 1, 0]) > MATCH_COSINE)
        & (relative[:, 2, 1] > MATCH_COSINE)
        & (np.abs(candidates.widths - previous.widths[:, None]) < MATCH_WIDTH_M)
    )
    return np.asarray((is_match * candidates.scores).max(1))
