"""Thumbnails of a frame's results, errors and depth."""

import cv2
import numpy as np

from dmp_saliency.inference.resizing import resize_color, resize_depth
from dmp_saliency.io.labels import GroundTruth
from dmp_saliency.outputs.overlay import draw_overlay
from dmp_saliency.results import Analysis

THUMBNAIL_WIDTH, JPEG_QUALITY = 560, 85
ERROR_COLORS_BGR = np.array(
    [(35, 35, 35), (30, 130, 255), (255, 150, 60), (225, 225, 225), (95, 95, 95)], np.uint8
)
"""True negative, false positive, false negative, true positive, and ignored."""
IGNORED_INDEX = np.uint8(4)
HIGHLIGHT_BGR = np.array((0, 0, 255), np.uint8)
RESULT_CAPTION = "objects, target and grasp"


def render_thumbnails(
    mask: np.ndarray, ground_truth: GroundTruth | None, analysis: Analysis | None
) -> dict[str, bytes]:
    """Return JPEG images by caption."""
    size, images = _compute_thumbnail_size(mask.shape), {}
    if analysis:
        images[RESULT_CAPTION] = _draw_result(analysis)
    if ground_truth:
        color_indices = 2 * ground_truth.mask.view(np.uint8) + mask
        if ground_truth.ignore is not None:
            color_indices[ground_truth.ignore] = IGNORED_INDEX
        images["errors"] = ERROR_COLORS_BGR.take(resize_depth(color_indices, size), axis=0)
    if analysis and (depth := resize_depth(analysis.depth, size)).any():
        images["depth"] = _colorize_depth(depth)
    return _encode_jpegs(images)


def render_result(analysis: Analysis, highlight: np.ndarray | None = None) -> dict[str, bytes]:
    """Return a JPEG of the results by caption, with a bool `highlight` of any size in red."""
    image = _draw_result(analysis)
    if highlight is not None:
        size = _compute_thumbnail_size(analysis.mask.shape)
        resized = resize_depth(highlight.view(np.uint8), size).view(bool)
        image[resized] = image[resized] // 2 + HIGHLIGHT_BGR // 2
    return _encode_jpegs({RESULT_CAPTION: image})


def render_frame_pair(previous: Analysis, current: Analysis) -> dict[str, bytes]:
    """Return JPEGs of two frames' results by caption."""
    return _encode_jpegs({"previous frame": _draw_result(previous), "frame": _draw_result(current)})


def _compute_thumbnail_size(shape: tuple[int, ...]) -> tuple[int, int]:
    return THUMBNAIL_WIDTH, max(1, round(THUMBNAIL_WIDTH * shape[0] / shape[1]))


def _draw_result(analysis: Analysis) -> np.ndarray:
    overlay = draw_overlay(analysis, with_ids=True)
    thumbnail = resize_color(overlay, _compute_thumbnail_size(overlay.shape))
    return cv2.cvtColor(thumbnail, cv2.COLOR_RGB2BGR)


def _encode_jpegs(images: dict[str, np.ndarray]) -> dict[str, bytes]:
    return {
        caption: cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1].tobytes()
        for caption, image in images.items()
    }


def _colorize_depth(depth: np.ndarray) -> np.ndarray:
    is_valid = depth > 0
    near, far = np.percentile(depth[is_valid], (1, 99))
    levels = np.clip((depth - near) / max(far - near, 1e-3) * 255, 0, 255).astype(np.uint8)
    return np.asarray(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS) * is_valid[..., None])
