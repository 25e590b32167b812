"""The grasp planning stage, whose only state is the candidates that it offers to the next frame."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from dmp_saliency.geometry.boxes import Box
from dmp_saliency.grasping import (
    GraspResult,
    GraspScene,
    NoGraspReason,
    create_gripper,
    plan_grasps,
)
from dmp_saliency.grasping.grasp import Grasp
from dmp_saliency.objects.lazy_mapping import LazyObjectMapping
from dmp_saliency.objects.regions import Region
from dmp_saliency.settings import Settings

COVERED_SCORE_FACTOR = 0.2
"""On the grasp scores of an object on which another one lies, which lifting it would disturb."""


class GraspStage:
    """Plans and validates every grasp in its own frame. A previous grasp is only a candidate."""

    def __init__(self) -> None:
        self._previous_grasps: Mapping[int, tuple[Grasp, ...]] = {}

    def reset(self) -> None:
        """Forget the previous grasps."""
        self._previous_grasps = {}

    def create_results(
        self,
        objects: Sequence[Region],
        boxes: Mapping[int, Box],
        covered_ids: frozenset[int],
        scene: GraspScene,
        settings: Settings,
    ) -> LazyObjectMapping[GraspResult]:
        """Return the objects' results by id. Each is planned on first read, from these values."""
        plan = partial(_plan_object, boxes, covered_ids, scene, settings, self._previous_grasps)
        return LazyObjectMapping(objects, plan)

    def store_candidates(
        self, results: Mapping[int, GraspResult], tracked_ids: Collection[int]
    ) -> None:
        """Offer the grasps in `results` to later frames, and drop those of untracked objects."""
        grasps = {**self._previous_grasps, **{n: result.grasps for n, result in results.items()}}
        # A new dictionary, because earlier frames' lazy results still read the old one.
        self._previous_grasps = {n: each for n, each in grasps.items() if n in tracked_ids}


def _plan_object(
    boxes: Mapping[int, Box],
    covered_ids: frozenset[int],
    scene: GraspScene,
    settings: Settings,
    previous_grasps: Mapping[int, tuple[Grasp, ...]],
    region: Region,
) -> GraspResult:
    if region.id not in boxes:
        return GraspResult((), NoGraspReason.NO_DEPTH)
    box, candidates = boxes[region.id], previous_grasps.get(region.id, ())
    result = plan_grasps(region, box, scene, create_gripper(settings), candidates)
    if region.id not in covered_ids:
        return result
    grasps = (replace(grasp, score=grasp.score * COVERED_SCORE_FACTOR) for grasp in result.grasps)
    return GraspResult(tuple(grasps), result.reason)
