"""One frame's results, as immutable values. Derived values are computed on first read."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.filters.robot import RobotSegmentation
from dmp_saliency.frame import Frame
from dmp_saliency.geometry.boxes import Box
from dmp_saliency.geometry.clouds import build_object_cloud, build_obstacle_cloud
from dmp_saliency.geometry.grid import upsample_labels
from dmp_saliency.geometry.planes import Plane
from dmp_saliency.grasping import GraspResult, NoGraspReason
from dmp_saliency.grasping.grasp import Grasp
from dmp_saliency.inference.saliency import Saliency
from dmp_saliency.objects.regions import Region
from dmp_saliency.observation import Observation, make_read_only
from dmp_saliency.selection.selector import NoTargetReason
from dmp_saliency.settings import Settings


@dataclass(frozen=True, eq=False)
class Segmentation:
    """A frame's mask, which depends on no other frame. Its arrays are read-only."""

    observation: Observation
    settings: Settings
    saliency: Saliency
    """After the filters."""
    robot: RobotSegmentation | None
    """None without a robot description."""

    @property
    def frame(self) -> Frame:
        """The input, with its depth at the colour image's size."""
        return self.observation.frame

    @property
    def mask(self) -> np.ndarray:
        """bool (H, W): what there is to pick."""
        return self.saliency.mask

    @property
    def probability(self) -> np.ndarray:
        """float32 (H, W) in 0..1."""
        return self.saliency.probability

    @property
    def depth(self) -> np.ndarray:
        """float32 (H, W) metres, 0 where invalid."""
        return self.observation.depth


@dataclass(frozen=True, eq=False)
class Analysis(Segmentation):
    """A frame's mask, objects, target and grasps. Reading it changes nothing, now or later.

    3D results are in metres, in the target frame if the frame has a pose and otherwise in the
    optical frame. They raise InputError when `why_no_3d` is set.
    """

    objects: tuple[Region, ...]
    target: Region | None
    """The one object to pick."""
    why_no_target: NoTargetReason | None
    why_no_3d: str | None
    """Why the 3D results are withheld, or None."""
    covered_ids: frozenset[int]
    """The objects on which another one lies."""
    skipped_ids: frozenset[int]
    _grid_labels: np.ndarray = field(repr=False)
    _plane: Plane | None = field(repr=False)
    _boxes: Mapping[int, Box] = field(repr=False)
    _grasp_results: Mapping[int, GraspResult] = field(repr=False)

    @cached_property
    def labels(self) -> np.ndarray:
        """uint16 (H, W): each object's id, and 0 for the background and for specks."""
        return make_read_only(upsample_labels(self._grid_labels, self.mask))

    @cached_property
    def target_mask(self) -> np.ndarray:
        """bool (H, W), empty when there is no target."""
        if self.target is None:
            return make_read_only(np.zeros_like(self.mask))
        return make_read_only(self.labels == self.target.id)

    @property
    def support_plane(self) -> Plane | None:
        """The surface under the objects, if one is in view."""
        self._require_3d()
        return self._plane

    @property
    def boxes(self) -> Mapping[int, Box]:
        """Upright boxes that rest on their support, by id, for the objects that have depth."""
        self._require_3d()
        return self._boxes

    @property
    def target_box(self) -> Box | None:
        """The target's entry in `boxes`."""
        return self.boxes.get(self.target.id) if self.target else None

    @property
    def target_pose(self) -> np.ndarray | None:
        """4x4, at the centroid of the target's visible surface: x along it, z facing the camera."""
        self._require_3d()
        return self.target.surface.pose if self.target and self.target.surface else None

    @property
    def target_grasp(self) -> Grasp | None:
        """The target's best grasp, if it has a valid one."""
        self._require_3d()
        grasps = self.get_grasp_result(self.target.id).grasps if self.target else ()
        return grasps[0] if grasps else None

    @cached_property
    def grasps(self) -> tuple[Grasp, ...]:
        """The best grasp of each object that has a valid one and is not skipped, best first."""
        self._require_3d()
        results = (self.get_grasp_result(region.id) for region in self.objects)
        best_grasps = (result.grasps[0] for result in results if result.grasps)
        return tuple(sorted(best_grasps, key=lambda grasp: -grasp.score))

    @cached_property
    def points(self) -> np.ndarray:
        """The objects' points, with the fields x, y, z, rgb and label."""
        self._require_3d()
        camera, stride = self.observation.view.camera, self.settings.cloud_stride
        frame = self.frame
        cloud = build_object_cloud(camera, frame.pose, stride, self.depth, frame.color, self.labels)
        return make_read_only(cloud)

    @cached_property
    def obstacle_points(self) -> np.ndarray:
        """Every point but the target's and the robot's, with the fields x, y and z."""
        return make_read_only(self.build_obstacle_cloud(self.frame.pose))

    def get_grasp_result(self, object_id: int) -> GraspResult:
        """Return an object's valid grasps, up to five and best first, or the reason for none.

        Raises InputError if `object_id` is not in `objects`.
        """
        self._require_3d()
        if object_id not in self._grasp_results:
            raise InputError(f"object_id={object_id} is not the id of an object in this frame")
        if object_id in self.skipped_ids:
            return GraspResult((), NoGraspReason.SKIPPED)
        return self._grasp_results[object_id]

    def build_obstacle_cloud(self, pose: np.ndarray | None) -> np.ndarray:
        """Return `obstacle_points` in the optical frame, transformed by any 4x4 `pose`."""
        self._require_3d()
        camera, stride = self.observation.view.camera, self.settings.cloud_stride
        robot_mask = None if self.robot is None else self.robot.mask
        return build_obstacle_cloud(camera, pose, stride, self.depth, self.target_mask, robot_mask)

    def _require_3d(self) -> None:
        if self.why_no_3d:
            raise InputError(f"no 3D result: {self.why_no_3d}")
