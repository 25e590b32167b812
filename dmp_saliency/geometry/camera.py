"""The camera model. Its optical frame has x right, y down and z forward, in metres."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np

DEFAULT_FOCAL_LENGTH_RATIO = 0.87
"""Focal length over the image's longer side, for a 60 degree lens. It is used only without
intrinsics, and only for results that are insensitive to it."""
MAX_PRINCIPAL_POINT_OFFSET = 0.2
"""From the image centre, in image sizes. A lower value would reject more cropped images."""
SUSPECT_PRINCIPAL_POINT_OFFSET, CENTRE_MATCH_TOLERANCE = 0.08, 0.03
"""In image sizes. A principal point that is offset by more than the first, and within the second
of the centre of another common resolution, belongs to that resolution. Calibrations of uncropped
cameras are offset by up to about 0.08."""
COMMON_RESOLUTIONS = (
    (320, 240), (424, 240), (480, 270), (640, 360), (640, 400), (640, 480), (672, 376), (752, 480),
    (800, 600), (848, 480), (960, 540), (1024, 768), (1280, 720), (1280, 800), (1280, 960),
    (1280, 1024), (1600, 1200), (1920, 1080), (1920, 1200), (2048, 1536), (2208, 1242),
    (2560, 1440), (3840, 2160), (4096, 3072),
)  # fmt: skip
DISTORTION_DOMAIN_MARGIN = 1.15
"""Times the field of view. Farther out, the lens polynomial can map a point back into the image."""


@dataclass(frozen=True)
class Intrinsics:
    """A pinhole camera, in pixels, with OpenCV's distortion coefficients."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: Sequence[float] = ()
    fisheye: bool = False
    """Whether the coefficients are those of the equidistant model."""
    unsupported_model: str = ""
    """The name of the coefficients' model, if it is neither OpenCV's nor the equidistant one."""

    def __post_init__(self) -> None:
        coefficients = tuple(map(float, np.ravel(self.distortion)))
        object.__setattr__(self, "distortion", coefficients if any(coefficients) else ())

    @classmethod
    def create_default(cls, width: int, height: int) -> "Intrinsics":
        """Return a typical camera's intrinsics for an image of this size."""
        focal_length = DEFAULT_FOCAL_LENGTH_RATIO * max(width, height)
        return cls(width, height, focal_length, focal_length, width / 2, height / 2)

    @property
    def matrix(self) -> np.ndarray:
        """The 3x3 camera matrix, K."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def get_validation_error(self, width: int, height: int) -> str | None:
        """Return why these cannot be the intrinsics of a `width` by `height` image, or None."""
        parameters = [self.fx, self.fy, self.cx, self.cy, *self.distortion]
        if not (np.isfinite(parameters).all() and self.fx > 0 and self.fy > 0):
            return "the intrinsics are zero or not numbers: calibrate the camera"
        if (self.width, self.height) != (width, height):
            return f"the intrinsics are for {self.width}x{self.height}, not {width}x{height}"
        if self.unsupported_model and self.distortion:
            return (
                f"distortion_model '{self.unsupported_model}' is unsupported: use plumb_bob, "
                "rational_polynomial, equidistant, or a rectified image topic"
            )
        if len(self.distortion) not in ((0, 4) if self.fisheye else (0, 4, 5, 8, 12, 14)):
            return f"no lens model has {len(self.distortion)} distortion coefficients"
        return self._get_principal_point_error()

    def crop_to_region(self, x: int, y: int, width: int, height: int) -> "Intrinsics":
        """Return the intrinsics of the region whose top left pixel is (`x`, `y`)."""
        region = {"width": width, "height": height, "cx": self.cx - x, "cy": self.cy - y}
        return CroppedIntrinsics(**{**vars(self), **region})

    def apply_binning(self, binning_x: int, binning_y: int) -> "Intrinsics":
        """Return the intrinsics after pixel binning, scaled as ROS's image_geometry does."""
        return replace(
            self,
            width=self.width // binning_x,
            height=self.height // binning_y,
            fx=self.fx / binning_x,
            fy=self.fy / binning_y,
            cx=self.cx / binning_x,
            cy=self.cy / binning_y,
        )

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return the (N, 2) pixel x and y of (N, 3) points; far outside if behind the camera."""
        normalized = (points[:, :2] / np.maximum(points[:, 2:], 1e-4)).clip(-1e3, 1e3)
        pixels = normalized * (self.fx, self.fy) + (self.cx, self.cy)
        if self.distortion and len(points):
            sparse_rays = compute_pixel_rays(self, max(self.width, self.height) // 8 + 1)
            view_limits = np.abs(sparse_rays[..., :2]).max((0, 1))
            is_in_domain = (np.abs(normalized) < DISTORTION_DOMAIN_MARGIN * view_limits).all(1)
            project = cv2.fisheye.projectPoints if self.fisheye else cv2.projectPoints
            directions = np.column_stack([normalized, np.ones(len(normalized))])[:, None]
            rotation = translation = np.zeros(3)
            coefficients = np.array(self.distortion)
            distorted = project(directions, rotation, translation, self.matrix, coefficients)[0]
            pixels[is_in_domain] = distorted[is_in_domain, 0]
        return np.asarray(pixels)

    def _get_principal_point_error(self) -> str | None:
        """Some drivers and simulators state the right size with the matrix of another size."""
        error = (
            f"the principal point ({self.cx:g}, {self.cy:g}) does not fit "
            f"{self.width}x{self.height}"
        )
        offset = self._measure_centre_offset(self.width, self.height)
        if offset <= SUSPECT_PRINCIPAL_POINT_OFFSET:
            return None
        sizes = [*COMMON_RESOLUTIONS, *(size[::-1] for size in COMMON_RESOLUTIONS)]
        width, height = min(sizes, key=lambda size: self._measure_centre_offset(*size))
        if self._measure_centre_offset(width, height) <= CENTRE_MATCH_TOLERANCE:
            return f"{error}: the camera matrix is that of a {width}x{height} image"
        return error if offset > MAX_PRINCIPAL_POINT_OFFSET else None

    def _measure_centre_offset(self, width: int, height: int) -> float:
        """Return the principal point's offset from the centre of an image, in image sizes."""
        return max(abs(self.cx / width - 0.5), abs(self.cy / height - 0.5))


class CroppedIntrinsics(Intrinsics):
    """The intrinsics of a region of interest, whose principal point may lie anywhere."""

    def _get_principal_point_error(self) -> None:
        return None


@lru_cache(maxsize=8)
def compute_pixel_rays(camera: Intrinsics, stride: int) -> np.ndarray:
    """Return float32 (h, w, 3): the undistorted ray, with z = 1, of every `stride`th pixel."""
    columns, rows = np.meshgrid(
        np.arange(0, camera.width, stride), np.arange(0, camera.height, stride)
    )
    pixels = np.stack([columns, rows], axis=-1).reshape(-1, 1, 2).astype(np.float64)
    normalized: np.ndarray = (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    if camera.distortion:
        undistort = cv2.fisheye.undistortPoints if camera.fisheye else _undistort_points
        normalized = undistort(pixels, camera.matrix, np.array(camera.distortion))
    return np.dstack([normalized.reshape(*rows.shape, 2), np.ones(rows.shape)]).astype(np.float32)


def _undistort_points(pixels: np.ndarray, matrix: np.ndarray, distortion: np.ndarray) -> np.ndarray:
    # OpenCV's default of five iterations leaves an error of pixels in a wide lens's corners.
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 0.01)
    return cv2.undistortPointsIter(pixels, matrix, distortion, np.eye(3), np.eye(3), criteria)
