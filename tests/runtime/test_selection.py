"""Which object is the target: the rules, the lock and the skipped objects."""

import numpy as np
import pytest
from block_scenes import BlockSequence
from support import Block, StubPipeline, create_box_scene, create_camera_pose

from dmp_saliency import InputError, Settings
from dmp_saliency.pipeline import GraspScope
from dmp_saliency.selection.selector import MAX_GRASPLESS_FRAMES

ABOVE, OBLIQUE = create_camera_pose(0, -0.02, 0.8), create_camera_pose(0.1, -0.5, 0.55)
LEFT, MIDDLE, RIGHT = (100, 300, 40, 200, 0.9), (220, 260, 300, 340, 0.85), (50, 110, 500, 560, 0.7)
SIX_BLOCKS = [Block(x, y) for x in (-0.13, 0.0, 0.13) for y in (-0.07, 0.07)]


@pytest.mark.parametrize(
    ("rule", "expected_box"),
    [("salient", LEFT), ("largest", LEFT), ("central", MIDDLE), ("nearest", RIGHT)],
)
def test_each_rule_chooses_its_target(rule, expected_box):
    # Without intrinsics no grasp has a say.
    analysis = StubPipeline(target_rule=rule).process_boxes(LEFT, MIDDLE, RIGHT, camera=None)
    assert np.array_equal(analysis.target_mask, create_box_scene(expected_box)[0])


def test_the_target_changes_only_when_a_rival_exceeds_the_hysteresis():
    stub, is_left_the_target = StubPipeline(target_rule="largest"), []
    for left_width, right_width in (104, 100), (100, 104), (100, 108), (100, 140):
        boxes = (0, 100, 0, left_width, 0.9), (0, 100, 300, 300 + right_width, 0.9)
        is_left_the_target.append(stub.process_boxes(*boxes).target_mask[5, 5])
    assert is_left_the_target == [True, True, True, False]


@pytest.mark.parametrize("pose", [ABOVE, OBLIQUE], ids=["above", "oblique"])
@pytest.mark.parametrize(
    ("rival", "cube_height"),
    [
        pytest.param(Block(0, 0, (0.2, 0.07, 0.05)), 0.05, id="covered"),
        pytest.param(Block(0.0, 0.2, (0.45, 0.03, 0.3)), 0, id="oversize"),
        pytest.param(Block(0.46, 0.1, (0.25, 0.06, 0.06)), 0, id="truncated"),
        pytest.param(Block(-0.15, 0, (0.15, 0.15, 0.05)), 0, id="too wide"),
    ],
)
def test_the_salient_rule_prefers_a_small_cube_to_an_unpickable_rival(rival, cube_height, pose):
    stub = StubPipeline()
    analysis = stub.process_scene([Block(0, 0, (0.04, 0.04, 0.04), z=cube_height), rival], pose)
    assert np.median(stub.ids[analysis.target_mask]) == 1


@pytest.mark.parametrize(("mixed_column", "target_column"), [(50, 400), (90, 240)])
def test_the_salient_rule_avoids_a_region_with_a_mixed_embedding(mixed_column, target_column):
    mask, depth = create_box_scene((200, 260, 200, 280, 0.95), (200, 260, 360, 440, 0.95))
    embedding, boundary = np.zeros((2, 120, 160), np.float32), np.zeros(mask.shape, np.float32)
    embedding[0, :, 80:], embedding[1, :, mixed_column : mixed_column + 10] = 5, 1.1
    analysis = StubPipeline().process_arrays(mask, depth, boundary, embedding=embedding)
    assert len(analysis.objects) == 2
    assert analysis.target_mask[230, target_column]


@pytest.mark.parametrize(("rate_hz", "expected_delay"), [(8, MAX_GRASPLESS_FRAMES), (0.2, 0)])
def test_a_static_target_without_a_grasp_yields_late_in_a_stream_and_at_once_in_captures(
    rate_hz, expected_delay
):
    sequence, blocks = BlockSequence(ABOVE, rate_hz), [Block(0, 0), Block(0.3, 0, (0.04,) * 3)]
    sequence.process_blocks(blocks, scope=GraspScope.TARGET)
    assert sequence.get_target_index() == 0
    walls = [Block(0, y, (0.2, 0.01, 0.2)) for y in (-0.03, 0.03)]
    targets = []
    for _ in range(expected_delay + 1):
        sequence.process_blocks(blocks, walls, scope=GraspScope.TARGET)
        targets.append(sequence.get_target_index())
    assert targets == [0] * expected_delay + [1]


def test_a_frame_without_objects_has_no_target_and_says_so():
    analysis = StubPipeline().process_boxes()
    assert (analysis.target, analysis.target_box, analysis.boxes) == (None, None, {})
    assert analysis.why_no_target == "no_objects"
    assert not analysis.target_mask.any()
    assert len(analysis.points) == 0


def test_select_locks_the_object_at_a_point_until_the_lock_is_released():
    sequence, point = BlockSequence(ABOVE), (0.13, 0.07, 0.06)
    sequence.process_blocks(SIX_BLOCKS)
    locked_id = sequence.pipeline.select(point)
    assert sequence.pipeline.settings.target_id == locked_id
    analysis = sequence.process_blocks(SIX_BLOCKS)
    assert (analysis.target.id, sequence.get_target_index()) == (locked_id, 5)
    raised_points = analysis.obstacle_points[analysis.obstacle_points["z"] > 0.01]
    assert np.hypot(raised_points["x"] - 0.13, raised_points["y"] - 0.07).min() > 0.05
    assert sequence.process_blocks(SIX_BLOCKS[:5]).target is None
    with pytest.raises(InputError, match="no object is within"):
        sequence.pipeline.select(point)
    sequence.pipeline.settings = Settings()
    assert sequence.process_blocks(SIX_BLOCKS[:5]).target


@pytest.mark.parametrize("has_pose", [True, False])
def test_a_skipped_object_is_not_offered_again_until_it_moves(has_pose):
    sequence, block = BlockSequence(ABOVE, has_pose=has_pose), Block(0, 0)
    assert sequence.process_blocks([block]).target.id == sequence.pipeline.skip()
    sequence.process_blocks([block], [Block(0.04, 0, (0.08, 0.2, 0.02), z=0.2)])
    for _ in range(20):
        sequence.process_blocks([block], [Block(0, 0, (0.2, 0.2, 0.02), z=0.2)])
    analysis = sequence.process_blocks([block])
    assert (len(analysis.objects), analysis.target, analysis.grasps) == (1, None, ())
    assert analysis.why_no_target == "all_skipped"
    assert sequence.process_blocks([Block(0.03, 0)]).target


def test_an_object_that_is_pushed_slowly_is_no_longer_skipped():
    sequence = BlockSequence(ABOVE, rate_hz=8)
    for _ in range(4):
        sequence.process_blocks([Block(0, 0)])
    sequence.pipeline.skip()
    has_target = [bool(sequence.process_blocks([Block(0.005 * n, 0)]).target) for n in range(8)]
    assert has_target[:3] == [False] * 3
    assert has_target[-1]
