"""Keeps thumbnails of the worst frames by each criterion, in bounded memory."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

Thumbnails = dict[str, bytes]
"""JPEG images by caption."""


class GalleryEntry(NamedTuple):
    """One frame of a gallery."""

    severity: float
    frame_name: str
    description: str
    thumbnails: Thumbnails


class Gallery:
    """The `capacity` most severe frames. Of equally severe ones it keeps the earliest."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._offer_count = capacity, 0
        self._heap: list[tuple[float, int, GalleryEntry]] = []

    @property
    def entries(self) -> list[GalleryEntry]:
        """Worst first."""
        return [entry for *_, entry in sorted(self._heap, reverse=True)]

    def offer_frame(
        self, severity: float, frame_name: str, description: str, render: Callable[[], Thumbnails]
    ) -> None:
        """Keep the frame if it is among the worst so far. Only then is `render` called."""
        self._offer_count += 1
        is_full = len(self._heap) == self._capacity
        if is_full and severity <= self._heap[0][0]:
            return
        entry = GalleryEntry(severity, frame_name, description, render())
        insert = heapq.heapreplace if is_full else heapq.heappush
        insert(self._heap, (severity, -self._offer_count, entry))
