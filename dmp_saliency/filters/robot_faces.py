"""Measures where a link's flat faces really are, so that the objects on them are not padded away.

The padding for calibration error is about 3 cm, more than the height of many objects on a described
table. A visible flat face needs no padding: a plane fitted to its pixels locates it to within the
depth noise, and what is in front of that plane is not the link.
"""

from typing import NamedTuple

import cv2
import numpy as np

from dmp_saliency.geometry.grid import fill_from_nearest
from dmp_saliency.robot.model import PosedPolytope

MIN_FACE_AREA_M2 = 0.0025
"""A smaller face has too few pixels for a plane fit."""
MIN_TRAY_AREA_M2 = 0.01
"""The smallest support that moves or that the network marks. Less would accept the top of an arm's
link, and report its cables as objects.
"""
MIN_SUPPORT_COSINE = 0.8
"""A face within 37 degrees of up can support an object."""
FACE_INSET_M = 0.012
"""The fit omits this border of a face, where calibration error substitutes other surfaces."""
MIN_PIXEL_COUNT = 12
"""Fewer sampled pixels are evidence neither of a face nor of an object on it."""
MAX_FIT_PIXEL_COUNT = 400
MIN_BACKGROUND_FRACTION = 0.15
"""A face with this fraction of its pixels outside the mask is background to the network. The fit
then uses those pixels alone. Less admits a fuller tote, and more of the table beside a thin plate.
"""
INLIER_FRACTION, FIT_ITERATION_COUNT = 0.6, 3
MAX_SLOPE = 0.1
"""A fit that is steeper relative to the described face has found another surface."""
MIN_TOLERANCE_M, TOLERANCE_PER_MEDIAN_RESIDUAL = 0.001, 5.0
"""A point is off a face beyond their sum: 1 mm and 3.4 standard deviations of the depth noise."""
MIN_RISE_M = 0.0005
"""A mask component on a background support is an object if most of its pixels are this far above
the nearest background pixel. Unlike the plane fit, this is robust to slowly varying depth error.
"""
MIN_TABLE_AREA_M2, MIN_MARKED_SURFACE_WIDTH_M = 0.04, 0.06
"""Depth cameras often miss a pen or scissors. So on a background support of this area, a part of
the mask that is level with it is still an object, unless it contains a square of this width.
"""
KERNEL = np.ones((3, 3), np.uint8)


class ImagePatch(NamedTuple):
    """The sampled pixels about one polytope."""

    points: np.ndarray
    """float32 (h, w, 3) metres in the optical frame, 0 without depth."""
    is_foreground: np.ndarray
    """bool (h, w): the network's mask."""
    distances: np.ndarray
    """float32 (h, w) metres to the polytope: negative inside, infinite if far or without depth."""
    pixel_angle: float
    """Radians between neighbouring samples."""


class _FaceView(NamedTuple):
    """One flat face in an `ImagePatch`."""

    heights: np.ndarray
    """(h, w) metres in front of the described face."""
    is_on_face: np.ndarray
    """bool (h, w): the pixels from which to measure the face."""
    is_background: bool
    offsets: np.ndarray
    """(h, w) in front of the measured face, in units of its noise tolerance. NaN without depth."""


class FaceFilter:
    """Finds the pixels that lie in front of a polytope's visible faces. `padding` is in metres."""

    def __init__(self, posed: PosedPolytope, patch: ImagePatch, padding: float) -> None:
        self._posed, self._patch, self._padding = posed, patch, padding
        self._is_padded = patch.distances < padding
        self._is_contested = self._is_padded & patch.is_foreground
        is_visible = (posed.support_distances < 0) & (posed.polytope.face_areas >= MIN_FACE_AREA_M2)
        self._unmeasured_faces = np.flatnonzero(is_visible).tolist()
        self.is_released = np.zeros(patch.distances.shape, bool)
        """bool (h, w): the pixels that are not this polytope's, even within its padding."""

    def release_supported_pixels(self, up_directions: np.ndarray, is_moving: bool) -> bool:
        """Release what lies on the upward faces, and return whether an object does.

        `up_directions` is (U, 3): the unit vectors in the optical frame that may be up.
        """
        patch, carries_objects = self._patch, False
        for index in list(self._unmeasured_faces):
            area = self._posed.polytope.face_areas[index]
            is_tray_sized = area >= MIN_TRAY_AREA_M2
            is_upward = (up_directions @ self._posed.normals[index]).max() > MIN_SUPPORT_COSINE
            if not is_upward or (is_moving and not is_tray_sized):
                continue
            self._unmeasured_faces.remove(index)
            face = self._find_face(index, allow_foreground=is_tray_sized)
            if face is None:
                continue
            is_loaded = False
            if self._is_contested.any():
                is_supported = _find_supported_pixels(patch, face, area)
                self.is_released |= is_supported
                supported_points = patch.points[is_supported & self._is_contested]
                is_loaded = (
                    _is_over_face(self._posed, index, supported_points).sum() >= MIN_PIXEL_COUNT
                )
            if face.is_background and (is_loaded or not is_moving):
                # A table stays in the obstacle cloud, and removes no object that lacks depth.
                is_table = ~patch.is_foreground & (face.heights > -self._padding)
                self.is_released |= is_table | (patch.points[..., 2] == 0)
            carries_objects |= is_loaded
        return carries_objects

    def release_adjacent_pixels(self, is_container: bool) -> None:
        """Release what stands in front of the other faces, such as a tote's walls.

        Unless `is_container`, a face that the network marks keeps its padding.
        """
        has_background = (self._is_padded & ~self._patch.is_foreground).sum() >= MIN_PIXEL_COUNT
        if self._is_contested.any() and (is_container or has_background):
            for index in self._unmeasured_faces:
                if face := self._find_face(index, allow_foreground=is_container):
                    self.is_released |= (face.offsets > 1) & (face.heights > 0)

    def _find_face(self, index: int, allow_foreground: bool) -> _FaceView | None:
        """Return the pixels of the face in plane `index`, or None if it is not recognised."""
        posed, patch = self._posed, self._patch
        heights = patch.points @ posed.normals[index] - posed.support_distances[index]
        is_candidate = self._is_padded & (np.abs(heights) < self._padding)
        is_candidate[is_candidate] = _is_over_face(posed, index, patch.points[is_candidate])
        is_unmarked, candidate_count = is_candidate & ~patch.is_foreground, is_candidate.sum()
        min_unmarked_count = max(MIN_PIXEL_COUNT, MIN_BACKGROUND_FRACTION * candidate_count)
        is_background = bool(is_unmarked.sum() >= min_unmarked_count)
        if not (is_background or (allow_foreground and candidate_count >= MIN_PIXEL_COUNT)):
            return None
        is_on_face = is_unmarked if is_background else is_candidate
        offsets = _fit_face_offsets(patch.points, heights, is_on_face)
        return None if offsets is None else _FaceView(heights, is_on_face, is_background, offsets)


def _is_over_face(posed: PosedPolytope, index: int, points: np.ndarray) -> np.ndarray:
    """Return bool (N,): which points project onto the face, `FACE_INSET_M` inside its border."""
    distances = posed.compute_plane_distances(points)
    cosines = (posed.normals @ posed.normals[index])[:, None]
    sines = np.sqrt(np.maximum(1 - cosines**2, 0))
    projected_distances = distances - cosines * distances[index]
    return np.asarray((projected_distances <= 1e-4 - FACE_INSET_M * sines).all(0))


def _fit_face_offsets(
    points: np.ndarray, heights: np.ndarray, is_on_face: np.ndarray
) -> np.ndarray | None:
    """Return `_FaceView.offsets` by trimmed least squares, or None if the fit is too steep."""
    indices = np.flatnonzero(is_on_face)
    indices = indices[:: len(indices) // MAX_FIT_PIXEL_COUNT + 1]
    samples, sample_heights = (
        points[np.unravel_index(indices, heights.shape)],
        heights.take(indices),
    )
    centre = samples.mean(0)
    # The height is an affine function of the two coordinates that span the face.
    tangents = np.linalg.eigh(np.cov(samples.T))[1][:, 1:]
    design = np.column_stack([(samples - centre) @ tangents, np.ones(len(samples))])
    residuals = np.abs(sample_heights - np.median(sample_heights))
    for _ in range(FIT_ITERATION_COUNT):
        inliers = np.argsort(residuals)[: int(INLIER_FRACTION * len(samples))]
        coefficients = np.linalg.lstsq(design[inliers], sample_heights[inliers], rcond=None)[0]
        residuals = np.abs(sample_heights - design @ coefficients)
    if np.hypot(*coefficients[:2]) > MAX_SLOPE:
        return None
    tolerance = MIN_TOLERANCE_M + TOLERANCE_PER_MEDIAN_RESIDUAL * np.median(residuals)
    gradient = np.float32(tangents @ coefficients[:2])
    fitted_heights = points @ gradient + (coefficients[2] - centre @ gradient)
    return np.where(points[..., 2] > 0, (heights - fitted_heights) / tolerance, np.nan)


def _find_supported_pixels(patch: ImagePatch, face: _FaceView, area: float) -> np.ndarray:
    """Return bool (h, w): what lies on an upward face of `area` square metres."""
    if not face.is_background:
        # Collision shapes are often larger than the link, whose details then lie inside them.
        return np.asarray((face.offsets > 1) & (face.heights > 0))
    is_supported = (face.offsets > 1) | _find_raised_components(patch, face)
    is_level = patch.is_foreground & ~is_supported & (face.offsets > -2)
    if area >= MIN_TABLE_AREA_M2 and is_level.any():
        pixel_size = patch.pixel_angle * np.median(patch.points[is_level, 2])
        width = 2 * round(MIN_MARKED_SURFACE_WIDTH_M / pixel_size / 2) + 1
        square = np.ones((width, width), np.uint8)
        # The second dilation includes a wide surface's irregular border.
        surface_cores = cv2.erode(is_level.astype(np.uint8), square)
        is_supported |= is_level & (cv2.dilate(surface_cores, square, iterations=2) == 0)
    return np.asarray(is_supported)


def _find_raised_components(patch: ImagePatch, face: _FaceView) -> np.ndarray:
    """Return the mask's connected components that mostly rise above the background beside them."""
    foreground = patch.is_foreground.astype(np.uint8)
    # An object is often wider in depth than in the mask.
    is_clear = face.is_on_face & (cv2.dilate(foreground, KERNEL) == 0)
    rises = face.heights - fill_from_nearest(face.heights, is_clear)
    count, components = cv2.connectedComponents(foreground)
    is_measured = patch.is_foreground & (patch.points[..., 2] > 0)
    measured_counts = np.bincount(components[is_measured], minlength=count)
    raised_counts = np.bincount(components[is_measured & (rises > MIN_RISE_M)], minlength=count)
    return np.asarray((2 * raised_counts > measured_counts)[np.asarray(components, int)])
