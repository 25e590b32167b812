"""Plans one object's grasps: a planner proposes, the validator rejects, and the best are kept."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from dmp_saliency.geometry.boxes import Box
from dmp_saliency.grasping.cup_planner import propose_cup_grasps
from dmp_saliency.grasping.grasp import MIN_SCORE, Candidates, Grasp, GraspResult, NoGraspReason
from dmp_saliency.grasping.gripper import Gripper, SuctionGripper
from dmp_saliency.grasping.jaw_planner import propose_jaw_grasps
from dmp_saliency.grasping.neighbourhood import Neighbourhood
from dmp_saliency.grasping.scene import GraspScene
from dmp_saliency.grasping.validator import GraspValidator
from dmp_saliency.objects.regions import Region

MAX_GRASP_COUNT = 5
RELIABLE_MASK_QUALITY = 0.15
"""Below this, scores fall in proportion to the mask's quality. A hard threshold would leave behind
every pile that is segmented as one object."""
PREVIOUS_BEST_BONUS, PREVIOUS_BONUS = 1.8, 1.15
"""Score factors for the previous grasps. Higher is steadier, and slower to take a better grasp."""
BATCH_BOUNDS = 0, 160, 640, None
"""Candidates are screened in these ranges of rank. In free space the first range suffices."""
VALIDATION_BATCH_SIZE, VALIDATION_ROUND_COUNT = 7, 3
"""Screened candidates are validated so many at a time, until a sufficient one passes."""
SUFFICIENT_SCORE_RATIO = 0.6
"""The search ends at a valid grasp with this fraction of the best unchecked score. 1 is slower."""
# The differences at which two grasps become distinct. Larger spreads the alternatives more widely.
DUPLICATE_DISTANCE_M = 0.015
DUPLICATE_APPROACH_RAD, DUPLICATE_CLOSING_RAD = math.radians(17), math.radians(25)


def plan_grasps(
    region: Region,
    box: Box,
    scene: GraspScene,
    gripper: Gripper,
    previous_grasps: Sequence[Grasp] = (),
) -> GraspResult:
    """Return up to `MAX_GRASP_COUNT` distinct validated grasps of `region`, or why it has none.

    `box` is the object's, standing on its support. `previous_grasps` are its grasps in an earlier
    frame, best first: they get a bonus, and are scored and validated against `scene` like the rest.
    """
    if region.surface is None:
        return GraspResult((), NoGraspReason.NO_DEPTH)
    quality_factor = min(region.mask_quality / RELIABLE_MASK_QUALITY, 1)
    if quality_factor < MIN_SCORE:
        return GraspResult((), NoGraspReason.LOW_MASK_QUALITY)
    neighbourhood = Neighbourhood(scene, region.id, box, gripper)
    bonuses = np.full(len(previous_grasps), PREVIOUS_BONUS)
    bonuses[:1] = PREVIOUS_BEST_BONUS
    previous = Candidates(
        np.array([grasp.pose for grasp in previous_grasps]).reshape(-1, 4, 4),
        np.array([grasp.width for grasp in previous_grasps]),
        bonuses,
    )
    if isinstance(gripper, SuctionGripper):
        proposal = propose_cup_grasps(neighbourhood, region.surface.points, gripper, previous)
    else:
        proposal = propose_jaw_grasps(neighbourhood, gripper, previous)
    previous = previous._replace(scores=bonuses * proposal.previous_scores)
    candidates = previous.append_rows(proposal.candidates)
    selected = _select_valid_candidates(
        candidates, GraspValidator(neighbourhood, gripper), box.centre
    )
    if not len(selected.scores):
        return GraspResult((), proposal.reason)
    scores = np.minimum(selected.scores, 1) * quality_factor
    grasps = tuple(
        Grasp(region.id, pose, float(width), float(score))
        for pose, width, score in zip(selected.poses, selected.widths, scores, strict=True)
        if score >= MIN_SCORE
    )
    return GraspResult(grasps, None if grasps else NoGraspReason.LOW_MASK_QUALITY)


def _select_valid_candidates(
    candidates: Candidates, validator: GraspValidator, centre: np.ndarray
) -> Candidates:
    """Validate in batches, best first, until no remaining candidate is much better."""
    candidates = _sort_candidates(candidates)
    selected = candidates.select_rows(slice(0))
    for start, stop in pairwise(BATCH_BOUNDS):
        batch = candidates.select_rows(slice(start, stop))
        if SUFFICIENT_SCORE_RATIO * batch.scores.max(initial=0) <= selected.scores.max(initial=0):
            break
        selected = _add_valid_candidates(selected, batch, validator, centre)
    return selected


def _add_valid_candidates(
    selected: Candidates, batch: Candidates, validator: GraspValidator, centre: np.ndarray
) -> Candidates:
    """Return the best distinct grasps among `selected` and the valid candidates of `batch`."""
    batch = _sort_candidates(
        batch._replace(scores=batch.scores * validator.screen_candidates(batch))
    )
    if not len(batch.scores):
        return selected
    pool = selected.append_rows(batch)
    scores, embeddings = pool.scores, _embed_poses(pool.poses, centre)
    is_validated = np.arange(len(scores)) < len(selected.scores)
    for _ in range(VALIDATION_ROUND_COUNT):
        pending = _suppress_duplicates(embeddings, scores * ~is_validated, VALIDATION_BATCH_SIZE)
        # A valid candidate keeps its screening score, so that the order does not change.
        scores[pending] *= validator.validate_candidates(pool.select_rows(pending)) > 0
        is_validated[pending] = True
        if SUFFICIENT_SCORE_RATIO * scores.max() <= (scores * is_validated).max():
            break
    indices = _suppress_duplicates(embeddings, scores * is_validated, MAX_GRASP_COUNT)
    return pool.select_rows(indices)


def _embed_poses(poses: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return (K, 15) vectors that lie less than 1 apart for grasps that are duplicates."""
    closing, approach, offsets = poses[:, :3, 1], poses[:, :3, 2], poses[:, :3, 3] - centre
    # An offset along the approach gives inverse kinematics no real alternative.
    offsets -= approach * (offsets * approach).sum(1, keepdims=True)
    # The outer product is the same for both signs of the closing axis.
    closing_lines = (closing[:, :, None] * closing[:, None]).reshape(-1, 9) / math.sqrt(2)
    return np.hstack(
        [
            offsets / DUPLICATE_DISTANCE_M,
            approach / DUPLICATE_APPROACH_RAD,
            closing_lines / DUPLICATE_CLOSING_RAD,
        ]
    )


def _suppress_duplicates(embeddings: np.ndarray, scores: np.ndarray, max_count: int) -> list[int]:
    """Return the indices of the best mutually distinct candidates, best first."""
    remaining_scores, indices = scores.copy(), list[int]()
    half_norms = np.square(embeddings).sum(1) / 2
    for _ in range(max_count):
        best = int(remaining_scores.argmax())
        if not remaining_scores[best]:
            break
        indices.append(best)
        remaining_scores[half_norms - embeddings @ embeddings[best] < 0.5 - half_norms[best]] = 0
    return indices


def _sort_candidates(candidates: Candidates) -> Candidates:
    order = np.argsort(-candidates.scores, kind="stable")
    return candidates.select_rows(order[candidates.scores[order] >= MIN_SCORE])
