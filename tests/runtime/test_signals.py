"""The signals and checks that need no labels."""

import json

import cv2
import numpy as np
import pytest
from support import StubPipeline, create_box_scene, run_command

from dmp_saliency.evaluation.flicker import measure_flicker
from dmp_saliency.evaluation.galleries import Gallery
from dmp_saliency.evaluation.scorecard import Scorecard
from dmp_saliency.evaluation.signals import (
    count_reasons,
    measure_signals,
    run_deployment_checks,
    summarize_checks,
)

LEFT_BOX, RIGHT_BOX = (100, 160, 100, 130, 0.95), (300, 360, 400, 430, 0.95)
BOXES = LEFT_BOX, RIGHT_BOX
NOISE = np.random.default_rng(0).integers(0, 255, (30, 40, 3), np.uint8)
TEXTURE = cv2.resize(NOISE, (640, 480), interpolation=cv2.INTER_CUBIC) // 2


def process_scene(stub, boxes=BOXES, segmented_boxes=None, shift=0):
    """Process white boxes on a textured surface, with the image moved right by `shift` pixels."""
    is_object, depth = create_box_scene(*boxes)
    mask, _ = create_box_scene(*(boxes if segmented_boxes is None else segmented_boxes))
    color = np.where(is_object[..., None], np.uint8(255), TEXTURE)
    mask, depth, color = (np.roll(image, shift, axis=1) for image in (mask, depth, color))
    return stub.process_arrays(mask, depth, color=color)


def score_run(*analyses):
    scorecard = Scorecard("stub")
    for analysis in analyses:
        scorecard.add_analysis(analysis, None, 0)
    return scorecard


def list_failed_checks(scorecard):
    checks = run_deployment_checks(scorecard.compute_metrics())
    return [check.key for check in checks if check.status != "pass"]


@pytest.mark.parametrize("shift", [0, 20])
def test_object_flickers_only_if_its_pixels_are_unchanged(shift):
    def measure_second_frame(**scene):
        stub = StubPipeline()
        previous, current = process_scene(stub), process_scene(stub, shift=shift, **scene)
        forward, backward = measure_flicker(previous, current), measure_flicker(current, previous)
        return forward["object_flicker"], backward["object_flicker"]

    assert measure_second_frame() == (0, 0)
    assert measure_second_frame(segmented_boxes=[LEFT_BOX]) == (1, 1)
    assert measure_second_frame(boxes=[LEFT_BOX]) == (0, 0)


def test_object_that_leaves_the_view_does_not_flicker():
    stub, boxes = StubPipeline(), [LEFT_BOX, (300, 360, 622, 638, 0.95)]
    previous = process_scene(stub, boxes)
    assert measure_flicker(previous, process_scene(stub, [LEFT_BOX], shift=20)) == {
        "object_flicker": 0,
        "id_flicker": 0,
    }


def test_id_change_is_detected_with_a_moving_camera():
    stub = StubPipeline()
    process_scene(stub, [RIGHT_BOX])
    previous, current = process_scene(stub), process_scene(StubPipeline(), shift=20)
    assert measure_flicker(previous, current) == {"object_flicker": 0, "id_flicker": 1}


def test_unrelated_frames_have_no_flicker_metrics():
    stub = StubPipeline()
    unrelated = stub.process_arrays(*create_box_scene(*BOXES), color=TEXTURE[::-1].copy())
    assert measure_flicker(process_scene(stub), unrelated) == {}


@pytest.mark.parametrize(
    ("box", "settings", "expected_count"),
    [
        (RIGHT_BOX, {}, 1),
        (RIGHT_BOX, {"roi_right": 0.5}, 0),
        ((300, 360, 400, 430, 0.995), {}, 0),
        ((300, 360, 400, 430, 1.05), {}, 0),
        ((300, 480, 400, 430, 0.95), {}, 0),
        ((300, 330, 200, 600, 0.95), {}, 0),
    ],
    ids=["object", "filtered", "flat", "hole", "truncated", "wall"],
)
def test_unsegmented_objects_are_counted(box, settings, expected_count):
    scorecard = score_run(process_scene(StubPipeline(**settings), [LEFT_BOX, box], [LEFT_BOX]))
    assert scorecard.get_column("unsegmented_count") == [expected_count]
    assert len(scorecard.signal_monitor.galleries["unsegmented"].entries) == expected_count


def test_mask_confidence_is_the_expected_iou():
    stub = StubPipeline()
    stub.probability = 0.6
    assert measure_signals(process_scene(stub))["mask_confidence"] == pytest.approx(0.6)


def test_correct_run_passes_every_check():
    stub = StubPipeline()
    scorecard = score_run(*(process_scene(stub, shift=4 * index) for index in range(3)))
    assert list_failed_checks(scorecard) == []
    assert scorecard.signal_monitor.quality_histogram.sum() == 6


def test_intermittent_object_fails_its_checks():
    stub = StubPipeline()
    scorecard = score_run(process_scene(stub), process_scene(stub, segmented_boxes=[LEFT_BOX]))
    assert list_failed_checks(scorecard) == ["object_flicker", "unsegmented_frames"]
    (entry,) = scorecard.signal_monitor.galleries["flicker"].entries
    assert entry.description == "from 2 to 1 objects"


def test_unmeasured_check_leaves_the_verdict_undecided():
    metrics = score_run(process_scene(StubPipeline())).compute_metrics()
    assert summarize_checks(run_deployment_checks(metrics)).startswith("Undecided")


def test_flicker_is_not_checked_in_mostly_unrelated_frames():
    checks = run_deployment_checks({"frames": 41, "consecutive_frames": 2, "object_flicker": 0.5})
    assert {check.status for check in checks} == {"not measured"}


def test_missing_results_are_counted_by_reason():
    wide_box = (100, 250, 100, 250, 0.9)
    scorecard = score_run(*(process_scene(StubPipeline(), boxes) for boxes in ([], [wide_box], [])))
    rows = [*scorecard.rows, *({"why_no_3d": f"off by {n} pixels"} for n in (9, 30, 31))]
    assert count_reasons(rows) == [
        ("No 3D results", "off by 9 pixels", 3),
        ("No target", "no_objects", 2),
        ("Target without a grasp", "too_wide", 1),
    ]


def test_gallery_keeps_and_renders_only_the_worst_frames():
    gallery, rendered_names = Gallery(2), []
    for name, severity in zip("abcde", (1, 3, 2, 2, 0), strict=True):
        gallery.offer_frame(severity, name, "", lambda name=name: rendered_names.append(name))
    assert [entry.frame_name for entry in gallery.entries] == ["b", "c"]
    assert rendered_names == ["a", "b", "c"]


def test_report_gives_the_verdict_and_the_reasons(frame_directory, tmp_path, capsys):
    pytest.importorskip("jinja2")
    assert not run_command("eval", frame_directory, "--out", tmp_path / "output", "--size", "fast")
    page = (tmp_path / "output/report.html").read_text()
    (reason,) = json.loads((tmp_path / "output/metrics.json").read_text())["reasons"]
    assert (reason["frame_count"], "camera info" in reason["reason"]) == (3, True)
    assert reason["reason"] in page
    assert "Not yet" in page
    assert "Not yet" in capsys.readouterr().out
