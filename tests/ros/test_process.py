"""The node as a process: startup, failures and exit."""

import os
import signal
import subprocess
import sys

import pytest
from rig import ERROR, NODE_COMMAND, TIMEOUT_S, inject_backend_fault, patch_node

DOCUMENTED_EXIT_TIMEOUT_S = 2


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("raise RuntimeError('lost')", "failed: lost"),
        (
            "return {name: value * float('nan') for name, value in run(*arguments).items()}",
            "NaN or infinite values",
        ),
    ],
)
def test_backend_failure_is_reported_and_gives_no_mask(start_rig, frame, statement, cause):
    rig = start_rig(command=inject_backend_fault(statement)).start_camera()
    rig.subscribe_outputs("mask")
    rig.wait_for_status(cause, lambda: rig.publish_pair(frame.color, frame.depth))
    assert len(rig.received["mask"]) <= 2


def test_hung_backend_is_reported_and_does_not_block_the_exit(start_rig, frame):
    rig = start_rig(command=inject_backend_fault("time.sleep(999)")).start_camera()
    rig.subscribe_outputs("mask")
    assert (
        rig.wait_for_status(
            "in the backend for over", lambda: rig.publish_pair(frame.color, frame.depth)
        ).level
        == ERROR
    )
    rig.process.terminate()
    assert rig.process.wait(TIMEOUT_S) == 0


def test_masks_do_not_wait_for_the_objects(start_rig, frame):
    patch = "import time, dmp_saliency; dmp_saliency.Pipeline.track = lambda *_: time.sleep(1000)"
    rig = start_rig(command=patch_node(patch)).start_camera()
    rig.subscribe_outputs("mask", "labels")
    rig.wait_until(
        lambda: len(rig.received["mask"]) > 3, lambda: rig.publish_pair(frame.color, frame.depth)
    )
    assert not rig.received["labels"]


def test_node_exits_when_a_worker_thread_dies(start_rig, frame):
    rig = start_rig(command=inject_backend_fault("raise SystemExit")).start_camera()
    rig.subscribe_outputs("mask")
    assert rig.wait_until(rig.process.poll, lambda: rig.publish_pair(frame.color, frame.depth)) == 1
    assert "the worker thread has died" in rig.log.read_text()


def test_startup_failure_is_reported_before_the_exit(start_rig, tmp_path):
    rig = start_rig(model=tmp_path)
    assert rig.wait_for_status("is not a model directory").level == ERROR
    assert rig.process.wait(TIMEOUT_S) == 1


@pytest.mark.parametrize(
    "parameter",
    [{"threshold": 3.0}, {"target_rule": "best"}, {"color_topic": "a-b"}, {"target_id": 3}],
)
def test_invalid_parameter_aborts_startup_and_is_named(start_rig, parameter):
    rig = start_rig(**parameter)
    assert rig.process.wait(TIMEOUT_S) == 1
    assert f"saliency: {next(iter(parameter))}" in rig.log.read_text()
    assert "Traceback" not in rig.log.read_text()


def test_parameter_file_for_another_node_aborts_startup(start_rig, tmp_path):
    (tmp_path / "p.yaml").write_text("/saliency:\n  ros__parameters: {max_depth: 1.0}")
    rig = start_rig(
        command=lambda _, arguments: [
            *NODE_COMMAND,
            *arguments,
            "--params-file",
            tmp_path / "p.yaml",
        ]
    )
    assert rig.process.wait(TIMEOUT_S) == 1
    assert "p.yaml" in rig.log.read_text()
    assert f"{rig.namespace}/saliency" in rig.log.read_text()


def test_unused_gpu_is_a_warning_with_its_cause(start_rig, frame):
    rig = start_rig(
        command=patch_node("""
import pathlib, sys
from dmp_saliency.inference.backends.tensorrt import cuda
cuda.DEVICE_FILES = [pathlib.Path()]
sys.modules["tensorrt"] = sys.modules["tensorrt_rtx"] = None
""")
    ).start_camera()
    cause = "the NVIDIA GPU is not used, because TensorRT cannot be imported"
    assert (
        rig.wait_for_status(cause, lambda: rig.publish_pair(frame.color, frame.depth)).level
        == b"\x01"
    )


def test_misspelt_parameter_is_reported_and_an_empty_list_is_accepted(start_rig):
    rig = start_rig(treshold=0.4, workspace_min="[]")
    rig.wait_until(lambda: "Ready on" in rig.log.read_text())
    assert "no parameter 'treshold'; the nearest is 'threshold'" in rig.log.read_text()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_causes_a_clean_exit(rig, frame, signal_number):
    rig.publish_pair(frame.color, frame.depth)
    rig.process.send_signal(signal_number)
    assert rig.process.wait(DOCUMENTED_EXIT_TIMEOUT_S) == 0
    assert "Traceback" not in rig.log.read_text()


@pytest.mark.parametrize("module", ["numpy", "rclpy"])
def test_signal_during_the_imports_causes_a_clean_exit(start_rig, module):
    rig = start_rig(
        command=patch_node(f"""
import signal, sys
sys.addaudithook(
    lambda event, args: event == "import" and args[0] == "{module}" and signal.raise_signal(2)
)
""")
    )
    assert rig.process.wait(TIMEOUT_S) == 0
    assert "Traceback" not in rig.log.read_text()


def test_long_engine_build_is_reported_and_does_not_block_the_exit(start_rig):
    build = "backends.BACKEND_FACTORIES['tensorrt'] = lambda *_: time.sleep(999)"
    rig = start_rig(
        command=patch_node(f"import time; from dmp_saliency.inference import backends; {build}")
    )
    rig.wait_for_status("loading the model")
    rig.process.terminate()
    assert rig.process.wait(TIMEOUT_S) == 0
    assert "Traceback" not in rig.log.read_text()


def test_the_demo_scores_its_sample_and_reports_no_false_loss(tmp_path):
    command = [sys.executable, "-m", "dmp_saliency.cli", "demo", "--size", "fast"]
    output = subprocess.check_output(command, cwd=tmp_path, text=True, stderr=subprocess.STDOUT)
    assert "on 10 labelled frames" in output
    assert "lost in transport" not in output


def test_terminating_the_demo_terminates_its_node(tmp_path):
    command = [sys.executable, "-m", "dmp_saliency.cli", "demo", "--rate", "1"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    with subprocess.Popen(command, cwd=tmp_path, **options) as demo:
        assert any(b"Ready on" in line for line in demo.stdout)
        demo.terminate()
        demo.wait(TIMEOUT_S)
        with pytest.raises(ProcessLookupError):
            os.killpg(demo.pid, signal.SIGKILL)
