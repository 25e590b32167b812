"""Runs the example's pick loop in a simulated cell, and counts how its picks end."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, fields

from dmp_saliency.examples.pick_loop import clear_table
from dmp_saliency.grasping.grasp import Grasp, NoGraspReason
from dmp_saliency.outputs.summary import Client, Summary
from dmp_saliency.simulation.world import PickOutcome, World

MAX_CAPTURES_PER_OBJECT = 10
"""A round with more captures is stopped, and counted as unterminated."""


class CaptureLimitError(Exception):
    """A round has exceeded `MAX_CAPTURES_PER_OBJECT`."""


@dataclass
class PickStatistics:
    """Counts over one or more rounds."""

    object_count: int = 0
    cleared_count: int = 0
    robot_target_count: int = 0
    unterminated_count: int = 0
    outcomes: Counter[PickOutcome] = field(default_factory=Counter)
    no_grasp_reasons: Counter[str] = field(default_factory=Counter)
    """Of the objects in each round's last capture."""
    no_target_reasons: Counter[str] = field(default_factory=Counter)
    """Of each round's last capture."""

    @property
    def pick_count(self) -> int:
        """How many grasps were executed."""
        return self.outcomes.total()

    def __add__(self, other: "PickStatistics") -> "PickStatistics":
        names = (entry.name for entry in fields(self))
        return PickStatistics(*(getattr(self, name) + getattr(other, name) for name in names))

    def format_reasons(self) -> str:
        """Return one line with the reasons for which the rounds ended."""
        no_target, no_grasp = (
            ", ".join(f"{count} {reason}" for reason, count in reasons.most_common()) or "none"
            for reasons in (self.no_target_reasons, self.no_grasp_reasons)
        )
        return f"No target at the end: {no_target}. Objects left without a grasp: {no_grasp}."


class RecordingClient:
    """A `Client` that forwards to `client`, and records why there is no target or grasp."""

    def __init__(self, client: Client, max_capture_count: int) -> None:
        self._client, self._remaining_capture_count = client, max_capture_count
        self.no_target_reason: str | None = None
        self.no_grasp_reasons: dict[int, str | None] = {}
        """By object id: the last reason before the object was skipped."""

    def capture(self) -> Summary:
        """See `Client.capture`. Raises CaptureLimitError after `max_capture_count` calls."""
        self._remaining_capture_count -= 1
        if self._remaining_capture_count < 0:
            raise CaptureLimitError
        summary = self._client.capture()
        self.no_target_reason = summary.why_no_target
        self.no_grasp_reasons = {
            entry.id: self.no_grasp_reasons.get(entry.id)
            if entry.why_no_grasp == NoGraspReason.SKIPPED
            else entry.why_no_grasp
            for entry in summary.objects
        }
        return summary

    def skip(self, object_id: int = 0) -> int | None:
        """See `Client.skip`."""
        return self._client.skip(object_id)

    def reset(self) -> None:
        """See `Client.reset`."""
        self._client.reset()


def run_pick_loop(
    world: World, client: Client, execute_grasp: Callable[[Grasp], PickOutcome]
) -> PickStatistics:
    """Clear `world` through `client`. `execute_grasp` is `World.execute_grasp`, or wraps it."""
    statistics = PickStatistics(object_count=len(world.remaining))
    recorder = RecordingClient(client, MAX_CAPTURES_PER_OBJECT * (statistics.object_count + 1))

    def pick_object(grasp: Grasp) -> bool:
        outcome = execute_grasp(grasp)
        statistics.outcomes[outcome] += 1
        return outcome is PickOutcome.HELD

    try:
        clear_table(recorder, pick_object, world.is_reachable)
    except CaptureLimitError:
        statistics.unterminated_count = 1
    statistics.cleared_count = statistics.object_count - len(world.remaining)
    statistics.no_grasp_reasons.update(filter(None, recorder.no_grasp_reasons.values()))
    statistics.no_target_reasons.update(filter(None, [recorder.no_target_reason]))
    return statistics
