"""The collision validator, through which every grasp passes in the frame that publishes it.

The gripper's swept volume is free if its whole surface lies in front of the measured depth: one
test covers measured points and the space that they occlude. The depth image is minimum-filtered by
the sample spacing, so that no obstacle passes between samples.
"""

import math
from functools import cached_property

import cv2
import numpy as np

from dmp_saliency.geometry.transforms import transform_points
from dmp_saliency.grasping.depth_filters import FREE_DEPTH_M, filter_maximum, filter_minimum
from dmp_saliency.grasping.grasp import Candidates
from dmp_saliency.grasping.gripper import Gripper, Prism
from dmp_saliency.grasping.neighbourhood import Neighbourhood, locate_cells
from dmp_saliency.grasping.sampling import (
    BODY_SPACING_M,
    TIP_SPACING_M,
    sample_outlines,
    sample_surfaces,
    transform_samples,
)
from dmp_saliency.grasping.scene import Visibility

# Clearances in metres. Larger ones tolerate more sensor error, and reject more grasps in clutter.
SUPPORT_CLEARANCE_M, FIXED_LINK_CLEARANCE_M = 0.003, 0.002
TIP_DEPTH_CLEARANCE_M, BODY_DEPTH_CLEARANCE_M = 0.002, 0.005

MAX_SELF_OCCLUSION_M = 0.012
"""How far inside the object's own silhouette a finger may pass behind it. An oblique camera needs
some, as the far finger is always partly hidden; more could hide a whole obstacle."""
SELF_OCCLUSION_FACTORS = 0.9, 0.4
"""On the score, at the silhouette and at that limit. Hidden fingers cause most contacts."""
UNOBSERVED_BODY_PENALTY = 0.6
"""The fraction of the score that is lost if all of the gripper's body is unobserved."""
COLUMN_HEIGHT_FRACTIONS = 0, 0.25, 0.5
"""The heights, as fractions of a sample's own, at which the column under it is probed."""
MIN_TRUNCATED_HEIGHT_M = 0.02
"""What is higher at the image's border may be a wall. Lower would include the support's noise."""
FOOTPRINT_CELL_SIZE_M, FOOTPRINT_CELL_COUNT = 0.008, 160
"""The map of such walls. A larger cell keeps the gripper farther from them."""


class GraspValidator:
    """Checks grasps of one object against one frame.

    Both methods return a (K,) factor for the scores: 0 for a grasp that may collide, and below 1
    for one that is partly unobserved.
    """

    def __init__(self, neighbourhood: Neighbourhood, gripper: Gripper) -> None:
        self._neighbourhood, self._scene = neighbourhood, neighbourhood.scene
        self._gripper = gripper
        self._tip_radius, self._body_radius = (
            max(1, math.ceil(spacing / math.sqrt(2) / neighbourhood.pixel_size - 0.5))
            for spacing in (TIP_SPACING_M, BODY_SPACING_M)
        )

    def screen_candidates(self, candidates: Candidates) -> np.ndarray:
        """Reject most colliding candidates cheaply. The rest still need `validate_candidates`."""
        samples = sample_outlines(self._gripper)
        factors, _ = self._check_body(candidates.poses, samples.body)
        return self._check_remaining_parts(candidates, factors, samples.tip)

    def validate_candidates(self, candidates: Candidates) -> np.ndarray:
        """Check the whole swept volume against depth, the support and the robot's fixed links."""
        samples = sample_surfaces(self._gripper)
        factors, indices = self._check_body(candidates.poses, samples.body)
        visibility = self._scene.visibility.take(indices)
        rows = np.flatnonzero(visibility.any(1) & (factors > 0))
        if len(rows):
            factors[rows] *= ~self._find_unobserved_obstacles(
                candidates.poses[rows], samples.body, visibility[rows]
            )
        return self._check_remaining_parts(candidates, factors, samples.tip)

    def _check_remaining_parts(
        self, candidates: Candidates, factors: np.ndarray, tip_samples: np.ndarray
    ) -> np.ndarray:
        """Apply the tips' and the models' checks to the candidates whose `factors` are not 0."""
        rows = np.flatnonzero(factors)
        if len(rows):
            poses = candidates.poses[rows]
            tip_poses = self._gripper.compute_tip_poses(poses, candidates.widths[rows])
            tip_factors = self._check_tips(tip_poses.reshape(-1, 4, 4), tip_samples)
            factors[rows] *= tip_factors.reshape(len(rows), -1).min(1)
            factors[rows] *= ~self._find_model_collisions(poses, tip_poses)
        return factors

    def _check_tips(self, tip_poses: np.ndarray, samples: np.ndarray) -> np.ndarray:
        """Fingers and cups must lie in observed free space, or just behind the object itself."""
        neighbourhood = self._neighbourhood
        indices, depths = self._scene.projector.project_samples(tip_poses, samples)
        depths += TIP_DEPTH_CLEARANCE_M
        is_free = (depths < self._depth_without_object.take(indices)).all(1)
        is_hidden = depths >= neighbourhood.get_obstacle_depth(self._tip_radius).take(indices)
        factors = is_free.astype(float)
        rows = np.flatnonzero(is_free & is_hidden.any(1))
        if not neighbourhood.is_top_visible:
            factors[rows] = 0
        elif len(rows):
            is_hidden = is_hidden[rows]
            insets = (self._silhouette_insets.take(indices[rows]) * is_hidden).max(1)
            local_poses = neighbourhood.to_local @ tip_poses[rows]
            x, y, z = transform_samples(local_poses, samples)
            cells = locate_cells(x, y, neighbourhood.cell_size, neighbourhood.cell_count)
            solid_heights = self._solid_heights.take(cells)
            is_inside = (is_hidden & (z < solid_heights + TIP_DEPTH_CLEARANCE_M)).any(1)
            factors[rows] = ~is_inside * np.interp(
                insets, (0, MAX_SELF_OCCLUSION_M), SELF_OCCLUSION_FACTORS, right=0
            )
        return factors

    def _check_body(self, poses: np.ndarray, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The palm or shaft and the wrist must not lie at or behind any measured point.

        Returns the factors, and the samples' (K, S) pixel indices.
        """
        indices, depths = self._scene.projector.project_samples(poses, samples)
        obstacle_depths = self._neighbourhood.get_obstacle_depth(self._body_radius).take(indices)
        is_free = (depths + BODY_DEPTH_CLEARANCE_M < obstacle_depths).all(1)
        # The front, near the obstacles, matters most: the rear usually leaves the image.
        front_indices = indices[:, samples[2] == samples[2, 0]]
        unobserved_fraction = (self._scene.visibility.take(front_indices) > 0).mean(1)
        return is_free * (1 - UNOBSERVED_BODY_PENALTY * np.sqrt(unobserved_fraction)), indices

    def _find_model_collisions(self, poses: np.ndarray, tip_poses: np.ndarray) -> np.ndarray:
        """Return (K,) bool: whether a part's bounding box meets the support or a fixed link."""
        gripper, tip_count = self._gripper, tip_poses.shape[1]
        prisms: list[Prism] = [gripper.tip] * tip_count + list(gripper.body)
        half_sizes = np.array([(p.half_x, p.half_y, (p.rear - p.front) / 2) for p in prisms])
        offsets = np.array([[(p.front + p.rear) / 2] for p in prisms])
        box_poses = np.concatenate([tip_poses, *[poses[:, None]] * len(gripper.body)], axis=1)
        box_poses[..., :3, 3] -= offsets * poses[:, None, :3, 2]

        collides = np.zeros(box_poses.shape[:2], bool)
        if (support := self._neighbourhood.support) is not None:
            extents = np.abs(support.normal @ poses[:, :3, :3]) @ half_sizes.T
            collides |= support.height(box_poses[..., :3, 3]) - extents < SUPPORT_CLEARANCE_M
        if (fixed_geometry := self._scene.fixed_geometry) is not None:
            collides |= fixed_geometry.intersect_boxes(
                box_poses.reshape(-1, 4, 4),
                np.tile(half_sizes + FIXED_LINK_CLEARANCE_M, (len(poses), 1)),
            ).reshape(collides.shape)
        return np.asarray(collides.any(1))

    def _find_unobserved_obstacles(
        self, poses: np.ndarray, samples: np.ndarray, visibility: np.ndarray
    ) -> np.ndarray:
        """Return (K,) bool: whether an unobserved part of the body may meet a standing obstacle.

        A depth hole counts as an obstacle of any height, and so does one that the image cuts off.
        """
        scene, neighbourhood = self._scene, self._neighbourhood
        local_poses = neighbourhood.to_local @ poses
        # Nothing stands under a sample where any part of the column below it is observed.
        column_visibility = visibility
        for fraction in COLUMN_HEIGHT_FRACTIONS:
            lowered_poses = local_poses.copy()
            lowered_poses[:, 2] *= fraction
            lowered_poses[:, 2, 3] += (1 - fraction) * neighbourhood.floor_height
            indices, _ = scene.projector.project_samples(
                neighbourhood.pose @ lowered_poses, samples
            )
            column_visibility = np.minimum(column_visibility, scene.visibility.take(indices))
            is_blocked = column_visibility == Visibility.HOLE
            if not is_blocked.any():
                break
        if self._truncated_footprint is not None:
            x, y, _ = transform_samples(local_poses, samples)
            cells = locate_cells(x, y, FOOTPRINT_CELL_SIZE_M, FOOTPRINT_CELL_COUNT)
            is_blocked |= self._truncated_footprint.take(cells) & (visibility > 0)
        return np.asarray(is_blocked.any(1))

    @cached_property
    def _truncated_footprint(self) -> np.ndarray | None:
        """bool (n, n) in `Neighbourhood.pose`: where obstacles leave the image. None if none do."""
        neighbourhood = self._neighbourhood
        x, y, z = transform_points(neighbourhood.to_local, self._scene.border_points).T
        max_offset = FOOTPRINT_CELL_SIZE_M * (FOOTPRINT_CELL_COUNT / 2 - 2)
        is_near = np.maximum(np.abs(x), np.abs(y)) < max_offset
        is_obstacle = is_near & (z > neighbourhood.floor_height + MIN_TRUNCATED_HEIGHT_M)
        if not is_obstacle.any():
            return None
        footprint = np.zeros((FOOTPRINT_CELL_COUNT,) * 2, np.uint8)
        cells = locate_cells(x, y, FOOTPRINT_CELL_SIZE_M, FOOTPRINT_CELL_COUNT)
        footprint.put(cells[is_obstacle], 1)
        return filter_maximum(footprint, 1).view(bool)

    @cached_property
    def _depth_without_object(self) -> np.ndarray:
        """Obstacle depth for the tips, without the object's pixels, and 0 where unobserved."""
        neighbourhood = self._neighbourhood
        window = neighbourhood.window
        nearby = neighbourhood.get_obstacle_depth()[window] * (self._scene.depth[window] > 0)
        nearby[neighbourhood.silhouette] = FREE_DEPTH_M
        depth = np.zeros_like(self._scene.depth)
        depth[window] = filter_minimum(nearby, self._tip_radius)
        return depth

    @cached_property
    def _silhouette_insets(self) -> np.ndarray:
        """Each pixel's distance in metres from the outside of the object's silhouette."""
        neighbourhood = self._neighbourhood
        insets = np.zeros(self._scene.depth.shape, np.float32)
        distances = cv2.distanceTransform(neighbourhood.silhouette.view(np.uint8), cv2.DIST_L2, 3)
        insets[neighbourhood.window] = distances * neighbourhood.pixel_size
        return insets

    @cached_property
    def _solid_heights(self) -> np.ndarray:
        """The height map below which space behind the object counts as solid."""
        neighbourhood = self._neighbourhood
        own, other, occluded = neighbourhood.height_maps
        cell_size, view_cosine = neighbourhood.cell_size, neighbourhood.view_cosine
        # An oblique view spreads pixels along y, so the far edge lies beyond the last one.
        far_cells = round(neighbourhood.pixel_size * (1 / view_cosine - 1) / cell_size)
        own = cv2.dilate(own, np.ones((1, far_cells + 1), np.uint8), anchor=(far_cells, 0))
        x_cells = math.ceil(MAX_SELF_OCCLUSION_M / cell_size)
        y_cells = math.ceil(MAX_SELF_OCCLUSION_M / view_cosine / cell_size) + 1
        continued = cv2.dilate(occluded, np.ones((2 * x_cells + 1, 2 * y_cells + 1), np.uint8))
        heights = np.maximum(np.maximum(own, other), continued)
        heights[[0, -1]] = heights[:, [0, -1]] = np.inf
        return np.asarray(heights)
