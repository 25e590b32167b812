"""The stages from a frame to its results, shared by the node and every offline command."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from dmp_saliency.errors import InputError
from dmp_saliency.filters import build_workspace_filters
from dmp_saliency.filters.base import Filter
from dmp_saliency.filters.robot import segment_robot
from dmp_saliency.frame import Frame
from dmp_saliency.geometry.boxes import Box
from dmp_saliency.geometry.grid import downsample_to_grid
from dmp_saliency.geometry.labels import remove_small_labels
from dmp_saliency.geometry.planes import Plane
from dmp_saliency.grasping import GraspScene
from dmp_saliency.grasping.stage import GraspStage
from dmp_saliency.inference.predictor import Predictor
from dmp_saliency.inference.saliency import Saliency, Segmenter
from dmp_saliency.objects.depth_unit import check_depth_unit
from dmp_saliency.objects.regions import Region, draw_region_ids, measure_regions
from dmp_saliency.objects.stacking import find_covered_ids
from dmp_saliency.objects.support import create_supported_boxes, estimate_support
from dmp_saliency.observation import Observation
from dmp_saliency.results import Analysis, Segmentation
from dmp_saliency.selection.selector import Selection, TargetSelector
from dmp_saliency.settings import Settings
from dmp_saliency.tracking.features import GridFrame
from dmp_saliency.tracking.label_stabilizer import LabelStabilizer
from dmp_saliency.tracking.tracker import Tracker

MAX_SELECT_DISTANCE_M = 0.05
"""From the point given to `select` to the nearest surface point of an object."""


class GraspScope(IntEnum):
    """Which grasps are planned with the frame, and so steady the next frame's.

    Any other grasp is planned when it is read, and affects no later frame.
    """

    NONE = 0
    """Grasps cost nothing, and have no say in the choice of the target."""
    TARGET = 1
    """Those that the choice of the target needs, and the target's."""
    ALL = 2


class _Configuration(NamedTuple):
    """Replaced as a whole, so that another thread never sees half of a change."""

    settings: Settings
    """With `target_id` 0, since the lock belongs to the target selector."""
    filters: Sequence[Filter]


class Pipeline:
    """Turns frames into results. It remembers ids and the target, so each camera needs its own.

    `segmenter` replaces the `Predictor` that the settings describe.
    """

    def __init__(
        self, settings: Settings | None = None, segmenter: Segmenter | None = None
    ) -> None:
        settings = settings or Settings()
        filters = build_workspace_filters(settings)
        self._configuration = _Configuration(replace(settings, target_id=0), filters)
        self.segmenter = segmenter or Predictor(
            settings.model, settings.backend, settings.size, settings.threads
        )
        self._label_stabilizer = LabelStabilizer()
        self._tracker = Tracker()
        self._grasp_stage = GraspStage()
        self._target_selector = TargetSelector()
        self._target_selector.locked_id = settings.target_id
        self._last_analysis: Analysis | None = None
        """Read only by `select` and `skip`, whose arguments refer to what the user has seen."""

    @property
    def settings(self) -> Settings:
        """The current settings, whose `target_id` is the lock. Any thread may assign new ones.

        That raises InputError, and changes nothing, for a `target_id` that is not tracked or an
        unusable `exclusion_image`.
        """
        settings, locked_id = self._configuration.settings, self._target_selector.locked_id
        return replace(settings, target_id=locked_id) if locked_id else settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        locked_id, (old_settings, filters) = settings.target_id, self._configuration
        if locked_id not in (0, self._target_selector.locked_id):
            self._check_tracked_id(locked_id, "target_id")
        settings = replace(settings, target_id=0)
        # Locking or disabling must not fail because a file has since been deleted.
        if replace(old_settings, enabled=settings.enabled) != settings:
            filters = build_workspace_filters(settings)
        self._configuration = _Configuration(settings, filters)
        self._target_selector.locked_id = locked_id

    def process(self, frame: Frame, scope: GraspScope = GraspScope.TARGET) -> Analysis:
        """Return a frame's mask, objects, target and grasps, and remember its objects.

        Raises InputError for a frame that cannot be used, and BackendError if the network fails.
        """
        return self.track(self.segment(frame), scope)

    def segment(self, frame: Frame) -> Segmentation:
        """Run the stateless stages, the segmenter and the filters. It may overlap with `track`."""
        settings, filters = self.settings, self._configuration.filters
        observation = Observation.from_frame(frame, settings.depth_scale)
        saliency = self.segmenter.predict(observation.frame.color, observation.frame.depth)
        return _apply_filters(saliency, observation, settings, filters)

    def track(self, segmentation: Segmentation, scope: GraspScope = GraspScope.TARGET) -> Analysis:
        """Run the tracker, grasp planner and target selector, in frame order."""
        observation, settings = segmentation.observation, segmentation.settings
        regions, grid_frame = self._find_regions(segmentation)
        plane, locked_id = grid_frame.support.plane, self._target_selector.locked_id

        tracking = self._tracker.track_regions(
            regions, grid_frame, settings.target_frame, locked_id
        )
        objects, covered_ids = tracking.objects, find_covered_ids(tracking.objects)
        why_no_3d = (
            observation.intrinsics_error
            or observation.frame.why_no_3d
            or (None if settings.assume_registered else observation.registration_error)
            or check_depth_unit(objects, observation, settings.max_depth)
        )

        labels = draw_region_ids(objects, grid_frame.labels.shape)
        scene, boxes = _create_scene(segmentation, objects, labels, plane)
        grasps = self._grasp_stage.create_results(objects, boxes, covered_ids, scene, settings)

        scope = GraspScope.NONE if why_no_3d else scope
        selection = self._target_selector.select_target(
            tracking,
            covered_ids,
            settings,
            None if scope == GraspScope.NONE else grasps,
        )
        requested_ids = _get_ids_in_scope(scope, objects, selection)
        planned = {n: grasps[n] for n in requested_ids} | grasps.get_computed_values()
        self._grasp_stage.store_candidates(planned, tracking.recoverable_ids)

        self._last_analysis = Analysis(
            observation,
            settings,
            segmentation.saliency,
            segmentation.robot,
            objects=objects,
            target=selection.target,
            why_no_target=selection.reason,
            why_no_3d=why_no_3d,
            covered_ids=covered_ids,
            skipped_ids=selection.skipped_ids,
            _grid_labels=labels,
            _plane=plane,
            _boxes=boxes,
            _grasp_results=grasps,
        )
        return self._last_analysis

    def select(self, point: ArrayLike) -> int:
        """Lock the target to the last frame's object at a 3D `point`, and return its id.

        Raises InputError if no object is within 5 cm of it.
        """
        analysis, position = self._last_analysis, np.asarray(point, float)
        if position.shape != (3,):
            raise InputError(f"point must be x, y and z in metres, not {point!r}")
        if analysis is None or analysis.why_no_3d:
            cause = analysis.why_no_3d if analysis else "no frame has been processed"
            raise InputError(f"nothing can be selected: {cause}")
        distances = {
            region.id: np.linalg.norm(region.surface.points - position, axis=1).min()
            for region in analysis.objects
            if region.surface
        }
        nearest_id = min(distances, key=distances.__getitem__, default=0)
        if not distances.get(nearest_id, np.inf) <= MAX_SELECT_DISTANCE_M:
            raise InputError(
                f"no object is within {MAX_SELECT_DISTANCE_M:g} m of {position.round(3).tolist()}"
            )
        self._target_selector.locked_id = nearest_id
        return nearest_id

    def skip(self, object_id: int = 0) -> int | None:
        """Pass over an object until it moves, release any lock, and return the object's id.

        With 0 it is the locked object, or else the last frame's target, and None is returned if
        there is neither. Raises InputError for another `object_id` that is not tracked.
        """
        if object_id:
            self._check_tracked_id(object_id, "object_id")
        object_id = object_id or self._target_selector.locked_id
        if not object_id and self._last_analysis and self._last_analysis.target:
            object_id = self._last_analysis.target.id
        self._target_selector.locked_id = 0
        region = self._tracker.known_objects.get(object_id)
        if region is None:
            return None
        self._target_selector.skip_object(region)
        return object_id

    def reset(self) -> None:
        """Forget all ids, the lock and the skipped objects."""
        for stage in (
            self._label_stabilizer,
            self._tracker,
            self._grasp_stage,
            self._target_selector,
        ):
            stage.reset()
        self._last_analysis = None

    def close(self) -> None:
        """Free the segmenter, and with it any GPU memory."""
        self.segmenter.close()

    def _find_regions(self, segmentation: Segmentation) -> tuple[list[Region], GridFrame]:
        """Decode and measure the instances, and estimate their support."""
        view, frame = segmentation.observation.view, segmentation.frame
        mask, probability, color = map(
            downsample_to_grid, (segmentation.mask, segmentation.probability, frame.color)
        )
        instances = segmentation.saliency.decode_instances(mask, probability, view.depth)
        instances = self._label_stabilizer.stabilize_instances(instances, color, view.depth)
        if min_pixel_count := segmentation.settings.min_object_pixels / view.stride**2:
            labels = remove_small_labels(instances.labels, min_pixel_count)
            instances = replace(instances, labels=labels)
        regions = measure_regions(instances, probability, color, view.depth)
        support = estimate_support(view, mask)
        return regions, GridFrame(view, color, instances.labels, support, frame.stamp)

    def _check_tracked_id(self, object_id: int, parameter_name: str) -> None:
        known_objects = self._tracker.known_objects
        if object_id not in known_objects:
            raise InputError(
                f"{parameter_name}={object_id} is not the id of a tracked object; "
                f"{len(known_objects)} are tracked, among them {sorted(known_objects)[-10:]}"
            )


def _apply_filters(
    saliency: Saliency, observation: Observation, settings: Settings, filters: Sequence[Filter]
) -> Segmentation:
    """Cut the robot, what the `filters` exclude, and small components from the mask."""
    mask, probability = saliency.mask, saliency.probability
    if settings.threshold:
        mask = probability > settings.threshold
    robot = segment_robot(observation, mask)
    if robot is not None:
        mask, probability = mask & ~robot.mask, probability * ~robot.mask
    for each_filter in filters:
        if (is_excluded := each_filter.compute_exclusion_mask(observation, mask)) is not None:
            mask, probability = mask & ~is_excluded, probability * ~is_excluded
    if settings.min_object_pixels:
        components = cv2.connectedComponents(mask.view(np.uint8))[1]
        mask = remove_small_labels(components, settings.min_object_pixels) > 0
    saliency = replace(saliency, mask=mask, probability=probability).create_read_only_view()
    return Segmentation(observation, settings, saliency, robot)


def _create_scene(
    segmentation: Segmentation, objects: Sequence[Region], labels: np.ndarray, plane: Plane | None
) -> tuple[GraspScene, Mapping[int, Box]]:
    """Return this frame's obstacles and boxes. Both are computed only as far as they are read."""
    view, robot = segmentation.observation.view, segmentation.robot
    moving_mask = None if robot is None else downsample_to_grid(robot.moving_mask)
    scene = GraspScene(view, labels, plane, moving_mask, robot.fixed_geometry if robot else None)
    return scene, create_supported_boxes(objects, view, plane, moving_mask)


def _get_ids_in_scope(
    scope: GraspScope, objects: Sequence[Region], selection: Selection
) -> list[int]:
    if scope == GraspScope.ALL:
        return [region.id for region in objects if region.id not in selection.skipped_ids]
    return [selection.target.id] if selection.target and scope == GraspScope.TARGET else []
