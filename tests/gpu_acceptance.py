"""`make gpu-test`: executes every shipped model through TensorRT, and prints one table.

A failed check does not stop the others. Without a GPU every check fails.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from dmp_saliency import Pipeline, Predictor, Settings
from dmp_saliency.benchmark.baseline_model import BaselineModel
from dmp_saliency.benchmark.tasks import create_network_tasks
from dmp_saliency.benchmark.timing import time_interleaved
from dmp_saliency.cli.demo import SAMPLE
from dmp_saliency.inference.backends.base import Backend
from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.backends.tensorrt.backend import PRECISIONS, Gpu, open_tensorrt
from dmp_saliency.inference.backends.tensorrt.cache import get_cache_directory
from dmp_saliency.inference.model_folder import ModelFolder
from dmp_saliency.inference.reference_check import ERROR_LIMITS
from dmp_saliency.io.recording import open_recording

MODEL_SIZES = ("default", "fast")
MIN_MASK_IOU, MIN_INSTANCE_AGREEMENT = 0.99, 0.95
MAX_MEMORY_GROWTH_MB = 8
"""Allocators grow by a few MB. Leaking one small output array per frame would exceed it."""
MEMORY_FRAME_COUNT, TIMING_ROUND_COUNT = 1000, 40
NODE_TIMEOUT_S = 120


def load_frames():
    return list(open_recording(SAMPLE / "bag", Settings()))


def open_gpu_predictor(size):
    return closing(Predictor(backend="tensorrt", size=size))


def check_engine(size, precision):
    model, start = ModelFolder.open(size=size), time.perf_counter()
    input_size = model.get_input_size(size)
    with closing(open_tensorrt(model, input_size, 0, [precision])) as backend:
        build_s = time.perf_counter() - start
        error = backend.measure_error(model.load_reference(input_size, for_gpu=True))
    return f"{error:.4f} logits RMS, limit {ERROR_LIMITS[precision]}; ready in {build_s:.1f} s"


def check_cache(size):
    def list_modification_times():
        return {path: path.stat().st_mtime_ns for path in get_cache_directory().glob("*.engine")}

    before, start = list_modification_times(), time.perf_counter()
    with open_gpu_predictor(size) as predictor:
        load_s = time.perf_counter() - start
    assert list_modification_times() == before, "the engine was rebuilt"
    return f"{predictor.backend} loaded in {load_s:.1f} s"


def count_matched_pixels(labels, expected_labels):
    """Count the pixels whose labels agree under the best one-to-one matching of objects."""
    is_object = (labels > 0) & (expected_labels > 0)
    overlaps = np.zeros((labels.max() + 1, expected_labels.max() + 1))
    np.add.at(overlaps, (labels[is_object], expected_labels[is_object]), 1)
    return overlaps[linear_sum_assignment(overlaps, maximize=True)].sum()


def check_agreement(size):
    """The CPU runs the GPU's FP32 graph, so that only the runtime and the precision differ."""
    cpu_predictor = Predictor(backend="onnxruntime", size=size)
    graph = cpu_predictor.model.graph(cpu_predictor.input_size, "fp32", for_gpu=True)
    cpu_predictor.network = Backend("onnxruntime", "fp32", "CPU", OnnxRuntimeRunner(graph, 0))
    intersection = union = matched = labelled = 0
    with open_gpu_predictor(size) as gpu_predictor:
        for frame in load_frames():
            actual, expected = (
                Pipeline(segmenter=predictor).process(frame)
                for predictor in (gpu_predictor, cpu_predictor)
            )
            intersection += np.count_nonzero(actual.mask & expected.mask)
            union += np.count_nonzero(actual.mask | expected.mask)
            matched += count_matched_pixels(actual.labels, expected.labels)
            labelled += np.count_nonzero(actual.labels | expected.labels)
    iou, agreement = intersection / union, matched / labelled
    result = f"mask IoU {iou:.4f}; {agreement:.2%} of object pixels in the same instance"
    assert iou >= MIN_MASK_IOU, result
    assert agreement >= MIN_INSTANCE_AGREEMENT, result
    return result


def measure_memory_mb(cuda):
    """Return the resident memory of this process and the used memory of the GPU."""
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    _, free_bytes, total_bytes = cuda.runtime.cudaMemGetInfo()
    return np.array([resident_pages * os.sysconf("SC_PAGE_SIZE"), total_bytes - free_bytes]) / 1e6


def check_memory(size):
    frames, cuda = load_frames(), Gpu().cuda
    with open_gpu_predictor(size) as predictor:
        for frame in frames:
            predictor.predict(frame.color, frame.depth)
        before = measure_memory_mb(cuda)
        for index in range(MEMORY_FRAME_COUNT):
            frame = frames[index % len(frames)]
            predictor.predict(frame.color, frame.depth)
        growth = measure_memory_mb(cuda) - before
    result = "host {:+.1f} MB, GPU {:+.1f} MB".format(*growth)
    assert growth.max() <= MAX_MEMORY_GROWTH_MB, result
    return result


def check_node(size):
    with tempfile.TemporaryDirectory() as output_directory:
        command = [sys.executable, "-m", "dmp_saliency.cli", "demo", "--backend", "tensorrt"]
        command += ["--size", size, "--out", output_directory]
        process = subprocess.run(command, capture_output=True, text=True, timeout=NODE_TIMEOUT_S)
    assert process.returncode == 0, process.stderr.strip()
    lines = re.findall(r"^(?:Answered|Latency|IoU) .*", process.stdout, re.MULTILINE)
    return "; ".join(" ".join(line.split()) for line in lines)


def convert_to_fp16(path, directory):
    """Write a copy of an ONNX file whose float tensors, inputs and outputs included, are FP16."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    fp16_path = Path(directory, path.name)
    onnx.save(convert_float_to_float16(onnx.load(path)), fp16_path)
    return fp16_path


def time_tasks(tasks):
    durations = time_interleaved(tasks, range(TIMING_ROUND_COUNT))
    return "; ".join(
        "{} {:.2f} ms (p95 {:.2f})".format(title, *np.percentile(values, (50, 95)))
        for title, values in durations.items()
    )


def time_model(size):
    with open_gpu_predictor(size) as predictor:
        return time_tasks(create_network_tasks(predictor, load_frames()[0]))


def time_baseline(path):
    with open_gpu_predictor("fast") as predictor, tempfile.TemporaryDirectory() as directory:
        baseline = BaselineModel(convert_to_fp16(path, directory), 0)
        tasks = {"bare network": baseline.create_task(predictor.network)}
        for title, task in create_network_tasks(predictor, load_frames()[0]).items():
            tasks[f"fast, {title}"] = task
        return time_tasks(tasks)


def list_checks(sizes, baseline_paths):
    for size in sizes:
        for precision in PRECISIONS:
            yield f"{size}: {precision} engine", partial(check_engine, size, precision)
        yield f"{size}: cache", partial(check_cache, size)
        yield f"{size}: agreement with the CPU", partial(check_agreement, size)
        yield f"{size}: {MEMORY_FRAME_COUNT} frames", partial(check_memory, size)
        yield f"{size}: time at 640x480", partial(time_model, size)
        yield f"{size}: node over DDS", partial(check_node, size)
    for path in baseline_paths:
        yield f"{path.name}: time in FP16", partial(time_baseline, path)


def run_checks(sizes, baseline_paths):
    """Print the table, and return the number of failed checks."""
    rows = []
    for title, check in list_checks(sizes, baseline_paths):
        print(f"Running {title}", file=sys.stderr, flush=True)
        try:
            rows.append((title, "ok", check()))
        except Exception as error:
            traceback.print_exc()
            rows.append((title, "FAIL", (str(error) or repr(error)).splitlines()[-1]))
    print("| check | status | result |\n|---|---|---|")
    for row in rows:
        print("| {} | {} | {} |".format(*row))
    return sum(status == "FAIL" for _, status, _ in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baselines", nargs="*", type=Path, help="ONNX files to time in FP16")
    parser.add_argument("--size", action="append", choices=MODEL_SIZES, help="default: all")
    arguments = parser.parse_args()
    # An empty cache, so that the engines are built and the user's own are left alone.
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["XDG_CACHE_HOME"] = cache_directory
        failure_count = run_checks(arguments.size or MODEL_SIZES, arguments.baselines)
    sys.exit(1 if failure_count else 0)
