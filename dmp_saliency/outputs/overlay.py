"""The colour image with a frame's results drawn on it."""

import cv2
import numpy as np

from dmp_saliency.grasping.grasp import Grasp
from dmp_saliency.objects.regions import Region
from dmp_saliency.outputs.glyphs import build_gripper_lines
from dmp_saliency.results import Analysis

MASK_COLOR, TARGET_COLOR, GRASP_COLOR = (40, 255, 90), (255, 0, 255), (255, 230, 0)
WHITE, BLACK = (255, 255, 255), (0, 0, 0)
MASK_OPACITY = 0.4
REFERENCE_WIDTH = 640
"""Lines are one pixel thick, and text has its nominal size, in an image of this width."""
FONT_SCALE = 0.58


def draw_overlay(analysis: Analysis, with_ids: bool = False) -> np.ndarray:
    """Return uint8 (H, W, 3) RGB: the mask in green, the target in magenta, its grasp in yellow.

    `with_ids` also outlines and numbers each object.
    """
    image = analysis.frame.color.copy()
    thickness = max(1, image.shape[1] // REFERENCE_WIDTH)
    numbered_regions = analysis.objects if with_ids else ()
    _tint_mask(image, analysis.mask)
    _draw_outline(image, analysis.mask, MASK_COLOR, thickness)
    for region in numbered_regions:
        _draw_outline(image, analysis.labels == region.id, WHITE, thickness)
    _draw_outline(image, analysis.target_mask, TARGET_COLOR, 2 * thickness)
    if not analysis.why_no_3d and (grasp := analysis.target_grasp):
        _draw_grasp(image, grasp, analysis, 2 * thickness)
    for region in numbered_regions:
        _draw_id(image, region, thickness)
    return image


def _crop_to_mask(image: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return views of `image` and of the bool `mask` as uint8, cut to the mask's bounds."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    margin = image.shape[1] // REFERENCE_WIDTH + 2  # for the outline
    rows = slice(max(top - margin, 0), top + height + margin)
    columns = slice(max(left - margin, 0), left + width + margin)
    return image[rows, columns], mask[rows, columns].view(np.uint8)


def _tint_mask(image: np.ndarray, mask: np.ndarray) -> None:
    window, window_mask = _crop_to_mask(image, mask)
    tint_row = np.tile(np.multiply(MASK_COLOR, MASK_OPACITY).astype(np.uint8), (window.shape[1], 1))
    tinted = np.asarray(cv2.convertScaleAbs(window, alpha=1 - MASK_OPACITY), np.uint8)
    tinted += tint_row
    cv2.copyTo(tinted, window_mask, window)


def _draw_outline(
    image: np.ndarray, mask: np.ndarray, color: tuple[int, int, int], thickness: int
) -> None:
    window, window_mask = _crop_to_mask(image, mask)
    contours, _ = cv2.findContours(window_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(window, contours, -1, color, thickness)


def _draw_grasp(image: np.ndarray, grasp: Grasp, analysis: Analysis, thickness: int) -> None:
    view, endpoints = analysis.observation.view, build_gripper_lines(grasp, analysis.settings)
    pixels = view.camera.project_points((endpoints - view.viewpoint) @ view.rotation)
    segments = pixels.clip(-1e4, 1e4).round().astype(np.int32).reshape(-1, 2, 2)
    cv2.polylines(image, list(segments), False, GRASP_COLOR, thickness, cv2.LINE_AA)


def _draw_id(image: np.ndarray, region: Region, thickness: int) -> None:
    """Write the id at the region's centre, in white with a black border."""
    (height, width), text, font = image.shape[:2], str(region.id), cv2.FONT_HERSHEY_SIMPLEX
    scale = FONT_SCALE * width / REFERENCE_WIDTH
    (text_width, text_height), _ = cv2.getTextSize(text, font, scale, thickness)
    x, y = (region.centre[0] + 0.5) * width, region.centre[1] * width + height / 2
    origin = round(x - text_width / 2), round(y + text_height / 2)
    for color, text_thickness in (BLACK, 4 * thickness), (WHITE, thickness):
        cv2.putText(image, text, origin, font, scale, color, text_thickness, cv2.LINE_AA)
