import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import yaml
from support import FORMAT_1, ROOT, run_command

from dmp_saliency import ModelError, Predictor
from dmp_saliency.frame import convert_depth_to_metres
from dmp_saliency.inference.backends.onnxruntime import OnnxRuntimeRunner
from dmp_saliency.inference.model_folder import ModelFolder
from dmp_saliency.io.images import read_color, read_grey, write_image
from dmp_training import cli
from dmp_training.config.recipe_file import load_stages
from dmp_training.engine import averaging, objective, schedule
from dmp_training.engine.module import SaliencyModule
from dmp_training.engine.weights import load_checkpoint, load_network
from dmp_training.model.dmp import compute_walk_endpoints
from dmp_training.model.walks import record_walks

TINY_RECIPE = {
    "start_from": "random",
    "train": {"a": {"path": "frames", "repeat": 2}},
    "validation": {"b": {"path": "frames"}},
    "sizes": [[64, 64]],
    "epochs": 3,
    "precision": "32-true",
    "optimiser": {"batch_size": 3},
    "export": {"sizes": {"default": [96, 64]}},
}
INSTANCE_HEAD = "network={embedding: 4, proposal_count: 8, proposal_width: 32}"


def run_training_command(*arguments):
    return run_command(*arguments, main=cli.main)


@pytest.fixture
def recipe_path(tmp_path, frame_directory):
    for mask_path in (frame_directory / "GT").iterdir():
        columns = np.arange(640) // 160 + 1
        instances = (read_grey(mask_path) > 0) * columns
        write_image(frame_directory / "instances" / mask_path.name, instances.astype(np.uint16))
    (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(TINY_RECIPE))
    return tmp_path / "tiny.yaml"


@pytest.fixture
def run_fit(recipe_path, tmp_path):
    """Return a function that trains into a named directory, and returns the error or None."""

    def fit_into(name, *overrides):
        options = [word for override in overrides for word in ("--set", override)]
        directories = "--data", tmp_path, "--out", tmp_path / name
        return run_training_command("fit", recipe_path, *directories, *options)

    return fit_into


def load_state(location):
    return load_network(location)[0].state_dict()


def compute_outputs(network, color, depth):
    color_input = torch.tensor(color).permute(2, 0, 1)[None]
    with torch.no_grad():
        outputs = network.eval().compute_graph_outputs(color_input, torch.tensor(depth)[None, None])
    return {name: batch.numpy() for name, batch in outputs.items()}


@pytest.mark.parametrize(
    "path", sorted((ROOT / "training/recipes").glob("*.yaml")), ids=lambda path: path.name
)
def test_recipes_are_valid(path):
    assert load_stages(path)


@pytest.mark.parametrize(
    ("overrides", "expected_error"),
    [
        (
            ["optimiser.learning_rat=1"],
            "optimiser: there is no key 'learning_rat'; the nearest is 'learning_rate'",
        ),
        (["optimiser.learning_rate=.inf"], "learning_rate: Input should be a finite number"),
        (["calibrate=true", "validation={}"], "needs at least one source in validation"),
        (["network.proposal_count=8"], "not embedding=0"),
        (["train.a.replay=true"], "need trained weights, not start_from=random"),
        (["start_from=shipped-fast", "network.channels=32"], "channels"),
        (["teacher=shipped-fast"], "must have a ViT"),
    ],
)
def test_invalid_recipe_is_rejected_by_name(run_fit, overrides, expected_error):
    assert expected_error in run_fit("run", *overrides)


def test_killed_run_resumes_to_identical_weights(run_fit, tmp_path, monkeypatch):
    monkeypatch.setattr(averaging, "SNAPSHOT_INTERVAL_STEPS", 1)
    options = INSTANCE_HEAD, "averaging.last_fraction=0.9", "augmentation.wrong_plane=0.5"
    assert not run_fit("complete", *options)
    training_step = SaliencyModule.training_step

    def fail_at_step_3(self, batch, batch_index):
        if self.global_step == 3:
            raise RuntimeError("killed")
        return training_step(self, batch, batch_index)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="killed"):  # noqa: PT012
        patch.setattr(SaliencyModule, "training_step", fail_at_step_3)
        run_fit("resumed", *options)
    assert not run_fit("resumed", *options)
    for name in "last.ckpt", "final.ckpt":
        expected, actual = (load_state(tmp_path / run / name) for run in ("complete", "resumed"))
        torch.testing.assert_close(actual, expected, atol=0, rtol=0)
    assert (tmp_path / "resumed/best.ckpt").exists()
    assert list((tmp_path / "resumed/curves").glob("events.*"))
    assert "differs in seed" in run_fit("resumed", *options, "seed=5")
    write_image(tmp_path / "frames/GT/f0.png", np.zeros((480, 640), bool))
    assert "differs in its frames or labels" in run_fit("resumed", *options)


def test_result_is_the_mean_of_late_weights_blended_with_the_initial_ones(
    run_fit, tmp_path, monkeypatch
):
    monkeypatch.setattr(averaging, "SNAPSHOT_INTERVAL_STEPS", 1)
    biases = []

    def record_bias(module, *_):
        biases.append(module.network.head.bias.detach().clone())

    monkeypatch.setattr(SaliencyModule, "on_train_batch_end", record_bias)
    settings = "averaging={last_fraction: 0.4, initial_weight: 0.25}"
    assert not run_fit("run", "start_from=shipped-fast", "optimiser.schedule=constant", settings)
    assert len(biases) == 6
    expected = 0.25 * load_state("shipped-fast")["head.bias"] + 0.75 * sum(biases[3:]) / 3
    torch.testing.assert_close(load_state(tmp_path / "run")["head.bias"], expected)


def test_time_limit_ends_the_schedule_and_completes_the_run(run_fit, tmp_path, monkeypatch, capsys):
    clock = count(step=20)
    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    options = "epochs=50", "train.a.repeat=10", "max_minutes=0.99", "averaging.last_fraction=0.1"
    assert not run_fit("run", *options)
    checkpoint = load_checkpoint(tmp_path / "run/last.ckpt")
    assert checkpoint["global_step"] == 4
    (group, _) = checkpoint["optimizer_states"][0]["param_groups"]
    assert group["lr"] < group["initial_lr"] / 2
    assert not run_fit("run", *options)
    assert "complete already" in capsys.readouterr().out


@pytest.mark.parametrize("steps", ["epochs=3", "train.a.repeat=1"], ids=["weights", "outputs"])
def test_diverged_run_fails_by_name_and_stays_failed(run_fit, capsys, steps):
    options = "start_from=shipped-fast", "epochs=1", "optimiser.schedule=constant", steps
    for _ in range(2):
        error = run_fit("run", *options, "optimiser.learning_rate=1.0e+6")
        assert "NaN or infinity" in error
        assert "learning_rate" in error
    assert "Next" not in capsys.readouterr().out


def test_checkpoint_with_nan_weights_is_rejected(tmp_path):
    checkpoint = load_checkpoint(FORMAT_1.parent / "run/last.ckpt")
    checkpoint["state_dict"]["network.head.bias"][0] = torch.nan
    torch.save(checkpoint, tmp_path / "last.ckpt")
    with pytest.raises(ModelError, match=r"NaN or infinity in head\.bias"):
        load_network(tmp_path)


def test_suggested_command_survives_the_shell(run_fit, tmp_path, capsys):
    name = "cell's 2; echo $HOME"
    assert not run_fit(name, "epochs=1")
    assert shlex.split(capsys.readouterr().out.rpartition("Next: ")[2])[2] == str(tmp_path / name)


@pytest.mark.parametrize(
    "location", [FORMAT_1, FORMAT_1.parent / "run/last.ckpt"], ids=["model", "checkpoint"]
)
def test_release_0_1_0_weights_load_and_fine_tune(run_fit, tmp_path, frame, location):
    reference = ModelFolder.open(FORMAT_1).load_reference((64, 64))
    outputs = compute_outputs(load_network(location)[0], reference.color, reference.depth)
    assert np.abs(outputs["probability"][0] - reference.outputs["probability"]).max() < 2e-3
    assert not run_fit("run", f"start_from={location}", "epochs=1")
    assert not run_training_command("export", tmp_path / "run", "--out", tmp_path / "model")
    assert Predictor(tmp_path / "model").predict(frame.color, frame.depth).mask.shape == (480, 640)


def test_release_0_1_0_run_resumes(frame_directory, tmp_path):
    shutil.copytree(FORMAT_1.parent / "run", tmp_path / "run")
    checkpoint = load_checkpoint(tmp_path / "run/last.ckpt")
    checkpoint["epoch"] = 0  # simulates a run that was stopped early
    checkpoint["loops"]["fit_loop"]["epoch_progress"] = {
        scope: {"ready": 1, "started": 1, "processed": 1, "completed": 0}
        for scope in ("total", "current")
    }
    torch.save(checkpoint, tmp_path / "run/last.ckpt")
    options = "--data", tmp_path, "--out", tmp_path / "run"
    assert not run_training_command("fit", FORMAT_1.parent / "recipe.yaml", *options)
    assert load_checkpoint(tmp_path / "run/last.ckpt")["global_step"] > checkpoint["global_step"]


def test_student_learns_from_the_teacher_and_stores_only_itself(run_fit, tmp_path):
    options = "teacher=shipped", "epochs=1", "sizes=[[192, 128]]", "train.a.views=1", INSTANCE_HEAD
    assert not run_fit("weight_1", *options)
    assert not run_fit("weight_3", *options, "loss.teacher=3")
    first, second = (load_state(tmp_path / name) for name in ("weight_1", "weight_3"))
    assert not any(".vit." in name for name in first)
    assert not torch.equal(first["head.weight"], second["head.weight"])


def test_replayed_frames_take_the_initial_networks_output_as_target(run_fit, monkeypatch):
    errors, compute_mask_loss = [], objective.compute_mask_loss

    def record_error(logits, target, *arguments):
        probability = torch.nn.functional.interpolate(
            logits.final.detach().sigmoid(), target.shape[2:], mode="bilinear"
        )
        errors.append((probability - target).abs().flatten(1).amax(1))
        return compute_mask_loss(logits, target, *arguments)

    monkeypatch.setattr(objective, "compute_mask_loss", record_error)
    sources = "train={a: {path: frames}, b: {path: frames, replay: true}}"
    optimiser = "optimiser={batch_size: 6, freeze_batch_norm: true}"
    assert not run_fit("run", "start_from=shipped-fast", "epochs=1", sources, optimiser)
    assert (errors[0] < 1e-3).sum() == 3


def test_vit_is_trained_with_layer_wise_decay(run_fit, tmp_path):
    optimiser = (
        "optimiser={name: nmuon, batch_size: 3, schedule: constant, "
        "vit_learning_rate: 0.001, vit_layer_decay: 0.5}"
    )
    options = "start_from=shipped", "epochs=1", "train.a.repeat=1", "loss.mirror=0.2"
    assert not run_fit("run", *options, optimiser)
    initial, trained = load_state("shipped"), load_state(tmp_path / "run")
    steps = [
        (trained[name] - initial[name]).abs().max()
        for name in (f"encoder.vit.model.blocks.{index}.mlp.fc1.weight" for index in (11, 10, 5))
    ]
    # The size of Adam's first step depends on the learning rate alone.
    assert 0.001 <= steps[0] < 0.002
    assert [steps[0] / steps[1], steps[0] / steps[2]] == pytest.approx([2, 64], rel=0.02)


def test_stage_starts_from_the_previous_result_and_inherits_its_thresholds(
    run_fit, recipe_path, tmp_path
):
    stages = [
        {"epochs": 1, "export.threshold": 0.999, "calibrate": True},
        {"epochs": 1, "optimiser.learning_rate": 1e-12, "seed": 1},
    ]
    recipe_path.write_text(yaml.safe_dump({**TINY_RECIPE, "stages": stages}))
    assert not run_fit("run", "start_from=shipped-fast")
    first, second = (load_state(tmp_path / name)["head.weight"] for name in ("run/stage1", "run"))
    torch.testing.assert_close(first, second)
    *earlier, first_stage, second_stage = load_network(tmp_path / "run")[1]
    assert earlier == load_network("shipped-fast")[1]
    assert first_stage["export"]["threshold"] == second_stage["export"]["threshold"] <= 0.7


def test_fine_tuned_export_matches_pytorch(run_fit, tmp_path, frame, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    options = "start_from=shipped", "epochs=1", "averaging.initial_weight=0.4"
    assert not run_fit("run", *options, "optimiser.learning_rate=0.0001")
    export_arguments = "export", tmp_path / "run", "--out", tmp_path / "model"
    assert not run_training_command(*export_arguments)
    assert "not empty" in run_training_command(*export_arguments)
    history = json.loads((tmp_path / "model/model.json").read_text())["history"]
    assert history[:-1] == load_network("shipped")[1]

    color = np.ascontiguousarray(frame.color[:448:7, :576:6])
    depth = convert_depth_to_metres(np.ascontiguousarray(frame.depth[:448:7, :576:6]))
    expected = compute_outputs(load_network(tmp_path / "model")[0], color, depth)
    model = ModelFolder.open(tmp_path / "model")
    runner = OnnxRuntimeRunner(model.graph((96, 64), "fp32"), 1)
    outputs = runner.run({"color": color[None], "depth": depth[None]})
    assert outputs.keys() == expected.keys()
    assert np.abs(outputs["probability"] - expected["probability"]).max() < 2e-3
    assert model.files["encoder.npz"] == ModelFolder.open("shipped").files["encoder.npz"]


def test_test_sets_must_be_disjoint_and_are_scored(run_fit, tmp_path, capsys):
    shutil.copytree(tmp_path / "frames", tmp_path / "copy")
    assert "both train and test" in run_fit("run", "test={c: {path: copy}}")
    (tmp_path / "train.txt").write_text("f0\r\nf1.png\r\n\r\n", "utf-8-sig")
    (tmp_path / "test.txt").write_text("f2")
    splits = "train.a.split=train.txt", "test={c: {path: frames, split: test.txt}}"
    assert not run_fit("run", "epochs=1", *splits)
    name, *metrics = capsys.readouterr().out.splitlines()[-1].split()
    assert (name, len(metrics)) == ("c", 4)


def test_invalid_files_are_named_before_training(run_fit, frame_directory, tmp_path):
    (frame_directory / "RGB/f0.png").write_bytes(b"nonsense")
    write_image(frame_directory / "GT/f2.png", np.zeros((5, 5), bool))
    error = run_fit("run")
    assert "f0.png is not a readable image" in error
    assert "2 frames cannot be used" in error
    assert "GT/f2.png" in error
    assert not (tmp_path / "run").exists()


def test_two_processes_train_under_torchrun(recipe_path, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"),
        *("--master-addr=127.0.0.1", f"--master-port={port}"),
        *("-m", "dmp_training", "fit", recipe_path, "--data", tmp_path, "--out", tmp_path / "run"),
        *("--set", INSTANCE_HEAD, "--set", "averaging.last_fraction=0.5", "--set", "max_minutes=9"),
    ]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(command, env=environment, check=True, timeout=300)
    # One process would take two steps per epoch.
    assert load_checkpoint(tmp_path / "run/last.ckpt")["global_step"] == 3


def test_shipped_walks_are_learned_and_can_be_drawn(frame_directory, frame, tmp_path):
    walks = record_walks(load_network("shipped")[0], frame.color, frame.depth, (384, 288))
    assert len(walks) == 4
    for offsets in walks.values():
        endpoints = compute_walk_endpoints(offsets)
        is_inside = ((endpoints > -1) & (endpoints < torch.tensor(offsets.shape[:1:-1]))).all(-1)
        assert offsets.std(dim=(2, 3)).mean() > 0.1
        assert is_inside.float().mean() > 0.5
    images = frame_directory / "RGB/f1.png", frame_directory / "depth/f1.png"
    output_path = tmp_path / "walks.png"
    assert not run_training_command("walks", *images, "--pixel", 320, 240, "--out", output_path)
    assert read_color(output_path).shape == (480, 640, 3)
