"""The tracking stage: a persistent id and a velocity for each object."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from dmp_saliency.objects.regions import MAX_OBJECT_COUNT, Region
from dmp_saliency.objects.surfaces import find_interior_pixels, find_surface_pixels, fit_surface
from dmp_saliency.tracking.association import Associator, Match, TrackedObjects
from dmp_saliency.tracking.features import (
    ABSENT_FRACTION,
    Features,
    FramePair,
    GridFrame,
    measure_features,
    reproject_samples,
)
from dmp_saliency.tracking.motion import Measurement, Motion
from dmp_saliency.tracking.shared_motion import SharedMotionEstimator

MAX_OBJECT_ID = 65535
MAX_MISSED_FRAMES = 15
"""An absent object keeps its id for so many frames that show its position."""
MIN_NEW_PEAK_PROBABILITY, MIN_NEW_AREA_FRACTION = 0.95, 0.005
"""A region below both gets no new id: on rendered scenes half of those are not objects."""
MAX_SPEED_M_S, MAX_SHIFT_M = 0.6, 0.15
"""Limits for an object whose velocity is not known yet. Higher ones alias more regular rows."""
NOMINAL_INTERVAL_S = 0.125
"""Assumed between frames whose stamps are absent or do not advance."""
MAX_CONTINUOUS_INTERVAL_S = 0.5
"""Within a longer interval an object can be exchanged for an identical one."""
SAME_POSE_TOLERANCE = 0.003
"""Of each element of the camera's 4x4 pose, so in metres and radians."""
HIDDEN_FRACTION = 0.3
"""An absent object does not age while more than this fraction of its samples is hidden."""
SCENE_CHANGE_FRACTION = 0.3
"""The scene is not static if this fraction of any object's samples has changed."""
SAME_VELOCITY_M_S = 0.03
"""Objects whose velocities differ by less are on one belt."""


@dataclass(frozen=True, eq=False)
class Track:
    """An object as it was last seen."""

    region: Region
    camera_pose: np.ndarray | None
    motion: Motion
    is_visible: bool = True
    """Whether the last frame showed it."""
    missed_count: int = 0
    """The frames since then that showed its position without it."""
    is_lost: bool = False
    """Its position has been seen empty, so whatever matches it later may be another object."""


class TrackingResult(NamedTuple):
    """One frame's objects, and how they relate to the previous frame's."""

    objects: tuple[Region, ...]
    recoverable_ids: frozenset[int]
    """The objects that are in this frame, or that are absent and can still be recognised."""
    conveyed_ids: frozenset[int]
    """The objects that a belt carries: they move with others, or have never been at rest."""
    is_static: bool
    """Whether the camera is where it was, and each object is where it was predicted to be."""
    follows_pause: bool
    """Whether the stamps show a pause before this frame, as between two captures."""


class _TrackSet(NamedTuple):
    """The tracks in one coordinate frame, with a row of `features` for each."""

    tracks: list[Track]
    features: Features
    frame: GridFrame
    time: float
    """Of `frame`, in seconds on the tracker's own clock."""


class _Association(NamedTuple):
    matches: dict[int, Match]
    """By detection index."""
    aliased_tracks: frozenset[int]
    hidden_fractions: np.ndarray
    changed_fractions: np.ndarray


class Tracker:
    """Gives each object an id, by position and appearance under a constant-velocity model."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all objects. The next id is 1."""
        # Keyed by whether the frames have a pose: a missing transform must not wipe the others.
        self._track_sets: dict[bool, _TrackSet] = {}
        self._target_frame, self._id_count = "", 0
        self.known_objects: Mapping[int, Region] = MappingProxyType({})
        """Each tracked object as it was last seen, by id. Any thread may read it."""

    def track_regions(
        self, regions: Sequence[Region], frame: GridFrame, target_frame: str, locked_id: int
    ) -> TrackingResult:
        """Return a frame's `regions`, in the order of their labels, as tracked objects.

        `locked_id` is given to no match that is in doubt, and never to a second object.
        """
        view, is_interior = frame.view, find_interior_pixels(frame.labels)
        pixels = [find_surface_pixels(r.pixel_indices, view.depth, is_interior) for r in regions]
        points = [None if indices is None else view.get_points(indices) for indices in pixels]
        detections = measure_features(regions, pixels, points, frame)

        previous = self._get_track_set(frame, target_frame, detections)
        interval = _measure_interval(previous.frame.stamp, frame.stamp)
        time = previous.time + (interval or NOMINAL_INTERVAL_S)
        association = _associate_detections(previous, regions, detections, frame, interval)
        matches, lost_id = _withhold_locked_match(association.matches, previous, locked_id)

        visible: dict[int, Track] = {}
        for row, region in enumerate(regions):
            measurement, old_surface = Measurement(time, detections, row), None
            motion = Motion((measurement,))
            if match := matches.get(row):
                old = previous.tracks[match.track_index]
                object_id, old_surface = old.region.id, old.region.surface
                if match.track_index not in association.aliased_tracks:
                    motion = old.motion.add_measurement(measurement, match.displacement, frame)
            elif _is_confident(region):
                object_id = self._allocate_id(locked_id)
            else:
                continue
            surface = velocity = None
            if (surface_points := points[row]) is not None:
                surface = fit_surface(surface_points, view, frame.support.level_axes, old_surface)
                velocity = motion.velocity if interval else None
            tracked_region = replace(region, id=object_id, surface=surface, velocity=velocity)
            visible[row] = Track(tracked_region, view.pose, motion)

        absent = _age_absent_tracks(previous, association, matches, lost_id)
        features = previous.features.select_rows(np.array(list(absent), int))
        features = features.append_rows(detections.select_rows(np.array(list(visible), int)))
        tracks = [*absent.values(), *visible.values()]
        recoverable_ids = self._store_track_set(_TrackSet(tracks, features, frame, time))
        new_objects = detections.select_rows(np.array(list(visible.keys() - matches.keys()), int))
        return TrackingResult(
            objects=tuple(track.region for track in visible.values()),
            recoverable_ids=recoverable_ids,
            conveyed_ids=_find_conveyed_ids(visible.values(), has_stamps=interval is not None),
            is_static=_is_scene_static(previous, association, new_objects, frame),
            follows_pause=interval is not None and interval > MAX_CONTINUOUS_INTERVAL_S,
        )

    def _get_track_set(
        self, frame: GridFrame, target_frame: str, detections: Features
    ) -> _TrackSet:
        """Return the tracks that can be compared with `frame`, after dropping any that cannot."""
        has_pose = frame.view.pose is not None
        if target_frame != self._target_frame:
            self._target_frame = target_frame
            self._track_sets.pop(True, None)
        track_set = self._track_sets.get(has_pose)
        if track_set is None or track_set.frame.labels.shape != frame.labels.shape:
            return _TrackSet([], detections.select_rows(np.zeros(0, int)), frame, 0.0)
        return track_set

    def _store_track_set(self, track_set: _TrackSet) -> frozenset[int]:
        """Store the tracks of the current frame, and return the ids of all that are not lost."""
        self._track_sets[track_set.frame.view.pose is not None] = track_set
        tracks = [track for each in self._track_sets.values() for track in each.tracks]
        self.known_objects = MappingProxyType({track.region.id: track.region for track in tracks})
        return frozenset(track.region.id for track in tracks if not track.is_lost)

    def _allocate_id(self, locked_id: int) -> int:
        """Return the next id, skipping after a wrap those that are tracked or locked."""
        while True:
            self._id_count += 1
            object_id = (self._id_count - 1) % MAX_OBJECT_ID + 1
            is_reserved = object_id == locked_id and self._id_count > MAX_OBJECT_ID
            if object_id not in self.known_objects and not is_reserved:
                return object_id


def _measure_interval(previous_stamp: int | None, stamp: int | None) -> float | None:
    """Return the seconds between two stamps in nanoseconds, or None unless they advance."""
    if previous_stamp is None or stamp is None or stamp <= previous_stamp:
        return None
    return (stamp - previous_stamp) / 1e9


def _is_same_pose(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    return first is None or second is None or np.abs(first - second).max() < SAME_POSE_TOLERANCE


def _is_confident(region: Region) -> bool:
    is_large = region.area_fraction >= MIN_NEW_AREA_FRACTION
    return is_large or region.peak_probability >= MIN_NEW_PEAK_PROBABILITY


def _associate_detections(
    previous: _TrackSet,
    regions: Sequence[Region],
    detections: Features,
    frame: GridFrame,
    interval: float | None,
) -> _Association:
    """Predict the tracks' motion and match them with the `detections` of the `regions`."""
    tracks, elapsed = previous.tracks, interval or NOMINAL_INTERVAL_S
    time = previous.time + elapsed
    own_displacements = np.reshape([t.motion.predict_displacement(time) for t in tracks], (-1, 3))
    if not tracks or not regions:
        reprojection = reproject_samples(previous.features, np.nan_to_num(own_displacements), frame)
        return _Association(
            {}, frozenset(), reprojection.hidden_fractions, reprojection.changed_fractions
        )

    boxes = [track.region.surface and track.region.surface.box for track in tracks]
    tracked = TrackedObjects(
        previous.features,
        np.array([box.axes[:, :2] if box else np.zeros((3, 2)) for box in boxes]),
        np.array([box.size[:2] if box else np.zeros(2) for box in boxes]),
        np.array([track.is_visible for track in tracks]),
        np.array([_is_same_pose(track.camera_pose, frame.view.pose) for track in tracks]),
    )
    max_shift = min(MAX_SPEED_M_S * elapsed, MAX_SHIFT_M)
    is_long_interval = elapsed > MAX_CONTINUOUS_INTERVAL_S
    is_continuous = interval is not None and not is_long_interval
    frame_pair = FramePair(previous.frame, frame, max_shift, is_continuous)
    estimator = SharedMotionEstimator(previous.features, tracked.is_recent, detections, frame_pair)
    motion = estimator.predict_motion(own_displacements)
    labels = np.array([region.id for region in regions])
    associator = Associator(tracked, motion, detections, labels, frame_pair)
    matches = associator.match_detections()

    is_doubtful = motion.is_aliased | motion.is_overruled | [track.is_lost for track in tracks]
    for row, match in matches.items():
        is_extrapolated = is_long_interval and tracked.is_same_view[match.track_index]
        if is_doubtful[match.track_index] or (is_extrapolated and match.displacement.any()):
            matches[row] = match._replace(is_doubtful=True)
    return _Association(
        matches,
        frozenset(np.flatnonzero(motion.is_aliased).tolist()),
        associator.reprojection.hidden_fractions[: len(tracks)],
        associator.reprojection.changed_fractions[: len(tracks)],
    )


def _withhold_locked_match(
    matches: dict[int, Match], previous: _TrackSet, locked_id: int
) -> tuple[dict[int, Match], int]:
    """Return the matches less an uncertain one of `locked_id`, and that id if it is lost, or 0.

    After a contested match, such as a split, the object can still be recognised later.
    """
    for row, match in matches.items():
        is_locked = previous.tracks[match.track_index].region.id == locked_id
        if is_locked and (match.is_doubtful or match.is_contested):
            other_matches = {n: other for n, other in matches.items() if n != row}
            return other_matches, locked_id if match.is_doubtful else 0
    return matches, 0


def _age_absent_tracks(
    previous: _TrackSet, association: _Association, matches: dict[int, Match], lost_id: int
) -> dict[int, Track]:
    """Return the unmatched tracks that are still remembered, by their index in `previous`."""
    matched_indices = {match.track_index for match in matches.values()}
    absent = {}
    for index, track in enumerate(previous.tracks):
        if index in matched_indices:
            continue
        has_departed = association.changed_fractions[index] > ABSENT_FRACTION
        is_lost = bool(track.is_lost or has_departed or track.region.id == lost_id)
        is_hidden = association.hidden_fractions[index] > HIDDEN_FRACTION
        is_waiting = is_hidden and not (is_lost or track.motion.is_moving)
        missed_count = track.missed_count + (0 if is_waiting else 1)
        if missed_count <= MAX_MISSED_FRAMES:
            motion = track.motion.drop_history() if track.is_visible else track.motion
            absent[index] = Track(
                track.region, track.camera_pose, motion, False, missed_count, is_lost
            )
    return dict(list(absent.items())[-MAX_OBJECT_COUNT:])


def _is_scene_static(
    previous: _TrackSet, association: _Association, new_objects: Features, frame: GridFrame
) -> bool:
    """Return whether the previous objects, and the positions of the new ones, look as they did."""
    was_visible = np.array([track.is_visible for track in previous.tracks], bool)
    changed_fractions = association.changed_fractions[was_visible]
    if len(new_objects):
        before = reproject_samples(new_objects, np.zeros(3), previous.frame)
        changed_fractions = np.append(changed_fractions, before.changed_fractions)
    has_changed = (changed_fractions > SCENE_CHANGE_FRACTION).any()
    return not has_changed and _is_same_pose(previous.frame.view.pose, frame.view.pose)


def _find_conveyed_ids(tracks: Iterable[Track], has_stamps: bool) -> frozenset[int]:
    moving_tracks = [track for track in tracks if track.motion.is_moving]
    if not moving_tracks:
        return frozenset()
    velocities = np.array([track.motion.velocity for track in moving_tracks])
    nearest_differences = cKDTree(velocities).query(velocities, k=2)[0][:, 1]
    return frozenset(
        track.region.id
        for track, difference in zip(moving_tracks, nearest_differences, strict=True)
        if difference < SAME_VELOCITY_M_S or (has_stamps and not track.motion.has_rested)
    )
