"""Times tasks in interleaved rounds, so that drift in the machine's speed affects all equally."""

import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

RUNS_PER_ROUND = 5
"""Timed runs of a task per round, after one untimed run that warms the CPU caches."""
Task = Callable[[], Any]
Key = TypeVar("Key")


def time_interleaved(tasks: Mapping[Key, Task], rounds: Iterable[int]) -> dict[Key, list[float]]:
    """Return each task's durations in milliseconds."""
    durations: dict[Key, list[float]] = {key: [] for key in tasks}
    for _ in rounds:
        for key, task in tasks.items():
            task()
            durations[key] += [_measure_duration_ms(task) for _ in range(RUNS_PER_ROUND)]
    return durations


def _measure_duration_ms(task: Task) -> float:
    start = time.perf_counter()
    task()
    return 1000 * (time.perf_counter() - start)
