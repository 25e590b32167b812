"""A constant-velocity model for one object."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dmp_saliency.tracking.features import (
    MIN_CHANGED_FRACTION,
    Features,
    GridFrame,
    reproject_samples,
)

WINDOW_S = 0.5
"""The velocity is the mean over this long. Longer is less noisy, and follows changes later."""
MIN_REST_TIME_S = 0.2
"""A new object must stay in place for this long to have a velocity of zero."""
MAX_INTERVAL_S = 1.0
"""A displacement between two frames that are further apart gives no velocity."""
MIN_WIDTH_RATIO = 0.9
"""A greater change in the visible width means that occlusion has shifted the position."""


class Measurement(NamedTuple):
    """One object in one frame: a row of that frame's features, and the time in seconds."""

    time: float
    features: Features
    row: int

    @property
    def position(self) -> np.ndarray:
        """(3,) in metres."""
        return np.asarray(self.features.positions[self.row])

    def is_comparable(self, other: "Measurement") -> bool:
        """Return whether both show the same part of the object, as a velocity requires."""
        widths = self.features.widths[self.row], other.features.widths[other.row]
        is_truncated = (
            self.features.is_truncated[self.row] or other.features.is_truncated[other.row]
        )
        return bool(min(widths) > MIN_WIDTH_RATIO * max(widths) and not is_truncated)

    def has_surface_changed(self, frame: GridFrame) -> bool:
        """Return whether a later `frame` shows that the measured surface is no longer there."""
        reprojection = reproject_samples(
            self.features.select_rows(np.array([self.row])), np.zeros(3), frame
        )
        return bool(
            reprojection.changed_fractions[0] + reprojection.hidden_fractions[0]
            > MIN_CHANGED_FRACTION
        )


@dataclass(frozen=True, eq=False)
class Motion:
    """An object's measurements within the window, oldest first, and its velocity."""

    history: tuple[Measurement, ...]
    velocity: np.ndarray | None = None
    """(3,) in m/s, exactly zero at rest. None until it is known."""
    is_moving: bool = False
    """Whether the velocity is known and not zero."""
    has_rested: bool = False
    """Whether the velocity has ever been zero."""

    def predict_displacement(self, time: float) -> np.ndarray:
        """Return the (3,) displacement from the last measurement to `time`; NaN if unknown."""
        if self.velocity is None:
            return np.full(3, np.nan)
        return self.velocity * (time - self.history[-1].time)

    def add_measurement(
        self, measurement: Measurement, matched_displacement: np.ndarray, frame: GridFrame
    ) -> "Motion":
        """Return the motion after a `measurement` in `frame`.

        `matched_displacement` is the (3,) prediction under which the object was matched.
        """
        last, tolerance = (
            self.history[-1],
            measurement.features.position_tolerances[measurement.row],
        )
        interval, predicted_position = measurement.time - last.time, last.position
        if self.is_moving:
            predicted_position = last.position + self.predict_displacement(measurement.time)
        has_accelerated = math.dist(measurement.position, predicted_position) > tolerance
        window = [each for each in self.history if each.time >= measurement.time - WINDOW_S]
        if not window or (has_accelerated and self.is_moving):
            window = [last]

        is_steady = self.is_moving and not has_accelerated
        has_moved = math.dist(measurement.position, window[0].position) > tolerance and (
            is_steady or matched_displacement.any() or window[0].has_surface_changed(frame)
        )
        if not has_moved:
            is_observed_long_enough = measurement.time - window[0].time >= MIN_REST_TIME_S
            is_at_rest = is_observed_long_enough or (has_accelerated and self.is_moving)
            return self._create_successor(
                (*window, measurement), np.zeros(3) if is_at_rest else self.velocity
            )
        if interval > MAX_INTERVAL_S:
            return self._create_successor((measurement,), None)
        if has_accelerated:
            window = [last]
        if not measurement.is_comparable(window[0]):
            is_carried = self.is_moving or matched_displacement.any()
            velocity = matched_displacement / interval if is_carried else self.velocity
            return self._create_successor((measurement,), velocity)
        travel, duration = (
            measurement.position - window[0].position,
            measurement.time - window[0].time,
        )
        return self._create_successor((*window, measurement), travel / duration)

    def drop_history(self) -> "Motion":
        """Return the motion with only a copy of its last measurement, which frees the frames."""
        time, features, row = self.history[-1]
        return replace(self, history=(Measurement(time, features.select_rows(np.array([row])), 0),))

    def _create_successor(
        self, history: tuple[Measurement, ...], velocity: np.ndarray | None
    ) -> "Motion":
        is_moving = velocity is not None and bool(velocity.any())
        is_at_rest = velocity is not None and not is_moving
        return Motion(history, velocity, is_moving, self.has_rested or is_at_rest)
