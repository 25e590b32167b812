import subprocess
import sys

import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from rig import inject_backend_fault
from std_srvs.srv import SetBool, Trigger

from dmp_saliency import Predictor
from dmp_saliency.io.images import write_image


def get_metrics(status):
    return {entry.key: entry.value for entry in status.values}


def test_inference_runs_only_with_a_subscriber(start_rig, frame):
    rig = start_rig().start_camera()

    def publish_frame():
        rig.publish_pair(frame.color, frame.depth)

    assert "latency (ms)" not in get_metrics(
        rig.wait_for_status("no output has a subscriber", publish_frame)
    )
    rig.subscribe_outputs("mask")
    rig.request_outputs(frame.color, frame.depth)
    metrics = get_metrics(rig.wait_for_status("publishing", publish_frame))
    assert float(metrics["latency (ms)"]) > 0
    assert {"backend", "model", "frame age (ms)", "dropped pairs", "colour rate (Hz)"} <= set(
        metrics
    )


def test_idle_node_unsubscribes_until_a_capture_or_a_subscriber(start_rig, frame, expected):
    rig = start_rig().start_camera()

    def publish_frame():
        rig.publish_pair(frame.color, frame.depth)

    def wait_for_unsubscription():
        rig.wait_until(rig.publishers["color"].get_subscription_count, publish_frame)
        rig.wait_until(lambda: not rig.publishers["color"].get_subscription_count(), publish_frame)

    wait_for_unsubscription()
    assert rig.call_service(Trigger, "capture", Trigger.Request(), publish_frame).success
    wait_for_unsubscription()
    rig.subscribe_outputs("mask")
    assert np.array_equal(rig.request_mask(frame.color, frame.depth), expected)


def test_live_parameter_changes_are_applied_or_rejected(rig, frame, expected, tmp_path):
    assert rig.set_parameter("roi_right", 0.5).successful
    assert rig.set_parameter("max_depth", 9).successful
    for name, value in [
        ("roi_left", 0.7),
        ("threshold", 2.0),
        ("target_rule", "best"),
        ("size", "default"),
        ("exclusion_image", str(tmp_path / "absent.png")),
    ]:
        result = rig.set_parameter(name, value)
        assert not result.successful
        assert result.reason
    mask = rig.request_mask(frame.color, frame.depth)
    assert np.array_equal(mask, expected & (np.arange(640) < 320))


def test_disabled_node_processes_one_frame_for_each_capture(rig, frame):
    def publish_frame():
        rig.publish_pair(frame.color, frame.depth)

    assert rig.call_service(SetBool, "enable", SetBool.Request(data=False)).success
    rig.wait_for_status("disabled", publish_frame)
    rig.received.clear()
    response = rig.call_service(Trigger, "capture", Trigger.Request(), publish_frame)
    assert response.success
    rig.wait_for_status("disabled", publish_frame)
    (stamp,) = rig.received["mask"]
    assert str(stamp) in response.message
    assert rig.call_service(SetBool, "enable", SetBool.Request(data=True)).success
    assert rig.request_outputs(frame.color, frame.depth)


@pytest.mark.parametrize("lag", [0.4, 1.5])
def test_capture_skips_a_frame_that_was_taken_before_the_call(rig, frame, lag):
    def publish_frame():
        rig.publish_pair(frame.color, frame.depth, rig.get_time_ns() - int(lag * 1e9))

    rig.call_service(SetBool, "enable", SetBool.Request(data=False))
    call_time = rig.get_time_ns()
    response = rig.call_service(Trigger, "capture", Trigger.Request(), publish_frame)
    assert int(response.message.split()[-1]) > call_time


def test_enable_works_after_the_exclusion_image_is_deleted(start_rig, frame, tmp_path):
    write_image(tmp_path / "zone.png", np.zeros((48, 64), bool))
    rig = start_rig(exclusion_image=tmp_path / "zone.png").start_camera()
    rig.subscribe_outputs("mask")
    rig.request_outputs(frame.color, frame.depth)
    (tmp_path / "zone.png").unlink()
    for state in False, True:
        assert rig.call_service(SetBool, "enable", SetBool.Request(data=state)).success
    assert rig.request_outputs(frame.color, frame.depth)


def test_invalid_transition_is_rejected_without_stopping_the_node(rig, frame):
    for transition_id in Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_CLEANUP, 99:
        assert not rig.request_transition(transition_id)
    assert rig.request_outputs(frame.color, frame.depth)


def test_node_deactivates_while_the_backend_hangs(start_rig, frame):
    rig = start_rig(command=inject_backend_fault("time.sleep(999)")).start_camera()
    rig.subscribe_outputs("mask")
    rig.wait_for_status(
        "in the backend for over", lambda: rig.publish_pair(frame.color, frame.depth)
    )
    for transition_id in Transition.TRANSITION_DEACTIVATE, Transition.TRANSITION_CLEANUP:
        assert rig.request_transition(transition_id)
    rig.wait_for_status("unconfigured")


def test_cleanup_frees_the_backend_and_configure_reloads_it(rig, frame):
    def run_transitions(*transitions):
        for transition_id in transitions:
            assert rig.request_transition(transition_id)

    run_transitions(Transition.TRANSITION_DEACTIVATE)
    rig.received.clear()
    rig.wait_for_status("inactive", lambda: rig.publish_pair(frame.color, frame.depth))
    run_transitions(Transition.TRANSITION_CLEANUP)
    assert "backend" not in get_metrics(rig.wait_for_status("unconfigured"))
    assert not rig.received["mask"]
    assert rig.set_parameter("size", "default").successful
    run_transitions(Transition.TRANSITION_CONFIGURE, Transition.TRANSITION_ACTIVATE)
    default = Predictor(threads=1).predict(frame.color, frame.depth)
    assert np.array_equal(rig.request_mask(frame.color, frame.depth), default.mask)


def test_demo_processes_every_frame(tmp_path, frame_directory):
    command = [
        sys.executable,
        "-m",
        "dmp_saliency.cli",
        "demo",
        frame_directory,
        "--rate",
        "2",
        "--size",
        "fast",
    ]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120)
    assert "Answered  3 of 3 frames" in output
    assert len(list(tmp_path.glob("demo-output/*/*.jpg"))) == 3
