"""The target selection stage: the lock, the skipped objects, and the choice by a rule."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from dmp_saliency.grasping import GraspResult
from dmp_saliency.objects.regions import Region
from dmp_saliency.selection.ranking import TARGET_RULES, rank_regions
from dmp_saliency.settings import Settings
from dmp_saliency.tracking.tracker import TrackingResult

MAX_PLANNED_COUNT = 8
"""The `salient` rule asks for so many objects' grasps at most. More costs time in clutter."""
MIN_RELATIVE_QUALITY = 0.6
"""Of the best mask quality. Fragments often have a grasp, and must not win by that alone."""
PREFERRED_GRASP_SCORE = 0.2
"""An object with a grasp of this score wins over a better-ranked one with a marginal grasp."""
MAX_GRASPLESS_FRAMES = 15
"""In a static scene the target stays for so many frames without a grasp, which noise can withhold.
More is steadier, and leaves a stream longer without a grasp."""
MOVED_DISTANCE_M, MOVED_POINT_FRACTION = 0.015, 0.05
"""A skipped object has moved when this fraction of it is this far outside its old footprint."""
MIN_UNMOVED_PIXEL_FRACTION = 0.7
"""Without depth, it has moved when less of it than this lies on its old pixels."""


class NoTargetReason(str, Enum):
    """Why a frame has no target."""

    NO_OBJECTS = "no_objects"
    ALL_SKIPPED = "all_skipped"
    LOCKED_OBJECT_NOT_VISIBLE = "locked_object_not_visible"
    """The locked object is hidden or not segmented, and can become the target again."""
    LOCKED_OBJECT_LOST = "locked_object_lost"
    """It has gone, or its identity is in doubt. There is no target until the lock changes."""


class Selection(NamedTuple):
    """One frame's target, or the reason for none."""

    target: Region | None
    reason: NoTargetReason | None
    skipped_ids: frozenset[int]


class _RuleChoice(NamedTuple):
    """The target that the rule chose in the previous frame."""

    object_id: int
    used_grasps: bool
    graspless_count: int = 0
    """The consecutive frames in which it has had no grasp."""


class TargetSelector:
    """Chooses each frame's target. It is the only owner of the lock and of the skipped objects."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Release the lock, and forget the skipped objects and the previous ranking."""
        self.locked_id = 0
        """The only object that can be the target. 0: the rule chooses."""
        self._skipped_regions: dict[int, Region] = {}
        self._settings: Settings | None = None
        self._ranks: dict[int, int] = {}
        self._choice: _RuleChoice | None = None

    def skip_object(self, region: Region) -> None:
        """Pass over an object until it has moved from where `region` shows it."""
        self._skipped_regions[region.id] = region

    def select_target(
        self,
        tracking: TrackingResult,
        covered_ids: frozenset[int],
        settings: Settings,
        grasp_results: Mapping[int, GraspResult] | None,
    ) -> Selection:
        """Return the frame's target. Each entry that it reads in `grasp_results` costs a plan.

        With None for `grasp_results`, the `salient` rule takes the best-ranked object.
        """
        locked_id, skipped_ids = self.locked_id, self._update_skipped_objects(tracking)
        rule_name, previous_settings, self._settings = (
            settings.target_rule,
            self._settings,
            settings,
        )
        if previous_settings is None or previous_settings.target_rule != rule_name:
            self._ranks = {}
        ranked = rank_regions(tracking.objects, covered_ids, TARGET_RULES[rule_name], self._ranks)
        self._ranks = {region.id: rank for rank, region in enumerate(ranked)}
        previous_choice, self._choice = (
            self._choice if settings == previous_settings else None,
            None,
        )

        if locked_id:
            target = next((region for region in ranked if region.id == locked_id), None)
            reason = NoTargetReason.LOCKED_OBJECT_LOST
            if locked_id in tracking.recoverable_ids:
                reason = NoTargetReason.LOCKED_OBJECT_NOT_VISIBLE
            return Selection(target, None if target else reason, skipped_ids - {locked_id})

        candidates = [region for region in ranked if region.id not in skipped_ids]
        if not candidates:
            reason = NoTargetReason.ALL_SKIPPED if ranked else NoTargetReason.NO_OBJECTS
            return Selection(None, reason, skipped_ids)
        if rule_name != "salient":
            return Selection(candidates[0], None, skipped_ids)
        choice = _retain_choice(previous_choice, candidates, grasp_results, tracking)
        if choice is None:
            chosen = _choose_salient_target(candidates, covered_ids, grasp_results)
            choice = _RuleChoice(chosen.id, used_grasps=grasp_results is not None)
        self._choice = choice
        target = next(region for region in candidates if region.id == choice.object_id)
        return Selection(target, None, skipped_ids)

    def _update_skipped_objects(self, tracking: TrackingResult) -> frozenset[int]:
        """Release the objects that have moved or gone, and return the ids of the others."""
        visible_regions = {region.id: region for region in tracking.objects}
        for object_id, skipped_region in list(self._skipped_regions.items()):
            region = visible_regions.get(object_id)
            if region and object_id in tracking.conveyed_ids:
                self._skipped_regions[object_id] = region
            elif object_id not in tracking.recoverable_ids or (
                region and _has_moved(region, skipped_region)
            ):
                del self._skipped_regions[object_id]
        return frozenset(self._skipped_regions)


def _retain_choice(
    choice: _RuleChoice | None,
    candidates: Sequence[Region],
    grasp_results: Mapping[int, GraspResult] | None,
    tracking: TrackingResult,
) -> _RuleChoice | None:
    """Return the previous `choice`, updated, if only noise can have changed the ranking since."""
    if choice is None or not tracking.is_static or choice.object_id in tracking.conveyed_ids:
        return None
    if all(region.id != choice.object_id for region in candidates):
        return None
    if grasp_results is None:
        return choice
    if not choice.used_grasps:
        return None
    if grasp_results[choice.object_id].grasps:
        return choice._replace(graspless_count=0)
    if tracking.follows_pause or choice.graspless_count >= MAX_GRASPLESS_FRAMES:
        return None
    return choice._replace(graspless_count=choice.graspless_count + 1)


def _choose_salient_target(
    candidates: Sequence[Region],
    covered_ids: frozenset[int],
    grasp_results: Mapping[int, GraspResult] | None,
) -> Region:
    """Return the best-ranked of the `candidates` that is uncovered and has a grasp, if any has."""
    if grasp_results is None:
        return candidates[0]
    uncovered = [region for region in candidates if region.id not in covered_ids]
    min_quality = MIN_RELATIVE_QUALITY * max((each.mask_quality for each in uncovered), default=0)
    eligible = [region for region in uncovered if region.mask_quality >= min_quality]
    for min_score in PREFERRED_GRASP_SCORE, 0:
        for region in eligible[:MAX_PLANNED_COUNT]:
            grasps = grasp_results[region.id].grasps
            if grasps and grasps[0].score >= min_score:
                return region
    return (eligible or candidates)[0]


def _has_moved(region: Region, earlier: Region) -> bool:
    """Only what lies outside the `earlier` position counts, since occlusion is no motion."""
    if region.surface and earlier.surface:
        box = earlier.surface.box
        offsets = np.abs((region.surface.points - box.centre) @ box.axes[:, :2])
        is_outside = (offsets - box.size[:2] / 2).max(1) > MOVED_DISTANCE_M
        return bool(is_outside.mean() > MOVED_POINT_FRACTION)
    is_unmoved = np.isin(region.pixel_indices, earlier.pixel_indices)
    return bool(is_unmoved.mean() < MIN_UNMOVED_PIXEL_FRACTION)
