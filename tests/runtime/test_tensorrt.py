import logging
import os
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import FORMAT_1, ROOT, load_nonempty_sample_frames, run_command

from dmp_saliency import BackendError, Predictor
from dmp_saliency.evaluation.overlap import compute_overlap
from dmp_saliency.inference.backends.base import Backend
from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.backends.tensorrt import backend, cuda
from dmp_saliency.inference.backends.tensorrt.builder import build_engine
from dmp_saliency.inference.backends.tensorrt.cache import CachedFile
from dmp_saliency.inference.backends.tensorrt.cuda import Cuda
from dmp_saliency.inference.model_folder import ModelFolder, get_graph_filename
from dmp_saliency.inference.reference_check import ERROR_LIMITS

MODEL, FAST = ModelFolder.open(), ModelFolder.open(size="fast")
without_gpu = pytest.mark.skipif(cuda.has_nvidia_gpu(), reason="a GPU is present")


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_builder_builds_a_real_engine(precision, build_with_rtx):
    graph = MODEL.graph(MODEL.get_input_size("default"), precision, for_gpu=True)
    assert len(build_with_rtx(graph)) > len(graph) / 2


def test_the_builder_keeps_its_timings_and_replaces_unusable_ones(build_with_rtx):
    graph, timings = FAST.graph(FAST.get_input_size("fast"), "fp16"), CachedFile("rtx.timings")
    timings.store(b"from another TensorRT" * 9)
    assert build_with_rtx(graph)
    assert timings.load()
    assert b"another" not in timings.load()


def test_the_builder_reports_a_graph_that_it_cannot_parse():
    with pytest.raises(BackendError, match="cannot parse"):
        build_engine(pytest.importorskip("tensorrt_rtx"), b"not a graph", CachedFile("unused"))


@without_gpu
def test_an_explicit_request_for_tensorrt_never_falls_back():
    with pytest.raises(BackendError, match=r"TensorRT cannot be imported|no usable GPU"):
        Predictor(backend="tensorrt")


def test_auto_logs_its_choice_and_the_reason(caplog, monkeypatch):
    monkeypatch.setattr(cuda, "MIN_VERSIONS", {"absent_module": (1, 0)})
    caplog.set_level(logging.INFO, "dmp_saliency")
    description = Predictor(size="fast").backend
    assert f"Using {description}, because TensorRT cannot be imported" in caplog.text


@pytest.mark.parametrize(
    ("versions", "expected"),
    [
        ({"tensorrt": "10.3.0", "tensorrt_rtx": "1.7.1"}, "tensorrt"),
        ({"tensorrt_rtx": "1.7.1"}, "tensorrt_rtx"),
        ({"tensorrt": "10.0.1"}, "tensorrt 10.0.1 is older than 10.3"),
        ({"tensorrt_rtx": "1.5.0"}, "tensorrt_rtx 1.5.0 is older than 1.7"),
    ],
)
def test_tensorrt_rtx_is_used_where_tensorrt_is_absent(monkeypatch, versions, expected):
    monkeypatch.setattr(cuda, "_load_cuda", lambda: None)
    for name in cuda.MIN_VERSIONS:
        module = SimpleNamespace(__name__=name, __spec__=name, __version__=versions.get(name))
        monkeypatch.setitem(sys.modules, name, module if name in versions else None)
    try:
        result = cuda.load_libraries()[0].__name__
    except BackendError as error:
        result = str(error)
    assert result == expected


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_gpu_graph_reproduces_its_own_reference_and_not_the_cpus(precision):
    size = MODEL.get_input_size("default")
    runner = OnnxRuntimeRunner(MODEL.graph(size, precision, for_gpu=True), 0)
    gpu_graph = Backend("onnxruntime", precision, "", runner)
    gpu_error, cpu_error = (
        gpu_graph.measure_error(MODEL.load_reference(size, for_gpu)) for for_gpu in (True, False)
    )
    assert gpu_error < ERROR_LIMITS[precision] < cpu_error


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """`faulty` holds the precisions whose engines sample by nearest, as some parsers build them."""
    onnx = pytest.importorskip("onnx")
    pytest.importorskip("cuda.bindings.runtime")
    import gpu_stubs

    runtime = gpu_stubs.StubCudaRuntime()
    trt = gpu_stubs.create_tensorrt_stub(runtime)
    state = SimpleNamespace(runtime=runtime, trt=trt, builds=[], faulty=set(), cache=tmp_path)

    state.stubs = gpu_stubs

    def build_stub_engine(_, graph, timings):
        model = onnx.load_from_string(graph)
        is_half = any(i.data_type == onnx.TensorProto.FLOAT16 for i in model.graph.initializer)
        state.builds.append("fp16" if is_half else "fp32")
        for node in model.graph.node:
            for attribute in node.attribute:
                if attribute.s == b"bilinear" and state.builds[-1] in state.faulty:
                    attribute.s = b"nearest"
        return model.SerializeToString()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(backend, "load_libraries", lambda: (trt, Cuda(runtime)))
    monkeypatch.setattr(backend, "build_engine", build_stub_engine)
    return state


def describe_opened_backend(**options):
    predictor = Predictor(**{"backend": "tensorrt", "size": "fast", **options})
    predictor.close()
    return predictor.backend


@pytest.mark.parametrize(("can_capture", "size"), [(True, "default"), (False, "fast")])
def test_the_fp16_engine_gives_the_cpus_masks_and_frees_everything(gpu, can_capture, size):
    predictor = Predictor(backend="onnxruntime", size=size)
    graph = predictor.model.graph(predictor.input_size, "fp32", for_gpu=True)
    predictor.network = Backend("onnxruntime", "fp32", "", OnnxRuntimeRunner(graph, 0))
    gpu.runtime.can_capture = can_capture
    gpu_predictor, frames = Predictor(size=size), load_nonempty_sample_frames()[:3]
    results = [gpu_predictor.predict(f.color, f.depth) for f in frames]
    gpu_predictor.close()
    for frame, result in zip(frames, results, strict=True):
        expected = predictor.predict(frame.color, frame.depth)
        assert compute_overlap(result.mask, expected.mask).iou > 0.99
        assert np.abs(result.boundary - expected.boundary).max() < 0.1
    assert gpu_predictor.backend == "tensorrt 10.3.0 (Stub sm87, FP16)"
    assert gpu.runtime.graph_launches == 4 * can_capture
    assert len(gpu.runtime.threads) == 1
    assert not gpu.runtime.resources


def test_engines_are_cached_by_version_and_shape(gpu):
    describe_opened_backend()
    describe_opened_backend()
    assert gpu.builds == ["fp16"]
    describe_opened_backend(model=FORMAT_1)
    gpu.trt.__version__ = "11.0.0"
    describe_opened_backend()
    assert gpu.builds == ["fp16"] * 3


def test_a_truncated_engine_is_rebuilt(gpu):
    describe_opened_backend()
    (engine,) = gpu.cache.rglob("*.engine")
    engine.write_bytes(engine.read_bytes()[:5000])
    assert "FP16" in describe_opened_backend()
    assert gpu.builds == ["fp16", "fp16"]


def test_two_writers_at_once_leave_a_complete_engine(gpu):
    cached, plans = (
        CachedFile("g.engine", "gpu", "10.3"),
        [bytes([n]) * 10**6 for n in (1, 2)],
    )

    def store_and_load_plan(plan):
        cached.store(plan)
        return cached.load()

    with ThreadPoolExecutor(2) as pool:
        assert set(pool.map(store_and_load_plan, plans * 20)) <= set(plans)
    assert list(cached.path.parent.iterdir()) == [cached.path]


def test_a_cache_that_cannot_be_written_does_not_prevent_a_start(gpu):
    (gpu.cache / "dmp_saliency").write_text("a file where the directory should be")
    assert "FP16" in describe_opened_backend()


def test_a_full_disk_leaves_no_partial_engine(gpu, caplog):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, limits[1]))
    try:
        assert "FP16" in describe_opened_backend()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "the next start rebuilds it" in caplog.text
    assert not list((gpu.cache / "dmp_saliency").iterdir())


def test_the_command_builds_checks_and_times_the_engine(gpu, capsys):
    assert run_command("build-engine", "--size", "fast") is None
    printed = capsys.readouterr().out
    assert gpu.builds == ["fp16"]
    assert [printed.count(part) for part in ("logits RMS", "ms median", "FP16")] == [1, 2, 1]


def test_two_nodes_that_build_at_once_both_start(gpu, monkeypatch):
    build, build_barrier = backend.build_engine, threading.Barrier(2)

    def load_separate_libraries():
        runtime = type(gpu.runtime)()
        return gpu.stubs.create_tensorrt_stub(runtime), Cuda(runtime)

    monkeypatch.setattr(backend, "load_libraries", load_separate_libraries)
    monkeypatch.setattr(backend, "build_engine", lambda *a: (build_barrier.wait(30), build(*a))[1])
    with ThreadPoolExecutor(2) as pool:
        assert all(
            "FP16" in name for name in pool.map(lambda _: describe_opened_backend(), range(2))
        )
    describe_opened_backend()
    assert gpu.builds == ["fp16", "fp16"]


def test_a_cached_engine_that_cannot_be_loaded_is_rebuilt(gpu):
    describe_opened_backend()
    load = gpu.trt.Runtime.return_value.deserialize_cuda_engine
    gpu.trt.Runtime.return_value.deserialize_cuda_engine = lambda plan: (
        load(plan) if len(gpu.builds) > 1 else None
    )
    assert "FP16" in describe_opened_backend()
    assert gpu.builds == ["fp16", "fp16"]


def test_the_benchmark_times_a_baseline_in_an_engine_too(gpu, capsys):
    baseline = FORMAT_1 / get_graph_filename((64, 64), "fp32")
    assert not run_command(
        "benchmark",
        "--backend",
        "tensorrt",
        "--turns",
        1,
        "--against",
        baseline,
        "--model",
        "shipped-fast",
    )
    assert baseline.name in capsys.readouterr().out.split("Stub sm87")[1]
    assert gpu.builds.count("fp32") == 1


def test_a_wrong_fp16_engine_is_replaced_by_a_cached_fp32_engine(gpu):
    gpu.faulty = {"fp16"}
    assert "FP32" in describe_opened_backend()
    assert "FP32" in describe_opened_backend()
    assert gpu.builds == ["fp16", "fp32"]


def test_the_default_models_reference_detects_wrong_sampling(gpu):
    gpu.faulty = {"fp16", "fp32"}
    with pytest.raises(BackendError, match="differs from the model's reference"):
        describe_opened_backend(size="default")


def test_wrong_engines_are_refused_and_not_cached(gpu):
    gpu.faulty = {"fp16", "fp32"}
    with pytest.raises(BackendError, match="differs from the model's reference"):
        describe_opened_backend()
    assert not gpu.runtime.resources
    assert not list(gpu.cache.rglob("*.engine"))
    assert "CPU" in describe_opened_backend(backend="auto")


def run_gpu_acceptance(*arguments, **environment):
    command = [sys.executable, ROOT / "tests/gpu_acceptance.py", *arguments]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    rows = [line.split(" | ") for line in process.stdout.splitlines() if line.startswith("| ")]
    return process, [status for _, status, _ in rows[1:]]


@without_gpu
def test_the_gpu_acceptance_script_fails_every_check_without_a_gpu():
    process, statuses = run_gpu_acceptance()
    assert process.returncode == 1
    assert statuses == ["FAIL"] * 14


def test_the_gpu_acceptance_script_passes_on_the_stubs(tmp_path):
    for module in "onnx", "cuda.bindings.runtime", "rclpy":
        pytest.importorskip(module)
    # Through sitecustomize, the node's process gets the stubs too.
    (tmp_path / "sitecustomize.py").write_text("import gpu_stubs; gpu_stubs.install_stubs()")
    paths = [str(tmp_path), str(ROOT / "tests"), os.environ.get("PYTHONPATH", "")]
    baseline = FORMAT_1 / get_graph_filename((64, 64), "fp32")
    process, statuses = run_gpu_acceptance(
        "--size", "fast", baseline, PYTHONPATH=os.pathsep.join(paths)
    )
    assert statuses == ["ok"] * 8, process.stdout + process.stderr
    assert process.returncode == 0
