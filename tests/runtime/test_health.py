import pytest
from support import FRAME_PERIOD_NS

from dmp_saliency.ros.demand import Demand
from dmp_saliency.ros.health import (
    ERROR,
    OK,
    WARN,
    HealthMonitor,
    Status,
    TopicState,
    combine_status,
)
from dmp_saliency.sync.pairing import COLOR, DEPTH, StampSynchronizer

PUBLISHED_TOPICS = {COLOR: TopicState("/c", True), DEPTH: TopicState("/d", True)}
END_TIME_S = 4.0


def simulate_camera(color, depth):
    """Simulate 4 s at 30 Hz. Each argument maps a frame index to a stamp, or to None if lost."""
    synchronizer = StampSynchronizer(0.03)
    health = HealthMonitor(0.0, synchronizer, "big.xml")
    for index in range(120):
        for stream, stamp in (COLOR, color(index)), (DEPTH, depth(index)):
            if stamp is not None:
                health.arrivals[stream].add_sample(index / 30)
                for _ in synchronizer.add_message(stream, stamp, index):
                    health.pairs.add_sample(index / 30)
                    health.record_mask(index / 30, 0.01, 0.05)
    return health


def get_regular_stamp(index):
    return index * FRAME_PERIOD_NS


def get_no_stamp(index):
    return None


def get_lossy_stamp(index):
    return get_regular_stamp(index) if index % 5 < 3 else None


@pytest.mark.parametrize(
    ("color", "depth", "topic_states", "level", "expected_text"),
    [
        (get_regular_stamp, get_regular_stamp, PUBLISHED_TOPICS, OK, "publishing"),
        (
            get_regular_stamp,
            get_no_stamp,
            {**PUBLISHED_TOPICS, DEPTH: TopicState("/d", False)},
            ERROR,
            "no publisher of depth (/d)",
        ),
        (
            get_no_stamp,
            get_no_stamp,
            {**PUBLISHED_TOPICS, COLOR: TopicState("/c", False)},
            ERROR,
            "that exist: /other",
        ),
        (get_regular_stamp, get_no_stamp, PUBLISHED_TOPICS, ERROR, "nothing arrives on depth (/d)"),
        (get_no_stamp, get_regular_stamp, PUBLISHED_TOPICS, ERROR, "PROFILES_FILE=big.xml"),
        (
            get_regular_stamp,
            lambda index: get_regular_stamp(index) + 16_600_000,
            PUBLISHED_TOPICS,
            ERROR,
            "17 ms apart",
        ),
        (lambda index: 0, lambda index: 0, PUBLISHED_TOPICS, ERROR, "stamps are zero"),
        (
            get_lossy_stamp,
            get_regular_stamp,
            PUBLISHED_TOPICS,
            WARN,
            "colour frames are lost in transport",
        ),
    ],
)
def test_each_cause_is_named(color, depth, topic_states, level, expected_text):
    status = simulate_camera(color, depth).get_status(END_TIME_S, topic_states, ["/other"], None)
    assert status.level == level
    assert expected_text in status.message


def test_frame_error_is_reported_and_then_expires():
    health = simulate_camera(get_regular_stamp, get_regular_stamp)
    health.record_error(2.0, "backend failed")
    assert health.get_status(END_TIME_S, PUBLISHED_TOPICS, [], None).message == "backend failed"
    assert health.get_status(5.1, PUBLISHED_TOPICS, [], None).level == OK


def test_a_hung_backend_is_not_healthy():
    health = simulate_camera(get_regular_stamp, get_regular_stamp)
    health.busy_since = 0.5
    assert health.get_status(END_TIME_S, PUBLISHED_TOPICS, [], None).level == ERROR


def test_metrics_give_the_output_rate_and_latency():
    metrics = simulate_camera(get_regular_stamp, get_regular_stamp).get_metrics(END_TIME_S)
    assert (metrics["output rate (Hz)"], metrics["latency (ms)"]) == ("29.7", "10.0")


def test_constant_depth_lag_pairs_with_a_warning():
    synchronizer = StampSynchronizer(0.03)
    health = HealthMonitor(0.0, synchronizer, "big.xml")
    for index in range(120):
        for stream, capture_index in (COLOR, index), (DEPTH, index - 21):
            for _ in synchronizer.add_message(
                stream, get_regular_stamp(capture_index), index, get_regular_stamp(index)
            ):
                health.pairs.add_sample(index / 30)
    assert health.get_status(END_TIME_S, PUBLISHED_TOPICS, [], None) == (
        WARN,
        synchronizer.get_lag_warning(),
    )
    assert "depth arrives 700 ms after" in synchronizer.get_lag_warning()


def test_only_a_healthy_unused_camera_is_unsubscribed():
    def is_unsubscribed(depth, is_requested):
        health = simulate_camera(get_regular_stamp, depth)
        health.update_idle_state(-2.0, PUBLISHED_TOPICS, True)
        return health.update_idle_state(END_TIME_S, PUBLISHED_TOPICS, is_requested)

    assert (
        is_unsubscribed(get_regular_stamp, False),
        is_unsubscribed(get_regular_stamp, True),
        is_unsubscribed(get_no_stamp, False),
    ) == (True, False, False)
    assert Demand(is_enabled=False, has_subscriber=False, has_capture=True).needs_camera
    assert (
        Demand(is_enabled=False, has_subscriber=True, has_capture=False).idle_reason == "disabled"
    )


def test_most_severe_status_is_reported():
    error_status, healthy_status = Status(ERROR, "no camera"), Status(OK, "publishing")
    assert combine_status(error_status, None, True, ["a warning"]) == error_status
    assert combine_status(healthy_status, None, True, ["a", "b"]) == (WARN, "a; b")
    assert combine_status(None, "cannot start", False, ["a"]) == (ERROR, "cannot start")
    assert combine_status(None, None, True, []) == (OK, "inactive")
