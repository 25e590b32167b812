"""Camera processing and operating limits that training scenes get on top of the sensor models."""

import cv2
import numpy as np

from dmp_saliency.synthesis.rng import Rng
from dmp_saliency.synthesis.sensors import compute_auto_exposure
from dmp_training.scenes.parts import IDENTITY

DIM_PROBABILITY, LINEAR_RESPONSE_PROBABILITY = 0.08, 0.35
DARK_MEAN_LEVEL = 0.33  # of full scale; most darker images are brightened to it, as by a camera
SHORT_RANGE_PROBABILITY, MIN_RANGE_PROBABILITY = 0.14, 0.08


def compress_highlights(rng: Rng, radiance: np.ndarray) -> np.ndarray:
    """Return linear RGB, mostly with a soft shoulder, so that objects on black do not saturate."""
    if rng.draw_bool(LINEAR_RESPONSE_PROBABILITY):
        return radiance
    shoulder = rng.draw_uniform(1.2, 3) / compute_auto_exposure(radiance)
    return np.asarray(radiance / (1 + np.abs(radiance) / shoulder))


def apply_color_effects(rng: Rng, color: np.ndarray) -> np.ndarray:
    """Return uint8 RGB with a random tone curve, and at times dim, tinted, sharpened or smeared."""
    levels = np.linspace(0, 1, 256)
    contrast = rng.draw_uniform(-0.1, 0.7)
    curve = levels + contrast * (levels**2 * (3 - 2 * levels) - levels)
    mean_level = max(color[::8, ::8].mean() / 255, 0.05)
    if mean_level < DARK_MEAN_LEVEL and rng.draw_bool(0.7):
        curve = levels ** (np.log(DARK_MEAN_LEVEL) / np.log(mean_level))
    color = cv2.LUT(color, np.round(255 * curve).astype(np.uint8))
    saturation = rng.draw_uniform(0.7, 1.25)
    mixing = saturation * IDENTITY + (1 - saturation) / 3
    if rng.draw_bool(0.12):
        # A white balance that is set for another light source.
        mixing = (
            np.diag(
                np.exp(
                    rng.draw_symmetric(0.3) * np.array([1, 0, -1]) + rng.numpy.normal(0, 0.04, 3)
                )
            )
            @ mixing
        )
    is_dim = mean_level > DARK_MEAN_LEVEL and rng.draw_bool(DIM_PROBABILITY)
    color = cv2.transform(color, mixing * (rng.draw_uniform(0.3, 0.6) if is_dim else 1))
    if rng.draw_bool(0.06):
        length = rng.choose_item([3, 5, 7])
        kernel = np.zeros((length, length), np.float32)
        offset = rng.draw_integer(0, length - 1)
        cv2.line(kernel, (0, offset), (length - 1, length - 1 - offset), (1,))
        color = cv2.filter2D(color, -1, (kernel.T if rng.draw_bool(0.3) else kernel) / kernel.sum())
    elif rng.draw_bool(0.35):
        sharpening = rng.draw_uniform(0.3, 1.2)
        color = cv2.addWeighted(
            color, 1 + sharpening, cv2.GaussianBlur(color, (0, 0), 1.2), -sharpening, 0
        )
    if is_dim:
        # High sensor gain, whose noise differs between the channels.
        noise = cv2.merge([rng.draw_noise(color.shape, 2) for _ in range(3)]) * rng.draw_uniform(
            1, 4
        )
        color = cv2.add(color, noise, dtype=cv2.CV_8U)
    return color


def limit_depth_range(rng: Rng, depth: np.ndarray, object_mask: np.ndarray) -> np.ndarray:
    """Return uint16 millimeters, at times with 0 just behind the objects or at close range."""
    has_depth = depth > 0
    samples = (
        depth[has_depth & object_mask] if (has_depth & object_mask).any() else depth[has_depth]
    )
    if len(samples) and rng.draw_bool(SHORT_RANGE_PROBABILITY):
        depth = depth * (depth < np.percentile(samples, 95) * rng.draw_uniform(0.97, 1.35))
    if rng.draw_bool(MIN_RANGE_PROBABILITY):
        depth = depth * (depth > rng.draw_uniform(200, 500))
    return depth
