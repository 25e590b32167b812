"""The stages' contract: filters, immutable results, state that reading cannot change, and reset."""

import dataclasses
import gc
import json
import weakref
from collections.abc import Mapping

import numpy as np
import pytest
from block_scenes import BlockSequence
from support import Block, StubPipeline, create_box_scene, create_camera_pose

from dmp_saliency import InputError, Settings
from dmp_saliency.grasping import stage
from dmp_saliency.io.images import write_image
from dmp_saliency.outputs.messages import get_grasp_scope
from dmp_saliency.outputs.summary import Summary, build_summary_fields
from dmp_saliency.pipeline import GraspScope

LEFT, MIDDLE, RIGHT = (100, 300, 40, 200, 0.9), (220, 260, 300, 340, 0.85), (50, 110, 500, 560, 0.7)
ABOVE = create_camera_pose(0, -0.02, 0.7)
BLOCKS = [Block(x, 0) for x in (0, -0.2, 0.22)]


@pytest.fixture
def planner_calls(monkeypatch):
    """The object id and the previous grasps of each call of the planner."""
    calls, plan_grasps = [], stage.plan_grasps

    def record_call(region, box, scene, gripper, previous_grasps):
        calls.append((region.id, previous_grasps))
        return plan_grasps(region, box, scene, gripper, previous_grasps)

    monkeypatch.setattr(stage, "plan_grasps", record_call)
    return calls


@pytest.mark.parametrize(
    ("settings", "expected_boxes"),
    [
        ({"roi_right": 0.4}, [LEFT]),
        ({"roi_left": 0.4, "roi_top": 0.3}, [MIDDLE]),
        ({"max_depth": 0.8}, [RIGHT]),
        ({"min_depth": 0.8}, [LEFT, MIDDLE]),
        ({"min_object_pixels": 2000}, [LEFT, RIGHT]),
        ({"threshold": 0.98}, []),
    ],
)
def test_filters_cut_the_mask(settings, expected_boxes):
    mask, depth = create_box_scene(LEFT, MIDDLE, RIGHT)
    depth[150:170, 100:120] = depth[70:90, 520:540] = 0
    analysis = StubPipeline(**settings).process_arrays(mask, depth)
    assert np.array_equal(analysis.mask, create_box_scene(*expected_boxes)[0])


def test_an_exclusion_image_cuts_the_mask_if_it_has_the_aspect_ratio(tmp_path):
    write_image(tmp_path / "gripper.png", create_box_scene(LEFT)[0][::2, ::2])
    stub = StubPipeline(exclusion_image=tmp_path / "gripper.png")
    assert np.array_equal(stub.process_boxes(LEFT, RIGHT).mask, create_box_scene(RIGHT)[0])
    with pytest.raises(InputError, match="1280x720"):
        stub.process_arrays(*create_box_scene(shape=(720, 1280)))


def test_the_workspace_box_and_a_frames_exclusion_mask_cut_the_mask():
    blocks = [Block(x, y) for x in (-0.13, 0.0, 0.13) for y in (-0.07, 0.07)]
    stub = StubPipeline(workspace_min=(-0.05, -1, 0.0), workspace_max=(1, 0.0, 1))
    pose = create_camera_pose(0.1, -0.5, 0.55)
    mask = stub.process_scene(blocks, pose).mask
    assert set(stub.ids[mask]) == {3, 5}
    analysis = stub.process_scene(blocks, pose, exclusion=(stub.ids == 5)[::2, ::2])
    assert np.allclose(analysis.target_box.centre, (0, -0.07, 0.03), atol=0.005)
    with pytest.raises(InputError, match="workspace box cannot be applied: no transform"):
        stub.process_scene(blocks, pose, has_pose=False, why_no_3d="no transform")


def test_depth_without_a_valid_pixel_is_refused():
    with pytest.raises(InputError, match="no valid pixel"):
        StubPipeline().process_boxes((0, 480, 0, 640, np.nan))


@pytest.mark.parametrize("pose", [np.eye(3), ABOVE.T, ABOVE * 2, ABOVE * np.nan])
def test_a_pose_that_is_not_a_rigid_transform_is_refused(pose):
    with pytest.raises(InputError, match="pose must be"):
        StubPipeline().process_arrays(*create_box_scene(shape=(48, 64)), pose=pose)


def find_writable_arrays(value, path):
    """Yield the path of each writable array among the fields and items of `value`."""
    if isinstance(value, np.ndarray):
        yield from [path] * value.flags.writeable
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from find_writable_arrays(getattr(value, field.name), f"{path}.{field.name}")
    elif isinstance(value, Mapping | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from find_writable_arrays(item, f"{path}[]")


def test_results_are_immutable():
    analysis = StubPipeline().process_scene(BLOCKS, ABOVE)
    assert len(analysis.grasps) == len(BLOCKS)
    names = [name for name in dir(analysis) if not name.startswith("_")]
    assert not [p for n in names for p in find_writable_arrays(getattr(analysis, n), n)]
    with pytest.raises(AttributeError):
        analysis.objects = ()
    with pytest.raises(TypeError):
        analysis.boxes[1] = None


def test_results_are_unchanged_by_later_frames_and_by_reuse_of_the_input_arrays():
    stub, (mask, depth) = StubPipeline(target_rule="largest"), create_box_scene(LEFT, RIGHT)
    first = stub.process_arrays(mask, depth)
    depth[:] = 5
    stub.process_boxes(MIDDLE)
    assert np.array_equal(first.target_mask, create_box_scene(LEFT)[0])
    assert first.points["z"].max() == pytest.approx(0.9)


def test_neither_a_result_nor_the_pipeline_keeps_an_earlier_result_alive():
    sequence = BlockSequence(ABOVE)
    first = weakref.ref(sequence.process_blocks(BLOCKS, scope=GraspScope.ALL))
    second = sequence.process_blocks(BLOCKS, scope=GraspScope.ALL)
    gc.collect()
    assert second.grasps
    assert first() is None


def test_reading_results_changes_no_later_frame(planner_calls):
    def summarize_last_frame(reads_every_frame):
        sequence = BlockSequence(ABOVE, noise_m=0.001)
        for _ in range(3):
            analysis = sequence.process_blocks(BLOCKS, scope=GraspScope.TARGET)
            if reads_every_frame:
                build_summary_fields(analysis)
        return build_summary_fields(analysis), analysis.target.id

    fields, target_id = summarize_last_frame(True)
    assert {object_id for object_id, previous in planner_calls if previous} == {target_id}
    assert summarize_last_frame(False)[0] == fields


@pytest.mark.parametrize(
    ("outputs", "expected_count"),
    [(["mask", "labels", "points", "camera_info"], 0), (["grasp_pose"], 1), (["grasps"], 3)],
)
def test_only_the_grasps_that_the_outputs_need_are_planned(outputs, expected_count, planner_calls):
    sequence = BlockSequence(ABOVE)
    for frame_index in range(2):
        planner_calls.clear()
        sequence.process_blocks(BLOCKS, scope=get_grasp_scope(outputs))
        has_candidates = [bool(previous) for _, previous in planner_calls]
        assert has_candidates == [frame_index > 0] * expected_count


def test_the_summary_has_each_objects_grasps_or_the_reason_for_none():
    sequence = BlockSequence(ABOVE, rate_hz=4)
    blocks = [Block(0, 0), Block(-0.2, 0), Block(0.22, 0, (0.15, 0.15, 0.05))]
    sequence.process_blocks(blocks)
    ids = sequence.get_ids()
    sequence.pipeline.skip(ids[1])
    analysis = sequence.process_blocks(blocks, scope=GraspScope.ALL)
    summary = Summary.from_json(json.dumps(build_summary_fields(analysis)))
    reasons = {entry.id: entry.why_no_grasp for entry in summary.objects}
    assert reasons == {ids[0]: None, ids[1]: "skipped", ids[2]: "too_wide"}
    target = summary.target
    assert (target.id, target.mask_quality, summary.why_no_target) == (ids[0], 0.9, None)
    assert target.velocity.tolist() == [0, 0, 0]
    assert 1 < len(target.grasps) <= 5
    assert summary.grasps == (target.grasp,) == target.grasps[:1]
    assert np.allclose(target.grasp.pose, analysis.target_grasp.pose, atol=1e-5)
    with pytest.raises(InputError, match="object_id=999"):
        analysis.get_grasp_result(999)


def test_reset_forgets_ids_the_lock_and_skips():
    sequence = BlockSequence(ABOVE)
    sequence.process_blocks([Block(0, 0.15)])
    sequence.process_blocks(BLOCKS)
    sequence.pipeline.skip()
    sequence.lock_block(1)
    sequence.pipeline.reset()
    assert sequence.pipeline.settings == Settings()
    expected = build_summary_fields(BlockSequence(ABOVE).process_blocks(BLOCKS))
    assert build_summary_fields(sequence.process_blocks(BLOCKS)) == expected
