import queue
import threading

import pytest

from dmp_saliency.ros import worker as worker_module
from dmp_saliency.ros.worker import Worker


def test_throttled_job_is_replaced_by_an_immediate_one():
    processed_jobs = queue.Queue()
    worker = Worker(processed_jobs.put)
    worker.submit_job("first", min_interval=1000)
    assert processed_jobs.get(timeout=10) == "first"
    worker.submit_job("throttled", min_interval=1000)
    with pytest.raises(queue.Empty):
        processed_jobs.get(timeout=0.1)
    assert worker.submit_job("immediate")
    assert processed_jobs.get(timeout=10) == "immediate"
    worker.submit_job("cancelled", min_interval=1000)
    assert worker.stop_thread()
    assert processed_jobs.empty()


@pytest.mark.parametrize(
    ("catch_up_window", "last_may_queue", "expected"),
    [(1000, True, ["c", "d"]), (0, True, ["d"]), (1000, False, ["d"])],
    ids=["delayed", "overloaded", "capture"],
)
def test_only_a_worker_that_can_catch_up_keeps_a_second_job(
    monkeypatch, catch_up_window, last_may_queue, expected
):
    monkeypatch.setattr(worker_module, "CATCH_UP_WINDOW_S", catch_up_window)
    started_jobs, may_finish = queue.Queue(), threading.Event()
    worker = Worker(lambda job: (started_jobs.put(job), may_finish.wait(10)))
    worker.submit_job("a")
    assert started_jobs.get(timeout=10) == "a"
    dropped_count = sum(
        worker.submit_job(job, may_queue=job != "d" or last_may_queue) for job in "bcd"
    )
    may_finish.set()
    assert [started_jobs.get(timeout=10) for _ in expected] == expected
    assert dropped_count == 3 - len(expected)
    assert worker.stop_thread()
