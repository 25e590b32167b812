"""Filters that exclude a part of space. A pixel without depth takes the nearest valid depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.geometry.camera import compute_pixel_rays
from dmp_saliency.geometry.grid import upsample_from_grid
from dmp_saliency.observation import Observation


@dataclass(frozen=True)
class DepthRange:
    """Excludes the pixels outside a range of depth, in metres."""

    min_depth: float
    max_depth: float

    def compute_exclusion_mask(self, observation: Observation, mask: np.ndarray) -> np.ndarray:
        """See `Filter.compute_exclusion_mask`."""
        if observation.frame.depth is None:
            raise InputError("min_depth and max_depth need depth, and this frame has none")
        filled_depth = upsample_from_grid(observation.filled_depth, observation.shape)
        depth = np.where(observation.depth > 0, observation.depth, filled_depth)
        return np.asarray((depth < self.min_depth) | (depth > self.max_depth))


@dataclass(frozen=True)
class WorkspaceBox:
    """Excludes the pixels outside a box, whose corners are metres in the target frame."""

    min_corner: Sequence[float]
    max_corner: Sequence[float]

    def compute_exclusion_mask(self, observation: Observation, mask: np.ndarray) -> np.ndarray:
        """See `Filter.compute_exclusion_mask`."""
        depth_error = "this frame has no depth" if observation.frame.depth is None else None
        if cause := depth_error or observation.intrinsics_error or observation.frame.why_no_3d:
            raise InputError(f"the workspace box cannot be applied: {cause}")
        view = observation.view
        points = compute_pixel_rays(view.camera, view.stride) * cv2.merge(
            [observation.filled_depth] * 3
        )
        if view.pose is not None:
            points = cv2.transform(points, view.pose[:3])
        is_inside = cv2.inRange(points, self.min_corner, self.max_corner)  # type: ignore[call-overload]
        return np.asarray(upsample_from_grid(is_inside, observation.shape) == 0)
