"""Reads and writes image files, with size limits and without loss of bit depth."""

import io
import warnings
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from dmp_saliency.errors import InputError
from dmp_saliency.frame import check_image_size
from dmp_saliency.io.atomic import write_atomically

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp"})
# By default Pillow tries dozens of formats, and passes PostScript to Ghostscript.
PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
EXIF_ORIENTATION_TAG = 0x0112


def open_image(content: bytes, description: str) -> Image.Image:
    """Parse an image's header. Raises InputError, naming `description`, if invalid or too large."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(content), formats=PILLOW_FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(f"{description} declares a size over the limit: {error}") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{description} is not a readable image") from error
    check_image_size(*image.size, description)
    return image


def decode_pixels(image: Image.Image, description: str, mode: str | None = None) -> np.ndarray:
    """Return the pixels, converted to the Pillow `mode` if given. Raises InputError if corrupt.

    OpenCV is not used, as it pads a truncated JPEG with grey and reports no error.
    """
    try:
        array = np.asarray(image if mode in (None, image.mode) else image.convert(mode))
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{description} is corrupt or cut off: {error}") from error
    # Pillow before 10.3 opens 16-bit PNGs as 32-bit.
    return _narrow_to_uint16(array)


def open_image_file(path: Path) -> Image.Image:
    """Call `open_image` on a file. A JPEG with an EXIF rotation raises InputError."""
    try:
        image = open_image(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if image.format == "JPEG" and image.getexif().get(EXIF_ORIENTATION_TAG, 1) > 1:
        raise InputError(
            f"{path} has an EXIF rotation, so the orientation of its depth and mask is ambiguous: "
            "save it upright, without the tag"
        )
    return image


def read_color(path: Path) -> np.ndarray:
    """Return uint8 (H, W, 3) RGB."""
    return decode_pixels(open_image_file(path), str(path), "RGB")


def read_grey(path: Path) -> np.ndarray:
    """Return (H, W) at the file's own bit depth."""
    image = open_image_file(path)
    has_over_8_bits = image.mode[0] in "IF"
    return decode_pixels(image, str(path), None if has_over_8_bits else "L")


def read_depth(path: Path) -> np.ndarray:
    """Return (H, W) uint16 or float32 from an image or .npy file. Raises InputError if invalid."""
    depth = _read_npy(path) if path.suffix.lower() == ".npy" else read_grey(path)
    if depth.itemsize == 1:
        raise InputError(
            f"{path} has 8 bits, which cannot hold metric depth: save depth as a 16-bit PNG in "
            "millimetres"
        )
    return depth


def write_image(path: Path, image: np.ndarray) -> None:
    """Write RGB, one channel, or a bool mask as 0 and 255, in the format of the path's suffix."""
    if image.dtype == bool:
        image = image.astype(np.uint8) * np.uint8(255)
    elif image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    write_atomically(path, cv2.imencode(path.suffix, image)[1].tobytes())


def _read_npy(path: Path) -> np.ndarray:
    try:
        # Memory-mapped, so that the size is checked before allocation. Nothing is unpickled.
        mapped = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} is not a readable array: {error}") from error
    if mapped.shape[2:] == (1,):
        mapped = mapped[..., 0]
    if mapped.ndim != 2 or mapped.dtype.kind not in "iuf":
        raise InputError(f"{path} must be a numeric HxW array, not {mapped.dtype} {mapped.shape}")
    check_image_size(mapped.shape[1], mapped.shape[0], str(path))
    if mapped.dtype.kind == "f":
        return np.array(mapped, np.float32)
    return _narrow_to_uint16(np.array(mapped))


def _narrow_to_uint16(array: np.ndarray) -> np.ndarray:
    """Convert integers of over 8 bits to uint16. Clipping turns overflow into invalid depth."""
    if array.dtype.kind not in "iu" or array.itemsize == 1 or array.dtype == np.uint16:
        return array
    max_value = min(np.iinfo(array.dtype).max, np.iinfo(np.uint16).max)
    return array.clip(0, max_value).astype(np.uint16)
