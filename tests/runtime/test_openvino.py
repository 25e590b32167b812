import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import load_nonempty_sample_frames, read_ground_truth_mask

from dmp_saliency import BackendError, Predictor
from dmp_saliency.evaluation.overlap import compute_overlap
from dmp_saliency.inference.backends import cpu, openvino
from dmp_saliency.inference.backends.base import Backend
from dmp_saliency.inference.backends.onnxruntime import open_onnxruntime
from dmp_saliency.inference.backends.tensorrt import cuda
from dmp_saliency.inference.model_folder import ModelFolder
from dmp_saliency.inference.reference_check import ERROR_LIMITS
from dmp_saliency.io.frame_directory import FrameDirectory

try:
    PRECISIONS = openvino.list_float_precisions()
except BackendError as error:
    pytest.skip(str(error), allow_module_level=True)


def measure_iou_loss(frames, ground_truths, size):
    """Return the mean IoU of ONNX Runtime in FP32 minus that of OpenVINO's fastest precision."""
    fastest, fp32 = (Predictor(None, backend, size) for backend in ("openvino", "onnxruntime"))
    fp32.network = open_onnxruntime(fp32.model, fp32.input_size, 0, ["fp32"])
    expects_int8 = size == "default" and cpu.has_vnni()
    assert fastest.network.precision == ("int8" if expects_int8 else PRECISIONS[0])

    def measure_iou(predictor):
        masks = (predictor.predict(frame.color, frame.depth).mask for frame in frames)
        pairs = zip(masks, ground_truths, strict=True)
        return np.mean([compute_overlap(*pair).iou for pair in pairs])

    return measure_iou(fp32) - measure_iou(fastest)


@pytest.mark.parametrize("size", ["default", "fast"])
def test_no_precision_of_a_shipped_model_is_rejected(size, caplog):
    Predictor(backend="openvino", size=size)
    assert "Rejected" not in caplog.text


@pytest.mark.parametrize("size", ["default", "fast"])
def test_openvino_loses_no_accuracy_on_rendered_frames(size):
    frames = load_nonempty_sample_frames()
    assert measure_iou_loss(frames, list(map(read_ground_truth_mask, frames)), size) <= 0.005


@pytest.mark.parametrize(
    ("name", "size"), [("osd_test", "fast"), ("hots", "fast"), ("places", "default")]
)
def test_openvino_loses_no_accuracy_on_real_frames(shared, name, size):
    directory = FrameDirectory(shared / name)
    masks = [files.labels.read().mask for files in directory.files]
    frames = [frame for frame, mask in zip(directory, masks, strict=True) if mask.any()]
    assert measure_iou_loss(frames, [mask for mask in masks if mask.any()], size) <= 0.005


@pytest.mark.parametrize("size", ["default", "fast"])
def test_the_fp32_stage_holds_the_depth_encoding_and_no_learned_layer(size):
    model = ModelFolder.open(size=size)
    graph = model.graph(model.get_input_size(size), "fp32")
    network = openvino._load_openvino()[1].read_model(graph)
    fp32_names, bf16_names = (
        " ".join(
            operation.get_friendly_name()
            for operation in stage.get_ops()
            if operation.get_type_name() != "Constant" or "weight" in operation.get_friendly_name()
        )
        for stage, _ in openvino._split_by_precision(network, "bf16")
    )
    assert ("depth_encoding" in fp32_names, "depth_encoding" in bf16_names) == (True, False)
    assert (".weight" in fp32_names, ".weight" in bf16_names) == (False, True)


@pytest.mark.parametrize("size", ["default", "fast"])
def test_the_two_stages_together_reproduce_the_reference(size, monkeypatch):
    monkeypatch.setitem(openvino.PRECISION_HINTS, "bf16", "f32")
    model = ModelFolder.open(size=size)
    runner = openvino.OpenVinoRunner(model.graph(model.get_input_size(size), "fp32"), 0, "bf16")
    reference = model.load_reference(model.get_input_size(size))
    assert Backend("openvino", "fp32", "", runner).measure_error(reference) < ERROR_LIMITS["fp32"]


@pytest.mark.skipif("bf16" not in PRECISIONS, reason="this CPU has no BF16")
def test_depth_rounded_to_bf16_is_rejected_in_favour_of_fp32(monkeypatch, caplog):
    monkeypatch.setattr(openvino, "FP32_BOUNDARY_PREFIX", "no tensor has this prefix")
    assert "FP32" in Predictor(backend="openvino", size="fast").backend
    assert "differs from the model's reference" in caplog.text


def test_a_cpu_limited_to_avx2_uses_fp32():
    code = "import dmp_saliency; print(dmp_saliency.Predictor(None, 'openvino', 'fast').backend)"
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert b"FP32" in subprocess.check_output([sys.executable, "-c", code], env=environment)


def measure_reference_error(backend):
    predictor = Predictor(backend=backend)
    return predictor.network.measure_error(predictor.model.load_reference(predictor.input_size))


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_int8_products_do_not_overflow(backend):
    assert measure_reference_error(backend) < 0.25


@pytest.mark.skipif(cpu.has_vnni(), reason="with VNNI, int8 products cannot overflow")
def test_int8_products_overflow_without_the_guard(monkeypatch, tmp_path):
    guarded_error = measure_reference_error("onnxruntime")
    (tmp_path / "cpuinfo").write_text("flags\t: avx2 avx_vnni\n")
    monkeypatch.setattr(cpu, "CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setitem(ERROR_LIMITS, "int8", np.inf)
    assert measure_reference_error("onnxruntime") > 1.5 * guarded_error


def test_without_vnni_openvino_uses_floats_and_auto_prefers_onnx_runtime(monkeypatch, tmp_path):
    (tmp_path / "cpuinfo").write_text("flags\t: fma avx avx2\n")
    monkeypatch.setattr(cpu, "CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(cuda, "MIN_VERSIONS", {})
    assert Predictor(backend="openvino").network.precision == PRECISIONS[0]
    assert Predictor().backend.startswith("onnxruntime (CPU, INT8")
    assert Predictor(size="fast").backend.startswith("openvino")


def test_threads_that_share_a_predictor_get_their_own_results():
    predictor, frames = (
        Predictor(backend="openvino", size="fast"),
        load_nonempty_sample_frames() * 4,
    )

    def predict_probability(frame):
        return predictor.predict(frame.color, frame.depth).probability

    with ThreadPoolExecutor(4) as pool:
        assert np.array_equal(
            list(pool.map(predict_probability, frames)), list(map(predict_probability, frames))
        )


def test_without_openvino_auto_falls_back_and_an_explicit_request_fails(monkeypatch):
    openvino._load_openvino.cache_clear()
    monkeypatch.setattr(cuda, "MIN_VERSIONS", {})
    monkeypatch.setitem(sys.modules, "openvino", None)
    assert Predictor().backend.startswith("onnxruntime")
    with pytest.raises(BackendError, match="OpenVINO cannot be imported"):
        Predictor(backend="openvino")
