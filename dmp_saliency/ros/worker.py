"""A worker thread that takes the newest job, so that a slow model adds no queueing delay."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

STOP_TIMEOUT_S = 1.0
CATCH_UP_WINDOW_S = 0.3
"""A worker that was idle this recently is delayed, not overloaded, and may queue a second job. More
drops fewer frames, and adds one frame of latency for longer.
"""
Job = TypeVar("Job")


class Worker(Generic[Job]):
    """Calls `process_job` on each job in its own thread."""

    def __init__(self, process_job: Callable[[Job], None]) -> None:
        self._process_job = process_job
        self._pending_jobs: list[Job] = []
        self._last_start_time = self._earliest_start_time = -math.inf
        self._last_idle_time = time.monotonic()
        self._is_stopping = False
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._run_loop, name="saliency", daemon=True)
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        """Whether the thread is running."""
        return self._thread.is_alive()

    def submit_job(self, job: Job, min_interval: float = 0.0, may_queue: bool = False) -> int:
        """Submit a job, and return the count of pending jobs that it replaced.

        It starts at least `min_interval` seconds after the previous job started. With `may_queue`
        it waits behind one other job, if the worker is likely to catch up.
        """
        with self._condition:
            can_catch_up = time.monotonic() - self._last_idle_time < CATCH_UP_WINDOW_S
            kept_jobs = self._pending_jobs[-1:] if may_queue and can_catch_up else []
            dropped_count = len(self._pending_jobs) - len(kept_jobs)
            self._pending_jobs = [*kept_jobs, job]
            self._earliest_start_time = self._last_start_time + min_interval
            self._condition.notify()
        return dropped_count

    def stop_thread(self) -> bool:
        """Stop after the current job. Returns False if that takes over `STOP_TIMEOUT_S`."""
        with self._condition:
            self._is_stopping = True
            self._condition.notify()
        self._thread.join(STOP_TIMEOUT_S)
        return not self.is_alive

    def _run_loop(self) -> None:
        while True:
            with self._condition:
                if not self._pending_jobs:
                    self._condition.wait_for(lambda: self._is_stopping or self._pending_jobs)
                    self._last_idle_time = time.monotonic()
                while not self._is_stopping and time.monotonic() < self._earliest_start_time:
                    self._condition.wait(self._earliest_start_time - time.monotonic())
                if self._is_stopping:
                    return
                job, self._last_start_time = self._pending_jobs.pop(0), time.monotonic()
            self._process_job(job)
