"""The predict and extract commands."""

import json
import shutil
import signal
import sys
from dataclasses import asdict

import numpy as np
import pytest
from support import CAMERA, load_nonempty_sample_frames, run_command, write_bag

from dmp_saliency import InputError
from dmp_saliency.io.bag_reader import open_reader
from dmp_saliency.io.bag_writer import BagWriter
from dmp_saliency.io.frame_directory import FrameDirectory
from dmp_saliency.io.images import read_color, write_image
from dmp_saliency.io.labels import count_pseudo_labels, find_labels
from dmp_saliency.io.masks import read_mask
from dmp_saliency.io.messages import (
    decode_color,
    get_stamp_ns,
    make_header_fields,
    make_image_fields,
)
from dmp_saliency.labelling import export
from dmp_saliency.labelling.refinement import refine_instances
from dmp_saliency.outputs.summary import Summary

FRAMES = load_nonempty_sample_frames()[:3]
FAST_MODEL = "--model", "shipped-fast"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def run_predict(output_directory):
    return lambda path, *options: run_command("predict", path, "--out", output_directory, *options)


@pytest.fixture
def run_extract(output_directory):
    return lambda path, *options: run_command("extract", path, "--out", output_directory, *options)


def test_predict_writes_the_predictors_masks_to_files_and_a_bag(
    run_predict, output_directory, tmp_path, predictor
):
    assert not run_predict(write_bag(tmp_path / "input", FRAMES), "--bag")
    with open_reader(output_directory / "bag") as reader:
        messages = [message for *_, message in reader.read_messages(["/saliency/mask"])]
    for frame, message in zip(FRAMES, messages, strict=True):
        expected = predictor.predict(frame.color, frame.depth).mask
        assert np.array_equal(read_mask(output_directory / f"mask/{frame.name}.png"), expected)
        assert np.array_equal(decode_color(message)[..., 0], expected * 255)
        assert get_stamp_ns(message) == frame.stamp


def test_predict_writes_consistent_objects_to_json_and_the_bag(
    run_predict, output_directory, frame_directory
):
    (frame_directory / "intrinsics.json").write_text(json.dumps(asdict(CAMERA)))
    assert not run_predict(frame_directory, "--bag")
    lines = (output_directory / "objects.jsonl").read_text().splitlines()
    summaries = [Summary.from_json(line) for line in lines]
    with open_reader(output_directory / "bag") as reader:
        messages = {
            (topic.split("/")[-1], stamp): message
            for topic, stamp, message in reader.read_messages(reader.message_types)
        }
    assert len(summaries) == 3
    assert any(summary.grasps for summary in summaries)
    for summary in summaries:
        position = messages["target_pose", summary.stamp].pose.position
        expected_position = summary.target.pose[:3, 3]
        assert np.allclose((position.x, position.y, position.z), expected_position, atol=1e-5)
        assert len(messages["grasps", summary.stamp].poses) == len(summary.grasps)
        assert messages["points", summary.stamp].width > 0
        markers = messages["markers", summary.stamp].markers
        box_ids = [marker.id for marker in markers if marker.ns == "objects"]
        assert box_ids == [entry.id for entry in summary.objects if entry.pose is not None]


def test_predict_applies_the_parameter_file(
    run_predict, output_directory, tmp_path, frame_directory
):
    (tmp_path / "parameters.yaml").write_text("saliency:\n  ros__parameters:\n    roi_right: 0.5")
    assert not run_predict(
        frame_directory, "--params-file", tmp_path / "parameters.yaml", *FAST_MODEL
    )
    mask = read_mask(output_directory / "mask/f1.png")
    assert mask[:, :320].any()
    assert not mask[:, 320:].any()


def test_predict_overwrites_only_on_request_and_never_its_input(run_predict, frame_directory):
    assert not run_predict(frame_directory, *FAST_MODEL)
    assert "--overwrite" in run_predict(frame_directory)
    assert "another --out" in run_command(
        "predict", frame_directory, "--out", frame_directory, "--overwrite"
    )


def test_overwrite_deletes_exactly_the_previous_outputs(
    run_predict, output_directory, frame_directory
):
    def overwrite_outputs(*options):
        return run_predict(frame_directory, "--overwrite", *FAST_MODEL, *options)

    def list_files():
        return {str(p.relative_to(output_directory)) for p in output_directory.rglob("[!.]*.*")}

    user_mask = np.ones((2, 2), bool)
    write_image(output_directory / "labels/user.png", user_mask)
    assert not overwrite_outputs("--save", "mask,labels,overlay", "--bag")
    (frame_directory / "RGB/f2.png").unlink()
    (frame_directory / "depth/f2.png").unlink()
    assert not overwrite_outputs("--save", "mask")
    assert list_files() == {"labels/user.png", "mask/f0.png", "mask/f1.png"}
    write_image(output_directory / "mask/f0.png", user_mask)
    assert "f0.png was not written by this command" in overwrite_outputs("--save", "mask")
    assert read_mask(output_directory / "mask/f0.png").shape == user_mask.shape
    assert len(list_files()) == 3


def test_predict_reports_an_invalid_frame_and_continues(
    run_predict, output_directory, frame_directory
):
    (frame_directory / "depth/f1.png").write_bytes(b"corrupt")
    assert "f1.png is not a readable image" in run_predict(frame_directory, *FAST_MODEL)
    assert sorted(path.stem for path in (output_directory / "mask").iterdir()) == ["f0", "f2"]


def test_missing_extra_gives_its_install_command(run_predict, tmp_path, monkeypatch):
    path = write_bag(tmp_path / "input", FRAMES)
    monkeypatch.delitem(sys.modules, "dmp_saliency.io.bag")
    monkeypatch.delitem(sys.modules, "dmp_saliency.io.bag_reader")
    monkeypatch.setitem(sys.modules, "rosbags.typesys", None)
    assert "pip install '.[bags]'" in run_predict(path)


def test_extract_selects_distinct_frames_and_protects_corrections(
    run_extract, output_directory, frame_directory
):
    for role in "RGB", "depth":
        for index in range(4):
            shutil.copy(
                frame_directory / role / "f0.png", frame_directory / role / f"copy{index}.png"
            )
    assert not run_extract(frame_directory, "--count", 3, *FAST_MODEL)
    assert len({frame.color.tobytes() for frame in FrameDirectory(output_directory)}) == 3
    coco = json.loads((output_directory / "drafts.coco.json").read_text())
    assert "Model-labelled" in coco["info"]["description"]
    mask_path = output_directory / "GT/f1.png"
    write_image(mask_path, ~read_mask(mask_path))
    assert count_pseudo_labels(output_directory, find_labels(output_directory).values()) == 2
    assert "corrected labels" in run_extract(frame_directory)


def test_frames_with_repeated_stamps_keep_their_own_files_and_labels(
    run_extract, output_directory, tmp_path
):
    bag, stamps = tmp_path / "input", [10 * 10**9, 12 * 10**9, 10 * 10**9]
    with BagWriter(bag) as writer:
        for record_time, (frame, stamp) in enumerate(zip(FRAMES, stamps, strict=True), 1):
            for topic, image in ("/color", frame.color), ("/depth", frame.depth):
                fields = {"header": make_header_fields(stamp, "camera"), **make_image_fields(image)}
                writer.add_message(topic, "sensor_msgs/msg/Image", record_time * 10**9, fields)
    assert not run_extract(bag, *FAST_MODEL)
    names = [str(stamps[0]), str(stamps[1]), f"{stamps[0]}_2"]
    for name, frame in zip(names, FRAMES, strict=True):
        assert np.array_equal(read_color(output_directory / f"RGB/{name}.png"), frame.color)
    pytest.importorskip("jinja2")
    options = "--labels", output_directory, "--require", "labelled_frames==3", "--fail-under", 0.99
    assert not run_command("eval", bag, "--out", tmp_path / "report", *options, *FAST_MODEL)


def test_extract_writes_no_intrinsics_that_fit_only_some_frames(
    run_extract, output_directory, frame_directory, caplog
):
    cameras = {f"f{n}": {"cam_K": [500 + n, 0, 320, 0, 500, 240, 0, 0, 1]} for n in range(3)}
    (frame_directory / "scene_camera.json").write_text(json.dumps(cameras))
    assert not run_extract(frame_directory, *FAST_MODEL)
    assert not (output_directory / "intrinsics.json").exists()
    assert "intrinsics differ" in caplog.text


def test_corrected_labelme_file_supersedes_the_mask_images(
    run_extract, output_directory, frame_directory
):
    assert not run_extract(frame_directory, "--count", 1)
    ((name, label_files),) = find_labels(output_directory).items()
    path, original = output_directory / f"RGB/{name}.json", label_files.read()
    content = json.loads(path.read_text())
    content["shapes"] += [{"label": "robot", "points": [[5, 5], [0, 0]], "shape_type": "rectangle"}]
    path.write_text(json.dumps(content, indent=2))
    corrected = find_labels(output_directory)[name].read()
    assert np.count_nonzero(corrected.never) == 36
    assert np.mean((corrected.instances == original.instances)[original.mask]) > 0.93
    write_image(output_directory / f"GT/{name}.png", ~original.mask)
    with pytest.raises(InputError, match="both hold corrected labels"):
        find_labels(output_directory)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_interrupted_extract_leaves_no_files(
    run_extract, tmp_path, frame_directory, monkeypatch, signal_number
):
    signal.signal(signal_number, signal.SIG_DFL)  # nohup ignores SIGHUP
    monkeypatch.setattr(export, "find_polygons", lambda _: signal.raise_signal(signal_number))
    assert run_extract(frame_directory, *FAST_MODEL)
    assert list(tmp_path.iterdir()) == [frame_directory]


def test_extract_removes_a_stale_staging_directory(run_extract, output_directory, frame_directory):
    (output_directory / ".unfinished-1/RGB").mkdir(parents=True)
    assert not run_extract(frame_directory, "--count", 1, *FAST_MODEL)
    assert not list(output_directory.glob(".*"))


def test_refinement_uses_only_masks_that_overlap_the_pseudo_label():
    labels = np.zeros((40, 60), int)
    labels[5:25, 5:25], labels[30:36, 40:50] = 1, 2
    shifted_mask = np.roll(labels == 1, 2, axis=1)

    class StubSam:
        def predict_masks(self, color, boxes):
            assert boxes == [[5, 5, 25, 25], [40, 30, 50, 36]]
            return [shifted_mask, np.ones_like(labels, bool)]

    expected = shifted_mask + 2 * (labels == 2)
    assert np.array_equal(refine_instances(None, labels, StubSam()), expected)
    assert not refine_instances(None, labels * 0, StubSam()).any()


def test_refinement_without_its_extra_writes_nothing(
    run_extract, output_directory, frame_directory, monkeypatch
):
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert "'.[sam]'" in run_extract(frame_directory, "--sharpen")
    assert not output_directory.exists()
