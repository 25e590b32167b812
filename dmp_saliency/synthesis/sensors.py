"""Models of color and depth cameras, which degrade an ideal rendering."""

from dataclasses import dataclass

import cv2
import numpy as np

from dmp_saliency.synthesis.rng import Rng

SENSOR_TYPE_WEIGHTS = {"structured light": 4.5, "stereo": 4, "time of flight": 1, "simulated": 0.5}
TARGET_MEAN_RADIANCE = 0.28  # of automatic exposure, where 1 saturates
MAX_RANGE_MM = 8000
# Relative changes in inverse depth between neighboring pixels that count as a discontinuity: the
# first for invalid pixels, the second for edge jitter. Lower values also catch slanted planes.
DEPTH_EDGE_RATIO, JITTER_EDGE_RATIO = 0.025, 0.008


@dataclass
class View:
    """An ideal rendering. Each array is (H, W) unless stated."""

    radiance: np.ndarray
    """(H, W, 3) linear RGB."""
    inverse_depth: np.ndarray
    """In 1/m; 0 where no surface is."""
    instances: np.ndarray
    facing: np.ndarray
    """The cosine between the surface normal and the optical axis."""
    dropout: np.ndarray
    """The material's tendency to give no depth, from 0 to about 1."""
    glare: np.ndarray
    """The specular part of the radiance."""
    mirror: np.ndarray
    """The strength of the surface's planar reflection."""


def compute_auto_exposure(radiance: np.ndarray) -> float:
    """Return the gain of automatic exposure, which compensates a dark or bright scene in part."""
    return float((TARGET_MEAN_RADIANCE / (radiance[::8, ::8].mean() + 0.01)) ** 0.7)


def simulate_color_camera(rng: Rng, view: View) -> np.ndarray:
    """Return uint8 RGB with uneven light, imperfect exposure and white balance, blur and noise."""
    shape = view.inverse_depth.shape
    shading = np.exp(
        rng.draw_uniform(0, 0.25) * rng.draw_noise(shape, shape[0] / rng.draw_uniform(1, 4))
    )
    gain = compute_auto_exposure(view.radiance) * rng.draw_log_uniform(0.6, 2.0)
    channel_gains = np.diag(gain * np.exp(rng.numpy.normal(0, 0.08, 3)))
    radiance = cv2.transform(view.radiance * cv2.merge([shading] * 3), channel_gains)
    image = cv2.convertScaleAbs(cv2.sqrt(cv2.max(radiance, np.zeros_like(radiance))), alpha=255)
    is_dim = rng.draw_bool(0.12)
    if is_dim:
        image = cv2.convertScaleAbs(
            image, alpha=rng.draw_uniform(0.4, 0.7), beta=rng.draw_uniform(0, 25)
        )
    image = cv2.GaussianBlur(image, (0, 0), rng.draw_uniform(0.45, 1.5 if is_dim else 0.95))
    noise = rng.draw_noise(shape, 1.5) * rng.draw_log_uniform(0.5, 4)
    return cv2.add(image, cv2.merge([noise, noise[::-1], noise]), dtype=cv2.CV_8U)


def simulate_depth_camera(rng: Rng, view: View, focal: float) -> np.ndarray:
    """Return uint16 millimeters from a random type of sensor, 0 where invalid. `focal` is in px."""
    sensor_type = rng.choose_weighted(SENSOR_TYPE_WEIGHTS)
    inverse_depth, is_invalid = view.inverse_depth, view.inverse_depth == 0
    if sensor_type != "simulated":
        is_invalid |= _compute_invalid_mask(
            rng, view, focal, has_baseline=sensor_type != "time of flight"
        )
        inverse_depth, is_invalid = _misregister_depth(rng, inverse_depth, is_invalid)
        inverse_depth = _add_depth_noise(rng, inverse_depth, sensor_type)
    depth_mm = 1000 / np.maximum(inverse_depth, 0.02)
    median_mm = np.median(depth_mm[::8, ::8])
    max_range_mm = median_mm * rng.draw_uniform(1.3, 2.5) if rng.draw_bool(0.25) else MAX_RANGE_MM
    return np.where(is_invalid | (depth_mm > max_range_mm), 0, depth_mm + 0.5).astype(np.uint16)


def _compute_invalid_mask(rng: Rng, view: View, focal: float, has_baseline: bool) -> np.ndarray:
    """Return where depth fails: by material, edge, grazing angle, glare, occlusion or cropping."""
    shape, inverse_depth = view.inverse_depth.shape, view.inverse_depth
    gradient = cv2.morphologyEx(inverse_depth, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    is_edge = gradient > DEPTH_EDGE_RATIO * inverse_depth
    failure_score = view.dropout * rng.draw_uniform(0.5, 1.3) + is_edge * np.float32(
        rng.draw_uniform(0, 0.9)
    )
    grazing = np.clip(1 - view.facing / rng.draw_uniform(0.03, 0.3), 0, 1)
    failure_score += grazing * rng.draw_uniform(0, 1)
    failure_score += np.minimum(view.glare * rng.draw_log_uniform(0.1, 3), 0.45)
    if rng.draw_bool(0.3):
        failure_score += np.clip(rng.draw_noise(shape, 70) - 0.5, 0, 1) * rng.draw_uniform(0.1, 0.6)
    threshold_noise = 0.16 * rng.draw_noise(
        shape, rng.draw_log_uniform(2, 7)
    ) + 0.14 * rng.draw_noise(shape, 20)
    is_invalid = cv2.blur(failure_score, (3, 3)) > np.clip(0.5 + threshold_noise, 0.08, 1)
    if has_baseline and rng.draw_bool(0.85):
        # A pixel is occluded from the projector or second camera where its column there decreases.
        column_order = slice(None, None, rng.draw_sign())
        disparity = focal * rng.draw_uniform(0.02, 0.075) * inverse_depth[:, column_order]
        second_columns = np.arange(shape[1]) + disparity
        is_occluded = np.maximum.accumulate(second_columns, axis=1) > second_columns + 0.7
        is_invalid |= is_occluded[:, column_order]
    if rng.draw_bool(0.45):
        top, left, bottom, right = (rng.numpy.random(4) ** 2 * 0.09 * shape[0]).astype(int)
        is_border = np.ones(shape, bool)
        is_border[top : shape[0] - bottom, left : shape[1] - right] = False
        is_invalid |= is_border
    return np.asarray(is_invalid)


def _misregister_depth(
    rng: Rng, inverse_depth: np.ndarray, is_invalid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return both arrays with their edges jittered, dilated and offset from the color edges."""
    height, width = shape = inverse_depth.shape
    if rng.draw_bool(0.6):
        inverse_depth = cv2.medianBlur(inverse_depth, rng.choose_item([3, 5]))
    if rng.draw_bool(0.3):
        inverse_depth = cv2.dilate(inverse_depth, np.ones((3, 3)))
    jitter_px, jitter_scale_px = rng.draw_uniform(0.2, 1.1), rng.draw_uniform(2.5, 6)
    offset_sigma_px = width * rng.draw_log_uniform(0.0007, 0.008)
    map_x, map_y = (
        axis.astype(np.float32)
        + rng.numpy.normal(0, offset_sigma_px)
        + jitter_px * rng.draw_noise(shape, jitter_scale_px)
        for axis in (np.arange(width), np.arange(height)[:, None])
    )
    jittered, jittered_invalid = (
        cv2.remap(image, map_x, map_y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        for image in (inverse_depth, is_invalid.view(np.uint8))
    )
    # Away from edges only the mean offset applies, or the jitter would be noise on slanted planes.
    offset_x = (width - 1) / 2 - float(map_x.mean())
    offset_y = (height - 1) / 2 - float(map_y.mean())
    translated = cv2.warpAffine(
        inverse_depth,
        np.array([[1, 0, offset_x], [0, 1, offset_y]]),
        (width, height),
        flags=cv2.INTER_NEAREST,
        borderMode=cv2.BORDER_REPLICATE,
    )
    is_edge = np.abs(jittered - translated) > JITTER_EDGE_RATIO * translated
    return np.where(is_edge, jittered, translated), jittered_invalid.view(bool)


def _add_depth_noise(rng: Rng, inverse_depth: np.ndarray, sensor_type: str) -> np.ndarray:
    """Add noise in inverse depth, so that its size in depth grows with the square of the range."""
    shape = inverse_depth.shape
    calibration_error = rng.draw_log_uniform(0.0003, 0.006) * rng.draw_noise(shape, shape[0] / 2.5)
    inverse_depth = inverse_depth * (1 + calibration_error)
    if sensor_type == "structured light":
        quantization_step = rng.draw_uniform(0.0015, 0.004)
        noise = (
            quantization_step
            * rng.draw_uniform(0.15, 0.5)
            * rng.draw_noise(shape, rng.draw_uniform(1.5, 4))
        )
        levels = np.round((inverse_depth + noise) / quantization_step)
        return np.asarray(levels * quantization_step, np.float32)
    # Blurring across edges makes flying pixels.
    blur_sigma_px = rng.draw_log_uniform(0.4, 2.2 if sensor_type == "stereo" else 0.9)
    inverse_depth = cv2.GaussianBlur(inverse_depth, (0, 0), blur_sigma_px)
    if sensor_type == "stereo":
        ripple = rng.draw_noise(shape, rng.draw_uniform(3, 7)) + rng.draw_noise(
            shape, rng.draw_uniform(8, 24)
        )
        return np.asarray(inverse_depth + rng.draw_log_uniform(0.0005, 0.005) * ripple)
    return np.asarray(
        inverse_depth * (1 + rng.draw_log_uniform(0.0005, 0.003) * rng.draw_noise(shape, 1))
    )
