import io
import json
import os
import shutil
import subprocess
import sys
import tarfile

import cv2
import numpy as np
import pytest
from support import FORMAT_1, ROOT, load_sample_frames, read_ground_truth_mask

from dmp_saliency import BackendError, InputError, ModelError, Pipeline, Predictor
from dmp_saliency.evaluation.overlap import compute_overlap
from dmp_saliency.inference.backends.base import Backend
from dmp_saliency.inference.backends.onnxruntime import open_onnxruntime
from dmp_saliency.inference.instances.parameters import HeuristicParameters
from dmp_saliency.inference.model_folder import SHIPPED_MODELS, ModelFolder
from dmp_saliency.inference.reference_check import ERROR_LIMITS

FORMAT_2_COMMIT = "f793aa6"


def measure_sample_iou(predict):
    return np.mean(
        [
            compute_overlap(predict(f).mask, read_ground_truth_mask(f)).iou
            for f in load_sample_frames()
        ]
    )


@pytest.mark.parametrize(("size", "min_iou"), [("default", 0.86), ("fast", 0.62)])
def test_score_on_rendered_frames(size, min_iou):
    predictor = Predictor(size=size)
    assert measure_sample_iou(lambda f: predictor.predict(f.color, f.depth)) >= min_iou


def test_colour_alone_gives_a_usable_mask(predictor):
    assert measure_sample_iou(lambda f: predictor.predict(f.color, f.depth * 0)) >= 0.5


def test_a_portrait_frame_gives_the_transposed_result(predictor, frame):
    landscape = predictor.predict(frame.color, frame.depth)
    portrait = predictor.predict(frame.color.swapaxes(0, 1), frame.depth.T)
    assert compute_overlap(portrait.mask.T, landscape.mask).iou > 0.97
    assert np.abs(portrait.boundary.T - landscape.boundary).mean() < 0.01
    assert np.abs(portrait.embedding.swapaxes(1, 2) - landscape.embedding).mean() < 0.1


@pytest.mark.parametrize("invalid", [0, np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_metres_give_the_mask_of_millimetres(predictor, frame, dtype, invalid):
    metres = np.where(frame.depth > 0, frame.depth / 1000, invalid).astype(dtype)
    expected = predictor.predict(frame.color, frame.depth).mask
    assert np.array_equal(predictor.predict(frame.color, metres).mask, expected)


@pytest.mark.parametrize("size", [(3, 2), (333, 517), (1280, 720), (2048, 1536)])
def test_results_have_the_frames_size(predictor, frame, size):
    color = cv2.resize(frame.color, size)
    result = predictor.predict(
        color, cv2.resize(frame.depth, size, interpolation=cv2.INTER_NEAREST)
    )
    assert result.mask.shape == result.probability.shape == size[::-1]
    assert (result.mask.dtype, result.probability.dtype) == (bool, np.float32)


def test_invalid_arrays_are_refused_with_the_cause(predictor, frame):
    for color, depth, cause in [
        (frame.color / 255, frame.depth, "uint8"),
        (frame.color[..., 0], frame.depth, "HxWx3"),
        (frame.color, frame.depth.astype(np.uint8), "uint16 millimetres"),
        (frame.color, frame.depth[::2], "registered"),
        (frame.color, frame.depth.astype(np.float32), "looks like millimetres"),
    ]:
        with pytest.raises(InputError, match=cause):
            predictor.predict(color, depth)


def test_nan_from_the_backend_raises_instead_of_giving_an_empty_mask(predictor, frame, monkeypatch):
    outputs = {"probability": np.full((2, 4, 4), np.nan, np.float32)}
    monkeypatch.setattr(Backend, "run", lambda *_: outputs)
    with pytest.raises(BackendError, match="NaN or infinite values in 'probability'"):
        predictor.predict(frame.color, frame.depth)


def test_damaged_model_directories_are_refused_with_the_cause(tmp_path):
    with pytest.raises(ModelError, match="not a model directory"):
        Predictor(tmp_path)
    model = shutil.copytree(SHIPPED_MODELS["shipped-fast"], tmp_path / "model")
    for graph in model.glob("*.onnx"):
        os.truncate(graph, 1000)
    with pytest.raises(ModelError, match=r"\.onnx is truncated"):
        Predictor(model)
    (model / "model.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ModelError, match="format 99"):
        Predictor(model)


@pytest.mark.parametrize("size", ["default", "fast"])
def test_the_depth_unit_leaves_the_reference_check_a_wide_margin(size):
    model = ModelFolder.open(size=size)
    backend = open_onnxruntime(model, model.get_input_size(size), 0, ["fp32"])
    reference = model.load_reference(model.get_input_size(size))
    for unit in 1, 0.7, 3:
        rescaled = reference._replace(depth=reference.depth * np.float32(unit))
        assert backend.measure_error(rescaled) < ERROR_LIMITS["fp32"] / 10


def test_the_shipped_models_take_at_most_40_mb():
    paths = [path for directory in SHIPPED_MODELS.values() for path in directory.iterdir()]
    assert sum(path.stat().st_size for path in paths) <= 40e6


def test_the_manifest_sets_the_instance_decoders_parameters(tmp_path, frame):
    model = shutil.copytree(FORMAT_1, tmp_path / "model")
    manifest = json.loads((model / "model.json").read_text())
    manifest["threshold"] = 1e-6  # this tiny model is untrained
    qualities = []
    for bias in -100, 100:
        manifest["instance_decoder"] = {"quality_bias": bias}
        (model / "model.json").write_text(json.dumps(manifest))
        objects = Pipeline(segmenter=Predictor(model)).process(frame).objects
        qualities.append({round(item.mask_quality, 3) for item in objects})
    assert qualities == [{0}, {1}]


def test_a_model_directory_of_format_1_runs(frame):
    predictor = Predictor(FORMAT_1)
    assert predictor.predict(frame.color, frame.depth).boundary.shape == (32, 32)
    assert predictor.model.decoder_parameters == HeuristicParameters()


@pytest.mark.parametrize("name", ["default", "fast"])
def test_a_model_directory_of_format_2_runs(tmp_path, frame, name):
    command = ["git", "-C", ROOT, "archive", f"{FORMAT_2_COMMIT}:dmp_saliency/models/{name}"]
    archive = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if archive is None or archive.returncode:
        pytest.skip(f"the git history does not hold commit {FORMAT_2_COMMIT}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for member in files:
            (tmp_path / member.name).write_bytes(files.extractfile(member).read())
    predictor = Predictor(tmp_path)
    assert predictor.model.format_version == 2
    assert predictor.model.decoder_parameters == HeuristicParameters()
    analysis = Pipeline(segmenter=predictor).process(frame)
    assert compute_overlap(analysis.labels > 0, read_ground_truth_mask(frame)).iou > 0.5


def test_the_runtime_loads_neither_torch_nor_ros_and_turns_telemetry_off():
    code = (
        "import os, sys, dmp_saliency.cli; dmp_saliency.Predictor();"
        "dmp_saliency.Predictor(backend='onnxruntime');"
        "forbidden = {'torch', 'rclpy', 'openvino_telemetry', 'openvino.tools.ovc'};"
        "print(forbidden & set(sys.modules), os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment) == b"set() 1\n"
