"""Matches capture requests to frames and builds their replies. It does not import rclpy."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

CAPTURE_TIMEOUT_S = 5.0
MAX_STAMP_LAG_NS = 60 * 10**9
"""No camera has this much latency, so a stamp this far before its arrival is from another clock."""
MAX_STAMP_LEAD_NS = 10**8
"""A stamp this far after its arrival is from another clock too. Less tolerates less clock skew."""


class CaptureReply(NamedTuple):
    """The fields of the service's response."""

    success: bool
    message: str


@dataclass(eq=False)
class CaptureRequest:
    """One service call that waits for a frame."""

    stamp: int
    """The node's time at the call, in nanoseconds."""
    deadline: float
    """Seconds on a steady clock."""
    future: Any = None
    """The object on which the service callback waits."""
    selected_by: str | None = None
    """'stamp' or 'arrival', once a frame has been assigned to the request."""
    last_frame_lag: float | None = None
    """Seconds from the latest frame's stamp to its arrival."""
    reply: CaptureReply | None = None

    def set_reply(self, summary: dict[str, Any], geometry_error: str | None) -> None:
        """Reply with a frame's `summary`, or fail if subscribed 3D outputs were withheld."""
        if geometry_error:
            self.reply = CaptureReply(False, f"3D outputs are withheld: {geometry_error}")
            return
        clock_note = ""
        if self.selected_by == "arrival":
            clock_note = ", taken by arrival as its stamp is from another clock,"
        object_count, stamp = len(summary["objects"]), summary["stamp"]
        json_line = json.dumps({**summary, "went_by": self.selected_by})
        text_line = f"{object_count} objects in the frame{clock_note} stamped {stamp}"
        self.reply = CaptureReply(True, f"{json_line}\n{text_line}")

    def build_timeout_reply(self) -> CaptureReply:
        """Return the reply for a request whose deadline has passed."""
        cause = "/diagnostics says why"
        if self.last_frame_lag is not None and not self.selected_by:
            cause = f"the camera's stamps lag the node's clock by {self.last_frame_lag:.1f} s"
        return CaptureReply(
            False, f"no frame taken after the call came within {CAPTURE_TIMEOUT_S:g} s; {cause}"
        )


class CaptureQueue:
    """The pending requests."""

    def __init__(self) -> None:
        self._requests: list[CaptureRequest] = []

    @property
    def is_waiting(self) -> bool:
        """Whether any request is pending."""
        return bool(self._requests)

    @property
    def is_in_progress(self) -> bool:
        """Whether an assigned frame is being processed, which a newer one must not replace."""
        return any(request.selected_by for request in self._requests)

    def add_request(self, stamp: int, now: float, future: Any = None) -> CaptureRequest:
        """Queue a call. `stamp` is the node's time in nanoseconds, `now` steady time in seconds."""
        request = CaptureRequest(stamp, now + CAPTURE_TIMEOUT_S, future)
        self._requests.append(request)
        return request

    def restart_timeouts(self, now: float) -> None:
        """Give each pending request its full timeout again, from the steady time `now`."""
        for request in self._requests:
            request.deadline = now + CAPTURE_TIMEOUT_S

    def claim_requests(self, stamp: int, arrival: int) -> list[CaptureRequest]:
        """Return the requests that a frame satisfies. `stamp` and `arrival` are nanoseconds."""
        lag_ns = arrival - stamp
        is_other_clock = not -MAX_STAMP_LEAD_NS <= lag_ns < MAX_STAMP_LAG_NS
        claimed = []
        for request in self._requests:
            request.last_frame_lag = lag_ns / 1e9
            if is_other_clock or stamp >= request.stamp:
                request.selected_by = "arrival" if is_other_clock else "stamp"
                claimed.append(request)
        return claimed

    def pop_finished_requests(self, now: float) -> list[CaptureRequest]:
        """Remove and return the requests that have a reply or have timed out, each with a reply."""
        finished = [
            request for request in self._requests if request.reply or now > request.deadline
        ]
        for request in finished:
            self._requests.remove(request)
            request.reply = request.reply or request.build_timeout_reply()
        return finished
