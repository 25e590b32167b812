"""Progress bars for long jobs."""

from collections.abc import Iterable
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def track_progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield the items under a progress bar on standard error."""
    console = Console(stderr=True)
    return track(items, description, total, console=console, transient=not console.is_terminal)
