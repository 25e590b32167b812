"""How a mask is divided into labelled instances."""

from dataclasses import replace

import numpy as np
import pytest
from support import StubPipeline, create_box_scene

from dmp_saliency.inference.instances.grouping import merge_pieces
from dmp_saliency.inference.instances.heuristic import HeuristicDecoder
from dmp_saliency.inference.instances.parameters import HeuristicParameters

LARGE_BOX, SMALL_BOX = (100, 300, 40, 200, 0.9), (220, 260, 300, 340, 0.85)
NO_BOUNDARY = np.zeros((120, 160), np.float32)


def create_boundary(probability=0.9):
    """Return a boundary map that cuts LARGE_BOX in half at column 120."""
    boundary = NO_BOUNDARY.copy()
    boundary[:, 29:31] = probability
    return boundary


def test_labels_partition_the_mask():
    analysis = StubPipeline().process_boxes(LARGE_BOX, SMALL_BOX, (51, 110, 501, 560, 0.7))
    assert np.array_equal(analysis.labels > 0, analysis.mask)
    assert np.unique(analysis.labels).tolist() == [0, 1, 2, 3]


def test_touching_objects_are_split_at_the_boundary():
    assert len(StubPipeline().process_boxes(LARGE_BOX, boundary=NO_BOUNDARY).objects) == 1
    labels = StubPipeline().process_boxes(LARGE_BOX, boundary=create_boundary()).labels
    left_labels, right_labels = labels[100:300, 40:116], labels[100:300, 124:200]
    assert sorted([*np.unique(left_labels), *np.unique(right_labels)]) == [1, 2]


def test_stacked_objects_are_split_by_depth_without_a_boundary_output():
    assert len(StubPipeline().process_boxes(LARGE_BOX, (150, 250, 80, 160, 0.8)).objects) == 2


def test_the_decoder_uses_its_parameters():
    mask, depth = (image[::2, ::2].copy() for image in create_box_scene(LARGE_BOX))

    def decode_quality(**values):
        decoder = HeuristicDecoder(replace(HeuristicParameters(), **values), create_boundary(0.4))
        return decoder.decode_instances(mask, mask * np.float32(0.97), depth).quality

    assert len(decode_quality()) == 2
    assert len(decode_quality(boundary_threshold=0.5)) == 1
    assert decode_quality(quality_bias=-20).max() < 0.01 < decode_quality().min()


@pytest.mark.parametrize("scale", [1, 3])
def test_a_label_does_not_cross_a_gap(scale):
    """The handle has no core, and is nearer to the other object's core than to its own."""
    boxes = [(100, 200, 100, 200, 0.9), (146, 154, 200, 300, 0.9), (100, 143, 230, 330, 0.9)]
    mask, depth = (image.repeat(scale, 0).repeat(scale, 1) for image in create_box_scene(*boxes))
    boundary = np.zeros((480, 640), np.float32)
    boundary[145:156, 200:302] = 1
    labels = StubPipeline().process_arrays(mask, depth, boundary, None).labels[::scale, ::scale]
    assert set(labels[146:154, 200:300].ravel()) == {labels[150, 150]} != {labels[120, 280]}


def test_the_embedding_splits_touching_objects_and_merges_separate_pieces():
    mask, depth = create_box_scene(
        (80, 160, 80, 320, 0.9), (320, 400, 80, 160, 0.9), (320, 400, 240, 320, 0.9)
    )
    embedding = np.zeros((4, 60, 80), np.float32)
    embedding[0, :30, 25:], embedding[1, 30:] = 3, 3
    analysis = StubPipeline().process_arrays(mask, depth, NO_BOUNDARY, embedding=embedding)
    labels = analysis.labels
    assert len({labels[120, 100], labels[120, 300], labels[360, 100]}) == 3
    assert labels[360, 100] == labels[360, 300]
    (merged,) = (region for region in analysis.objects if region.id == labels[360, 100])
    assert np.allclose(merged.descriptor, (0, 3, 0, 0))


@pytest.mark.parametrize("seed", range(5))
def test_merging_equals_an_exhaustive_search_for_the_cheapest_pair(seed):
    """The pieces are single pixels that do not touch, so a pair's cost is its distance."""
    vectors, parameters = np.random.default_rng(seed).uniform(0, 3, (30, 2)), HeuristicParameters()
    groups = [[index] for index in range(len(vectors))]
    while True:
        means = [vectors[group].mean(0) for group in groups]
        distance, first, second = min(
            (np.linalg.norm(means[i] - means[j]), i, j) for j in range(len(means)) for i in range(j)
        )
        if distance + parameters.gap_penalty > parameters.max_merge_cost:
            break
        groups[first] += groups.pop(second)

    pieces, embedding = np.zeros((1, 60), np.int32), vectors.T.repeat(2, axis=1)[:, None]
    pieces[0, ::2] = np.arange(1, 31)
    labels = merge_pieces(pieces, embedding, np.zeros(pieces.shape), parameters)[0, ::2]
    merged_groups = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    assert sorted(merged_groups) == sorted(map(sorted, groups))


def test_a_flickering_boundary_splits_a_changed_object_but_not_a_static_one():
    stub, (mask, depth) = StubPipeline(), create_box_scene(LARGE_BOX)
    for boundary in [NO_BOUNDARY, create_boundary()] * 2:
        assert len(stub.process_arrays(mask, depth, boundary).objects) == 1
    new_color = np.full((480, 640, 3), 99, np.uint8)
    assert len(stub.process_arrays(mask, depth, create_boundary(), color=new_color).objects) == 2


def test_a_small_uncertain_region_keeps_an_id_but_gets_no_new_one():
    stub, object_counts = StubPipeline(), []
    for stub.probability in 0.7, 0.97, 0.7:
        object_counts.append(len(stub.process_boxes(LARGE_BOX, (400, 420, 400, 420, 0.9)).objects))
    assert object_counts == [1, 2, 2]
