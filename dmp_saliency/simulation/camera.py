"""The simulated cell's cameras."""

from typing import Any

import cv2
import mujoco
import numpy as np

from dmp_saliency.geometry.camera import Intrinsics, compute_pixel_rays
from dmp_saliency.geometry.transforms import (
    compute_cross_product,
    convert_matrix_to_quaternion,
    make_transform,
)
from dmp_saliency.synthesis import sensors
from dmp_saliency.synthesis.rng import Rng

INTRINSICS = Intrinsics(640, 480, 580.0, 580.0, 319.5, 239.5)
# MuJoCo's cameras face -z, with y up.
OPTICAL_TO_MUJOCO = np.diag([1.0, -1.0, -1.0])


def add_camera(
    body: Any, name: str, position: np.ndarray, forward: np.ndarray, down: np.ndarray
) -> None:
    """Fix a camera to an MjSpec's body. The image's bottom is towards `down`."""
    z_axis = forward / np.linalg.norm(forward)
    x_axis = compute_cross_product(down, z_axis)
    x_axis /= np.linalg.norm(x_axis)
    optical_axes = np.column_stack([x_axis, compute_cross_product(z_axis, x_axis), z_axis])
    *xyz, w = convert_matrix_to_quaternion(optical_axes @ OPTICAL_TO_MUJOCO)
    vertical_fov = np.degrees(2 * np.arctan(INTRINSICS.height / 2 / INTRINSICS.fy))
    body.add_camera(name=name, pos=position, quat=(w, *xyz), fovy=vertical_fov)


def get_camera_pose(data: Any, name: str) -> np.ndarray:
    """Return the 4x4 pose of a camera's optical frame in the world."""
    return make_transform(
        data.camera(name).xmat.reshape(3, 3) @ OPTICAL_TO_MUJOCO, data.camera(name).xpos
    )


class CameraRenderer:
    """Renders any of a model's cameras. Use it from one thread, and close it."""

    def __init__(self, model: Any) -> None:
        self._renderer = mujoco.Renderer(model, INTRINSICS.height, INTRINSICS.width)
        self.close = self._renderer.close

    def render_color(self, data: Any, name: str) -> np.ndarray:
        """Return ideal uint8 (H, W, 3) RGB."""
        self._renderer.disable_depth_rendering()
        return self._render_image(data, name, has_shadows=True)

    def render_rgbd(self, data: Any, name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Return colour, and uint16 millimetres as the sensor of this seed measures them."""
        color = self.render_color(data, name)
        self._renderer.enable_depth_rendering()
        depth = self._render_image(data, name, has_shadows=False)
        points = compute_pixel_rays(INTRINSICS, 1) * depth[..., None]
        normals = compute_cross_product(np.gradient(points, axis=1), np.gradient(points, axis=0))
        normal_cosines = np.abs(normals[..., 2]) / (np.linalg.norm(normals, axis=2) + 1e-12)
        zeros = np.zeros_like(depth)
        view = sensors.View(
            zeros, 1 / depth, zeros, cv2.medianBlur(normal_cosines, 3), zeros, zeros, zeros
        )
        color_noise = Rng(seed).numpy.normal(0, 2, color.shape).astype(np.float32)
        color = cv2.add(cv2.GaussianBlur(color, (0, 0), 0.6), color_noise, dtype=cv2.CV_8U)
        return color, sensors.simulate_depth_camera(Rng(seed), view, INTRINSICS.fx)

    def _render_image(self, data: Any, name: str, has_shadows: bool) -> np.ndarray:
        self._renderer.update_scene(data, name)
        self._renderer.scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = has_shadows
        return np.asarray(self._renderer.render())
