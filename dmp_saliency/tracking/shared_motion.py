"""Predicts each object's displacement, and finds one that several share, as on a belt.

Identical parts can move further in a frame than half their spacing. Their nearest neighbours are
then the wrong matches, and only the pattern as a whole shows the displacement.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from dmp_saliency.geometry.grid import subsample_rows
from dmp_saliency.tracking.features import (
    ABSENT_FRACTION,
    MIN_CHANGED_FRACTION,
    Features,
    FramePair,
    compare_pairs,
    reproject_samples,
)

MAX_VOTER_COUNT, VOTES_PER_OBJECT, MAX_HYPOTHESIS_COUNT = 32, 12, 8
"""These bound the time of the search. Higher values find a belt among more unrelated changes."""
MIN_SUPPORT_COUNT = 2
"""The objects that must share a displacement."""
MIN_OVERRULING_GAIN = 2
"""A new displacement replaces the velocities if it leaves this many fewer objects unexplained.
With 1, taking a part from the end of a regular row could be read as a shift of the row."""
NO_MATCH = -1


class MotionPrediction(NamedTuple):
    """Where T tracked objects are expected in this frame."""

    displacements: np.ndarray
    """(T, 3) in metres, since each was last seen."""
    is_confirmed: np.ndarray
    """bool (T,): a similar object is at the expected position."""
    is_aliased: np.ndarray
    """bool (T,): another displacement explains the frame as well, with another match."""
    is_overruled: np.ndarray
    """bool (T,): another similar object is where the object's own velocity predicts it."""


class _Hypothesis(NamedTuple):
    shared_displacement: np.ndarray
    uses_shared: np.ndarray
    """bool (T,)."""
    matches: np.ndarray
    """(T,): each tracked object's detection, or NO_MATCH."""
    cost: int
    """The number of objects that vanish or appear without an explanation."""


class SharedMotionEstimator:
    """Compares the `tracked` objects with one frame's `detections` by position and appearance.

    `is_recent` is bool (T,): only the objects that the previous frame showed count as evidence.
    """

    def __init__(
        self, tracked: Features, is_recent: np.ndarray, detections: Features, frame_pair: FramePair
    ) -> None:
        self._tracked, self._is_recent, self._detections = tracked, is_recent, detections
        self._frame_pair, self._up = frame_pair, frame_pair.current.support.level_axes[:, 2]
        self._tree = cKDTree(detections.positions)

    def predict_motion(self, own_displacements: np.ndarray) -> MotionPrediction:
        """Return the displacements that best explain the frame.

        `own_displacements` is (T, 3) metres, from the velocities, and NaN where there is none.
        """
        has_no_velocity = np.isnan(own_displacements[:, 0])
        displacements, belt_displacement = self._fill_unknown_displacements(own_displacements)
        own_matches = self._match_positions(displacements)
        own_cost = self._count_unexplained_objects(own_matches, displacements, belt_displacement)
        hypotheses = []
        if own_cost or self._has_displaced_group(own_matches, displacements):
            # At the border, the next part on a belt looks like a new part at rest.
            may_be_entering = self._tracked.is_truncated & has_no_velocity
            hypotheses = self._search_hypotheses(own_matches, may_be_entering)
        min_cost = min((hypothesis.cost for hypothesis in hypotheses), default=own_cost)
        all_false = np.zeros(len(own_matches), bool)
        if not hypotheses or min_cost > own_cost:
            return MotionPrediction(displacements, own_matches != NO_MATCH, all_false, all_false)

        ties = [hypothesis for hypothesis in hypotheses if hypothesis.cost == min_cost]
        best = min(ties, key=lambda hypothesis: math.hypot(*hypothesis.shared_displacement))
        is_overruled = (own_matches != NO_MATCH) & (own_matches != best.matches)
        if is_overruled.any() and own_cost - min_cost < MIN_OVERRULING_GAIN:
            is_aliased = is_overruled & has_no_velocity & (min_cost < own_cost)
            return MotionPrediction(displacements, own_matches != NO_MATCH, is_aliased, all_false)

        is_matched = best.matches != NO_MATCH
        uses_shared = best.uses_shared | (self._is_recent & ~is_matched)
        rival_matches = np.array([hypothesis.matches for hypothesis in ties])
        has_rival = ((rival_matches != best.matches) & (rival_matches != NO_MATCH)).any(0)
        return MotionPrediction(
            np.where(uses_shared[:, None], best.shared_displacement, displacements),
            is_confirmed=is_matched,
            is_aliased=has_rival & ((own_matches == NO_MATCH) | is_overruled),
            is_overruled=is_overruled,
        )

    def _has_displaced_group(self, matches: np.ndarray, displacements: np.ndarray) -> bool:
        """Return whether several objects are off their predictions by more than mask noise."""
        is_unmatched = self._is_recent & (matches == NO_MATCH) & ~self._tracked.is_truncated
        if np.count_nonzero(is_unmatched) < MIN_SUPPORT_COUNT:
            return False
        unmatched, frame = self._tracked.select_rows(is_unmatched), self._frame_pair.current
        reprojection = reproject_samples(unmatched, displacements[is_unmatched], frame)
        has_changed = reprojection.changed_fractions > MIN_CHANGED_FRACTION
        return bool(np.count_nonzero(has_changed) >= MIN_SUPPORT_COUNT)

    def _fill_unknown_displacements(self, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Give a new object the moving objects' median displacement, unless it is at rest."""
        is_unknown, displacements = np.isnan(own[:, 0]), np.nan_to_num(own)
        is_moving = self._is_recent & displacements.any(1)
        if not is_moving.any():
            return displacements, np.zeros(3)
        belt_displacement = np.median(displacements[is_moving], axis=0)
        is_new = is_unknown & self._is_recent
        if is_new.any():
            is_at_rest = self._match_positions(np.zeros(3)) != NO_MATCH
            is_on_belt = self._match_positions(belt_displacement) != NO_MATCH
            is_on_belt &= np.linalg.norm(belt_displacement) > 2 * self._tracked.position_tolerances
            may_move = is_on_belt | ~is_at_rest | self._tracked.is_truncated
            displacements[is_new & may_move] = belt_displacement
        return displacements, belt_displacement

    def _match_positions(self, displacements: np.ndarray) -> np.ndarray:
        """Return (T,): the similar detection at each displaced position, or NO_MATCH."""
        distances, nearest = self._tree.query(self._tracked.positions + displacements)
        rows = np.arange(len(nearest))
        differences = compare_pairs(self._tracked, rows, self._detections, nearest, self._up)
        is_near = distances < self._tracked.position_tolerances
        return np.where(self._is_recent & is_near & differences.is_similar, nearest, NO_MATCH)

    def _search_hypotheses(
        self, own_matches: np.ndarray, is_unreliable: np.ndarray
    ) -> list[_Hypothesis]:
        """Evaluate the displacements between similar objects, the commonest first."""
        tracked, max_shift = self._tracked, self._frame_pair.max_shift
        is_voter, is_matched = self._is_recent & ~tracked.is_truncated, own_matches != NO_MATCH
        if (is_voter & ~is_matched).any():
            is_voter &= ~is_matched
        voters = subsample_rows(np.flatnonzero(is_voter), MAX_VOTER_COUNT)
        own_matches = np.where(is_unreliable, NO_MATCH, own_matches)
        if not len(voters):
            return []
        tolerance = float(np.median(tracked.position_tolerances[voters]))
        distances, neighbours = self._tree.query(tracked.positions[voters], k=VOTES_PER_OBJECT)
        voter_indices, ranks = np.nonzero(distances < max_shift + tolerance)
        rows, columns = voters[voter_indices], neighbours[voter_indices, ranks]
        is_similar = compare_pairs(tracked, rows, self._detections, columns, self._up).is_similar
        votes = (self._detections.positions[columns] - tracked.positions[rows])[is_similar]
        votes = votes[np.argsort(np.linalg.norm(votes, axis=1))]

        agrees = np.linalg.norm(votes[:, None] - votes, axis=2) < tolerance
        vote_counts, hypotheses = agrees.sum(1), []
        for _ in range(MAX_HYPOTHESIS_COUNT):
            if not vote_counts.any():
                break
            is_member = agrees[vote_counts.argmax()]
            vote_counts[is_member] = 0
            if hypothesis := self._evaluate_hypothesis(votes[is_member].mean(0), own_matches):
                hypotheses.append(hypothesis)
        return hypotheses

    def _evaluate_hypothesis(self, shift: np.ndarray, own: np.ndarray) -> _Hypothesis | None:
        """Match by the displacement `shift` where that fits, and otherwise keep the `own` match."""
        shifted_matches = self._match_positions(shift)
        uses_shared = shifted_matches != NO_MATCH
        if np.count_nonzero(uses_shared) < MIN_SUPPORT_COUNT:
            return None
        remaining_matches = np.where(np.isin(own, shifted_matches), NO_MATCH, own)
        matches = np.where(uses_shared, shifted_matches, remaining_matches)
        cost = self._count_unexplained_objects(matches, shift, shift)
        return _Hypothesis(shift, uses_shared, matches, cost)

    def _count_unexplained_objects(
        self, matches: np.ndarray, displacements: np.ndarray, entry_displacement: np.ndarray
    ) -> int:
        """Count the unmatched objects whose absence the other frame shows.

        One that is hidden, out of view or merely not segmented there is no evidence.
        """
        has_vanished = self._is_recent & (matches == NO_MATCH)
        has_appeared = np.ones(len(self._detections), bool)
        has_appeared[matches[matches != NO_MATCH]] = False
        count = 0
        for objects, is_unmatched, offsets, frame in (
            (self._tracked, has_vanished, displacements, self._frame_pair.current),
            (self._detections, has_appeared, -entry_displacement, self._frame_pair.previous),
        ):
            if is_unmatched.any():
                row_offsets = np.broadcast_to(offsets, objects.positions.shape)[is_unmatched]
                reprojection = reproject_samples(
                    objects.select_rows(is_unmatched), row_offsets, frame
                )
                count += int(np.count_nonzero(reprojection.changed_fractions > ABSENT_FRACTION))
        return count
