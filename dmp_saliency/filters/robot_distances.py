"""Compares a depth image with a robot's polytopes."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dmp_saliency.filters.robot_faces import (
    MIN_FACE_AREA_M2,
    MIN_TRAY_AREA_M2,
    FaceFilter,
    ImagePatch,
)
from dmp_saliency.geometry.camera import Intrinsics, compute_pixel_rays
from dmp_saliency.robot.model import CORNERS, PosedPolytope, PosedRobot

PADDING_M, PADDING_PER_METRE = 0.015, 0.0175
"""Allows for depth noise and a calibration error of 1 cm and 1 degree. More removes more of the
objects that touch the robot.
"""
NEAR_PLANE_M = 0.01
Window = tuple[slice, slice]


@dataclass(frozen=True, eq=False)
class SampledImage:
    """Every `stride`th row and column of a frame."""

    camera: Intrinsics
    stride: int
    depth: np.ndarray
    """float32 (h, w) metres, 0 where invalid."""
    is_foreground: np.ndarray
    """bool (h, w): the network's mask."""

    @cached_property
    def rays(self) -> np.ndarray:
        """float32 (h, w, 3): each pixel's point at a depth of 1 m."""
        return compute_pixel_rays(self.camera, self.stride)

    @cached_property
    def points(self) -> np.ndarray:
        """float32 (h, w, 3) metres in the optical frame."""
        return np.asarray(self.rays * self.depth[..., None])

    @cached_property
    def is_hole(self) -> np.ndarray:
        """bool (h, w): the foreground pixels without depth."""
        return np.asarray(self.is_foreground & (self.depth == 0))


class DistanceImages(NamedTuple):
    """float32 (h, w) metres, infinite where no polytope applies."""

    distances: np.ndarray
    """From the pixel's point to the nearest polytope, negative inside."""
    entry_depths: np.ndarray
    """For a foreground pixel without depth: the depth at which its ray enters the padding."""


class RobotDistances(NamedTuple):
    """The distances to the links that may move away before a grasp, and to the others."""

    moving: DistanceImages
    fixed: DistanceImages
    fixed_polytopes: list[PosedPolytope]
    """In the optical frame. A moving link that carries objects counts as fixed."""


class _Footprint(NamedTuple):
    """The part of the image, and the depth range in metres, that a padded polytope can cover."""

    posed: PosedPolytope
    padding: float
    window: Window
    min_depth: float
    max_depth: float


def compute_padding(distance: np.ndarray | float) -> np.ndarray:
    """Return the padding in metres at a distance from the camera."""
    return np.asarray(PADDING_M + PADDING_PER_METRE * distance)


def compute_robot_distances(
    robot: PosedRobot, image: SampledImage, camera_pose: np.ndarray | None
) -> RobotDistances:
    """Measure each pixel against the robot. `camera_pose` is `Frame.pose`."""
    footprints_by_link: dict[str, list[_Footprint]] = {}
    for footprint in _project_polytopes(robot.get_posed_polytopes(), image):
        footprints_by_link.setdefault(footprint.posed.polytope.link, []).append(footprint)
    moving, fixed = (
        DistanceImages(*np.full((2, *image.depth.shape), np.inf, np.float32)) for _ in range(2)
    )
    fixed_polytopes = []
    target_up = [] if camera_pose is None else [camera_pose[2, :3]]
    for link, footprints in footprints_by_link.items():
        is_moving = link in robot.model.moving_links
        up_directions = np.array([robot.poses[link][:3, 2], *target_up])
        patches, carries_objects = _measure_link(footprints, image, up_directions, is_moving)
        is_fixed = carries_objects or not is_moving
        if is_fixed:
            fixed_polytopes += [footprint.posed for footprint in footprints]
        for window, patch_images in patches:
            for total, patch in zip(fixed if is_fixed else moving, patch_images, strict=True):
                np.minimum(total[window], patch, out=total[window])
    return RobotDistances(moving, fixed, fixed_polytopes)


def _measure_link(
    footprints: list[_Footprint], image: SampledImage, up_directions: np.ndarray, is_moving: bool
) -> tuple[list[tuple[Window, DistanceImages]], bool]:
    """Return the distances about each polytope in view, and whether objects lie on the link."""
    face_areas = [footprint.posed.polytope.face_areas.max() for footprint in footprints]
    is_fixture = not is_moving or max(face_areas) >= MIN_TRAY_AREA_M2
    patches, face_filters = [], []
    for footprint, face_area in zip(footprints, face_areas, strict=True):
        posed, padding, window, min_depth, max_depth = footprint
        depth, points, is_hole = image.depth[window], image.points[window], image.is_hole[window]
        is_in_range, has_hole = (depth > min_depth) & (depth < max_depth), is_hole.any()
        if max_depth <= 0 or not (has_hole or is_in_range.any()):
            continue
        distances, entry_depths = np.full((2, *depth.shape), np.inf, np.float32)
        distances[is_in_range] = posed.compute_plane_distances(points[is_in_range]).max(0)
        if has_hole:
            entry_depths[is_hole] = _intersect_rays(posed, image.rays[window][is_hole], padding)
        images = DistanceImages(distances, entry_depths)
        patches.append((window, images))
        if is_fixture and face_area >= MIN_FACE_AREA_M2:
            pixel_angle = image.stride / image.camera.fx
            patch = ImagePatch(points, image.is_foreground[window], distances, pixel_angle)
            face_filters.append((FaceFilter(posed, patch, padding), images))

    carries_objects = False
    for face_filter, _ in face_filters:
        carries_objects |= face_filter.release_supported_pixels(up_directions, is_moving)
    for face_filter, images in face_filters:
        if carries_objects or not is_moving:
            face_filter.release_adjacent_pixels(is_container=carries_objects)
        for values in images:
            values[face_filter.is_released] = np.inf
    return patches, carries_objects


def _project_polytopes(polytopes: list[PosedPolytope], image: SampledImage) -> list[_Footprint]:
    """Project all bounding boxes at once, as a mobile manipulator has hundreds of them."""
    if not polytopes:
        return []
    poses = np.array([posed.pose for posed in polytopes])
    rotations = poses[:, :3, :3].transpose(0, 2, 1)
    local_corners = np.array([posed.polytope.bounding_corners for posed in polytopes])
    corners = local_corners @ rotations + poses[:, None, :3, 3]
    paddings = compute_padding(np.linalg.norm(corners, axis=2).max(1))
    corners += paddings[:, None, None] * (np.where(CORNERS, 1, -1) @ rotations)
    min_depths, max_depths = np.maximum(corners[..., 2].min(1), 0), corners[..., 2].max(1)

    is_projectable = min_depths >= NEAR_PLANE_M
    corners[~is_projectable] = 0, 0, 1
    pixels = image.camera.project_points(corners.reshape(-1, 3)).reshape(-1, 8, 2) / image.stride
    # Lens distortion bends a box's edges beyond its corners.
    margin = 4 if image.camera.distortion else 1
    height, width = image.depth.shape
    bounds = np.hstack([pixels.min(1) - margin, pixels.max(1) + margin + 1])
    bounds[~is_projectable] = 0, 0, width, height
    windows = [
        (slice(top, bottom), slice(left, right))
        for left, top, right, bottom in np.clip(bounds, 0, max(width, height)).astype(int).tolist()
    ]
    return list(
        map(
            _Footprint,
            polytopes,
            paddings.tolist(),
            windows,
            min_depths.tolist(),
            max_depths.tolist(),
        )
    )


def _intersect_rays(posed: PosedPolytope, rays: np.ndarray, padding: float) -> np.ndarray:
    """Return the (N,) depths at which (N, 3) rays enter the padded polytope, or infinity."""
    slopes = posed.normals @ rays.T
    padded_distances = posed.support_distances[:, None] + padding
    crossing_depths = padded_distances / np.where(slopes == 0, np.float32(1e-9), slopes)
    entry_depths = np.where(slopes < 0, crossing_depths, 0).max(0)
    exit_depths = np.where(slopes < 0, np.inf, crossing_depths).min(0)
    return np.where(entry_depths > exit_depths, np.inf, entry_depths)
