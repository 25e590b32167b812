from hypothesis import given
from hypothesis import strategies as st
from support import FRAME_PERIOD_NS

from dmp_saliency.sync.pairing import COLOR, DEPTH, StampSynchronizer


def collect_pairs(events):
    """Return the paired messages. Each event is a stream name, a stamp and a message."""
    synchronizer = StampSynchronizer(max_skew=0.03)
    return [
        (pair.color, pair.depth) for event in events for pair in synchronizer.add_message(*event)
    ]


@given(
    dropped=st.sets(st.tuples(st.sampled_from([COLOR, DEPTH]), st.integers(0, 39)), max_size=25),
    skew=st.integers(-2_000_000, 2_000_000),
    lag=st.integers(-10, 10),
    period=st.sampled_from([FRAME_PERIOD_NS, FRAME_PERIOD_NS // 2, 6 * FRAME_PERIOD_NS]),
)
def test_exactly_the_complete_pairs_are_returned_in_order(dropped, skew, lag, period):
    sent = [(index, COLOR, index * period, index) for index in range(40)]
    sent += [(index + lag, DEPTH, index * period + skew, index) for index in range(40)]
    # Drops among the first frames would prevent the estimate of the frame period.
    dropped = {(stream, index) for stream, index in dropped if index > 11}
    events = [event[1:] for event in sorted(sent) if (event[1], event[3]) not in dropped]
    assert collect_pairs(events) == [
        (index, index) for index in range(40) if not {(COLOR, index), (DEPTH, index)} & dropped
    ]


def test_every_iteration_of_a_looping_bag_pairs():
    events = [
        (stream, index * FRAME_PERIOD_NS, (loop_index, index))
        for loop_index in range(3)
        for index in range(50)
        for stream in (COLOR, DEPTH)
    ]
    assert collect_pairs(events) == [
        ((loop_index, index), (loop_index, index)) for loop_index in range(3) for index in range(50)
    ]


def test_message_from_before_a_reset_is_not_paired_after_it():
    events = [
        (DEPTH, 5 * FRAME_PERIOD_NS, "old"),
        (DEPTH, 0, "new 0"),
        (COLOR, 5 * FRAME_PERIOD_NS, "new 5"),
    ]
    assert collect_pairs(events) == []


def test_repeated_stamp_pairs_once():
    assert collect_pairs([(COLOR, 0, "a"), (DEPTH, 0, "a"), (COLOR, 0, "b"), (DEPTH, 0, "b")]) == [
        ("a", "a")
    ]


def test_skew_of_half_a_period_is_rejected():
    synchronizer = StampSynchronizer(max_skew=1.0)
    for index in range(20):
        assert not synchronizer.add_message(
            COLOR, index * FRAME_PERIOD_NS, index
        ) + synchronizer.add_message(DEPTH, index * FRAME_PERIOD_NS + FRAME_PERIOD_NS // 2, index)
    assert "17 ms apart" in synchronizer.describe_pairing_failure()


def create_periodic_events(frames, skew=0):
    return [
        (stream, index * FRAME_PERIOD_NS + skew * (stream == DEPTH), index)
        for index in frames
        for stream in (COLOR, DEPTH)
    ]


def test_unpaired_image_in_a_burst_does_not_pair_with_the_next_frame():
    first, second = 20 * FRAME_PERIOD_NS, 20 * FRAME_PERIOD_NS + 2_000_000
    burst = [(COLOR, first, 20), (DEPTH, second, 21), (COLOR, second, 21)]
    assert collect_pairs(create_periodic_events(range(20)) + burst)[20:] == [(21, 21)]


def test_pairing_continues_after_the_skew_changes():
    pairs = collect_pairs(
        create_periodic_events(range(20)) + create_periodic_events(range(20, 40), skew=5_000_000)
    )
    assert pairs == [(index, index) for index in range(40)]
