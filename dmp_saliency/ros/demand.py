"""Decides whether frames are needed, and when to unsubscribe. It does not import rclpy."""

from typing import NamedTuple

IDLE_UNSUBSCRIBE_DELAY_S = 5.0
"""The node unsubscribes from a healthy camera after this long without demand. Less saves CPU,
and makes more captures wait for the driver to resume.
"""


class Demand(NamedTuple):
    """The current consumers of frames."""

    is_enabled: bool
    has_subscriber: bool
    has_capture: bool

    @property
    def needs_camera(self) -> bool:
        """A subscriber counts even while the node is disabled, to keep captures fast."""
        return self.has_subscriber or self.has_capture

    @property
    def idle_reason(self) -> str | None:
        """Why frames without a capture request are not processed, or None if they are."""
        if not self.is_enabled:
            return "disabled"
        return None if self.has_subscriber else "idle, as no output has a subscriber"


class IdleTimer:
    """Expires when images, whose transport costs CPU here and in the driver, are not needed."""

    def __init__(self, now: float) -> None:
        self._last_needed_time = self.subscribed_since = now
        self.is_expired = False

    def update_state(self, now: float, is_needed: bool) -> None:
        """Record whether images are needed, for results or for diagnosis. `now` is in seconds."""
        if is_needed:
            self._last_needed_time = now
        was_expired = self.is_expired
        self.is_expired = now - self._last_needed_time > IDLE_UNSUBSCRIBE_DELAY_S
        if was_expired and not self.is_expired:
            self.subscribed_since = now
