"""Decides which of a frame's detections are which tracked objects, and which matches are in doubt.

A pair is scored by the first kind of evidence that it has:

1. the detection covers the object's surface, at the predicted position and depth;
2. it stands on the object's footprint and is as tall, as after a turn of the object or the camera;
3. it is similar and nearby, and neither has another match.

An object that was under or behind a removed one has neither the same surface nor the same volume.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from dmp_saliency.tracking.assignment import solve_assignment
from dmp_saliency.tracking.features import (
    ABSENT_FRACTION,
    COLOR_TOLERANCE_LEVELS,
    PIXEL_NOISE_FACTOR,
    SAMPLE_COUNT,
    Features,
    FramePair,
    PairDifferences,
    Reprojection,
    compare_pairs,
    reproject_samples,
)
from dmp_saliency.tracking.shared_motion import MotionPrediction

MIN_SCORE = 0.2
"""Scores are IoUs, or on their scale. Lower keeps more ids, and gives more to the wrong object."""
CONTAINMENT_WEIGHT = 0.25
"""The score of a part that lies within the whole, as when an object emerges from under the arm."""
EXACT_SCORE, RELIABLE_SCORE = 0.85, 0.75
"""An exact match tolerates a change of lighting, and a reliable one a jump of the camera."""
MIN_MATCHED_FRACTION = 0.6
"""If fewer of three or more objects match, a camera without a pose has jumped."""
JUMP_DEPTH_FRACTION = 0.05
"""It has also jumped if most depths in the image have changed by this fraction."""
MISSING_WEIGHT, STOPPED_WEIGHT = 0.9, 0.6
"""Factors on the score for an object that has been absent, and for one that stops unexpectedly."""
RIVAL_SCORE_RATIO = 2 / 3
"""A match is contested by a rejected pair that has this fraction of its score."""
NEIGHBOUR_COUNT = 4
"""Only so many nearest detections are tested against a footprint, which keeps memory linear."""
FOOTPRINT_MARGIN_M, MOVED_CAMERA_MARGIN_M = 0.003, 0.012
"""For noise, and for the calibration error between two viewpoints."""
MAX_JUMP_WIDTHS = 1.5
"""An object without overlap is searched for within this many of its widths."""
VACATED_FRACTION = 0.25
"""If the camera sees through more of an object's surface, part of it has physically gone."""
SHRINK_RATIO = 0.85
"""Of the width. A vacated object that shrinks this much has lost a part, and has not just moved."""
MAX_LIGHTING_GAIN = 2.0
"""A shadow or the exposure may scale an object's colour by this much."""


class TrackedObjects(NamedTuple):
    """What association reads of T tracks."""

    features: Features
    footprint_axes: np.ndarray
    """(T, 3, 2): the horizontal axes of each box."""
    footprint_sizes: np.ndarray
    """(T, 2) in metres."""
    is_recent: np.ndarray
    """bool (T,): the previous frame showed the object."""
    is_same_view: np.ndarray
    """bool (T,): the camera has not moved since the object was seen."""


class Match(NamedTuple):
    """A detection's tracked object."""

    track_index: int
    displacement: np.ndarray
    """(3,) in metres: the prediction under which it matched."""
    is_contested: bool
    """Another pairing scores nearly as well, as when objects merge or split."""
    is_doubtful: bool
    """The detection may be another physical object in the tracked one's position."""


class _Pairs(NamedTuple):
    """P candidate pairs. A prediction is a row of `Associator`'s arrays of predictions."""

    predictions: np.ndarray
    detections: np.ndarray
    scores: np.ndarray

    def select_rows(self, rows: np.ndarray) -> "_Pairs":
        return _Pairs(*(values[rows] for values in self))


class Associator:
    """Matches one frame's `detections`, whose labels in the frame are `detection_labels`.

    Each tracked object has its predicted displacement. One that is not confirmed there has a
    second prediction: that it has stayed where it was.
    """

    def __init__(
        self,
        tracked: TrackedObjects,
        motion: MotionPrediction,
        detections: Features,
        detection_labels: np.ndarray,
        frame_pair: FramePair,
    ) -> None:
        frame, self._frame_pair = frame_pair.current, frame_pair
        self._tracked, self._detections = tracked, detections
        self._detection_labels, self._up = detection_labels, frame.support.level_axes[:, 2]
        may_have_stopped = tracked.is_recent & ~motion.is_confirmed & motion.displacements.any(1)
        stopped_tracks = np.flatnonzero(may_have_stopped)
        # One row for each prediction.
        self._track_indices = np.append(np.arange(len(tracked.is_recent)), stopped_tracks)
        self._displacements = np.vstack([motion.displacements, np.zeros((len(stopped_tracks), 3))])
        track_weights = np.where(tracked.is_recent, 1, MISSING_WEIGHT)
        self._weights = np.append(track_weights, np.full(len(stopped_tracks), STOPPED_WEIGHT))
        self._predicted = tracked.features.select_rows(self._track_indices)
        self.reprojection: Reprojection = reproject_samples(
            self._predicted, self._displacements, frame
        )
        """What the frame shows at each prediction. The first T rows are the tracked objects'."""

    def match_detections(self) -> dict[int, Match]:
        """Return the matches by detection index."""
        pairs = self._collect_pairs()
        if self._has_camera_jumped(pairs):
            return self._assign_pairs(pairs.select_rows(pairs.scores >= RELIABLE_SCORE))
        matches = self._assign_pairs(pairs)
        return matches | self._match_jumps(matches)

    def _has_camera_jumped(self, pairs: _Pairs) -> bool:
        """Return whether the view has changed although no pose says so, making overlaps chance."""
        is_recent, tracks = self._tracked.is_recent, self._track_indices[pairs.predictions]
        if not self._tracked.is_same_view[is_recent].all():
            return False
        expected_count = min(int(is_recent.sum()), len(self._detections))
        matched_count = len(np.unique(tracks[is_recent[tracks]]))
        if expected_count > 2 and matched_count < MIN_MATCHED_FRACTION * expected_count:
            return True
        frames = self._frame_pair.previous, self._frame_pair.current
        old_depth, new_depth = (frame.view.depth[::8, ::8] for frame in frames)
        is_measured = (old_depth > 0) & (new_depth > 0)
        has_changed = np.abs(new_depth - old_depth) > JUMP_DEPTH_FRACTION * old_depth
        return bool(np.count_nonzero(has_changed & is_measured) > is_measured.sum() / 2)

    def _collect_pairs(self) -> _Pairs:
        """Return the best-scored prediction for each plausible pair of track and detection."""
        candidates = zip(self._score_surfaces(), self._score_footprints(), strict=True)
        pairs = _Pairs(*map(np.concatenate, candidates))
        tracks = self._track_indices[pairs.predictions]
        is_recent, is_same_view = (
            self._tracked.is_recent[tracks],
            self._tracked.is_same_view[tracks],
        )
        is_exact = is_recent & (pairs.scores > EXACT_SCORE)
        color_limits = COLOR_TOLERANCE_LEVELS * np.where(is_exact, 2, 1)
        has_same_color = self._compare_pairs(pairs).color_distances < color_limits
        # From another viewpoint an object may show a side of another colour.
        is_plausible = (pairs.scores >= MIN_SCORE) & (has_same_color | (is_recent & ~is_same_view))

        pairs = pairs._replace(scores=pairs.scores * self._weights[pairs.predictions])
        order = np.flatnonzero(is_plausible)[np.argsort(-pairs.scores[is_plausible], kind="stable")]
        pair_keys = (tracks * len(self._detections) + pairs.detections)[order]
        return pairs.select_rows(order[np.unique(pair_keys, return_index=True)[1]])

    def _score_surfaces(self) -> _Pairs:
        """Score by the IoU of each detection with the samples that are still on a surface."""
        labels, residuals = self.reprojection.labels, self.reprojection.residuals
        is_on_object = (np.abs(residuals) <= PIXEL_NOISE_FACTOR) & (labels > 0)
        count = len(self._detections)
        sample_detections = np.searchsorted(self._detection_labels, labels[is_on_object])
        pair_keys, sample_counts = np.unique(
            np.nonzero(is_on_object)[0] * count + sample_detections, return_counts=True
        )
        predictions, detections = np.divmod(pair_keys, count)
        old_areas = self._predicted.pixel_counts[predictions]
        new_areas = self._detections.pixel_counts[detections]
        overlaps = np.minimum(sample_counts / SAMPLE_COUNT * old_areas, new_areas)
        ious = overlaps / (old_areas + new_areas - overlaps)
        containments = overlaps / np.minimum(old_areas, new_areas)
        # An object that crosses the image border is expected to change its size.
        is_crossing = self._displacements[predictions].any(1) & (
            self._predicted.is_truncated[predictions] | self._detections.is_truncated[detections]
        )
        containment_weights = np.where(is_crossing, 1, CONTAINMENT_WEIGHT)
        scores = np.maximum(ious, containment_weights * containments)
        pairs = _Pairs(predictions, detections, scores)
        # The lower object of a stack can share a side face with the stack as it was.
        is_vacated = self.reprojection.free_fractions[predictions] > VACATED_FRACTION
        has_other_top = self._compare_pairs(pairs).top_changes > PIXEL_NOISE_FACTOR
        return pairs.select_rows(~(is_vacated & has_other_top))

    def _score_footprints(self) -> _Pairs:
        """Score the detections that have a predicted object's top height, within its footprint."""
        positions = self._predicted.positions + self._displacements
        tree = cKDTree(self._detections.positions)
        distances, neighbours = tree.query(positions, k=NEIGHBOUR_COUNT)
        predictions, ranks = np.nonzero(np.isfinite(distances) & self._predicted.has_depth[:, None])
        detections, tracks = neighbours[predictions, ranks], self._track_indices[predictions]
        pairs = _Pairs(predictions, detections, np.zeros(len(predictions)))
        differences, is_same_view = self._compare_pairs(pairs), self._tracked.is_same_view[tracks]

        offsets = self._detections.positions[detections] - positions[predictions]
        local_offsets = np.einsum("pi,pij->pj", offsets, self._tracked.footprint_axes[tracks])
        margins = np.where(is_same_view, FOOTPRINT_MARGIN_M, MOVED_CAMERA_MARGIN_M)
        half_sizes = self._tracked.footprint_sizes[tracks] / 2 + margins[:, None]
        relative_offsets = (np.abs(local_offsets) / half_sizes).max(1)
        max_top_changes = PIXEL_NOISE_FACTOR * np.where(is_same_view, 1, 2)
        is_inside = (relative_offsets < 1) & (differences.top_changes < max_top_changes)
        # The IoU of two equal squares that are offset by this fraction of their half width.
        ious = (2 - relative_offsets) / (2 + relative_offsets)
        size_factors = differences.width_ratios ** np.where(is_same_view, 2, 1)
        pairs = pairs._replace(scores=ious * size_factors)
        return pairs.select_rows(is_inside & self._detections.has_depth[detections])

    def _assign_pairs(self, pairs: _Pairs) -> dict[int, Match]:
        tracks = self._track_indices[pairs.predictions]
        chosen = solve_assignment(tracks, pairs.detections, pairs.scores)
        is_contested = self._find_contested_matches(pairs, tracks, chosen)
        matched = pairs.select_rows(chosen)
        is_doubtful = self._find_doubtful_matches(matched)
        return {
            int(detection): self._create_match(prediction, is_contested[row], is_doubtful[row])
            for row, (prediction, detection, _) in enumerate(zip(*matched, strict=True))
        }

    def _find_contested_matches(
        self, pairs: _Pairs, tracks: np.ndarray, chosen: np.ndarray
    ) -> np.ndarray:
        """Return which `chosen` pairs share a track or a detection with a nearly as good pair."""
        track_scores = np.zeros(len(self._tracked.is_recent))
        detection_scores = np.zeros(len(self._detections))
        track_scores[tracks[chosen]] = pairs.scores[chosen]
        detection_scores[pairs.detections[chosen]] = pairs.scores[chosen]
        scores_to_beat = np.maximum(track_scores[tracks], detection_scores[pairs.detections])
        is_rival = self._tracked.is_recent[tracks] & (
            pairs.scores >= RIVAL_SCORE_RATIO * scores_to_beat
        )
        is_rival[chosen] = False
        if not is_rival.any():
            return is_rival[chosen]
        has_rival_track = np.isin(pairs.detections[chosen], pairs.detections[is_rival])
        return np.asarray(has_rival_track | np.isin(tracks[chosen], tracks[is_rival]))

    def _find_doubtful_matches(self, matched: _Pairs) -> np.ndarray:
        """Return which `matched` detections may be another object in the same position."""
        predictions, detections = matched.predictions, matched.detections
        predicted, differences = self._predicted, self._compare_pairs(matched)
        is_same_view = self._tracked.is_same_view[self._track_indices[predictions]]
        free_fractions = self.reprojection.free_fractions[predictions]

        # A thin object was removed from, or put on, one of the same shape.
        on_detection = self._detection_labels[detections] == self.reprojection.labels[predictions].T
        is_offset = on_detection & (np.abs(self.reprojection.residuals[predictions].T) > 1)
        has_other_depth = is_offset.sum(0) > VACATED_FRACTION * on_detection.sum(0)
        is_restacked = has_other_depth & (differences.top_changes > 1)
        # A thin object was removed from in front of one of the same shape.
        offsets = self._detections.positions[detections] - predicted.positions[predictions]
        errors = np.linalg.norm(offsets - self._displacements[predictions], axis=1)
        has_receded = free_fractions > 1 - VACATED_FRACTION
        has_receded &= errors > predicted.position_tolerances[predictions]
        if self._frame_pair.is_continuous and has_receded.any():
            has_receded &= ~self._find_arrivals(detections)
        # One of several objects that had one label was removed.
        has_shrunk = (
            self._detections.widths[detections] < predicted.widths[predictions] * SHRINK_RATIO
        )
        has_lost_part = has_shrunk & (free_fractions > VACATED_FRACTION)
        is_recoloured = _differs_beyond_lighting(
            predicted.mean_colors[predictions], self._detections.mean_colors[detections]
        )
        # The next part on a belt has taken the position of one that left the image.
        has_stopped = predictions >= len(self._tracked.is_recent)
        may_have_left = has_stopped & predicted.is_truncated[predictions]
        is_replaced = has_receded | has_lost_part | is_recoloured | may_have_left
        is_unlocated = ~predicted.has_depth[predictions]
        return np.asarray(is_restacked | np.where(is_same_view, is_replaced, is_unlocated))

    def _find_arrivals(self, detections: np.ndarray) -> np.ndarray:
        """Return which `detections` are where the previous frame saw something else.

        What was hidden or out of view in that frame may have been there all along.
        """
        objects = self._detections.select_rows(detections)
        before = reproject_samples(objects, np.zeros(3), self._frame_pair.previous)
        return before.changed_fractions > VACATED_FRACTION

    def _match_jumps(self, matches: dict[int, Match]) -> dict[int, Match]:
        """Match the remaining objects that have left their position to similar ones nearby."""
        tracked, track_count = self._tracked.features, len(self._tracked.is_recent)
        has_left = self.reprojection.changed_fractions[:track_count] > ABSENT_FRACTION
        has_left[[match.track_index for match in matches.values()]] = False
        tracks = np.flatnonzero(has_left & self._tracked.is_same_view)
        unmatched = np.array([n for n in range(len(self._detections)) if n not in matches], int)
        if not len(tracks) or not len(unmatched):
            return {}
        has_arrived, max_shift = self._find_arrivals(unmatched), self._frame_pair.max_shift
        tree = cKDTree(self._detections.positions[unmatched])
        distances, neighbours = tree.query(tracked.positions[tracks], k=NEIGHBOUR_COUNT)
        radii = np.maximum(MAX_JUMP_WIDTHS * tracked.widths[tracks], max_shift)
        rows, ranks = np.nonzero(distances < radii[:, None])
        distances, neighbours = distances[rows, ranks], neighbours[rows, ranks]
        pairs = _Pairs(tracks[rows], unmatched[neighbours], 1 / (1 + distances / radii[rows]))
        is_possible = self._compare_pairs(pairs).is_similar & has_arrived[neighbours]
        pairs, distances = pairs.select_rows(is_possible), distances[is_possible]

        chosen = solve_assignment(pairs.predictions, pairs.detections, pairs.scores)
        track_options = np.bincount(pairs.predictions)[pairs.predictions]
        detection_options = np.bincount(pairs.detections)[pairs.detections]
        is_certain = (
            (track_options == 1) & (detection_options == 1) & self._frame_pair.is_continuous
        )
        is_certain &= self._tracked.is_recent[pairs.predictions] & (distances < max_shift)
        return {
            int(pairs.detections[row]): self._create_match(
                pairs.predictions[row], False, not is_certain[row]
            )
            for row in chosen
        }

    def _compare_pairs(self, pairs: _Pairs) -> PairDifferences:
        return compare_pairs(
            self._predicted, pairs.predictions, self._detections, pairs.detections, self._up
        )

    def _create_match(self, prediction: int, is_contested: bool, is_doubtful: bool) -> Match:
        return Match(
            int(self._track_indices[prediction]),
            self._displacements[prediction],
            bool(is_contested),
            bool(is_doubtful),
        )


def _differs_beyond_lighting(old_colors: np.ndarray, new_colors: np.ndarray) -> np.ndarray:
    """Return which (P, 3) colours differ after the best gain within MAX_LIGHTING_GAIN."""
    gains = (old_colors * new_colors).sum(1) / np.maximum(np.square(old_colors).sum(1), 1)
    gains = np.clip(gains, 1 / MAX_LIGHTING_GAIN, MAX_LIGHTING_GAIN)
    residuals = np.abs(new_colors - gains[:, None] * old_colors).max(1)
    return np.asarray(residuals > COLOR_TOLERANCE_LEVELS / 2)
