import json

from dmp_saliency.ros.capture import CAPTURE_TIMEOUT_S, CaptureQueue

CALL_TIME_NS, SECOND_NS = 1_700_000_000 * 10**9, 10**9


def test_frame_stamped_before_the_call_is_never_claimed():
    queue = CaptureQueue()
    request = queue.add_request(CALL_TIME_NS, 0.0)
    for lag in 0.1, 1.5, 20:
        assert not queue.claim_requests(CALL_TIME_NS - 1, CALL_TIME_NS + int(lag * SECOND_NS))
    assert not queue.is_in_progress
    assert queue.claim_requests(CALL_TIME_NS + 1, CALL_TIME_NS + 2 * SECOND_NS) == [request]
    assert (request.selected_by, queue.is_in_progress) == ("stamp", True)


def test_stamp_from_another_clock_is_selected_by_arrival():
    for stamp in 5 * SECOND_NS, CALL_TIME_NS + 3600 * SECOND_NS:
        queue = CaptureQueue()
        queue.add_request(CALL_TIME_NS, 0.0)
        (request,) = queue.claim_requests(stamp, CALL_TIME_NS + 1)
        request.set_reply({"objects": [], "stamp": stamp}, None)
        json_line, text_line = request.reply.message.splitlines()
        assert json.loads(json_line)["went_by"] == "arrival"
        assert "by arrival" in text_line
        assert int(text_line.split()[-1]) == stamp


def test_withheld_outputs_and_the_timeout_fail_the_request():
    queue = CaptureQueue()
    withheld, timed_out = (
        queue.add_request(CALL_TIME_NS, 0.0),
        queue.add_request(CALL_TIME_NS + 9 * SECOND_NS, 0.0),
    )
    queue.claim_requests(CALL_TIME_NS, CALL_TIME_NS + 9 * SECOND_NS)
    withheld.set_reply({}, "there is no camera info")
    assert queue.pop_finished_requests(1.0) == [withheld]
    assert queue.pop_finished_requests(CAPTURE_TIMEOUT_S + 1) == [timed_out]
    assert withheld.reply == (False, "3D outputs are withheld: there is no camera info")
    assert (timed_out.reply.success, queue.is_waiting) == (False, False)
    assert "lag the node's clock by 9.0 s" in timed_out.reply.message


def test_restarting_the_timeouts_postpones_the_failure():
    queue = CaptureQueue()
    request = queue.add_request(CALL_TIME_NS, 0.0)
    queue.restart_timeouts(4.0)
    assert not queue.pop_finished_requests(CAPTURE_TIMEOUT_S + 3)
    assert queue.pop_finished_requests(CAPTURE_TIMEOUT_S + 5) == [request]
