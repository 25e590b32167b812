"""A validated frame, with its depth in metres on the colour grid and its downsampled 3D view."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from dmp_saliency.errors import InputError
from dmp_saliency.frame import REGISTRATION_HINT, Frame, check_images, convert_depth_to_metres
from dmp_saliency.geometry.camera import Intrinsics
from dmp_saliency.geometry.grid import downsample_to_grid, fill_from_nearest
from dmp_saliency.geometry.misalignment import measure_misalignment
from dmp_saliency.geometry.transforms import validate_pose
from dmp_saliency.geometry.view import DepthView


@dataclass(frozen=True, eq=False)
class Observation:
    """The read-only form of a frame that the filters and all later stages use."""

    frame: Frame
    depth_scale: float
    """Metres per unit of integer depth."""

    @classmethod
    def from_frame(cls, frame: Frame, depth_scale: float) -> "Observation":
        """Validate `frame` and copy its arrays. Raises InputError if it is unusable."""
        check_images(frame.color, frame.depth)
        depth = frame.depth
        if depth is not None:
            depth = depth.astype(np.float32 if depth.dtype.kind == "f" else np.uint16)
            if depth.shape != frame.color.shape[:2]:
                color_size = frame.color.shape[1::-1]
                depth = cv2.resize(depth, color_size, interpolation=cv2.INTER_NEAREST_EXACT)
            depth = make_read_only(depth)
        pose = None if frame.pose is None else make_read_only(validate_pose(frame.pose))
        if depth is not None and not convert_depth_to_metres(depth[::4, ::4]).any():
            raise InputError(
                "the depth image has no valid pixel: the camera is covered, or the scene is "
                "outside its range"
            )
        color = make_read_only(frame.color.copy())
        return cls(replace(frame, color=color, depth=depth, pose=pose), depth_scale)

    @property
    def shape(self) -> tuple[int, int]:
        """The image's height and width."""
        return self.frame.color.shape[0], self.frame.color.shape[1]

    @cached_property
    def depth(self) -> np.ndarray:
        """float32 (H, W) metres, 0 where invalid."""
        if self.frame.depth is None:
            return make_read_only(np.zeros(self.shape, np.float32))
        return make_read_only(convert_depth_to_metres(self.frame.depth, self.depth_scale))

    @cached_property
    def intrinsics_error(self) -> str | None:
        """The reason why the frame's intrinsics are unusable, or None."""
        if self.frame.intrinsics is None:
            return "there is no camera info"
        height, width = self.shape
        return self.frame.intrinsics.get_validation_error(width, height)

    @cached_property
    def registration_error(self) -> str | None:
        """The evidence in the images that depth is not registered to colour, or None."""
        offset = measure_misalignment(downsample_to_grid(self.frame.color), self.view.depth)
        if offset is None:
            return None
        return (
            f"depth is not registered to colour: its edges are {offset * max(self.shape):.0f} "
            f"pixels from the colour edges. {REGISTRATION_HINT}. If it is registered, set "
            "assume_registered"
        )

    @cached_property
    def view(self) -> DepthView:
        """The downsampled 3D view. Without intrinsics it has defaults, for target selection."""
        frame = self.frame
        if frame.depth is None:
            depth = np.zeros(downsample_to_grid(frame.color[..., 0]).shape, np.float32)
        else:
            depth = convert_depth_to_metres(downsample_to_grid(frame.depth), self.depth_scale)
        if self.intrinsics_error or frame.intrinsics is None:
            height, width = self.shape
            return DepthView(depth, Intrinsics.create_default(width, height))
        return DepthView(depth, frame.intrinsics, frame.pose)

    @cached_property
    def filled_depth(self) -> np.ndarray:
        """The view's depth, with each invalid pixel set to the nearest valid one."""
        return fill_from_nearest(self.view.depth, self.view.depth > 0)


def make_read_only(array: np.ndarray) -> np.ndarray:
    """Clear the array's writeable flag, and return it."""
    array.flags.writeable = False
    return array
