"""The metrics, and the eval command."""

import json
import re
import shutil
from functools import partial

import cv2
import numpy as np
import pytest
from support import (
    CAMERA,
    ROOT,
    StubPipeline,
    create_box_scene,
    load_nonempty_sample_frames,
    read_ground_truth_mask,
    run_command,
    write_bag,
)

from dmp_saliency import Frame, InputError
from dmp_saliency.evaluation.metrics import METRICS
from dmp_saliency.evaluation.objects import score_objects, score_target
from dmp_saliency.evaluation.overlap import compute_overlap
from dmp_saliency.evaluation.plane_removal import PlaneRemoval
from dmp_saliency.evaluation.requirements import Requirement
from dmp_saliency.evaluation.sod_metrics import SodMetrics
from dmp_saliency.evaluation.stability import measure_stability
from dmp_saliency.evaluation.static_scene import is_scene_static
from dmp_saliency.io.images import write_image
from dmp_saliency.io.labels import GroundTruth
from dmp_saliency.io.masks import read_mask
from dmp_saliency.observation import Observation

sod = pytest.importorskip("py_sod_metrics")

FRAMES = load_nonempty_sample_frames()[:3]
PUBLISHED_KEYS = (
    "mae", "f_max", "f_mean", "f_adaptive", "e_max", "e_mean", "e_adaptive", "s_measure",
    "f_weighted",
)  # fmt: skip
LEFT_BOX, RIGHT_BOX = (100, 160, 100, 140, 0.95), (300, 340, 400, 430, 0.95)
FAST_MODEL = "--size", "fast"


@pytest.fixture
def run_eval(tmp_path):
    """Returns the command's error message, or None."""
    return partial(run_command, "eval", "--out", tmp_path / "output", "--overwrite")


@pytest.fixture
def compute_metrics(run_eval, tmp_path):
    def run_and_read_metrics(*arguments):
        assert not run_eval(*arguments)
        return json.loads((tmp_path / "output/metrics.json").read_text())

    return run_and_read_metrics


def parse_label_row(digits):
    return np.array([list(digits)], int)


@pytest.mark.parametrize(
    ("digits", "expected"),
    [
        ("0222211000", {"instance_f": 1, "boundary_f": 1, "above_75": 1, "found": 2}),
        ("0111111000", {"instance_f": 8 / 12, "above_75": 0.5, "merged": 2}),
        ("0123455000", {"instance_f": 6 / 12, "above_75": 0.5, "found": 1, "split": 1}),
        ("0111100033", {"instance_f": 8 / 12, "found": 1, "missed": 1, "phantom": 1}),
        ("0000000000", {"instance_f": 0, "boundary_f": 0, "missed": 2}),
    ],
)
def test_object_scores(digits, expected):
    labels, true_labels = (parse_label_row(row).repeat(20, 1) for row in (digits, "0555599000"))
    scores = score_objects(labels, true_labels)
    expected = dict.fromkeys(("found", "missed", "merged", "split", "phantom"), 0) | expected
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


def test_boundary_f_tolerates_only_a_small_offset():
    true_labels = np.pad(np.ones((100, 100), int), 190)
    assert score_objects(np.roll(true_labels, (2, 2), (0, 1)), true_labels)["boundary_f"] == 1
    assert score_objects(np.roll(true_labels, (8, 8), (0, 1)), true_labels)["boundary_f"] < 0.1


@pytest.mark.parametrize(
    ("digits", "expected"),
    [
        ("11110000000000", {"target_whole": 1, "target_never": 0}),
        ("11111111000000", {"target_whole": 0, "target_never": 0}),
        ("00000000000000", {"target_whole": 0, "target_never": 0}),
        ("00000000111000", {"target_never": 0}),
        ("00000000000111", {"target_whole": 0, "target_never": 1}),
    ],
)
def test_target_scores(digits, expected):
    ids, ignore, distractors = map(
        parse_label_row, ("11112222000000", "00000000111000", "00000000000111")
    )
    ground_truth = GroundTruth(ids > 0, ids, ignore > 0, distractors > 0)
    assert score_target(parse_label_row(digits) > 0, ground_truth) == expected


def test_object_on_ignored_pixels_is_not_a_false_positive():
    labels, true_labels, ignore = map(parse_label_row, ("11112222", "11110000", "00001110"))
    assert score_objects(labels, true_labels)["phantom"] == 1
    assert score_objects(labels, true_labels, ignore > 0)["phantom"] == 0


def create_observation(color, depth, pose=None):
    return Observation.from_frame(Frame("", color, depth, CAMERA, pose=pose), 0.001)


def test_sensor_noise_and_exposure_leave_a_scene_static(frame):
    rng = np.random.default_rng(0)
    color = np.clip(frame.color + rng.normal(10, 6, frame.color.shape), 0, 255).astype(np.uint8)
    depth = np.rint(frame.depth + rng.normal(0, 3, frame.depth.shape)) * (frame.depth > 0)
    depth[rng.random(depth.shape) < 0.1] = 0
    previous = create_observation(frame.color, frame.depth)
    assert is_scene_static(previous, create_observation(color, depth.astype(np.uint16)))


@pytest.mark.parametrize("change", ["colour", "depth", "pose"])
def test_small_change_makes_a_scene_dynamic(change):
    color, depth = np.full((480, 640, 3), 99, np.uint8), np.full((480, 640), 700, np.uint16)
    pose = np.eye(4)
    previous = create_observation(color, depth, pose.copy())
    # A 24-pixel square is a 3 cm object at this depth.
    color[203:227, 301:325] += np.uint8(40 * (change == "colour"))
    depth[203:227, 301:325] -= np.uint16(20 * (change == "depth"))
    pose[0, 3] += 0.005 * (change == "pose")
    assert not is_scene_static(previous, create_observation(color, depth, pose))


def test_jitter_is_the_displacement_of_the_results_in_a_static_scene():
    """One long bar is segmented at two positions, 6 pixels or 10 mm apart."""
    _, depth = create_box_scene((100, 130, 100, 400, 0.95))
    previous, current = (
        StubPipeline().process_arrays(create_box_scene((100, 130, left, left + 90, 0))[0], depth)
        for left in (200, 206)
    )
    metrics = measure_stability(previous, current)
    grasp_offset = current.target_grasp.pose[:3, 3] - previous.target_grasp.pose[:3, 3]
    assert (metrics["id_switches"], metrics["target_switches"]) == (0, 0)
    assert metrics["pose_jitter_mm"] == pytest.approx(10, abs=1)
    assert metrics["grasp_jitter_mm"] == pytest.approx(1000 * np.linalg.norm(grasp_offset))
    assert metrics["grasp_jitter_mm"] > 5


def test_switches_are_counted_only_in_a_static_scene():
    previous, stub = StubPipeline().process_boxes(LEFT_BOX, RIGHT_BOX), StubPipeline()
    assert measure_stability(previous, stub.process_boxes(RIGHT_BOX)) == {}
    metrics = measure_stability(previous, stub.process_boxes(LEFT_BOX, RIGHT_BOX))
    assert metrics["id_switches"] == 2
    previous = stub.process_boxes(LEFT_BOX, RIGHT_BOX)
    stub.pipeline.skip()
    metrics = measure_stability(previous, stub.process_boxes(LEFT_BOX, RIGHT_BOX))
    assert metrics == {"id_switches": 0, "target_switches": 1}


@pytest.mark.filterwarnings("ignore:This class will be removed")
def test_sod_metrics_equal_pysodmetrics():
    rng, metrics = np.random.default_rng(0), SodMetrics()
    oracles = [sod.MAE(), sod.Smeasure(), sod.Fmeasure(), sod.Emeasure(), sod.WeightedFmeasure()]
    masks = [read_ground_truth_mask(frame)[::3, ::3].copy() for frame in FRAMES]
    for true_mask in [*masks, np.zeros_like(masks[0]), np.ones_like(masks[0])]:
        blurred = cv2.GaussianBlur(np.roll(true_mask, 3) * np.float32(200), (0, 0), 2)
        probability = (blurred + rng.uniform(5, 40, true_mask.shape)).astype(np.uint8)
        metrics.add_frame(probability, true_mask)
        for oracle in oracles:
            oracle.step(probability, true_mask * np.uint8(255))
    results = {key: value for oracle in oracles for key, value in oracle.get_results().items()}
    expected = {"mae": results["mae"], "s_measure": results["sm"], "f_weighted": results["wfm"]}
    for name in "fe":
        curve, adaptive = results[f"{name}m"]["curve"], results[f"{name}m"]["adp"]
        expected |= {f"{name}_max": curve.max(), f"{name}_mean": curve.mean()}
        expected[f"{name}_adaptive"] = adaptive
    assert metrics.compute_results() == pytest.approx(expected, abs=2e-5)


def test_published_metrics_match_the_toolbox(compute_metrics, shared, monkeypatch):
    # The toolbox's weighted F uses a beta squared of 0.3, whereas the measure's paper uses 1.
    monkeypatch.setattr("dmp_saliency.evaluation.scorecard.SodMetrics", partial(SodMetrics, 0.3))
    fixture = shared / "metric_fixture"
    maps, labels = fixture / "pred_maps/Method_1/Dataset_1", fixture / "gt/Dataset_1"
    metrics = compute_metrics("--predictions", maps, "--labels", labels)
    first_line = (fixture / "scores.txt").read_text().splitlines()[0]
    expected_values = map(float, re.findall(r"\[(0\.\d+) ", first_line))
    for key, expected in zip(PUBLISHED_KEYS, expected_values, strict=True):
        # The toolbox averages over 255 thresholds, and PySODMetrics over 256.
        assert metrics[key] == pytest.approx(expected, abs=1e-3 if "mean" in key else 3e-4)


def test_plane_removal_keeps_only_points_above_the_plane():
    mask, depth = create_box_scene((100, 200, 100, 200, 0.9))
    depth[300:350, 300:350], depth[400:420, 400:420] = 0.997, 1.2
    assert np.array_equal(PlaneRemoval().predict(FRAMES[0].color, depth).mask, mask)


def test_partly_labelled_bag(compute_metrics, tmp_path, predictor):
    labelled, empty = FRAMES[1:]
    true_mask, label_directory = read_ground_truth_mask(labelled), tmp_path / "labels"
    write_image(label_directory / f"{labelled.name}.png", true_mask)
    write_image(label_directory / f"{empty.name}.png", np.zeros_like(true_mask))
    metrics = compute_metrics(write_bag(tmp_path / "bag", FRAMES), "--labels", label_directory)
    masks = [predictor.predict(frame.color, frame.depth).mask for frame in (labelled, empty)]
    assert (metrics["frames"], metrics["labelled_frames"], metrics["empty_frames"]) == (3, 2, 1)
    assert metrics["iou"] == pytest.approx(compute_overlap(masks[0], true_mask).iou / 2)
    assert metrics["false_alarm_worst"] == pytest.approx(masks[1].mean())
    assert set(PUBLISHED_KEYS) <= set(metrics)


def test_unlabelled_bag(compute_metrics, tmp_path):
    metrics = compute_metrics(write_bag(tmp_path / "bag", FRAMES, skew=2_000_000), *FAST_MODEL)
    assert (metrics["pairing_rate"], metrics["stamp_skew_ms"]) == (1, 2)
    assert metrics["valid_depth"] == pytest.approx(np.mean([frame.depth > 0 for frame in FRAMES]))
    assert {"stability", "latency_ms"} <= set(metrics)
    assert "iou" not in metrics


def test_comparison_report_is_self_contained_and_escapes_names(
    compute_metrics, tmp_path, frame_directory
):
    for role in "RGB", "depth", "GT":
        (frame_directory / role / "f0.png").rename(frame_directory / role / "<img onerror=x>.png")
    metrics = compute_metrics(
        frame_directory.rename(tmp_path / "<script>"), "--compare", "plane-removal"
    )
    assert metrics["iou"] > metrics["compared"]["iou"]
    page = (tmp_path / "output/report.html").read_text()
    assert "&lt;img onerror=x&gt;" in page
    assert "<script>" not in page
    assert set(re.findall(r'(?:src|href)="(\w*)', page)) == {"data"}


def test_fail_under(run_eval, frame_directory):
    assert not run_eval(frame_directory, "--fail-under", 0.3, *FAST_MODEL)
    assert "is under 1" in run_eval(frame_directory, "--fail-under", 1, *FAST_MODEL)
    shutil.rmtree(frame_directory / "GT")
    assert "needs labels" in run_eval(frame_directory, "--fail-under", 0.3)


def test_labels_of_another_name_or_size_are_reported(run_eval, tmp_path, frame_directory):
    true_mask = read_ground_truth_mask(FRAMES[0])
    write_image(tmp_path / "labels/other.png", true_mask)
    error = run_eval(frame_directory, "--labels", tmp_path / "labels", *FAST_MODEL)
    assert "labels are named like 'other', and frames like 'f0'" in error
    write_image(frame_directory / "GT/f1.png", true_mask.T)
    assert "f1.png is 480x640" in run_eval(frame_directory, *FAST_MODEL)


@pytest.mark.parametrize(
    ("expression", "expected_failure"),
    [
        ("recall >= 30 %", None),
        ("recall>.4", "recall 0.4 is at or under 0.4"),
        ("recall<=3E-1", "recall 0.4 is over 0.3"),
        ("faults==0", None),
        ("faults=1", "faults 0 is not 1"),
        ("mae<0.5", "'mae' was not computed for this input. Available metrics: recall, faults"),
    ],
)
def test_requirement_is_evaluated(expression, expected_failure):
    failure = Requirement.parse(expression).describe_failure({"recall": 0.4, "faults": 0})
    assert expected_failure in failure if expected_failure else failure is None


@pytest.mark.parametrize(
    ("expression", "expected_message"),
    [
        ("iou", "expected a quoted condition"),
        ("iou>0,9", "expected a quoted condition"),
        ("target_hole>0.9", "the nearest is 'target_whole'"),
        ("never_marked<5", "never_marked is a fraction"),
    ],
)
def test_invalid_requirement_is_rejected(expression, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Requirement.parse(expression)


def test_every_documented_metric_can_be_required():
    page = (ROOT / "docs/evaluation.md").read_text()
    section = page[page.index("\n## Metrics") : page.index("\n## Replaying")]
    first_cells = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(first_cells))) == set(METRICS)


def test_requirement_on_faults_decides_the_exit_status(run_eval, tmp_path, frame_directory):
    assert not run_eval(
        frame_directory, "--require", "faults<1", "--require", "empty_frames<1", *FAST_MODEL
    )
    (frame_directory / "depth/f1.png").unlink()
    assert not run_eval(frame_directory, "--require", "faults<2", *FAST_MODEL)
    error = run_eval(frame_directory, "--require", "faults<1", *FAST_MODEL)
    assert "faults 1 is at or over 1" in error
    assert "f1.png has no depth image" in error
    assert "faults 1 is at or over 1" in (tmp_path / "output/report.html").read_text()


def test_instance_labels_and_ignore_masks_are_scored(compute_metrics, tmp_path, frame_directory):
    predictions = tmp_path / "predictions"
    assert not run_command(
        "predict", frame_directory, "--out", predictions, "--save", "labels,mask"
    )
    metrics = compute_metrics(frame_directory, "--labels", predictions / "labels", "--no-published")
    assert (metrics["instance_f"], metrics["target_whole"], metrics["found_share"]) == (1, 1, 1)
    assert "mae" not in metrics
    for index, frame in enumerate(FRAMES):
        mask = read_mask(predictions / f"mask/f{index}.png")
        write_image(frame_directory / f"ignore/f{index}.png", mask != read_ground_truth_mask(frame))
        write_image(frame_directory / f"never/f{index}.png", mask)
    metrics = compute_metrics(frame_directory)
    assert (metrics["iou"], metrics["never_marked"], metrics["target_never"]) == (1, 1, 1)


def test_eval_does_not_overwrite_an_unrelated_report(tmp_path, frame_directory):
    (tmp_path / "report.html").write_text("another report")
    error = run_command("eval", frame_directory, "--out", tmp_path, "--overwrite")
    assert "was not written by this command" in error
