"""Limits on the headline metrics on real data. They are skipped without that data.

Each limit is a little beyond the worse result of CPUs with and without VNNI, whose 8-bit
arithmetic differs.
"""

import pytest

from dmp_saliency import Pipeline, Predictor
from dmp_saliency.evaluation.evaluate import score_frames
from dmp_saliency.evaluation.requirements import Requirement
from dmp_saliency.evaluation.scorecard import Scorecard
from dmp_saliency.io.frame_directory import FrameDirectory
from dmp_saliency.io.labels import find_labels

REQUIREMENTS = {
    ("places", "default"): [
        "frames==41",
        "iou_with_objects>=0.855",
        "instance_f>=0.795",
        "target_whole>=58%",  # one frame is 2.8%, and the CPUs differ by five frames
        "target_never<6%",  # one of 17 frames
        "never_marked<=4%",
        "false_alarm_worst<=1%",
        "quality_correlation>=0.5",
        "confidence_correlation>=0.5",
    ],
    ("places", "fast"): ["iou_with_objects>=0.67", "instance_f>=0.59"],
    ("hots", "default"): [
        "frames==76",
        "iou>=0.875",
        "iou_with_depth>=0.87",
        "instance_f>=0.92",
        "target_whole>=90%",
        "target_has_grasp>=90%",
    ],
    ("osd_test", "default"): [
        "frames==62",
        "iou>=0.93",
        "iou_with_depth>=0.96",
        "instance_f>=0.85",
    ],
    ("empty_tote", "default"): ["empty_frames==2", "false_alarm_worst<=0.5%"],
}


@pytest.mark.parametrize(("data_set", "model_variant"), REQUIREMENTS)
def test_metrics_meet_their_limits(shared, predictor, data_set, model_variant):
    segmenter = predictor if model_variant == "default" else Predictor(size=model_variant)
    root, scorecard = shared / data_set, Scorecard(data_set, with_sod_metrics=False)
    score_frames(FrameDirectory(root), find_labels(root), Pipeline(segmenter=segmenter), scorecard)
    metrics = scorecard.compute_metrics()
    requirements = map(Requirement.parse, REQUIREMENTS[data_set, model_variant])
    assert not list(filter(None, (r.describe_failure(metrics) for r in requirements)))
