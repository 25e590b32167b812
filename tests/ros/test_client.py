"""Locks, reasons and grasps, as a program sees them through the client."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from lifecycle_msgs.msg import Transition
from rcl_interfaces.srv import GetParameters
from rig import TIMEOUT_S, patch_node
from support import Block, cast_rays, create_camera_pose

from dmp_saliency.grasping import NoGraspReason
from dmp_saliency.ros.client import ClientError, SaliencyClient

GRASPABLE, TOO_WIDE = Block(-0.12, 0, (0.08, 0.04, 0.05)), Block(0.12, 0, (0.15, 0.15, 0.05))
PLANNING_MARKER = "planning grasps"
# The mask is the red channel, and each call of the grasp planner is logged.
STUB_PATCH = f"""
import numpy
from dmp_saliency import Predictor, Saliency
from dmp_saliency.grasping import stage
Predictor.predict = lambda _, rgb, depth: Saliency(rgb[..., 0] > 0, numpy.float32(rgb[..., 0] > 0))
plan_grasps = stage.plan_grasps
stage.plan_grasps = lambda *args: print("{PLANNING_MARKER}", flush=True) or plan_grasps(*args)
"""


def render_images(*blocks):
    ids, depth = cast_rays(blocks, create_camera_pose(0.02, -0.2, 0.7))
    return np.dstack([np.uint8(ids > 0) * 200] * 3), depth


def capture_scene(rig, client, *blocks):
    images = render_images(*blocks)

    def publish_inputs():
        rig.publish_camera_info()
        rig.publish_pair(*images)

    rig.request_outputs(*images, ["camera_info"], rig.publish_camera_info)
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(client.capture)
        rig.wait_until(future.done, publish_inputs)
    return future.result()


def get_target_id(rig):
    request = GetParameters.Request(names=["target_id"])
    return rig.call_service(GetParameters, "get_parameters", request).values[0].integer_value


@pytest.fixture
def rig(start_rig):
    rig = start_rig(command=patch_node(STUB_PATCH)).start_camera()
    rig.subscribe_outputs("camera_info")
    return rig


@pytest.fixture
def client(rig):
    with SaliencyClient(f"{rig.namespace}/saliency", TIMEOUT_S) as client:
        yield client


def test_grasps_are_planned_only_on_demand_and_reach_the_client_with_reasons(rig, client):
    images = render_images(GRASPABLE, TOO_WIDE)
    rig.subscribe_outputs("mask", "labels")
    rig.request_outputs(*images, ["mask", "labels", "camera_info"], rig.publish_camera_info)
    assert PLANNING_MARKER not in rig.log.read_text()

    summary = capture_scene(rig, client, GRASPABLE, TOO_WIDE)
    assert PLANNING_MARKER in rig.log.read_text()
    graspable, too_wide = sorted(summary.objects, key=lambda entry: entry.pose[0, 3])
    assert (summary.target.id, summary.why_no_target) == (graspable.id, None)
    scores = [grasp.score for grasp in graspable.grasps]
    assert 1 < len(scores) <= 5
    assert scores == sorted(scores, reverse=True)
    assert (graspable.why_no_grasp, too_wide.grasps) == (None, ())
    assert too_wide.why_no_grasp in list(NoGraspReason)
    assert 0.5 < graspable.mask_quality <= 1

    assert [client.skip(too_wide.id), client.skip()] == [too_wide.id, graspable.id]
    assert capture_scene(rig, client, GRASPABLE, TOO_WIDE).why_no_target == "all_skipped"


def test_unknown_ids_are_rejected_and_no_lock_survives_cleanup(rig, client):
    locked = min(capture_scene(rig, client, GRASPABLE, TOO_WIDE).objects, key=lambda o: o.id)
    client.select(locked.id)
    for call_with_id in client.select, client.skip:
        with pytest.raises(ClientError, match="target_id=999 is not the id of a tracked object"):
            call_with_id(999)
    assert get_target_id(rig) == locked.id

    remaining = TOO_WIDE if locked.pose[0, 3] < 0 else GRASPABLE
    summary = capture_scene(rig, client, remaining)
    assert summary.target is None
    assert summary.why_no_target.startswith("locked_object")

    assert rig.request_transition(Transition.TRANSITION_DEACTIVATE)
    assert rig.request_transition(Transition.TRANSITION_CLEANUP)
    assert get_target_id(rig) == 0
    assert "not the id of a tracked object" in rig.set_parameter("target_id", locked.id).reason
