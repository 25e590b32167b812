"""Reads label images in the encodings that labelling tools use, and rejects ambiguous ones."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dmp_saliency.errors import InputError
from dmp_saliency.io.images import decode_pixels, open_image_file

VOID_ID = 255
"""Beside small ids, this value marks pixels that belong to no class, as in Pascal VOC."""
COLOR_ID_OFFSET = 256
"""Added to ids that are derived from colours, so that none is taken for a grey level or void."""
MAX_JPEG_BLACK, MIN_JPEG_WHITE, MIN_JPEG_THRESHOLD = 40, 215, 16
"""Grey levels. Wider margins accept noisier JPEG masks, and more images that are not masks."""
MAX_SOFT_EDGE_FLAT_FRACTION = 0.2
"""Intermediate levels are anti-aliasing if a smaller fraction of them lies in flat regions."""
MAX_VOID_BORDER_FLAT_FRACTION = 0.5
"""Pixels of `VOID_ID` are a thin border if a smaller fraction of them lies in flat regions."""
KERNEL = np.ones((3, 3), np.uint8)
BACKGROUND_HINT = "save it with 0, or black, for the background"


def read_mask(path: Path) -> np.ndarray:
    """Return bool (H, W), true on objects. Raises InputError if the encoding is ambiguous."""
    return read_labels(path)[0] > 0


def read_labels(path: Path, may_be_full: bool = False) -> tuple[np.ndarray, np.ndarray | None]:
    """Return (H, W) ids, and a bool void mask or None. Raises InputError if ambiguous.

    The file may hold 0/255, 0/1, ids, palette indices, colours on black or on transparency, or a
    soft or JPEG mask. Without a 0 it is ambiguous, unless it is all white or `may_be_full`.
    """
    image = open_image_file(path)
    values = _decode_values(image, path)
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise InputError(f"{path} contains NaN or infinite values")
        values = np.rint(values if values.max() > 1 else values * 255).astype(np.int32)
    min_value, max_value = int(values.min()), int(values.max())
    if image.format == "JPEG":
        if MAX_JPEG_BLACK < min_value < MIN_JPEG_WHITE:
            raise InputError(
                f"{path} has no black pixel, so its background is ambiguous: {BACKGROUND_HINT}"
            )
        return (values > max(max_value / 2, MIN_JPEG_THRESHOLD)).view(np.uint8), None
    is_all_white = min_value == max_value and max_value in (1, 255, 65535)
    if min_value > 0 and not (is_all_white or may_be_full):
        raise InputError(
            f"{path} has no pixel of value 0, so its background is ambiguous: {BACKGROUND_HINT}, "
            "and without a colour map"
        )
    if max_value > VOID_ID or not np.any((values > 0) & (values < max_value)):
        return values, None
    return _interpret_grey_levels(values.astype(np.uint8), image.mode == "P", path)


def _decode_values(image: Image.Image, path: Path) -> np.ndarray:
    """Return one number per pixel: 0 where transparent, and over 255 for a colour."""
    if image.mode == "P":
        return _decode_palette_values(image, path)
    is_single_channel = image.mode[0] in "IF1" or image.mode == "L"
    values = decode_pixels(image, str(path), None if is_single_channel else "RGBA")
    if is_single_channel:
        return values.astype(np.uint8) if values.dtype == bool else values
    color, alpha = values[..., :3], values[..., 3]
    is_alpha_only = not alpha.all() and not color[alpha > 0].any()
    if is_alpha_only:
        return alpha
    if image.format == "JPEG" or _is_greyscale(color):
        return np.minimum(color.max(axis=2), alpha)
    packed_color = color.astype(np.int32) @ np.array([1, 256, 65536], np.int32)
    is_foreground = (packed_color > 0) & (alpha > alpha.max() // 2)
    return np.asarray((packed_color + COLOR_ID_OFFSET) * is_foreground)


def _decode_palette_values(image: Image.Image, path: Path) -> np.ndarray:
    """PNG optimisers reorder a palette, so black or transparency takes precedence over index 0."""
    indices, rgba = decode_pixels(image, str(path)), decode_pixels(image, str(path), "RGBA")
    color = rgba[..., :3]
    is_background = ~color.any(axis=2) | (rgba[..., 3] == 0)
    if _is_greyscale(color) and is_background.any() and color.any():
        return np.asarray(color[..., 0] * ~is_background)
    if is_background.any() and not is_background.all() and indices[is_background].all():
        return np.where(is_background, 0, indices.astype(np.int32) + COLOR_ID_OFFSET)
    return indices


def _is_greyscale(color: np.ndarray) -> bool:
    return np.array_equal(color[..., :2], color[..., 1:])


def _interpret_grey_levels(
    values: np.ndarray, has_palette: bool, path: Path
) -> tuple[np.ndarray, np.ndarray | None]:
    """Classify an image of over two levels as a soft mask, as ids, or as ids with void."""
    max_value = int(values.max())
    areas = np.bincount(values.ravel(), minlength=256)
    is_flat = cv2.erode(values, KERNEL) == cv2.dilate(values, KERNEL)
    flat_areas = np.bincount(values[is_flat], minlength=256)

    intermediate_flat_fraction = flat_areas[1:max_value].sum() / areas[1:max_value].sum()
    has_solid_bright_region = max_value > 127 and flat_areas[max_value] > 0
    if has_solid_bright_region and intermediate_flat_fraction < MAX_SOFT_EDGE_FLAT_FRACTION:
        return (values > max_value // 2).view(np.uint8), None
    if not areas[VOID_ID]:
        return values, None

    ids = np.flatnonzero(areas[1:VOID_ID]) + 1
    is_thin_border = flat_areas[VOID_ID] < MAX_VOID_BORDER_FLAT_FRACTION * areas[VOID_ID]
    if has_palette or (is_thin_border and ids.max() < 128):
        return values * (values != VOID_ID), values == VOID_ID
    has_sequential_ids = ids.max() <= max(2 * len(ids), 20)
    if has_sequential_ids:
        raise InputError(
            f"{path} has small ids and a solid region of {VOID_ID}, which may be an object or "
            "void: give an object a small id, and put unscored regions in ignore/"
        )
    return values, None
