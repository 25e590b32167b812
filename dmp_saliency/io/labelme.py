"""Reads and writes labelme's JSON files, which hold the shapes of one image's objects."""

import base64
import json
import math
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from dmp_saliency.errors import InputError
from dmp_saliency.frame import check_image_size
from dmp_saliency.io.atomic import write_atomically
from dmp_saliency.io.images import decode_pixels, open_image

BACKGROUND_ID, IGNORE_ID, DISTRACTOR_ID = 0, -1, -2
RESERVED_LABEL_IDS = {
    **dict.fromkeys(("_background_", "background"), BACKGROUND_ID),
    **dict.fromkeys(("ignore", "__ignore__"), IGNORE_ID),
    **dict.fromkeys(("never", "robot", "person", "hand"), DISTRACTOR_ID),
}
"""Every other label is an object."""
LINE_WIDTH_PX, POINT_RADIUS_PX = 10, 5
"""As in labelme's own export."""
MAX_COORDINATE_PX = 1_000_000
"""Drawing takes time in proportion to an edge's length, also outside the image."""
POLYGON_TOLERANCE_PX, MIN_HOLE_AREA_PX = 0.8, 30
"""Larger values give fewer vertices to edit, and a less exact outline."""


def read_labelme(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (H, W) instance ids, the ignore mask and the distractor mask. Raises InputError.

    Later shapes cover earlier ones. Object shapes with one group id are one object, whatever
    their labels.
    """
    context = f"{path} is not a valid labelme file"
    try:
        if not (text := path.read_bytes()).strip():
            raise ValueError("it is empty. Label the image again, or delete the file")
        content = json.loads(text)
        width, height = int(content["imageWidth"]), int(content["imageHeight"])
        check_image_size(width, height, "its image")
        ids = np.zeros((height, width), np.int32)
        object_ids: dict[object, int] = {}
        for index, shape in enumerate(content["shapes"]):
            context = f"{path} has an invalid shape at index {index}"
            shape_id = RESERVED_LABEL_IDS.get(str(shape["label"]).strip().lower())
            if shape_id is None:
                group_id = shape.get("group_id")
                key = ("ungrouped", index) if group_id in (None, "") else float(group_id)
                shape_id = object_ids.setdefault(key, len(object_ids) + 1)
            ids[_rasterize_shape(shape, (width, height))] = shape_id
    except KeyError as error:
        raise InputError(f"{context}: it has no key {error}") from error
    except (OSError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"{context}: {error}") from error
    return ids.clip(0), ids == IGNORE_ID, ids == DISTRACTOR_ID


def is_labelme_file(path: Path, accept_corrupt: bool) -> bool:
    """Return whether a JSON file is labelme's. One that cannot be parsed gives `accept_corrupt`."""
    text = path.read_bytes()
    if b'"shapes"' in text:  # spares parsing the embedded image
        return True
    try:
        content = json.loads(text)
    except ValueError:
        return accept_corrupt
    if isinstance(content, dict) and content:
        return not content.keys().isdisjoint(("shapes", "imagePath"))
    return accept_corrupt and not content


def find_polygons(mask: np.ndarray) -> list[np.ndarray]:
    """Return an (N, 2) polygon for each component of a bool mask, with a slit to each hole."""
    contours, hierarchy = cv2.findContours(
        mask.view(np.uint8), cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE
    )
    if hierarchy is None:
        return []
    polygons = [cv2.approxPolyDP(c, POLYGON_TOLERANCE_PX, True)[:, 0] for c in contours]
    parent_indices = hierarchy[0, :, 3]
    outlines = {
        index: polygon
        for index, polygon in enumerate(polygons)
        if parent_indices[index] < 0 and len(polygon) > 2
    }
    for hole, parent_index in zip(polygons, parent_indices, strict=True):
        if parent_index in outlines and cv2.contourArea(hole) >= MIN_HOLE_AREA_PX:
            outlines[parent_index] = _splice_hole(outlines[parent_index], hole)
    return list(outlines.values())


def write_labelme(image_path: Path, labels: np.ndarray, description: str) -> Path:
    """Write (H, W) instance ids as polygons beside `image_path`, and return the file's path."""
    shapes = [
        {
            "label": "object",
            "points": polygon.astype(float).tolist(),
            "group_id": int(instance_id),
            "description": description,
            "shape_type": "polygon",
            "flags": {},
        }
        for instance_id in np.unique(labels[labels > 0])
        for polygon in find_polygons(labels == instance_id)
    ]
    content: dict[str, Any] = {
        "version": "5.0.1",
        "flags": {},
        "shapes": shapes,
        "imagePath": image_path.name,
        "imageData": None,
        "imageHeight": labels.shape[0],
        "imageWidth": labels.shape[1],
    }
    path = image_path.with_suffix(".json")
    write_atomically(path, json.dumps(content).encode())
    return path


def _rasterize_shape(shape: dict[str, Any], size: tuple[int, int]) -> np.ndarray:
    """Return a shape's bool (H, W) mask. `size` is the width and the height."""
    shape_type = shape.get("shape_type") or "polygon"
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if not points:
        raise ValueError("it has no points")
    for point in points:
        if not math.hypot(*point) <= MAX_COORDINATE_PX:
            raise ValueError(f"the point {point} is not a pixel coordinate")
    canvas = Image.new("1", size)
    draw = ImageDraw.Draw(canvas)
    if shape_type in ("polygon", "oriented_rectangle"):
        # The first point is repeated, as Pillow rejects a polygon of one point.
        draw.polygon([*points, points[0]], fill=1, outline=1)
    elif shape_type == "rectangle":
        draw.rectangle([*np.min(points, axis=0), *np.max(points, axis=0)], fill=1)
    elif shape_type == "circle":
        centre, rim_point = points
        _draw_disc(draw, centre, math.dist(centre, rim_point))
    elif shape_type in ("line", "linestrip"):
        draw.line(points, fill=1, width=LINE_WIDTH_PX)
    elif shape_type in ("point", "points"):
        for point in points:
            _draw_disc(draw, point, POINT_RADIUS_PX)
    elif shape_type == "mask":
        image = open_image(base64.b64decode(shape["mask"]), "its mask")
        patch = decode_pixels(image, "its mask", "L") > 0
        left, top = map(int, points[0])
        canvas.paste(Image.fromarray(patch), (left, top))
    else:
        raise ValueError(
            f"shape_type must be polygon, rectangle, oriented_rectangle, circle, line, linestrip, "
            f"point or mask, not '{shape_type}'"
        )
    return np.asarray(canvas)


def _draw_disc(draw: ImageDraw.ImageDraw, centre: tuple[float, float], radius: float) -> None:
    x, y = centre
    draw.ellipse([x - radius, y - radius, x + radius, y + radius], fill=1)


def _splice_hole(outline: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Join `hole` to `outline` at their nearest vertices, as labelme's polygons have no holes."""
    distances = np.linalg.norm(outline[:, None] - hole, axis=2)
    outline_index, hole_index = np.unravel_index(distances.argmin(), distances.shape)
    closed_hole = np.vstack([hole[hole_index:], hole[: hole_index + 1]])
    return np.vstack([outline[: outline_index + 1], closed_hole, outline[outline_index:]])
