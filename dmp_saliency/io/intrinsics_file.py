"""Reads and writes the intrinsics.json of a frame directory."""

import json
import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from dmp_saliency.errors import InputError
from dmp_saliency.geometry.camera import CroppedIntrinsics, Intrinsics
from dmp_saliency.io.atomic import write_atomically

INTRINSICS_FILE = "intrinsics.json"
REQUIRED_KEYS = ("width", "height", "fx", "fy", "cx", "cy")
OPTIONAL_KEYS = ("distortion", "fisheye", "cropped")
logger = logging.getLogger(__name__)


def read_intrinsics(path: Path) -> Intrinsics:
    """Return the file's intrinsics. Raises InputError that names the invalid key."""
    try:
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            raise ValueError(f"it holds a JSON {type(content).__name__}, not an object")
        width, height, fx, fy, cx, cy = (_parse_number(content, key) for key in REQUIRED_KEYS)
        size = int(width), int(height)
        distortion, is_fisheye = content.get("distortion") or (), _parse_flag(content, "fisheye")
        intrinsics = Intrinsics(*size, fx, fy, cx, cy, distortion, is_fisheye)
        is_cropped = _parse_flag(content, "cropped")
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{path} must be JSON with the numbers {', '.join(REQUIRED_KEYS)}: {error}"
        ) from error
    known_keys = REQUIRED_KEYS + OPTIONAL_KEYS
    if unknown_keys := [key for key, value in content.items() if value and key not in known_keys]:
        logger.warning(
            "%s: ignoring %s. The optional keys are %s",
            path,
            ", ".join(unknown_keys),
            ", ".join(OPTIONAL_KEYS),
        )
    return intrinsics.crop_to_region(0, 0, *size) if is_cropped else intrinsics


def write_intrinsics(path: Path, intrinsics: Intrinsics) -> None:
    """Write a file that `read_intrinsics` reads."""
    content = {key: getattr(intrinsics, key) for key in (*REQUIRED_KEYS, "distortion", "fisheye")}
    content["cropped"] = isinstance(intrinsics, CroppedIntrinsics)
    write_atomically(path, json.dumps(content).encode())


def _parse_number(content: dict[str, Any], key: str) -> float:
    if key not in content:
        raise ValueError(f"it has no '{key}'")
    with suppress(ValueError, TypeError):
        if math.isfinite(number := float(content[key])):
            return number
    raise ValueError(f"'{key}' is {json.dumps(content[key])}")


def _parse_flag(content: dict[str, Any], key: str) -> bool:
    value = content.get(key)
    if value not in (None, False, True):
        raise ValueError(f"'{key}' must be true or false, not {json.dumps(value)}")
    return bool(value)
