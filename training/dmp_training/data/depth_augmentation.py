"""Augments a sample's depth with sensor defects, and synthesizes depth for photographs."""

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from dmp_saliency.synthesis.rng import Rng
from dmp_training.config.recipe import Augmentation

MISREGISTRATION_STD = 0.007
"""As a fraction of the image's width. More teaches the network to disregard depth edges."""


def degrade_depth(depth: np.ndarray, settings: Augmentation, rng: Rng) -> np.ndarray:
    """Return (H, W) depth that may be absent, blurred, shifted, sparse or without thin objects."""
    if rng.draw_bool(settings.drop_depth):
        return np.zeros_like(depth)
    if rng.draw_bool(settings.erase_thin_depth):
        # A sensor loses objects that are narrower than its matching window, such as a pen.
        window = np.ones((rng.choose_item([3, 5, 7]),) * 2, np.uint8)
        depth = cv2.morphologyEx(depth, cv2.MORPH_CLOSE, window) * (depth > 0)
    if rng.draw_bool(settings.smear_depth) and depth.any():
        # Drivers' filters fill holes and blur edges, far beyond the objects' outlines.
        blur_size = 2 * rng.draw_integer(2, 8) + 1
        nearest_valid = distance_transform_edt(
            depth == 0, return_distances=False, return_indices=True
        )
        depth = cv2.blur(depth[tuple(nearest_valid)], (blur_size, blur_size))
    if rng.draw_bool(settings.shift_depth):
        # Real registration is often off by a percent, and then colour must determine the edges.
        shift_x, shift_y = rng.numpy.normal(0, MISREGISTRATION_STD * depth.shape[1], 2).round()
        translation = np.array([[1, 0, shift_x], [0, 1, shift_y]])
        depth = cv2.warpAffine(depth, translation, depth.shape[::-1])
    if rng.draw_bool(settings.sparse_depth):
        noise = rng.draw_noise(depth.shape, max(1.0, rng.draw_log_uniform(0.6, 40)))
        depth = depth * (noise > rng.draw_uniform(-0.5, 1.7))
    return depth


def synthesize_depth(subject: np.ndarray, rng: Rng) -> np.ndarray:
    """Return (H, W) depth for a photograph: a slope, from which the `subject` mask protrudes.

    People and furniture protrude as objects do, so the network must separate them by appearance.
    """
    height, width = shape = subject.shape
    xs, ys = (np.linspace(-1, 1, count, dtype=np.float32) for count in (width, height))
    slope = rng.draw_symmetric(0.15) * xs + rng.draw_uniform(-0.1, 0.4) * ys[:, None]
    inverse_depth = (
        1 + slope + rng.draw_log_uniform(0.001, 0.05) * rng.draw_noise(shape, height / 3)
    )

    # The outline is slightly wrong, as a sensor's is.
    outline_noise = (0.2 * rng.draw_noise(shape, 6)).clip(-0.45, 0.45)
    region = cv2.blur(subject.astype(np.float32), (5, 5)) + outline_noise > 0.5
    edge_distance = cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 3).clip(0, width)
    relief = np.sqrt(edge_distance / max(edge_distance.max(), 1))
    inverse_depth += rng.draw_log_uniform(0.03, 0.4) * relief

    noise_amplitude = rng.draw_log_uniform(0.0005, 0.004)
    inverse_depth += noise_amplitude * rng.draw_noise(shape, rng.draw_uniform(2, 8))
    holes = rng.draw_noise(shape, rng.draw_log_uniform(5, 40)) > rng.draw_uniform(0.8, 3)
    return np.asarray(~holes / inverse_depth.clip(0.1), np.float32)
