"""The doctor and benchmark commands."""

import shutil
from unittest import mock

from support import FORMAT_1, run_command

from dmp_saliency import Predictor
from dmp_saliency.cli.benchmark import SWEEP_CASES
from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.backends.tensorrt import cuda
from dmp_saliency.inference.model_folder import SHIPPED_MODELS


def test_doctor_passes_a_valid_installation_and_fails_a_corrupt_model(tmp_path, capsys):
    assert not run_command("doctor")
    assert "reproduces the reference output" in capsys.readouterr().out
    model = shutil.copytree(SHIPPED_MODELS["shipped-fast"], tmp_path / "model")
    (model / "weights.npz").write_bytes(b"")
    assert run_command("doctor", "--model", model) == 1
    assert "weights.npz is truncated" in capsys.readouterr().out


def test_doctor_reports_a_runtime_that_aborts(tmp_path, monkeypatch, capsys):
    (tmp_path / "onnxruntime.py").write_text("import os; os._exit(134)")
    monkeypatch.syspath_prepend(tmp_path)
    assert run_command("doctor", "--model", "shipped-fast") == 1
    assert "onnxruntime crashed" in capsys.readouterr().out


def test_unused_gpu_fails_doctor_and_warns(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cuda, "DEVICE_FILES", [tmp_path])
    monkeypatch.setattr(cuda, "MIN_VERSIONS", {"absent_module": (1, 0)})
    assert run_command("doctor", "--model", "shipped-fast") == 1
    assert "FAIL  GPU      TensorRT cannot be imported" in capsys.readouterr().out
    assert "TensorRT cannot be imported" in Predictor(size="fast").network.warning
    assert not Predictor(backend="onnxruntime", size="fast").network.warning


def test_benchmark_lists_the_baseline_for_each_backend(capsys):
    baseline_path = FORMAT_1 / "64x64.fp32.onnx"
    assert not run_command("benchmark", "--turns", 1, "--against", baseline_path)
    table = capsys.readouterr().out
    assert baseline_path.name in table
    backend_count = table.count("default (384x288): frame to mask")
    assert backend_count >= 1
    assert table.count(baseline_path.name) == backend_count
    assert table.count("frame to mask") == 2 * backend_count


def test_sweep_times_every_output_for_each_object_count(capsys):
    assert not run_command("benchmark", "--sweep", "--turns", 1, "--model", "shipped-fast")
    rows = {line.split()[0]: line.split()[1:] for line in capsys.readouterr().out.splitlines()}
    assert {"mask", "labels", "points", "all"} <= set(rows)
    assert list(map(int, rows["objects"][1:])) == [count for _, _, count in SWEEP_CASES]


def test_replay_runs_the_network_once_per_frame(frame_directory, capsys):
    with mock.patch.object(
        OnnxRuntimeRunner, "run", autospec=True, side_effect=OnnxRuntimeRunner.run
    ) as run:
        arguments = "--model", "shipped-fast", "--backend", "onnxruntime", "--turns", 1
        assert not run_command("benchmark", "--replay", frame_directory, *arguments)
    assert run.call_count == 1 + 3  # the reference, and three frames
    table = capsys.readouterr().out
    assert all(row in table for row in ("frame to mask", "the target's grasp", "all outputs"))
