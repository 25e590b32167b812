"""Runs every frame of a recording through a pipeline, in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from dmp_saliency.console.progress import track_progress
from dmp_saliency.errors import InputError, SaliencyError
from dmp_saliency.frame import Frame, InvalidFrame
from dmp_saliency.io.recording import Recording
from dmp_saliency.pipeline import GraspScope, Pipeline
from dmp_saliency.results import Analysis, Segmentation

MAX_LISTED_FAULTS = 10
Item = TypeVar("Item")
Result = TypeVar("Result")


def iterate_frames(recording: Recording, description: str) -> Iterator[Frame | InvalidFrame]:
    """Yield the frames under a progress bar, each with a unique name.

    A bag's frames are named by stamp, and stamps repeat after a simulator's reset. The second
    frame of a name gets the suffix _2, and so on, so that its files and labels are its own.
    """
    occurrence_counts: dict[str, int] = {}
    for frame in track_progress(recording, description, len(recording)):
        count = occurrence_counts[frame.name] = occurrence_counts.get(frame.name, 0) + 1
        yield frame if count == 1 else replace(frame, name=f"{frame.name}_{count}")


def analyse_frames(
    frames: Iterable[Frame | InvalidFrame],
    pipeline: Pipeline,
    faults: list[InvalidFrame],
    scope: GraspScope = GraspScope.TARGET,
) -> Iterator[Analysis]:
    """Yield each frame's results. An invalid frame is appended to `faults` and skipped."""
    for segmentation in map_valid_frames(frames, pipeline.segment, faults):
        if analysis := track_valid_frame(segmentation, pipeline, faults, scope):
            yield analysis


def track_valid_frame(
    segmentation: Segmentation,
    pipeline: Pipeline,
    faults: list[InvalidFrame],
    scope: GraspScope = GraspScope.TARGET,
) -> Analysis | None:
    """Return the result of `pipeline.track`, or append its InputError to `faults`."""
    try:
        return pipeline.track(segmentation, scope)
    except InputError as error:
        faults.append(InvalidFrame(segmentation.frame.name, str(error)))
        return None


def map_valid_frames(
    frames: Iterable[Frame | InvalidFrame],
    function: Callable[[Frame], Result],
    faults: list[InvalidFrame],
    prefetch: bool = True,
) -> Iterator[Result]:
    """Yield `function` of each frame, and append those that raise InputError to `faults`.

    With `prefetch`, `function` runs in a thread, one frame ahead of the caller.
    """

    def process_frame(frame: Frame | InvalidFrame) -> Result | InvalidFrame:
        try:
            return frame if isinstance(frame, InvalidFrame) else function(frame)
        except InputError as error:
            return InvalidFrame(frame.name, str(error))

    results = _map_with_prefetch(process_frame, frames) if prefetch else map(process_frame, frames)
    for result in results:
        if isinstance(result, InvalidFrame):
            faults.append(result)
        else:
            yield result


def describe_faults(faults: Sequence[InvalidFrame]) -> str:
    """Return the count of `faults`, and a line for each of the first few."""
    lines = [f"  {fault.name}: {fault.cause}" for fault in faults[:MAX_LISTED_FAULTS]]
    return "\n".join([f"{len(faults)} frames could not be used:", *lines])


def raise_for_faults(faults: Sequence[InvalidFrame]) -> None:
    """Raise SaliencyError if there are any `faults`."""
    if faults:
        raise SaliencyError(describe_faults(faults))


def _map_with_prefetch(
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    with ThreadPoolExecutor(1) as executor:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > 1:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
