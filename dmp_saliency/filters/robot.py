"""Segments the robot and its described fixtures, by comparing measured depth with their shapes.

Padding alone would remove the objects beside the fingers. So the mask is divided into surfaces at
depth discontinuities, and a surface that enters the padding without touching a link is kept whole.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.filters.robot_distances import (
    PADDING_M,
    SampledImage,
    compute_padding,
    compute_robot_distances,
)
from dmp_saliency.geometry.grid import fill_from_nearest, upsample_from_grid
from dmp_saliency.observation import Observation, make_read_only
from dmp_saliency.robot.collision import CollisionGeometry
from dmp_saliency.robot.model import PosedPolytope

GRID_DOWNSAMPLING = 2
"""The filter samples every nth pixel of the object grid. More is faster, with coarser outlines."""
CONTACT_DISTANCE_M = 0.012
"""A point this close to a link is the link even if the calibration is exact."""
DISCONTINUITY_DEPTH_FRACTION, DISCONTINUITY_OFFSET_M = 0.015, 0.004
"""A larger depth step between neighbours divides two surfaces. Less also divides noisy slopes."""
SMALL_SURFACE_FRACTION = 0.001
"""A surface with less than this fraction of the image is small."""
MAX_PADDED_FRACTION, MAX_PADDED_FRACTION_IF_SMALL = 0.95, 0.5
"""A surface with more of its pixels in the padding is the robot, displaced by calibration error."""
MAX_CONTACT_FRACTION, MAX_CONTACT_FRACTION_IF_MOSTLY_CLEAR = 0.02, 0.125
"""A surface with more of its pixels in contact loses those that are in the padding."""
BORDER_WIDTH = 2
"""Sampled pixels by which the network's mask may overhang the robot's outline in depth."""
KERNEL = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class RobotSegmentation:
    """Where the described links are. The arrays are read-only."""

    mask: np.ndarray
    """bool (H, W): every link, in the network's mask or not. A support that the network leaves out,
    such as a table top, is omitted.
    """
    moving_mask: np.ndarray
    """bool (H, W): the part of `mask` that can move away before a grasp, and so is no obstacle."""
    fixed_geometry: CollisionGeometry
    """The other links' shapes, visible or not, in the frame of the 3D results."""


def segment_robot(observation: Observation, mask: np.ndarray) -> RobotSegmentation | None:
    """Find the frame's robot, given the network's bool (H, W) mask. None if it has no robot.

    Raises InputError if the frame has a robot but no usable intrinsics.
    """
    frame = observation.frame
    if frame.robot is None:
        return None
    if observation.intrinsics_error:
        raise InputError(f"the robot cannot be left out: {observation.intrinsics_error}")
    view = observation.view
    stride = view.stride * GRID_DOWNSAMPLING
    depth = np.ascontiguousarray(view.depth[::GRID_DOWNSAMPLING, ::GRID_DOWNSAMPLING])
    image = SampledImage(view.camera, stride, depth, np.ascontiguousarray(mask[::stride, ::stride]))
    moving, fixed, fixed_polytopes = compute_robot_distances(frame.robot, image, frame.pose)

    is_robot = _classify_pixels(image, *np.minimum(moving, fixed))
    is_moving = (moving.distances < compute_padding(depth)) | np.isfinite(moving.entry_depths)
    is_fixed = (fixed.distances < compute_padding(depth)) & (fixed.distances <= moving.distances)
    is_moving = is_robot & _dilate_mask(is_moving, BORDER_WIDTH) & ~is_fixed

    def upsample_mask(sampled: np.ndarray) -> np.ndarray:
        pixels = upsample_from_grid(sampled.view(np.uint8), observation.shape, stride, True)
        return make_read_only(pixels.view(bool))

    if frame.pose is not None:
        fixed_polytopes = [PosedPolytope(p.polytope, frame.pose @ p.pose) for p in fixed_polytopes]
    geometry = CollisionGeometry(tuple(fixed_polytopes))
    return RobotSegmentation(upsample_mask(is_robot), upsample_mask(is_moving), geometry)


def _classify_pixels(
    image: SampledImage, distances: np.ndarray, entry_depths: np.ndarray
) -> np.ndarray:
    """Return bool (h, w): the robot's pixels. The arguments are those of `DistanceImages`."""
    depth, is_foreground = image.depth, image.is_foreground
    is_padded = distances < compute_padding(depth)
    is_object = _find_object_pixels(
        is_foreground & (depth > 0), depth, is_padded, distances < CONTACT_DISTANCE_M
    )
    is_hole_on_robot = np.isfinite(entry_depths)
    if is_hole_on_robot.any():
        # A hole belongs to the object around it, unless the robot is in front of that object.
        object_depths = fill_from_nearest(np.where(is_object, depth, np.float32(np.inf)), depth > 0)
        is_object_hole = is_foreground & (depth == 0) & (object_depths < entry_depths + PADDING_M)
        is_object |= is_object_hole
        is_padded |= is_hole_on_robot & ~is_object_hole
    # The mask overhangs the robot's outline, where the depth is already the background's.
    is_border = _dilate_mask(is_padded & ~is_object & is_foreground, BORDER_WIDTH)
    is_thick_object = cv2.morphologyEx(is_object.view(np.uint8), cv2.MORPH_OPEN, KERNEL).view(bool)
    is_protected = _dilate_mask(is_object & (is_thick_object | ~is_border))
    is_protected &= is_object | ~is_foreground
    return np.asarray((is_padded | is_border) & ~is_protected)


def _find_object_pixels(
    is_foreground: np.ndarray, depth: np.ndarray, is_padded: np.ndarray, is_contact: np.ndarray
) -> np.ndarray:
    """Return the foreground pixels that are not the robot's. All arrays are (h, w)."""
    farthest_neighbours = cv2.dilate(depth * is_foreground, KERNEL)
    max_steps = DISCONTINUITY_DEPTH_FRACTION * depth
    # The nearer side of a discontinuity is left out of the labelling, and added again below.
    is_interior = is_foreground & (farthest_neighbours < depth + max_steps + DISCONTINUITY_OFFSET_M)
    count, surfaces = cv2.connectedComponents(is_interior.view(np.uint8), connectivity=4)
    areas, padded_areas, contact_areas = (
        np.bincount(surfaces[is_interior & selection], minlength=count)
        for selection in (is_interior, is_padded, is_contact)
    )
    is_small = areas < SMALL_SURFACE_FRACTION * depth.size
    max_padded_fractions = np.where(is_small, MAX_PADDED_FRACTION_IF_SMALL, MAX_PADDED_FRACTION)
    max_contact_fractions = np.where(
        padded_areas < areas / 2, MAX_CONTACT_FRACTION_IF_MOSTLY_CLEAR, MAX_CONTACT_FRACTION
    )
    is_separate_surface = (
        (areas > 0)
        & (padded_areas <= max_padded_fractions * areas)
        & (contact_areas <= max_contact_fractions * areas)
    )
    is_separate = is_separate_surface.take(surfaces)
    neighbour_depths = cv2.dilate(np.where(is_separate, depth, np.float32(0)), KERNEL)
    is_separate |= is_foreground & ~is_interior & (np.abs(neighbour_depths - depth) < max_steps)
    return np.asarray(is_foreground & (~is_padded | (is_separate & ~is_contact)))


def _dilate_mask(mask: np.ndarray, radius: int = 1) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), KERNEL, iterations=radius).view(bool)
