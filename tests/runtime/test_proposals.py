import numpy as np
import pytest

from dmp_saliency.inference.instances.proposals import (
    UNCOVERED_QUALITY,
    ProposalDecoder,
    ProposalParameters,
)

SHAPE, STRIDE = (240, 320), 4
LEFT, RIGHT, BOTH = (40, 120, 40, 100), (40, 120, 100, 180), (40, 120, 40, 180)
DISTANT = (180, 200, 240, 280)


def make_mask(*boxes):
    mask = np.zeros(SHAPE, bool)
    for top, bottom, left, right in boxes:
        mask[top:bottom, left:right] = True
    return mask


def decode_boxes(mask, *proposals):
    """Decode proposals that are each a quality followed by boxes."""
    logits = [6 * make_mask(*boxes)[::STRIDE, ::STRIDE] - 3.5 for _, *boxes in proposals]
    quality = np.float32([quality for quality, *_ in proposals])
    decoder = ProposalDecoder(ProposalParameters(0.1, 0.5), np.float32(logits), quality)
    return decoder.decode_instances(mask, np.float32(mask), np.ones(SHAPE, np.float32))


def test_best_proposals_divide_the_mask_and_duplicates_are_suppressed():
    proposals = (0.5, BOTH), (0.8, RIGHT), (0.9, LEFT), (0.85, LEFT)
    instances = decode_boxes(make_mask(BOTH), *proposals)
    assert np.array_equal(instances.labels, make_mask(LEFT) + 2 * make_mask(RIGHT))
    assert instances.quality == pytest.approx([0.9, 0.8], abs=0.02)


def test_occluded_object_keeps_one_label_across_the_gap():
    instances = decode_boxes(make_mask(LEFT, DISTANT), (0.9, LEFT, DISTANT))
    assert np.array_equal(instances.labels, make_mask(LEFT, DISTANT))


def test_regions_without_an_acceptable_proposal_become_objects_of_low_quality():
    instances = decode_boxes(make_mask(BOTH, DISTANT), (0.9, LEFT), (0.05, DISTANT))
    assert np.array_equal(instances.labels > 0, make_mask(BOTH, DISTANT))
    assert instances.labels[[80, 80, 190], [70, 140, 260]].tolist() == [1, 2, 3]
    assert instances.quality[1:] == pytest.approx([UNCOVERED_QUALITY] * 2)


def test_thin_remainder_joins_its_object_and_a_speck_is_dropped():
    tab, speck = (60, 64, 100, 116), (200, 202, 20, 22)
    instances = decode_boxes(make_mask(LEFT, tab, speck), (0.9, LEFT, (196, 208, 16, 28)))
    assert np.array_equal(instances.labels, make_mask(LEFT, tab))


def test_quality_falls_when_a_better_proposal_takes_part_of_the_region():
    overlapping = (40, 120, 60, 180)
    instances = decode_boxes(make_mask(BOTH), (0.9, LEFT), (0.6, overlapping))
    assert instances.quality == pytest.approx([0.9, 0.6 * 80 / 120], abs=0.04)


def test_empty_mask_has_no_instances():
    instances = decode_boxes(make_mask(), (0.9, LEFT))
    assert not instances.labels.any()
    assert instances.quality.shape == (0,)
