"""Ids, velocities and the lock, among identical objects that move, hide each other and vanish."""

import tracemalloc

import numpy as np
import pytest
from block_scenes import BlockSequence
from scipy.optimize import linear_sum_assignment
from support import Block, StubPipeline, create_camera_pose

from dmp_saliency import InputError, Pipeline, Settings
from dmp_saliency.io.frame_directory import FrameDirectory
from dmp_saliency.pipeline import GraspScope
from dmp_saliency.tracking import tracker
from dmp_saliency.tracking.assignment import solve_assignment

ABOVE, OBLIQUE = create_camera_pose(0, -0.02, 0.7), create_camera_pose(0.05, -0.35, 0.6)
LOW = create_camera_pose(0, -0.6, 0.2)
CUBE = (0.04, 0.04, 0.04)
SIX_BLOCKS = [Block(x, y) for x in (-0.13, 0.0, 0.13) for y in (-0.07, 0.07)]


def create_row(offset, positions, y=0.0):
    return [Block(x + offset, y, CUBE) for x in positions]


def create_stack(height):
    return [Block(0, 0, (0.06, 0.05, height), z=z) for z in (height, 0)]


@pytest.mark.parametrize("has_pose", [True, False])
@pytest.mark.parametrize(
    ("camera_pose", "blocks", "labels"),
    [
        pytest.param(OBLIQUE, create_stack(0.04), None, id="under"),
        pytest.param(ABOVE, create_stack(0.04), None, id="hidden under"),
        pytest.param(ABOVE, create_stack(0.006), None, id="thin and hidden under"),
        pytest.param(OBLIQUE, create_stack(0.006), None, id="thin under"),
        pytest.param(LOW, create_stack(0.04), [1, 1], id="under, with one label"),
        pytest.param(
            OBLIQUE,
            [Block(0, 0, (0.07, 0.04, 0.1)), Block(0, 0.05, (0.04, 0.03, 0.02))],
            None,
            id="small behind",
        ),
        pytest.param(LOW, [Block(0, y, CUBE) for y in (0, 0.045)], None, id="identical behind"),
        pytest.param(
            LOW, [Block(0, y, (0.1, 0.012, 0.1)) for y in (0, 0.013)], None, id="thin behind"
        ),
        pytest.param(ABOVE, create_row(0, [0, 0.04]), [1, 1], id="beside, with one label"),
        pytest.param(ABOVE, create_row(0, [0, 0.045, 0.09, 0.135]), None, id="in a row"),
    ],
)
def test_lock_does_not_transfer_when_the_object_is_removed(camera_pose, blocks, labels, has_pose):
    sequence = BlockSequence(camera_pose, rate_hz=8, has_pose=has_pose, noise_m=0.001)
    sequence.process_blocks(blocks, labels=labels)
    locked_id = sequence.lock_block(0)
    assert sequence.process_blocks(blocks, labels=labels).target.id == locked_id
    for _ in range(3):
        analysis = sequence.process_blocks(blocks[1:])
        assert analysis.objects
        assert analysis.target is None
    assert analysis.why_no_target == "locked_object_lost"


@pytest.mark.parametrize("rate_hz", [None, 0.2])
@pytest.mark.parametrize("has_empty_frame", [False, True])
def test_lock_does_not_transfer_to_an_identical_replacement(rate_hz, has_empty_frame):
    sequence = BlockSequence(ABOVE, rate_hz)
    sequence.process_blocks([Block(0, 0, CUBE)])
    sequence.lock_block(0)
    if has_empty_frame:
        sequence.process_blocks([])
    assert sequence.process_blocks([Block(0 if has_empty_frame else 0.05, 0, CUBE)]).target is None


def test_lock_survives_occlusion_a_missed_mask_a_rotation_and_a_new_viewpoint():
    sequence = BlockSequence(ABOVE, rate_hz=8, noise_m=0.001)
    bar, other = Block(0, 0, (0.1, 0.03, 0.03)), Block(0.15, 0, (0.1, 0.03, 0.03))
    sequence.process_blocks([bar, other])
    locked_id = sequence.lock_block(0)

    def assert_locked(blocks, occluders=()):
        assert sequence.process_blocks(blocks, occluders).target.id == locked_id
        assert sequence.get_target_index() == 0

    assert_locked([bar, other], [Block(0.04, 0, (0.05, 0.2, 0.02), z=0.2)])
    assert_locked([bar, other])
    for _ in range(20):
        analysis = sequence.process_blocks([bar, other], [Block(0, 0, (0.12, 0.2, 0.02), z=0.2)])
    assert analysis.why_no_target == "locked_object_not_visible"
    assert_locked([bar, other])
    assert sequence.process_blocks([other], [bar]).why_no_target == "locked_object_not_visible"
    assert_locked([bar, other])
    assert_locked([bar._replace(yaw=np.pi / 2), other])
    sequence.camera_pose = create_camera_pose(0.3, 0.3, 0.5, 2)
    assert_locked([bar._replace(yaw=np.pi / 2), other])


@pytest.mark.parametrize("camera_pose", [ABOVE, OBLIQUE], ids=["above", "oblique"])
@pytest.mark.parametrize(
    ("speed", "rate_hz", "positions"),
    [
        (0.1, 8, [0, -0.06, -0.12, -0.18]),
        (0.32, 8, [0, -0.05, -0.1, -0.15]),
        (0.48, 8, [0, -0.06, -0.12, -0.18]),
        (0.5, 8, [0, -0.08, -0.21, -0.28, -0.4, -0.55, -0.62]),
        (0.5, 8, [0]),
        (0.5, 30, [0, -0.06, -0.12]),
        (0.05, 30, [0, -0.06]),
    ],
)
def test_parts_on_a_belt_keep_their_ids_and_have_its_velocity(
    speed, rate_hz, positions, camera_pose
):
    sequence, fixture = BlockSequence(camera_pose, rate_hz, noise_m=0.001), Block(0, 0.12, CUBE)
    first_ids = {}
    for step in range(8):
        row = create_row(speed * step / rate_hz - 0.15, positions)
        analysis = sequence.process_blocks([fixture, *row])
        for index, object_id in sequence.get_ids().items():
            assert first_ids.setdefault(index, object_id) == object_id, (step, index)
    assert len(set(first_ids.values())) == len(first_ids)
    velocities = {region.id: region.velocity for region in analysis.objects}
    assert not velocities[first_ids[0]].any()
    assert np.linalg.norm(velocities[first_ids[1]] - (speed, 0, 0)) < 0.02


@pytest.mark.parametrize("rate_hz", [None, 8])
def test_lock_and_skip_travel_with_their_parts_until_these_leave(rate_hz):
    sequence, positions = BlockSequence(ABOVE, rate_hz), [0, -0.07, -0.14, -0.21]
    sequence.process_blocks(create_row(0.1, positions))
    skipped_id = sequence.pipeline.skip(sequence.get_ids()[2])
    sequence.lock_block(1)
    targets = []
    for step in range(1, 12):
        analysis = sequence.process_blocks(create_row(0.1 + 0.04 * step, positions))
        targets.append(sequence.get_target_index())
        assert step > 8 or analysis.skipped_ids == {skipped_id}
    assert targets[:7] == [1] * 7
    assert set(targets[7:]) <= {1, None}
    assert targets[-1] is None


def test_lock_follows_a_belt_that_starts_and_stops():
    sequence = BlockSequence(ABOVE, rate_hz=8)
    sequence.process_blocks(create_row(0, [0, -0.07, -0.14]))
    sequence.lock_block(1)
    for offset in 0, 0, 0.04, 0.08, 0.12, 0.12, 0.12:
        analysis = sequence.process_blocks(create_row(offset, [0, -0.07, -0.14]))
        assert sequence.get_target_index() == 1
    assert not analysis.target.velocity.any()


@pytest.mark.parametrize("step_m", [0.02, 0.04, 0.05])
def test_an_endless_regular_row_is_ambiguous_and_gives_no_target(step_m):
    sequence, positions = BlockSequence(ABOVE, rate_hz=8), np.arange(-12, 9) * 0.06
    sequence.process_blocks(create_row(0, positions))
    sequence.lock_block(12)
    for step in 1, 2, 3:
        assert sequence.process_blocks(create_row(step * step_m, positions)).target is None


def test_lock_does_not_transfer_when_a_part_is_taken_from_a_moving_belt():
    sequence, positions = BlockSequence(ABOVE, rate_hz=8), [0, -0.05, -0.1, -0.15]
    for step in range(4):
        sequence.process_blocks(create_row(0.05 * step - 0.05, positions))
    sequence.lock_block(0)
    for step in 4, 5:
        assert sequence.process_blocks(create_row(0.05 * step - 0.05, positions[1:])).target is None


def test_velocity_is_unknown_without_stamps():
    sequence = BlockSequence(ABOVE)
    for _ in range(4):
        analysis = sequence.process_blocks([Block(0, 0)])
    assert analysis.objects[0].velocity is None


def test_locked_id_is_not_reused_after_ids_wrap(monkeypatch):
    monkeypatch.setattr(tracker, "MAX_OBJECT_ID", 20)
    sequence, ids = BlockSequence(ABOVE), []
    for step in range(24):
        analysis = sequence.process_blocks([Block(step % 6 * 0.12 - 0.3, step // 6 * 0.12 - 0.2)])
        ids.append(analysis.objects[0].id)
        if step:
            assert analysis.target is None
        else:
            sequence.lock_block(0)
    assert ids[19:] == [20, 2, 3, 4, 5]


def test_unknown_ids_are_refused_and_change_nothing():
    sequence = BlockSequence(ABOVE)
    sequence.process_blocks([Block(0, 0)])
    sequence.lock_block(0)
    with pytest.raises(InputError, match="target_id=999 is not the id of a tracked object"):
        sequence.pipeline.settings = Settings(target_id=999, target_rule="largest")
    with pytest.raises(InputError, match="object_id=999"):
        sequence.pipeline.skip(999)
    assert sequence.pipeline.settings == Settings(target_id=1)


def test_ids_survive_a_jump_a_new_object_and_15_frames_of_absence():
    sequence, large_block = BlockSequence(ABOVE), Block(-0.15, 0, (0.1, 0.08, 0.03))
    sequence.process_blocks([large_block, Block(0, 0, CUBE)])
    first_ids = sequence.get_ids()
    sequence.process_blocks([large_block, Block(0.05, 0, CUBE), Block(0.2, 0.1)])
    assert sequence.get_ids() == {**first_ids, 2: 3}
    for absent_count, expected_id in (15, first_ids[0]), (16, 4):
        for _ in range(absent_count):
            sequence.process_blocks([])
        assert sequence.process_blocks([large_block]).objects[0].id == expected_id


@pytest.mark.parametrize("has_pose", [True, False])
@pytest.mark.parametrize("viewpoint", [(0, -0.02, 0.7, np.pi / 2), (0.35, 0.3, 0.5, 3)])
def test_after_a_camera_move_ids_are_kept_with_a_pose_and_not_swapped_without(viewpoint, has_pose):
    sequence = BlockSequence(ABOVE, has_pose=has_pose)
    sequence.process_blocks(SIX_BLOCKS)
    old_ids, sequence.camera_pose = sequence.get_ids(), create_camera_pose(*viewpoint)
    sequence.process_blocks(SIX_BLOCKS)
    for index, object_id in sequence.get_ids().items():
        assert object_id == old_ids[index] or not (has_pose or object_id in old_ids.values())


def test_ids_survive_a_long_occlusion_and_a_missing_transform():
    sequence = BlockSequence(ABOVE)
    sequence.process_blocks(SIX_BLOCKS)
    expected_ids = sequence.get_ids()
    for _ in range(20):
        sequence.process_blocks(SIX_BLOCKS, [Block(0, 0, (0.4, 0.3, 0.02), z=0.2)])
    for sequence.has_pose, sequence.camera_pose in (False, OBLIQUE), (True, ABOVE):
        sequence.process_blocks(SIX_BLOCKS)
    assert sequence.get_ids() == expected_ids


def test_a_lock_holds_through_a_hand_held_real_clip(predictor, shared):
    pipeline, frames = (
        Pipeline(segmenter=predictor),
        list(FrameDirectory(shared / "realsense_clip")),
    )
    locked_id = pipeline.select(pipeline.process(frames[0]).target_pose[:3, 3])
    for frame in frames[1:26]:
        assert pipeline.process(frame, GraspScope.NONE).target.id == locked_id


def create_grid_scene(object_count):
    """Return the mask and the depth of separate objects of 10x10 pixels."""
    mask = np.zeros((480, 640), bool)
    for index in range(object_count):
        top, left = 20 + 16 * (index // 38), 16 + 16 * (index % 38)
        mask[top : top + 10, left : left + 10] = True
    return mask, np.where(mask, np.float32(0.97), np.float32(1))


def test_1000_objects_keep_their_ids_in_linear_memory():
    peak_bytes, embedding = [], np.random.default_rng(0).normal(0, 2, (8, 60, 80)).astype("f4")
    for object_count in 250, 1000:
        stub, scene = StubPipeline(target_rule="largest"), create_grid_scene(object_count)
        first = stub.process_arrays(*scene, embedding=embedding)
        tracemalloc.start()
        second = stub.process_arrays(*scene, embedding=embedding)
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(first.objects) > 0.95 * object_count
        assert np.array_equal(first.labels, second.labels)
    assert peak_bytes[1] < 4 * peak_bytes[0]


def test_more_than_1000_objects_are_refused():
    with pytest.raises(InputError, match="1001 objects, over the limit of 1000"):
        StubPipeline().process_arrays(*create_grid_scene(1001))


@pytest.mark.parametrize("seed", range(10))
def test_sparse_assignment_is_as_good_as_the_dense_optimum(seed):
    random = np.random.default_rng(seed)
    scores = random.uniform(0.2, 1, (12, 9)) * (random.random((12, 9)) < 0.3)
    rows, columns = np.nonzero(scores)
    chosen = solve_assignment(rows, columns, scores[rows, columns])
    assert len(set(rows[chosen])) == len(set(columns[chosen])) == len(chosen)
    expected = (scores**2)[linear_sum_assignment(-(scores**2))].sum()
    assert (scores**2)[rows[chosen], columns[chosen]].sum() == pytest.approx(expected, abs=1e-3)
