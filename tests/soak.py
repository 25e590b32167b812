"""Drives the real node at 30 Hz and reports rate, latency and memory. It is not part of CI.

python tests/soak.py --minutes 20 --faults --robot
python tests/soak.py --minutes 0.5 --outputs all --size 1280 720
python tests/soak.py --minutes 0.5 --do-nothing
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import rclpy
from rig import Rig, build_header, decode_mask
from sensor_msgs.msg import Image
from soak_cell import render_cell_frames, start_robot
from soak_trace import count_drop_causes, trace_node
from support import CAMERA, load_nonempty_sample_frames

from dmp_saliency import Frame, Intrinsics, Pipeline, Settings
from dmp_saliency.io.messages import get_stamp_ns
from dmp_saliency.ros.client import SaliencyClient
from dmp_saliency.ros.conversions import build_image_message
from dmp_saliency.ros.environment import confine_this_process
from dmp_saliency.ros.outputs import MESSAGE_CLASSES

FRAME_RATE_HZ = 30
FAULT_PERIOD_S = 10
CAPTURE_COUNT, PICK_DURATION_S = 6, 2
ROBOT_PIXEL_TOLERANCE = 20
"""TF rounds the robot's pose, which may move this many pixels of its outline."""
REPLAY_PATCH = """
from dmp_saliency.benchmark.replay import create_replay_backend
from dmp_saliency.inference import predictor
open_backend = predictor.open_backend
predictor.open_backend = lambda *arguments: create_replay_backend(open_backend(*arguments))
"""


@dataclass
class Workload:
    """The message pairs to publish in a loop, and the mask that each must give."""

    camera: Intrinsics
    pairs: list
    expected_masks: list

    def publish_frame(self, rig, index=0):
        rig.publish_camera_info(self.camera)
        return rig.publish_pair(*self.pairs[index])


@dataclass
class Measurements:
    pending: dict = field(default_factory=dict)
    """By stamp: the send time and the workload index of each pair whose mask has not arrived."""
    latencies: list = field(default_factory=list)
    resident_megabytes: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    output_counts: Counter = field(default_factory=Counter)
    sent_count: int = 0
    wrong_mask_count: int = 0


def get_cpu_seconds(process):
    return sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15])) / 100


def measure_cpu_load(rig, on_period, duration=7):
    """Return the node's CPU load in cores, while `on_period` is called at the frame rate."""
    start_cpu, start_time = get_cpu_seconds(rig.process), time.perf_counter()
    for index in range(FRAME_RATE_HZ * duration):
        on_period()
        time.sleep(max(0, start_time + index / FRAME_RATE_HZ - time.perf_counter()))
    return (get_cpu_seconds(rig.process) - start_cpu) / duration


def destroy_subscriptions(rig):
    for subscription in list(rig.node.subscriptions):
        rig.node.destroy_subscription(subscription)


def build_baseline_command(_, arguments):
    return [sys.executable, Path(__file__).with_name("do_nothing_node.py"), *arguments]


def inject_camera_fault(rig, color, depth):
    """Cause a random camera fault, and return its name."""
    fault = random.choice(["loss", "truncation", "no depth", "clock jump", "restart", "stall"])
    if fault == "loss":
        rig.publish_pair(color, None)
    elif fault == "truncation":
        truncated = Image(height=480, width=640, step=1280, encoding="16UC1", data=b"short")
        rig.publish_pair(color, truncated)
    elif fault == "no depth":
        rig.publish_pair(color, np.zeros((depth.height, depth.width), np.uint16))
    elif fault == "clock jump":
        rig.clock_offset_ns = -random.randrange(1, 10**6) * 10**9
    elif fault == "restart":
        rig.start_camera()
    else:
        rig.spin_for(4)
    return fault


def measure_capture_durations(rig, workload):
    """Return the seconds that each of the client's captures takes, after a pause for a pick."""

    def time_captures():
        with SaliencyClient(f"{rig.namespace}/saliency") as client:
            for _ in range(CAPTURE_COUNT):
                time.sleep(PICK_DURATION_S)
                start_time = time.perf_counter()
                client.capture()
                yield time.perf_counter() - start_time

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(list, time_captures())
        while not future.done():
            measure_cpu_load(rig, lambda: workload.publish_frame(rig), duration=1)
        return future.result()


def build_workload(options, frames):
    width, height = size = tuple(options.size)
    source = frames[0].intrinsics if options.robot else CAMERA
    fx, fy = source.fx * width / source.width, source.fy * height / source.height
    workload = Workload(Intrinsics(width, height, fx, fy, width / 2, height / 2), [], [])
    pipeline = Pipeline(Settings(backend=options.backend, size=options.model_size))
    for frame in frames:
        images = [cv2.resize(image, size, interpolation=0) for image in (frame.color, frame.depth)]
        resized = Frame("", *images, workload.camera, pose=frame.pose, robot=frame.robot)
        workload.expected_masks.append(pipeline.segment(resized).mask & (not options.do_nothing))
        workload.pairs.append([build_image_message(image, build_header(0)) for image in images])
    return workload


def subscribe_measurements(rig, options, workload):
    measurements = Measurements()

    def check_mask(message):
        if entry := measurements.pending.pop(get_stamp_ns(message), None):
            send_time, index = entry
            measurements.latencies.append(time.perf_counter() - send_time)
            error_count = np.count_nonzero(decode_mask(message) != workload.expected_masks[index])
            measurements.wrong_mask_count += error_count > ROBOT_PIXEL_TOLERANCE * options.robot

    destroy_subscriptions(rig)
    rig.node.create_subscription(Image, "saliency/mask", check_mask, 30)
    rig.subscribe_diagnostics()
    for name in set(MESSAGE_CLASSES) - {"mask"} if options.outputs == "all" else ():
        rig.node.create_subscription(
            MESSAGE_CLASSES[name],
            f"saliency/{name}",
            lambda _, name=name: measurements.output_counts.update([name]),
            5,
            raw=True,
        )
    rig.spin_for(1)
    return measurements


def stream_frames(rig, options, workload, measurements, robot_clock):
    """Publish at the frame rate for `options.minutes`, and return the node's CPU load in cores."""
    measurements.sent_count = round(options.minutes * 60 * FRAME_RATE_HZ)
    start_cpu = get_cpu_seconds(rig.process)
    start_time = next_send_time = time.perf_counter()
    for frame_index in range(measurements.sent_count):
        index = frame_index % len(workload.pairs)
        if options.faults and frame_index % (FRAME_RATE_HZ * FAULT_PERIOD_S) == 100:
            fault = inject_camera_fault(rig, *workload.pairs[index])
            next_send_time = time.perf_counter()
            measurements.faults.append((next_send_time, fault))
            if robot_clock is not None:
                robot_clock.value = rig.clock_offset_ns
        while (remaining := next_send_time - time.perf_counter()) > 0:
            rig.executor.spin_once(timeout_sec=remaining)
        next_send_time += 1 / FRAME_RATE_HZ
        rig.publish_camera_info(workload.camera)
        send_time = time.perf_counter()
        measurements.pending[rig.publish_pair(*workload.pairs[index])] = send_time, index
        if frame_index % FRAME_RATE_HZ == 0:
            measurements.resident_megabytes.append(rig.get_resident_megabytes())
    return (get_cpu_seconds(rig.process) - start_cpu) / (time.perf_counter() - start_time)


def print_measurements(measurements, trace_path):
    print(
        f"received {len(measurements.latencies)} of {measurements.sent_count} masks; "
        f"{measurements.wrong_mask_count} differ from their frame's expected mask"
    )
    if trace_path.exists():
        send_times = {stamp: send_time for stamp, (send_time, _) in measurements.pending.items()}
        causes = count_drop_causes(trace_path, send_times, measurements.faults)
        for cause, count in causes.most_common():
            print(f"  {count} {cause}")
    if measurements.output_counts:
        print(f"{measurements.output_counts['grasps']} frames got their objects and grasps")
    median_ms, p95_ms = 1000 * np.percentile(measurements.latencies, (50, 95))
    print(f"latency {median_ms:.1f} ms median, {p95_ms:.1f} ms p95")
    samples = measurements.resident_megabytes
    tenths = np.array_split(samples, min(10, len(samples)))
    print("resident MB by tenths:", *(f"{tenth.max():.0f}" for tenth in tenths))


def run_soak_test(options, log_path, trace_path):
    """Return the exit status, which is 1 if any mask was wrong."""
    frames, robot_clock = load_nonempty_sample_frames(), None
    parameters = {
        "threads": options.threads,
        "size": options.model_size,
        "backend": options.backend,
    }
    if options.robot:
        frames, urdf, poses = render_cell_frames(4)
        robot_clock = start_robot(urdf, poses)
        parameters |= {"target_frame": "base", "robot_description_topic": "/robot_description"}
    workload = build_workload(options, frames)
    command = trace_node(trace_path, REPLAY_PATCH if options.replay else "")
    command = build_baseline_command if options.do_nothing else command
    start_time = time.perf_counter()
    with closing(Rig(log_path, command, **parameters).start_camera()) as rig:
        rig.subscribe_outputs("mask")
        rig.wait_until(lambda: rig.received["mask"], lambda: workload.publish_frame(rig))
        print(f"first mask {time.perf_counter() - start_time:.1f} s after the start")
        measurements = subscribe_measurements(rig, options, workload)
        streaming_load = stream_frames(rig, options, workload, measurements, robot_clock)
        rig.spin_for(1)
        print_measurements(measurements, trace_path)
        for status in rig.statuses[-1:]:
            metrics = {entry.key: entry.value for entry in status.values}
            print(f"the node dropped {metrics['dropped pairs']} pairs; {metrics['faults']} faults")

        load_without_frames = measure_cpu_load(rig, lambda: None)
        destroy_subscriptions(rig)
        # The node unsubscribes from the camera during the first measurement.
        for _ in range(2):
            idle_load = measure_cpu_load(rig, lambda: rig.publish_pair(*workload.pairs[0]))
        print(
            f"CPU {streaming_load:.0%} of a core; {load_without_frames:.1%} with no frames, "
            f"{idle_load:.1%} with no subscriber"
        )
        if not options.do_nothing:
            rig.clock_offset_ns = 0
            if robot_clock is not None:
                robot_clock.value = 0
            durations = measure_capture_durations(rig, workload)
            print("capture round trips in ms:", *(f"{1000 * value:.0f}" for value in durations))
    return int(measurements.wrong_mask_count > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--faults", action="store_true")
    parser.add_argument("--robot", action="store_true", help="with TF and the robot filter")
    parser.add_argument("--outputs", choices=["mask", "all"], default="mask")
    parser.add_argument("--size", type=int, nargs=2, default=(640, 480))
    parser.add_argument("--model-size", default="default")
    parser.add_argument("--replay", action="store_true", help="replay the network's outputs")
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--backend", default="auto")
    parser.add_argument(
        "--do-nothing", action="store_true", help="time a node that publishes empty masks"
    )
    random.seed(0)
    confine_this_process()
    rclpy.init(args=[])
    with tempfile.TemporaryDirectory() as directory:
        raise SystemExit(
            run_soak_test(parser.parse_args(), Path(directory, "log"), Path(directory, "trace"))
        )
